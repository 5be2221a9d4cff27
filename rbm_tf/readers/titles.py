"""Detects and normalizes the title and genres columns."""

import re
from dataclasses import replace
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rbm_tf.data.catalog import Catalog
from rbm_tf.readers import columns
from rbm_tf.readers.cells import ColumnParser, build_text_parser
from rbm_tf.readers.context import ReadContext
from rbm_tf.readers.events import scan_event_tables
from rbm_tf.readers.features import CURRENCY_CODE, to_strings
from rbm_tf.readers.rows import Scanner
from rbm_tf.readers.tables import Sources, Table, quote_text
from rbm_tf.readers.text import NUMBER

# MovieLens 100K's u.item has no header, and ends with one 0 or 1 for each of these.
_FLAGGED_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)
_FLAG_OFFSET = 5
_OBJECT_NAME = r"""['"](?:name|title|label)['"]: *['"](.*?)['"] *[,}]"""  # in JSON or Python
_LETTER = re.compile(r"(?<![\d.])[^\W\d_]")  # a letter, but not the e of 1e-5
_MAX_TITLE_LENGTH = 80  # median characters, for a column not named as a title
_MIN_CONSISTENT_FRACTION = 0.75  # of an item's repeat rows that have its modal title
_MIN_DISTINCT_FRACTION = 0.5  # distinct titles per item


def resolve_title_roles(
    table: Table, roles: dict[str, int], spec: columns.RoleSpec, context: ReadContext
) -> dict[str, int]:
    """Returns `roles` with title and genres only where `spec`, `context` or `table` show them."""
    if not table.header:
        inferred_roles = {"title", "genres"} - {*spec.overrides}
        is_ordered = "title" not in inferred_roles or _is_title_like(table, roles.get("title", 0))
        roles = dict(roles)
        for role in inferred_roles & {*roles}:
            if not is_ordered or table.get_match_fraction(roles[role], NUMBER) > 0.5:
                del roles[role]
    if "title" in roles | spec.overrides:
        return roles
    unused = table.find_unassigned(roles)
    matches = [i for i in unused if table.get_header(i) == context.schema.title_column]
    matches += [i for i in unused if columns.split_words(table.get_header(i))[-1:] == ["title"]]
    if table.header and (len(unused) > 1 or context.purpose == "append"):
        unused = [i for i in unused if table.get_header(i) in columns.DESCRIPTION_NAMES]
    if not (context.purpose == "append" and context.schema.title_column):
        matches += [i for i in unused if _is_title_like(table, i)]
    return roles | {"title": matches[0]} if matches else roles


def build_parsers(table: Table, roles: dict[str, int]) -> dict[str, ColumnParser]:
    """Returns the title and genres parsers for the `roles` of `table`."""
    title = build_text_parser(roles["title"]).value if "title" in roles else "NULL::VARCHAR"
    return {
        role: ColumnParser(cell, f"replace(nfc_normalize({cell}), chr(160), ' ')")
        for role, cell in {"title": title, "genres": _build_genres_sql(table, roles)}.items()
    }


def find_inline_roles(table: Table, context: ReadContext) -> dict[str, int]:
    """Finds the item, title and genres in an events `table` that was read under `context`."""
    roles = columns.find_inline_title_columns(table.header or [], context.options.columns)
    stored_name = context.schema.roles["item"]
    item = table.names.index(stored_name) if stored_name in table.names else -1
    if (title := roles.get("title", item)) == item or item < 0:
        return {}
    is_long = table.get_header(title) in columns.DESCRIPTION_NAMES and not _is_short(table, title)
    return {} if is_long else roles | {"item": item}


