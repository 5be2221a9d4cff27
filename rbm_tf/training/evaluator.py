"""Measures a base model or a scorer on validation queries."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.ensemble.batch_scorer import BatchScorer, RankingOptions, map_over_pairs
from rbm_tf.ensemble.scorer import Scorer
from rbm_tf.models.base import BaseModel, Ranker, RatingPredictor
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.metrics import compute_rmse
from rbm_tf.ops.sparse import SparseBatch
from rbm_tf.training.queries import NDCG_CUTOFF, ValidationQueries, compute_ndcg

MAX_RATING_COUNT = 25_000


class ValidationEvaluator:
    """Ranks up to `max_query_count` of `queries`. If `include_seen`, repeats count as hits."""

    def __init__(
        self, queries: ValidationQueries, max_query_count: int, include_seen: bool
    ) -> None:
        self.queries, self._relevant = queries, queries.get_relevant_items(include_seen)
        self._ranked = np.flatnonzero(self._relevant.lengths)[:max_query_count]
        self._include_seen = include_seen

    def score_model(self, model: BaseModel) -> np.ndarray:
        """Returns each query's nDCG under `model` or, if it only rates, negated squared errors."""
        histories, scale = self.queries.histories, self.queries.scale
        if isinstance(model, Ranker):
            return self.compute_ndcg(Scorer.from_single_model(model, len(histories.items)))
        assert isinstance(model, RatingPredictor)
        rated = self._get_rated_targets()
        errors = predict_rows(model.predict, histories, rated) - scale.standardize(rated.value)
        return -np.square(errors * scale.deviation)

    def compute_ndcg(self, scorer: Scorer) -> np.ndarray:
        """Returns each query's nDCG under `scorer`."""
        if not len(self._ranked):
            return np.zeros(1)
        top_items = rank_queries(scorer, self.queries.histories, self._ranked, self._include_seen)
        return compute_ndcg(top_items, self._ranked, self._relevant)

    def compute_metrics(self, scorer: Scorer) -> dict[str, float]:
        """Returns the nDCG of `scorer` and, if it predicts ratings, its RMSE."""
        metrics = {"ndcg": float(self.compute_ndcg(scorer).mean())}
        if scorer.predicts_ratings and len(rated := self._get_rated_targets()):
            batch_scorer = BatchScorer(scorer, traced=False)
            ratings = batch_scorer.predict_ratings(self.queries.histories, rated.user, rated.item)
            metrics["rmse"] = compute_rmse(ratings - rated.value)
        return metrics

    def _get_rated_targets(self) -> Interactions:
        return self.queries.targets.rated.select(slice(MAX_RATING_COUNT))


def rank_queries(
    scorer: Scorer,
    histories: Interactions,
    indices: np.ndarray,
    include_seen: bool,
    k: int = NDCG_CUTOFF,
) -> np.ndarray:
    """Returns the top `k` of `scorer` for the `histories` at `indices`, under `include_seen`."""
    options = RankingOptions("include" if include_seen else "exclude")
    return BatchScorer(scorer, traced=False).get_top_items(histories, indices, k, options)


def predict_rows(
    predict: Callable[[HistoryBatch, SparseBatch], Tensor],
    histories: Interactions,
    rows: Interactions,
) -> np.ndarray:
    """Returns the result of `predict` for each of `rows`, given its user's `histories`."""

    def predict_chunk(users: np.ndarray, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        batch = HistoryBatch.from_users(histories.merged, users)
        pairs = SparseBatch(tf.constant(row), tf.constant(item), batch.user_count, batch.item_count)
        return predict(batch, pairs).numpy()

    if not len(rows):
        return np.zeros(0, np.float32)
    return map_over_pairs(predict_chunk, histories, rows.user, rows.item)
