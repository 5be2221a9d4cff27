"""With equal random numbers, a step must not depend on the sharding or on row-wise updates."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ops.history_batch import flatten_histories
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.rbm.model import RBM, Batch
from rbm_tf.rbm.rowwise import RowwiseAdam
from rbm_tf.rbm.stateless_random import StatelessRandom
from tests.synthetic import build_interactions

USERS, HISTORY_LENGTH = np.arange(12, dtype=np.int32), 8
SEQUENCE_OPTIONS = {"block_size": HISTORY_LENGTH, "decay_scales": (1, 5), "embedding_dim": 4}


@pytest.fixture(scope="module")
def ratings():
    """Every history fills one block of the sequence RBM."""
    rng = np.random.default_rng(0)
    item = np.concatenate([rng.permutation(30)[:HISTORY_LENGTH] for _ in USERS])
    value = rng.integers(1, 6, len(item))
    return build_interactions(USERS.repeat(HISTORY_LENGTH), item, value, None, "ratings")


class ShardInvariantRandom(StatelessRandom):
    """Values depend on the global user or row. The seed is the batch's first user and first row."""

    def read_table(self, first_row, row_count, column_count):
        self._call_count += 1
        table = np.random.default_rng(self._call_count).random((400, 64), np.float32)
        return tf.constant(table)[tf.cast(first_row, tf.int32) :][:row_count, :column_count]

    def sample_per_user(self, batch, column_count=1):
        return self.read_table(self._seed[0], batch.user_count, column_count)

    def sample_per_entry(self, batch):
        return self.read_table(self._seed[1], tf.size(batch.row), 1)[:, 0]

    def sample_uniform(self, shape):
        return self.read_table(0, *shape)


@pytest.fixture(autouse=True)
def use_shard_invariant_random(monkeypatch):
    monkeypatch.setattr("rbm_tf.rbm.model.StatelessRandom", ShardInvariantRandom)


def build_batch(data, users):
    lengths, item, value, _ = flatten_histories(data, users)
    seed = [users[0], data.offsets[users[0]]] if len(users) else [0, 0]
    arrays = users, lengths, item, value, np.full_like(value, 0.1), np.int64(seed)
    return Batch(*map(tf.constant, arrays))


def create_adam():
    return RowwiseAdam(0.5, epsilon=1.0)  # a large epsilon makes it sensitive to gradient scale


def compute_two_step_deltas(ratings, config, shards):
    strategy = DistributionContext("mirrored", len(shards)).strategy
    with strategy.scope():
        rbm = RBM(config, ratings, FeedbackScale.from_interactions(ratings))
        optimizer = create_adam() if config.rowwise else keras.optimizers.SGD(0.5)
        rbm.compile(optimizer, jit_compile=False)
        optimizer.build(rbm.trainable_variables)
    weights = [weight for weight in rbm.weights if weight.trainable or weight is rbm.chain_states]
    initial_values = [np.array(weight.numpy()) for weight in weights]
    batches = strategy.experimental_distribute_values_from_function(
        lambda context: build_batch(ratings, shards[context.replica_id_in_sync_group])
    )
    run_step = tf.function(lambda: strategy.run(rbm.train_step, (batches,)), autograph=False)
    for _ in range(2):
        run_step()
    for weight in rbm.weights:
        copies = strategy.experimental_local_results(weight.value)
        assert np.array_equal(copies[0], copies[-1])
    return [weight.numpy() - value for weight, value in zip(weights, initial_values, strict=True)]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("softmax", {"mean_field": False}),
        ("ordinal", {"persistent": True}),
        ("ordinal", {"rowwise": True}),
        ("binary", {"negatives": 20}),
        ("choice", {}),
        ("choice", {"negatives": 20, "rowwise": True}),
        ("sequence", {"negatives": 20, "horizon": 2, **SEQUENCE_OPTIONS}),
    ],
)
def test_two_replicas_equal_one(ratings, kind, options):
    config = RBMConfig(kind, 8, penalty=1.0, batch_size=12, **options)
    expected_deltas = compute_two_step_deltas(ratings, config, [USERS])
    assert all(np.abs(delta).max() > 1e-5 for delta in expected_deltas)
    shardings = [(USERS[:5], USERS[5:])]
    if not config.block_size:  # a shard of users may be empty, but a shard of blocks never is
        shardings.append((USERS, USERS[:0]))
    for shards in shardings:
        deltas = compute_two_step_deltas(ratings, config, shards)
        for delta, expected in zip(deltas, expected_deltas, strict=True):
            assert_allclose(delta, expected, rtol=1e-3, atol=2e-6)


@pytest.mark.parametrize(
    ("sparse_negative_count", "dense_negative_count"),
    [pytest.param(10, 10, id="same_sample"), pytest.param(1_000, 0, id="whole_catalog")],
)
def test_rowwise_choice_step_with_item_units_matches_dense_step(
    ratings, sparse_negative_count, dense_negative_count
):
    """The dense reference has no item units, and gets values that are already divided."""
    counts = replace(ratings, feedback="counts")
    scale = replace(FeedbackScale.from_interactions(counts), item_units=[])
    item_units = np.float32(2.0 ** (np.arange(len(counts.items)) % 7))

    def compute_deltas(data, scale, **options):
        rbm = RBM(RBMConfig("choice", 8, **options), data, scale)
        rbm.compile(create_adam(), jit_compile=False)
        initial_values = {name: np.array(weight.numpy()) for name, weight in rbm.parameters.items()}
        rbm.train_step(build_batch(data, USERS[3:6]))
        return {
            name: rbm.parameters[name].numpy() - initial_values[name] for name in rbm.parameters
        }

    deltas = compute_deltas(
        replace(counts, value=counts.value * item_units[counts.item]),
        replace(scale, item_units=item_units.tolist()),
        negatives=sparse_negative_count,
        rowwise=True,
    )
    for name, expected in compute_deltas(counts, scale, negatives=dense_negative_count).items():
        assert np.abs(expected).max() > 1e-4, name
        assert_allclose(deltas[name], expected, rtol=1e-3, atol=2e-6, err_msg=name)


def test_rowwise_adam_matches_keras_and_keeps_other_rows():
    gradients = tf.constant(np.random.default_rng(0).normal(size=(3, 4, 2)), tf.float32)
    expected, dense, rowwise = (keras.Variable(np.ones((4, 2), np.float32)) for _ in range(3))
    keras_adam = keras.optimizers.Adam(0.1)
    dense_adam, rowwise_adam = RowwiseAdam(0.1), RowwiseAdam(0.1)
    for gradient in gradients:
        keras_adam.apply([gradient], [expected])
        dense_adam.apply([gradient], [dense])
        rowwise_adam.apply([tf.IndexedSlices(gradient[1:], tf.range(1, 4))], [rowwise])
    assert_allclose(dense.numpy(), expected.numpy(), atol=1e-5)
    assert_allclose(rowwise.numpy(), [[1, 1], *expected.numpy()[1:]], atol=1e-5)
