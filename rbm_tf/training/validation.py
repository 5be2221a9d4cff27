"""Holds out validation rows, and samples queries from them that resemble real use.

Some users have events held out, and a few users are held out entirely. That gives three kinds of
query: a known user's history; a few untimed items of a held-out user or basket; and no history.
The finished model is refitted on the held-out rows too.
"""

from dataclasses import dataclass, replace

import numpy as np

from rbm_tf.data import holdout
from rbm_tf.data.interactions import Interactions, concatenate_ranges
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.repeats import MIN_REPEAT_FRACTION
from rbm_tf.training.queries import ValidationQueries

RANDOM_HOLDOUT_FRACTION = 0.12  # of a sampled user's events, without timestamps
HELD_OUT_USER_FRACTION, NEWEST_EVENT_FRACTION = 0.05, 0.05
MAX_EVENTS_PER_QUERY = 10  # on average; limits each of those two fractions
MAX_TEMPORAL_USER_FRACTION = 0.6
# Returning users alone are the queries if there are this many, or this fraction of the count.
SUFFICIENT_RETURNING_USERS, SUFFICIENT_RETURNING_FRACTION = 1_050, 0.35
SHORT_HISTORY_LENGTHS = (1, 2, 3, 5, 10, 16)
LIKES_ONLY_FRACTION = 0.6  # of the short histories
MAX_SHORT_HISTORIES_PER_GROUP = 6  # from one held-out user or basket
MAX_QUERY_LENGTH = 2_000  # events of a history or of its targets
MIN_QUERY_COUNT = 20


@dataclass(frozen=True, eq=False)
class ValidationSplit:
    """The training rows, the held-out rows, and the queries."""

    training: Interactions
    held_out: Interactions
    is_held_out: np.ndarray  # [events], over all rows
    main_queries: ValidationQueries  # full histories, with their timestamps
    queries: ValidationQueries  # the main queries, followed by the other kinds


