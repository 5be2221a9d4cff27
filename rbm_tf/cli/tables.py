"""Prints rows as a table on a terminal, and as JSON Lines otherwise."""

import json
import math
import re
import sys
from collections.abc import Mapping, Sequence

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rbm_tf.terminal import escape_control_characters

# Control characters and line separators that `json.dumps` does not escape.
_UNESCAPED_CHARACTER = re.compile("[\x7f-\x9f\u2028\u2029]")


def print_rows(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Prints `rows`, which share their keys. Only a terminal gets `title`."""
    rows = [{name: _to_json_value(value) for name, value in row.items()} for row in rows]
    if not sys.stdout.isatty():
        for row in rows:
            line = json.dumps(row, ensure_ascii=False)
            print(_UNESCAPED_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", line))
    elif rows:
        Console().print(_build_table(title, rows))
    else:
        print(f"{escape_control_characters(title)}: none")
    sys.stdout.flush()


def _build_table(title: str, rows: Sequence[Mapping[str, object]]) -> Table:
    table = Table(title=_format_cell(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD)
    for name in rows[0]:
        is_numeric = any(isinstance(row[name], int | float) for row in rows)
        header = _format_cell(name.replace("_", " "))
        table.add_column(header, justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_format_cell(row[name]) for name in rows[0]))
    return table


def _format_cell(value: object, style: str = "") -> Text:
    """Returns a `Text`, because rich would parse markup in a plain string."""
    if isinstance(value, float):
        value = f"{value:.3f}"
    return Text("" if value is None else escape_control_characters(str(value)), style)


def _to_json_value(value: object) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
