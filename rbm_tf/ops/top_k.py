"""Top-k selection with a separate k for every row."""

from math import ceil, inf
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.ops.sparse import EXCLUDED_LOGIT, to_column

BLOCK_SIZE = 32  # columns
MIN_BLOCKWISE_COLUMN_COUNT = 30_000  # for fewer columns, a plain top-k is faster


class Ranking(NamedTuple):
    """Tensors `[rows, max k]` by descending score. Slots that are not `is_valid` are padding."""

    items: Tensor
    scores: Tensor
    is_valid: Tensor
    ratings: Tensor | None = None

    @property
    def lengths(self) -> Tensor:
        """The number of valid slots, `[rows]`."""
        return tf.reduce_sum(tf.cast(self.is_valid, tf.int32), axis=1)


def select_top_k(scores: Tensor, k: Tensor) -> Ranking:
    """Ranks the top `k` `[rows]` columns of `scores`. Ties always go to the lower column."""
    max_k = tf.maximum(tf.minimum(tf.reduce_max(k), tf.shape(scores)[1]), 1)
    if (scores.shape[1] or 0) >= MIN_BLOCKWISE_COLUMN_COUNT:
        top_scores, columns = _select_top_k_blockwise(scores, max_k)
    else:
        top_scores, columns = tf.math.top_k(scores, max_k)
    is_valid = (top_scores > EXCLUDED_LOGIT) & (tf.range(max_k) < to_column(k))
    return Ranking(columns, top_scores, is_valid)


def _select_top_k_blockwise(scores: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """The top `k` lie in the `k` blocks with the highest maxima, which are far cheaper to find."""
    row_count, block_count = tf.shape(scores)[0], ceil(scores.shape[1] / BLOCK_SIZE)
    padding = [[0, 0], [0, block_count * BLOCK_SIZE - scores.shape[1]]]
    padded = tf.pad(scores, padding, constant_values=-inf)
    blocks = tf.reshape(padded, [row_count, block_count, BLOCK_SIZE])
    top_block_count = tf.minimum(k, block_count)
    top_blocks = tf.math.top_k(tf.reduce_max(blocks, axis=2), top_block_count).indices
    top_blocks = tf.sort(top_blocks)  # so that ties still go to the lower column
    candidates = tf.gather(blocks, top_blocks, batch_dims=1)
    candidates = tf.reshape(candidates, [row_count, top_block_count * BLOCK_SIZE])
    top_scores, indices = tf.math.top_k(candidates, k)
    block_indices = tf.gather(top_blocks, indices // BLOCK_SIZE, batch_dims=1)
    return top_scores, block_indices * BLOCK_SIZE + indices % BLOCK_SIZE
