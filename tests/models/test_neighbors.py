import numpy as np
import pytest
from numpy.testing import assert_allclose

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models import neighbors
from rbm_tf.models.neighbors import ItemNeighbors, NeighborsConfig
from tests.model_helpers import build_history_batch, compute_weight_matrix, score_alone
from tests.synthetic import ITEM_COUNT, generate_ratings

USER_COUNT = 100


@pytest.fixture(scope="module")
def data():
    return generate_ratings(USER_COUNT)


def build_strength_matrix(data):
    matrix = np.zeros((USER_COUNT, ITEM_COUNT))
    matrix[data.user, data.item] = 1 + 0.3 * (data.value - data.value.mean()) / data.value.std()
    return matrix


def compute_dense_weights(data, user_exponent=0.5):
    """Returns the degree-normalized co-occurrences of the items with at least three users."""
    counts = np.bincount(data.item, minlength=ITEM_COUNT)
    matrix = build_strength_matrix(data) / np.bincount(data.user)[:, None] ** user_exponent
    matrix *= (counts >= 3) / np.sqrt(counts.clip(1))
    return matrix.T @ matrix * (1 - np.eye(ITEM_COUNT))


def fit_neighbors(data, **parameters):
    scale = FeedbackScale.from_interactions(data)
    return ItemNeighbors.fit(data, NeighborsConfig(**parameters), scale)


@pytest.mark.parametrize("user_exponent", [0.0, 0.5])
@pytest.mark.parametrize("block_pair_count", [1e9, 1e3], ids=["one block", "many blocks"])
def test_weights_match_dense_cooccurrences(data, user_exponent, block_pair_count, monkeypatch):
    monkeypatch.setattr(neighbors, "BLOCK_PAIR_COUNT", block_pair_count)
    weights = compute_weight_matrix(fit_neighbors(data, user_exponent=user_exponent), data)
    assert_allclose(weights, compute_dense_weights(data, user_exponent), atol=1e-5)


def test_each_item_keeps_its_largest_weights(data):
    weights = compute_weight_matrix(fit_neighbors(data, target_count=5), data)
    dense_weights = compute_dense_weights(data)
    assert np.count_nonzero(weights, axis=1).max() == 5
    assert_allclose(np.sort(weights)[:, -5:], np.sort(dense_weights)[:, -5:], atol=1e-6)
    assert_allclose(weights, dense_weights * (weights != 0), atol=1e-6)


def test_scores_apply_source_target_and_length_exponents(data):
    counts = np.bincount(data.item, minlength=ITEM_COUNT).clip(1)
    weights = compute_dense_weights(data) * np.outer(counts**-0.3, counts**0.15)
    expected = build_strength_matrix(data) @ weights / np.bincount(data.user)[:, None] ** 0.4

    model = fit_neighbors(data, source_exponent=-0.3, target_exponent=0.15, length_exponent=0.4)

    assert_allclose(score_alone(model, build_history_batch(data, model.scale)), expected, atol=1e-5)


def test_sparse_scores_are_equal_with_the_gpu_op(monkeypatch):
    data = generate_ratings(60)
    scale = FeedbackScale.from_interactions(data)
    model = ItemNeighbors.fit(data, NeighborsConfig(target_count=5), scale)
    histories = build_history_batch(data, scale)
    expected = score_alone(model, histories)
    monkeypatch.setattr("tensorflow.config.get_visible_devices", lambda device_type: [device_type])
    monkeypatch.delattr("tensorflow.raw_ops.RaggedBincount")
    assert_allclose(score_alone(model, histories), expected, atol=1e-6)
