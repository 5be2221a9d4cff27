"""What the reader inferred from a log. Later files are read under it, not inferred again."""

from dataclasses import dataclass, field
from typing import Literal

# "epoch" covers date strings too. A "counter" orders events, and is no calendar time.
TimeUnit = Literal[
    "epoch",
    "counter",
    "spreadsheet days",
    "YYYYMMDD",
    "YYYYMMDDhh",
    "YYYYMMDDhhmm",
    "YYYYMMDDhhmmss",
]


@dataclass
class ReadSchema:
    """An empty field is still undecided. The first table with evidence for it decides it.

    A column is identified by its name or, without a header, by its position from 1.
    """

    source_columns: list[str] = field(default_factory=list)  # before `--query`
    filled_columns: list[str] = field(default_factory=list)  # a group's key, then what it fills
    query_types: dict[str, str] = field(default_factory=dict)  # of the columns of `data`
    columns: list[str] = field(default_factory=list)  # after `--query` and nested values
    roles: dict[str, str] = field(default_factory=dict)  # the column of each role
    attribute_columns: list[str] = field(default_factory=list)  # describe users or items
    null_token_roles: list[str] = field(default_factory=list)  # where `NULL` is a missing id
    time_unit: TimeUnit | None = None
    date_order: str | None = None
    decimal: str | None = None
    event_weights: dict[str, float] = field(default_factory=dict)  # by lowercase type
    has_signed_events: bool | None = None  # whether the types only give a quantity's sign
    constant_value: float | None = None  # of a rating column that was read as clicks
    title_column: str | None = None  # of the items table
