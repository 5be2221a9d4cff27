import numpy as np
import pytest
from numpy.testing import assert_allclose

from rbm_tf.data.log_sample import generate_log
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.context import ConfigContext
from rbm_tf.models.ease import Ease, EaseConfig
from tests.model_helpers import build_history_batch, score_alone
from tests.synthetic import ITEM_COUNT, generate_ratings


@pytest.mark.parametrize("user_count", [60, 300], ids=["fewer users", "fewer items"])
@pytest.mark.parametrize(
    "form",
    [{}, {"target_count": ITEM_COUNT}, {"is_factored": True}],
    ids=["dense", "sparse", "factored"],
)
def test_scores_match_ridge_regression_on_other_items(user_count, form):
    data = generate_ratings(user_count)
    matrix = np.zeros((user_count, ITEM_COUNT))
    matrix[data.user, data.item] = 1 + 0.3 * (data.value - data.value.mean()) / data.value.std()
    counts = np.bincount(data.item, minlength=ITEM_COUNT)
    sources = np.delete(matrix * (counts >= 3), 5, axis=1)
    ridge = np.diag(9 + 0.5 * np.delete(counts, 5))
    coefficients = np.linalg.solve(sources.T @ sources + ridge, sources.T @ matrix[:, 5])

    scale = FeedbackScale.from_interactions(data)
    config = EaseConfig(length_exponent=0, penalty=9, popularity_penalty=0.5, **form)
    scores = score_alone(Ease.fit(data, config, scale), build_history_batch(data, scale))

    assert_allclose(scores[:, 5], sources @ coefficients, atol=1e-3)


def test_few_users_get_factors_and_no_item_by_item_table():
    data = generate_log(users=40, items=3_000, events=20_000)
    config = Ease.build_config(ConfigContext(data)).config
    model = Ease.fit(data, config, FeedbackScale.from_interactions(data))
    assert data.has_min_support.sum() > 1_000
    assert max(np.size(array) for array in model.weights.values()) == 40 * len(data.items)


def test_no_factor_resembles_the_history_of_one_user():
    data = generate_log(users=40, items=3_000, events=20_000).merged
    config = EaseConfig(is_factored=True)
    factors = Ease.fit(data, config, FeedbackScale.from_interactions(data)).weights["factors"]
    histories = data.to_csr(np.ones(len(data))).toarray() * data.has_min_support
    assert np.abs(np.corrcoef(histories, np.transpose(factors))[:40, 40:]).max() < 0.6
