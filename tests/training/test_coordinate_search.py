import numpy as np
import pytest

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.biases import Biases, BiasesConfig
from rbm_tf.training.coordinate_search import run_coordinate_search
from tests.synthetic import build_interactions


@pytest.mark.parametrize(("start", "noise", "expected"), [(1, 0, 4), (16, 0, 4), (1, 1e4, 1)])
def test_search_reaches_the_optimum_unless_the_gain_is_insignificant(start, noise, expected):
    def score_model(model):
        penalty = model.config.penalty
        return -abs(penalty - 4) + noise * penalty * np.array([1, -1] * 50)

    data = build_interactions([0, 1], [0, 1], [1, 5], feedback="ratings")
    initial = Biases.fit(data, BiasesConfig(start), FeedbackScale.from_interactions(data))
    best = run_coordinate_search(initial, {"penalty": (1, 2, 4, 8, 16)}, data, score_model)
    assert best.config.penalty == expected
