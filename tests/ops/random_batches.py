"""Random history batches with their dense equivalents."""

import numpy as np
import tensorflow as tf

from rbm_tf.ops.history_batch import HistoryBatch

USER_COUNT, ITEM_COUNT = 6, 9


def generate_random_batch(rng):
    """Returns a dense rating matrix with an empty row, and the same ratings as histories."""
    shape = USER_COUNT, ITEM_COUNT
    ratings = rng.integers(1, 6, shape) * (rng.random(shape) < 0.5)
    ratings[rng.integers(USER_COUNT)] = 0
    row, item = np.nonzero(ratings)
    arrays = np.int32((ratings > 0).sum(axis=1)), np.int32(item), np.float32(ratings[row, item])
    return ratings.astype(float), HistoryBatch.from_lengths(*map(tf.constant, arrays), ITEM_COUNT)
