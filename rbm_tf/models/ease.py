"""EASE: a ridge regression of each item on all the others.

Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", 2019. The exponents and the penalty
that grows with popularity follow Park et al., 2025.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import scipy.linalg
import tensorflow as tf
from scipy.sparse import csr_array
from tensorflow import Tensor

from rbm_tf.config_schema import stored_as
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import ParameterGrid, Ranker, SparseScores, sum_sparse_scores
from rbm_tf.models.budget import LARGE_CATALOG_SIZE, ResourceBudget
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.models.item_to_item import ItemToItem, ItemToItemConfig, compute_row_strengths
from rbm_tf.ops.decomposition import build_normalized_matrix, multiply_sparse_dense
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import CandidateMatrix
from rbm_tf.rbm.units import Arrays

SPARSE_TARGET_COUNT = 2_048
MAX_FACTORED_USER_COUNT = 1_024  # a query multiplies by all the factors
MIN_DENSE_PRODUCT_DENSITY = 0.02
BLOCK_SIZE = 1_024  # rows


@dataclass(frozen=True)
class EaseConfig(ItemToItemConfig):
    """An item's ridge is `penalty`, plus `popularity_penalty` for each of its users."""

    penalty: float = 100.0
    popularity_penalty: float = 0.0
    user_exponent: float = 0.0  # a user's row is divided by this power of its relative length
    # If set, the model covers only this many of the most popular items.
    max_item_count: Annotated[int | None, stored_as("most_items")] = None
    # If set, each item keeps only this many of its largest weights.
    target_count: Annotated[int | None, stored_as("targets")] = None
    is_factored: bool = False  # whether the weights are stored as their exact low-rank factors


