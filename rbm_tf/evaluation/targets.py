"""The ground truth of a split, and the accuracy of rankers and rating predictors against it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rbm_tf.data.catalog import lookup_indices
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.splits import Split
from rbm_tf.ops.metrics import compute_ranking_metrics, find_hits

CHUNK_CELL_COUNT = 1 << 22

# (histories, users, k) -> the top items `[users, k]`, padded with -1.
type RankFunction = Callable[[Interactions, np.ndarray, int], np.ndarray]
# (histories, user, item) -> the predicted rating of every pair. -1 is a cold user or item.
type PredictFunction = Callable[[Interactions, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class RankingResult:
    """The accuracy of one ranker."""

    metrics: dict[str, np.ndarray]  # [users] by metric
    recommendation_counts: np.ndarray  # [items] the number of lists that contain the item
    hit_counts: np.ndarray  # [items] the number of those in which it is relevant
    coverage: float  # the fraction of the training catalog that is recommended at all


class Targets:
    """The distinct user-item pairs of `split.test` that the mode `seen` allows in a list.

    `like_threshold` is the minimum relevant rating. Without ratings, any positive weight counts.
    `rows` holds the pairs, and `user` and `item` their indices in `histories`, or -1 if cold.
    """

    def __init__(self, split: Split, like_threshold: float, seen: str = "exclude") -> None:
        self.split, self.histories = split, split.histories
        self.like_threshold, self.seen = like_threshold, seen
        histories, pairs = split.histories, split.test.merged
        warm_users = np.flatnonzero(histories.lengths)
        warm_indices = lookup_indices(pairs.user_ids, histories.user_ids[warm_users])
        user = np.append(warm_users, -1)[warm_indices][pairs.user]
        item = histories.items.get_indices(pairs.items.ids)[pairs.item]
        is_allowed, self.repeat_count = self.apply_seen_mode(user, item)
        self.pairs = pairs.select(is_allowed)
        self.user, self.item = user[is_allowed], item[is_allowed]

    def apply_seen_mode(self, user: np.ndarray, item: np.ndarray) -> tuple[np.ndarray, int]:
        """Returns which (`user`, `item`) pairs a list may contain, and the number of repeats."""
        is_repeat = find_hits(user, item[:, None], self.histories.user, self.histories.item)[:, 0]
        masks = {"exclude": ~is_repeat, "include": np.ones_like(is_repeat), "only": is_repeat}
        return masks[self.seen], int(is_repeat.sum())

    @cached_property
    def relevant(self) -> Interactions:
        """The relevant pairs of users with a history. Item -1 is unknown, and always a miss."""
        value = self.pairs.value
        is_ratings = self.pairs.feedback == "ratings"
        is_relevant = ~(value < self.like_threshold) if is_ratings else value > 0  # NaN is relevant
        rows = np.flatnonzero(is_relevant & (self.user >= 0))
        rows = rows[np.argsort(self.user[rows], kind="stable")]
        return replace(
            self.histories, user=self.user[rows], item=self.item[rows], value=value[rows], time=None
        )

    @cached_property
    def users(self) -> np.ndarray:
        """The ranked users: those with a history and a relevant item."""
        return np.flatnonzero(self.relevant.lengths)

    @cached_property
    def is_rated(self) -> np.ndarray:
        """`[pairs]`: whether the pair has a rating to predict."""
        return ~np.isnan(self.pairs.value) & (self.pairs.feedback == "ratings")

    @cached_property
    def is_new_item(self) -> np.ndarray:
        """`[items]`: whether the catalog item has no training event."""
        return self.split.training.counts == 0

    def count_leaked_pairs(self, training: Interactions) -> int:
        """Returns the number of pairs with a test event that is also in `training`."""
        test = self.split.test
        target_keys, training_keys = self._encode_pairs(self.pairs), self._encode_pairs(training)
        if training.has_timestamps and test.has_timestamps:
            # A complex number holds a pair's key and a timestamp exactly.
            is_target = np.isin(training_keys, target_keys)
            training_events = training_keys[is_target] + 1j * np.asarray(training.time)[is_target]
            test_events = self._encode_pairs(test) + 1j * np.asarray(test.time)
            return len(np.unique(np.intersect1d(training_events, test_events).real))
        # Without timestamps, a leak shows as more events of the pair than the history has.
        training_counts, history_counts = (
            np.searchsorted(keys, target_keys, "right") - np.searchsorted(keys, target_keys)
            for keys in map(np.sort, (training_keys, self._encode_pairs(self.histories)))
        )
        return int(np.count_nonzero(training_counts > history_counts))

    def compute_counts(self) -> dict[str, int]:
        """Returns the JSON's `counts`. All of its rows but the training ones are distinct pairs."""
        training, pairs = self.split.training, self.pairs
        is_cold_item = np.append(self.is_new_item, True)[self.item]
        return {
            "training_rows": len(training),
            "training_users": len(training.user_ids),
            "training_items": len(training.items),
            "test_rows": len(pairs),
            "test_users": int(np.count_nonzero(pairs.lengths)),
            "ranked_users": len(self.users),
            "cold_users": len(np.unique(pairs.user[self.user < 0])),
            "cold_items": len(np.unique(pairs.item[is_cold_item])),
            "cold_rows": int(np.count_nonzero((self.user < 0) | is_cold_item)),
            "repeated_rows": self.repeat_count,
        }

    def find_hits(self, users: np.ndarray, top_items: np.ndarray) -> np.ndarray:
        """Returns which of `top_items` `[users, k]` are relevant to `users`."""
        rows = self.relevant.get_user_rows(users)
        rows = rows[self.relevant.item[rows] >= 0]
        return find_hits(users, top_items, self.relevant.user[rows], self.relevant.item[rows])

    def evaluate_ranker(self, rank: RankFunction, users: np.ndarray, k: int) -> RankingResult:
        """Evaluates the top `k` of `rank` for `users`, in chunks of bounded memory."""
        item_count, chunks = len(self.histories.items), []
        recommendation_counts, hit_counts = np.zeros((2, item_count), int)
        chunk_indices = (k + self.histories.lengths[users]).cumsum() // CHUNK_CELL_COUNT
        for chunk_users in np.split(users, np.flatnonzero(np.diff(chunk_indices)) + 1):
            top_items = rank(self.histories, chunk_users, k)
            is_hit = self.find_hits(chunk_users, top_items)
            recommendation_counts += np.bincount(top_items[top_items >= 0], minlength=item_count)
            hit_counts += np.bincount(top_items[is_hit], minlength=item_count)
            chunks.append(compute_ranking_metrics(is_hit, self.relevant.lengths[chunk_users]))
        metrics = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        coverage = float(np.mean(recommendation_counts[: len(self.is_new_item)] > 0))
        return RankingResult(metrics, recommendation_counts, hit_counts, coverage)

    def compute_errors(self, predict: PredictFunction) -> np.ndarray:
        """Returns the error of `predict` on every rated pair, including cold ones."""
        predictions = predict(self.histories, self.user[self.is_rated], self.item[self.is_rated])
        return predictions.astype(float) - self.pairs.value[self.is_rated]

    def _encode_pairs(self, data: Interactions) -> np.ndarray:
        """Returns a key for every event's user and item, or -1 if the test data lacks either."""
        user = lookup_indices(data.user_ids, self.pairs.user_ids)[data.user].astype(np.int64)
        item = self.pairs.items.get_indices(data.items.ids)[data.item]
        return np.where((user < 0) | (item < 0), -1, user * len(self.pairs.items) + item)


@dataclass(frozen=True)
class EvaluatedModel:
    """A model's `rank` and `predict` functions, with `targets` in the item indices they use."""

    targets: Targets
    rank: RankFunction | None
    predict: PredictFunction | None = None
