"""Holdout masks, for both the test split and the validation split.

Random draws are hashes of ids, so an event stays in its split when the data grows or is reordered.
"""

from zlib import crc32

import numpy as np

from rbm_tf.data.interactions import Interactions

_OCCURRENCE_STRIDE = np.uint64(0xD1B54A32D192ED03)  # odd, so its multiples are distinct


def hash_users(data: Interactions, seed: int) -> np.ndarray:
    """Returns a uniform draw in [0, 1) per user of `data`, determined by the id and `seed`."""
    return _hash_to_uniform(_hash_ids(data.user_ids), seed)


def select_random(data: Interactions, fraction: float, seed: int) -> np.ndarray:
    """Returns the mask of about `fraction` of the events of `data`, drawn with `seed`."""
    user_hashes, item_hashes = _hash_ids(data.user_ids) << np.uint64(32), _hash_ids(data.items.ids)
    keys = user_hashes[data.user] + item_hashes[data.item]
    if data.repeat_fraction:  # repeated events get independent draws
        keys += _count_previous_occurrences(data).astype(np.uint64) * _OCCURRENCE_STRIDE
    return _hash_to_uniform(keys, seed) < fraction


def select_last_per_user(data: Interactions, counts: np.ndarray) -> np.ndarray:
    """Returns the mask of the last `counts` `[users]` events in `data`, in whole baskets."""
    starts = data.offsets[1:] - np.minimum(counts, data.lengths)
    if data.has_baskets:
        basket_starts = find_basket_starts(data, np.minimum(starts, len(data) - 1))
        starts = np.where(counts > 0, basket_starts, starts)
    return np.arange(len(data), dtype=np.int32) >= starts.astype(np.int32)[data.user]


def select_newest(data: Interactions, fraction: float) -> np.ndarray:
    """Returns the mask of the events after a cutoff time: at most `fraction` of `data`."""
    assert data.time is not None
    return data.time > np.quantile(data.time, 1 - fraction, method="lower")


def find_basket_starts(data: Interactions, rows: np.ndarray) -> np.ndarray:
    """Returns the first row of the basket that contains each of `rows`, indices into `data`."""
    starts = np.flatnonzero(data.starts_basket)
    return starts[np.searchsorted(starts, rows, side="right") - 1]


def _count_previous_occurrences(data: Interactions) -> np.ndarray:
    """Returns, per event, the number of preceding events with the same user and item."""
    pair_keys = data.get_pair_keys()
    order = np.argsort(pair_keys, kind="stable")
    sorted_keys, counts = pair_keys[order], np.empty(len(data), np.int64)
    counts[order] = np.arange(len(data)) - np.searchsorted(sorted_keys, sorted_keys)
    return counts


def _hash_ids(ids: np.ndarray) -> np.ndarray:
    return np.fromiter((crc32(id_.encode()) for id_ in ids.tolist()), np.uint64, len(ids))


def _hash_to_uniform(keys: np.ndarray, seed: int) -> np.ndarray:
    """Applies the SplitMix64 finalizer, and scales the top 24 bits to [0, 1)."""
    keys = keys + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    return (keys >> np.uint64(40)).astype(np.float32) / 2**24
