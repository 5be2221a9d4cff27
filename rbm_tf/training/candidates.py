"""Candidate generation: the items that could reach each validation query's list, with features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.ensemble.scorer import Scorer
from rbm_tf.models.base import Ranker, count_sparse_targets
from rbm_tf.ops.chunking import estimate_ranking_costs, map_in_chunks
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.metrics import find_hits
from rbm_tf.ops.sparse import EXCLUDED_LOGIT, CandidateMatrix
from rbm_tf.ops.top_k import select_top_k
from rbm_tf.training.queries import NDCG_CUTOFF, ValidationQueries


class Feature(NamedTuple):
    """Identifies a score feature."""

    model: str
    name: str


LIKE_FEATURE = Feature("like", "like")  # log P(like), from the rating ensemble


@dataclass(frozen=True, eq=False)
class CandidateSet:
    """The candidates of `queries`, and the value of each of `features` for them."""

    queries: ValidationQueries
    features: list[Feature]
    items: np.ndarray  # [queries, candidates], padded with -1
    values: np.ndarray  # [queries, candidates, features]
    is_sampled: np.ndarray  # [queries, candidates]: drawn at random, to represent many like them

    @classmethod
    def from_items(
        cls,
        items: np.ndarray,
        queries: ValidationQueries,
        rankers: Mapping[str, Ranker],
        rating_scorer: Scorer | None,
        sampled_count: int = 0,
    ) -> Self:
        """Scores the distinct `items` of `queries` by `rankers` and `rating_scorer`.

        The first `sampled_count` columns of `items` are random.
        """
        sampled, items = items[:, :sampled_count], np.sort(items, axis=1)
        items[:, 1:][items[:, 1:] == items[:, :-1]] = -1
        items = -np.sort(-items, axis=1)[:, : max((items >= 0).sum(axis=1).max(), 1)]

        def compute_features(chunk: slice) -> Tensor:
            histories, indices = _get_histories(queries, chunk), np.maximum(items[chunk], 0)
            candidates = CandidateMatrix.from_indices(tf.constant(indices), histories.item_count)
            values = [ranker.compute_features(histories, candidates) for ranker in rankers.values()]
            if rating_scorer:
                scores = rating_scorer.score_histories(histories)
                likes = scores.compute_log_like_probability(scores.predict_mean_ratings(candidates))
                values.append(candidates.to_matrix(likes)[:, :, None])
            return tf.concat(values, axis=2)

        features = [
            Feature(n, key) for n, ranker in rankers.items() for key in ranker.score_features
        ]
        features += [LIKE_FEATURE] if rating_scorer else []
        chunks = map_in_chunks(compute_features, _estimate_costs(queries, items.shape[1], rankers))
        is_sampled = (items[:, :, None] == sampled[:, None]).any(axis=2)
        return cls(queries, features, items, np.concatenate(list(chunks)), is_sampled)

    def get_valid_mask(self, include_seen: bool) -> np.ndarray:
        """Returns `[queries, candidates]`: not padding and, unless `include_seen`, not seen."""
        if include_seen:
            return self.items >= 0
        histories, indices = self.queries.histories, np.arange(len(self.queries))
        return (self.items >= 0) & ~find_hits(indices, self.items, histories.user, histories.item)


def rank_by_each_model(
    rankers: Mapping[str, Ranker], queries: ValidationQueries, k: int, has_repeats: bool
) -> dict[str, list[np.ndarray]]:
    """Returns the top `k` of each of `rankers` for `queries`.

    The first array excludes seen items. If `has_repeats`, a second one includes them.
    """
    k = min(max(k, NDCG_CUTOFF), len(queries.histories.items))

    def rank_chunk(chunk: slice) -> np.ndarray:
        histories, lists = _get_histories(queries, chunk), []
        exclusions, counts = histories.to_dense(EXCLUDED_LOGIT), tf.fill([histories.user_count], k)
        for ranker in rankers.values():
            weights = tf.tile([list(ranker.score_features.values())], [histories.user_count, 1])
            scores = ranker.compute_scores(histories, weights)
            variants = [scores + exclusions, scores] if has_repeats else [scores + exclusions]
            rankings = [select_top_k(variant, counts) for variant in variants]
            lists.append([np.where(ranking.is_valid, ranking.items, -1) for ranking in rankings])
        return np.array(lists)  # [rankers, variants, queries, k]

    lists = np.concatenate(
        list(map_in_chunks(rank_chunk, _estimate_costs(queries, k, rankers))), axis=2
    )
    return dict(zip(rankers, map(list, lists), strict=True))


def _get_histories(queries: ValidationQueries, chunk: slice) -> HistoryBatch:
    events = HistoryBatch.from_users(queries.histories, np.arange(len(queries))[chunk])
    return events.merge_repeats(queries.scale) if queries.histories.repeat_fraction else events


def _estimate_costs(
    queries: ValidationQueries, width: int, rankers: Mapping[str, Ranker]
) -> np.ndarray:
    """The `rankers` run one after another, so the widest decides."""
    target_count = max(count_sparse_targets([ranker]) for ranker in rankers.values())
    histories = queries.histories
    return estimate_ranking_costs(histories.lengths, len(histories.items), width, target_count)
