"""Refuses a table whose cells suggest another meaning than its roles give it.

Each check returns the cause, with a flag for each meaning. A column that `--query` mentions, or
whose role `--columns` disables, is not checked.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rbm_tf.errors import InputError
from rbm_tf.readers import columns
from rbm_tf.readers.context import ReadContext
from rbm_tf.readers.query import compose_query, format_column, format_query_flag, quote_name
from rbm_tf.readers.reshaping import get_key_paths, get_nested_kind
from rbm_tf.readers.roles import DATE, has_failures, is_attribute, is_measure
from rbm_tf.readers.tables import Table, quote_text
from rbm_tf.readers.text import NUMBER

_MIN_ROW_COUNT = 10  # of evidence for a scale, or for blanks that continue a row
_MAX_STATUS_COUNT = 30
_STAR_RATING = re.compile(r"(\d|10)([.,][05]0?)?")
_CODE = re.compile(r"[A-Za-z_-]*\d[\w-]*")
_FALSE_SQL = r"regexp_full_match(coalesce({}::VARCHAR, '0'), '(?i)[0.,]+|false|no?|none|null')"
_NUMERIC_FLAG_VALUES = {"0", "1", "0.0", "1.0", "true", "false"}
_FLAG_VALUES = _NUMERIC_FLAG_VALUES | {"yes", "no", "y", "n", ""}


def check_id_columns(table: Table, roles: dict[str, int], context: ReadContext) -> None:
    """Raises if an id among the `roles` of `table` is a date, object or list, given `context`."""
    for role in ("user", "item"):
        column, spec = roles[role], context.role_spec
        ids, label = table.get_sample(column), f"{table.label}: {table.get_label(column)}"
        is_inferred = role not in spec.overrides and context.purpose == "training"
        if ids and is_inferred and all(map(DATE.fullmatch, ids)):
            raise InputError(
                f'{table.label}: the {role} ids in {table.get_label(column)} are dates, as "'
                f'{ids[0]}" is. Assign the roles with --columns user=COLUMN,item=COLUMN,'
                f"time={column + 1}. The first row is {', '.join(table.get_first_row()[:8])}."
            )
        if kind := get_nested_kind(table, column):
            paths = get_key_paths(table, column) or [f"{table.names[column]}.KEY"]
            path = next(filter(columns.is_id_name, paths), paths[0])
            raise InputError(
                f"{label} holds an {kind} with the keys {', '.join(paths[:12])}, not one id. "
                f"Name the id, as in {spec.format_flag(**{role: path})}."
            )
    _check_id_lists(table, roles["item"], context)


def _check_id_lists(table: Table, column: int, context: ReadContext) -> None:
    ids, name, query = table.get_sample(column), format_column(table, column), context.options.query
    if not context.is_in_query(table.names[column]) and (separator := _find_list_separator(ids)):
        text = f"trim({name}, '{{}}')" if ids[0].startswith("{") else name  # a PostgreSQL array
        split = f"* REPLACE (unnest(string_split({text}, '{separator}')) AS {name})"
        raise InputError(
            f"{table.label}: {table.get_label(column)} holds lists of ids, such as "
            f'"{max(ids[:50], key=len)[:40]}". For one row each, pass '
            f"{format_query_flag(query, split)}. If a cell is one id, "
            f"pass {format_query_flag(query, f'* REPLACE ({name} AS {name})')}."
        )


def _find_list_separator(ids: list[str]) -> str | None:
    """A list's elements are codes of varying number, or recur at its first position."""
    for separator in ",|; ":
        lists = [[part.strip() for part in cell.strip("{}").split(separator)] for cell in ids]
        later = [element for elements in lists for element in elements[1:]]
        if 10 * sum(len(elements) > 1 for elements in lists) < max(len(ids), 10 * _MIN_ROW_COUNT):
            continue
        firsts = {elements[0] for elements in lists}
        are_codes = all(map(_CODE.fullmatch, [*firsts, *later])) and len({*map(len, lists)}) > 2
        recurs = 2 * sum(element in firsts for element in later) > len(later)
        if are_codes or (recurs and separator != " "):  # the words of titles recur too
            return separator
    return None


