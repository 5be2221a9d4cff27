"""Reads tables of events into arrays, preserving file order and duplicates."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from rbm_tf.data.interactions import pack_pair_keys
from rbm_tf.errors import InputError
from rbm_tf.readers import cells, query, reshaping
from rbm_tf.readers.ambiguities import TableChecks, check_id_columns
from rbm_tf.readers.columns import COUNT_NAMES
from rbm_tf.readers.context import ReadContext
from rbm_tf.readers.ids import encode_ids
from rbm_tf.readers.roles import find_roles
from rbm_tf.readers.rows import Scanner
from rbm_tf.readers.tables import NoRowsError, Sources, Table, build_empty_error, scan_tables
from rbm_tf.readers.times import build_time_parser, infer_time_unit

_TEXT_ROLES = ("user", "item", "event")
_MAX_EXAMPLES = 3  # values shown per role in the summary


@dataclass(frozen=True, eq=False)
class Events:
    """The valid rows of a source, before their values have a meaning."""

    label: str
    table: Table  # the first table; closed, so only its header and head are usable
    roles: dict[str, int]
    names: dict[str, np.ndarray]  # the distinct users, items and event types
    columns: dict[str, np.ndarray]  # by role: numbers, or indices into `names`
    scanner: Scanner

    def __len__(self) -> int:
        return len(self.columns["user"])

    @property
    def value_name(self) -> str:
        """The name of the rating column, or "" if there is none."""
        return self.table.get_header(self.roles["rating"]) if "rating" in self.roles else ""

    def get_repeat_fraction(self) -> float:
        """Returns the fraction of the rows that repeat a user-item pair."""
        pair_keys = pack_pair_keys(self.columns["user"], self.columns["item"])
        return np.count_nonzero(np.diff(np.sort(pair_keys)) == 0) / len(self)


def scan_event_tables(
    sources: Sources, context: ReadContext, scanner: Scanner, visit: Callable[[Table], None]
) -> None:
    """Passes `sources` to `visit` with one event in each row, as `context` reshapes and queries.

    `scanner` counts the invalid rows that `--query` cannot see.
    """
    schema, shards = context.schema, list[tuple[Table, pa.Table]]()

    def reshape_table(table: Table) -> None:
        context.match_layout(table.names)
        schema.filled_columns = schema.filled_columns or reshaping.find_filled_columns(table)
        table = reshaping.fill_grouped_rows(table, schema.filled_columns)
        if not context.options.query:
            return visit(reshaping.expand_nested_columns(table, context.role_spec))
        query.check_query(context.options.query)  # after `match_layout`, which may set a stored one
        names = query.get_query_names(table)
        parsers = {f"f{i}": cells.ColumnParser(f"c{i}", f"c{i}") for i in range(len(names))}
        shards.append((table, scanner.read_rows(table, parsers).rename_columns(names)))

    count_roles = context.role_spec.count_named_roles
    scan_tables(sources, count_roles, context.options.encoding, reshape_table)
    if shards and (select := context.options.query):
        source, rows = shards[0][0], [rows for _, rows in shards]
        with query.run_query(select, source, rows, schema.query_types) as table:
            table.get_first_row()  # raises if there is none
            visit(reshaping.expand_nested_columns(table, context.role_spec))


def read_events(sources: Sources, context: ReadContext) -> Events:
    """Reads `sources` under `context`."""
    scanner = Scanner(context.options.skip_bad_rows, None if context.purpose == "pairs" else "user")
    chunks: dict[str, list[Future[pa.Array]]] = defaultdict(list)
    scanned: list[tuple[Table, dict[str, int]]] = []
    names: dict[str, np.ndarray] = {}
    columns: dict[str, np.ndarray] = {}

    def scan_table(table: Table) -> None:
        scanned.append((table, roles := find_roles(table, context)))
        check_id_columns(table, roles, context)
        if context.purpose != "pairs":
            TableChecks(table, roles, context).raise_first_ambiguity()
        for batch in scanner.scan_rows(table, _build_parsers(table, roles, context)):
            for role, column in zip(batch.schema.names, batch.columns, strict=True):
                convert = column.dictionary_encode if role in _TEXT_ROLES else column.to_numpy
                chunks[role].append(pool.submit(convert))

    def join_chunks(role: str) -> None:
        arrays = [future.result() for future in chunks.pop(role)]
        if role in _TEXT_ROLES:
            names[role], columns[role] = encode_ids(arrays)
        else:
            columns[role] = np.concatenate(arrays)

    with ThreadPoolExecutor() as pool:  # Arrow and NumPy release the GIL
        scan_event_tables(sources, context, scanner, scan_table)
        table, roles = scanned[0]
        label = table.label + f" and {len(scanned) - 1} more" * (len(scanned) > 1)
        if any(other_roles.keys() != roles.keys() for _, other_roles in scanned):
            raise InputError(f"{label}: the shards differ in their columns. Pass --columns.")
        if not any(len(future.result()) for future in chunks["user"]):
            raise _diagnose_empty(label, scanner)
        list(pool.map(join_chunks, roles))
    pa.default_memory_pool().release_unused()
    return Events(label, table, roles, names, columns, scanner)


def describe_events(events: Events, context: ReadContext) -> str:
    """Describes the schema of `context`. Values of `events` let the user see swapped roles."""
    table, schema, entries = events.table, context.schema, []
    formats = {"rating": schema.decimal and f"decimal {schema.decimal}", "time": schema.date_order}
    formats["time"] = formats["time"] or (schema.time_unit if schema.time_unit != "epoch" else None)
    for role, column in events.roles.items():
        examples = [cell[:30] for cell in dict.fromkeys(table.get_sample(column))][:_MAX_EXAMPLES]
        suffix = f" as {formats[role]}" if formats.get(role) else ""
        entries.append(f"{role} = {table.get_label(column)}{suffix} ({', '.join(examples)})")
    unused = [i for i in table.find_unassigned(events.roles) if table.get_header(i)]
    labels = ", ".join(map(table.get_label, unused[:6])) + ", ..." * (len(unused) > 6)
    remarks = f"; also there: {labels}" * bool(unused)
    if schema.filled_columns:
        key, *filled = schema.filled_columns
        remarks += f'; filled from the first row with the same "{key}": {", ".join(filled[:6])}'
    return f"Read {events.label} as {table.kind}: {', '.join(entries)}{remarks}."


def _build_parsers(
    table: Table, roles: dict[str, int], context: ReadContext
) -> dict[str, cells.ColumnParser]:
    options, schema, parsers = context.options, context.schema, {}
    for role in filter(roles.__contains__, _TEXT_ROLES):
        missing_ids = [options.overrides.get("guest_id", "")] if role == "user" else []
        use_null_tokens = role in schema.null_token_roles
        parsers[role] = cells.build_id_parser(roles[role], use_null_tokens, missing_ids)
    if "event" in roles:
        parsers["event"] = replace(parsers["event"], hint=" --columns event= ignores the types.")
    if (column := roles.get("rating")) is not None:
        name = table.get_header(column)
        is_count = name in COUNT_NAMES and options.expected_feedback != "ratings"
        if is_count or options.feedback == "counts" or "event" in roles:
            parsers["rating"] = cells.build_count_parser(table, column, context, "event" in roles)
        else:
            parsers["rating"] = cells.build_rating_parser(table, column, context)
    if (column := roles.get("time")) is not None:
        unit, stored_unit = infer_time_unit(table, column), schema.time_unit
        # Calendar formats cannot be confused with each other, but a counter passes for any of them.
        if stored_unit and (unit == "counter") != (stored_unit == "counter"):
            if context.purpose == "append" and "epoch" in (unit, stored_unit):
                raise InputError(
                    f"{table.label}: the times in {table.get_label(column)} are in another unit "
                    f"({unit}) than the model's ({stored_unit}). Export them as before."
                )
            unit = unit if "epoch" in (unit, stored_unit) else stored_unit
        schema.time_unit = stored_unit or unit
        parsers["time"] = build_time_parser(table, column, unit, context)
    return parsers


def _diagnose_empty(label: str, scanner: Scanner) -> InputError:
    if scanner.skipped_row_count:
        cause = f"every row is bad, as in {scanner.first_skipped}"
        return InputError(f"{label}: {cause}. Check the export that made it.")
    if scanner.absent_row_count:
        return NoRowsError(
            f"{label}: no row has a user. Name the column with --columns user=COLUMN."
        )
    return build_empty_error(label)
