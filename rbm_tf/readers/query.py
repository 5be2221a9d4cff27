"""`--query`: runs one SELECT over a source's rows, without access to files or the network."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import duckdb
import pyarrow as pa

from rbm_tf.errors import InputError
from rbm_tf.readers.columns import is_id_name
from rbm_tf.readers.tables import Connection, Table, open_database, open_typed_source, quote_text

# A column gets the first type whose pattern all its cells match. An id must survive unchanged, so
# a number has no leading zero and at most 15 digits before its point.
_TYPE_PATTERNS = {
    "DOUBLE": r"-?(0|[1-9]\d{0,14})(\.\d+)?(e[-+]?\d+)?",
    "BOOLEAN": "(?i)true|false",
    "TIMESTAMPTZ": r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[-+][\d:]+)?)?",
    "JSON": r"(?s)[\[{].*",
    "VARCHAR[]": r"(?s)\[.*\]",
}
_PLAIN_NAME = re.compile(r"[a-z]+_\w+|status|column\d+", re.I)  # needs no quotes


def check_query(query: str) -> None:
    """Raises unless `query` is one SELECT statement."""
    try:
        statements = duckdb.extract_statements(query)
    except duckdb.Error as error:
        raise _build_query_error(error) from None
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise InputError("--query must be one SELECT statement, as in SELECT * FROM data.")


@contextmanager
def run_query(
    query: str, source: Table, shards: Sequence[pa.Table], types: dict[str, str]
) -> Iterator[Table]:
    """Yields the result of `query` over the text cells `shards`, which come from `source`.

    `query` must have passed `check_query`. `types` has the columns' SQL types or JSON structures
    by name, and gains those that it lacks.
    """
    with open_database(source.label) as (db, _):
        db.register("cells", rows := pa.concat_tables(shards, promote_options="default"))
        columns = [_build_typed_column(db, name, types) for name in rows.column_names]
        db.execute(f"CREATE TABLE data AS SELECT {', '.join(columns)} FROM cells")
        db.unregister("cells")
        db.execute("SET enable_external_access = false; SET lock_configuration = true")
        try:
            db.sql(query).to_table("source")
        except duckdb.Error as error:
            raise _build_query_error(error, rows.column_names) from None
        table = open_typed_source(db, f"{source.label} after the query", "a table")
        is_unnamed = all(re.fullmatch(r"column\d+", name) for name in table.names)
        yield replace(table, header=None) if is_unnamed else table


def get_query_names(table: Table) -> list[str]:
    """Returns the distinct names that the columns of `table` have in a query."""
    names = [name.casefold() for name in table.header or [""] * len(table.names)]
    return [
        table.names[i] if name and names.index(name) == i else f"column{i + 1}"
        for i, name in enumerate(names)
    ]


def format_column(table: Table, column: int) -> str:
    """Returns how a query refers to `column` of `table`."""
    name = get_query_names(table)[column]
    parts = name.split(".") if name in table.nested_names else [name]
    return ".".join(part if _PLAIN_NAME.fullmatch(part) else quote_name(part) for part in parts)


def compose_query(previous_query: str | None, select: str = "*", suffix: str = "") -> str:
    """Returns a query that applies `select` and `suffix` after `previous_query`."""
    source = f"({previous_query.strip('; ')})" if previous_query else "data"
    return f"SELECT {select} FROM {source} {suffix}".strip()


def format_query_flag(previous_query: str | None, select: str = "*", suffix: str = "") -> str:
    """Returns a shell-quoted flag that applies `select` and `suffix` after `previous_query`."""
    return f"--query {quote_argument(compose_query(previous_query, select, suffix))}"


def quote_argument(text: str) -> str:
    """Quotes `text` for a shell. Where double quotes are safe, they are easier to read."""
    return shlex.quote(text) if re.search(r"[$`\\!]", text) else f'"{text.replace('"', '\\"')}"'


def _build_typed_column(db: Connection, name: str, types: dict[str, str]) -> str:
    """A stored type holds for a later file, unless one of its cells does not fit."""
    column, stored = quote_name(name), types.get(name, "")
    is_structure = stored.startswith(("{", "["))
    candidates = ["JSON" if is_structure else stored] if stored else [*_TYPE_PATTERNS]
    for sql_type in candidates:
        if sql_type not in _TYPE_PATTERNS or (sql_type == "DOUBLE" and is_id_name(name)):
            continue
        fits = f"regexp_full_match({column}, '{_TYPE_PATTERNS[sql_type]}')"
        fits += f" AND try_cast({column} AS {sql_type}) IS NOT NULL"
        if db.sql(f"FROM cells WHERE {column} IS NOT NULL AND NOT ({fits}) LIMIT 1").fetchall():
            continue
        if sql_type != "JSON":
            types[name] = sql_type
            return f"{column}::{sql_type} AS {column}"
        if not is_structure:
            select = f"SELECT json_group_structure({column}::JSON) FROM cells"
            types[name] = db.sql(select).fetchall()[0][0]
        return f"json_transform({column}, {quote_text(types[name])}) AS {column}"
    types[name] = "VARCHAR"
    return column


def quote_name(name: str) -> str:
    """Returns `name` as an SQL identifier."""
    return f'"{name.replace('"', '""')}"'


def _build_query_error(error: duckdb.Error, column_names: Sequence[str] = ()) -> InputError:
    cause = str(error).partition("\n")[0].rstrip(".!")
    if isinstance(error, duckdb.PermissionException):
        cause = "it may read only the table data, and no file or URL"
    names = f" The table data has the columns {', '.join(column_names[:30])}." * bool(column_names)
    return InputError(f"--query failed: {cause}.{names}")
