"""Sparse batches against dense NumPy references."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ops.history_batch import HistoryBatch
from tests.ops.random_batches import ITEM_COUNT, USER_COUNT, generate_random_batch


@pytest.mark.parametrize("seed", range(8))
def test_sparse_products_match_dense_products(seed):
    rng = np.random.default_rng(seed)
    ratings, histories = generate_random_batch(rng)
    histories = replace(histories, use_dense_product=seed % 2 == 0)
    table = tf.constant(rng.normal(size=(ITEM_COUNT, 4)), tf.float32)
    hidden = tf.constant(rng.normal(size=(USER_COUNT, 4)), tf.float32)
    values, is_rated = histories.value, ratings > 0
    assert_allclose(histories.multiply_dense(values, table), ratings @ table, atol=1e-4)
    assert_allclose(histories.multiply_transposed(values, hidden), ratings.T @ hidden, atol=1e-4)
    expected_dots = np.inner(hidden, table)[is_rated]
    assert_allclose(histories.compute_sampled_dot(hidden, table), expected_dots, atol=1e-4)
    later_counts = is_rated[:, ::-1].cumsum(axis=1)[:, ::-1] - 1
    assert_allclose(histories.age, later_counts[is_rated])


def test_saved_model_stores_item_units_once(tmp_path):
    item_count = 50_000
    units = np.linspace(1, 2, item_count, dtype=np.float32)
    scale = FeedbackScale("counts", 0.0, 9.0, 0.0, 1.0, 0.0, [], [], item_units=units.tolist())

    def standardize_values(value):
        item = tf.constant([0, item_count - 1])
        histories = HistoryBatch.from_lengths(tf.constant([2]), item, value, item_count)
        return histories.standardize(scale)

    module, signature = tf.Module(), [tf.TensorSpec([2])]
    module.first = tf.function(standardize_values, signature, autograph=False)
    module.second = tf.function(standardize_values, signature, autograph=False)
    tf.saved_model.save(module, str(tmp_path))
    assert (tmp_path / "saved_model.pb").stat().st_size < 1.5 * units.nbytes
    loaded = tf.saved_model.load(str(tmp_path))
    assert_allclose(loaded.second(tf.constant([4.0, 4.0])), np.log1p([4, 2]), rtol=1e-6)
