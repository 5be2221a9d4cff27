"""The random numbers of one training step, derived from one seed."""

import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.ops.sparse import SparseBatch

DROPOUT_MASK_COUNT = 256


class StatelessRandom:
    """A counter-based generator: the n-th call depends only on `seed` and n."""

    def __init__(self, seed: Tensor) -> None:
        self._seed, self._call_count = seed, 0

    def fold_in(self, iteration: Tensor) -> StatelessRandom:
        """Returns a generator for one `iteration` of a graph loop, whose body is traced once."""
        return type(self)(tf.random.fold_in(self._advance_seed(), tf.cast(iteration, tf.int64)))

    def sample_uniform(self, shape: Tensor | list[Tensor | int]) -> Tensor:
        """Returns a tensor of `shape`, uniform on [0, 1)."""
        return tf.raw_ops.StatelessRandomUniform(shape=shape, seed=self._advance_seed())

    def sample_per_user(self, batch: SparseBatch, column_count: Tensor | int = 1) -> Tensor:
        """Returns `column_count` uniform values for every user of `batch`."""
        return self.sample_uniform([batch.user_count, column_count])

    def sample_per_entry(self, batch: SparseBatch) -> Tensor:
        """Returns one uniform value for every entry of `batch`."""
        return self.sample_uniform(tf.shape(batch.row))

    def sample_bernoulli(self, batch: SparseBatch, probabilities: Tensor) -> Tensor:
        """Returns 0 or 1 for `probabilities` `[users, units]` of the users of `batch`."""
        uniform = self.sample_per_user(batch, tf.shape(probabilities)[1])
        sample = tf.cast(uniform < probabilities, tf.float32)
        sample.set_shape(probabilities.shape)
        return sample

    def apply_dropout(self, batch: SparseBatch, values: Tensor, rate: float) -> Tensor:
        """Applies inverted dropout with `rate` to `values` `[entries, dim]` of `batch`."""
        # Random numbers are expensive, so the entries draw from a small pool of masks.
        is_kept = self.sample_uniform([DROPOUT_MASK_COUNT, values.shape[1]]) >= rate
        masks = tf.cast(is_kept, tf.float32) / (1 - rate)
        mask_indices = tf.cast(self.sample_per_entry(batch) * DROPOUT_MASK_COUNT, tf.int32)
        return values * tf.gather(masks, mask_indices)

    def _advance_seed(self) -> Tensor:
        self._call_count += 1
        return self._seed + tf.constant([self._call_count << 32, 0], tf.int64)
