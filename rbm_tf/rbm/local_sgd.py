"""Local SGD: workers take several independent steps, and then combine their weight deltas.

An all-reduce of a table costs more than a step on it, so synchronous steps gain nothing from a
second machine. See Stich, "Local SGD Converges Fast and Communicates Little", 2019.
"""

from math import ceil
from time import perf_counter

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.rbm.distribution import DistributionContext

COMPUTE_TO_SYNC_RATIO = 8  # the target ratio of training time to synchronization time
INITIAL_SYNC_INTERVAL = 2  # steps


class LocalSGDSynchronizer:
    """Synchronizes `variables` between the workers of `distribution`, at an adaptive interval."""

    def __init__(self, variables: list[tf.Variable], distribution: DistributionContext) -> None:
        self.variables, self.distribution = variables, distribution
        self.global_weights = [tf.Variable(variable, trainable=False) for variable in variables]
        self.sync_interval, self._local_step_count = INITIAL_SYNC_INTERVAL, 0
        self._step_seconds: list[float] = []
        self._sync_seconds: list[float] = []

    def begin_epoch(self) -> None:
        """Takes the current variables, which are equal on all workers, as the global weights."""
        for global_weight, variable in zip(self.global_weights, self.variables, strict=True):
            global_weight.assign(variable)
        self._local_step_count, self._last_sync_time = 0, perf_counter()

    def synchronize_if_due(self, is_last_step: bool) -> bool:
        """Synchronizes after a full interval or if `is_last_step`, and returns whether it did.

        Every worker must call it after every step.
        """
        self._local_step_count += 1
        if self._local_step_count < self.sync_interval and not is_last_step:
            return False
        start_time = perf_counter()
        self._apply_deltas(self._sum_deltas(self._compute_deltas()))
        self._step_seconds.append((start_time - self._last_sync_time) / self._local_step_count)
        self._local_step_count, self._last_sync_time = 0, perf_counter()
        self._sync_seconds.append(self._last_sync_time - start_time)
        if is_last_step or len(self._sync_seconds) in (4, 16):
            # The minimum excludes the time spent waiting for slower workers.
            steps_per_sync = min(self._sync_seconds) / np.median(self._step_seconds)
            interval = ceil(COMPUTE_TO_SYNC_RATIO * steps_per_sync)
            self.sync_interval = self.distribution.broadcast_from_chief(interval)
        return True

    @tf.function(autograph=False)
    def _compute_deltas(self) -> Tensor:
        pairs = zip(self.variables, self.global_weights, strict=True)
        deltas = [tf.reshape(variable - global_weight, [-1]) for variable, global_weight in pairs]
        return tf.cast(tf.concat(deltas, axis=0), tf.float16)

    @tf.function(autograph=False)
    def _sum_deltas(self, deltas: Tensor) -> Tensor:
        def reduce_deltas(local_deltas: Tensor) -> Tensor:
            # The identity copies the tensor to this replica's device.
            return tf.distribute.get_replica_context().all_reduce("sum", tf.identity(local_deltas))

        strategy = self.distribution.strategy
        return strategy.experimental_local_results(strategy.run(reduce_deltas, (deltas,)))[0]

    @tf.function(autograph=False)
    def _apply_deltas(self, summed_deltas: Tensor) -> None:
        # A mean would slow the rows that only one worker updated, and a sum would overshoot on
        # those that all updated.
        combined = tf.cast(summed_deltas, tf.float32) * self.distribution.worker_count**-0.5
        deltas = tf.split(combined, [weight.shape.num_elements() for weight in self.global_weights])
        for variable, weight, delta in zip(
            self.variables, self.global_weights, deltas, strict=True
        ):
            variable.assign(weight.assign_add(tf.reshape(delta, weight.shape)))
