"""Opens any file or data frame as an ordered table of text cells that DuckDB can query."""

import gzip
import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb
import pyarrow as pa

from rbm_tf.errors import InputError
from rbm_tf.readers import quotes, text
from rbm_tf.readers.files import File, parse_partitions
from rbm_tf.readers.frames import convert_frame
from rbm_tf.readers.text import RoleCounter

type Sources = Sequence[object]  # `File`s, or duck-typed data frames and sparse matrices
type Connection = duckdb.DuckDBPyConnection

_SNIFF_LINE_COUNT = 200  # lines used to detect a text file's dialect
_SAMPLE_SIZE = 1000  # rows used to infer a column's role and format
PARQUET_MAGIC = b"PAR1"
_CELLS = r"COLUMNS('^c\d+$')"
_WITH_CELLS = "WITH cells AS NOT MATERIALIZED ({}) {}"
_DUCKDB_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "pandas_analyze_sample": 0,  # object columns stay text, whatever their first values are
}
# The buffer lets every thread parse ahead of the batch that Python is reading. DuckDB would
# rewrite a long IN list as a join, which loses the order of the rows.
_DUCKDB_SETTINGS = """
    SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET python_enable_replacements = false;
    SET streaming_buffer_size = '64MB'; SET disabled_optimizers = 'in_clause'"""


@dataclass(frozen=True)
class Table:
    """`sql` selects the cells `c0`, `c1`... (NULL if empty) and a nullable `bad_format`."""

    label: str
    kind: str  # the file format, shown in the summary note
    header: list[str] | None
    db: Connection
    sql: str
    iter_lines: Callable[[], Iterator[int]] | None = None  # one line number per source row
    line: int | None = None  # the line on which the table starts
    is_ragged: bool = False
    is_reshaped: bool = False  # if so, `sql` also selects the index `source_row`
    nested_names: frozenset[str] = frozenset()  # of the columns that come from objects
    array_column: str | None = None  # the first that was expanded into rows

    @cached_property
    def head(self) -> list[tuple[str | None, ...]]:
        """The first `_SAMPLE_SIZE` rows."""
        return self.fetch_rows(f"SELECT {_CELLS} FROM cells LIMIT {_SAMPLE_SIZE}")

    @cached_property
    def names(self) -> list[str]:
        """The header or, without one, the positions from 1."""
        return self.header or [str(i + 1) for i in range(len(self.get_first_row()))]

    @property
    def location(self) -> str:
        """The label and the line on which the table starts, for messages."""
        return f"{self.label}, line {self.line}" if self.line else self.label

    def get_sample(self, column: int) -> list[str]:
        """Returns the non-empty cells of `column` in `head`."""
        return [cell for row in self.head if (cell := row[column])]

    def get_match_fraction(self, column: int, pattern: re.Pattern[str]) -> float:
        """Returns the fraction of the sample of `column` that matches `pattern`, or 0 if empty."""
        cells = self.get_sample(column)
        return len([*filter(pattern.fullmatch, cells)]) / max(len(cells), 1)

    def query(self, select: str) -> duckdb.DuckDBPyRelation:
        """Returns the lazy result of `select`, which reads `FROM cells`."""
        return self.db.sql(_WITH_CELLS.format(self.sql, select))

    def fetch_rows(self, select: str) -> list[tuple[Any, ...]]:
        """Returns the rows of `select`. Unlike `query`, this binds the columns only once."""
        return self.db.execute(_WITH_CELLS.format(self.sql, select)).fetchall()

    def fetch_value(self, select: str) -> Any:
        """Returns the first cell of the result of `select`."""
        return self.fetch_rows(select)[0][0]

    def select_cells(self, cells: list[str], header: list[str] | None, suffix: str = "") -> Table:
        """Returns the table of the SQL expressions `cells`, with `header` and SQL `suffix`."""
        source = self.sql
        if not self.is_reshaped:
            source = f"SELECT *, row_number() OVER () - 1 AS source_row FROM ({source})"
        sql = f"SELECT {_format_cells(cells)}, bad_format, source_row FROM ({source}) {suffix}"
        return replace(self, header=header, sql=sql, is_reshaped=True)

    def locate_row(self, row: int) -> str:
        """Returns the label and the line or row number of source row `row`, for messages."""
        if self.iter_lines:
            return f"{self.label}, line {next(islice(self.iter_lines(), row, None))}"
        return f"{self.label}, row {row + 1}"

    def get_first_row(self) -> list[str]:
        if not self.head:
            raise build_empty_error(self.label)
        return [cell or "" for cell in self.head[0]]

    def find_unassigned(self, roles: dict[str, int]) -> list[int]:
        """Returns the columns that have none of the `roles`."""
        return [column for column in range(len(self.names)) if column not in roles.values()]

    def get_label(self, column: int) -> str:
        """Returns the quoted name or the position of `column`, for messages."""
        return f'"{self.header[column]}"' if self.header else f"column {column + 1}"

    def get_header(self, column: int) -> str:
        """Returns the name of `column`, or "" if there is no header."""
        return self.header[column] if self.header else ""


