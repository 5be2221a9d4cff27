from collections import defaultdict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.baskets import BasketEase, Baskets, group_by_basket
from rbm_tf.models.context import ConfigContext
from rbm_tf.models.ease import EaseConfig
from rbm_tf.models.neighbors import NeighborsConfig
from tests.model_helpers import compute_weight_matrix
from tests.synthetic import ITEM_COUNT, build_interactions, generate_purchases, generate_ratings


@pytest.fixture(scope="module")
def data():
    return generate_purchases(100)


def build_basket_matrix(data):
    """Returns the binary `[baskets, items]` of the liked items with at least three users."""
    baskets = defaultdict(lambda: np.zeros(ITEM_COUNT))
    for user, item, value, time in zip(data.user, data.item, data.value, data.time, strict=True):
        if value >= 0 and len(set(data.user[data.item == item])) >= 3:
            baskets[user, time][item] = 1
    return np.array(list(baskets.values()))


def test_grouping_splits_by_user_and_second_and_drops_dislikes_repeats_and_rare_items():
    events = [  # user, item, value, time
        (0, 0, 5, 10.1),
        (0, 1, 1, 10.9),
        (0, 0, 1, 11.0),
        (0, 0, 1, 11.0),
        (1, 0, -1, 11.0),
        (1, 1, 1, 11.0),
        (2, 0, 1, 20.0),
        (2, 1, 1, 20.0),
        (2, 2, 1, 20.0),
    ]
    baskets = group_by_basket(build_interactions(*zip(*events, strict=True), "counts"))
    expected = [[1, 1, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]]
    assert_array_equal(baskets.to_csr(baskets.value).toarray(), expected)


def test_basket_weights_match_dense_cooccurrences(data):
    matrix = build_basket_matrix(data)
    counts = matrix.sum(axis=0)
    matrix *= (counts >= 3) / np.sqrt(np.outer(matrix.sum(axis=1), counts.clip(1)))
    expected = matrix.T @ matrix * (1 - np.eye(ITEM_COUNT))

    model = Baskets.fit(data, NeighborsConfig(grading=0.0), FeedbackScale.from_interactions(data))

    assert_allclose(compute_weight_matrix(model, data), expected, atol=1e-6)


def test_basket_ease_weights_match_dense_closed_form(data):
    matrix = build_basket_matrix(data)
    counts = matrix.sum(axis=0)
    matrix *= counts >= 3
    inverse = np.linalg.inv(matrix.T @ matrix + np.diag(9 + 0.5 * counts))
    expected = np.eye(ITEM_COUNT) - inverse / inverse.diagonal()

    config = EaseConfig(grading=0.0, penalty=9, popularity_penalty=0.5)
    model = BasketEase.fit(data, config, FeedbackScale.from_interactions(data))

    assert_allclose(compute_weight_matrix(model, data), expected, atol=1e-5)


@pytest.mark.parametrize("model_type", [Baskets, BasketEase])
def test_config_requires_baskets(model_type, data):
    assert model_type.build_config(ConfigContext(data)).config is not None
    assert model_type.build_config(ConfigContext(generate_ratings(100))).config is None
