"""Sorts events by user and time, and breaks ties by file order or by a hash."""

import zlib
from dataclasses import replace

import numpy as np
from scipy.sparse import csgraph, csr_array

from rbm_tf.data.interactions import Interactions, pack_pair_keys

_SECONDS_PER_DAY = 86_400
_SAMPLE_SIZE = 400_000  # events used to test whether the file order is sequential
_MIN_SORTED_FRACTION = 0.95  # of the steps, in one direction
_SEQUENCE_Z_SCORE, _DIRECTION_Z_SCORE = 5, 2
_MIN_GAIN_NATS = 0.02  # per pair of adjacent events
_MAX_OFFSET_SECONDS = 0.5  # keeps a day's events within one second, and so in one basket


def sort_interactions(rows: Interactions) -> tuple[Interactions, list[str]]:
    """Sorts `rows`, which are in file order, by user and time. Also returns notes."""
    if rows.time is None:
        return rows.select(np.argsort(rows.user, kind="stable")), []
    is_daily = rows.has_timestamps and _is_daily(rows.time)
    direction = _detect_direction(rows.user, rows.time) if is_daily else 0
    order = _argsort_by_user_and_time(rows.user, rows.time)
    ties = _compute_tie_ids(rows.user[order], rows.time[order])
    if not direction or not _is_sequence(rows.select(order[:_SAMPLE_SIZE]), ties[:_SAMPLE_SIZE]):
        if ties[-1] + 1 < len(ties):
            ties <<= 32
            ties |= _hash_events(rows)[order]
            order = order[np.argsort(ties, kind="stable")]
        del ties
        return rows.select(order), []
    events = rows.select(order)
    # A stable descending sort by date reverses the days but not the events within a day.
    reverse = np.lexsort([-np.arange(len(ties)), ties])
    forward, backward = _score_order(events.item, ties), _score_order(events.item[reverse], ties)
    if abs(forward - backward) > _DIRECTION_Z_SCORE * np.sqrt(forward + backward):
        direction = np.sign(forward - backward)
    if direction < 0:
        events = events.select(reverse)
    rank = np.arange(len(ties)) - np.searchsorted(ties, ties)
    time = events.time + _MAX_OFFSET_SECONDS * rank / np.bincount(ties)[ties]
    first = "oldest" if direction > 0 else "newest"
    note = f"Times are whole days, and within a day the rows follow a sequence, {first} first."
    return replace(events, time=time), [note]


def _is_daily(time: np.ndarray) -> bool:
    def has_whole_day_offsets(timestamps: np.ndarray) -> bool:
        days = (timestamps - time[0]) / _SECONDS_PER_DAY
        return bool((days == days.round()).all())

    return has_whole_day_offsets(time[:_SAMPLE_SIZE]) and has_whole_day_offsets(time)


def _argsort_by_user_and_time(user: np.ndarray, time: np.ndarray) -> np.ndarray:
    span = np.ptp(time) + 1
    if span * (user.max() + 1) >= 2**62 or (time != time.round()).any():
        return np.lexsort([time, user])
    # One key sorts several times as fast as two.
    key = (time - time.min()).astype(np.int64)
    key += user * np.int64(span)
    return np.argsort(key, kind="stable")


def _compute_tie_ids(user: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Returns `[events]` ids of the runs of events with equal `user` and `time`."""
    return np.append(False, (user[1:] != user[:-1]) | (time[1:] != time[:-1])).cumsum()


def _hash_events(events: Interactions) -> np.ndarray:
    """Returns 32-bit hashes. A user-item pair's ratings collide, so they keep their file order."""
    user, item = (
        np.fromiter(map(zlib.crc32, map(str.encode, ids)), np.uint32, len(ids))
        for ids in (events.user_ids, events.items.ids)
    )
    hashes = user[events.user] * np.uint32(0x9E3779B1) + item[events.item]
    if events.feedback != "ratings":
        hashes += events.value.view(np.uint32)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's finalizer
        hashes ^= hashes >> shift
        hashes *= np.uint32(factor)
    return hashes


def _detect_direction(user: np.ndarray, time: np.ndarray) -> int:
    """Returns 1 if each user's rows are oldest first, -1 if newest first, and 0 otherwise."""
    user, time = user[:_SAMPLE_SIZE], time[:_SAMPLE_SIZE]
    order = np.argsort(user, kind="stable")
    steps = np.diff(time[order])[np.diff(user[order]) == 0]
    # A session ends within a day, so only the whole file shows the direction for sessions.
    return _detect_trend(steps if steps.any() else np.diff(time))


def _detect_trend(steps: np.ndarray) -> int:
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    threshold = _MIN_SORTED_FRACTION * (rises + falls)
    return int(rises > threshold) - int(falls > threshold)


def _is_sequence(events: Interactions, ties: np.ndarray) -> bool:
    """Returns whether adjacent tied items recur more than when shuffled, and not due to sorting."""
    shuffled = np.lexsort([np.random.default_rng(0).random(len(ties)), ties])
    observed, chance = _encode_pairs(events.item, ties), _encode_pairs(events.item[shuffled], ties)
    pair_count = min(len(observed), len(chance))
    gain = _score_recurrence(observed[:pair_count]) - _score_recurrence(chance[:pair_count])
    if gain <= max(_MIN_GAIN_NATS * pair_count, _SEQUENCE_Z_SCORE * np.sqrt(pair_count)):
        return False
    if events.feedback == "ratings" and _detect_trend(np.diff(events.value)[np.diff(ties) == 0]):
        return False
    return not _is_sorted(events.items.ids, observed >> 32, observed & 0xFFFFFFFF)


def _is_sorted(ids: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
    """Returns whether the pairs follow a total order of `ids`: lexical, numeric or any other."""
    length = np.fromiter(map(len, ids), int, len(ids))
    numeric_key = length * len(ids) + np.arange(len(ids))
    if _detect_trend(second - first) or _detect_trend(numeric_key[second] - numeric_key[first]):
        return True
    # Rows sorted by any item key, such as the title, give an acyclic transition graph.
    graph = csr_array((np.ones(len(first)), (first, second)), (len(ids), len(ids)))
    return csgraph.connected_components(graph, connection="strong")[0] == len(ids)


def _encode_pairs(item: np.ndarray, ties: np.ndarray, tied: bool = True) -> np.ndarray:
    """Encodes adjacent distinct items as int64 pairs, within `ties` if `tied`, else across them."""
    pairs = pack_pair_keys(item[:-1], item[1:])
    return pairs[((np.diff(ties) == 0) == tied) & (np.diff(item) != 0)]


def _score_recurrence(pairs: np.ndarray) -> float:
    counts = np.unique(pairs, return_counts=True)[1]
    return float(counts @ np.log(counts))


def _score_order(item: np.ndarray, ties: np.ndarray) -> int:
    """Counts the item transitions between days that also occur within a day."""
    item, ties = item[:_SAMPLE_SIZE], ties[:_SAMPLE_SIZE]
    return int(np.isin(_encode_pairs(item, ties, tied=False), _encode_pairs(item, ties)).sum())
