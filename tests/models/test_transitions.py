from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.budget import ResourceBudget
from rbm_tf.models.context import ConfigContext
from rbm_tf.models.transitions import Transitions, TransitionsConfig
from tests.model_helpers import compute_weight_matrix
from tests.synthetic import ITEM_COUNT, build_interactions, generate_purchases, generate_ratings

# Three users make each transition, and each of its two items is damped by 1 / sqrt(3 + 1).
ADJACENT_WEIGHT = 0.75


def build_sequences(values, feedback="clicks"):
    """Returns three users who each have the items 0, 1, ... in order, with `values`."""
    user, item = np.indices((3, len(values))).reshape(2, -1)
    return build_interactions(user, item, np.tile(values, 3), np.arange(len(user)), feedback)


def fit_weight_matrix(data, **parameters):
    config = TransitionsConfig(target_count=len(data.items), grading=0.0, **parameters)
    model = Transitions.fit(data, config, FeedbackScale.from_interactions(data))
    return compute_weight_matrix(model, data)


@pytest.mark.parametrize(
    ("window_size", "expected"),
    [
        (1, [[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]]),
        (2, [[0, 1, 1 / 2, 0], [0, 0, 1, 1 / 2], [0, 0, 0, 1], [0, 0, 0, 0]]),
        (8, [[0, 1, 1 / 2, 1 / 3], [0, 0, 1, 1 / 2], [0, 0, 0, 1], [0, 0, 0, 0]]),
    ],
)
def test_weight_is_inverse_distance_within_window_and_user(window_size, expected):
    data = build_sequences([1, 1, 1, 1])
    weights = fit_weight_matrix(data, window_size=window_size, backward_weight=0.0)
    assert_allclose(weights, ADJACENT_WEIGHT * np.array(expected), atol=1e-6)


def test_backward_weight_scales_reversed_transitions():
    weights = fit_weight_matrix(build_sequences([1, 1, 1]), backward_weight=0.2)
    expected = [[0, 1, 0.5], [0.2, 0, 1], [0.1, 0.2, 0]]
    assert_allclose(weights, ADJACENT_WEIGHT * np.array(expected), atol=1e-6)


@pytest.mark.parametrize(("feedback", "values"), [("counts", [1, -1, 1]), ("ratings", [5, 1, 4])])
def test_negative_feedback_is_removed_from_sequences(feedback, values):
    weights = fit_weight_matrix(build_sequences(values, feedback))
    assert_allclose(weights, ADJACENT_WEIGHT * np.array([[0, 0, 1], [0, 0, 0], [0.5, 0, 0]]))


def test_weights_match_enumeration_of_event_pairs():
    data = generate_ratings(60)
    pair_counts = np.zeros((ITEM_COUNT, ITEM_COUNT))
    for user in range(60):
        sequence = data.item[(data.user == user) & (data.value >= 3)]
        for first, second in combinations(range(len(sequence)), 2):
            if second - first <= 3:
                pair_counts[sequence[first], sequence[second]] += 1 / (second - first)
    counts = np.bincount(data.item, minlength=ITEM_COUNT)
    damping = (counts >= 3) / np.sqrt(counts + 1)
    expected = (pair_counts + 0.25 * pair_counts.T) * np.outer(damping, damping)

    weights = fit_weight_matrix(data, window_size=3, backward_weight=0.25)

    assert_allclose(weights, expected, atol=1e-6)


def test_budget_reduces_window_size():
    data = generate_ratings(60)
    budget = ResourceBudget(transition_pairs=3 * len(data))
    result = Transitions.build_config(ConfigContext(data, budget=budget))
    assert result.config.window_size == 3
    assert result.limits == ["has a window of 3 events, not 8"]


def test_config_is_none_for_unordered_events():
    for data in generate_ratings(60, timed=False), generate_purchases(60):
        assert Transitions.build_config(ConfigContext(data)).config is None
