"""Negative sampling and sparse updates, whose cost does not grow with the catalog."""

import keras
import numpy as np
import tensorflow as tf
from scipy.constants import golden_ratio
from tensorflow import Tensor

from rbm_tf.rbm.units import NegativeSample


def gather_rows(variable: tf.Variable, rows: Tensor) -> Tensor:
    """Returns `rows` of `variable`. `tf.gather` would copy all of a mirrored variable first."""
    gathered = tf.raw_ops.ResourceGather(resource=variable.handle, indices=rows, dtype=tf.float32)
    gathered.set_shape([None, *variable.shape[1:]])
    return gathered


class NegativeSampler:
    """Draws `sample_size` of `item_count` items, in proportion to popularity ** `exponent`."""

    def __init__(self, item_count: int, sample_size: int, exponent: float) -> None:
        self._sample_size, self._exponent = sample_size, exponent
        self._cumulative_mass = tf.Variable(np.zeros(item_count + 1), trainable=False)

    def set_popularity(self, counts: np.ndarray) -> None:
        """Sets the sampling distribution from the event `counts` `[items]`."""
        mass = (counts + 1.0) ** self._exponent
        self._cumulative_mass.assign(np.append(0, mass.cumsum() * self._sample_size / mass.sum()))

    def sample_items(self, step: Tensor | int) -> NegativeSample:
        """Returns the systematic sample of distinct items for the optimizer's `step`."""
        # With evenly spaced points and a uniform shift, the inclusion probability is min(mass, 1).
        # Shifts from a low-discrepancy sequence draw each item at regular intervals, which saves
        # an epoch over random ones.
        bounds = self._cumulative_mass.read_value()
        shift = tf.cast(step, tf.float64) * golden_ratio % 1
        points = tf.range(self._sample_size, dtype=tf.float64) + shift
        items = tf.minimum(tf.searchsorted(bounds, points, side="right"), tf.size(bounds) - 1) - 1
        items = tf.unique(items).y
        mass = tf.cast(tf.gather(bounds, items + 1) - tf.gather(bounds, items), tf.float32)
        return NegativeSample(items, 1 / tf.minimum(mass, 1.0))


class RowwiseAdam(keras.optimizers.Adam):
    """Lazy Adam: a sparse gradient updates only its own rows, and a dense one uses a fused op."""

    def update_step(
        self, gradient: Tensor | tf.IndexedSlices, variable: tf.Variable, learning_rate: Tensor
    ) -> None:
        """Applies `gradient` to `variable` with `learning_rate`."""
        index = self._get_variable_index(variable)
        momentum, velocity = self._momentums[index].value, self._velocities[index].value
        step = tf.cast(self.iterations + 1, tf.float32)
        beta_1_power, beta_2_power = self.beta_1**step, self.beta_2**step
        if not isinstance(gradient, tf.IndexedSlices):
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=momentum.handle,
                v=velocity.handle,
                beta1_power=beta_1_power,
                beta2_power=beta_2_power,
                lr=learning_rate,
                beta1=self.beta_1,
                beta2=self.beta_2,
                epsilon=self.epsilon,
                grad=gradient,
            )
            return
        rows, values = gradient.indices, gradient.values
        if self._distribution_strategy.num_replicas_in_sync > 1:  # replicas may share rows
            rows, row_indices = tf.unique(rows)
            values = tf.math.unsorted_segment_sum(values, row_indices, tf.size(rows))
        new_momentum = self.beta_1 * gather_rows(momentum, rows) + (1 - self.beta_1) * values
        new_velocity = self.beta_2 * gather_rows(velocity, rows) + (1 - self.beta_2) * values**2
        step_size = learning_rate * tf.sqrt(1 - beta_2_power) / (1 - beta_1_power)
        update = step_size * new_momentum / (tf.sqrt(new_velocity) + self.epsilon)
        for slot, new_rows in (momentum, new_momentum), (velocity, new_velocity):
            tf.raw_ops.ResourceScatterUpdate(resource=slot.handle, indices=rows, updates=new_rows)
        tf.raw_ops.ResourceScatterSub(resource=variable.handle, indices=rows, updates=update)