def split_for_validation(
    data: Interactions, scale: FeedbackScale, query_count: int, horizon: int, seed: int
) -> ValidationSplit | None:
    """Splits `data` on `scale` with `seed`, or returns None if too little can be held out.

    There are at most about `query_count` main queries, each with `horizon` timed targets.
    """
    if not data.has_timestamps and data.time is not None:
        data = replace(data, time=None)
    user_hashes, user_count = holdout.hash_users(data, seed), len(data.user_ids)
    max_event_fraction = MAX_EVENTS_PER_QUERY * query_count / len(data)
    user_fraction = query_count / user_count
    held_out_fraction = min(HELD_OUT_USER_FRACTION, max_event_fraction, user_fraction / 2)
    is_held_out_user = user_hashes > 1 - held_out_fraction
    if data.has_timestamps:
        is_sampled = user_hashes < min(user_fraction, MAX_TEMPORAL_USER_FRACTION)
        counts = is_sampled * np.minimum(horizon, data.lengths // 2)
        is_newest = holdout.select_newest(data, min(NEWEST_EVENT_FRACTION, max_event_fraction))
        is_held_out = holdout.select_last_per_user(data, counts) | is_newest
    else:
        is_held_out = (user_hashes < user_fraction)[data.user]
        sampled_rows = data.select(is_held_out)
        is_held_out[is_held_out] = holdout.select_random(
            sampled_rows, RANDOM_HOLDOUT_FRACTION, seed
        )
    is_held_out |= is_held_out_user[data.user]

    training, sampler = data.select(~is_held_out), QuerySampler(data, is_held_out, scale, seed)
    if data.has_timestamps:
        main = sampler.sample_temporal_queries(horizon, query_count, is_newest)
    else:
        main = sampler.sample_random_holdout_queries(horizon, query_count)
    usable_count = np.count_nonzero(main.get_relevant_items(include_seen=True).lengths)
    if usable_count < MIN_QUERY_COUNT or not len(training):
        return None
    cold_start_count = query_count if data.has_baskets else query_count // 2
    cold_start = sampler.sample_cold_start_queries(is_held_out_user, cold_start_count)
    parts = [main, cold_start, sampler.sample_empty_history_queries()]
    if data.has_timestamps and not data.has_baskets:  # a visitor's few clicks may come untimed
        short = np.flatnonzero(main.histories.lengths <= SHORT_HISTORY_LENGTHS[-1])
        parts.append(main.take(short[: query_count // 3]).hide_timestamps())
    queries = ValidationQueries.concatenate(parts)
    return ValidationSplit(training, data.select(is_held_out), is_held_out, main, queries)


def sample_unlabeled_queries(
    data: Interactions, scale: FeedbackScale, query_count: int
) -> ValidationQueries:
    """Returns up to `query_count` histories of `data` on `scale`, without targets."""
    users = np.flatnonzero(data.lengths)
    queries = ValidationQueries(data, data.select(slice(0)), scale)
    return queries.take(users[:: 1 + len(users) // query_count])


class QuerySampler:
    """Samples queries with `seed` whose targets are the rows `is_held_out` of `data`."""

    def __init__(
        self, data: Interactions, is_held_out: np.ndarray, scale: FeedbackScale, seed: int
    ) -> None:
        self.data, self.is_held_out, self.scale = data, is_held_out, scale
        self.random = np.random.default_rng(seed)
        held_out_counts = np.bincount(data.user[is_held_out], minlength=len(data.user_ids))
        self.training_counts = data.lengths - held_out_counts

    def sample_random_holdout_queries(self, horizon: int, max_count: int) -> ValidationQueries:
        """Returns a query for each user who has both training and held-out events.

        With repeats, up to `max_count` queries each have `horizon` of a user's held-out events.
        All of them together would make a rarely used item look as likely as a favorite.
        """
        data, counts, random = self.data, self.training_counts, self.random
        users = random.permutation(np.flatnonzero((counts > 0) & (counts < data.lengths)))
        if has_repeats := data.repeat_fraction >= MIN_REPEAT_FRACTION:
            query_counts = -((counts - data.lengths)[users] // horizon)
            users = random.permutation(users.repeat(query_counts))[:max_count]
        sizes = data.lengths[users].clip(max=MAX_QUERY_LENGTH if has_repeats else None)
        rows, query = _expand_ranges(data.offsets[users + 1] - sizes, sizes)
        queries = self._build_queries(rows, query, ~self.is_held_out[rows], len(users))
        if not has_repeats:
            return queries
        targets = queries.targets
        shuffled_rows = np.lexsort([random.random(len(targets)), targets.user])
        is_sampled = np.arange(len(targets)) - targets.offsets[targets.user] < horizon
        return replace(queries, targets=targets.select(np.sort(shuffled_rows[is_sampled])))

    def sample_temporal_queries(
        self, horizon: int, max_count: int, is_newest: np.ndarray
    ) -> ValidationQueries:
        """Returns up to `max_count` histories, each with the next `horizon` events as targets.

        Lists are served at the end of the data, so users with an event of `is_newest` come first.
        Those who also have training events are most like real use, and suffice if there are many.
        """
        data, counts, random = self.data, self.training_counts, self.random
        users = random.permutation(np.flatnonzero((counts < data.lengths) & (data.lengths > 1)))
        is_recent = is_newest[data.offsets[users + 1] - 1]
        is_returning = is_recent & (counts[users] > 0)
        sufficient_count = min(
            SUFFICIENT_RETURNING_FRACTION * max_count, SUFFICIENT_RETURNING_USERS
        )
        if is_returning.sum() >= sufficient_count:
            users = users[is_returning][:max_count]
        else:
            users = random.permutation(users[np.argsort(~is_recent, kind="stable")[:max_count]])
        start, end = data.offsets[users], data.offsets[users + 1]
        cut = np.where(counts[users] > 0, start + counts[users], random.integers(start + 1, end))
        stop = np.minimum(cut + horizon, end)
        if data.has_baskets:
            bounds = np.append(np.flatnonzero(data.starts_basket), len(data))
            cut, stop = holdout.find_basket_starts(data, cut), bounds[np.searchsorted(bounds, stop)]
        has_history = cut > start
        start = np.maximum(start, cut - MAX_QUERY_LENGTH)
        start, cut, stop = start[has_history], cut[has_history], stop[has_history]
        rows, query = _expand_ranges(start, stop - start)
        return self._build_queries(rows, query, rows < cut[query], len(cut))

    def sample_cold_start_queries(
        self, is_held_out_user: np.ndarray, max_count: int
    ) -> ValidationQueries:
        """Returns up to `max_count` short, untimed histories, with their group's rest as targets.

        A group is a held-out basket or, without baskets, a user of `is_held_out_user`.
        """
        data, random, scale = self.data, self.random, self.scale
        if data.has_baskets:
            starts = np.flatnonzero(data.starts_basket)
            sizes = np.diff(starts, append=len(data)) * self.is_held_out[starts]
        else:
            starts, sizes = data.offsets[:-1], data.lengths * is_held_out_user
        draw_counts = (sizes - 1).clip(0, MAX_SHORT_HISTORIES_PER_GROUP)
        groups = random.permutation(np.arange(len(sizes)).repeat(draw_counts))[:max_count]
        sizes = np.minimum(sizes[groups], MAX_QUERY_LENGTH)
        rows, query = _expand_ranges(starts[groups], sizes)
        is_likes_only = random.random(len(groups)) < LIKES_ONLY_FRACTION
        sorts_last = ~scale.is_like(data.value[rows]) & is_likes_only[query]
        rows = rows[np.lexsort([random.random(len(rows)) + sorts_last, query])]
        option_counts = np.searchsorted(SHORT_HISTORY_LENGTHS, sizes / 2, side="right")
        lengths = np.array(SHORT_HISTORY_LENGTHS)[random.integers(option_counts)]
        is_history = concatenate_ranges(np.zeros_like(sizes), sizes) < lengths[query]
        queries = self._build_queries(rows, query, is_history, len(groups)).hide_timestamps()
        if not scale.is_explicit:
            return queries
        # The ratings that remain after likes are removed are biased, so only their likes count.
        targets = queries.targets
        is_biased = is_likes_only[targets.user]
        unrated = replace(targets, value=np.where(is_biased, np.nan, targets.value))
        return replace(queries, targets=unrated.select(~is_biased | scale.is_like(targets.value)))

    def sample_empty_history_queries(self) -> ValidationQueries:
        """Returns queries without a history, whose targets are a held-out user's first ratings."""
        data, is_unknown = self.data, self.training_counts == 0
        users = np.flatnonzero(is_unknown & (data.lengths > 0) & self.scale.is_explicit)
        sizes = np.minimum(data.lengths[users], SHORT_HISTORY_LENGTHS[-1])
        rows, query = _expand_ranges(data.offsets[users], sizes)
        return self._build_queries(rows, query, np.zeros(len(rows), bool), len(users))

    def _build_queries(
        self, rows: np.ndarray, query: np.ndarray, is_history: np.ndarray, query_count: int
    ) -> ValidationQueries:
        histories = self.data.regroup(rows[is_history], query[is_history], query_count)
        targets = self.data.regroup(rows[~is_history], query[~is_history], query_count)
        return ValidationQueries(histories, targets, self.scale)


def _expand_ranges(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of all ranges, and the index of each row's range."""
    return concatenate_ranges(starts, sizes), np.arange(len(sizes)).repeat(sizes)