@dataclass(frozen=True)
class TableChecks:
    """The checks of the columns of `table` that are not among its `roles`."""

    table: Table
    roles: dict[str, int]
    context: ReadContext

    def raise_first_ambiguity(self) -> None:
        """Raises an `InputError` if a check finds a cause."""
        if not (cause := next(self._iter_causes(), None)):
            return
        table, spec = self.table, self.context.role_spec
        # The summary of the roles is not printed after an error, so a choice is stated here.
        others = [
            i for i in table.find_unassigned(self.roles) if spec.has_alias("item", table.names[i])
        ]
        item = table.get_label(self.roles["item"])
        remark = f" The item is {item}, not {table.get_label(others[0])}." if others else ""
        raise InputError(f"{table.label}: {cause}.{remark}")

    def _iter_causes(self) -> Iterator[str]:
        table, schema, overrides = self.table, self.context.schema, self.context.role_spec.overrides
        yield from self._check_blank_users()
        rating_name = table.get_header(self.roles["rating"]) if "rating" in self.roles else None
        has_ratings = rating_name is not None and columns.is_rating_name(rating_name)
        checks = [] if has_ratings else [self._check_refund]
        checks += [] if has_ratings or overrides.get("event") == "" else [self._check_status]
        if rating_name is None and "rating" not in overrides:
            checks += [self._check_scale]
            checks += [] if "event" in self.roles else [self._check_label, self._check_ratio]
        elif (rating_name or "") in columns.COUNT_NAMES and "event" not in self.roles:
            checks += [self._check_label]
        for column in table.find_unassigned(self.roles):
            name = table.names[column]
            if name in schema.attribute_columns or self.context.is_in_query(name):
                continue
            causes = [cause for check in checks for cause in check(column)]
            # In a small file, the status of a user's only order also depends on the user.
            if causes and is_attribute(table, column, [self.roles["item"]]):
                schema.attribute_columns.append(name)
            else:
                yield from (f"{table.get_label(column)} {cause}" for cause in causes)

    def _check_blank_users(self) -> Iterator[str]:
        """A continuation row also lacks its order's time or unique id, and a guest's does not."""
        table, user, time = self.table, self.roles["user"], self.roles.get("time")
        blank_rows = [row for row in table.head if not row[user]]
        if self.context.options.guest_id == "" or self.context.is_in_query(table.names[user]):
            return
        if not blank_rows or not table.head[0][user]:
            return
        empty = [i for i in range(len(table.names)) if not any(row[i] for row in blank_rows)]
        key = time if time in empty else self._find_unique_column(empty, len(blank_rows))
        if key is None:
            return
        used = [i for i in empty if i in self.roles.values() or self._is_status(i)]
        names = [format_column(table, column) for column in dict.fromkeys([key, *used])]
        fill = "(last_value(if({0} IS NULL, NULL, [{1}]) IGNORE NULLS) OVER w)[1] AS {1}"
        select = f"* REPLACE ({', '.join(fill.format(names[0], name) for name in names)})"
        flag = format_query_flag(None, select, "WINDOW w AS (ORDER BY rowid) ORDER BY rowid")
        yield (
            f"the blank cells of {table.get_label(user)} may continue the row above. To fill them, "
            f'pass {flag}. If those rows are guests\', pass --guest_id ""'
        )

    def _find_unique_column(self, indices: list[int], blank_count: int) -> int | None:
        """An increment is too small to show that values never repeat."""
        table, is_training = self.table, self.context.purpose == "training"
        for column in indices if is_training and blank_count >= _MIN_ROW_COUNT else ():
            is_unique = f"SELECT count(c{column}) = count(DISTINCT c{column}) FROM cells"
            is_filled = len({*table.get_sample(column)}) == len(table.head) - blank_count
            if is_filled and table.fetch_value(is_unique):
                return column
        return None

    def _check_status(self, column: int) -> Iterator[str]:
        if not self._is_status(column):
            return
        condition = f"{self._is_positive_sql} AND c{column} IS NOT NULL"
        select = (
            f"SELECT c{column} FROM cells WHERE {condition} GROUP BY 1 ORDER BY count(*) DESC, 1"
        )
        values = [value for (value,) in self.table.fetch_rows(select)]
        if failures := [value for value in values if has_failures([value])]:
            name, listed = format_column(self.table, column), ", ".join(map(quote_text, failures))
            flag = self._format_filter(f"coalesce({name}, '') NOT IN ({listed})")
            yield (
                f"is a status ({', '.join(values[:12])}), and without it every row counts. "
                f"To leave out the failed rows, pass {flag}. "
                f"To keep them all, pass {self._format_exclusion(column)}"
            )

    def _check_refund(self, column: int) -> Iterator[str]:
        table, name = self.table, format_column(self.table, column)
        if not columns.is_refund_name(table.get_header(column)):
            return
        is_set = f"{self._is_positive_sql} AND NOT {_FALSE_SQL.format(f'c{column}')}"
        fraction = table.fetch_value(f"SELECT avg(({is_set})::INT) FROM cells")
        if fraction in (None, 0, 1) or (fraction > 0.5 and "return" in name.lower()):
            return  # most loans are returned
        flag = self._format_filter(_FALSE_SQL.format(name))
        if "rating" in self.roles and table.get_header(column) in columns.COUNT_NAMES:
            quantity = format_column(table, self.roles["rating"])
            net = f"* REPLACE ({quantity} - abs(coalesce({name}, 0)) AS {quantity})"
            flag = format_query_flag(self.context.options.query, net)
        yield (
            f"may mark refunded or void rows, which would count as likes. To leave them out, "
            f"pass {flag}. To keep them, pass {self._format_exclusion(column)}"
        )

    def _check_scale(self, column: int) -> Iterator[str]:
        table, spec, cells = self.table, self.context.role_spec, self.table.get_sample(column)
        name, has_events = table.get_header(column), "event" in self.roles
        if self.context.purpose != "training" or self.context.options.feedback == "clicks":
            return
        is_named = name in columns.VALUE_NAMES if has_events else name not in columns.METADATA_NAMES
        if is_named and len(cells) >= _MIN_ROW_COUNT and all(map(_STAR_RATING.fullmatch, cells)):
            levels = {float(cell.replace(",", ".")) for cell in cells}
            if len(levels) > 2 and max(levels) in (5, 10) and is_measure(table, self.roles, column):
                roles = {"rating": str(column + 1)} | ({"event": ""} if has_events else {})
                unrated = ' --unrated ""' * (len(cells) < len(table.head))
                yield (
                    f"may hold ratings, and without them every row is a like. Pass "
                    f"{spec.format_flag(**roles)}{unrated} to read it, or "
                    f"{spec.format_flag(rating='')} to leave it out"
                )

    def _check_label(self, column: int) -> Iterator[str]:
        table, spec = self.table, self.context.role_spec
        values = {(row[column] or "").lower() for row in table.head}
        is_label = columns.is_label_name(table.get_header(column)) and values <= _FLAG_VALUES
        has_zero = f"SELECT bool_or({_FALSE_SQL.format(f'c{column}')}) FROM cells"
        if is_label and any(values) and table.fetch_value(has_zero):
            flag = spec.format_flag(rating=table.names[column])
            if "rating" in self.roles or not values <= _NUMERIC_FLAG_VALUES:
                flag = self._format_filter(f"NOT {_FALSE_SQL.format(format_column(table, column))}")
            yield (
                f"is a 0/1 label, and without it every row is a like. To leave out the rows "
                f"with 0, pass {flag}. To keep them, pass {self._format_exclusion(column)}"
            )

    def _check_ratio(self, column: int) -> Iterator[str]:
        table, name = self.table, format_column(self.table, column)
        if columns.is_ratio_name(table.get_header(column)):
            number = f"try_cast(c{column} AS DOUBLE)"
            is_percent = table.fetch_value(f"SELECT quantile_disc({number}, 0.9) > 20 FROM cells")
            half = 50 if is_percent else 0.5
            if table.fetch_value(f"SELECT min({number}) < {half / 5} FROM cells"):
                yield (
                    f"is near 0 in some rows, and without it every row is a like. To leave them "
                    f"out, pass {self._format_filter(f'{name} >= {half}')}. To keep them, pass "
                    f"{self.context.role_spec.format_flag(rating='')}"
                )

    def _is_status(self, column: int) -> bool:
        name, values = self.table.get_header(column), {*self.table.get_sample(column)}
        is_named = name in columns.STATUS_NAMES and not any(map(NUMBER.fullmatch, values))
        is_categorical = len(values) <= _MAX_STATUS_COUNT and name not in columns.ATTRIBUTE_NAMES
        return is_categorical and (is_named or has_failures(values))

    @property
    def _is_positive_sql(self) -> str:
        """A row with a negative quantity is already a return."""
        column = self.roles.get("rating")
        return "true" if column is None else f"NOT starts_with(coalesce(c{column}, ''), '-')"

    def _format_filter(self, condition: str) -> str:
        query = self.context.options.query
        if array := self.table.array_column:  # the condition may be on the array's elements
            name = quote_name(array)
            query = compose_query(query, f"* REPLACE (unnest({name}) AS {name})")
        return format_query_flag(query, suffix=f"WHERE {condition}")

    def _format_exclusion(self, column: int) -> str:
        name = format_column(self.table, column)
        if self.table.names[column] in self.table.nested_names:  # EXCLUDE takes no path
            return self._format_filter(f"{name} IS NULL OR true")
        return format_query_flag(self.context.options.query, f"* EXCLUDE ({name})")
