"""SQL that parses dates and numeric times as epoch seconds. DuckDB does the calendar arithmetic."""

import re

from rbm_tf.data.read_schema import TimeUnit
from rbm_tf.readers.cells import ColumnParser, build_finite_rules, has_match, to_match_sql
from rbm_tf.readers.context import ReadContext
from rbm_tf.readers.query import format_column, format_query_flag
from rbm_tf.readers.tables import Table
from rbm_tf.readers.text import NUMBER

_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_MONTH_FORMATS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_SHORT_FORMATS = {
    "dmy": ("%d %m %y", "%d %m %Y"),
    "mdy": ("%m %d %y", "%m %d %Y"),
    "ymd": ("%y %m %d",),
}
_SHORT_DATE = r"\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?\b.*"
_ISO_DATE = r"\d{4}[^A-Za-z]*(T[^A-Za-z]*)?(Z| \w+/[\w/]+)?"
# A time of day, and any offset or abbreviation after it.
_ZONED_TIME = (
    r"(\d:\d\d(?::\d\d)*(?:\.\d+)?(?: ?[AaPp][Mm]\b)?)"
    r"(?: ?(?:(?:GMT|UTC)?([-+]\d\d?):?(\d\d)?|([A-Z]+))\b(?: \(.*\))?)?"
)
# Only the abbreviations with one meaning. Libraries guess at the others, such as BST, CST and IST.
_ZONE_HOURS = {"": 0, "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2}
_ZONE_HOURS |= {"EET": 2, "EEST": 3, "MSK": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10}
_ZONE_HOURS |= {"AEDT": 11, "NZST": 12, "NZDT": 13, "EDT": -4, "EST": -5, "CDT": -5, "MDT": -6}
_ZONE_HOURS |= {"MST": -7, "PDT": -7, "PST": -8, "HST": -10}
_ZONE_EXAMPLES = {"BST": "+01:00", "CST": "-06:00", "IST": "+05:30"}

_MIN_EPOCH_SECONDS = 1e8  # 1973; smaller numbers are counters
_MAX_EPOCH_SECONDS = 1e11  # the year 5138; larger numbers are in smaller units
_COMPACT_DATE = (
    "if({0} BETWEEN 19e{1} AND 21e{1}, epoch(try_strptime({0}::BIGINT::VARCHAR, '{2}')), NULL)"
)
_SECONDS_SQL: dict[TimeUnit, str] = {
    "YYYYMMDD": _COMPACT_DATE.format("{0}", 6, "%Y%m%d"),
    "YYYYMMDDhhmmss": _COMPACT_DATE.format("{0}", 12, "%Y%m%d%H%M%S"),
    "YYYYMMDDhhmm": _COMPACT_DATE.format("{0}", 10, "%Y%m%d%H%M"),
    "YYYYMMDDhh": _COMPACT_DATE.format("{0}", 8, "%Y%m%d%H"),
    "spreadsheet days": "if({0} >= 20000 AND {0} < 60000, round(({0} - 25569) * 86400), NULL)",
    "epoch": f"{{0}} / CASE WHEN {{0}} <= {_MAX_EPOCH_SECONDS} THEN 1 WHEN {{0}} <= 1e14 THEN 1e3 "
    "WHEN {0} <= 1e17 THEN 1e6 ELSE 1e9 END",
    "counter": "{0}",
}
# The fraction of the cells that must fit a unit. The other cells are then invalid rows.
_MIN_FRACTIONS: dict[TimeUnit, float] = {"YYYYMMDD": 0.5, "YYYYMMDDhhmmss": 0.5}
_MIN_FRACTIONS |= {"YYYYMMDDhhmm": 0.9, "YYYYMMDDhh": 0.9, "spreadsheet days": 0.9}


def infer_time_unit(table: Table, column: int) -> TimeUnit:
    """Returns the unit of the numbers in `column` of `table`."""
    cells = table.get_sample(column)
    numbers = sorted(float(cell) for cell in cells if NUMBER.fullmatch(cell) and "," not in cell)
    if 2 * len(numbers) <= len(cells):
        return "epoch"
    median, number = numbers[len(numbers) // 2], f"try_cast(c{column} AS DOUBLE)"
    for unit, min_fraction in _MIN_FRACTIONS.items():
        sql = _SECONDS_SQL[unit]
        if table.db.sql(f"SELECT {sql.format(f'{median}::DOUBLE')}").fetchall()[0][0] is not None:
            select = f"SELECT count({sql.format(number)}) / count({number}) FROM cells"
            if table.fetch_value(select) >= min_fraction:
                return unit
    return classify_time_magnitude(median)


def classify_time_magnitude(median: float) -> TimeUnit:
    """Returns whether times with this `median` are epoch times or a counter."""
    return "epoch" if median >= _MIN_EPOCH_SECONDS else "counter"


def build_time_parser(
    table: Table, column: int, unit: TimeUnit, context: ReadContext
) -> ColumnParser:
    """Parses `column` of `table` under `context`. Numbers are in `unit`."""
    cell, options, schema = f"c{column}", context.options, context.schema
    order = schema.date_order if options.date_order == "auto" else options.date_order
    if not order and any(map(re.compile(_SHORT_DATE).fullmatch, table.get_sample(column))):
        order = _infer_date_order(table, cell)
    if (clock := _find_time_of_day(table, column)) is not None:
        cell = f"({cell} || coalesce(' ' || c{clock}, ''))"
    schema.date_order, number = order, f"try_cast({cell} AS DOUBLE)"

    hours, minutes, zone = (f"regexp_extract({cell}, '{_ZONED_TIME}', {n})" for n in (2, 3, 4))
    offset = f"""if({hours} = '', 3600 * MAP {_ZONE_HOURS}[{zone}],
        3600 * {hours}::INT + 60 * (left({hours}, 1) || '0' || {minutes})::INT)"""
    local = rf"regexp_replace({cell}, '(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +', '')"
    local = rf"regexp_replace({local}, '{_ZONED_TIME}', '\1')"
    local = rf"regexp_replace({local}, '^(\w+ +\d+) ([\d:]+:\d\d) (\d{{4}})$', '\1 \3 \2')"  # ctime
    value = f"""if({number} IS NOT NULL, {_SECONDS_SQL[unit].format(number)},
        coalesce({_build_date_sql(cell, order)}, {_build_date_sql(local, order)} - {offset}))"""

    ambiguities = {}
    if not order:
        is_short = f"{number} IS NULL AND {to_match_sql(cell, _SHORT_DATE)}"
        reason = "may have the day, the month or the year first. Pass --date_order dmy, mdy or ymd"
        ambiguities[is_short] = reason
    name = format_column(table, column)
    for code, example in _ZONE_EXAMPLES.items():
        replaced = f"* REPLACE (replace({name}, '{code}', '{example}') AS {name})"
        ambiguities[f"value IS NULL AND {zone} = '{code}'"] = (
            f"has the time zone {code}, which is ambiguous. Give its offset, as in "
            + format_query_flag(options.query, replaced)
        )
    expected = "a date or an epoch time" if unit in ("epoch", "counter") else f"a date in {unit}"
    return ColumnParser(cell, value, build_finite_rules(cell, f"is not {expected}"), ambiguities)


def _find_time_of_day(table: Table, date_column: int) -> int | None:
    """Returns the column "time" that completes the dates in `date_column`, if there is one."""
    if any(":" in cell or NUMBER.fullmatch(cell) for cell in table.get_sample(date_column)):
        return None
    stem = table.names[date_column].lower().replace("date", "time")
    for column, name in enumerate(table.names):
        cells = table.get_sample(column) if name.lower() in ("time", stem) else []
        if cells and all(re.fullmatch(rf"\d?{_ZONED_TIME}", cell) for cell in cells):
            return column
    return None


def _build_date_sql(text: str, order: str | None) -> str:
    # Replacing the separators with spaces lets one format cover all variants.
    normalized = rf"regexp_replace({text}, '^(\w+)[-/. ]+(\w+)[-/., ]+(\d+)[T:, ]*', '\1 \2 \3 ')"

    def to_epoch_sql(*date_formats: str) -> str:
        formats = [date + time_format for date in date_formats for time_format in _TIME_FORMATS]
        return f"epoch(try_strptime(trim({normalized}), {formats}))"

    iso = f"if({to_match_sql(text, _ISO_DATE)}, epoch(try_cast({text} AS TIMESTAMPTZ)), NULL)"
    short_year_formats = (date.replace("%Y", "%y") for date in _MONTH_FORMATS)
    return f"""CASE
        WHEN {to_match_sql(text, _SHORT_DATE)} THEN {to_epoch_sql(*_SHORT_FORMATS[order or "dmy"])}
        WHEN {to_match_sql(text, "[0-9]{4}.*")} THEN coalesce({iso}, {to_epoch_sql("%Y %m %d")})
        ELSE {to_epoch_sql(*short_year_formats, *_MONTH_FORMATS)} END"""


def _infer_date_order(table: Table, cell: str) -> str | None:
    """Returns the only order that is consistent with the column's short dates, if there is one."""
    if has_match(table, cell, r"(0?\d|1[012])[-/.](1[3-9]|[23]\d)[-/.].*"):
        return "mdy"
    if not has_match(table, cell, r"(1[3-9]|[23]\d)[-/.](0?\d|1[012])[-/.].*"):
        return None
    if has_match(table, cell, r"(\d[-/.]\d+[-/.]\d+|\d+[-/.]\d+[-/.](\d{4}|3[2-9]|[4-9]\d))\b.*"):
        return "dmy"
    # 24/01/31 may start with its year, unless that part varies more than the last one does.
    first, last = (
        rf"count(DISTINCT regexp_extract({cell}, '^(\d+)\D\d+\D(\d+)', {part}))" for part in (1, 2)
    )
    return "dmy" if table.fetch_value(f"SELECT {first} > {last} FROM cells") else None
