"""Masked softmax visible units: a user's RBM contains only the items that the user rated.

Salakhutdinov, Mnih and Hinton, "Restricted Boltzmann Machines for Collaborative Filtering", 2007.
Visible tensors are `[levels, entries]`, the faster layout for a softmax over the short axis.
"""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ops.sparse import SparseBatch, to_column
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.stateless_random import StatelessRandom
from rbm_tf.rbm.units import Arrays, GenerativeUnits, Gradients

PRIOR_COUNT = 20  # pseudo-ratings that smooth an item's level distribution


def compute_softmax(logits: Tensor) -> Tensor:
    """Returns the softmax of `logits` over the first axis."""
    exponentials = tf.exp(logits - tf.reduce_max(logits, axis=0))
    return exponentials * (1 / tf.reduce_sum(exponentials, axis=0))


def gather_levels(table: Tensor, rows: Tensor) -> Tensor:
    """Returns the `rows` of `table` `[rows, levels]` as `[levels, entries]`."""
    # Floats would use oneDNN's transpose, whose setup takes 5% of a request.
    bits = tf.bitcast(tf.gather(table, rows), tf.int32)
    return tf.bitcast(tf.transpose(bits), tf.float32)


def get_standardized_levels(scale: FeedbackScale) -> Tensor:
    """Returns the z-scores of the levels of `scale`, `[levels, 1]`."""
    return tf.constant([[(level - scale.mean) / scale.deviation] for level in scale.levels])


def sum_over_levels(coefficients: Tensor, visible: Tensor) -> Tensor:
    """Sums `coefficients * visible` over the level axis: `[entries]`."""
    return tf.reduce_sum(coefficients * visible, axis=0)


def compute_expected_rating(probabilities: Tensor, scale: FeedbackScale) -> Tensor:
    """Returns the mean `[entries]` of `probabilities` over the levels of `scale`."""
    return sum_over_levels(tf.constant(scale.levels)[:, None], probabilities)


def tilt_distribution(probabilities: Tensor, levels: Tensor, target_mean: Tensor) -> Tensor:
    """Exponentially tilts `probabilities` over `levels` to `target_mean`, by damped Newton."""
    for _ in range(4):
        mean = sum_over_levels(levels, probabilities)
        variance = sum_over_levels(tf.square(levels - mean), probabilities)
        step = tf.clip_by_value((target_mean - mean) / (variance + 1e-3), -1.5, 1.5)
        probabilities = compute_softmax(tf.math.log(probabilities + 1e-12) + levels * step)
    return probabilities


def count_levels(ratings: Interactions, scale: FeedbackScale) -> np.ndarray:
    """Counts `ratings` by item and level of `scale`: `[items, levels]`."""
    item_count, level_count = len(ratings.items), len(scale.levels)

    def count_chunk(chunk: Interactions) -> np.ndarray:
        flat_indices = level_count * chunk.item.astype(np.int64) + scale.get_level(chunk.value)
        return np.bincount(flat_indices, minlength=item_count * level_count)

    return ratings.sum_over_chunks(count_chunk).reshape(item_count, level_count)


class RatingUnits(GenerativeUnits):
    """One softmax unit over the rating levels for every rated item."""

    bias_penalty = 10.0

    @classmethod
    def compute_initial_bias(cls, data: Interactions, scale: FeedbackScale) -> np.ndarray:
        counts = count_levels(data, scale)
        global_counts = counts.sum(axis=0) + 1
        smoothed = counts + PRIOR_COUNT * global_counts / global_counts.sum()
        return np.log(smoothed / smoothed.sum(axis=1, keepdims=True))

    @cached_property
    def data(self) -> Tensor:
        return self.histories.to_one_hot(self.scale)

    @property
    def states(self) -> Tensor:
        return tf.eye(len(self.scale.levels))[:, :, None]

    @abstractmethod
    def project_hidden(self, hidden: Tensor, pairs: SparseBatch) -> Tensor:
        """Returns the contribution of the centered `hidden` units to the logits of `pairs`."""

    def predict(self, pairs: SparseBatch) -> Tensor:
        """Returns P(level) `[levels, entries]` for `pairs` outside the histories."""
        return self.compute_visible_probabilities(self.hidden, pairs)

    def sum_visible_biases(self, visible: Tensor) -> Tensor:
        biases = self._gather_biases(self.histories)
        return self.histories.sum_by_user(sum_over_levels(biases, visible))

    def compute_visible_probabilities(self, hidden: Tensor, pairs: SparseBatch) -> Tensor:
        projection = self.project_hidden(self.center_hidden(hidden), pairs)
        return compute_softmax(self._gather_biases(pairs) + projection)

    def reconstruct_visible(self, hidden: Tensor, rng: StatelessRandom | None) -> Tensor:
        means = self.compute_visible_probabilities(hidden, self.histories)
        if rng is None:
            return means
        # Inverse transform sampling
        is_above_level = tf.cumsum(means[:-1]) <= rng.sample_per_entry(self.histories)
        level = tf.reduce_sum(tf.cast(is_above_level, tf.int32), axis=0)
        return tf.one_hot(level, len(self.scale.levels), axis=0)

    def compute_squared_error(self, reconstruction: Tensor) -> Tensor:
        return tf.reduce_sum(tf.square(reconstruction - self.data))

    def compute_gradients(self, reconstruction: Tensor, negative_hidden: Tensor) -> Gradients:
        return {"item_bias": self.histories.sum_by_item(tf.transpose(reconstruction - self.data))}

    def _gather_biases(self, pairs: SparseBatch) -> Tensor:
        return gather_levels(self.weights["item_bias"], pairs.item)


