"""Runs a `Scorer` over many stored histories, in chunks of bounded memory."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.ensemble.scorer import BatchScores, Scorer
from rbm_tf.limits import SEEN_MODES
from rbm_tf.ops.chunking import (
    MAX_CHUNK_LOGIT_COUNT,
    MAX_TRACED_CHUNK_LOGIT_COUNT,
    estimate_ranking_costs,
    map_in_chunks,
)
from rbm_tf.ops.history_batch import HistoryBatch, flatten_histories
from rbm_tf.ops.sparse import SparseBatch
from rbm_tf.ops.top_k import Ranking


@dataclass(frozen=True, eq=False)
class RankingOptions:
    """The options of a query, applied to every user."""

    seen: str = "exclude"
    allowed: np.ndarray | None = None  # [items] bool
    diversity: float = 0.0


DEFAULT_OPTIONS = RankingOptions()


class BatchScorer:
    """Takes and returns NumPy arrays. Users and items are indices, and -1 is an unknown one.

    Unless `traced`, `scorer` runs eagerly, which is faster if it is used only once.
    """

    def __init__(self, scorer: Scorer, traced: bool = True) -> None:
        self.scorer, self._is_traced = scorer, traced
        self._traced_functions: dict[Hashable, Callable[..., object]] = {}

    def rank_items(
        self,
        data: Interactions,
        users: np.ndarray,
        k: int,
        options: RankingOptions = DEFAULT_OPTIONS,
    ) -> Iterator[tuple[slice, Ranking]]:
        """Yields slices of the `users` of `data`, each with its top `k` under `options`."""
        has_filter, has_diversity = options.allowed is not None, bool(options.diversity)
        allowed = np.ones(0, bool) if options.allowed is None else options.allowed
        arguments = np.array(k, np.int32), allowed, np.array(options.diversity, np.float32)

        def get_top_k(scores: BatchScores, k: Tensor, mask: Tensor, diversity: Tensor) -> Ranking:
            shape = [scores.histories.user_count]
            diversities = tf.fill(shape, diversity) if has_diversity else None
            return scores.get_top_k(tf.fill(shape, k), mask if has_filter else None, diversities)

        key = "top_k", has_filter, has_diversity
        rank_users = self._build_function(key, get_top_k, data, arguments, options.seen)
        width = k + self.scorer.searched_item_count
        max_count = MAX_TRACED_CHUNK_LOGIT_COUNT if self._is_traced else MAX_CHUNK_LOGIT_COUNT
        costs = estimate_ranking_costs(
            data.lengths[users], self.scorer.item_count, width, self.scorer.target_count, max_count
        )
        return map_in_chunks(lambda chunk: (chunk, rank_users(users[chunk], *arguments)), costs)

    def get_top_items(
        self,
        data: Interactions,
        users: np.ndarray,
        k: int,
        options: RankingOptions = DEFAULT_OPTIONS,
    ) -> np.ndarray:
        """Returns `[users, k]` for the `users` of `data` under `options`, padded with -1."""
        top = np.full((len(users), k), -1, np.int32)
        for chunk, ranking in self.rank_items(data, users, k, options):
            top[chunk, : ranking.items.shape[1]] = np.where(ranking.is_valid, ranking.items, -1)
        return top

    def predict_probabilities(
        self, data: Interactions, user: np.ndarray, item: np.ndarray
    ) -> np.ndarray:
        """Returns the rating distribution `[pairs, levels]` of each `user` of `data` and `item`."""

        def predict_pairs(scores: BatchScores, row: Tensor, item: Tensor) -> Tensor:
            pairs = SparseBatch(row, item, scores.histories.user_count, self.scorer.item_count)
            return tf.transpose(scores.predict_rating_probabilities(pairs))

        function = self._build_function("ratings", predict_pairs, data, [np.zeros(0, np.int32)] * 2)
        return map_over_pairs(function, data, user, item)

    def predict_ratings(self, data: Interactions, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Returns the expected rating of each `user` of `data` for each `item`."""
        return self.predict_probabilities(data, user, item) @ np.array(self.scorer.scale.levels)

    def _build_function[Result](
        self,
        key: Hashable,
        query: Callable[..., Result],
        data: Interactions,
        example_arguments: Sequence[np.ndarray],
        seen: str = "exclude",
    ) -> Callable[..., Result]:
        """Wraps `query(scores, *arguments)` as a NumPy function of `(users, *arguments)`."""
        scorer, has_repeats, has_times = (
            self.scorer,
            data.repeat_fraction > 0,
            data.time is not None,
        )

        def run_query(
            lengths: Tensor, item: Tensor, value: Tensor, time: Tensor, *arguments: Tensor
        ) -> Result:
            time = time if has_times else None
            events = HistoryBatch.from_lengths(lengths, item, value, scorer.item_count, time)
            events, modes = events.to_bulk_batch(), None
            if seen != "exclude":
                modes = tf.fill([events.user_count], SEEN_MODES.index(seen))
            histories = events.merge_repeats(scorer.scale) if has_repeats else events
            return query(scorer.score_histories(histories, modes), *arguments)

        key = key, has_repeats, has_times, seen
        if self._is_traced and key not in self._traced_functions:
            arrays = *flatten_histories(data, np.zeros(0, int)), *example_arguments
            specs = [tf.TensorSpec([None] * array.ndim, array.dtype) for array in arrays]
            traced = tf.function(run_query, autograph=False)
            self._traced_functions[key] = traced.get_concrete_function(*specs)
        function = self._traced_functions.get(key, run_query)

        def call_function(users: np.ndarray, *arguments: np.ndarray) -> Result:
            results = function(*map(tf.constant, (*flatten_histories(data, users), *arguments)))
            return tf.nest.map_structure(lambda x: None if x is None else x.numpy(), results)

        return call_function


def map_over_pairs(
    function: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    data: Interactions,
    user: np.ndarray,
    item: np.ndarray,
) -> np.ndarray:
    """Applies `function(users, row, item)` to at least one pair of a `user` of `data` and `item`.

    The pairs are grouped by user into chunks, and the results are in the original order.
    """
    order = np.argsort(user, kind="stable")
    user, item = user[order], item[order].astype(np.int32)

    def process_chunk(chunk: slice) -> np.ndarray:
        users, row = np.unique(user[chunk], return_inverse=True)
        return function(users, row.astype(np.int32), item[chunk])

    is_first_of_user = np.diff(user, prepend=-2) > 0
    results = map_in_chunks(process_chunk, 1 + is_first_of_user * data.lengths[user])
    return np.concatenate(list(results))[np.argsort(order)]
