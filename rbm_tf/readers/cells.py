"""SQL expressions that parse and validate text cells as ids, numbers and timestamps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rbm_tf.limits import MAX_ID_LENGTH
from rbm_tf.readers.context import ReadContext
from rbm_tf.readers.tables import Table, quote_text

# Exports write these for a missing id. `NULLS` may also be real ids: see `infer_null_tokens`.
_NULL_MARKERS = ("(not set)", "(none)", "(null)", "\\N", "<NA>", "#N/A")
NULLS = ("null", "none", "nan", "na", "n/a", "undefined", "unknown", "guest", "anonymous", "-")
_LEAD_GROUP = r"[-+]?[1-9]\d{0,2}"  # before the first thousands separator


@dataclass(frozen=True)
class ColumnParser:
    """SQL for a raw `cell` and its parsed `value`, with rules that map a condition to a message.

    In a condition, `value` refers to the parsed value.
    """

    cell: str
    value: str
    rules: dict[str, str] = field(default_factory=dict)
    ambiguities: dict[str, str] = field(default_factory=dict)  # raise even with --skip_bad_rows
    hint: str = ""  # appended to the error message


def build_id_parser(
    column: int, use_null_tokens: bool = False, missing_ids: Sequence[str] = ()
) -> ColumnParser:
    """Parses the ids in `column`. `missing_ids` are missing and, if `use_null_tokens`, `NULLS`."""
    cell = f"c{column}"
    is_null = f"{cell} IN ({_to_sql_list([*_NULL_MARKERS, *missing_ids])})"
    is_null += f" OR lower({cell}) IN ({_to_sql_list(NULLS)})" * use_null_tokens
    rules = {
        f"{cell} IS NULL": "is missing",
        "value IS NULL": "stands for a missing id",
        f"strlen({cell}) > {MAX_ID_LENGTH} AND length({cell}) > {MAX_ID_LENGTH}": (
            f"is longer than {MAX_ID_LENGTH:,} characters"
        ),
        f"contains({cell}, chr(10))": "runs over several lines, as after an unclosed quote",
        f"contains({cell}, chr(0))": "contains a NUL character",
    }
    return ColumnParser(cell, f"if({is_null}, NULL, {cell})", rules)


def build_text_parser(column: int) -> ColumnParser:
    """Returns a parser of the optional text in `column`."""
    return ColumnParser(f"c{column}", rf"nullif(c{column}, '\N')")  # a database dump's NULL


def build_count_parser(
    table: Table, column: int, context: ReadContext, optional: bool
) -> ColumnParser:
    """Returns a parser of counts in `column` of `table`, with the decimal mark of `context`.

    If `optional`, an empty cell counts as 1, because a view event has no quantity.
    """
    parser = _build_number_parser(table, column, context, is_count=True)
    return _exempt_cells(parser, f"{parser.cell} IS NULL", "1") if optional else parser


def build_rating_parser(table: Table, column: int, context: ReadContext) -> ColumnParser:
    """Parses `column` of `table` as ratings on the declared or inferred scale of `context`."""
    options = context.options
    parser = _build_number_parser(table, column, context, is_count=False)
    rules, hint = dict(parser.rules), ' If it means "not rated", pass it as --unrated.'
    if bounds := options.bounds or context.rating_range:
        low, high = bounds
        scale = "the scale" if options.bounds else "the scale of the others"
        out_of_range = f"value NOT BETWEEN '{low}'::FLOAT AND '{high}'::FLOAT"
        rules[out_of_range] = f"is off {scale}, {low:g} to {high:g}"
        hint += " If it is a rating, declare --scale LOW,HIGH." * (not options.bounds)
    parser = replace(parser, rules=rules, hint=hint)
    if options.unrated is None:
        return parser
    code = quote_text(str(options.unrated).strip())
    # Unrated cells parse as NaN. A data frame's NaN arrives as an empty cell.
    is_unrated = f"""coalesce({parser.value} = try_cast({code} AS FLOAT), false)
        OR coalesce({parser.cell} = {code}, {code} IN ('', 'nan'))"""
    return _exempt_cells(parser, is_unrated, "'nan'")


def _exempt_cells(parser: ColumnParser, condition: str, value: str) -> ColumnParser:
    """Returns `parser` with the cells that meet `condition` accepted and parsed as `value`."""
    rules = {f"({rule}) AND NOT ({condition})": reason for rule, reason in parser.rules.items()}
    return replace(parser, value=f"if({condition}, {value}::FLOAT, {parser.value})", rules=rules)


def _build_number_parser(
    table: Table, column: int, context: ReadContext, is_count: bool
) -> ColumnParser:
    cell = f"c{column}"
    # 1.000 can mean one thousand only as a count, and only in a text file.
    marks = "[,.]" if is_count and table.iter_lines else "[,]"
    options, schema = context.options, context.schema
    decimal = (schema.decimal or "auto") if options.decimal == "auto" else options.decimal
    if decimal == "auto" and any(map(re.compile(marks).search, table.get_sample(column))):
        if has_match(table, cell, _build_decimal_pattern(",", ".")):
            decimal = "comma"
        elif has_match(table, cell, _build_decimal_pattern(".", ",")):
            decimal = "point"
    schema.decimal, normalized = None if decimal == "auto" else decimal, cell
    if decimal != "auto":
        grouping = "," if decimal == "point" else "."
        if grouping in marks or options.decimal != "auto":
            pattern = rf"{_LEAD_GROUP}([{grouping}]\d{{3}})+([^{grouping}]\d*)?"
            grouped = to_match_sql(cell, pattern)
            normalized = f"if({grouped}, replace({cell}, '{grouping}', ''), {cell})"
    if decimal != "point":
        normalized = f"replace({normalized}, ',', '.')"
    boolean = f"CASE lower({cell}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
    rules = build_finite_rules(cell, "is not a number")
    is_ambiguous = f"strlen({cell}) > 4 AND " + to_match_sql(cell, rf"{_LEAD_GROUP}{marks}\d{{3}}")
    reason = "may have decimals or thousands. Pass --decimal comma or --decimal point"
    # Accounting formats write -2 as (2) or 2-, and some locales group thousands with spaces.
    signed = rf"regexp_replace({normalized}, '^\((.+)\)$|^(.+)-$|^\x{{2212}}(.+)', '-\1\2\3')"
    unspaced = rf"regexp_replace({signed}, '\pZ(\d{{3}})\b', '\1', 'g')"
    value = f"coalesce(try_cast({normalized} AS FLOAT), {boolean}, try_cast({unspaced} AS FLOAT))"
    return ColumnParser(cell, value, rules, {is_ambiguous: reason} if decimal == "auto" else {})


def _build_decimal_pattern(mark: str, grouping: str) -> str:
    """Returns a regex for numbers that are valid only if `mark` is the decimal mark."""
    return rf"[-+]?(0|.*[{grouping}]\d{{3}})[{mark}]\d+|.*[{mark}](\d\d?|\d{{4,}})"


def build_finite_rules(cell: str, reason: str) -> dict[str, str]:
    """Returns rules that reject a missing `cell`, and a value that is not finite for `reason`."""
    return {f"{cell} IS NULL": "is missing", "value IS NULL OR NOT isfinite(value)": reason}


def _to_sql_list(strings: Sequence[str]) -> str:
    return ", ".join(map(quote_text, strings))


def to_match_sql(cell: str, pattern: str) -> str:
    """Returns SQL for whether `cell` matches `pattern`."""
    return f"regexp_full_match({cell}, '{pattern}')"


def has_match(table: Table, cell: str, pattern: str) -> bool:
    """Returns whether `cell` matches `pattern` in any row of `table`."""
    return bool(
        table.fetch_rows(f"SELECT 1 FROM cells WHERE {to_match_sql(cell, pattern)} LIMIT 1")
    )
