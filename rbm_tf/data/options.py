"""Options that override what the reader infers from a table."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args, get_type_hints

from rbm_tf.errors import InputError

type OptionValues = dict[str, Any]  # keyword arguments of `ReadOptions`


@dataclass(frozen=True)
class ReadOptions:
    """The reading flags. "auto" infers the value from the data, and fails if it is ambiguous."""

    columns: str | None = None  # "user=who,item=2": names, or 1-based positions
    encoding: str | None = None
    skip_bad_rows: bool = False
    feedback: Literal["auto", "ratings", "counts", "clicks"] = "auto"
    date_order: Literal["auto", "dmy", "mdy", "ymd"] = "auto"
    decimal: Literal["auto", "point", "comma"] = "auto"
    unrated: float | str | None = None  # the rating that means "seen, not rated"; "" for a blank
    scale: str | Sequence[float] | None = field(default=None, hash=False)  # "1,5" or (1, 5)
    events: str | Mapping[str, float] | None = field(default=None, hash=False)  # "view=1,buy=5"
    query: str | None = None  # a SELECT over the table `data`, before columns are assigned
    item_columns: str | None = None  # as `columns`, for the items table alone
    guest_id: str | int | None = None  # the user id that means a guest; "" if only a blank does

    def __post_init__(self) -> None:
        for name in ("feedback", "date_order", "decimal"):
            if (value := getattr(self, name)) not in get_choices(name):
                raise InputError(f"{name} is {value!r}. Use one of {', '.join(get_choices(name))}.")
        has_rating_options = self.bounds is not None or self.unrated is not None
        if self.weights and (has_rating_options or self.feedback == "ratings"):
            raise InputError(
                "--events is for event types, and --unrated, --scale and --feedback ratings are "
                "for ratings. Drop one or the other."
            )
        if has_rating_options and self.feedback in ("counts", "clicks"):
            raise InputError(
                f"--unrated and --scale are for ratings, not {self.feedback}. Drop them."
            )

    @property
    def overrides(self) -> OptionValues:
        """The options that differ from their defaults, as JSON-serializable values."""
        defaults = {option.name: option.default for option in fields(self)}
        values = {name: getattr(self, name) for name in defaults}
        values |= {"scale": self.bounds, "events": self.weights or None}
        if self.unrated is not None and not isinstance(self.unrated, str):
            values["unrated"] = float(self.unrated)
        values["guest_id"] = None if self.guest_id is None else str(self.guest_id).strip()
        return {name: value for name, value in values.items() if value != defaults[name]}

    @property
    def expected_feedback(self) -> Literal["auto", "ratings", "counts", "clicks"]:
        """`feedback`, or "ratings" if `scale` or `unrated` implies that."""
        return self.feedback if self.scale is None and self.unrated is None else "ratings"

    @property
    def bounds(self) -> tuple[float, float] | None:
        """`scale`, parsed into the minimum and maximum rating."""
        if self.scale is None:
            return None
        with suppress(TypeError, ValueError):
            bounds = self.scale.split(",") if isinstance(self.scale, str) else self.scale
            low, high = map(_parse_finite, bounds)
            if low < high:
                return low, high
        raise InputError(f"--scale is {self.scale!r}. Pass the minimum and maximum rating: 1,5.")

    @property
    def weights(self) -> dict[str, float]:
        """`events`, parsed into weights by lowercase event type."""
        events = self.events or {}
        with suppress(TypeError, ValueError):
            if isinstance(events, str):
                entries = (entry.rsplit("=", 1) for entry in events.split(","))
                events = {name: float(weight) for name, weight in entries}
            return {str(name).strip().lower(): _parse_finite(w) for name, w in dict(events).items()}
        raise InputError(f"--events is {self.events!r}. Pass a weight per type: view=1,dislike=-1.")


def get_choices(option: str) -> tuple[str, ...]:
    """Returns the allowed values of the `ReadOptions` field named `option`."""
    return get_args(get_type_hints(ReadOptions)[option])


def _parse_finite(value: float | str) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(value)
    return number


DEFAULT_READ_OPTIONS = ReadOptions()
