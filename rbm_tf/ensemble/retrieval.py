"""Retrieves the items with the highest weighted sum of score features from the whole catalog."""

from collections.abc import Mapping, Sequence

import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ensemble.ivf_index import IVFIndex
from rbm_tf.limits import SEEN_MODES
from rbm_tf.models.base import BaseModel, FactorModel, Ranker, sum_sparse_scores
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import EXCLUDED_LOGIT, to_column
from rbm_tf.ops.top_k import Ranking, select_top_k

SEEN_EXCLUDE, SEEN_ONLY = SEEN_MODES.index("exclude"), SEEN_MODES.index("only")
SPARSE_CANDIDATE_COUNT = 256  # in an approximate search, from the rankers without factors
MAX_CANDIDATE_COPIES = 3  # of one item: from two clusters, and from the sparse candidates


def concatenate_item_factors(models: Sequence[BaseModel]) -> Tensor | None:
    """Returns `[items, dim]` for those of `models` that have factors."""
    factor_models = [model for model in models if isinstance(model, FactorModel)]
    tables = [table for model in factor_models for table in model.get_item_factors()]
    return tf.concat(tables, axis=1) if tables else None


class Retrieval:
    """Searches for `histories` on `scale`, with the `weights` of each of `rankers`.

    `seen` `[users]` indexes `SEEN_MODES`. By default, seen items are excluded.
    """

    def __init__(
        self,
        rankers: Mapping[str, Ranker],
        weights: Mapping[str, Tensor],
        histories: HistoryBatch,
        seen: Tensor | None,
        scale: FeedbackScale,
    ) -> None:
        self.histories, self.seen, self.scale = histories, seen, scale
        factors, sparse_terms, dense_terms = [], [], []
        for name, ranker in rankers.items():
            if isinstance(ranker, FactorModel):
                factors += ranker.compute_user_factors(histories, weights[name])
            elif scores := ranker.compute_sparse_scores(histories, weights[name]):
                sparse_terms.append(scores)
            else:
                dense_terms.append(ranker.compute_scores(histories, weights[name]))
        if sparse_terms:
            dense_terms.append(sum_sparse_scores(sparse_terms, histories))
        self.user_factors = tf.concat(factors, axis=1) if factors else None
        self._other_terms = dense_terms  # [users, items] each, from the rankers without factors

    def search_exact(
        self, k: Tensor, allowed: Tensor | None, factors: Tensor | None, is_item_major: bool = False
    ) -> Ranking:
        """Returns the best `k` `[users]` of the `allowed` items.

        `factors` is `[dim, items]` or, if `is_item_major`, `[items, dim]`.
        """
        terms = self._other_terms
        if factors is not None:
            terms = [tf.matmul(self.user_factors, factors, transpose_b=is_item_major), *terms]
        logits = self._apply_seen_mode(tf.add_n(terms))
        if allowed is not None:
            logits = tf.where(allowed, logits, EXCLUDED_LOGIT)
        return select_top_k(logits, k)

    def search_approximate(
        self, k: Tensor, count: Tensor, allowed: Tensor | None, factors: Tensor, index: IVFIndex
    ) -> Ranking:
        """Returns `count` `[users]` items from the clusters of `index` that a list of `k` needs.

        The search is exact for a long list, for one that `allowed` filters, and for one that the
        clusters do not fill. `factors` is `[items, dim]`.
        """
        is_exact = k >= index.probe_counts.shape[0]
        k = tf.where(is_exact, 0, k)
        approximate = self._search_clusters(k, tf.where(is_exact, 0, count), factors, index)
        is_exact |= approximate.lengths < k
        if allowed is not None:
            is_exact |= ~tf.reduce_all(allowed, axis=-1)
        if self.seen is not None:
            is_exact |= self.seen == SEEN_ONLY

        def merge_with_exact() -> tuple[Tensor, ...]:
            exact = self.search_exact(count, allowed, factors, is_item_major=True)
            padding = (tf.shape(exact.items)[1] - tf.shape(approximate.items)[1]) * [[0, 0], [0, 1]]
            return tuple(
                tf.where(to_column(is_exact), exact_field, tf.pad(approximate_field, padding))
                for exact_field, approximate_field in zip(exact[:3], approximate[:3], strict=True)
            )

        return Ranking(*tf.cond(tf.reduce_any(is_exact), merge_with_exact, lambda: approximate[:3]))

    def select_sparse_candidates(self) -> tuple[Tensor, Tensor]:
        """Returns the scores `[users, items]` of the rankers without factors, and the top items."""
        user_count, item_count = self.histories.user_count, self.histories.item_count
        terms = self._other_terms or [tf.zeros([user_count, item_count])]
        scores = tf.ensure_shape(self._apply_seen_mode(tf.add_n(terms)), [None, item_count])
        if not self._other_terms:
            return scores, tf.zeros([user_count, 0], tf.int32)
        return scores, select_top_k(scores, tf.fill([user_count], SPARSE_CANDIDATE_COUNT)).items

    def _search_clusters(
        self, k: Tensor, count: Tensor, factors: Tensor, index: IVFIndex
    ) -> Ranking:
        item_count = factors.shape[0]
        other_scores, sparse_candidates = self.select_sparse_candidates()
        members, is_probed = index.select_candidates(self.user_factors, k)
        candidates = tf.concat([members, sparse_candidates], axis=1)
        cells = to_column(tf.range(self.histories.user_count) * item_count) + candidates
        logits = tf.linalg.matvec(tf.gather(factors, candidates), self.user_factors)
        logits += tf.gather(tf.reshape(other_scores, [-1]), cells)  # a batched gather is far slower
        padding = [[0, 0], [0, tf.shape(sparse_candidates)[1]]]
        logits += tf.pad(tf.where(is_probed, 0.0, EXCLUDED_LOGIT), padding)
        top = select_top_k(logits, MAX_CANDIDATE_COPIES * count)
        cells = tf.gather(cells, top.items, batch_dims=1)
        ranking = select_top_k(tf.where(_is_first_copy(cells), top.scores, EXCLUDED_LOGIT), count)
        return ranking._replace(items=tf.gather(cells, ranking.items, batch_dims=1) % item_count)

    def _apply_seen_mode(self, logits: Tensor) -> Tensor:
        """Excludes the items that `seen` rules out. A disliked item is excluded in every mode."""
        histories, seen = self.histories, self.seen
        if seen is None:
            excluded = EXCLUDED_LOGIT * histories.ones
            return tf.tensor_scatter_nd_update(logits, histories.cells, excluded)
        is_disliked = histories.get_like_mask(self.scale) == 0
        is_excluded = (tf.gather(seen, histories.row) == SEEN_EXCLUDE) | is_disliked
        seen_logits = tf.where(is_excluded, EXCLUDED_LOGIT, tf.gather_nd(logits, histories.cells))
        unseen_logits = logits + to_column(tf.where(seen == SEEN_ONLY, EXCLUDED_LOGIT, 0.0))
        return tf.tensor_scatter_nd_update(unseen_logits, histories.cells, seen_logits)


def _is_first_copy(cells: Tensor) -> Tensor:
    """Returns whether each of `cells` is the first occurrence of its value."""
    unique_cells, inverse = tf.unique(tf.reshape(cells, [-1]))
    index = tf.range(tf.size(inverse))
    first_index = tf.math.unsorted_segment_min(index, inverse, tf.size(unique_cells))
    return tf.reshape(tf.gather(first_index, inverse) == index, tf.shape(cells))
