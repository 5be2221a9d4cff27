"""The input pipeline: an infinite `tf.data` stream of sparse batches.

The stream depends only on the seed and the epoch, which makes resuming exact.
"""

from collections.abc import Callable
from math import ceil
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.model import Batch

Shard = tuple[Tensor, Tensor, Tensor]  # users, their history lengths, and row indices
ShardReader = Callable[[Tensor, Tensor], Shard]  # takes a shard's index and seed
EpochShuffler = Callable[[Tensor], ShardReader]  # takes an epoch's seed

# The RBMs of one run share a single copy of the item and value columns.
_COLUMN_CACHE: WeakKeyDictionary[Interactions, tuple[Tensor, Tensor]] = WeakKeyDictionary()


def build_batch_dataset(
    data: Interactions,
    config: RBMConfig,
    seed: int,
    first_epoch: int,
    context: tf.distribute.InputContext,
) -> tf.data.Dataset:
    """Returns batches of `data` from `first_epoch` on, sized by `config` and shuffled by `seed`.

    Every step has one batch for every replica of the worker that `context` describes.
    """
    replica_count = context.num_replicas_in_sync
    local_replica_count = replica_count // context.num_input_pipelines
    shape = config.steps_per_epoch, context.num_input_pipelines, local_replica_count
    shard_indices = np.arange(config.steps_per_epoch * replica_count).reshape(shape)
    local_shard_indices = shard_indices[:, context.input_pipeline_id].ravel()
    if (columns := _COLUMN_CACHE.get(data)) is None:
        columns = _COLUMN_CACHE[data] = tf.constant(data.item), tf.constant(data.value)
    item_column, value_column = columns
    inverse_counts = tf.constant(1 / np.maximum(data.counts, 1), tf.float32)
    build_shuffler = _build_block_shuffler if config.block_size else _build_user_shuffler
    shuffle_epoch = build_shuffler(data, config, replica_count)

    @tf.autograph.experimental.do_not_convert
    def build_epoch(epoch: Tensor) -> tf.data.Dataset:
        epoch_seed = tf.stack([tf.constant(seed, tf.int64), epoch * 2**32])
        read_shard = shuffle_epoch(epoch_seed)

        @tf.autograph.experimental.do_not_convert
        def build_batch(shard_index: Tensor) -> Batch:
            shard_seed = epoch_seed + tf.pad([shard_index + 1], [[1, 0]]) * 2**8
            users, lengths, rows = read_shard(shard_index, shard_seed + 1)
            item, value = tf.gather(item_column, rows), tf.gather(value_column, rows)
            return Batch(users, lengths, item, value, tf.gather(inverse_counts, item), shard_seed)

        return tf.data.Dataset.from_tensor_slices(local_shard_indices).map(build_batch)

    options = tf.data.Options()
    options.autotune.enabled = False  # its thread can delay closing a stream by a minute
    options.experimental_optimization.apply_default_optimizations = False  # they gain nothing
    batches = tf.data.Dataset.range(first_epoch, 1 << 30).flat_map(build_epoch)
    # `repeat` makes the cardinality infinite, which avoids an expensive check in every step.
    return batches.repeat().prefetch(2 * local_replica_count).with_options(options)


def clear_column_cache() -> None:
    """Releases the cached columns. A stream that is still in use keeps its own reference."""
    _COLUMN_CACHE.clear()


def _build_user_shuffler(
    data: Interactions, config: RBMConfig, replica_count: int
) -> EpochShuffler:
    """Splits the shuffled users into shards of about equal cost, not of equal user count."""
    active_users = tf.constant(np.flatnonzero(data.lengths), tf.int32)
    lengths, offsets = tf.constant(data.lengths, tf.int32), tf.constant(data.offsets)
    fixed_user_cost = len(data) / len(active_users)  # in addition to 1 per row
    cost_bounds = np.linspace(0, 2 * len(data), config.steps_per_epoch * replica_count + 1)

    def shuffle_epoch(epoch_seed: Tensor) -> ShardReader:
        shuffled_users = _shuffle_values(active_users, epoch_seed)
        costs = tf.cast(tf.gather(lengths, shuffled_users), tf.float64) + fixed_user_cost
        bounds = tf.searchsorted(tf.cumsum(costs) - costs / 2, cost_bounds)

        def read_shard(shard_index: Tensor, _: Tensor) -> Shard:
            users = shuffled_users[bounds[shard_index] : bounds[shard_index + 1]]
            starts, sizes = tf.gather(offsets, users), tf.gather(lengths, users)
            return users, sizes, tf.ragged.range(starts, starts + tf.cast(sizes, tf.int64)).values

        return read_shard

    return shuffle_epoch


def _build_block_shuffler(
    data: Interactions, config: RBMConfig, replica_count: int
) -> EpochShuffler:
    """Splits the concatenated histories into blocks, with a new offset and order in every epoch.

    A history that crosses a block boundary counts as two. Events with equal times are shuffled.
    """
    assert data.time is not None
    block_size, blocks_per_shard = config.block_size, ceil(config.block_count / replica_count)
    user_column, block_count = tf.constant(data.user), ceil(len(data) / block_size)
    is_tied = tf.constant(np.append(False, data.time[1:] == data.time[:-1]))

    def shuffle_epoch(epoch_seed: Tensor) -> ShardReader:
        offset = tf.random.stateless_uniform([], epoch_seed, 0, block_size, tf.int32, alg="philox")
        block_starts = _shuffle_values(tf.range(block_count), epoch_seed) * block_size + offset

        def read_shard(shard_index: Tensor, seed: Tensor) -> Shard:
            first_block = tf.cast(shard_index, tf.int32) * blocks_per_shard
            blocks = (first_block + tf.range(blocks_per_shard)) % block_count
            rows = (tf.gather(block_starts, blocks)[:, None] + tf.range(block_size)) % len(data)
            user = tf.gather(user_column, rows)
            is_start = (user != tf.roll(user, 1, 1)) | (tf.range(block_size) == 0) | (rows == 0)
            basket = tf.cumsum(tf.cast(is_start | ~tf.gather(is_tied, rows), tf.float32), axis=1)
            shape = [blocks_per_shard, block_size]
            jitter = tf.random.stateless_uniform(shape, seed, maxval=0.9, alg="philox")
            rows = tf.gather(rows, tf.argsort(basket + jitter), batch_dims=1)
            starts = tf.cast(tf.where(tf.reshape(is_start, [-1]))[:, 0], tf.int32)
            lengths = tf.concat([starts[1:], [blocks_per_shard * block_size]], axis=0) - starts
            return tf.gather(tf.reshape(user, [-1]), starts), lengths, tf.reshape(rows, [-1])

        return read_shard

    return shuffle_epoch


def _shuffle_values(values: Tensor, seed: Tensor) -> Tensor:
    return tf.random.experimental.stateless_shuffle(values, seed, alg="philox")
