"""Validates histories and id lists, and pads them into the input tensors of the signatures."""

import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from rbm_tf.errors import InputError
from rbm_tf.limits import MAX_HISTORY_LENGTH, MAX_ID_LENGTH, MAX_K

Id = str | int
Time = float | str | date | np.datetime64
# Oldest first. The key type is open because Mapping is invariant in it.
History = (
    Mapping[Any, float | None]
    | Iterable[Id | tuple[Id, float | None] | tuple[Id, float | None, Time | None]]
)
Event = tuple[str, float, float]  # item, value, epoch seconds. NaN marks a missing number.
Tensors = dict[str, np.ndarray]

MAX_EPOCH_SECONDS = 253_402_300_799  # the year 9999; a larger time is in a finer unit

_SEQUENCE_TYPES = (tuple, list)
_INTEGER_TYPES = (int, np.integer)
_NUMBER_TYPES = (float, int, np.floating, np.integer)
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def pad_histories(histories: Iterable[History]) -> Tensors:
    """Validates `histories`, and returns them as `pad_events` does."""
    return pad_events([to_events(history) for history in histories])


def pad_events(rows: Sequence[list[Event]], include_times: bool = False) -> Tensors:
    """Returns `rows` as `items`, `ratings` and `length`, and `times` if `include_times`."""
    tensors = {
        "items": _pad_rows([[event[0] for event in row] for row in rows], "", object),
        "ratings": _pad_rows([[event[1] for event in row] for row in rows], 0.0, np.float32),
        "length": _get_lengths(rows),
    }
    if include_times:
        tensors["times"] = _pad_rows([[event[2] for event in row] for row in rows], 0.0, np.float64)
    return tensors


def pad_lists(name: str, lists: Iterable[Iterable[Id]]) -> Tensors:
    """Returns `lists` as the inputs `name` `[rows, width]` and `name_length` `[rows]`."""
    rows = [to_ids(name, ids) for ids in lists]
    return {name: _pad_rows(rows, "", object), f"{name}_length": _get_lengths(rows)}


def to_id_tensor(value: Id) -> np.ndarray:
    """Returns the id `value` as a tensor of one row."""
    return np.array([to_id(value)], object)


def to_k_tensor(k: int, row_count: int = 1) -> np.ndarray:
    """Validates `k`, and repeats it `row_count` times."""
    if not _is_integer(k) or not 1 <= k <= MAX_K:
        raise InputError(f"k is {reprlib.repr(k)}. Pass an integer from 1 to {MAX_K:,}.")
    return np.full(row_count, k, np.int32)


def to_events(history: History) -> list[Event]:
    """Validates `history` in any of its forms."""
    # Not `isinstance`: a pandas Series is not a Mapping, and iterating it would drop the ids.
    entries: Iterable[object] = history.items() if hasattr(history, "items") else history
    return [_to_event(entry) for entry in _to_bounded_list("history", entries)]


def has_times(events: list[Event]) -> bool:
    """Returns whether any of `events` has a timestamp."""
    return not all(math.isnan(time) for _, _, time in events)


def to_ids(name: str, ids: Iterable[Id]) -> list[str]:
    """Validates `ids`. Errors refer to them as `name`."""
    return [to_id(value) for value in _to_bounded_list(name, ids)]


def to_list[T](name: str, values: Iterable[T]) -> list[T]:
    """Rejects `values` if it is a string or a scalar. Errors refer to it as `name`."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"{name} is {reprlib.repr(values)}. Pass a list.")
    return list(values)


def to_id(value: object) -> str:
    """Validates `value` as a user or item id."""
    if not (isinstance(value, str) or _is_integer(value)):
        raise InputError(f"{reprlib.repr(value)} is not an id. Pass a string or an integer.")
    text = str(value)
    if len(text) > MAX_ID_LENGTH:
        raise InputError(
            f"id {reprlib.repr(text)} is too long. The limit is {MAX_ID_LENGTH:,} characters."
        )
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"id {reprlib.repr(text)} is not valid text. Use UTF-8.") from None
    return text


def _to_event(entry: object) -> Event:
    if not isinstance(entry, _SEQUENCE_TYPES) or len(entry) not in (2, 3):
        return to_id(entry), math.nan, math.nan
    item = entry[0]
    value = math.nan if entry[1] is None else entry[1]
    if not isinstance(value, _NUMBER_TYPES) or value < -_MAX_FLOAT32 or value > _MAX_FLOAT32:
        raise InputError(
            f"item {reprlib.repr(item)} has the rating {reprlib.repr(value)}. "
            "Pass a finite number, or omit it."
        )
    time = entry[2] if len(entry) == 3 else None
    return to_id(item), float(value), _to_epoch_seconds(item, time)


def _to_epoch_seconds(item: object, time: Time | None) -> float:
    """A time without a zone is UTC, as in a training file."""
    if time is None or time != time:  # NaN and NaT
        return math.nan
    if isinstance(time, np.datetime64):
        return float((time - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if isinstance(time, str | date):
        with suppress(ValueError):
            parsed = time if isinstance(time, datetime) else datetime.fromisoformat(str(time))
            return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    elif (
        isinstance(time, _NUMBER_TYPES)
        and type(time) is not bool
        and abs(time) <= MAX_EPOCH_SECONDS
    ):
        return float(time)
    raise InputError(
        f"item {reprlib.repr(item)} has the time {reprlib.repr(time)}. "
        "Pass seconds since 1970, or a date such as 2024-03-01T09:30."
    )


def _to_bounded_list[T](name: str, values: Iterable[T]) -> list[T]:
    values = to_list(name, values)
    if len(values) > MAX_HISTORY_LENGTH:
        raise InputError(
            f"{name} has {len(values):,} entries. Pass at most {MAX_HISTORY_LENGTH:,}."
        )
    return values


def _is_integer(value: object) -> bool:
    return isinstance(value, _INTEGER_TYPES) and not isinstance(value, bool)


def _pad_rows[T](rows: Sequence[list[T]], fill_value: T, dtype: type) -> np.ndarray:
    # TF Serving's batching cannot pad an empty tensor, so the width is at least 1.
    padded: np.ndarray = np.full((len(rows), max([1, *map(len, rows)])), fill_value, dtype)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[: len(row)] = row
    return padded


def _get_lengths(rows: Sequence[Sized]) -> np.ndarray:
    return np.array([len(row) for row in rows], np.int32)
