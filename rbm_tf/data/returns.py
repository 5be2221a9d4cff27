"""Cancels returned purchases."""

from dataclasses import replace
from datetime import datetime

import numpy as np

from rbm_tf.data.interactions import Interactions

MIN_FUTURE_SECONDS = 90 * 86_400  # after most of the log, for a date to be in its future
RETURNED_WEIGHT = -1.0  # the weight of an item that a user returned entirely
ROUNDING_TOLERANCE = 1e-4  # relative to a purchase: fractional quantities never cancel exactly


def cancel_returns(events: Interactions) -> Interactions:
    """Subtracts the negative counts in `events` from their pair's preceding purchases (LIFO).

    A pair keeps its remaining purchases or, if there are none, its last return with the weight
    `RETURNED_WEIGHT`. Without timestamps, a return may cancel any purchase. The SavedModel applies
    the same rule to requests.
    """
    is_return = events.value < 0
    if not is_return.any():
        return events
    pair_keys = events.get_pair_keys()
    rows = np.flatnonzero(np.isin(pair_keys, pair_keys[is_return]))
    sort_keys = [is_return[rows]]
    if events.time is not None:  # the quantity breaks ties, as simultaneous events are unordered
        # A return that is in the log comes after a purchase that is, however that is dated.
        end_time = _estimate_end_time(events.time)
        time = events.time[rows]
        is_misdated = ~is_return[rows] & (time > end_time)
        is_misdated &= ~np.isin(
            pair_keys[rows], pair_keys[rows[is_return[rows] & (time > end_time)]]
        )
        time = np.where(is_misdated, -np.inf, time)
        sort_keys = [events.value[rows], time, is_return[rows], np.floor(time)]
    rows = rows[np.lexsort([*sort_keys, pair_keys[rows]])]
    group = np.unique(pair_keys[rows], return_inverse=True)[1]

    # A purchase's remainder is the minimum balance from then on, minus the balance before it.
    quantity = events.value[rows].astype(float)
    balance = quantity.cumsum()
    remainder = np.minimum(_compute_suffix_min(balance, group) - (balance - quantity), quantity)
    remainder[remainder <= ROUNDING_TOLERANCE * np.abs(quantity)] = 0
    is_last = np.diff(group, append=-1) != 0
    remainder[is_last & (np.bincount(group, remainder) == 0)[group]] = RETURNED_WEIGHT

    value = events.value.copy()
    value[rows] = remainder
    return replace(events, value=value).select(value != 0)


def _estimate_end_time(times: np.ndarray) -> float:
    """Returns the time after which a date lies in the future of the log `times`."""
    start, end = np.quantile(times, [0.05, 0.95], method="lower")
    end_time = end + max((end - start) / 2, MIN_FUTURE_SECONDS)
    return min(end_time, now) if end < (now := datetime.now().timestamp()) else end_time


def _compute_suffix_min(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Returns the suffix minima of `values` within the segments of the ascending `group`."""
    unique_values, rank = np.unique(values, return_inverse=True)
    offset = group * len(unique_values)  # separates the groups, so that one pass suffices
    return unique_values[np.minimum.accumulate((rank + offset)[::-1])[::-1] - offset]
