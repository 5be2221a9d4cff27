"""Weighted matrix factorization by alternating least squares (Hu, Koren and Volinsky, 2008).

Unlike the linear models, it discounts history items that are redundant with one another.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.config_schema import stored_as
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import FactorModel
from rbm_tf.models.budget import describe_rank_limit
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.models.item_to_item import HISTORY_FEATURE
from rbm_tf.ops.chunking import map_in_chunks
from rbm_tf.ops.decomposition import build_normalized_matrix, compute_truncated_svd
from rbm_tf.ops.fold_in import solve_fold_in
from rbm_tf.ops.history_batch import HistoryBatch

MIN_RANK, MAX_RANK = 256, 1_024
MAX_DENSITY = 0.01  # of the user-item matrix; on denser data it adds nothing to the ensemble
PENALTY_FACTOR = 0.22  # times the weighted matrix's noise level
REFERENCE_RANK = 32  # at which a chunk has the default number of entries


@dataclass(frozen=True)
class AlsConfig:
    rank: int = 64
    confidence: float = 10.0  # the extra weight of a pair with an event
    penalty: float = 10.0
    sweep_count: Annotated[int, stored_as("sweeps")] = 3
    step_count: Annotated[int, stored_as("steps")] = 3  # of conjugate gradients


class Als(FactorModel[AlsConfig]):
    """`weights` are whitened, which makes a user's vector a ridge regression on the history."""

    name, config_type = "als", AlsConfig

    @classmethod
    def build_config(cls, context: ConfigContext) -> SizedConfig[AlsConfig]:
        data, budget, item_count = context.data, context.budget, context.supported_item_count
        user_count = len(data.user_ids)
        density = len(data.merged) / user_count / max(item_count, 1)
        if context.settings.links == 0 or density >= MAX_DENSITY:
            return SizedConfig(None)
        row_count = user_count + len(data.items)
        max_rank = min(budget.als_parameters // row_count, budget.als_work // len(data))
        if max_rank < MIN_RANK:
            return SizedConfig(None, ["is left out"])
        preferred_rank = max(min(MAX_RANK, item_count // 4, user_count // 4), 1)
        rank, confidence = min(max_rank, preferred_rank), density**-0.5
        penalty = PENALTY_FACTOR * confidence * data.noise_level
        config = AlsConfig(rank, round(confidence, 1), round(penalty, 1))
        return SizedConfig(config, describe_rank_limit(rank, preferred_rank))

    @classmethod
    def fit(cls, data: Interactions, config: AlsConfig, scale: FeedbackScale) -> Self:
        matrix = build_normalized_matrix(data.merged, 1.0, 0.5, 0.5)
        initial = compute_truncated_svd(matrix, config.rank, 2)[0] * config.penalty**0.5
        return cls(config, _run_sweeps(initial, config.sweep_count, data, config, scale), scale)

    def refit(self, data: Interactions) -> Self:
        # A few more rows move the vectors little, so one sweep from the current ones suffices.
        config, whitened = self.config, self.weights["weights"].numpy()
        eigenvalues, axes = np.linalg.eigh(whitened.T @ whitened)
        initial = whitened @ (axes * np.sqrt(config.penalty / (1 - eigenvalues)))
        return type(self)(config, _run_sweeps(initial, 1, data, config, self.scale), self.scale)

    @property
    def score_features(self) -> dict[str, float]:
        return {HISTORY_FEATURE: 1.0}

    def compute_user_vectors(self, histories: HistoryBatch, weights: Tensor) -> Tensor:
        return weights * _fold_in_users(histories, self.weights["weights"], self.config, self.scale)


def _run_sweeps(
    item_vectors: Tensor, count: int, data: Interactions, config: AlsConfig, scale: FeedbackScale
) -> dict[str, Tensor]:
    by_user = data.merged.select(data.has_min_support[data.merged.item])
    by_item = by_user.transpose()
    for _ in range(count):
        user_vectors = _solve_side(by_user, item_vectors, config, scale)
        item_vectors = _solve_side(by_item, user_vectors, config, scale)
    return {"weights": tf.matmul(item_vectors, _compute_whitening(item_vectors, config))}


def _solve_side(
    pairs: Interactions, item_vectors: Tensor, config: AlsConfig, scale: FeedbackScale
) -> Tensor:
    """Returns the optimal vector of each user of `pairs`, given `item_vectors`."""
    whitening, users = _compute_whitening(item_vectors, config), np.arange(len(pairs.user_ids))
    features = tf.matmul(item_vectors, whitening)

    def solve_chunk(chunk: slice) -> Tensor:
        return _fold_in_users(HistoryBatch.from_users(pairs, users[chunk]), features, config, scale)

    costs = (pairs.lengths + 1) * config.rank / REFERENCE_RANK
    return tf.matmul(tf.concat(list(map_in_chunks(solve_chunk, costs)), axis=0), whitening)


def _fold_in_users(
    histories: HistoryBatch, features: Tensor, config: AlsConfig, scale: FeedbackScale
) -> Tensor:
    targets = histories.get_feedback_sign(scale) * (1 + 1 / config.confidence)
    return solve_fold_in(histories, targets, features, 1 / config.confidence, config.step_count)


def _compute_whitening(vectors: Tensor, config: AlsConfig) -> np.ndarray:
    """Returns (V'V + penalty)^-½ for V = `vectors`."""
    eigenvalues, axes = np.linalg.eigh(tf.matmul(vectors, vectors, transpose_a=True).numpy())
    return axes / np.sqrt(eigenvalues + config.penalty) @ axes.T
