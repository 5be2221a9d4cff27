"""The base class of the linear models, in which each history item adds to other items' scores."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.config_schema import stored_as
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import ParameterGrid, Ranker, SparseScores
from rbm_tf.models.budget import ResourceBudget
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.ops.history_batch import HistoryBatch, to_history_batch
from rbm_tf.ops.sparse import CandidateMatrix, find_true_indices, to_column
from rbm_tf.rbm.units import Arrays

DECAY_SCALES = (0.7, 6.0)  # in events
EXPONENT_OFFSETS = (-0.45, -0.3, -0.15, 0.0, 0.15, 0.3, 0.45)
HISTORY_FEATURE = "history"  # the score from the whole history, which holds no popularity term


@dataclass(frozen=True)
class ItemToItemConfig:
    """A weight is multiplied by powers of the user counts of its source and its target."""

    source_exponent: float = 0.0
    target_exponent: float = 0.0
    grading: float = 0.3  # an item's strength grows by this for each deviation of its value
    length_exponent: float = 0.5  # a history's scores are divided by this power of its length
    decay_scales: Annotated[tuple[float, ...], stored_as("spans")] = ()  # one recency feature each
    # With sparse weights, only this many of the newest history items contribute.
    max_source_count: Annotated[int, stored_as("voters")] = 2_000


class ItemToItem[Config: ItemToItemConfig](Ranker[Config]):
    """A subclass defines `_size_config` and `_learn_weights`.

    Sparse weights are the arrays `targets` and `weights`, both `[items, targets]`.
    """

    @classmethod
    def build_config(cls, context: ConfigContext) -> SizedConfig[Config]:
        if context.settings.links == 0 or not context.supported_item_count:
            return SizedConfig(None)
        result = cls._size_config(context)
        if result.config and context.data.has_timestamps:
            return replace(result, config=replace(result.config, decay_scales=DECAY_SCALES))
        return result

    @classmethod
    def fit(cls, data: Interactions, config: Config, scale: FeedbackScale) -> Self:
        return cls._from_weights(cls._learn_weights(data, config, scale), data, config, scale)

    def get_parameter_grid(self, data: Interactions, budget: ResourceBudget) -> ParameterGrid:
        return {
            name: [round(getattr(self.config, name) + offset, 2) for offset in EXPONENT_OFFSETS]
            for name in ("target_exponent", "source_exponent")
        }

    def apply_config(self, config: Config, data: Interactions) -> Self:
        source, target = self.config.source_exponent, self.config.target_exponent
        if replace(config, source_exponent=source, target_exponent=target) != self.config:
            return self.fit(data, config, self.scale)
        weights = {name: np.asarray(value) for name, value in self.weights.items()}
        return self._from_weights(weights, data, config, self.scale, applied_exponent=target)

    @property
    def score_features(self) -> dict[str, float]:
        graded = {"graded": 0.0} if self.scale.low < self.scale.high else {}
        recent = {f"last_{decay_scale:g}": 0.5 for decay_scale in self.config.decay_scales}
        return {HISTORY_FEATURE: 1.0} | graded | recent

    def compute_sparse_scores(
        self, histories: HistoryBatch, weights: Tensor
    ) -> SparseScores | None:
        if "targets" not in self.weights:
            return None
        sources, cells, table = self._gather_sparse_rows(histories)
        values = to_column(self._compute_source_weights(sources, weights)) * table
        return SparseScores(cells, tf.reshape(values, [-1]))

    def compute_features(self, histories: HistoryBatch, candidates: CandidateMatrix) -> Tensor:
        if "targets" not in self.weights:
            return super().compute_features(histories, candidates)
        # One pass finds the few weights that point to a candidate, for all the features.
        sources, cells, table = self._gather_sparse_rows(histories)
        candidate_cells = candidates.row * histories.item_count + candidates.item
        slot_count, slot_range = tf.size(candidate_cells), tf.range(tf.size(candidate_cells))
        cell_count = histories.user_count * histories.item_count
        slot_by_cell = tf.math.unsorted_segment_max(slot_range, candidate_cells, cell_count)
        slots = tf.gather(slot_by_cell, cells)
        matches = find_true_indices(slots >= 0)
        terms = tf.gather(self._compute_source_features(sources), matches // table.shape[1])
        terms *= to_column(tf.gather(tf.reshape(table, [-1]), matches))
        sums = tf.math.unsorted_segment_sum(terms, tf.gather(slots, matches), slot_count)
        return tf.gather(sums, candidates.to_matrix(tf.gather(slot_by_cell, candidate_cells)))

    def _gather_sparse_rows(self, histories: HistoryBatch) -> tuple[HistoryBatch, Tensor, Tensor]:
        """Returns the source entries, their targets' cells, and weights `[entries, targets]`."""
        sources = histories.select(histories.age < self.config.max_source_count)
        targets = tf.gather(self.weights["targets"], sources.item)
        cells = tf.reshape(to_column(sources.row * sources.item_count) + targets, [-1])
        return sources, cells, tf.gather(self.weights["weights"], sources.item)

    @classmethod
    def _size_config(cls, context: ConfigContext) -> SizedConfig[Config]:
        raise NotImplementedError

    @classmethod
    def _learn_weights(cls, data: Interactions, config: Config, scale: FeedbackScale) -> Arrays:
        """Returns the weights before the exponents are applied."""
        raise NotImplementedError

    @classmethod
    def _from_weights(
        cls,
        weights: Arrays,
        data: Interactions,
        config: Config,
        scale: FeedbackScale,
        applied_exponent: float = 0.0,
    ) -> Self:
        """`weights` already include their targets' counts to the power `applied_exponent`."""
        counts = np.maximum(data.merged.counts, 1).astype(np.float32)
        if exponent := config.target_exponent - applied_exponent:
            factors = cls._broadcast_target_factors(weights, counts**exponent)
            weights = weights | {"weights": weights["weights"] * factors}
        by_source = counts ** cls._get_source_exponent(config)
        return cls(config, weights | {"by_source": by_source}, scale)

    @classmethod
    def _broadcast_target_factors(cls, weights: Arrays, factors: np.ndarray) -> np.ndarray:
        """Shapes `factors` `[items]` so that each weight is multiplied by its target's."""
        return factors[weights["targets"]]

    @classmethod
    def _get_source_exponent(cls, config: Config) -> float:
        return config.source_exponent

    def _compute_source_weights(self, histories: HistoryBatch, weights: Tensor) -> Tensor:
        """Returns each history item's coefficient `[entries]` under the feature `weights`."""
        features = self._compute_source_features(histories)
        return tf.reduce_sum(features * tf.gather(weights, histories.row), axis=1)

    def _compute_source_features(self, histories: HistoryBatch) -> Tensor:
        """Returns each history item's coefficient in each score feature, `[entries, features]`."""
        config, lengths = self.config, tf.gather(histories.lengths, histories.row)
        strength = to_column(compute_strengths(histories, self.scale, config.grading))
        normalizer = to_column(lengths**-config.length_exponent)
        features = [strength * normalizer]
        if self.scale.low < self.scale.high:
            # A dislike mirrors a like in every feature, so no ensemble weight can invert it.
            graded = histories.get_feedback_sign(self.scale) * histories.standardize(self.scale)
            features.append(to_column(graded) * normalizer)
        if config.decay_scales:
            features.append(strength * histories.compute_recency(config.decay_scales))
        by_source = to_column(tf.gather(self.weights["by_source"], histories.item))
        return tf.concat(features, axis=1) * by_source


def compute_strengths(histories: HistoryBatch, scale: FeedbackScale, grading: float) -> Tensor:
    """Returns a signed strength for each entry of `histories`, from its value on `scale`.

    The magnitude grows by `grading` for each standard deviation of the value.
    """
    magnitude = tf.maximum(1 + grading * histories.standardize(scale), 0.0)
    return histories.get_feedback_sign(scale) * magnitude


def compute_row_strengths(pairs: Interactions, scale: FeedbackScale, grading: float) -> np.ndarray:
    """Returns `compute_strengths` with `scale` and `grading` for every row of `pairs`."""
    batches = map(to_history_batch, pairs.iter_chunks())
    return np.concatenate([compute_strengths(batch, scale, grading) for batch in batches])
