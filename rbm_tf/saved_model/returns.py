"""`data.returns.cancel_returns` as graph ops, since TF Serving receives raw histories."""

from dataclasses import replace

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.returns import RETURNED_WEIGHT, ROUNDING_TOLERANCE
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import to_column
from rbm_tf.saved_model.request_parsing import argsort_stable

_MAX_QUANTITY = 1e30  # keeps sums finite


def apply_returns(events: HistoryBatch, scale: FeedbackScale) -> HistoryBatch:
    """Returns the unmerged `events` of a quantity log as training would have stored them.

    `scale` has the feedback type. A quantity of 0 is no event, and a missing one is 1.
    """
    value = tf.cond(
        tf.reduce_any(events.value < 0), lambda: _cancel_returns(events), lambda: events.value
    )
    if scale.feedback == "clicks":
        value = tf.sign(value)
    return replace(events, value=value).select(tf.not_equal(value, 0))


def _cancel_returns(events: HistoryBatch) -> Tensor:
    """Returns the event values after cancellation, `[events]`. A canceled event has 0."""
    events = replace(events)  # a property cached in this branch is invalid outside it
    pair_keys, pair = tf.unique(events.cells[:, 0] * events.shape[1] + events.cells[:, 1])
    quantity = tf.where(tf.math.is_nan(events.value), 1.0, events.value)
    quantity = tf.clip_by_value(quantity, -_MAX_QUANTITY, _MAX_QUANTITY)

    order = tf.range(tf.size(pair))
    is_return = tf.cast(quantity < 0, tf.int32)
    # A quantity of 0 sorts first, so that it is never the last event of a returned item.
    phase = tf.where(tf.equal(quantity, 0), -1, 2 * _index_seconds(events) + is_return)
    for key in (quantity, events.basket, phase, pair):  # the last key is the primary one
        order = tf.gather(order, argsort_stable(tf.gather(key, order)))
    pair, quantity = tf.gather(pair, order), tf.gather(quantity, order)

    remaining = tf.cast(_compute_min_balance(tf.cast(quantity, tf.float64), pair), tf.float32)
    remaining = tf.where(remaining > ROUNDING_TOLERANCE * tf.abs(quantity), remaining, 0.0)
    total = tf.gather(tf.math.unsorted_segment_sum(remaining, pair, tf.size(pair_keys)), pair)
    is_last = tf.not_equal(pair, tf.concat([pair[1:], [-1]], axis=0))
    is_returned = is_last & tf.equal(total, 0) & (quantity < 0)
    value = tf.where(tf.equal(remaining, quantity), tf.gather(events.value, order), remaining)
    value = tf.where(is_returned, RETURNED_WEIGHT, value)
    return tf.scatter_nd(to_column(order), value, tf.shape(value))


def _index_seconds(events: HistoryBatch) -> Tensor:
    """Indexes the runs of events within one second, or without a time, `[events]`."""
    if events.time is None:
        return tf.zeros_like(events.row)
    second = tf.where(tf.math.is_nan(events.time), np.float64("inf"), tf.floor(events.time))
    return tf.cumsum(tf.cast(tf.not_equal(second, tf.roll(second, 1, 0)), tf.int32))


def _compute_min_balance(quantity: Tensor, pair: Tensor) -> Tensor:
    """Returns the minimum of the running sum of `quantity` from an event to its `pair`'s end.

    This is a segmented scan with a doubling stride. TensorFlow has no cumulative minimum, and one
    cumulative sum over the batch would let a huge quantity round off those of other requests.
    """
    index, last_index = tf.range(tf.size(pair)), tf.searchsorted(pair, pair, side="right") - 1
    max_distance = tf.reduce_max(last_index - index)

    def double_stride(stride: Tensor, total: Tensor, minimum: Tensor) -> list[Tensor]:
        is_inside, next_index = index + stride <= last_index, tf.minimum(index + stride, last_index)
        return [
            2 * stride,
            tf.where(is_inside, total + tf.gather(total, next_index), total),
            tf.where(
                is_inside, tf.minimum(minimum, total + tf.gather(minimum, next_index)), minimum
            ),
        ]

    *_, minimum = tf.while_loop(
        lambda stride, *_: stride <= max_distance, double_stride, [1, quantity, quantity]
    )
    return minimum
