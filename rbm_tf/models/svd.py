"""A truncated SVD of the degree-normalized matrix, as in GF-CF (Shen et al., 2021)."""

from dataclasses import dataclass
from math import ceil
from typing import Annotated, Self

import numpy as np
from scipy.sparse import csr_array
from tensorflow import Tensor

from rbm_tf.config_schema import stored_as
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import FactorModel, ParameterGrid
from rbm_tf.models.budget import describe_rank_limit
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.models.item_to_item import ItemToItem, ItemToItemConfig, compute_row_strengths
from rbm_tf.ops.decomposition import build_normalized_matrix, compute_truncated_svd
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.rbm.units import Arrays

ITEMS_PER_RANK = 30  # a small catalog has few singular values above the noise
MIN_RANK = 32


@dataclass(frozen=True)
class SvdConfig(ItemToItemConfig):
    rank: int = 64
    step_count: Annotated[int, stored_as("steps")] = 3  # of subspace iteration


class Svd(FactorModel[SvdConfig], ItemToItem[SvdConfig]):
    """Low-rank item-to-item weights, for a catalog that EASE does not cover."""

    name, config_type = "svd", SvdConfig

    @classmethod
    def get_search_space(cls, config: SvdConfig) -> ParameterGrid:
        return {"rank": [ceil(config.rank * 1.4**power) for power in range(-3, 3)]}

    def refit(self, data: Interactions) -> Self:
        # A few more rows move the vectors little, so one step from the current ones suffices.
        counts = np.maximum(data.merged.counts, 1).astype(np.float32)
        initial = self.weights["weights"].numpy() / counts[:, None] ** self.config.target_exponent
        matrix = _build_matrix(data, self.config, self.scale)
        vectors, _ = compute_truncated_svd(matrix, self.config.rank, 1, initial)
        return self._from_weights({"weights": vectors}, data, self.config, self.scale)

    def compute_user_vectors(self, histories: HistoryBatch, weights: Tensor) -> Tensor:
        coefficients = self._compute_source_weights(histories, weights)
        return histories.multiply_dense(coefficients, self.weights["weights"])

    @classmethod
    def _size_config(cls, context: ConfigContext) -> SizedConfig[SvdConfig]:
        if context.ease_covers_catalog or context.supported_item_count > context.budget.svd_items:
            return SizedConfig(None)
        data, budget, item_count = context.data, context.budget, context.supported_item_count
        preferred_rank = max(min(budget.svd_rank, item_count // ITEMS_PER_RANK), MIN_RANK)
        preferred_rank = max(min(preferred_rank, min(item_count, len(data.user_ids)) // 4), 1)
        max_rank = min(
            budget.svd_parameters // len(data.items), budget.factorization_work // len(data)
        )
        rank = min(preferred_rank, max(max_rank, MIN_RANK))
        config = SvdConfig(source_exponent=-0.4, target_exponent=0.5, rank=rank)
        return SizedConfig(config, describe_rank_limit(rank, preferred_rank))

    @classmethod
    def _learn_weights(cls, data: Interactions, config: SvdConfig, scale: FeedbackScale) -> Arrays:
        matrix = _build_matrix(data, config, scale)
        return {"weights": compute_truncated_svd(matrix, config.rank, config.step_count)[0]}

    @classmethod
    def _broadcast_target_factors(cls, weights: Arrays, factors: np.ndarray) -> np.ndarray:
        return factors[:, None]

    @classmethod
    def _get_source_exponent(cls, config: SvdConfig) -> float:
        return config.source_exponent - config.target_exponent  # one table serves both sides


def _build_matrix(data: Interactions, config: SvdConfig, scale: FeedbackScale) -> csr_array:
    strengths = compute_row_strengths(data.merged, scale, config.grading)
    return build_normalized_matrix(data.merged, strengths, 0.5, 0.5)
