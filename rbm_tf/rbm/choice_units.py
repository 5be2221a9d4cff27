"""Bernoulli visible units, one per catalog item, that model whether a user chooses the item."""

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ops.history_batch import to_history_batch
from rbm_tf.ops.sparse import (
    EXCLUDED_LOGIT,
    SparseBatch,
    find_true_indices,
    scatter_to_dense,
    to_column,
)
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.stateless_random import StatelessRandom
from rbm_tf.rbm.units import Arrays, GenerativeUnits, Gradients

LOW_RATING_WEIGHT = 0.3  # the target weight of a low rating; a like has 1
MIN_KEEP_RATE, MAX_KEEP_RATE = 0.3, 0.95  # of the input dropout
LENGTH_DISCOUNT_EXPONENT = 0.3
LOSS_WEIGHT = 3.0  # about the inverse of the mean dropout rate


def compute_log_popularity(
    data: Interactions,
    scale: FeedbackScale,
    low_rating_weight: float = LOW_RATING_WEIGHT,
    get_event_weights: Callable[[Interactions], np.ndarray | float] = lambda _: 1,
) -> np.ndarray:
    """Returns the log of an item's smoothed event count per user in `data`, `[items]`.

    An event counts by its target weight under `scale` and `low_rating_weight`, times its result
    of `get_event_weights`.
    """

    def count_events(chunk: Interactions) -> np.ndarray:
        weights = to_history_batch(chunk).get_target_weights(scale, low_rating_weight).numpy()
        return np.bincount(chunk.item, weights * get_event_weights(chunk), len(chunk.items))

    return np.log((data.sum_over_chunks(count_events) + 1) / len(data.user_ids)).astype(np.float32)


class BinaryUnits(GenerativeUnits):
    """The textbook Bernoulli RBM: a unit is 1 if the user liked its item.

    `data` is sparse, `[entries]`. A reconstruction is dense, `[users, columns]`, where the columns
    are the catalog or the sampled `negatives`.
    """

    is_textbook = True
    table_penalties: ClassVar = {"weights": 1.0}
    bias_penalty = 2.0
    sampling_exponent = 0.5

    @classmethod
    def compute_initial_bias(cls, data: Interactions, scale: FeedbackScale) -> np.ndarray:
        return compute_log_popularity(data, scale)

    @cached_property
    def data(self) -> Tensor:
        return self.histories.get_like_mask(self.scale)

    @property
    def states(self) -> Tensor:
        return tf.constant([[0.0], [1.0]])

    def project_visible(self, visible: Tensor) -> Tensor:
        if visible.shape.rank == 1:
            return self.histories.multiply_dense(visible, self.weights["weights"])
        return visible @ self._gather_columns("weights")

    def sum_visible_biases(self, visible: Tensor) -> Tensor:
        biases = tf.gather(self.weights["item_bias"], self.histories.item)
        return self.histories.sum_by_user(visible * biases)

    def compute_visible_probabilities(self, hidden: Tensor, pairs: SparseBatch) -> Tensor:
        biases = tf.gather(self.weights["item_bias"], pairs.item)
        projection = pairs.compute_sampled_dot(self.center_hidden(hidden), self.weights["weights"])
        return tf.sigmoid(biases + projection)

    def reconstruct_visible(self, hidden: Tensor, rng: StatelessRandom | None) -> Tensor:
        means = tf.sigmoid(self._compute_column_logits(hidden))
        visible = means if rng is None else rng.sample_bernoulli(self.histories, means)
        return self._apply_importance_weights(visible)

    def compute_squared_error(self, reconstruction: Tensor) -> Tensor:
        cells, indices = self._get_column_cells(self.histories)
        data = scatter_to_dense(tf.gather(self.data, indices), cells, tf.shape(reconstruction))
        errors = reconstruction - self._apply_importance_weights(data)
        # The square contains the importance weight twice.
        importance_weights = 1.0 if self.negatives is None else self.negatives.importance_weights
        return tf.reduce_sum(tf.reduce_sum(tf.square(errors), axis=0) / importance_weights)

    def compute_gradients(self, reconstruction: Tensor, negative_hidden: Tensor) -> Gradients:
        positive = self.histories.multiply_transposed(self.data, self.center_hidden(self.hidden))
        negative = tf.matmul(reconstruction, self.center_hidden(negative_hidden), transpose_a=True)
        positive_counts = self.histories.sum_by_item(self.data)
        negative_counts = tf.reduce_sum(reconstruction, axis=0)
        return {
            "weights": self._scatter_to_items(negative) - positive,
            "item_bias": self._scatter_to_items(negative_counts) - positive_counts,
        }

    def _compute_column_logits(self, hidden: Tensor) -> Tensor:
        table = self._gather_columns("weights")
        projection = tf.matmul(self.center_hidden(hidden), table, transpose_b=True)
        return tf.nn.bias_add(projection, self._gather_columns("item_bias"))

    def _gather_columns(self, name: str) -> Tensor:
        table = self.weights[name]
        return table if self.negatives is None else tf.gather(table, self.negatives.items)

    def _get_column_cells(self, pairs: SparseBatch) -> tuple[Tensor, Tensor]:
        """Returns the (user, column) cells of those `pairs` that have one, and their indices."""
        column = pairs.item
        if self.negatives is not None:
            column = tf.gather(self.negatives.get_item_columns(pairs.item_count), pairs.item)
        indices = find_true_indices(column >= 0)
        return tf.gather(tf.stack([pairs.row, column], axis=1), indices), indices

    def _scatter_to_items(self, values: Tensor) -> Tensor:
        """Converts `[columns, ...]` to `[items, ...]`."""
        if self.negatives is None:
            return values
        shape = [self.histories.item_count, *values.shape[1:]]
        return tf.scatter_nd(to_column(self.negatives.items), values, shape)

    def _apply_importance_weights(self, values: Tensor) -> Tensor:
        """Scales `[users, columns]`, so that a sum over columns estimates one over the catalog."""
        return values if self.negatives is None else values * self.negatives.importance_weights


