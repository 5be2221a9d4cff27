"""The trainer of one RBM: its optimizer, its input stream and its Polyak-averaged weights."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import ceil

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.errors import DivergedError
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.rbm.input_pipeline import build_batch_dataset, clear_column_cache
from rbm_tf.rbm.local_sgd import LocalSGDSynchronizer
from rbm_tf.rbm.model import RBM, Batch
from rbm_tf.rbm.rowwise import RowwiseAdam
from rbm_tf.rbm.units import Arrays, Weights
from rbm_tf.settings import Settings

AVERAGE_UPDATES_PER_EPOCH = 12  # keeps averaging a large table cheap relative to the steps
MIN_AVERAGE_WINDOW = 50  # steps
WARM_START_STEP_COUNT = 1_000  # skips the average's warm-up, which discards random weights

_OPTIMIZERS: dict[str, Callable[[float], keras.optimizers.Optimizer]] = {
    "adam": partial(RowwiseAdam, beta_1=0.7),
    "sgd": keras.optimizers.SGD,
    "momentum": partial(keras.optimizers.SGD, momentum=0.9),
    "nesterov": partial(keras.optimizers.SGD, momentum=0.9, nesterov=True),
    "adagrad": partial(keras.optimizers.Adagrad, initial_accumulator_value=1e-3),
    "adadelta": keras.optimizers.Adadelta,
    "rmsprop": keras.optimizers.RMSprop,
}


class RBMTrainer:
    """Trains the RBM of `config` and `settings` for `data` under `scale`, on `distribution`.

    The result is `average`, an exponential moving average of the weights (Polyak averaging). If
    `has_validation`, `best` holds the average of the best epoch.
    """

    def __init__(
        self,
        config: RBMConfig,
        settings: Settings,
        data: Interactions,
        scale: FeedbackScale,
        distribution: DistributionContext,
        has_validation: bool = True,
    ) -> None:
        self.config, self.settings, self.distribution = config, settings, distribution
        self.strategy, self.steps_per_epoch = distribution.strategy, config.steps_per_epoch
        if distribution.uses_local_sgd:  # workers split an epoch's steps, not a step's batch
            self.strategy = tf.distribute.get_strategy()
            self.steps_per_epoch = ceil(config.steps_per_epoch / distribution.worker_count)
        with self.strategy.scope():
            self.rbm = RBM(config, data, scale, settings.seed)
            optimizer = _OPTIMIZERS[settings.optimizer](float(config.learning_rate))
            self.rbm.compile(optimizer, jit_compile=False)
            optimizer.build(self.rbm.trainable_variables)
        self._parameters = {name: weight.value for name, weight in self.rbm.parameters.items()}
        self.average_weights = _copy_variables(self._parameters)
        self.best_weights = _copy_variables(self.average_weights) if has_validation else {}
        self._synchronizer = None
        if distribution.uses_local_sgd:
            self._synchronizer = LocalSGDSynchronizer([*self._parameters.values()], distribution)
        self._prior_step_count = 0
        self._batches: Iterator[Batch] | None = None
        self._train_functions: dict[int, Callable[..., Tensor]] = {}  # by the k of CD-k
        self._traced_update_average = tf.function(self._update_average, autograph=False)

    @property
    def variables(self) -> list[tf.Variable]:
        """All the state that a checkpoint needs."""
        averages = [*self.average_weights.values(), *self.best_weights.values()]
        return [*self.rbm.variables, *self.rbm.optimizer.variables, *averages]

    @property
    def learning_rate(self) -> float:
        """The optimizer's current learning rate."""
        return float(self.rbm.optimizer.learning_rate.numpy())

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self.rbm.optimizer.learning_rate = value

    def add_initial_weights(self, offsets: Arrays, data: Interactions) -> None:
        """Adds `offsets` from `data` to the leading columns of the random initial weights."""
        weights = {}
        for name, offset in offsets.items():
            weights[name] = np.array(self.average_weights[name].numpy())
            weights[name][:, : offset.shape[1]] += offset
        self._assign_weights(weights, data)
        if self.config.kind == "choice":  # an SVD ranks well, so it counts in the average
            self._prior_step_count = WARM_START_STEP_COUNT

    def initialize_from(self, weights: Arrays, bias_prior: np.ndarray, data: Interactions) -> None:
        """Warm-starts on `data` from `weights`, which were learned under `bias_prior`."""
        self.rbm.bias_prior.assign(bias_prior)
        self._assign_weights(weights, data)
        self.save_best_weights()
        self._prior_step_count = WARM_START_STEP_COUNT

    def save_best_weights(self) -> None:
        """Copies `average` to `best`."""
        for name, variable in self.best_weights.items():
            variable.assign(self.average_weights[name])

    def restore_best_weights(self, data: Interactions) -> None:
        """Prepares to continue from `best`, on the rows of `data`."""
        self._assign_weights(read_variables(self.best_weights), data)

    def open_stream(self, data: Interactions, first_epoch: int) -> None:
        """Starts the input pipeline over `data`, from `first_epoch`."""
        if self.rbm.sampler:  # its state is not in the checkpoint
            self.rbm.sampler.set_popularity(data.counts)
        config, seed = self.config, self.settings.seed
        if self._synchronizer:
            worker_count = self.distribution.worker_count
            block_count = config.block_count * worker_count
            config = replace(config, steps_per_epoch=self.steps_per_epoch, block_count=block_count)
            context = tf.distribute.InputContext(worker_count, self.distribution.rank, worker_count)
            dataset = build_batch_dataset(data, config, seed, first_epoch, context)
        else:
            build_dataset = partial(build_batch_dataset, data, config, seed, first_epoch)
            dataset = self.strategy.distribute_datasets_from_function(build_dataset)
        self._batches = iter(dataset)

    def close_stream(self) -> None:
        """Releases the input pipeline, which holds a copy of the rows."""
        self._batches = None
        clear_column_cache()

    def run_epoch(self, epoch: int) -> Iterator[Tensor]:
        """Trains the one-based `epoch`, and yields the loss of every step, still on its device."""
        run_step = self._get_train_function(self.settings.get_cd_steps(epoch))
        step_count = self.steps_per_epoch
        initial_step = int(self.rbm.optimizer.iterations.numpy()) + self._prior_step_count
        update_interval = max(1, step_count // AVERAGE_UPDATES_PER_EPOCH)
        window_size = max(MIN_AVERAGE_WINDOW, step_count / 2)
        decay = 1.0  # of the average, accumulated since its last update
        if self._synchronizer:
            self._synchronizer.begin_epoch()
        for step in range(1, step_count + 1):
            loss = run_step(self._batches)
            warm_up_rate = 5 / (initial_step + step + 5)
            decay *= 1 - max(1 / window_size, warm_up_rate)
            if self._synchronizer:  # averaging only synchronized weights keeps the workers equal
                is_update_due = self._synchronizer.synchronize_if_due(step == step_count)
            else:
                is_update_due = (step_count - step) % update_interval == 0
            if is_update_due:
                self._traced_update_average(tf.constant(1 - decay))
                decay = 1.0
            yield loss
        if not all(
            tf.math.is_finite(tf.reduce_sum(value)) for value in self.average_weights.values()
        ):
            raise DivergedError(
                f"the weights became infinite or NaN in epoch {epoch}. Lower --learning_rate."
            )

    def _assign_weights(self, weights: Weights, data: Interactions) -> None:
        for name, value in weights.items():
            self.rbm.parameters[name].assign(value)
        self.rbm.adapt(data)
        for name, value in read_variables(self._parameters).items():
            self.average_weights[name].assign(value)

    def _get_train_function(self, cd_step_count: int) -> Callable[..., Tensor]:
        def run_step(batches: Iterator[Batch]) -> Tensor:
            train_step = tf.autograph.experimental.do_not_convert(self.rbm.train_step)
            logs = self.strategy.run(train_step, (next(batches),))
            return tf.reduce_mean(self.strategy.experimental_local_results(logs["loss"]))

        self.rbm.cd_step_count = cd_step_count  # a constant of the traced graph
        if cd_step_count not in self._train_functions:
            self._train_functions[cd_step_count] = tf.function(run_step, autograph=False)
        return self._train_functions[cd_step_count]

    def _update_average(self, rate: Tensor) -> None:
        """Computes `average -= rate * (average - weights)` with a fused op."""
        for name, average in self.average_weights.items():
            delta = average - tf.convert_to_tensor(self._parameters[name])
            tf.raw_ops.ResourceApplyGradientDescent(var=average.handle, alpha=rate, delta=delta)


def read_variables(variables: dict[str, tf.Variable]) -> Weights:
    """Returns the current values of `variables`."""
    return {name: variable.read_value() for name, variable in variables.items()}


def _copy_variables(variables: dict[str, tf.Variable]) -> dict[str, tf.Variable]:
    values = read_variables(variables)
    return {name: tf.Variable(value, trainable=False) for name, value in values.items()}
