"""A batch of user histories as flat tensors."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, nan
from typing import Self

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ops.sparse import SparseBatch, expand_row_indices, find_true_indices, to_column

MAX_DECAY_EXPONENT = 30.0  # larger ones lead to subnormal floats, which are slow
MAX_DENSE_ITEM_COUNT = 5_000  # up to this catalog size, dense products are faster for many users

# By `id(scale)`: a scale is not hashable, and its equality ignores the item units.
_ITEM_UNIT_TENSORS: dict[int, Tensor] = {}


@dataclass(frozen=True, eq=False)
class HistoryBatch(SparseBatch):
    """Every user's events, oldest first, or after `merge_repeats` the user's distinct items."""

    value: Tensor  # [entries] a rating or a weight; NaN if missing
    time: Tensor | None = None  # [entries] float64 seconds; NaN if missing
    unmerged: HistoryBatch | None = None
    entry_indices: Tensor | None = None  # [events] maps the events of `unmerged` to entries

    @classmethod
    def from_lengths(
        cls,
        lengths: Tensor,
        item: Tensor,
        value: Tensor,
        item_count: Tensor | int,
        time: Tensor | None = None,
    ) -> Self:
        """Splits `item`, `value` and `time` into histories of `lengths`, over `item_count`."""
        return cls(expand_row_indices(lengths), item, tf.size(lengths), item_count, value, time)

    @classmethod
    def from_users(cls, data: Interactions, users: np.ndarray) -> Self:
        """Returns the events of `users` in `data`."""
        lengths, item, value, time = map(tf.constant, flatten_histories(data, users))
        return cls.from_lengths(lengths, item, value, len(data.items), time).to_bulk_batch()

    def to_bulk_batch(self) -> Self:
        """Selects the product that is faster for many users, as opposed to one request."""
        return replace(self, use_dense_product=self.item_count <= MAX_DENSE_ITEM_COUNT)

    def merge_repeats(self, scale: FeedbackScale) -> Self:
        """Keeps an item's latest rating or, if `scale` is implicit, the sum of its weights.

        This is the tensor counterpart of `Interactions.merged`.
        """
        keys, group = tf.unique(self.cells[:, 0] * self.shape[1] + self.cells[:, 1])
        event_indices, group_count = tf.range(tf.size(group)), tf.size(keys)
        last_event = tf.math.unsorted_segment_max(event_indices, group, group_count)
        if scale.is_explicit:
            rated_indices = tf.where(self._is_missing, -1, event_indices)
            last_rated = tf.math.unsorted_segment_max(rated_indices, group, group_count)
            value = tf.gather(self.value, tf.where(last_rated < 0, last_event, last_rated))
        else:
            default = 1.0 if scale.feedback == "clicks" else nan
            value = tf.where(self._is_missing, default, tf.clip_by_value(self.value, -1e30, 1e30))
            value = tf.math.unsorted_segment_sum(value, group, group_count)
        last_repeat = tf.gather(last_event, group)
        is_last = last_repeat == event_indices
        merged_indices = tf.cumsum(tf.cast(is_last, tf.int32), exclusive=True)
        merged = replace(self, value=tf.gather(value, group)).select(is_last)
        return replace(merged, unmerged=self, entry_indices=tf.gather(merged_indices, last_repeat))

    @property
    def events(self) -> HistoryBatch:
        """The batch before `merge_repeats`."""
        return self.unmerged or self

    def sum_events(self, values: Tensor) -> Tensor:
        """Sums `values` `[events, ...]` into `[entries, ...]`."""
        if self.entry_indices is None:
            return values
        return tf.math.unsorted_segment_sum(values, self.entry_indices, tf.size(self.row))

    def select(self, mask: Tensor) -> Self:
        """Returns the entries where `mask` is true."""
        return self.take(find_true_indices(mask))

    def take(self, indices: Tensor) -> Self:
        """Returns the entries with `indices`."""
        return replace(
            self,
            row=tf.gather(self.row, indices),
            item=tf.gather(self.item, indices),
            value=tf.gather(self.value, indices),
            time=None if self.time is None else tf.gather(self.time, indices),
            unmerged=None,
            entry_indices=None,
        )

    @cached_property
    def age(self) -> Tensor:
        """The number of later entries of the same user, `[entries]` float32."""
        last_indices = tf.gather(tf.cumsum(self.sizes) - 1, self.row)
        return tf.cast(last_indices - tf.range(tf.size(self.row)), tf.float32)

    @cached_property
    def has_timestamps(self) -> Tensor:
        """Whether any entry of the user has a time, `[users]`."""
        if self.time is None:
            return tf.zeros([self.user_count], tf.bool)
        return self.sum_by_user(tf.cast(tf.math.is_finite(self.time), tf.float32)) > 0

    @cached_property
    def basket(self) -> Tensor:
        """Ascending ids `[entries]`, shared by the entries with the same user and time."""
        if self.time is None:
            return tf.range(tf.size(self.row))
        previous = tf.maximum(tf.range(tf.size(self.row)) - 1, 0)
        is_same_time = tf.gather(self.time, previous) == self.time
        is_same_user = tf.gather(self.row, previous) == self.row
        return tf.cumsum(tf.cast(~(is_same_time & is_same_user), tf.int32))

    def compute_recency(self, decay_scales: Sequence[float]) -> Tensor:
        """Returns `exp(-age / decay_scales)`, `[entries, scales]`, averaged within a basket."""
        exponents = tf.minimum(to_column(self.age) / list(decay_scales), MAX_DECAY_EXPONENT)
        recency = tf.exp(-exponents)
        if self.time is None:
            return recency
        return tf.gather(tf.math.segment_mean(recency, self.basket), self.basket)

    @cached_property
    def rated(self) -> Self:
        """The entries that have a value."""
        return self.select(~self._is_missing)

    def get_feedback_sign(self, scale: FeedbackScale) -> Tensor:
        """Returns `[entries]`: 1, or the weight that `scale` has for negative implicit feedback."""
        if scale.is_explicit:
            return self.ones
        return tf.where(self.value < 0, scale.negative_feedback_weight, 1.0)

    def standardize(self, scale: FeedbackScale) -> Tensor:
        """Returns the z-scores `[entries]` of the values under `scale`, or 0 if missing.

        A negative weight counts by its magnitude; `get_feedback_sign` has its sign.
        """
        value = divide_by_item_units(self.value, self.item, scale)
        if not scale.is_explicit:
            value = tf.math.log1p(tf.abs(value))
        z_scores = (tf.clip_by_value(value, scale.low, scale.high) - scale.mean) / scale.deviation
        return tf.where(self._is_missing, 0.0, z_scores)

    def get_like_mask(self, scale: FeedbackScale) -> Tensor:
        """Returns `[entries]`: 1 for a like under `scale` or a missing value, otherwise 0."""
        return tf.where(self.value < scale.like_threshold, 0.0, 1.0)

    def get_target_weights(self, scale: FeedbackScale, low_rating_weight: float) -> Tensor:
        """Returns the entries' weights as ranking targets, `[entries]`.

        A like under `scale` has 1, a low rating `low_rating_weight`, and negative feedback 0.
        """
        dislike_weight = float(low_rating_weight) if scale.is_explicit else 0.0
        return tf.where(self.value < scale.like_threshold, dislike_weight, 1.0)

    def to_one_hot(self, scale: FeedbackScale) -> Tensor:
        """Returns the levels of `scale` as `[levels, entries]`, all zero for a missing rating."""
        # No value is >= NaN, so the top level is unbounded. Three times as fast as `tf.one_hot`.
        edges = [[edge] for edge in (-inf, *scale.edges, nan)]
        is_in_level = tf.not_equal(self.value >= edges[:-1], self.value >= edges[1:])
        return tf.cast(is_in_level, tf.float32)

    @cached_property
    def _is_missing(self) -> Tensor:
        return tf.math.is_nan(self.value)


def divide_by_item_units(value: Tensor, item: Tensor, scale: FeedbackScale) -> Tensor:
    """Divides `value` by the units that `scale` has for the catalog indices `item`, if any."""
    if not scale.item_units:
        return value
    # Graphs capture an eager tensor by reference, but would embed an array once per call.
    key = id(scale)
    if key not in _ITEM_UNIT_TENSORS:
        with tf.init_scope():
            _ITEM_UNIT_TENSORS.setdefault(key, tf.constant(scale.item_unit_array))
        weakref.finalize(scale, _ITEM_UNIT_TENSORS.pop, key, None)
    return value / tf.gather(_ITEM_UNIT_TENSORS[key], item)


def flatten_histories(data: Interactions, users: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the lengths, items, values and times of `users` in `data`. User -1 has no events."""
    rows = data.get_user_rows(users[users >= 0])
    lengths = np.where(users >= 0, data.lengths[users], 0).astype(np.int32)
    time = np.full(len(rows), np.nan) if data.time is None else data.time[rows]
    return lengths, data.item[rows].astype(np.int32), data.value[rows].astype(np.float32), time


def to_history_batch(data: Interactions) -> HistoryBatch:
    """Wraps all rows of `data`, so that training and serving interpret values by the same code."""
    return HistoryBatch(
        data.user, data.item, len(data.user_ids), len(data.items), tf.constant(data.value)
    )
