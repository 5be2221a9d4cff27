"""Rewrites delimited text as strict CSV, in which a stray quote is a literal character."""

import re
from collections.abc import Sequence
from pathlib import Path

from rbm_tf.readers.text import CsvDialect, iter_records

_MIN_FRACTION = 0.9  # of a column's cells that must be numeric


def normalize_quotes(path: Path, dialect: CsvDialect, head: Sequence[str]) -> bool:
    """Rewrites `path` from its first row, given `dialect` and `head`. Rows keep their lines.

    Returns whether a quoted cell spans lines, which DuckDB can read only on one thread.
    """
    with path.open("rb") as file:
        start_offset = sum(len(file.readline()) for _ in range(dialect.skip_count))
        data = file.read()
    if dialect.separator == " ":
        data = re.sub(rb"(?m)^ +|(?<= ) +", b"", data)
    if b'"' in data:
        row_pattern = _build_row_pattern(dialect, head[dialect.skip_count :])
        data = _escape_quotes(data, dialect.separator, row_pattern)
    elif dialect.separator != " " and not start_offset:
        return False
    path.write_bytes(data)
    return b'"' in data and not re.fullmatch(rb'(?:[^"]*+"[^"\n]*+")*+[^"]*+', data)


def _escape_quotes(data: bytes, separator: str, row_pattern: str) -> bytes:
    """Requotes cells like `"Weird Al" Yankovic` and `"a \\"b\\""`, which a parser would corrupt."""
    delimiter, unquoted = re.escape(separator), _build_cell_pattern(separator)
    # A quote does not open a cell if that cell would span a line that matches `row_pattern`.
    quoted = rf'"(?:[^"\n]++|""|\n(?!{row_pattern}))*+"'
    backslashed = r'"(?:[^"\\\n]++|\\.)*+"'
    valid_cells = rf'(?:(?:{quoted}|(?! *"){unquoted})(?:{delimiter}|\n))*+'
    pattern = rf"({valid_cells}) *(?:({quoted}) *?|({backslashed})|({unquoted}))({delimiter}|\n|\Z)"

    def repair_cell(match: re.Match[bytes]) -> bytes:
        before, padded, escaped, stray, after = match.groups()
        cell = re.sub(rb'\\(["\\])', rb"\1", escaped[1:-1]) if escaped else stray
        return before + (padded or (cell and b'"%b"' % cell.replace(b'"', b'""'))) + after

    return re.sub(pattern.encode(), repair_cell, data)


def _build_row_pattern(dialect: CsvDialect, lines: Sequence[str]) -> str:
    """Returns a regex for a line whose cells have the rows' types: numeric, one word or text."""
    records = iter_records(lines, dialect.separator)
    rows = [row for _, row in records if len(row) == dialect.column_count]
    # A stray quote in the first row can leave no parsed row to infer the types from.
    rows = rows or [line.rstrip("\n").split(dialect.separator) for line in lines]
    cells = []
    for column in zip(*(row for row in rows if len(row) == dialect.column_count), strict=True):
        if sum(cell.lstrip("-")[:1].isdigit() for cell in column) >= _MIN_FRACTION * len(column):
            cells.append(r"(?=-?\d)" + _build_cell_pattern(dialect.separator, '"'))
        elif not any(" " in cell for cell in column):
            cells.append(_build_cell_pattern(dialect.separator, '" '))
        else:  # a multiline cell's last line has the closing quote, and free text has commas
            cells.append(_build_cell_pattern(dialect.separator, '"' * (dialect.separator != "\t")))
    if not cells:
        return "(?!)"
    is_distinctive = any(cell.startswith("(?=") for cell in cells[:-1]) or dialect.separator == "\t"
    last = "" if is_distinctive else cells[-1] + r"(?:\n|\Z)"
    return re.escape(dialect.separator).join([*cells[:-1], last])


def _build_cell_pattern(separator: str, excluded: str = "") -> str:
    if len(separator) > 1:
        return rf"(?:(?!{separator})[^\n{excluded}])*+"
    return rf"[^{re.escape(separator)}\n{excluded}]*+"
