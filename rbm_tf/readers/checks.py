"""Sanity checks that detect misassigned columns and unusable training data."""

import numpy as np

from rbm_tf.data.interactions import Interactions
from rbm_tf.errors import InputError
from rbm_tf.readers.context import ReadContext
from rbm_tf.readers.events import Events

_MIN_ROW_COUNT = 50  # from this size on, real ids are expected to repeat
_STAR_RATINGS = {f"{half / 2:{form}}" for half in range(21) for form in ("g", ".1f")}


def check_rows(events: Events, context: ReadContext) -> None:
    """Raises if most rows of `events` were skipped, or if under `context` its ids are no ids."""
    scanner, spec, label = events.scanner, context.role_spec, events.label
    if scanner.skipped_row_count > len(events):
        raise InputError(
            f"{label}: most rows are bad ({scanner.format_reasons()}), too many to skip. "
            f"The first: {scanner.first_skipped}. Fix the export, or check --columns."
        )
    if context.purpose != "training":  # the roles are settled, and an increment may be atypical
        return
    is_settled = "user" in spec.overrides or context.options.guest_id is not None
    if scanner.absent_row_count > len(events) and not is_settled:
        table, column = events.table, events.roles["user"]
        unused = table.find_unassigned(events.roles)
        complete_columns = [
            table.get_label(i) for i in unused if len(table.get_sample(i)) == len(table.head)
        ]
        hint = f" (always filled: {', '.join(complete_columns[:6])})" * bool(complete_columns)
        row_count = scanner.absent_row_count + scanner.skipped_row_count + len(events)
        raise InputError(
            f"{label}: {table.get_label(column)} is empty in {scanner.absent_row_count:,} of "
            f"{row_count:,} rows, too many to skip. Name a "
            f"visitor's or a session's id with --columns user=COLUMN{hint}, or pass "
            f"{spec.format_flag(user=str(column + 1))} if most rows really are guests'."
        )
    if events.table.header or len(events) < _MIN_ROW_COUNT:
        return
    for role in ("user", "item"):
        if role not in spec.overrides and (cause := _diagnose_id_column(events, role)):
            raise InputError(
                f"{label}: {events.table.get_label(events.roles[role])} was read as the {role}, "
                f"but {cause}. Assign the roles with --columns user=COLUMN,item=COLUMN. The "
                f"first row is {', '.join(events.table.get_first_row()[:8])}."
            )


def check_learnable(label: str, events: Interactions) -> list[str]:
    """Raises if `events`, from the source `label`, have no training signal. Returns warnings."""
    for role, ids in (("user", events.user_ids), ("item", events.items.ids)):
        if len(ids) < 2:
            raise InputError(
                f"{label}: every row has the same {role}, so there is nothing to learn. "
                f"Provide ratings of several {role}s, or check --columns."
            )
    if events.feedback == "ratings" and np.isnan(events.value).all():
        raise InputError(
            f"{label}: every row is unrated. Drop --unrated and pass --feedback clicks."
        )
    if events.feedback != "ratings" and not (events.value > 0).any():
        raise InputError(f"{label}: no row is positive feedback. Check --columns and --events.")
    merged = events.merged
    causes = {
        "no user has two items": merged.lengths.max() < 2,
        "no item has two users": merged.counts.max() < 2,
    }
    return [
        f"Warning: {cause}, so recommendations cannot be personalized. Check the columns."
        for cause, is_true in causes.items()
        if is_true
    ]


def _diagnose_id_column(events: Events, role: str) -> str:
    """Returns why the column of `role` does not look like ids, or "" if it does."""
    ids = events.names[role]
    if len(ids) == len(events) and len(events.table.get_first_row()) > 2:
        return "no value repeats, as with row numbers or times"
    if role == "item" and "rating" not in events.roles and _STAR_RATINGS.issuperset(ids):
        return f"it holds only {len(ids)} small numbers, as ratings do"
    return ""
