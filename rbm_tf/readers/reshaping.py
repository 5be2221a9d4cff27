"""Reshapes a table into one row for each event: fills grouped rows, and expands nested values."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from rbm_tf.readers.columns import RoleSpec, is_outcome_name
from rbm_tf.readers.tables import Table, to_json_pointer

_MAX_KEY_POSITION = 5  # a group's key is among the first columns
_MIN_CONTINUATION_COUNT, _MIN_FILLED_FRACTION = 3, 0.9
_MAX_EXPANSION_COUNT = 16
_ARRAY = re.compile(r"""\[([^\]]*|\s*[\[{"'].*)\]""", re.S)  # but not "[A1] Desk [oak]"
_OBJECT = re.compile(r"\{.*\}", re.S)


def find_filled_columns(table: Table) -> list[str]:
    """Returns a key of `table`, and the columns that only the first row with each key fills."""
    for key in range(min(len(table.names), _MAX_KEY_POSITION)):
        continued = [row for above, row in pairwise(table.head) if row[key] == above[key]]
        if len(continued) < _MIN_CONTINUATION_COUNT or not all(row[key] for row in table.head):
            continue
        min_count = _MIN_FILLED_FRACTION * (len(table.head) - len(continued))
        empty = [i for i in range(len(table.names)) if not any(row[i] for row in continued)]
        if filled := [i for i in empty if len(table.get_sample(i)) >= min_count]:
            return [table.names[i] for i in (key, *filled)]
    return []


def fill_grouped_rows(table: Table, filled_columns: list[str]) -> Table:
    """Copies the `filled_columns` of `table` to the following rows that have the same key."""
    if not filled_columns or filled_columns[0] not in table.names:
        return table
    key = f"c{table.names.index(filled_columns[0])}"
    fill = f"if({key} IS NULL, {{0}}, last_value({{0}} IGNORE NULLS) OVER rows_above)"
    cells = [
        (fill if name in filled_columns[1:] else "{0}").format(f"c{i}")
        for i, name in enumerate(table.names)
    ]
    window = f"WINDOW rows_above AS (PARTITION BY {key} ORDER BY source_row) ORDER BY source_row"
    return table.select_cells(cells, table.header, window)


def get_nested_kind(table: Table, column: int) -> str | None:
    """Returns "object" or "array" if most cells of `column` in `table` hold one."""
    if table.get_match_fraction(column, _OBJECT) > 0.5:
        has_keys = any(":" in cell for cell in table.get_sample(column))  # a braced GUID has none
        return "object" if has_keys else None
    return "array" if table.get_match_fraction(column, _ARRAY) > 0.5 else None


def get_key_paths(table: Table, column: int) -> list[str]:
    """Returns the paths, such as `name.key.key`, of the JSON values in `column` of `table`."""

    def iter_paths(path: str, value: object) -> Iterator[str]:
        for element in value if isinstance(value, list) else [value]:
            for key, child in element.items() if isinstance(element, dict) else ():
                yield from [*iter_paths(f"{path}.{key}", child)] or [f"{path}.{key}"]

    paths: dict[str, None] = {}
    for cell in table.get_sample(column):
        with suppress(ValueError):
            paths |= dict.fromkeys(iter_paths(table.names[column], json.loads(cell)))
    return list(paths)


def expand_nested_columns(table: Table, spec: RoleSpec) -> Table:
    """Expands the objects and arrays of `table` that hold the roles of `spec`.

    An object becomes one column `name.key` for each key, and an array one row for each element.
    """
    paths = [*spec.overrides.values(), *spec.stored_roles.values()]
    for _ in range(_MAX_EXPANSION_COUNT):
        if (column := _find_nested_column(table, spec, paths)) is None:
            break
        if get_nested_kind(table, column) == "array":
            table = _expand_array(table, column)
        else:
            table = _expand_object(table, column, paths)
    return table


def _find_nested_column(table: Table, spec: RoleSpec, paths: Iterable[str]) -> int | None:
    names, roles = table.names, spec.match_columns(table.header or [], table.nested_names)
    missing_roles = spec.names.keys() - roles.keys() - spec.overrides.keys()
    for column, name in enumerate(table.header or []):
        if not (kind := get_nested_kind(table, column)):
            continue
        if any(path.startswith(f"{name}.") and path not in names for path in paths):
            return column
        key_paths = get_key_paths(table, column)
        own_roles = {role for role in spec.required if roles.get(role) == column}
        is_item = "item" in own_roles or (
            len(names) == 2 and "item" in missing_roles & {*spec.required}
        )
        if kind == "array" and not key_paths and is_item:
            return column
        nested_roles = spec.match_columns(key_paths, key_paths).keys() - spec.overrides.keys()
        nested_roles &= missing_roles | own_roles
        # An array multiplies the events, so only one that holds an id is expanded.
        if kind == "array" and nested_roles.isdisjoint(spec.required):
            continue
        is_checked = name not in spec.overrides.values() and any(map(is_outcome_name, key_paths))
        if nested_roles or (is_checked and spec.required):
            return column
    return None


def _expand_array(table: Table, column: int) -> Table:
    cell, cells = f"c{column}", [f"c{i}" for i in range(len(table.names))]
    elements = f"try_cast({cell} AS VARCHAR[])"
    if get_key_paths(table, column):
        elements = f"if(json_valid({cell}), json_extract_string({cell}, '$[*]'), NULL)"
    # A row without an array has no event, but an invalid row must stay to be reported.
    is_absent = f"{cell} IS NULL AND bad_format IS NULL"
    cells[column] = f"unnest(if({is_absent}, [], coalesce({elements}, [{cell}])))"
    table = replace(table, array_column=table.array_column or table.names[column])
    return table.select_cells(cells, table.header)


def _expand_object(table: Table, column: int, paths: Iterable[str]) -> Table:
    prefix, cell = f"{table.names[column]}.", f"c{column}"
    paths = get_key_paths(table, column) or [path for path in paths if path.startswith(prefix)]
    keys = list(dict.fromkeys(path.removeprefix(prefix).split(".")[0] for path in paths))
    cells, names = [f"c{i}" for i in range(len(table.names))], [*table.names]
    cells[column : column + 1] = [
        f"nullif(trim(json_extract_string(if(json_valid({cell}), {cell}, NULL), {pointer})), '')"
        for pointer in map(to_json_pointer, keys)
    ]
    names[column : column + 1] = children = [prefix + key for key in keys]
    return replace(table.select_cells(cells, names), nested_names=table.nested_names | {*children})
