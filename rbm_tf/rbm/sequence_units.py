"""One softmax visible unit for the next item, conditioned on the preceding events.

This is the factored conditional RBM of Taylor and Hinton, 2009. It maximizes the mean-field
likelihood, which makes it a network with one hidden layer.
"""

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ops.history_batch import MAX_DECAY_EXPONENT, HistoryBatch
from rbm_tf.ops.sparse import EXCLUDED_LOGIT, to_column
from rbm_tf.rbm.choice_units import compute_log_popularity
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.stateless_random import StatelessRandom
from rbm_tf.rbm.units import Arrays, Units

INITIAL_EMBEDDING_STDDEV = 0.01
INITIAL_DIRECT_GAIN = 0.6  # over all decay scales; at first, the query is the sum of the contexts


class SequenceUnits(Units):
    """The table `weights` holds the item embeddings, which are tied between input and output."""

    table_penalties: ClassVar = {"weights": 1.0}
    bias_penalty = 0.5
    sampling_exponent = 0.5
    learns_by_cd = False

    @classmethod
    def initialize_weights(
        cls, item_count: int, scale: FeedbackScale, config: RBMConfig, rng: np.random.Generator
    ) -> Arrays:
        def sample_normal(stddev: float, *shape: int) -> np.ndarray:
            return stddev * rng.standard_normal(shape, np.float32)

        embedding_dim, hidden_dim = config.embedding_dim, config.hidden_units
        scale_count, identity = len(config.decay_scales), np.eye(embedding_dim, dtype=np.float32)
        context_dim = scale_count * embedding_dim
        return {
            "weights": sample_normal(INITIAL_EMBEDDING_STDDEV, item_count, embedding_dim),
            "by_value": np.zeros((2, embedding_dim), np.float32),
            "to_hidden": sample_normal(context_dim**-0.5, context_dim, hidden_dim),
            "hidden_bias": np.zeros(hidden_dim, np.float32),
            "from_hidden": sample_normal(0.3 * hidden_dim**-0.5, hidden_dim, embedding_dim),
            "direct": np.tile(INITIAL_DIRECT_GAIN / scale_count * identity, (scale_count, 1)),
        }

    @classmethod
    def compute_initial_bias(cls, data: Interactions, scale: FeedbackScale) -> np.ndarray:
        return 0.5 * compute_log_popularity(data, scale)

    @cached_property
    def context(self) -> Tensor:
        """The decayed sums of a history's embeddings, `[users, scales * embedding_dim]`."""
        events = self.histories.select(self.histories.age < self.config.window)
        inputs = self._apply_feedback(tf.gather(self.weights["weights"], events.item), events)
        recency = events.compute_recency(self.config.decay_scales)
        decayed_inputs = tf.expand_dims(recency, 2) * tf.expand_dims(inputs, 1)
        return _normalize_context(events.sum_by_user(decayed_inputs))

    @property
    def hidden(self) -> Tensor:
        return (self._compute_signed_hidden(self.context) + 1) / 2

    @property
    def query(self) -> Tensor:
        """`[users, embedding_dim]`. An item's logit is its bias plus `embedding @ query`."""
        return self._compute_query(self.context, self._compute_signed_hidden(self.context))

    def compute_loss(self, rng: StatelessRandom, mean_length: float) -> Tensor:
        """Returns the sampled softmax loss after every event. `mean_length` is unused.

        `rng` draws the targets and the dropout. The concatenated histories must fill whole blocks.
        """
        assert self.negatives is not None
        events, weights, config = self.histories, self.weights, self.config

        def apply_dropout(values: Tensor) -> Tensor:
            return rng.apply_dropout(events, values, config.dropout)

        # The target is one of the next `horizon` events. A last event has offset 0 and weight 0.
        max_offsets = tf.minimum(events.age, config.horizon)
        offsets = tf.math.ceil((1 - rng.sample_per_entry(events)) * max_offsets)
        target_indices = tf.range(tf.size(events.row)) + tf.cast(offsets, tf.int32)
        event_weights = events.get_target_weights(self.scale, config.low_rating_weight)
        target_weights = tf.gather(event_weights, target_indices) * tf.sign(offsets)
        target_items, negative_items = tf.gather(events.item, target_indices), self.negatives.items

        # A single gather gives the table a single sparse gradient.
        items = tf.concat([events.item, target_items, negative_items], axis=0)
        sizes = [tf.size(target_indices), tf.size(target_indices), tf.size(negative_items)]
        embeddings = tf.gather(weights["weights"], items)
        input_embeddings, target_embeddings, negative_embeddings = tf.split(embeddings, sizes)
        _, target_biases, negative_biases = tf.split(tf.gather(weights["item_bias"], items), sizes)

        inputs = apply_dropout(self._apply_feedback(input_embeddings, events))
        context = apply_dropout(self._compute_prefix_contexts(inputs))
        query = self._compute_query(context, apply_dropout(self._compute_signed_hidden(context)))

        negative_biases += tf.math.log(self.negatives.importance_weights)
        is_excluded = to_column(target_items) == negative_items
        if not config.has_repeats:  # seen items are never recommended, so they are no negatives
            is_excluded |= self._find_seen_negatives()
        log_negative_mass = _compute_log_mass(
            query, negative_embeddings, negative_biases, is_excluded
        )
        target_logits = tf.reduce_sum(query * target_embeddings, axis=1) + target_biases
        return tf.reduce_sum(target_weights * tf.nn.softplus(log_negative_mass - target_logits))

    def _apply_feedback(self, embeddings: Tensor, events: HistoryBatch) -> Tensor:
        """Modulates `embeddings` `[entries, embedding_dim]` by the values and signs of `events`."""
        if self.scale.low < self.scale.high:
            gate, shift = tf.unstack(self.weights["by_value"], 2)
            embeddings += to_column(events.standardize(self.scale)) * (embeddings * gate + shift)
        return embeddings * to_column(events.get_feedback_sign(self.scale))

    def _compute_signed_hidden(self, context: Tensor) -> Tensor:
        """Returns 2 P(hidden = 1 | `context`) - 1."""
        return tf.tanh(context @ self.weights["to_hidden"] + self.weights["hidden_bias"])

    def _compute_query(self, context: Tensor, signed_hidden: Tensor) -> Tensor:
        return signed_hidden @ self.weights["from_hidden"] + context @ self.weights["direct"]

    def _find_seen_negatives(self) -> Tensor:
        """Returns `[entries, negatives]`: whether the item is in the history up to the entry."""
        assert self.negatives is not None
        events, column_count = self.histories, tf.size(self.negatives.items)
        index = tf.range(tf.size(events.row))
        column = tf.gather(self.negatives.get_item_columns(events.item_count), events.item)
        cells = tf.where(column < 0, -1, events.row * column_count + column)  # -1 is dropped
        first_index = tf.math.unsorted_segment_min(index, cells, events.user_count * column_count)
        first_index = tf.reshape(first_index, [events.user_count, column_count])
        return tf.gather(first_index, events.row) <= to_column(index)

    def _compute_prefix_contexts(self, inputs: Tensor) -> Tensor:
        """Returns the `context` after every event, by one masked matmul per block."""
        block_size, embedding_dim = self.config.block_size, self.config.embedding_dim
        scales = np.array(self.config.decay_scales)
        age = np.subtract.outer(np.arange(block_size), np.arange(block_size))[:, None]
        exponents = np.minimum(np.abs(age) / scales[:, None], MAX_DECAY_EXPONENT)
        row = tf.reshape(self.histories.row, [-1, block_size])
        is_same_user = tf.cast(row[:, :, None] == row[:, None, :], tf.float32)
        decays = is_same_user[:, :, None] * (np.exp(-exponents, dtype=np.float32) * (age >= 0))
        decays = tf.reshape(decays, [-1, block_size * len(scales), block_size])
        sums = _multiply_blocks(decays, tf.reshape(inputs, [-1, block_size, embedding_dim]))
        return _normalize_context(tf.reshape(sums, [-1, len(scales), embedding_dim]))


