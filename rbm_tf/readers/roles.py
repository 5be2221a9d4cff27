"""Assigns the roles of an events table: from the stored schema, or by names and cell values."""

import re
from collections.abc import Iterable, Sequence

from rbm_tf.errors import InputError
from rbm_tf.readers import columns
from rbm_tf.readers.context import ReadContext
from rbm_tf.readers.event_types import PURCHASE_WEIGHT, match_event_name
from rbm_tf.readers.tables import Table
from rbm_tf.readers.text import NUMBER

DATE = re.compile(r"(\d{4}[-/]\d\d[-/]\d\d|\d\d?[/.]\d\d?[/.]\d{4})([T ]\d\d?:.*)?")
_EPOCH_TIME = re.compile(r"[12]\d{9}(\d{3}){0,3}(\.\d*)?|(19|20)\d\d[01]\d[0-3]\d")
_FAILURE = re.compile(
    r"fail(ed|ure)?|cancel+(ed)?|refund(ed)?|void(ed)?|declined|returned|rejected|charge ?back|"
    r"denied|abandoned|fraud(ulent)?|reversed|unpaid|expired|trash|error|refused|"
    r"negative|memo|noshow"
)
_MAX_TYPE_COUNT = 30  # distinct values of an event column
_MAJORITY_FRACTION = 0.9
_MIN_AGREEMENT_COUNT = 10  # of users who repeat an item's stars, if those are not ratings


def find_roles(table: Table, context: ReadContext) -> dict[str, int]:
    """Maps roles to column indices of `table`, and stores the first mapping in `context`."""
    if table.is_ragged:
        raise InputError(
            f"{table.label}: its lines differ in length, as when each lists all of a user's "
            "items. Write one row for each user and item."
        )
    schema, spec = context.schema, context.role_spec
    if sorted(table.names) == sorted(schema.columns) and len({*table.names}) == len(table.names):
        named = spec.resolve_overrides(table)
        stored = {role: table.names.index(name) for role, name in schema.roles.items()}
        if named.items() <= stored.items() and all(spec.overrides.get(r, True) for r in stored):
            return stored
    roles = _infer_roles(table, context)
    # An append to a log without times ignores them, and reports their absence itself.
    optional_roles = {"time"} if context.purpose == "append" else set()
    if schema.roles and context.purpose != "test" and ({*roles} ^ {*schema.roles}) - optional_roles:
        raise InputError(
            f"{table.label} has {', '.join(roles)} columns, but the rows before it have "
            f"{', '.join(schema.roles)}. Use the same columns in every file, or pass --columns."
        )
    schema.columns = table.names
    schema.roles = {role: table.names[column] for role, column in roles.items()}
    return roles


def has_failures(values: Iterable[str]) -> bool:
    """Returns whether one of `values` is the status of an order that was not kept."""
    phrases = (words for value in values if len(words := columns.split_words(value)) <= 5)
    return any(
        _FAILURE.fullmatch("".join(words))
        or (any(map(_FAILURE.fullmatch, words)) and {"not", "no", "partially"}.isdisjoint(words))
        for words in phrases
    )


def is_attribute(table: Table, column: int, id_columns: Sequence[int]) -> bool:
    """Returns whether `column` of `table` is a function of one of `id_columns` that repeats."""
    for index in id_columns:
        sample = {(row[index], row[column]) for row in table.head if row[index]}
        if len(sample) > len(dict(sample)):  # an id has two values, which saves a full scan
            continue
        id_column = f"c{index}"
        counts = f"count({id_column}), count(DISTINCT {id_column}), count(DISTINCT c{column})"
        pairs = f"count(DISTINCT ({id_column}, c{column})) FILTER ({id_column} IS NOT NULL)"
        select = f"SELECT {counts}, {pairs} FROM cells"
        ((row_count, id_count, value_count, pair_count),) = table.fetch_rows(select)
        if id_count == pair_count < _MAJORITY_FRACTION * row_count and value_count > 1:
            return True
    return False


def is_measure(table: Table, roles: dict[str, int], column: int) -> bool:
    """Returns whether `column` of `table` is numeric, and no attribute of the ids in `roles`."""
    is_numeric = table.get_match_fraction(column, NUMBER) > _MAJORITY_FRACTION
    return is_numeric and not is_attribute(table, column, [roles["user"], roles["item"]])


def _infer_roles(table: Table, context: ReadContext) -> dict[str, int]:
    spec, options = context.role_spec, context.options
    roles = spec.resolve_roles(table)
    if "item" not in spec.overrides and context.purpose == "training":
        _replace_line_number(table, roles, spec)
    attribute_roles = _find_attribute_roles(table, roles, context)
    roles = {role: column for role, column in roles.items() if role not in attribute_roles}
    if "rating" not in roles | spec.overrides:
        for column in table.find_unassigned(roles):
            is_named = columns.is_feedback_name(table.get_header(column))
            if is_named and is_measure(table, roles, column):
                roles.setdefault("rating", column)
    if "time" not in roles | spec.overrides:
        _assign_time_role(table, roles, spec)
    if "time" in attribute_roles and not table.nested_names:  # a session may have only its date
        roles.setdefault("time", attribute_roles["time"])
    if "event" not in spec.overrides and options.expected_feedback != "ratings":
        _assign_event_role(table, roles, context)
    name = table.get_header(roles["rating"]) if "rating" in roles else None
    if name is not None and "rating" not in spec.overrides and columns.is_label_name(name):
        cells = table.get_sample(roles["rating"])
        if not any(NUMBER.fullmatch(cell) or cell.lower() in ("true", "false") for cell in cells):
            name = None  # a record label, for example
            del roles["rating"]
    # Only a count or a label can mark a row as no event, or multiply an event's weight.
    if name is not None and not (name in columns.COUNT_NAMES or columns.is_label_name(name)):
        is_chosen = spec.overrides.get("rating") or context.schema.roles.get("rating") == name
        if not is_chosen and ("event" in roles or options.feedback == "clicks"):
            del roles["rating"]
    if options.weights and "event" not in roles and context.purpose != "test":
        raise InputError(
            f"{table.label}: found no column of event types for --events. "
            "Name it with --columns event=COLUMN."
        )
    return roles


