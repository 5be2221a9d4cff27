"""Combines the base models under the ensemble weights into rankings and predicted ratings."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ensemble.format_1_scoring import compute_mixture_logits
from rbm_tf.ensemble.ivf_index import IVFIndex
from rbm_tf.ensemble.mmr import rerank_mmr
from rbm_tf.ensemble.retrieval import Retrieval, concatenate_item_factors
from rbm_tf.ensemble.similarity import ItemSimilarity
from rbm_tf.ensemble.weights import EnsembleWeights, compute_knot_weights
from rbm_tf.models.base import (
    BaseModel,
    BaseModels,
    count_sparse_targets,
    select_rankers,
    select_rating_predictors,
)
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import EXCLUDED_LOGIT, CandidateMatrix, SparseBatch
from rbm_tf.ops.top_k import Ranking, select_top_k
from rbm_tf.rbm.rating_units import (
    compute_expected_rating,
    get_standardized_levels,
    sum_over_levels,
    tilt_distribution,
)

EXTRA_CANDIDATE_COUNT = 28  # retrieved beyond k, for reranking


def compute_likes_only_features(histories: HistoryBatch, scale: FeedbackScale) -> Tensor:
    """Returns `[users, 2]`: whether all ratings reach each of `scale.like_thresholds`.

    Base models treat `histories` as random samples of each user's ratings, and so overestimate
    the ratings of a user who lists favorites. The weights of these features correct that. A
    history with times is a log of events, not a selection, and gets zeros.
    """
    rated = histories.rated
    is_selection = (rated.sizes > 0) & ~histories.has_timestamps
    indicators = [
        is_selection & (rated.sum_by_user(tf.cast(rated.value < threshold, tf.float32)) == 0)
        for threshold in scale.like_thresholds
    ]
    return tf.cast(tf.stack(indicators, axis=1), tf.float32)


class Scorer(tf.Module):
    """Holds `base_models` and `ensemble` in plain variables: Keras' do not load in TF Serving.

    `has_min_support` `[items]` marks the items with collaborative weights. With `ivf_index`,
    retrieval is approximate.
    """

    def __init__(
        self,
        base_models: Mapping[str, BaseModel],
        ensemble: EnsembleWeights,
        has_min_support: np.ndarray,
        ivf_index: IVFIndex | None = None,
    ) -> None:
        super().__init__()
        used = {name: model for name, model in base_models.items() if name in ensemble.model_names}
        self.scale, self.item_count = next(iter(used.values())).scale, len(has_min_support)
        self.predicts_ratings = bool(ensemble.rating)
        self.target_count = count_sparse_targets(used.values())
        self.weights = {
            name: {key: _to_variable(weight) for key, weight in model.weights.items()}
            for name, model in used.items()
        }
        # A closure hides the dictionaries from `tf.Module`, which would wrap them for tracking.
        self._get_untracked = lambda: (used, ensemble)
        self.has_min_support = _to_variable(has_min_support.astype(np.int32))

        # With a row for every length, a history's weights are one lookup.
        knots = ensemble.length_knots
        basis = compute_knot_weights(np.arange(knots[-1] + 1), knots)
        columns = [*ensemble.ranking.values(), ensemble.offset[..., None], ensemble.like[..., None]]
        self.ranking_table = _to_variable(np.float32(basis @ np.concatenate(columns, axis=-1)))
        if ensemble.rating:
            columns = [*ensemble.rating.values(), ensemble.intercept]
            self.rating_table = _to_variable(np.float32(basis @ np.stack(columns, axis=-1)))
        if ensemble.likes_only is not None:
            self.likes_only_table = _to_variable(np.float32(basis @ ensemble.likes_only))

        factors = concatenate_item_factors([used[name] for name in ensemble.ranking])
        if factors is not None and ivf_index is None:  # an IVF search gathers rows instead
            factors = tf.transpose(factors)  # saves a third of the product's time
        self.item_factors = None if factors is None else _to_variable(factors)
        self.ivf_arrays = ivf_index and [_to_variable(array) for array in ivf_index]
        self.searched_item_count = ivf_index.max_searched_item_count if ivf_index else 0
        if ensemble.similarity:
            masks = [has_min_support | (not used[n].is_collaborative) for n in ensemble.similarity]
            self.similarity = ItemSimilarity(self._get_embeddings, masks, ensemble.norm_shrinkage)

    @classmethod
    def from_single_model(cls, model: BaseModel, item_count: int) -> Self:
        """Returns a scorer of `model` alone, on a catalog of `item_count` items."""
        ensemble = EnsembleWeights.from_single_model(model)
        return cls({model.name: model}, ensemble, np.ones(item_count, bool))

    @property
    def ensemble(self) -> EnsembleWeights:
        return self._get_untracked()[1]

    def read_base_models(self) -> BaseModels:
        """Returns the base models on the variables' values."""
        # A gather directly from a variable would make every later dense read copy it.
        return {
            name: type(model)(model.config, self.weights[name], self.scale)
            for name, model in self._get_untracked()[0].items()
        }

    def score_histories(self, histories: HistoryBatch, seen: Tensor | None = None) -> BatchScores:
        """Scores `histories`, whose repeats are merged.

        `seen` `[users]` indexes `SEEN_MODES`. By default, seen items are excluded.
        """
        return BatchScores(self, histories, seen)

    def _get_embeddings(self) -> list[Tensor]:
        models = self.read_base_models()
        return [models[name].get_item_embeddings() for name in self.ensemble.similarity]