def attach_inline_titles(
    items: Catalog, sources: Sources, context: ReadContext
) -> tuple[Catalog, list[str]]:
    """Gives `items` their modal titles and genres in `sources`, under `context`. Adds notes."""
    counts: list[pa.Table] = []
    origins: list[str] = []

    def count_titles(table: Table) -> None:
        if roles := find_inline_roles(table, context):
            origins.append(f"{table.get_label(roles['title'])} of {table.label}")
            fields = [f"{p.value} AS {role}" for role, p in build_parsers(table, roles).items()]
            select = f"SELECT c{roles['item']} AS item, {', '.join(fields)}, count(*) AS n"
            counts.append(table.query(f"{select} FROM cells GROUP BY ALL").to_arrow_table())

    scan_event_tables(sources, context, Scanner(skip_bad_rows=True), count_titles)
    if not counts:
        return items, []
    rows, ids = pa.concat_tables(counts), pa.array(items.ids, pa.string())
    title, consistency = _find_modes(rows, "title", ids)
    genres, _ = _find_modes(rows, "genres", ids)
    is_distinct = len({*title} - {""}) >= _MIN_DISTINCT_FRACTION * np.count_nonzero(title)
    is_explicit = "title" in columns.parse_columns_flag(context.options.columns)
    if not is_explicit and (consistency < _MIN_CONSISTENT_FRACTION or not is_distinct):
        return items, [f"No titles: {origins[0]} describes the rows, not the items. See --items."]
    items = replace(items, titles=title, genres=np.where(items.genres == "", genres, items.genres))
    return items, [describe_titles(items, origins[0])]


def describe_titles(items: Catalog, origin: str) -> str:
    """Returns a note on how many `items` have a title from `origin`."""
    title_count = np.count_nonzero(items.titles)
    return f"Titles for {title_count:,} of {len(items):,} items come from {origin}."


def _find_modes(rows: pa.Table, role: str, ids: pa.Array) -> tuple[np.ndarray, float]:
    """Returns each item's modal text, and the fraction of its repeat rows that have that text."""
    pairs = rows.select(["item", role, "n"]).drop_null().group_by(["item", role])
    ranked = pairs.aggregate([("n", "sum")]).sort_by([("n_sum", "descending"), (role, "ascending")])
    indices = pc.index_in(ids, ranked["item"].combine_chunks())
    modes = ranked.take(indices.drop_null())
    repeats = ranked.filter(pc.is_in(ranked["item"], ids))["n_sum"].to_numpy().sum() - len(modes)
    consistency = (modes["n_sum"].to_numpy().sum() - len(modes)) / repeats if repeats else 1.0
    return to_strings(ranked[role].take(indices).combine_chunks()), consistency


def _is_title_like(table: Table, column: int) -> bool:
    cells = table.get_sample(column)
    is_varied = len({*cells}) > _MIN_DISTINCT_FRACTION * len(cells)
    texts = (re.sub(CURRENCY_CODE, "", cell) for cell in cells if not cell.startswith("["))
    text_count = sum(bool(_LETTER.search(text)) for text in texts)
    return is_varied and 2 * text_count > len(cells) and _is_short(table, column)


def _is_short(table: Table, column: int) -> bool:
    return median(map(len, table.get_sample(column) or [""])) <= _MAX_TITLE_LENGTH


def _build_genres_sql(table: Table, roles: dict[str, int]) -> str:
    names = _FLAGGED_GENRES.replace("'", "''").split()
    if not table.header and len(table.get_first_row()) == _FLAG_OFFSET + len(names):
        flags = (f"if(c{i} = '1', '{name}', NULL)" for i, name in enumerate(names, _FLAG_OFFSET))
        return f"nullif(concat_ws('|', {', '.join(flags)}), 'unknown')"
    if "genres" not in roles:
        return "NULL::VARCHAR"
    cell = build_text_parser(roles["genres"]).value
    # Lists arrive as text, and NumPy prints them without commas.
    with_commas = rf"""regexp_replace({cell}, '([''"])\s+([''"])', '\1, \2', 'g')"""
    with_commas = rf"regexp_replace({with_commas}, '^\{{(.*)\}}$', '[\1]')"  # a PostgreSQL array
    # RecBole's token_seq is space-separated. Commas in a list or between pipes do not split.
    pattern = r"[\s,;]" if table.get_header(roles["genres"]).endswith(":token_seq") else "[,;]"
    by_pattern = f"regexp_split_to_array({cell}, '{pattern}')"
    split = f"if(contains({cell}, '|'), split({cell}, '|'), {by_pattern})"
    object_names = f"nullif(regexp_extract_all({cell}, {quote_text(_OBJECT_NAME)}, 1), [])"
    as_list = f"coalesce({object_names}, try_cast({with_commas} AS VARCHAR[]), {split})"
    non_empty = f"list_filter(list_transform({as_list}, lambda g: trim(g)), lambda g: g <> '')"
    return f"nullif(array_to_string({non_empty}, '|'), '(no genres listed)')"