def _multiply_blocks(constants: Tensor, inputs: Tensor) -> Tensor:
    """Returns `constants @ inputs`, with a gradient that transposes only the smaller operand."""

    @tf.custom_gradient
    def multiply_inputs(inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        def compute_gradient(upstream: Tensor) -> Tensor:
            transpose = tf.linalg.matrix_transpose
            return transpose(transpose(upstream) @ constants)

        return constants @ inputs, compute_gradient

    return multiply_inputs(inputs)


def _compute_log_mass(
    queries: Tensor, embeddings: Tensor, biases: Tensor, is_excluded: Tensor
) -> Tensor:
    """Returns each row's logsumexp of `queries @ embeddings.T + biases`, outside `is_excluded`."""

    @tf.custom_gradient  # which makes no further elementwise pass over the logits
    def compute_log_mass(
        queries: Tensor, embeddings: Tensor, biases: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        logits = tf.nn.bias_add(tf.matmul(queries, embeddings, transpose_b=True), biases)
        logits = tf.where(is_excluded, EXCLUDED_LOGIT, logits)
        maxima = tf.reduce_max(logits, axis=1)
        odds = tf.exp(logits - to_column(maxima))
        totals = tf.reduce_sum(odds, axis=1)

        def compute_gradients(upstream: Tensor) -> list[Tensor]:
            factors = to_column(upstream / totals)
            return [
                factors * (odds @ embeddings),
                tf.matmul(odds, factors * queries, transpose_a=True),
                tf.matmul(factors, odds, transpose_a=True)[0],
            ]

        return maxima + tf.math.log(totals), compute_gradients

    return compute_log_mass(queries, embeddings, biases)


def _normalize_context(sums: Tensor) -> Tensor:
    """RMS-normalizes `sums` `[rows, scales, embedding_dim]`, and concatenates the scales."""
    mean_squares = tf.reduce_mean(tf.square(sums), axis=2, keepdims=True)
    normalized = sums * tf.math.rsqrt(mean_squares + 1e-6)
    return tf.reshape(normalized, [-1, sums.shape[1] * sums.shape[2]])
