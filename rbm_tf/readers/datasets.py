"""Converts parsed events to a dataset of ratings, or of positive and negative weights."""

from dataclasses import replace

import numpy as np

from rbm_tf.data.catalog import Catalog
from rbm_tf.data.dataset import Dataset
from rbm_tf.data.ingestion_state import IngestionState
from rbm_tf.data.interactions import Feedback, Interactions
from rbm_tf.data.returns import cancel_returns
from rbm_tf.errors import InputError
from rbm_tf.readers import ids
from rbm_tf.readers.checks import check_rows
from rbm_tf.readers.columns import COUNT_NAMES, WEIGHT_NAMES, is_label_name
from rbm_tf.readers.context import ReadContext
from rbm_tf.readers.event_types import assign_weights, describe_weights
from rbm_tf.readers.events import Events, describe_events, read_events
from rbm_tf.readers.feedback import detect_feedback
from rbm_tf.readers.outliers import infer_rating_scale
from rbm_tf.readers.tables import NoRowsError, Sources, Table
from rbm_tf.readers.ties import sort_interactions

_MIN_CELL_COUNT = 100  # a smaller table may be dense by chance


def read_dataset(tables: Sources, context: ReadContext) -> tuple[Dataset, Table]:
    """Reads `tables` under `context`, and returns their rows and the first table.

    Returns are not canceled yet. What only a full pass can show takes a second one, which
    locates the invalid rows.
    """
    events, options = read_events(tables, context), context.options
    if ids.infer_null_tokens(events.names, events.columns, context):
        events = read_events(tables, context)
    if context.purpose != "test":
        user_ids, user = events.names["user"], events.columns["user"]
        ids.check_guest_placeholder(events.label, user_ids, user, context)
        check_rows(events, context)
    feedback, reason = _resolve_feedback(events, context)
    if feedback == "ratings" and context.purpose != "test":
        if (ratings := events.columns.get("rating")) is None:
            raise InputError(
                f"{events.label}: found no rating column. Name it with --columns rating=COLUMN."
            )
        ratings = np.append(context.previous.value, ratings) if context.previous else ratings
        if not options.bounds and (rating_range := infer_rating_scale(events.label, ratings)):
            context.rating_range = rating_range
            events = read_events(tables, context)
            feedback, reason = _resolve_feedback(events, context)

    names, columns, scanner = events.names, events.columns, events.scanner
    notes = [describe_events(events, context), *scanner.get_notes()]
    notes += [*ids.check_ids("user", names["user"]), *ids.check_ids("item", names["item"]), reason]
    value = _compute_values(events, feedback, context, notes)
    items, time = Catalog.from_ids(names["item"]), columns.get("time")
    rows = Interactions(
        names["user"], items, columns["user"], columns["item"], value, time, feedback
    )
    rows = rows if feedback == "ratings" else _filter_rows(rows, value != 0)
    if not len(rows):
        raise NoRowsError(f"{events.label}: every row has weight 0. Check --columns and --events.")
    rows, order_notes = sort_interactions(rows)

    # A negative quantity is a return, but a negative weight is negative feedback.
    name, is_signed = events.value_name, "event" not in columns or context.schema.has_signed_events
    is_count = name in COUNT_NAMES or (options.feedback == "counts" and name not in WEIGHT_NAMES)
    has_quantities = bool(is_count and is_signed) and feedback != "ratings"
    state = IngestionState(context.options.overrides, context.schema, has_quantities)
    counts = scanner.skipped_row_count, scanner.absent_row_count
    return Dataset(rows, notes + order_notes, *counts, options.bounds, state), events.table


def finalize_dataset(dataset: Dataset) -> Dataset:
    """Cancels returns in `dataset`, reduces clicks to their sign and removes constant times."""
    rows, notes = dataset.interactions, [*dataset.notes]
    if dataset.ingestion_state.has_quantities and (remaining := cancel_returns(rows)) is not rows:
        notes.append(
            f"Returns, which are negative counts, cancel their purchases: "
            f"{np.count_nonzero(rows.value < 0):,}. Where a user kept none of an item, that "
            f"is negative feedback: {np.count_nonzero(remaining.value < 0):,}."
        )
        rows = remaining
    if rows.feedback == "clicks" and (np.abs(rows.value) != 1).any():
        rows = replace(rows, value=np.sign(rows.value))
    if rows.time is not None and not rows.has_timestamps:
        rows = replace(rows, time=None)
    if repeat_count := len(rows) - len(rows.merged):
        rule = "The latest rating counts." if rows.feedback == "ratings" else "Their events add up."
        notes.append(f"Rows that repeat a user and item: {repeat_count:,}. {rule}")
    raw_rows = None if rows is dataset.interactions else dataset.interactions
    state = replace(dataset.ingestion_state, raw_rows=raw_rows)
    return replace(dataset, interactions=rows, notes=notes, ingestion_state=state)


