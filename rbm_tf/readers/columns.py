"""Assigns roles to columns: from `--columns`, by conventional name, or by position."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from rbm_tf.errors import InputError
from rbm_tf.readers.tables import Table

_USERS = "user customer reviewer visitor member account client listener reader player"
ITEM_NOUNS = (
    "item movie product book track song artist film anime game video article business recipe"
)


def _build_id_aliases(nouns: str, extra_aliases: str) -> str:
    aliases = (noun + suffix for noun in nouns.split() for suffix in ("id", "", "idx", "key"))
    return " ".join([*aliases, extra_aliases, *(noun + "name" for noun in nouns.split())])


_COUNTS = (
    "count counts plays playcount listens listencount clicks views purchases quantity qty "
    "frequency visits playtime units times"
)
_RATINGS = (
    "rating ratings userrating bookrating movierating stars starrating overall score userscore "
    "reviewscore rate grade vote"
)
_WEIGHTS = "weight weights strength eventstrength confidence"
_LABELS = (
    "label click clicked like purchase purchased buy bought converted conversion watched viewed "
    "played read ordered booked booking accepted engaged interacted target reward response clk "
    "recommended voted up paid"
)
_FLAG_WORDS = "is has was did flag bool binary item user float"  # as in "is_click"
# Within a role, an earlier alias takes precedence.
_ALIASES = {
    "user": _build_id_aliases(_USERS, "uid userpseudoid sessionid session"),
    "item": _build_id_aliases(ITEM_NOUNS, "iid isbn parentasin asin sku stockcode aid"),
    "rating": f"{_RATINGS} {_COUNTS} {_WEIGHTS} value liked like clicked click label",
    "time": (
        "timestamp datetime timems date time ts unixtime unixtimestamp unixreviewtime timestampms "
        "ratedat createdat updatedat eventtime ratingdate reviewdate reviewtime orderdate "
        "invoicedate eventtimestamp eventdate purchasedate transactiondate"
    ),
    "event": "",  # detected from cell values too, after the other roles are assigned
    "title": "title " + " ".join(f"{noun}title {noun}name" for noun in ITEM_NOUNS.split()),
    "genres": "genres genre moviegenres categories category tags class",
}
_NAMES = {role: aliases.split() for role, aliases in _ALIASES.items()}


@dataclass(frozen=True)
class NameSet:
    """The column names that are one of `names`, or contain one of `words`."""

    names: str = ""
    words: str = ""

    def __contains__(self, name: str) -> bool:
        is_listed = _normalize(name) in self.names.split()
        return is_listed or not {*split_words(name)}.isdisjoint(self.words.split())


COUNT_NAMES = NameSet(_COUNTS, words=_COUNTS)
WEIGHT_NAMES = NameSet(_WEIGHTS)
STAR_NAMES = NameSet("starrating", words="star stars")
EVENT_NAMES = NameSet(
    "event eventtype eventname feedbacktype action actiontype interactiontype behavior behaviour "
    "behaviortype behaviourtype activitytype"
)
DESCRIPTION_NAMES = NameSet("description productdescription itemdescription")
STATUS_NAMES = NameSet(words="status state outcome result")
TIME_NAMES = NameSet(words="time timestamp date datetime dat dt ts day at on when")
VALUE_NAMES = NameSet(words="value score")
# Names such as "rating_count" or "page_position", which are not the row's feedback.
METADATA_NAMES = NameSet(
    words="avg average mean total helpful id date time day weekday dow week month quarter hour "
    "year age position pos rank index order step page slot price size type category level version "
    "number"
)
# Names such as "signup_date" or "account_status", which describe a user or an item.
ATTRIBUTE_NAMES = NameSet(
    words="user customer account member membership subscription newsletter stock signup registered "
    "registration joined birth birthday dob release released published launch since first"
)


class MissingColumnError(InputError):
    """A table lacks the column `column_name`, which a flag names."""

    def __init__(self, message: str, column_name: str = "") -> None:
        super().__init__(message)
        self.column_name = column_name


@dataclass(frozen=True)
class RoleSpec:
    """The roles of one type of table, with the column names recognized for each role."""

    names: dict[str, list[str]]
    overrides: dict[str, str]  # from --columns; "" disables the role
    required: tuple[str, ...]
    stored_roles: dict[str, str] = field(default_factory=dict)  # column names that come first

    def format_flag(self, **extra: str) -> str:
        """Returns the shell-quoted `--columns` flag that adds `extra` to the user's overrides."""
        entries = (f"{role}={column}" for role, column in (self.overrides | extra).items())
        return f"--columns {shlex.quote(','.join(entries))}"

    def has_alias(self, role: str, name: str) -> bool:
        """Returns whether `name` is a conventional name for `role`."""
        return _normalize(name) in self.names[role]

    def count_named_roles(self, row: Sequence[str]) -> int:
        """Returns how many roles `row` would name if it were the header."""
        cells = set(map(_normalize, row)) - {""}
        return sum(
            bool(cells & {*names, _normalize(self.overrides.get(role, "")).lstrip("0123456789")})
            for role, names in self.names.items()
        )

    def resolve_overrides(self, table: Table) -> dict[str, int]:
        """Maps the overridden roles to column indices of `table`."""
        roles = {role: _find_column(table, name) for role, name in self.overrides.items() if name}
        if len(set(roles.values())) < len(roles):
            raise InputError(
                f"{table.location}: --columns assigns two roles to one column. Remove one."
            )
        return roles

    def resolve_roles(self, table: Table) -> dict[str, int]:
        """Maps roles to column indices of `table`, by its header or else by position."""
        row, header, roles = table.get_first_row(), table.header, self.resolve_overrides(table)
        names = ["" if i in roles.values() else name for i, name in enumerate(header or [])]
        nested = table.nested_names
        matches = self.match_columns(names, nested) if header else self._match_order(row, roles)
        for role, column in matches.items():
            if role not in self.overrides and column not in roles.values():
                roles[role] = column
                if header and [*map(_normalize, names)].count(_normalize(names[column])) > 1:
                    raise InputError(
                        f'{table.location}: two columns are named "{_normalize(names[column])}". '
                        f"Choose one by position, as in --columns {role}={column + 1}."
                    )
        missing = [role for role in self.required if role not in roles]
        unassigned = table.find_unassigned(roles)
        if len(missing) == len(unassigned) == 1 and header and header[unassigned[0]]:
            roles[missing.pop()] = unassigned[0]
        if missing:
            raise _build_missing_role_error(table, missing, self.required)
        return {role: roles[role] for role in self.names if role in roles}

    def match_columns(self, header: Sequence[str], nested: Collection[str] = ()) -> dict[str, int]:
        """Maps roles to the columns of `header` that have their names, as do paths in `nested`."""
        indices: dict[str, int] = {}
        for part_count in (0, 2, 1):  # the whole name, then "product.id", then "product_id"
            for column, name in enumerate(header):
                if name and (not part_count or name in nested):
                    indices.setdefault(_normalize("".join(name.split(".")[-part_count:])), column)
        roles = {
            role: indices[alias]
            for role, aliases in self.names.items()
            for alias in reversed(aliases)
            if alias in indices
        }
        return roles | {
            r: header.index(name) for r, name in self.overrides.items() if name in header
        }

    def _match_order(self, row: Sequence[str], assigned: dict[str, int]) -> dict[str, int]:
        roles = [role for role in self.names if role != "event"]
        if any(assigned.get(role, 0) > 1 for role in self.required):
            return {self.required[0]: 0}  # the default column order does not apply
        if "time" in roles and len(row) > 2 and _TIME.match(row[2]):
            roles = ["user", "item", "time", "rating"]
        elif "time" in roles and len(row) > 3 and not _TIME.match(row[3]):
            return {}  # possibly a wide matrix
        return dict(zip(roles, range(len(row)), strict=False))