class SoftmaxUnits(RatingUnits):
    """The textbook model, with separate weights for every item and level."""

    is_textbook = True
    table_penalties: ClassVar = {"weights": 1.0}

    @classmethod
    def initialize_weights(
        cls, item_count: int, scale: FeedbackScale, config: RBMConfig, rng: np.random.Generator
    ) -> Arrays:
        level_count = len(scale.levels)
        weights = super().initialize_weights(item_count * level_count, scale, config, rng)
        weights["weights"] = weights["weights"].reshape(-1, level_count, config.hidden_units)
        return weights

    def project_visible(self, visible: Tensor) -> Tensor:
        multiply, tables = self.histories.multiply_dense, self._level_tables
        return tf.add_n([multiply(visible[level], table) for level, table in enumerate(tables)])

    def project_hidden(self, hidden: Tensor, pairs: SparseBatch) -> Tensor:
        return tf.stack([pairs.compute_sampled_dot(hidden, table) for table in self._level_tables])

    def compute_gradients(self, reconstruction: Tensor, negative_hidden: Tensor) -> Gradients:
        level_gradients = [
            self.histories.multiply_transposed(reconstruction[level], negative_hidden)
            - self.histories.multiply_transposed(self.data[level], self.hidden)
            for level in range(len(self.scale.levels))
        ]
        gradients = super().compute_gradients(reconstruction, negative_hidden)
        return gradients | {"weights": tf.stack(level_gradients, axis=1)}

    @cached_property
    def _level_tables(self) -> list[Tensor]:
        return tf.unstack(self.weights["weights"], len(self.scale.levels), axis=1)


class OrdinalUnits(RatingUnits):
    """Factored weights: W[item, level] = z_score[level] * by_rating[item] + by_level[level].

    `by_presence` is the paper's conditional term, which depends only on which items are rated.
    """

    table_penalties: ClassVar = {"by_rating": 1.0, "by_presence": 0.4}

    @classmethod
    def initialize_weights(
        cls, item_count: int, scale: FeedbackScale, config: RBMConfig, rng: np.random.Generator
    ) -> Arrays:
        by_level = np.zeros((len(scale.levels), config.hidden_units), np.float32)
        return super().initialize_weights(item_count, scale, config, rng) | {"by_level": by_level}

    def predict(self, pairs: SparseBatch) -> Tensor:
        """Returns P(level) for `pairs`, shrunk towards the item biases for short histories."""
        # Without shrinkage, a history of one rating predicts worse than an empty one.
        lengths = to_column(self.histories.lengths)
        shrinkage = lengths / (lengths + self.config.shrinkage)
        projection = self.project_hidden(shrinkage * self.center_hidden(self.hidden), pairs)
        return compute_softmax(self._gather_biases(pairs) + projection)

    def project_visible(self, visible: Tensor) -> Tensor:
        z_scores = sum_over_levels(self._level_z_scores, visible)
        rating_term = self.histories.multiply_dense(z_scores, self.weights["by_rating"])
        level_term = self._count_user_levels(visible) @ self.weights["by_level"]
        return self._presence_term + rating_term + level_term

    def project_hidden(self, hidden: Tensor, pairs: SparseBatch) -> Tensor:
        level_term = tf.matmul(hidden, self.weights["by_level"], transpose_b=True)
        slopes = pairs.compute_sampled_dot(hidden, self.weights["by_rating"])
        return self._level_z_scores * slopes + gather_levels(level_term, pairs.row)

    def compute_gradients(self, reconstruction: Tensor, negative_hidden: Tensor) -> Gradients:
        histories = self.histories
        positive = self._compute_statistics(self.data, self.center_hidden(self.hidden))
        negative = self._compute_statistics(reconstruction, self.center_hidden(negative_hidden))
        gradients = super().compute_gradients(reconstruction, negative_hidden)
        gradients |= {name: negative[name] - positive[name] for name in positive}
        hidden_change = negative_hidden - self.hidden
        gradients["by_presence"] = histories.multiply_transposed(histories.ones, hidden_change)
        return gradients

    def _compute_statistics(self, visible: Tensor, hidden: Tensor) -> dict[str, Tensor]:
        """Returns the sufficient statistics <visible hidden> of the factored weights."""
        z_scores = sum_over_levels(self._level_z_scores, visible)
        return {
            "by_rating": self.histories.multiply_transposed(z_scores, hidden),
            "by_level": tf.matmul(self._count_user_levels(visible), hidden, transpose_a=True),
        }

    def _count_user_levels(self, visible: Tensor) -> Tensor:
        return self.histories.sum_by_user(tf.transpose(visible))

    @cached_property
    def _level_z_scores(self) -> Tensor:
        return get_standardized_levels(self.scale)

    @cached_property
    def _presence_term(self) -> Tensor:
        return self.histories.multiply_dense(self.histories.ones, self.weights["by_presence"])
