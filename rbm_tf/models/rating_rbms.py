"""The RBMs that predict ratings: masked softmax units trained by CD-k, by user or by item."""

from dataclasses import replace
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import ParameterGrid, RatingPredictor
from rbm_tf.models.budget import ResourceBudget
from rbm_tf.models.rbm_model import RBMModel
from rbm_tf.ops.chunking import map_in_chunks
from rbm_tf.ops.decomposition import build_normalized_matrix, compute_truncated_svd, normalize_rows
from rbm_tf.ops.fold_in import solve_fold_in
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import SparseBatch
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.rating_units import OrdinalUnits, get_standardized_levels, sum_over_levels
from rbm_tf.rbm.units import Weights

PRINCIPAL_COMPONENT_COUNT = 32
ITEM_MEAN_PRIOR_COUNT = 10  # ratings
# The typical norm of each block of an item's features, under a ridge penalty of 1.
HIDDEN_NORM, SVD_NORM, INTERCEPT_NORM = 0.5, 0.25, 0.35
_TRANSPOSED_CACHE: WeakKeyDictionary[Interactions, Interactions] = WeakKeyDictionary()


class RatingRBM(RBMModel, RatingPredictor[RBMConfig]):
    """One RBM for each user, with tied weights (Salakhutdinov, Mnih and Hinton, 2007)."""

    name, metric_name = "rating_rbm", "val_rmse"

    @classmethod
    def get_training_rows(cls, data: Interactions) -> Interactions:
        return data.rated

    @classmethod
    def is_applicable(cls, data: Interactions) -> bool:
        return data.feedback == "ratings"

    def predict_distribution(self, histories: HistoryBatch, pairs: SparseBatch) -> Tensor:
        return self._build_units(histories).predict(pairs)

    def predict(self, histories: HistoryBatch, pairs: SparseBatch) -> Tensor:
        levels = get_standardized_levels(self.scale)
        return sum_over_levels(levels, self.predict_distribution(histories, pairs))

    def get_item_embeddings(self) -> Tensor:
        table = self.weights["by_rating" if "by_rating" in self.weights else "weights"]
        return tf.reshape(table, [table.shape[0], -1])


class ItemRBM(RBMModel, RatingPredictor[RBMConfig]):
    """The rating RBM on the transposed data, which gives each item a hidden vector.

    A history's ratings are regressed on those vectors, so the model keeps no weights for users.
    """

    name, metric_name = "item_rbm", "val_item_rmse"
    is_transposed = True

    @classmethod
    def get_training_rows(cls, data: Interactions) -> Interactions:
        if data not in _TRANSPOSED_CACHE:
            _TRANSPOSED_CACHE[data] = data.rated.transpose()
        return _TRANSPOSED_CACHE[data]

    @classmethod
    def is_applicable(cls, data: Interactions) -> bool:
        return data.feedback == "ratings"

    @classmethod
    def from_rbm(
        cls, weights: Weights, data: Interactions, config: RBMConfig, scale: FeedbackScale
    ) -> Self:
        by_item, rated, items = cls.get_training_rows(data), data.rated, np.arange(len(data.items))

        def compute_hidden(chunk: slice) -> Tensor:
            histories = HistoryBatch.from_users(by_item, items[chunk])
            return OrdinalUnits(weights, histories, scale, config).hidden

        hidden = np.concatenate(list(map_in_chunks(compute_hidden, by_item.lengths + 1)))
        # Which users chose an item also says something of how it is rated.
        matrix = build_normalized_matrix(data.merged, 1.0, 0.5, 0.5)
        svd_vectors = normalize_rows(compute_truncated_svd(matrix, PRINCIPAL_COMPONENT_COUNT, 2)[0])
        counts, mask = rated.counts * data.has_min_support, data.has_min_support[:, None]
        blocks = [
            HIDDEN_NORM * _project_on_principal_axes(hidden, counts) * mask,
            SVD_NORM * _project_on_principal_axes(svd_vectors, counts) * mask,
            np.full((len(items), 1), INTERCEPT_NORM),
        ]
        # A rotation changes no prediction, and this one lets the fold-in converge in few steps.
        features = np.hstack(blocks, dtype=np.float32)
        gram = (features.T * rated.counts.astype(np.float32)) @ features
        totals = np.bincount(rated.item, scale.standardize(rated.value), len(items))
        means = (totals / (rated.counts + ITEM_MEAN_PRIOR_COUNT)).astype(np.float32)
        return cls(config, {"features": features @ np.linalg.eigh(gram)[1], "means": means}, scale)

    def get_parameter_grid(self, data: Interactions, budget: ResourceBudget) -> ParameterGrid:
        return {"ridge_penalty": (0.5, 1.0, 2.0, 4.0, 8.0)}

    def apply_config(self, config: RBMConfig, data: Interactions) -> Self:
        assert replace(config, ridge_penalty=self.config.ridge_penalty) == self.config
        return type(self)(config, self.weights, self.scale)

    def get_item_embeddings(self) -> Tensor:
        return self.weights["features"]

    def predict(self, histories: HistoryBatch, pairs: SparseBatch) -> Tensor:
        features, means, rated = self.weights["features"], self.weights["means"], histories.rated
        residuals = rated.standardize(self.scale) - tf.gather(means, rated.item)
        baseline = tf.gather(self.weights.get("baseline", means), pairs.item)  # format 1 has one
        penalty, step_count = self.config.ridge_penalty, self.config.ridge_step_count
        # Principal components are nearly orthogonal, so the diagonal is a good preconditioner.
        diagonal = rated.sum_by_user(tf.square(tf.gather(features, rated.item))) + penalty
        user_vectors = solve_fold_in(rated, residuals, features, penalty, step_count, diagonal)
        return baseline + pairs.compute_sampled_dot(user_vectors, features)


def _project_on_principal_axes(vectors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """PCA of `vectors` weighted by `counts`, scaled to a weighted mean squared norm of 1."""
    centered = vectors - vectors.mean(axis=0)
    weights = (counts / max(counts.sum(), 1)).astype(np.float32)
    variances, axes = np.linalg.eigh((centered.T * weights) @ centered)
    leading = slice(-PRINCIPAL_COMPONENT_COUNT, None)
    return centered @ axes[:, leading] / np.sqrt(variances[leading].sum() + 1e-12)
