"""Reads an items table into a catalog: ids, titles, genres and features."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rbm_tf.data.catalog import Catalog
from rbm_tf.data.interactions import Interactions
from rbm_tf.errors import InputError
from rbm_tf.readers import cells, columns, titles
from rbm_tf.readers.context import ReadContext
from rbm_tf.readers.features import NUMBER_PATTERN, parse_feature, to_strings
from rbm_tf.readers.reshaping import expand_nested_columns, fill_grouped_rows, find_filled_columns
from rbm_tf.readers.rows import Scanner
from rbm_tf.readers.tables import Sources, Table, scan_tables

_MIN_MATCH_FRACTION = 0.5
_MAX_CANDIDATE_COUNT = 30  # of columns that may hold the item id
_MIN_VECTOR_DIM = 16  # this many numbered columns, such as e0 to e15, are one vector
_FOOTER = r"^(```.*|(grand |sub)?totals?:?|sum:?)$"  # no item, unless it has events


def attach_catalog(
    events: Interactions, sources: Sources, context: ReadContext, include_all: bool
) -> tuple[Interactions, list[str]]:
    """Returns `events` with titles and genres from `sources`, read under `context`, and notes.

    `include_all` adds the items without events, and the other columns as features. In an append,
    the table may omit items that have events. An item's last row takes precedence.
    """
    options, schema, is_update = context.options, context.schema, context.purpose == "append"
    id_name = schema.roles.get("item", "")
    spec = columns.build_items_spec(options.columns, options.item_columns, id_name)
    scanner = Scanner(options.skip_bad_rows)
    item_ids = pa.array(events.items.ids, pa.large_string())

    def read_table(table: Table) -> tuple[Table, dict[str, int], pa.Table]:
        table = fill_grouped_rows(table, filled_columns := find_filled_columns(table))
        table = expand_nested_columns(table, replace(spec, required=()))
        # The rows of a group that have no id describe something else, such as a product's images.
        scanner.optional_role = "item" if filled_columns else None
        roles = _find_roles(table, spec, item_ids, searches_all=include_all)
        roles = titles.resolve_title_roles(table, roles, spec, context)
        parsers = {"item": cells.build_id_parser(roles["item"])}
        parsers |= titles.build_parsers(table, roles)
        features = _build_feature_parsers(table, roles) if include_all else {}
        parsers |= {f"f{i}": parser for i, parser in enumerate(features.values())}
        # The prefix prevents a collision between a feature name and a role.
        names = ["item", "title", "genres", *(f":{name}" for name in features)]
        rows = scanner.read_rows(table, parsers)
        return table, roles, pa.table([c.cast(pa.large_string()) for c in rows.columns], names)

    shards = scan_tables(sources, spec.count_named_roles, options.encoding, read_table)
    table, roles, _ = shards[0]
    rows = pa.concat_tables([rows for _, _, rows in shards], promote_options="default")
    is_footer = pc.match_substring_regex(rows["item"], _FOOTER, ignore_case=True)
    rows = rows.filter(pc.or_(pc.invert(is_footer), pc.is_in(rows["item"], item_ids)))
    matched = pc.is_in(item_ids, rows["item"].combine_chunks()).true_count
    origin = f"{table.get_label(roles['item'])} of {table.label}"
    if not matched and not is_update:
        raise InputError(
            f"{table.label}: no id in {table.get_label(roles['item'])} belongs to a rated item, "
            f'such as "{item_ids[0]}". Use the same ids as the ratings, or name the column '
            "with --item_columns item=COLUMN."
        )
    chunks = [item_ids, *rows["item"].chunks]
    ids = pc.unique(pa.chunked_array(chunks)).sort() if include_all else item_ids
    items = _build_catalog(ids, rows, options.decimal)
    indices = pc.index_in(item_ids, ids).to_numpy()
    notes = []
    for role in {"title", "genres"} - {*roles}:  # a missing column keeps the existing values
        new, old = (c.titles if role == "title" else c.genres for c in (items, events.items))
        new[indices] = np.where(new[indices] == "", old, new[indices])
    if "title" in roles:
        schema.title_column = schema.title_column or table.get_header(roles["title"]) or None
        title_origin = f"{table.get_label(roles['title'])} of {table.label}"
        notes.append(titles.describe_titles(items, title_origin))
    if matched < _MIN_MATCH_FRACTION * len(item_ids) and not is_update:
        notes.append(
            f"Warning: only {matched:,} of the {len(item_ids):,} items with events are in "
            f"{origin}. Check that both tables use the same ids."
        )
    if include_all:
        notes += _describe_features(items, len(ids) - len(item_ids))
    item_indices = indices[events.item] if include_all else events.item
    return replace(events, items=items, item=item_indices), notes + scanner.get_notes()


def _find_roles(
    table: Table, spec: columns.RoleSpec, item_ids: pa.Array, searches_all: bool
) -> dict[str, int]:
    """The item's column is the one with its name, unless another matches far more `item_ids`.

    If none has its name and `searches_all`, any column may match.
    """
    is_named = not (searches_all and table.header) or "item" in spec.match_columns(table.names)
    roles = (spec if is_named else replace(spec, required=())).resolve_roles(table)
    others = table.find_unassigned(roles)
    candidates = [i for i in others if not is_named or columns.is_id_name(table.get_header(i))]
    if "item" in spec.overrides or not candidates:
        return spec.resolve_roles(table)
    candidates = [*([roles["item"]] if is_named else []), *candidates[:_MAX_CANDIDATE_COUNT]]
    ids = table.query(f"SELECT {', '.join(f'c{i}' for i in candidates)} FROM cells")
    counts = [
        pc.is_in(item_ids, column.cast(item_ids.type).combine_chunks()).true_count
        for column in ids.to_arrow_table().columns
    ]
    if not max(counts):
        return spec.resolve_roles(table)
    is_first_close = counts[0] >= _MIN_MATCH_FRACTION * max(counts)
    return roles | {"item": candidates[0 if is_first_close else np.argmax(counts)]}


def _build_feature_parsers(table: Table, roles: dict[str, int]) -> dict[str, cells.ColumnParser]:
    """Returns parsers by feature name. An unnamed column under a header is a data frame's index."""
    names = table.header or [f"column {position}" for position in table.names]
    indices, parsers = [i for i in table.find_unassigned(roles) if names[i]], {}
    groups: dict[str, list[int]] = defaultdict(list)
    for column in indices:
        if all(re.fullmatch(NUMBER_PATTERN, cell) for cell in table.get_sample(column)[:20]):
            groups[re.sub(r"\d+$", "*", names[column])].append(column)
    for name, group in groups.items():
        if len(group) >= _MIN_VECTOR_DIM:
            vector = f"nullif(concat_ws(' ', {', '.join(f'c{i}' for i in group)}), '')"
            parsers[name] = cells.ColumnParser(vector, vector)
            indices = [i for i in indices if i not in group]
    for column in indices:
        name = names[column] + f" {column + 1}" * (names.index(names[column]) < column)
        parsers[name] = cells.build_text_parser(column)
    return parsers