_TIME = re.compile(r"\d{8}|\w+[-/. ]\w+[-/., ]+\d+")


def build_events_spec(
    columns: str | None, stored_roles: dict[str, str], excluded_roles: Sequence[str] = ()
) -> RoleSpec:
    """Returns the event roles under `columns` and `stored_roles`, less `excluded_roles`."""
    names = {}
    for role in ("user", "item", "rating", "time", "event"):
        stored_name = _normalize(stored_roles.get(role, "")).lstrip("0123456789")
        names[role] = [stored_name, *_NAMES[role]] if stored_name else _NAMES[role]
    overrides = {role: name for role, name in parse_columns_flag(columns).items() if role in names}
    overrides |= dict.fromkeys(excluded_roles, "")
    return RoleSpec(names, overrides, ("user", "item"), stored_roles)


def build_items_spec(columns: str | None, item_columns: str | None, id_name: str = "") -> RoleSpec:
    """Returns the roles of an items table, under the flags `columns` and then `item_columns`.

    `id_name` is the name of the events' item column, which is an additional alias.
    """
    item_names = [_normalize(id_name)] if id_name and not id_name.isdecimal() else []
    item_names += [name for name in _NAMES["item"] if name.endswith("id")] + ["id", *_NAMES["item"]]
    names = {"item": item_names, "title": [*_NAMES["title"], "name"], "genres": _NAMES["genres"]}
    shared = {role: name for role, name in parse_columns_flag(columns).items() if role != "item"}
    overrides = shared | parse_columns_flag(item_columns)
    return RoleSpec(
        names, {role: overrides[role] for role in names if role in overrides}, ("item",)
    )


def build_id_spec(role: str) -> RoleSpec:
    """Returns the roles of a table that lists the ids of `role`."""
    return RoleSpec({role: [*_NAMES[role], "id", "ids", f"{role}s", f"{role}ids"]}, {}, (role,))