class NoRowsError(InputError):
    """A table is empty. This is tolerated only if another shard has rows."""


def scan_tables[T](
    sources: Sources, count_roles: RoleCounter, encoding: str | None, visit: Callable[[Table], T]
) -> list[T]:
    """Returns the results of `visit` for the non-empty `sources`, which are open only meanwhile.

    Text is decoded as `encoding`, and `count_roles` identifies its header.
    """
    results, empty_errors = [], []
    for source in sources:
        label = str(source) if isinstance(source, File) else f"the {type(source).__name__}"
        try:
            with open_database(label) as (db, copy):
                if isinstance(source, File):
                    # DuckDB could interpret the name as a glob or a URL, so it reads a copy.
                    table = _open_file(db, source, copy, count_roles, encoding)
                    table = _add_partition_columns(table, parse_partitions(source))
                else:
                    db.register("source", convert_frame(label, source))
                    table = open_typed_source(db, label, "a table")
                table.get_first_row()  # raises if there is none
                results.append(visit(table))
        except NoRowsError as error:
            empty_errors.append(error)
    if not results:
        raise empty_errors[0]
    return results


def read_bytes(file: File) -> bytes:
    """Returns the bytes of `file`, decompressed if it is gzipped."""
    try:
        raw = file.read_bytes()
        return gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file}: cannot be read ({error}). Export it again.") from error


@contextmanager
def open_database(label: str) -> Iterator[tuple[Connection, Path]]:
    """Yields an in-memory database and a temporary path. Its errors cite the source `label`."""
    with (
        tempfile.TemporaryDirectory(prefix="rbm-tf-") as temp_dir,
        duckdb.connect(config=_DUCKDB_CONFIG | {"temp_directory": f"{temp_dir}/spill"}) as db,
    ):
        db.execute(_DUCKDB_SETTINGS)
        try:
            yield db, Path(temp_dir, "table")
        except (duckdb.Error, pa.ArrowException) as error:
            cause = str(error).partition("\n")[0].replace(str(Path(temp_dir, "table")), label)
            if "Maximum line size" in str(error):
                cause = f"a row is longer than {text.MAX_LINE_BYTES:,} bytes"
            raise InputError(f"{label}: cannot be read ({cause}). Export it again.") from error


def _add_partition_columns(table: Table, partitions: dict[str, str]) -> Table:
    """Adds the columns encoded in directory names, such as `day=2024-01-31`."""
    if not table.header or not (names := [name for name in partitions if name not in table.header]):
        return table
    cells = [f"c{i}" for i in range(len(table.header))]
    cells += [quote_text(unquote(partitions[name])) for name in names]
    return table.select_cells(cells, table.header + names)


def _open_file(
    db: Connection, file: File, copy: Path, count_roles: RoleCounter, encoding: str | None
) -> Table:
    label, raw = str(file), read_bytes(file)
    if raw.startswith(PARQUET_MAGIC):
        copy.write_bytes(raw)
        db.read_parquet(str(copy)).create_view("source")
        return open_typed_source(db, label, "Parquet")
    encoding = text.write_utf8(label, raw, encoding, copy).replace("_", "-").upper()
    del raw
    with copy.open(encoding="utf-8") as stream:
        head = list(islice(stream, _SNIFF_LINE_COUNT))
    head_text = "".join(head).strip(" \t\n,;|")
    if not head_text:
        raise build_empty_error(label)
    if re.match(r"\[\s*{|{\s*\n", head_text):
        raise InputError(f"{label}, line 1: JSON, not JSON Lines. Write one object on each line.")
    if any(re.match(r'\s*{\s*".*":', line) for line in head[:10]):
        return _open_json_lines(db, label, encoding, copy, head)
    return _open_delimited(db, label, encoding, copy, head, count_roles)