def _build_catalog(ids: pa.Array, rows: pa.Table, decimal: str) -> Catalog:
    item_indices = pc.index_in(rows["item"], ids).fill_null(-1).to_numpy()
    aligned = {}
    for name in rows.column_names[1:]:
        valid_rows = np.flatnonzero(rows[name].is_valid().to_numpy() & (item_indices >= 0))
        last_rows = np.full(len(ids), -1)
        np.maximum.at(last_rows, item_indices[valid_rows], valid_rows)
        aligned[name] = rows[name].take(pa.array(last_rows, mask=last_rows < 0)).combine_chunks()
    aligned["genres"] = _join_single_genres(rows, ids) or aligned["genres"]
    fields = to_strings(ids), to_strings(aligned.pop("title")), to_strings(aligned.pop("genres"))
    features = {
        name[1:]: parse_feature(name, column, decimal)
        for name, column in aligned.items()
        if column.null_count < len(column)
    }
    return Catalog(*fields, features)


def _join_single_genres(rows: pa.Table, ids: pa.Array) -> pa.Array | None:
    """Returns the genres of `ids`, if `rows` has one row for each item and genre."""
    rows = rows.select(["item", "title", "genres"]).filter(rows["genres"].is_valid())
    aggregations = [("genres", "distinct"), ("title", "count_distinct")]
    groups = rows.group_by("item", use_threads=False).aggregate(aggregations)
    genres = groups["genres_distinct"].combine_chunks()
    has_lists = pc.match_substring(rows["genres"], "|").combine_chunks().true_count
    has_corrections = pc.greater(groups["title_count_distinct"], 1).combine_chunks().true_count
    if has_lists or has_corrections or pc.greater(pc.list_value_length(genres), 1).true_count < 2:
        return None
    joined = pc.binary_join(genres, pa.scalar("|", pa.large_string()))
    return joined.take(pc.index_in(ids, groups["item"].combine_chunks()))


def _describe_features(items: Catalog, cold_count: int) -> list[str]:
    groups = defaultdict(list)
    for name, column in items.features.items():
        kind = "text" if column.dtype == object else "numbers"
        groups[kind if column.ndim == 1 else f"vectors of {column.shape[1]}"].append(f'"{name}"')
    summary = "; ".join(
        f"{', '.join(names[:8])}{', ...' * (len(names) > 8)} as {kind}"
        for kind, names in groups.items()
    )
    notes = [f"Item features: {summary}."] * bool(groups)
    return notes + [f"Items in the catalog with no event: {cold_count:,}."] * bool(cold_count)