def _find_attribute_roles(
    table: Table, roles: dict[str, int], context: ReadContext
) -> dict[str, int]:
    """Returns the `roles` that a name gave to a user's signup time or an item's weight or stars."""
    attributes, overrides = {}, context.role_spec.overrides
    for role, id_role in (("time", "user"), ("rating", "item")):
        if role not in roles or role in overrides or context.purpose != "training":
            continue
        name = table.get_header(column := roles[role])
        # Other names are trusted, since the test may take a pass over the table.
        is_ambiguous = name in table.nested_names or name in columns.WEIGHT_NAMES
        is_ambiguous |= bool({"created", "updated"} & {*columns.split_words(name)})
        is_stars = name in columns.STAR_NAMES and context.options.expected_feedback != "ratings"
        if not (is_ambiguous or is_stars) or not is_attribute(table, column, [roles[id_role]]):
            continue
        if is_ambiguous or _count_agreements(table, roles, column) >= _MIN_AGREEMENT_COUNT:
            attributes[role] = column
    return attributes


def _count_agreements(table: Table, roles: dict[str, int], column: int) -> int:
    """Counts the users who give an item the same value in `column` as its first user does.

    The value with the most agreements is excluded, because ratings may be nearly constant.
    """
    user, item = f"c{roles['user']}", f"c{roles['item']}"
    count = f"count(DISTINCT ({user}, {item})) - count(DISTINCT {item})"
    counts = f"SELECT {count} AS n FROM cells GROUP BY c{column}"
    return table.fetch_value(f"SELECT sum(n) - max(n) FROM ({counts})")


def _replace_line_number(table: Table, roles: dict[str, int], spec: columns.RoleSpec) -> None:
    """An "item id" that never repeats numbers an order's lines, if another item column repeats."""
    others = [
        i for i in table.find_unassigned(roles) if spec.has_alias("item", table.get_header(i))
    ]
    if others and len({*table.get_sample(roles["item"])}) == len(table.head):
        counts = f"count(*), count(DISTINCT c{roles['item']}), count(DISTINCT c{others[0]})"
        ((row_count, id_count, other_count),) = table.fetch_rows(f"SELECT {counts} FROM cells")
        if id_count == row_count and 1 < other_count < _MAJORITY_FRACTION * row_count:
            roles["item"] = others[0]


def _assign_time_role(table: Table, roles: dict[str, int], spec: columns.RoleSpec) -> None:
    """Uses the one column of times that describes the events, whatever its name."""
    candidates, ids = [], [roles["user"], roles["item"]]
    for column in table.find_unassigned(roles):
        name, cells = table.get_header(column), table.get_sample(column)
        pattern = _EPOCH_TIME if name in columns.TIME_NAMES else DATE
        time_count = sum(bool(DATE.fullmatch(cell) or pattern.fullmatch(cell)) for cell in cells)
        is_time = time_count > _MAJORITY_FRACTION * len(table.head)
        if is_time and not (name in columns.ATTRIBUTE_NAMES or is_attribute(table, column, ids)):
            candidates.append(column)
    candidates = [i for i in candidates if len({*table.get_sample(i)}) > 1] or candidates
    if len(candidates) > 1:
        raise InputError(
            f"{table.label}: {' and '.join(map(table.get_label, candidates))} hold times. Name the "
            f"events' time, as in {spec.format_flag(time=table.names[candidates[0]])}, or pass "
            f"{spec.format_flag(time='')} for none."
        )
    if candidates:
        roles["time"] = candidates[0]


def _assign_event_role(table: Table, roles: dict[str, int], context: ReadContext) -> None:
    """Adds the event type column to `roles`, unless explicit ratings take precedence."""
    rating, weights = roles.get("rating"), context.schema.event_weights | context.options.weights

    def has_event_types(column: int) -> bool:
        cells = table.get_sample(column)
        if len(types := {*cells}) > _MAX_TYPE_COUNT:
            return False
        matches = {name: match for name in types if (match := match_event_name(name))}
        if not weights and table.get_header(column) in columns.STATUS_NAMES:
            is_fulfillment = all(match.weight == PURCHASE_WEIGHT for match in matches.values())
            if has_failures(types) or (is_fulfillment and context.purpose == "training"):
                return False  # a status describes its order, and is no event of its own
        known = {name for name in types if name.lower() in weights or name in matches}
        return sum(cell in known for cell in cells) > _MAJORITY_FRACTION * len(cells)

    if rating is not None and has_event_types(rating):
        roles["event"] = roles.pop("rating")
    elif weights or rating is None or not columns.is_rating_name(table.get_header(rating)):
        unused = table.find_unassigned(roles)
        unused = [i for i in unused if 0 < len({*table.get_sample(i)}) <= _MAX_TYPE_COUNT]
        stored_name = context.schema.roles.get("event")
        matches = [i for i in unused if table.names[i] == stored_name]
        matches += [i for i in unused if table.get_header(i) in columns.EVENT_NAMES]
        if matches := matches or [*filter(has_event_types, unused)]:
            roles["event"] = matches[0]