class Ease(ItemToItem[EaseConfig]):
    """Dense `weights` are indexed by `position`. Uncovered items share a last row of zeros.

    In the factored form, the weight from i to another item j is `source_scales[i] * weights[j]`
    times the dot product of their `factors`.
    """

    name, config_type = "ease", EaseConfig

    def get_parameter_grid(self, data: Interactions, budget: ResourceBudget) -> ParameterGrid:
        exponents = super().get_parameter_grid(data, budget)
        if min(data.has_min_support.sum(), len(data.user_ids)) > budget.ease_tuning_dim:
            return exponents
        return _get_penalty_grid(self.config) | exponents

    @classmethod
    def get_search_space(cls, config: EaseConfig) -> ParameterGrid:
        return _get_penalty_grid(config) | {"user_exponent": (0.0, 0.12, 0.25, 0.4, 0.55)}

    @property
    def score_features(self) -> dict[str, float]:
        """The weight of `outside` is the offset of the items that the model does not cover."""
        return super().score_features | ({"outside": 0.0} if self.config.max_item_count else {})

    def compute_sparse_scores(
        self, histories: HistoryBatch, weights: Tensor
    ) -> SparseScores | None:
        if self.config.max_item_count:
            return None
        return super().compute_sparse_scores(histories, weights)

    def compute_scores(self, histories: HistoryBatch, weights: Tensor) -> Tensor:
        if self.config.is_factored:
            return self._score_by_factors(histories, weights)
        if not self.config.max_item_count:
            return self._score_covered_items(histories, weights)
        is_outside = self.weights["position"] == self.config.max_item_count
        offsets = weights[:, -1:] * tf.cast(is_outside, tf.float32)
        return self._score_covered_items(histories, weights[:, :-1]) + offsets

    def compute_features(self, histories: HistoryBatch, candidates: CandidateMatrix) -> Tensor:
        if self.config.max_item_count:
            return Ranker.compute_features(self, histories, candidates)
        return super().compute_features(histories, candidates)

    def _score_by_factors(self, histories: HistoryBatch, weights: Tensor) -> Tensor:
        tables, coefficients = self.weights, self._compute_source_weights(histories, weights)
        coefficients *= tf.gather(tables["source_scales"], histories.item)
        user_vectors = histories.multiply_dense(coefficients, tables["factors"])
        scores = tf.matmul(user_vectors, tables["factors"], transpose_b=True)
        diagonal = coefficients * tf.gather(tables["squared_norms"], histories.item)
        return tf.tensor_scatter_nd_sub(scores, histories.cells, diagonal) * tables["weights"]

    def _score_covered_items(self, histories: HistoryBatch, weights: Tensor) -> Tensor:
        if scores := super().compute_sparse_scores(histories, weights):
            return sum_sparse_scores([scores], histories)
        table, position = self.weights["weights"], self.weights["position"]
        source = tf.gather(position, histories.item)
        coefficients = self._compute_source_weights(histories, weights)
        sources = HistoryBatch(
            histories.row, source, histories.user_count, table.shape[0], coefficients
        )
        # Uncovered items would share one cell, and a sparse product needs distinct cells.
        sources = sources.select(source < table.shape[0] - 1)
        return tf.gather(sources.multiply_dense(sources.value, table), position, axis=1)

    @classmethod
    def _size_config(cls, context: ConfigContext) -> SizedConfig[EaseConfig]:
        if (item_count := context.ease_item_count) is None:
            return SizedConfig(None, ["is left out"] if context.budget.ease_inverse_dim else [])
        max_user_count = min(MAX_FACTORED_USER_COUNT, item_count // 2)
        is_factored = context.ease_covers_catalog and len(context.data.user_ids) <= max_user_count
        is_sparse = item_count > LARGE_CATALOG_SIZE and not is_factored
        config = EaseConfig(
            penalty=round(0.6 * context.data.noise_level**2, 1),
            popularity_penalty=1.0,
            user_exponent=0.25,
            max_item_count=None if context.ease_covers_catalog else item_count,
            target_count=SPARSE_TARGET_COUNT if is_sparse else None,
            is_factored=is_factored,
        )
        limits = [f"keeps {SPARSE_TARGET_COUNT:,} weights an item"] if is_sparse else []
        return SizedConfig(config, limits)

    @classmethod
    def _learn_weights(cls, data: Interactions, config: EaseConfig, scale: FeedbackScale) -> Arrays:
        pairs, item_count = data.merged, len(data.items)
        by_popularity = np.argsort(-pairs.counts, kind="stable")[: data.has_min_support.sum()]
        covered = np.sort(by_popularity[: config.max_item_count])
        strengths = compute_row_strengths(pairs, scale, config.grading)
        strengths *= (len(pairs) / np.count_nonzero(pairs.lengths)) ** config.user_exponent
        matrix = build_normalized_matrix(pairs, strengths, config.user_exponent, 0.0)
        ridge = (config.penalty + config.popularity_penalty * pairs.counts).astype(np.float32)
        if config.is_factored:
            return factorize_ease(matrix, ridge)
        blocks = solve_ease(matrix[:, covered], ridge[covered])
        position = np.full(item_count, len(covered), np.int32)
        position[covered] = np.arange(len(covered))
        if config.target_count is None:
            weights = np.zeros((len(covered) + 1,) * 2, np.float32)
            for rows, block in blocks:
                weights[:-1, :-1][rows] = block
            return {"weights": weights, "position": position}
        target_count = min(config.target_count, len(covered))
        targets = np.zeros((item_count, target_count), np.int32)
        weights = np.zeros((item_count, target_count), np.float32)
        for rows, block in blocks:
            columns = np.argpartition(-np.abs(block), target_count - 1)[:, :target_count]
            targets[covered[rows]] = covered[columns]
            weights[covered[rows]] = np.take_along_axis(block, columns, axis=1)
        return {"weights": weights, "targets": targets, "position": position}

    @classmethod
    def _broadcast_target_factors(cls, weights: Arrays, factors: np.ndarray) -> np.ndarray:
        if "factors" in weights:
            return factors
        if "targets" in weights:
            return super()._broadcast_target_factors(weights, factors)
        by_position = np.ones(len(weights["weights"]), np.float32)
        by_position[weights["position"]] = factors
        return by_position


def solve_ease(matrix: csr_array, ridge: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yields blocks of rows of the weights `[sources, targets]`, by the smaller of two inverses.

    With Y = `matrix` / √`ridge` and M = I - (Y'Y + I)⁻¹ = Y' (Y Y' + I)⁻¹ Y, the weight from i to
    j is √(ridge[j] / ridge[i]) M[i, j] / (1 - M[j, j]).
    """
    (user_count, item_count), sqrt_ridge = matrix.shape, np.sqrt(ridge)
    scaled = csr_array(matrix.multiply(1 / sqrt_ridge))
    row_slices = [slice(start, start + BLOCK_SIZE) for start in range(0, item_count, BLOCK_SIZE)]
    if user_count < item_count:
        by_item = scaled.T.tocsr()
        solution = multiply_sparse_dense(by_item, _invert_regularized_gram(by_item))
        complement = 1 - by_item.multiply(solution).sum(axis=1)
        blocks = (multiply_sparse_dense(by_item, solution[rows].T).T for rows in row_slices)
    else:
        inverse = _invert_regularized_gram(scaled) if item_count else np.zeros((0, 0), np.float32)
        complement, blocks = inverse.diagonal().copy(), (-inverse[rows] for rows in row_slices)
    for rows, block in zip(row_slices, blocks, strict=True):
        block = np.multiply(block, sqrt_ridge / complement, order="C", dtype=np.float32)
        np.fill_diagonal(block[:, rows], 0)
        block /= sqrt_ridge[rows, None]
        yield rows, block


def factorize_ease(matrix: csr_array, ridge: np.ndarray) -> Arrays:
    """Returns the weights of `solve_ease` for `matrix` and `ridge` as factors, M = F F'.

    F is rotated at random, since in the eigenbasis a column can resemble one user's history.
    """
    by_item = csr_array(matrix.multiply(ridge**-0.5).T)
    eigenvalues, axes = np.linalg.eigh((by_item.T @ by_item).toarray().astype(float))
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal(axes.shape)).Q
    basis = (axes / np.sqrt(eigenvalues + 1)) @ rotation
    factors = multiply_sparse_dense(by_item, basis.astype(np.float32))
    squared_norms = np.einsum("ij,ij->i", factors, factors)
    return {
        "factors": factors,
        "squared_norms": squared_norms,
        "source_scales": ridge**-0.5,
        "weights": np.sqrt(ridge) / (1 - squared_norms),
    }


def _invert_regularized_gram(matrix: csr_array) -> np.ndarray:
    """Returns (A'A + I)⁻¹ for A = `matrix`."""
    row_count, dim = matrix.shape
    if matrix.nnz < MIN_DENSE_PRODUCT_DENSITY * row_count * dim:
        gram = (matrix.T @ matrix).toarray()
    else:
        gram = np.zeros((dim, dim), np.float32)
        for start in range(0, row_count, 4 * BLOCK_SIZE):
            block = matrix[start : start + 4 * BLOCK_SIZE].toarray()
            gram += block.T @ block
    gram[np.diag_indices(dim)] += 1
    inverse = scipy.linalg.inv(gram, overwrite_a=True, check_finite=False, assume_a="pos")
    return inverse if inverse.flags.c_contiguous else inverse.T


def _get_penalty_grid(config: EaseConfig) -> ParameterGrid:
    return {
        "penalty": [config.penalty * 2.5**power for power in range(-3, 4)],
        "popularity_penalty": (0.0, 0.3, 1.0, 3.0, 8.0),
    }
