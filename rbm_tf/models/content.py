"""Content-based scores: predicts who would choose an item from its features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.config_schema import stored_as
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import FactorModel, RatingPredictor
from rbm_tf.models.biases import Biases
from rbm_tf.models.budget import describe_rank_limit
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.models.feature_ridge import predict_out_of_fold
from rbm_tf.models.item_features import build_feature_blocks
from rbm_tf.models.item_to_item import compute_row_strengths, compute_strengths
from rbm_tf.ops.decomposition import build_normalized_matrix, compute_truncated_svd, normalize_rows
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import CandidateMatrix, SparseBatch, to_column
from rbm_tf.rbm.choice_units import compute_log_popularity
from rbm_tf.rbm.units import Arrays

MIN_RANK, MAX_RANK, ITEMS_PER_RANK = 3, 64, 8
MIN_SUPPORTED_ITEM_COUNT = 4
MAX_SLOPE_RATINGS = 50_000
MIN_PREDICTED_POPULARITY = 0.25  # relative to the mean square root of the counts
EMPTY_HISTORY_WEIGHT = 0.1  # orders the new items, and lifts none above an item with events
# The stored names of three arrays.
EMBEDDINGS, POPULARITY_PRIOR, FEATURE_MASKS = "tastes", "appeal", "reach"


@dataclass(frozen=True)
class ContentConfig:
    rank: int = MAX_RANK
    has_new_items: Annotated[bool, stored_as("new_items")] = False  # items with no event
    predicts_ratings: Annotated[bool, stored_as("rates")] = False
    # One penalty for each block of features, chosen by `fit`: to predict an item's popularity and
    # rating bias, and to predict its embedding.
    bias_penalties: Annotated[tuple[float, ...], stored_as("level_penalties")] = ()
    embedding_penalties: Annotated[tuple[float, ...], stored_as("taste_penalties")] = ()
    logit_scale: Annotated[float, stored_as("sharpness")] = 5.0  # for each unit of cosine
    grading: float = 0.8  # an item's strength grows by this for each deviation of its value
    source_exponent: float = -0.3  # of an item's count: a popular item says less about a user
    shrinkage: float = 0.2  # added to the norm of a user's vector
    prior_count: Annotated[float, stored_as("few")] = 4.0  # events that weigh as much as features


class Content(FactorModel[ContentConfig], RatingPredictor[ContentConfig]):
    """Regresses each item's SVD embedding, popularity and rating bias on its features.

    `predicted` holds out-of-fold embeddings from features alone. `EMBEDDINGS` also draws on a
    supported item's own events. The score features are log odds:

    - `known`, `rare` and `new` match the user with `predicted`: for items with events, for those
      again in proportion to how few they have, and for the rest, with a popularity prior.
    - `uncovered` matches `EMBEDDINGS` with the history's items below the minimum support.
    """

    name, config_type = "content", ContentConfig
    is_collaborative, prior_weight = False, 0.1

    @classmethod
    def build_config(cls, context: ConfigContext) -> SizedConfig[ContentConfig]:
        data, budget, item_count = context.data, context.budget, context.supported_item_count
        has_new_items = not data.counts.all()
        if budget.content_needs_new_items and not has_new_items:
            return SizedConfig(None)
        if item_count < MIN_SUPPORTED_ITEM_COUNT or not build_feature_blocks(data.items):
            return SizedConfig(None)
        preferred_rank = max(min(MAX_RANK, item_count // ITEMS_PER_RANK), MIN_RANK)
        rank = max(min(preferred_rank, budget.table_parameters // len(data.items)), MIN_RANK)
        has_ratings = data.feedback == "ratings" and Biases.name in context.model_names
        config = ContentConfig(rank, has_new_items, has_new_items and has_ratings)
        return SizedConfig(config, describe_rank_limit(rank, preferred_rank))

    @classmethod
    def fit(cls, data: Interactions, config: ContentConfig, scale: FeedbackScale) -> Self:
        pairs, is_supported = data.merged, data.has_min_support
        counts, blocks = pairs.counts.astype(np.float32), build_feature_blocks(data.items)
        embeddings, is_new = _compute_embeddings(pairs, config, scale), counts == 0
        bias, rating_counts = _compute_item_biases(data, scale)
        bias_confidence = rating_counts / (rating_counts + config.prior_count)
        # The square root of a count suits a regression better than the count or its logarithm.
        popularity = np.exp(compute_log_popularity(pairs, scale) / 2)
        biases, bias_penalties = predict_out_of_fold(
            blocks,
            np.column_stack([popularity, bias]),
            np.column_stack([~is_new, bias_confidence]),
            config.bias_penalties,
        )
        predicted, penalties = predict_out_of_fold(
            blocks, embeddings, np.sqrt(counts * is_supported)[:, None], config.embedding_penalties
        )
        config = replace(config, bias_penalties=bias_penalties, embedding_penalties=penalties)

        confidence = counts / (counts + config.prior_count)
        median_count = np.median(counts[is_supported]) if is_supported.any() else 1.0
        relative_counts = np.where(is_supported, counts / median_count, 1.0)
        tables = {
            "predicted": predicted,
            EMBEDDINGS: _blend_values(predicted, embeddings, (confidence * is_supported)[:, None]),
            "by_source": relative_counts**config.source_exponent,
            "uncovered": ~is_supported,
            FEATURE_MASKS: np.column_stack([~is_new, ~is_new * (1 - confidence), is_new]),
            POPULARITY_PRIOR: _compute_popularity_prior(biases[:, 0], popularity, is_new),
        }
        if config.predicts_ratings:
            tables["predicted_bias"] = biases[:, 1]
            tables["bias"] = _blend_values(biases[:, 1], bias, bias_confidence)
            tables["slope"] = _fit_slope(data.rated, tables, config, scale)
        return cls(config, {name: np.float32(table) for name, table in tables.items()}, scale)

    @property
    def is_required(self) -> bool:
        return self.config.has_new_items

    @property
    def predicts_ratings(self) -> bool:
        return self.config.predicts_ratings

    @property
    def score_features(self) -> dict[str, float]:
        features = {"uncovered": 1.0, "known": 1.0, "rare": 0.0}
        return features | {"new": 1.0} if self.config.has_new_items else features

    @property
    def fixed_features(self) -> Sequence[str]:
        """Validation rows seldom hold enough new items to weigh these."""
        return ("uncovered", "new") if self.config.has_new_items else ()

    @property
    def empty_history_weights(self) -> dict[str, float]:
        return {"new": EMPTY_HISTORY_WEIGHT} if self.config.has_new_items else {}

    def compute_user_factors(self, histories: HistoryBatch, weights: Tensor) -> list[Tensor]:
        user_vectors, uncovered_vectors = self._embed_histories(histories)
        uncovered_weight, *others = tf.split(weights, len(self.score_features), axis=1)
        factors = [uncovered_weight * uncovered_vectors, *(w * user_vectors for w in others)]
        return [*factors, others[-1]] if self.config.has_new_items else factors

    def get_item_factors(self) -> list[Tensor]:
        tables = self.weights
        masks = tf.split(tables[FEATURE_MASKS], 3, axis=1)[: len(self.score_features) - 1]
        factors = [tables[EMBEDDINGS], *(mask * tables["predicted"] for mask in masks)]
        if self.config.has_new_items:
            factors.append(to_column(tables[POPULARITY_PRIOR]))
        return factors

    def compute_features(self, histories: HistoryBatch, candidates: CandidateMatrix) -> Tensor:
        user_vectors, uncovered_vectors = (
            tf.expand_dims(vectors, 2) for vectors in self._embed_histories(histories)
        )
        embeddings, predicted, masks, prior = (
            tf.gather(self.weights[name], candidates.candidates)
            for name in (EMBEDDINGS, "predicted", FEATURE_MASKS, POPULARITY_PRIOR)
        )
        matches = predicted @ user_vectors * masks + tf.expand_dims(prior, 2) * [0.0, 0.0, 1.0]
        features = tf.concat([embeddings @ uncovered_vectors, matches], axis=2)
        return features[:, :, : len(self.score_features)]

    def get_item_embeddings(self) -> Tensor:
        return self.weights[EMBEDDINGS]

    def predict(self, histories: HistoryBatch, pairs: SparseBatch) -> Tensor:
        rated, tables = histories.rated, self.weights
        residuals = rated.standardize(self.scale) - tf.gather(tables["bias"], rated.item)
        counts = rated.lengths + self.config.prior_count
        user_bias = rated.sum_by_user(residuals) / counts
        centered = residuals - tf.gather(user_bias, rated.row)
        preferences = rated.multiply_dense(centered, tables[EMBEDDINGS]) / to_column(counts)
        return (
            tf.gather(user_bias, pairs.row)
            + tf.gather(tables["predicted_bias"], pairs.item)
            + tables["slope"] * pairs.compute_sampled_dot(preferences, tables["predicted"])
        )

    def _embed_histories(self, histories: HistoryBatch) -> tuple[Tensor, Tensor]:
        """Returns `[users, rank]` for all history items, and the part from unsupported ones."""
        tables, config = self.weights, self.config
        strengths = compute_strengths(histories, self.scale, config.grading)
        strengths *= tf.gather(tables["by_source"], histories.item)
        is_uncovered = tf.gather(tables["uncovered"], histories.item)
        total = histories.multiply_dense(strengths, tables[EMBEDDINGS])
        uncovered = histories.multiply_dense(strengths * is_uncovered, tables[EMBEDDINGS])
        factor = config.logit_scale / (tf.norm(total, axis=1, keepdims=True) + config.shrinkage)
        return total * factor, uncovered * factor


def _compute_embeddings(
    pairs: Interactions, config: ContentConfig, scale: FeedbackScale
) -> np.ndarray:
    """Returns `[items, rank]`, of norm 1 for supported items and 0 for the others."""
    strengths = compute_row_strengths(pairs, scale, config.grading)
    matrix = build_normalized_matrix(pairs, strengths, 0.5, 0.5)
    vectors, _ = compute_truncated_svd(matrix, config.rank, 2)
    # The direction that all items have in common is popularity, so it is projected out.
    popularity = normalize_rows(np.sqrt(pairs.counts * pairs.has_min_support, dtype=np.float32))
    return normalize_rows(vectors - np.outer(popularity, popularity @ vectors))


def _compute_item_biases(data: Interactions, scale: FeedbackScale) -> tuple[np.ndarray, np.ndarray]:
    """Returns each item's mean standardized rating above its users' means, and its rating count."""
    if not scale.is_explicit:
        return np.zeros(len(data.items)), np.zeros(len(data.items))
    rated = data.rated
    residuals = _subtract_user_means(rated, scale.standardize(rated.value), 1.0)
    sums = np.bincount(rated.item, residuals, len(data.items))
    return sums / np.maximum(rated.counts, 1), rated.counts


def _compute_popularity_prior(
    predicted: np.ndarray, popularity: np.ndarray, is_new: np.ndarray
) -> np.ndarray:
    """Returns each new item's predicted log popularity, centered, and 0 for the other items."""
    floor = MIN_PREDICTED_POPULARITY * popularity[~is_new].mean()
    log_popularity = 2 * np.log(np.maximum(predicted, floor))
    return (log_popularity - log_popularity[is_new].sum() / max(is_new.sum(), 1)) * is_new


def _fit_slope(
    rated: Interactions, tables: Arrays, config: ContentConfig, scale: FeedbackScale
) -> np.ndarray:
    """Fits the coefficient of the last term of `predict`, by leave-one-out least squares."""
    rated = rated.select(rated.user % (1 + len(rated) // MAX_SLOPE_RATINGS) == 0)
    residuals = scale.standardize(rated.value) - tables["bias"][rated.item]
    residuals = _subtract_user_means(rated, residuals, config.prior_count)
    preferences = (rated.to_csr(residuals) @ tables[EMBEDDINGS])[rated.user]
    preferences -= residuals[:, None] * tables[EMBEDDINGS][rated.item]
    matches = (preferences * tables["predicted"][rated.item]).sum(axis=1)
    matches /= rated.lengths[rated.user] + config.prior_count
    return np.maximum(matches @ residuals, 0) / (matches @ matches + 1)


def _subtract_user_means(rated: Interactions, values: np.ndarray, prior_count: float) -> np.ndarray:
    sums = np.bincount(rated.user, values, len(rated.user_ids))
    return values - (sums / (rated.lengths + prior_count)).astype(np.float32)[rated.user]


def _blend_values(start: np.ndarray, end: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    return start + fraction * (end - start)