class ChoiceUnits(BinaryUnits):
    """A unit is 1 for every item of the history. Ratings condition the hidden units.

    It trains as a denoising autoencoder with tied weights.
    """

    is_textbook = False
    table_penalties: ClassVar = {"weights": 1.0, "by_rating": 3.0}
    learns_by_cd = False

    @classmethod
    def initialize_weights(
        cls, item_count: int, scale: FeedbackScale, config: RBMConfig, rng: np.random.Generator
    ) -> Arrays:
        weights = super().initialize_weights(item_count, scale, config, rng)
        if scale.low == scale.high:  # constant values carry no information
            del weights["by_rating"]
        return weights

    @cached_property
    def data(self) -> Tensor:
        return self.histories.get_feedback_sign(self.scale)

    def project_visible(self, visible: Tensor, differentiable: bool = False) -> Tensor:
        """Projects `visible` and the ratings. A `differentiable` graph cannot be exported."""
        histories, weights = self.histories, self.weights
        multiply = (
            histories.multiply_dense_differentiably if differentiable else histories.multiply_dense
        )
        projection = multiply(visible, weights["weights"])
        if "by_rating" in weights:
            z_scores = histories.standardize(self.scale)
            projection += multiply(self.data * z_scores, weights["by_rating"])
        if "by_recency" in weights:  # only in format 1 models
            decay_scales = self.config.decay_scales
            gains = [self.config.recency_gain * decay_scale**-0.5 for decay_scale in decay_scales]
            decays = tf.exp(-to_column(histories.age) / decay_scales)
            recency = tf.reduce_sum(decays * gains, axis=1)
            projection += multiply(recency, weights["by_recency"]) / self.gain
        return projection

    def compute_loss(self, rng: StatelessRandom, mean_length: float) -> Tensor:
        """Drops inputs with `rng`, and returns the logistic loss of all items but the kept ones.

        A history longer than `mean_length` is discounted, because metrics average over users.
        """
        histories, weights = self.histories, self.weights

        # Encode the corrupted histories.
        keep_rate = MIN_KEEP_RATE + (MAX_KEEP_RATE - MIN_KEEP_RATE) * rng.sample_per_user(histories)
        is_kept = rng.sample_per_entry(histories) < tf.gather(keep_rate[:, 0], histories.row)
        corrupted = type(self)(weights, histories.select(is_kept), self.scale, self.config)
        gain = corrupted.gain * keep_rate**-0.5
        projection = corrupted.project_visible(corrupted.data, differentiable=True)
        hidden = tf.sigmoid(weights["hidden_bias"] + gain * projection)

        # The loss is softplus(logit) - target * logit. The first term may be sampled.
        log_drop_rate = tf.math.log(1 - keep_rate)
        log_normalizers = self._sum_softplus(hidden, log_drop_rate, corrupted.histories)

        # The second term is sparse, so it is always exact.
        targets = histories.select(~is_kept)
        target_weights = targets.get_target_weights(self.scale, self.config.low_rating_weight)
        target_vectors = targets.multiply_dense_differentiably(target_weights, weights["weights"])
        biases = tf.gather(weights["item_bias"], targets.item)
        biases += tf.gather(log_drop_rate[:, 0], targets.row)
        target_logits = tf.reduce_sum(self.center_hidden(hidden) * target_vectors, axis=1)
        target_logits += targets.sum_by_user(target_weights * biases)

        relative_lengths = tf.maximum(histories.lengths, 1.0) / mean_length
        user_weights = LOSS_WEIGHT * relative_lengths**-LENGTH_DISCOUNT_EXPONENT
        return tf.reduce_sum(user_weights * (log_normalizers - target_logits))

    def _sum_softplus(self, hidden: Tensor, offsets: Tensor, excluded: SparseBatch) -> Tensor:
        """Sums softplus(logit + `offsets` `[users, 1]`) over the items outside `excluded`."""
        biases = to_column(self._gather_columns("item_bias"))
        users = tf.concat([self.center_hidden(hidden), tf.ones_like(offsets), offsets], axis=1)
        items = tf.concat([self._gather_columns("weights"), biases, tf.ones_like(biases)], axis=1)
        item_weights = to_column(self._apply_importance_weights(tf.ones_like(biases[:, 0])))
        excluded_cells, _ = self._get_column_cells(excluded)

        @tf.custom_gradient  # which makes no further elementwise pass over the logits
        def sum_softplus(
            users: Tensor, items: Tensor
        ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
            logits = tf.matmul(users, items, transpose_b=True)
            exclusions = tf.fill(tf.shape(excluded_cells)[:1], EXCLUDED_LOGIT)
            means = tf.sigmoid(tf.tensor_scatter_nd_update(logits, excluded_cells, exclusions))

            def compute_gradients(upstream: Tensor) -> list[Tensor]:
                return [
                    upstream * (means @ (item_weights * items)),
                    item_weights * tf.matmul(means, upstream * users, transpose_a=True),
                ]

            return tf.math.log(1.0000001 - means) @ -item_weights, compute_gradients

        return sum_softplus(users, items)[:, 0]
