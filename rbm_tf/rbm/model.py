"""The Keras model of one restricted Boltzmann machine, with any kind of visible units."""

from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ops.history_batch import HistoryBatch, divide_by_item_units
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.contrastive_divergence import run_contrastive_divergence
from rbm_tf.rbm.rowwise import NegativeSampler, gather_rows
from rbm_tf.rbm.stateless_random import StatelessRandom
from rbm_tf.rbm.unit_types import UNIT_TYPES
from rbm_tf.rbm.units import GenerativeUnits, Gradients, NegativeSample, Units, Weights

MAX_SPARSE_DENSITY = 0.015  # of the user-item matrix; above it, dense products are faster


class Batch(NamedTuple):
    """One replica's histories. It may be empty."""

    users: Tensor  # [users] indices
    lengths: Tensor  # [users]
    item: Tensor  # [entries]
    value: Tensor  # [entries]
    penalty_fraction: Tensor  # [entries] the inverse of the item's event count in an epoch
    seed: Tensor  # [2] int64


class RBM(keras.Model):
    """Binary hidden units over the visible units of `config.kind`, for `data` under `scale`.

    `seed` determines the initial weights. Call `train_step` through `strategy.run`, because Keras'
    `fit` cannot shard sparse batches.
    """

    def __init__(
        self, config: RBMConfig, data: Interactions, scale: FeedbackScale, seed: int = 0
    ) -> None:
        super().__init__()
        self.config, self.scale, self.unit_type = config, scale, UNIT_TYPES[config.kind]
        self.cd_step_count, self.stop_training = 1, False
        self.item_count = len(data.items)
        self.mean_length = len(data) / max(int(np.count_nonzero(data.lengths)), 1)
        rng = np.random.default_rng(seed)
        arrays = self.unit_type.initialize_weights(self.item_count, scale, config, rng)
        bias_shape = self.unit_type.compute_initial_bias(data.select(slice(0)), scale).shape
        arrays["item_bias"] = zero_bias = np.zeros(bias_shape, np.float32)
        # `pop` frees every array once its variable exists.
        self.parameters = {name: self._add_array(name, arrays.pop(name)) for name in list(arrays)}
        self.bias_prior = self._add_array("bias_prior", zero_bias, trainable=False)
        support_mask = np.ones(self.item_count, np.float32)
        self.support_mask = self._add_array("support_mask", support_mask, trainable=False)
        self._has_unsupported_items = not data.has_min_support.all()
        self.sampler, self.chain_states = None, None
        if config.negatives and (exponent := self.unit_type.sampling_exponent):
            self.sampler = NegativeSampler(self.item_count, config.negatives, exponent)
        if config.persistent:
            # Visible units differ between users, so every user has a chain. -1 is uninitialized.
            states = np.full((len(data.user_ids), config.hidden_units), -1, np.float32)
            self.chain_states = self._add_array("chain_states", states, trainable=False)
        self.built = True
        self.adapt(data)

    def adapt(self, data: Interactions) -> None:
        """Recomputes the statistics of `data`. Call it whenever the training rows change.

        The item biases shift with their prior. Items below the minimum support get zero weights.
        """
        prior = self.unit_type.compute_initial_bias(data, self.scale).astype(np.float32)
        bias = self.parameters["item_bias"]
        bias.assign(bias.numpy() + (prior - self.bias_prior.numpy()))
        self.bias_prior.assign(prior)
        support_mask = data.has_min_support.astype(np.float32)
        self.support_mask.assign(support_mask)
        if self._has_unsupported_items:
            for name in self._table_names:
                table = self.parameters[name]
                table.assign(_scale_rows(table.value, support_mask))
        if self.sampler:
            self.sampler.set_popularity(data.counts)

    def call(self, batch: Batch) -> Tensor:
        """Returns P(hidden = 1 | history) for `batch`, `[users, hidden]`."""
        histories = HistoryBatch.from_lengths(
            batch.lengths, batch.item, batch.value, self.item_count
        )
        return self.unit_type(self._read_weights(None), histories, self.scale, self.config).hidden

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        """Applies the gradients summed over replicas. Returns the `loss` per event of `batch`."""
        rng = StatelessRandom(batch.seed)
        units, rows = self._build_units(batch)
        if isinstance(units, GenerativeUnits) and units.learns_by_cd:
            gradients, loss = self._run_cd(units, batch.users, rng)
        else:
            gradients, loss = self._differentiate_loss(units, rng)
        penalty_fractions = units.histories.sum_by_item(batch.penalty_fraction)
        self._add_penalty_gradients(gradients, units.weights, penalty_fractions, rows)
        self._apply_gradients(gradients, rows)
        return {"loss": tf.math.divide_no_nan(loss, tf.cast(tf.size(batch.item), tf.float32))}

    def _build_units(self, batch: Batch) -> tuple[Units, Tensor | None]:
        """Returns the units and, for a row-wise step, the table rows that their items index."""
        rows, item, item_count, negatives = None, batch.item, self.item_count, None
        if self.sampler:
            negatives = self.sampler.sample_items(self.optimizer.iterations.value)
        if self.config.rowwise:
            rows, item, negatives = _reindex_items(item, negatives)
            item_count = tf.size(rows)
        # Item units need catalog indices, which a row-wise step's histories do not have.
        value = divide_by_item_units(batch.value, batch.item, self.scale)
        scale = replace(self.scale, item_units=[])
        histories = HistoryBatch.from_lengths(batch.lengths, item, value, item_count)
        is_dense = self.mean_length > MAX_SPARSE_DENSITY * self.item_count
        histories = replace(histories, use_dense_product=is_dense)
        return self.unit_type(
            self._read_weights(rows), histories, scale, self.config, negatives
        ), rows

    def _run_cd(
        self, units: GenerativeUnits, users: Tensor, rng: StatelessRandom
    ) -> tuple[Gradients, Tensor]:
        states = self.chain_states
        initial_state = None if states is None else gather_rows(states.value, users)
        result = run_contrastive_divergence(units, rng, self.cd_step_count, initial_state)
        if states is not None:  # every replica stores the chains of all replicas
            context = tf.distribute.get_replica_context()
            all_states, all_users = context.all_gather((result.chain_state, users), axis=0)
            states.value.scatter_update(tf.IndexedSlices(all_states, all_users))
        return result.gradients, result.squared_error

    def _differentiate_loss(self, units: Units, rng: StatelessRandom) -> tuple[Gradients, Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(units.weights)
            loss = units.compute_loss(rng, self.mean_length)
        gradients = tape.gradient(loss, units.weights, unconnected_gradients="zero")
        return {name: tf.convert_to_tensor(value) for name, value in gradients.items()}, loss

    def _add_penalty_gradients(
        self, gradients: Gradients, weights: Weights, fractions: Tensor, rows: Tensor | None
    ) -> None:
        """Adds `fractions` of the items' L2 penalties. Over an epoch, the fractions sum to 1."""
        bias_offset = weights["item_bias"] - _read_rows(self.bias_prior, rows)
        gradients["item_bias"] += _scale_rows(bias_offset, self.unit_type.bias_penalty * fractions)
        for name in self._table_names:
            penalty = self.unit_type.table_penalties[name] * self.config.penalty
            gradients[name] += _scale_rows(weights[name], penalty * fractions)
            if self._has_unsupported_items:
                gradients[name] = _scale_rows(gradients[name], _read_rows(self.support_mask, rows))

    def _apply_gradients(self, gradients: Gradients, rows: Tensor | None) -> None:
        updates = []
        for name, variable in self.parameters.items():
            update, is_by_item = gradients[name], self.unit_type.is_by_item(name)
            if not isinstance(self.optimizer, keras.optimizers.Adam):  # Adam is scale-invariant
                # Every entry contributes to a global weight, so its gradient is that much larger.
                update /= self.config.batch_size * (1 if is_by_item else self.mean_length)
            if rows is not None and is_by_item:
                update = tf.IndexedSlices(update, rows, tf.constant(list(variable.shape)))
            updates.append(update)
        self.optimizer.apply(updates, list(self.parameters.values()))

    def _read_weights(self, rows: Tensor | None) -> Weights:
        return {
            name: _read_rows(variable, rows if self.unit_type.is_by_item(name) else None)
            for name, variable in self.parameters.items()
        }

    @property
    def _table_names(self) -> list[str]:
        return [name for name in self.parameters if name in self.unit_type.table_penalties]

    def _add_array(self, name: str, value: np.ndarray, trainable: bool = True) -> keras.Variable:
        return self.add_weight(
            name=name,
            shape=value.shape,
            initializer=lambda shape, dtype: value,
            trainable=trainable,
            aggregation="only_first_replica",
        )


def _reindex_items(
    item: Tensor, negatives: NegativeSample | None
) -> tuple[Tensor, Tensor, NegativeSample | None]:
    """Returns the distinct table rows, and `item` and `negatives` as indices into them."""
    rows, indices = tf.unique(tf.concat([item, negatives.items], axis=0) if negatives else item)
    # A replica's batch may be empty, but a sparse product needs a table with at least one row.
    rows = tf.pad(rows, [[0, tf.maximum(1 - tf.size(rows), 0)]])
    entry_count = tf.size(item)
    if negatives:
        negatives = negatives._replace(items=indices[entry_count:])
    return rows, indices[:entry_count], negatives


def _read_rows(variable: keras.Variable, rows: Tensor | None) -> Tensor:
    return variable.value.read_value() if rows is None else gather_rows(variable.value, rows)


def _scale_rows(table: Tensor, factors: Tensor) -> Tensor:
    return tf.reshape(factors, [-1] + [1] * (len(table.shape) - 1)) * table