def _open_delimited(
    db: Connection, label: str, encoding: str, path: Path, head: list[str], count_roles: RoleCounter
) -> Table:
    dialect = text.sniff_dialect(label, head, count_roles)
    has_multiline_cells = quotes.normalize_quotes(path, dialect, head)

    def iter_lines() -> Iterator[int]:
        with path.open(encoding="utf-8") as file:
            for line, _ in text.iter_records(file, dialect.separator):
                yield dialect.skip_count + line

    # Overflow columns detect rows with too many cells.
    count = dialect.column_count
    names = [f"c{column}" for column in range(count + 3)]
    cells, overflow = ", ".join(names[:count]), ", ".join(names[count:])
    first, second = map(quote_text, [*(dialect.header or []), "", ""][:2])
    rows = f"""
        SELECT *, NULL AS bad_format FROM read_csv(
            {quote_text(str(path))}, sep = '{dialect.separator}', header = false,
            columns = {dict.fromkeys(names, "VARCHAR")}, auto_detect = false, quote = '"',
            escape = '"', new_line = '\\n', null_padding = true, strict_mode = false,
            parallel = {not has_multiline_cells}, max_line_size = {text.MAX_LINE_BYTES})"""
    sql = f"""
        SELECT {cells}, CASE
            WHEN coalesce({overflow}) IS NOT NULL THEN 'the row has more than {count} cells'
            WHEN c0 = {first} AND c1 = {second} THEN 'the header is repeated' END AS bad_format
        FROM ({_trim_cells(rows)}) WHERE coalesce({cells}, {overflow}) IS NOT NULL"""
    kind = f"{encoding} text split at {text.SEPARATORS[dialect.separator]}"
    kind += f", from line {dialect.line}" * (dialect.line > 1)
    return Table(label, kind, dialect.header, db, sql, iter_lines, dialect.line, dialect.is_ragged)


def _open_json_lines(
    db: Connection, label: str, encoding: str, path: Path, head: list[str]
) -> Table:
    keys: dict[str, object] = {}
    for line in head:
        with suppress(ValueError, TypeError):  # the query reports such a line
            keys |= json.loads(line)
    if not keys:
        raise InputError(f"{label}, line 1: not a JSON object. Write one object on each line.")

    def iter_lines() -> Iterator[int]:
        with path.open(encoding="utf-8") as file:
            yield from (number for number, line in enumerate(file, 1) if line.strip(" \t\n"))

    sql = f"""
        SELECT {_format_cells(f"cell[{i + 1}]" for i in range(len(keys)))},
            CASE WHEN cell IS NULL THEN 'the line is not valid JSON' END AS bad_format
        FROM (
            SELECT json_extract_string(json, [{", ".join(map(to_json_pointer, keys))}]) AS cell
            FROM read_ndjson_objects({quote_text(str(path))}, ignore_errors = true))"""
    return Table(label, f"{encoding} JSON Lines", list(keys), db, _trim_cells(sql), iter_lines, 1)


def open_typed_source(db: Connection, label: str, kind: str) -> Table:
    """Returns the relation `source` of `db` as text cells, with `label` and `kind`."""
    source, cells = db.table("source"), []
    for position, dtype in enumerate(source.types, 1):
        if dtype.id in ("float", "double", "decimal"):
            # Whole numbers lose their ".0": one missing id turns integers into floats.
            cells.append(rf"regexp_replace(#{position}::VARCHAR, '\.0+$|^-?nan$', '')")
        elif dtype.id == "blob":
            cells.append(f"coalesce(try(decode(#{position})), hex(#{position}))")
        elif re.search("STRUCT|MAP|JSON", str(dtype)):
            cells.append(f"to_json(#{position}) ->> '$'")
        else:
            cells.append(f"#{position}::VARCHAR")
    is_unnamed = source.columns == [str(i) for i in range(len(cells))]
    sql = _trim_cells(f"SELECT {_format_cells(cells)}, NULL::VARCHAR AS bad_format FROM source")
    return Table(label, kind, None if is_unnamed else source.columns, db, sql)


def quote_text(value: str) -> str:
    """Returns `value` as an SQL literal. All of a user's text enters SQL through this function."""
    return "'" + value.replace("'", "''") + "'"


def to_json_pointer(key: str) -> str:
    """Returns an SQL literal that selects `key` from a JSON object."""
    return quote_text("/" + key.replace("~", "~0").replace("/", "~1"))


def _trim_cells(select: str) -> str:
    """Returns `select` with its cells trimmed, and NULL if empty. `bad_format` is unchanged."""
    # trim(x) strips all spaces but not tabs, and trim(x, characters) is ten times slower.
    trimmed = f"trim(if(contains({_CELLS}, '\t'), trim({_CELLS}, ' \t'), {_CELLS}))"
    # nullif repeats its argument, so a subquery halves the expressions that DuckDB has to plan.
    return f"""
        SELECT nullif({_CELLS}, ''), bad_format
        FROM (SELECT {trimmed}, bad_format FROM ({select}))"""


def _format_cells(expressions: Iterable[str]) -> str:
    return ", ".join(f"{expression} AS c{i}" for i, expression in enumerate(expressions))


def build_empty_error(label: str) -> InputError:
    """Returns the error for the empty table `label`."""
    return NoRowsError(f"{label}: there are no rows. Check the export that made it.")
