"""Writes results as CSV or Parquet."""

import os
import uuid
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from rbm_tf.errors import InputError

_FORMULA_PATTERN = r"^[\t\r]|^\s*[-=+@]"
_NUMBER_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_MIN_ROW_GROUP_SIZE = 200_000  # small row groups make Parquet large and slow


def write_table(path: str | os.PathLike[str], chunks: Iterable[dict[str, np.ndarray]]) -> int:
    """Writes `chunks` of columns to `path` atomically. Returns the count of escaped CSV cells."""
    path = Path(path)
    write = {".csv": _write_csv, ".parquet": _write_parquet}.get(path.suffix.lower())
    if write is None or path.is_dir():
        raise InputError(f"{path}: unsupported output. Name a .csv or a .parquet file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with pa.OSFile(str(temporary_path), "wb") as file:
            tables = _iter_row_groups(chunks)
            first_table = next(tables, pa.table({}))
            escaped_count = write(file, first_table.schema, chain([first_table], tables))
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    return escaped_count


def _iter_row_groups(chunks: Iterable[dict[str, np.ndarray]]) -> Iterator[pa.Table]:
    buffer, row_count = [], 0
    for chunk in chunks:
        columns = {
            name: pa.array(column, pa.string() if column.dtype.kind in "OSU" else None)
            for name, column in chunk.items()
        }
        buffer.append(pa.table(columns))
        row_count += len(buffer[-1])
        if row_count >= _MIN_ROW_GROUP_SIZE:
            yield pa.concat_tables(buffer)
            buffer, row_count = [], 0
    if buffer:
        yield pa.concat_tables(buffer)


def _write_parquet(file: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> int:
    with parquet.ParquetWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(table)
    return 0


def _write_csv(file: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> int:
    escaped_count = 0
    for index, table in enumerate(tables):
        escaped = [_escape_formulas(column) for column in table.columns]
        escaped_count += sum(count for _, count in escaped)
        # Arrow quotes either all text cells or none.
        needs_quotes = any(_has_match(column, r'[",\r\n]') for column in table.columns)
        style = "needed" if needs_quotes else "none"
        options = csv.WriteOptions(
            include_header=index == 0, quoting_style=style, quoting_header="none"
        )
        csv.write_csv(pa.table([column for column, _ in escaped], schema=schema), file, options)
    return escaped_count


def _has_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return column.type == pa.string() and pc.any(pc.match_substring_regex(column, pattern)).as_py()


def _escape_formulas(column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    """Prefixes an apostrophe to cells that a spreadsheet would evaluate, and counts them."""
    if not _has_match(column, _FORMULA_PATTERN):
        return column, 0
    is_number = pc.match_substring_regex(column, _NUMBER_PATTERN)
    is_formula = pc.and_not(pc.match_substring_regex(column, _FORMULA_PATTERN), is_number)
    escaped = pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)
    return escaped, pc.sum(is_formula).as_py()