def find_inline_title_columns(header: Sequence[str], columns: str | None) -> dict[str, int]:
    """Returns the title and genres indices in a ratings `header`, given the `columns` flag."""
    # A bare "name" is not an alias here, because it may be the user's name.
    names = {
        "title": [*_NAMES["title"], *DESCRIPTION_NAMES.names.split()],
        "genres": _NAMES["genres"],
    }
    for role in names.keys() & (overrides := parse_columns_flag(columns)):
        names[role] = [_normalize(overrides[role])] if overrides[role] else []
    return RoleSpec(names, {}, ()).match_columns(header)


def is_rating_name(name: str) -> bool:
    """Returns whether `name` denotes a rating. "" does: a headerless third column is the rating."""
    return not _normalize(name) or name in NameSet(_RATINGS, words="rating stars liked")


def is_feedback_name(name: str) -> bool:
    """Returns whether `name` is like `rating_val` or `purchase_count`, but not `rating_count`."""
    is_rating_or_count = is_rating_name(name) != (name in COUNT_NAMES)
    return bool(name) and is_rating_or_count and name not in METADATA_NAMES


def is_id_name(name: str) -> bool:
    """Returns whether the column `name` denotes an id."""
    return _normalize(name) in _NAMES["user"] + _NAMES["item"] or split_words(name)[-1:] == ["id"]


def is_label_name(name: str) -> bool:
    """Returns whether `name` is like `is_click`, which says if a shown item was chosen."""
    words = {*split_words(name.rpartition(".")[2])} - {*_FLAG_WORDS.split()}
    return bool(words) and words < {*_LABELS.split()} and _normalize(name) != "like"


def is_refund_name(name: str) -> bool:
    """Returns whether `name` is like `qty_refunded` or `cancelled_at`."""
    words = "refund refunded refunds return returned returns cancelled canceled cancellation"
    words += " void voided skip skipped failed deleted disliked"
    other_words = f"policy eligible window rate url visit visitor {ATTRIBUTE_NAMES.words}"
    return name in NameSet(words=words) and name not in NameSet(words=other_words)


def is_ratio_name(name: str) -> bool:
    """Returns whether `name` is like `watch_ratio` or `percent_played`."""
    is_fraction = name in NameSet(words="ratio rate percent percentage pct fraction")
    words = "watch watched play played view viewed listened read complete completed completion"
    return (is_fraction and name in NameSet(words=words)) or name in NameSet("completion progress")


def is_outcome_name(name: str) -> bool:
    """Returns whether the last key of the path `name` may say that an event did not count."""
    key = name.rpartition(".")[2]
    return key in STATUS_NAMES or is_refund_name(key) or is_label_name(key) or is_ratio_name(key)


def split_words(name: str) -> list[str]:
    """Splits `name` into lowercase words: `addToCart` and `ADD_TO_CART` give add, to, cart."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _normalize(name: str) -> str:
    """Maps `User-ID`, `user_id` and RecBole's `user_id:token` to `userid`."""
    return re.sub(r":(token|float)\w*$|[\W_]", "", name.casefold())


def parse_columns_flag(columns: str | None) -> dict[str, str]:
    """Returns the column of each role in the flag value `columns`."""
    overrides = {}
    for entry in columns.split(",") if columns else []:
        role, equals, column = (part.strip() for part in entry.partition("="))
        if not equals or role not in _NAMES:
            raise InputError(
                f'--columns: "{entry}" is not ROLE=COLUMN with a role among {", ".join(_NAMES)}. '
                "Write it as in user=who,item=2."
            )
        overrides[role] = column
    return overrides


def _find_column(table: Table, column: str) -> int:
    names = table.header or []
    if column in names:
        return names.index(column)
    if column.isdecimal() and 1 <= int(column) <= len(table.names):
        return int(column) - 1
    if _normalize(column) in (normalized := list(map(_normalize, names))):
        return normalized.index(_normalize(column))
    cause = f'there is no column "{column}" {_list_columns(table)}'
    raise MissingColumnError(f"{table.location}: {cause}. Correct --columns.", column)


def _list_columns(table: Table) -> str:
    if not table.header:
        return f"among {len(table.names)} without a header"
    names = ", ".join(f'"{name[:30]}"' for name in table.header[:8])
    return "among " + names + ", ..." * (len(table.header) > 8)


def _build_missing_role_error(
    table: Table, missing: list[str], required: Sequence[str]
) -> InputError:
    is_ratings = len(required) > 1 and len(table.names) > 2
    example = ",".join(f"{role}=COLUMN" for role in [*required, *["rating"] * is_ratings])
    hint = f"Assign the roles with --columns {example}"
    if is_ratings:
        hint += "; a wide matrix, with a column for each item, must become user,item,rating rows"
    cause = f"found no {' or '.join(missing)} column {_list_columns(table)}"
    return InputError(f"{table.location}: {cause}. {hint}.")
