"""Converts raw, padded request tensors to item indices.

No value raises an error, which would fail the whole batch: it is clamped, ignored, or reported
for its row by `validate_rows`.

TF Serving's batching pads with a request's first element, so only a length marks a list's end.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.client.padding import MAX_EPOCH_SECONDS
from rbm_tf.limits import MAX_HISTORY_LENGTH, SEEN_MODES
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import SparseBatch, find_true_indices, to_column

SEEN_ERROR = f"seen has an unknown value. Use one of {', '.join(SEEN_MODES)}."
TIMES_ERROR = (
    f"times has a value outside -{MAX_EPOCH_SECONDS} to {MAX_EPOCH_SECONDS}. "
    "Send seconds since 1970, not milliseconds, microseconds or nanoseconds."
)


class Vocabulary(tf.Module):
    """Maps `keys` to `indices`, by default their positions. Any other string maps to -1."""

    def __init__(self, keys: np.ndarray | list[bytes], indices: list[int] | None = None) -> None:
        super().__init__()
        self.size = len(keys) if indices is None else max(indices) + 1
        values = tf.range(self.size) if indices is None else tf.constant(indices)
        initializer = tf.lookup.KeyValueTensorInitializer(keys, values, tf.string)
        self.table = tf.lookup.StaticHashTable(initializer, -1)

    def lookup_rows(self, keys: Tensor, length: Tensor) -> tuple[SparseBatch, Tensor]:
        """Returns the known `keys` within `length`, and their coordinates `[entries, 2]`."""
        indices = self.table.lookup(keys)
        coordinates = tf.where((indices >= 0) & build_length_mask(length, tf.shape(keys)[1]))
        row = tf.cast(coordinates[:, 0], tf.int32)
        batch = SparseBatch(row, tf.gather_nd(indices, coordinates), tf.size(length), self.size)
        return batch, coordinates

    def encode_multi_hot(self, keys: Tensor, length: Tensor) -> Tensor:
        """Returns the mask of the `keys` within `length`, `[rows, size]`."""
        batch, _ = self.lookup_rows(keys, length)
        return tf.scatter_nd(batch.cells, batch.ones, batch.shape) > 0


def build_length_mask(length: Tensor, width: Tensor) -> Tensor:
    """Returns `[rows, width]`, true within `length`, which is clamped to `MAX_HISTORY_LENGTH`."""
    return tf.range(width) < to_column(tf.minimum(length, MAX_HISTORY_LENGTH))


def parse_events(
    vocabulary: Vocabulary, items: Tensor, ratings: Tensor, length: Tensor, times: Tensor | None
) -> HistoryBatch:
    """Returns the `items` within `length` that are in `vocabulary`, with `ratings` and `times`.

    Repeated items are not merged.
    """
    batch, coordinates = vocabulary.lookup_rows(items, length)
    padding = [[0, 0], [0, tf.shape(items)[1]]]  # `ratings` and `times` may be narrower

    def gather_entries(values: Tensor) -> Tensor:
        return tf.gather_nd(tf.pad(values, padding, constant_values=np.nan), coordinates)

    time = None if times is None else gather_entries(times)
    events = HistoryBatch(
        batch.row, batch.item, batch.user_count, vocabulary.size, gather_entries(ratings), time
    )
    return events if time is None else _sort_by_time(events, time)


def argsort_stable(values: Tensor) -> Tensor:
    """Returns the indices that sort `values` in ascending order. Ties keep their order."""
    return tf.math.top_k(-values, tf.size(values)).indices


def _sort_by_time(events: HistoryBatch, time: Tensor) -> HistoryBatch:
    """Sorts within rows. An event without a time keeps its index."""
    has_time = tf.math.is_finite(time)
    timed_indices = find_true_indices(has_time)
    order = tf.gather(timed_indices, argsort_stable(tf.gather(time, timed_indices)))
    order = tf.gather(order, argsort_stable(tf.gather(events.row, order)))
    order = tf.tensor_scatter_nd_update(tf.range(tf.size(time)), to_column(timed_indices), order)
    return replace(events, time=tf.where(has_time, time, np.float64("nan"))).take(order)


def parse_seen(seen: Tensor) -> Tensor:
    """Returns the indices of `seen` in `SEEN_MODES`, with 0 for an empty or unknown mode."""
    return tf.reduce_sum(tf.where(_match_seen(seen), tf.range(len(SEEN_MODES)), 0), axis=1)


def _match_seen(seen: Tensor) -> Tensor:
    """Compares `seen` with `SEEN_MODES` case-insensitively, `[rows, modes]`."""
    return to_column(tf.strings.lower(seen)) == list(SEEN_MODES)


def parse_diversity(diversity: Tensor) -> Tensor:
    """Clamps `diversity` to [0, 1]. NaN becomes 0."""
    return tf.where(diversity > 0, tf.minimum(diversity, 1.0), 0.0)


def validate_rows(inputs: Mapping[str, Tensor]) -> Tensor:
    """Returns an error message per row for `seen` and `times` in `inputs`, or "" if valid."""
    error = tf.constant("")
    if "times" in inputs:
        is_event = build_length_mask(inputs["length"], tf.shape(inputs["times"])[1])
        is_invalid = is_event & (tf.abs(inputs["times"]) > MAX_EPOCH_SECONDS)
        error = tf.where(tf.reduce_any(is_invalid, axis=1), TIMES_ERROR, error)
    if "seen" in inputs:
        is_valid = tf.reduce_any(_match_seen(inputs["seen"]), axis=1) | (inputs["seen"] == "")
        error = tf.where(is_valid, error, SEEN_ERROR)
    return error
