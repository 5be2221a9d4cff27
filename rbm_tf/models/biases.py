"""The mean rating plus a user's and an item's bias."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import ParameterGrid, RatingPredictor
from rbm_tf.models.budget import ResourceBudget
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import SparseBatch, to_column
from rbm_tf.rbm.rating_units import (
    RatingUnits,
    compute_softmax,
    count_levels,
    gather_levels,
    get_standardized_levels,
    tilt_distribution,
)

SWEEP_COUNT = 6


@dataclass(frozen=True)
class BiasesConfig:
    penalty: float = 3.0  # in ratings


class Biases(RatingPredictor[BiasesConfig]):
    """Fitted by alternating ridge regressions. A user's bias is computed from the history."""

    name, config_type = "biases", BiasesConfig
    is_collaborative = False

    @classmethod
    def build_config(cls, context: ConfigContext) -> SizedConfig[BiasesConfig]:
        return SizedConfig(BiasesConfig() if context.data.feedback == "ratings" else None)

    @classmethod
    def fit(cls, data: Interactions, config: BiasesConfig, scale: FeedbackScale) -> Self:
        rated = data.rated
        values, item_bias = scale.standardize(rated.value), np.zeros(len(data.items), np.float32)
        mask = rated.to_csr(np.ones_like(values))
        user_sums = np.bincount(rated.user, values, len(data.user_ids))
        item_sums = np.bincount(rated.item, values, len(data.items))
        for _ in range(SWEEP_COUNT):
            user_bias = (user_sums - mask @ item_bias) / (rated.lengths + config.penalty)
            item_bias = (item_sums - user_bias @ mask) / (rated.counts + config.penalty)
        level_counts = count_levels(rated, scale).sum(axis=0)
        weights = {
            "item_bias": item_bias,
            "level_logits": RatingUnits.compute_initial_bias(rated, scale),
            "level_shares": level_counts / max(level_counts.sum(), 1),
        }
        return cls(config, {name: np.float32(array) for name, array in weights.items()}, scale)

    def get_parameter_grid(self, data: Interactions, budget: ResourceBudget) -> ParameterGrid:
        return {"penalty": (0.7, 1.5, 3.0, 6.0, 12.0, 25.0)}

    @property
    def is_required(self) -> bool:
        return True

    def predict(self, histories: HistoryBatch, pairs: SparseBatch) -> Tensor:
        item_bias = tf.gather(self.weights["item_bias"], pairs.item)
        return tf.gather(self._compute_user_bias(histories), pairs.row) + item_bias

    def predict_distribution(self, histories: HistoryBatch, pairs: SparseBatch) -> Tensor:
        return compute_softmax(gather_levels(self.weights["level_logits"], pairs.item))

    def predict_unknown_item(self, histories: HistoryBatch) -> Tensor:
        marginal, user_bias = self.weights["level_shares"], self._compute_user_bias(histories)
        return tilt_distribution(
            to_column(marginal), get_standardized_levels(self.scale), user_bias
        )

    def _compute_user_bias(self, histories: HistoryBatch) -> Tensor:
        rated = histories.rated
        residuals = rated.standardize(self.scale) - tf.gather(self.weights["item_bias"], rated.item)
        return rated.sum_by_user(residuals) / (rated.lengths + self.config.penalty)