class BatchScores:
    """The predictions of a `Scorer` for one batch of histories, computed on demand."""

    def __init__(self, scorer: Scorer, histories: HistoryBatch, seen: Tensor | None) -> None:
        self.scorer, self.histories, self.seen = scorer, histories, seen
        self.ensemble, self.scale = scorer.ensemble, scorer.scale
        models = scorer.read_base_models()
        self._rankers = select_rankers(models)
        predictors = select_rating_predictors(models)
        self._rating_predictors = [predictors[name] for name in self.ensemble.rating]
        self._lengths = tf.minimum(histories.sizes, self.ensemble.length_knots[-1])

    def get_top_k(
        self, k: Tensor, allowed: Tensor | None = None, diversity: Tensor | None = None
    ) -> Ranking:
        """Returns the best `k` `[users]` of the `allowed` `[users, items]`, under `diversity`.

        A shorter list is a prefix of a longer one, if both fit in `min_candidate_count`.
        """
        ensemble, item_count = self.ensemble, self.scorer.item_count
        if not (ensemble.rating or ensemble.mixture) and diversity is None:
            ranking = self._retrieve_candidates(k, k, allowed)
            return ranking._replace(scores=tf.sigmoid(ranking.scores + self._weights["offset"]))

        candidate_count = tf.maximum(k + EXTRA_CANDIDATE_COUNT, ensemble.min_candidate_count)
        retrieved = self._retrieve_candidates(k, candidate_count, allowed)
        candidates = CandidateMatrix.from_indices(retrieved.items, item_count)
        means = self.predict_mean_ratings(candidates) if ensemble.rating else None
        logits = self._compute_final_logits(retrieved.scores, candidates, means)
        logits = tf.where(retrieved.is_valid, logits, EXCLUDED_LOGIT)
        if diversity is None:
            ranking = select_top_k(logits, k)
        else:
            penalty = ensemble.duplicate_penalty * diversity
            similarity, centered = self.scorer.similarity, ensemble.centered_diversity
            ranking = rerank_mmr(logits, retrieved.items, k, penalty, similarity, centered)
        items, ratings = tf.gather(retrieved.items, ranking.items, batch_dims=1), None
        if means is not None:
            top = CandidateMatrix.from_indices(items, item_count)
            means = tf.gather(candidates.to_matrix(means), ranking.items, batch_dims=1)
            distribution = self._predict_distribution(top, tf.reshape(means, [-1]))
            ratings = top.to_matrix(compute_expected_rating(distribution, self.scale))
        return Ranking(items, tf.sigmoid(ranking.scores), ranking.is_valid, ratings)

    def compute_log_scores(self, candidates: CandidateMatrix) -> Tensor:
        """Returns the log of the score `[users, width]` that `get_top_k` gives `candidates`."""
        terms = []
        for name in self.ensemble.ranking:
            features = self._rankers[name].compute_features(self.histories, candidates)
            terms.append(tf.linalg.matvec(features, self._weights[name]))
        means = self.predict_mean_ratings(candidates) if self.ensemble.rating else None
        return tf.math.log_sigmoid(self._compute_final_logits(tf.add_n(terms), candidates, means))

    def predict_mean_ratings(self, pairs: SparseBatch) -> Tensor:
        """Returns the standardized rating `[entries]` of each of `pairs`."""
        has_min_support = tf.gather(self.scorer.has_min_support.read_value(), pairs.item)
        index = tf.stack([has_min_support, tf.gather(self._lengths, pairs.row)], axis=1)
        weights = tf.gather_nd(self.scorer.rating_table.read_value(), index)
        predictions = [model.predict(self.histories, pairs) for model in self._rating_predictors]
        means = tf.reduce_sum(weights * tf.stack([*predictions, pairs.ones], axis=1), axis=1)
        if self.ensemble.likes_only is None:
            return means
        return means + tf.gather(self._likes_only_shifts, pairs.row)

    def compute_log_like_probability(self, means: Tensor) -> Tensor:
        """Approximates log P(like) from `means`, which are standardized ratings."""
        scale = self.scale
        edge = max((edge for edge in scale.edges if edge < scale.like_threshold), default=scale.low)
        margins = means - (edge - scale.mean) / scale.deviation
        return tf.math.log_sigmoid(self.ensemble.like_slope * margins)

    def predict_rating_probabilities(self, pairs: SparseBatch) -> Tensor:
        """Returns `[levels, entries]` for `pairs`, in which item -1 is outside the catalog."""
        known = replace(pairs, item=tf.maximum(pairs.item, 0))
        probabilities = self._predict_distribution(known, self.predict_mean_ratings(known))
        fallbacks = (
            model.predict_unknown_item(self.histories) for model in self._rating_predictors
        )
        fallback = next((result for result in fallbacks if result is not None), None)
        if fallback is None:
            return probabilities
        if self.ensemble.likes_only is not None:
            fallback = self._correct_unknown_item(fallback)
        return tf.where(pairs.item < 0, tf.gather(fallback, pairs.row, axis=1), probabilities)

    @cached_property
    def retrieval(self) -> Retrieval:
        rankers = {name: self._rankers[name] for name in self.ensemble.ranking}
        return Retrieval(rankers, self._weights, self.histories, self.seen, self.scale)

    @cached_property
    def _weights(self) -> dict[str, Tensor]:
        """`[users, features]` for each ranker, and `[users, 1]` for "offset" and "like"."""
        lengths, is_timed = self._lengths, tf.cast(self.histories.has_timestamps, tf.int32)
        includes_seen = tf.zeros_like(lengths) if self.seen is None else tf.minimum(self.seen, 1)
        index = tf.stack([includes_seen, is_timed, lengths], axis=1)
        rows = tf.gather_nd(self.scorer.ranking_table.read_value(), index)
        sizes = {name: weights.shape[-1] for name, weights in self.ensemble.ranking.items()}
        sizes |= {"offset": 1, "like": 1}
        return dict(zip(sizes, tf.split(rows, list(sizes.values()), axis=1), strict=True))

    @cached_property
    def _likes_only_shifts(self) -> Tensor:
        """`[users]`, added to the standardized predictions."""
        features = compute_likes_only_features(self.histories, self.scale)
        weights = tf.gather(self.scorer.likes_only_table.read_value(), self._lengths)
        return tf.reduce_sum(weights * features, axis=1)

    def _correct_unknown_item(self, probabilities: Tensor) -> Tensor:
        """Applies the likes-only correction to `probabilities` `[levels, users]`.

        The correction is relative to the ensemble's prediction, so the rating weights apply first.
        """
        levels, shifts = get_standardized_levels(self.scale), self._likes_only_shifts
        weights = tf.gather(self.scorer.rating_table.read_value()[1], self._lengths)
        means = sum_over_levels(levels, probabilities) * tf.reduce_sum(weights[:, :-1], axis=1)
        corrected = tilt_distribution(probabilities, levels, means + weights[:, -1] + shifts)
        return tf.where(shifts != 0, corrected, probabilities)

    def _retrieve_candidates(self, k: Tensor, count: Tensor, allowed: Tensor | None) -> Ranking:
        scorer = self.scorer
        factors = None if scorer.item_factors is None else scorer.item_factors.read_value()
        if scorer.ivf_arrays is None:
            return self.retrieval.search_exact(count, allowed, factors)
        ivf_index = IVFIndex(*(array.read_value() for array in scorer.ivf_arrays))
        return self.retrieval.search_approximate(k, count, allowed, factors, ivf_index)

    def _compute_final_logits(
        self, logits: Tensor, candidates: CandidateMatrix, means: Tensor | None
    ) -> Tensor:
        """Adds the offset and the terms of the predicted ratings `means` to `logits`."""
        ensemble, scale = self.ensemble, self.scale
        logits += self._weights["offset"]
        if ensemble.mixture is not None:
            probabilities = tf.sigmoid(logits)
            if means is not None:
                first_like_level = sum(edge < scale.like_threshold for edge in scale.edges)
                like_levels = self._predict_distribution(candidates, means)[first_like_level:]
                probabilities *= candidates.to_matrix(tf.reduce_sum(like_levels, axis=0))
            return compute_mixture_logits(
                probabilities, ensemble, self._rankers, self.histories, candidates
            )
        if means is None:
            return logits
        means = candidates.to_matrix(means)
        floor = scale.low + ensemble.rating_floor * (scale.high - scale.low)
        shortfall = tf.nn.relu((floor - scale.mean) / scale.deviation - means)
        logits += self._weights["like"] * self.compute_log_like_probability(means)
        return logits - ensemble.rating_floor_slope * shortfall

    def _predict_distribution(self, pairs: SparseBatch, means: Tensor) -> Tensor:
        """Tilts the first available distribution `[levels, entries]` of `pairs` to `means`."""
        results = (m.predict_distribution(self.histories, pairs) for m in self._rating_predictors)
        distribution = next(result for result in results if result is not None)
        return tilt_distribution(distribution, get_standardized_levels(self.scale), means)


def _to_variable(value: object) -> tf.Variable:
    return tf.Variable(value, trainable=False)