def drop_matrix_fillers(dataset: Dataset) -> Dataset:
    """Drops the unrated cells of a melted matrix in `dataset`, which would mark all items seen."""
    rows, is_unrated = dataset.interactions, np.isnan(dataset.interactions.value)
    is_dense = len(rows) == len(rows.user_ids) * len(rows.items) >= _MIN_CELL_COUNT
    cause, notes = "very user has a row for every item", []
    if is_dense and is_unrated.any() and not is_unrated.all():
        rows = _filter_rows(rows, ~is_unrated)
        notes = [f"Unrated rows left out: {is_unrated.sum():,}. E{cause}, so none means seen."]
    elif is_unrated.any():
        notes = [f"Rows that are seen, not rated: {is_unrated.sum():,}."]
    elif is_dense and (rows.value == 0).any():
        remedy = "If 0 only fills a matrix, pass --unrated 0 or --feedback counts."
        notes = [f"Warning: e{cause}, so all items count as seen. {remedy}"]
    return replace(dataset, interactions=rows, notes=dataset.notes + notes)


def _resolve_feedback(events: Events, context: ReadContext) -> tuple[Feedback, str]:
    """Returns the feedback type and a note with the reason."""
    options, schema = context.options, context.schema
    values, name = events.columns.get("rating"), events.value_name
    if (expected := options.expected_feedback) == "auto":
        if "event" in events.roles:
            return "counts", "The feedback is counts: each type of event has a weight."
        feedback, reason = detect_feedback(values, name, events.get_repeat_fraction)
        if feedback == "clicks" and values is not None:
            schema.constant_value = 1.0 if is_label_name(name) else float(values[0])
        return feedback, f"The feedback is {feedback}: {reason}. --feedback overrides this."
    if context.purpose != "append":
        scale_flag = "--scale" if options.bounds else "--unrated"
        flag = scale_flag if options.feedback == "auto" else f"--feedback {expected}"
        return expected, f"The feedback is {expected}, set by {flag}."
    if schema.constant_value is not None and values is not None:
        others = values[(values != schema.constant_value) & ~(is_label_name(name) & (values == 0))]
        if len(others) and name in COUNT_NAMES:
            expected, schema.constant_value = "counts", None
        elif len(others):
            raise InputError(
                f'{events.label}: "{name}" is {others[0]:g} here. In the model it is always '
                f"{schema.constant_value:g}, so its rows are clicks. Train on the whole log, "
                "without --warm_start."
            )
    return expected, f"The feedback is {expected}, as in the model's rows."


def _compute_values(
    events: Events, feedback: Feedback, context: ReadContext, notes: list[str]
) -> np.ndarray:
    """Returns each row's rating or weight, and extends `notes`."""
    value = events.columns.get("rating")
    if value is None:
        value = np.full(len(events), np.nan if feedback == "ratings" else 1, np.float32)
    elif feedback == "clicks" and context.schema.constant_value not in (None, 1):
        value = np.ones_like(value)
    if feedback != "ratings" and (zero_count := np.count_nonzero(value == 0)):
        notes.append(f"Rows with a count of 0, which are not events, left out: {zero_count:,}.")
    if "event" not in events.columns:
        return value
    names, counts = events.names["event"], np.bincount(events.columns["event"])
    weights = assign_weights(events.label, names, counts, "rating" in events.roles, context)
    notes.append(describe_weights(names, counts, weights))
    weight = weights[events.columns["event"]]
    # A return may be marked by its type, by its quantity's sign, or by both.
    return np.where(weight < 0, np.abs(value), value) * weight


def _filter_rows(rows: Interactions, mask: np.ndarray) -> Interactions:
    """Returns the rows in `mask`, without the users and items that no longer occur."""
    return rows if mask.all() else rows.select(mask).drop_unused_ids()
