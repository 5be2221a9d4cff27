"""Reads a table of recommendations: user, item and an optional rank or score."""

from dataclasses import replace
from os import PathLike

import numpy as np
import pyarrow as pa

from rbm_tf.data.catalog import Catalog
from rbm_tf.data.interactions import Interactions, pack_pair_keys
from rbm_tf.data.options import ReadOptions
from rbm_tf.errors import InputError
from rbm_tf.readers import cells, files
from rbm_tf.readers.ambiguities import check_id_columns
from rbm_tf.readers.columns import RoleSpec, build_events_spec
from rbm_tf.readers.context import ReadContext
from rbm_tf.readers.ids import encode_ids
from rbm_tf.readers.reshaping import expand_nested_columns
from rbm_tf.readers.roles import is_measure
from rbm_tf.readers.rows import Scanner
from rbm_tf.readers.tables import Table, build_empty_error, scan_tables

_ID_ROLES = ("user", "item")
_ORDER_ALIASES = {
    "rank": "rank ranking position pos slot place order itemrank recrank distance",
    "score": "score prediction predictedrating probability relevance rating similarity est",
}


def read_lists(source: object, options: ReadOptions) -> Interactions:
    """Reads users' distinct items from `source` with `options`, by rank, score or file order."""
    scanner, default_spec = Scanner(options.skip_bad_rows), _build_spec(None)

    def read_table(table: Table) -> pa.Table:
        table = expand_nested_columns(table, default_spec)
        try:
            roles = default_spec.resolve_roles(table)
        except InputError:  # --columns describes the events, but this table may share their header
            roles = _build_spec(options.columns).resolve_roles(table)
        check_id_columns(table, roles, ReadContext(ReadOptions(), "pairs"))
        parsers = {role: cells.build_id_parser(roles[role]) for role in _ID_ROLES}
        if order_role := next((role for role in _ORDER_ALIASES if role in roles), None):
            cell = f"c{roles[order_role]}"
            rules = {"value IS NULL OR isnan(value)": "is not a number"}
            number = f"try_cast(replace({cell}, ',', '.') AS DOUBLE)"
            parsers[order_role] = cells.ColumnParser(cell, number, rules)
        for column in [] if order_role else table.find_unassigned(roles):
            if table.get_header(column) and is_measure(table, roles, column):
                raise InputError(
                    f"{table.label}: {table.get_label(column)} may order the lists. Name it "
                    '"score" (highest first) or "rank" (lowest first), or remove it.'
                )
        rows = scanner.read_rows(table, parsers)
        key = rows[order_role].to_numpy() if order_role else np.zeros(len(rows))
        # Without a header, only fractional values distinguish a score from a rank.
        is_score = order_role == "score" or (not table.header and (key % 1).any())
        return rows.select(_ID_ROLES).append_column("key", pa.array(-key if is_score else key))

    is_path = isinstance(source, str | PathLike)
    sources = files.find_ratings(source)[0] if isinstance(source, str | PathLike) else [source]
    shards = scan_tables(sources, default_spec.count_named_roles, options.encoding, read_table)
    if not len(lists := pa.concat_tables(shards)):
        raise build_empty_error(str(source) if is_path else "--against")
    user_ids, user = encode_ids(lists["user"].dictionary_encode().chunks)
    item_ids, item = encode_ids(lists["item"].dictionary_encode().chunks)
    order = np.lexsort([lists["key"].to_numpy(), user])
    first = np.unique(pack_pair_keys(user, item)[order], return_index=True)[1]
    rows, items = order[np.sort(first)], Catalog.from_ids(item_ids)
    ones = np.ones(len(rows), np.float32)
    return Interactions(user_ids, items, user[rows], item[rows], ones, None, "clicks")


def _build_spec(columns: str | None) -> RoleSpec:
    base = build_events_spec(columns, {})
    overrides = {role: base.overrides[role] for role in _ID_ROLES if role in base.overrides}
    names = {role: base.names[role] for role in _ID_ROLES}
    names |= {role: aliases.split() for role, aliases in _ORDER_ALIASES.items()}
    return replace(base, names=names, overrides=overrides)
