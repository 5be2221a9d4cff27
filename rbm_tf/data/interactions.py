"""User-item events in memory. Repeated events are kept; `merged` is the deduplicated view."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Literal, Self

import numpy as np
from scipy.sparse import csr_array

from rbm_tf.data.catalog import Catalog

Feedback = Literal["ratings", "counts", "clicks"]
MIN_ITEM_SUPPORT = 3  # users; with fewer, an item's learned weights would leak their histories
_CHUNK_SIZE = 2_000_000  # events


@dataclass(frozen=True, eq=False)
class Interactions:
    """Events sorted by user, then by time. A user's simultaneous events are unordered.

    A `value` is a rating (NaN for "seen, not rated"), a count or an event weight. A negative
    weight is negative feedback.
    """

    user_ids: np.ndarray  # [users] distinct str objects
    items: Catalog
    user: np.ndarray  # [events] int32 index into user_ids, ascending
    item: np.ndarray  # [events] int32 index into items
    value: np.ndarray  # [events] float32
    time: np.ndarray | None = None  # [events] float64 epoch seconds
    feedback: Feedback = "ratings"

    def __len__(self) -> int:
        return len(self.user)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The event count per user, `[users]`."""
        return np.bincount(self.user, minlength=len(self.user_ids))

    @cached_property
    def offsets(self) -> np.ndarray:
        """The first row per user, as CSR row offsets `[users + 1]`."""
        return np.concatenate([[0], self.lengths.cumsum()])

    @cached_property
    def counts(self) -> np.ndarray:
        """The event count per item, `[items]`."""
        return self.sum_over_chunks(lambda rows: np.bincount(rows.item, minlength=len(self.items)))

    @cached_property
    def has_timestamps(self) -> bool:
        """Whether timestamps exist and vary. Those of a bulk import are all equal."""
        return self.time is not None and len(self) > 0 and bool(np.ptp(self.time) > 0)

    @property
    def merged(self) -> Self:
        """One row per user-item pair, timed as its last event: the last rating or summed weight."""
        return self if self._merged is None else self._merged

    @property
    def has_min_support(self) -> np.ndarray:
        """The mask `[items]` of items with enough users to get collaborative weights."""
        return self.merged.counts >= MIN_ITEM_SUPPORT

    @property
    def noise_level(self) -> float:
        """About the top singular value of a random matrix this sparse. Penalties scale with it."""
        pairs = self.merged
        sizes = np.count_nonzero(pairs.lengths), np.count_nonzero(pairs.counts)
        return float(sum(np.sqrt(len(pairs) / size) for size in sizes))

    @cached_property
    def rated(self) -> Self:
        """The latest rating of every rated user-item pair."""
        # `replace` copies, since `select` may return `self`, and caching that would be a cycle.
        return replace(self.merged.select(~np.isnan(self.merged.value)))

    @property
    def repeat_fraction(self) -> float:
        """The fraction of events that repeat a user-item pair."""
        return 1 - len(self.merged) / len(self) if len(self) else 0.0

    @cached_property
    def starts_basket(self) -> np.ndarray:
        """The mask `[events]` of basket starts. A basket is a user's events in one clock second."""
        is_start = np.ones(len(self), bool)
        if self.time is not None:
            is_start[1:] = (np.diff(self.user) != 0) | (np.diff(np.floor(self.time)) != 0)
        return is_start

    @property
    def has_baskets(self) -> bool:
        """Whether most events share a basket. Simultaneous ratings were only entered quickly."""
        if self.feedback == "ratings" or not self.has_timestamps:
            return False
        return bool(self.starts_basket.mean() < 0.5)

    def get_pair_keys(self) -> np.ndarray:
        """Returns int64 keys `[events]` that identify user-item pairs, and sort by user first."""
        return pack_pair_keys(self.user, self.item)

    def select(self, rows: np.ndarray | slice) -> Self:
        """Keeps `rows`: a mask, a slice or indices in user order. Ids keep their indices."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self
        user, item, value = self.user[rows], self.item[rows], self.value[rows]
        time = None if self.time is None else self.time[rows]
        return replace(self, user=user, item=item, value=value, time=time)

    def drop_unused_ids(self, keep_items: np.ndarray | bool = False) -> Self:
        """Drops the users and items without events, except for the mask `keep_items`."""
        user_mask, item_mask = self.lengths > 0, keep_items | (self.counts > 0)
        return replace(
            self,
            user_ids=self.user_ids[user_mask],
            items=self.items.select(item_mask),
            user=(user_mask.cumsum(dtype=np.int32) - 1)[self.user],
            item=(item_mask.cumsum(dtype=np.int32) - 1)[self.item],
        )

    def regroup(self, rows: np.ndarray, user: np.ndarray, user_count: int) -> Self:
        """Assigns `rows` to `user_count` anonymous users, by the ascending indices `user`."""
        user_ids = np.full(user_count, "", object)
        return replace(self.select(rows), user_ids=user_ids, user=user.astype(np.int32))

    def iter_chunks(self) -> Iterator[Self]:
        """Yields the events in chunks, which bounds the size of temporary arrays."""
        for start in range(0, max(len(self), 1), _CHUNK_SIZE):
            yield self.select(slice(start, start + _CHUNK_SIZE))

    def sum_over_chunks[T](self, function: Callable[[Self], T]) -> T:
        """Returns the sum of `function` over `iter_chunks()`."""
        return reduce(add, map(function, self.iter_chunks()))

    def get_user_rows(self, users: np.ndarray) -> np.ndarray:
        """Returns the concatenated row indices of `users`."""
        return concatenate_ranges(self.offsets[users], self.lengths[users])

    def to_csr(self, values: np.ndarray) -> csr_array:
        """Returns the matrix `[users, items]` with the entries `values` `[events]`."""
        shape = len(self.user_ids), len(self.items)
        return csr_array((values, self.item, self.offsets.astype(np.int32)), shape, copy=True)

    def transpose(self) -> Self:
        """Swaps users and items, and drops the timestamps."""
        order = np.argsort(self.item, kind="stable")
        columns = self.item[order], self.user[order], self.value[order]
        catalog = Catalog.from_ids(self.user_ids)
        return type(self)(self.items.ids, catalog, *columns, None, self.feedback)

    @cached_property
    def _merged(self) -> Self | None:
        """None without repeats: caching `self` would create a reference cycle."""
        pair_keys = self.get_pair_keys()
        starts = np.flatnonzero(np.diff(np.sort(pair_keys), prepend=-1))
        if len(starts) == len(self):
            return None
        pair_order = np.argsort(pair_keys, kind="stable")
        del pair_keys
        value = self.value[pair_order]
        last_rows = pair_order[np.append(starts[1:], len(self)) - 1]
        if self.feedback == "ratings":  # an unrated event does not erase the pair's rating
            rated_rows = np.where(np.isnan(value), -1, np.arange(len(value), dtype=np.int32))
            value = value[np.maximum(np.maximum.reduceat(rated_rows, starts), starts)]
        else:
            value = np.add.reduceat(value, starts)
        order = np.argsort(last_rows)
        return replace(self.select(last_rows[order]), value=value[order])


def pack_pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns one int64 key for each pair of indices, which sorts by `first` and then `second`."""
    return (first.astype(np.int64) << 32) + second


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns the concatenation of the integer ranges with these `starts` and `lengths`."""
    return np.arange(lengths.sum()) + (starts - (lengths.cumsum() - lengths)).repeat(lengths)
