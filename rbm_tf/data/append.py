"""Appends an increment to a model's interactions, as if both had been read from one log."""

import hashlib
from copy import deepcopy
from dataclasses import replace

import numpy as np

from rbm_tf.data.catalog import Catalog, are_catalogs_equal, merge_catalogs
from rbm_tf.data.dataset import Dataset
from rbm_tf.data.ingestion_state import IngestionState
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.options import ReadOptions
from rbm_tf.data.overlap import are_later, are_repeated, reindex_interactions
from rbm_tf.data.read_schema import ReadSchema
from rbm_tf.data.sources import DataSource, find_item_tables, load_increment
from rbm_tf.errors import InputError
from rbm_tf.readers.catalog import attach_catalog
from rbm_tf.readers.context import ReadContext
from rbm_tf.readers.datasets import finalize_dataset
from rbm_tf.readers.ids import NULL_TOKEN, match_ids
from rbm_tf.readers.tables import NoRowsError
from rbm_tf.readers.times import classify_time_magnitude

# An untimed increment that repeats this fraction of the model's rows is a copy of the full log.
MIN_FULL_LOG_FRACTION = 0.9
TIME_RESOLUTIONS, MIN_RESOLUTION_EVIDENCE = (86_400, 60), 3  # seconds; distinct times


def append_interactions(
    previous: Interactions,
    state: IngestionState,
    data: DataSource,
    items: DataSource | None,
    options: ReadOptions,
) -> tuple[Dataset, bool]:
    """Returns `previous` followed by the new rows of `data`, and whether anything changed.

    `options` override those stored in `state`. `items` updates the catalog.
    """
    if options.expected_feedback not in ("auto", previous.feedback):
        raise InputError(
            f"the model's rows are {previous.feedback}, and the reading flags specify "
            f"{options.expected_feedback}. Drop those flags, or train from scratch on all the rows."
        )
    options = merge_read_options(state, options)
    old = state.raw_rows or _expand_merged_clicks(previous)
    context = _build_context(old, state.schema, options)
    try:
        increment = load_increment(data, context)
    except NoRowsError as error:  # a day without events is valid
        empty = replace(old.select(slice(0)), items=previous.items)
        increment = Dataset(empty, [f"Warning: {error}"], ingestion_state=state)
    new, notes = increment.interactions, [*increment.notes]
    if old.time is not None and new.time is None:
        raise InputError(
            "the model's rows have timestamps, and the new rows have none. "
            "Add the column, or name it with --columns time=COLUMN."
        )
    if old.time is None and new.time is not None:
        notes.append("The model's rows have no timestamps, so those of the new rows are ignored.")

    old = replace(_drop_guests(old, context), feedback=new.feedback)
    user_ids = np.union1d(old.user_ids, new.user_ids)
    catalog = previous.items.reindex(np.union1d(previous.items.ids, new.items.ids))
    # An increment is too small to infer the title column, or an item's most frequent title.
    if previous.items.titles.any():
        catalog = merge_catalogs(new.items.reindex(catalog.ids), catalog)
    old, new = (reindex_interactions(log, user_ids, catalog) for log in (old, new))
    fingerprints = state.batch_fingerprints
    if old.time is None:
        fingerprints = fingerprints or (_compute_fingerprint(old),)
        fingerprint = _compute_fingerprint(new)
        new = replace(new, time=None)
        is_new = _find_new_untimed_rows(old, new) & (fingerprint not in fingerprints)
        if is_new.any():
            fingerprints += (fingerprint,)
    else:
        is_new = ~are_repeated(new, old, resolution=max(map(_get_time_resolution, (old, new))))
        if state.merged_until is not None:
            is_new &= are_later(new, old.select(old.time <= state.merged_until))
    duplicates = "" if is_new.all() else f" Duplicate rows skipped: {(~is_new).sum():,}."
    notes.append(f"New rows: {is_new.sum():,}, after the model's {len(old):,}.{duplicates}")

    rows = _concatenate(old, new.select(is_new))
    if items is not None:
        rows = replace(rows, items=Catalog.from_ids(catalog.ids))
        tables = find_item_tables(items)
        rows, item_notes = attach_catalog(rows, tables, context, include_all=True)
        rows = replace(rows, items=merge_catalogs(catalog.reindex(rows.items.ids), rows.items))
        notes += item_notes

    has_new_rows = bool(is_new.any())
    if state.has_quantities is None:
        state = replace(state, has_quantities=increment.ingestion_state.has_quantities)
    state = replace(
        state,
        options=options.overrides,
        schema=context.schema,
        batch_fingerprints=fingerprints,
        has_appended_rows=state.has_appended_rows or has_new_rows,
    )
    dataset = Dataset(
        rows, notes, increment.skipped_row_count, increment.guest_row_count, options.bounds, state
    )
    has_changed = has_new_rows or len(user_ids) != len(previous.user_ids)
    has_changed = has_changed or not are_catalogs_equal(rows.items, previous.items)
    return finalize_dataset(dataset), has_changed


def merge_read_options(state: IngestionState, options: ReadOptions) -> ReadOptions:
    """Returns `options` with those stored in `state` as defaults. `skip_bad_rows` applies once."""
    stored = {name: value for name, value in state.options.items() if name != "skip_bad_rows"}
    return ReadOptions(**stored | options.overrides)


def _build_context(old: Interactions, schema: ReadSchema, options: ReadOptions) -> ReadContext:
    schema = deepcopy(schema)
    if old.time is not None and not schema.time_unit:  # the rows came from format 1 or 2, or memory
        schema.time_unit = classify_time_magnitude(float(np.median(old.time)))
    return ReadContext(replace(options, feedback=old.feedback), "append", schema, old)


def _drop_guests(old: Interactions, context: ReadContext) -> Interactions:
    """An id that now means a guest meant one in the `old` rows too."""
    is_guest = old.user_ids == context.options.overrides.get("guest_id")
    if "user" in context.schema.null_token_roles:
        is_guest |= match_ids(old.user_ids, NULL_TOKEN)
    return reindex_interactions(old, old.user_ids[~is_guest], old.items) if is_guest.any() else old


def _get_time_resolution(rows: Interactions) -> int:
    """Returns the seconds to which the times of `rows` were cut, as by a spreadsheet."""
    assert rows.time is not None
    seconds = np.floor(rows.time)
    coarse = [resolution for resolution in TIME_RESOLUTIONS if not (seconds % resolution).any()]
    return coarse[0] if coarse and len(np.unique(seconds // 60)) >= MIN_RESOLUTION_EVIDENCE else 1


def _expand_merged_clicks(rows: Interactions) -> Interactions:
    """Returns one row per click. Format 1 stored a user's clicks on an item as one row."""
    if rows.feedback != "clicks" or not (rows.value > 1).any():
        return rows
    rows = rows.select(np.arange(len(rows)).repeat(np.maximum(rows.value, 1).astype(int)))
    return replace(rows, value=np.sign(rows.value))


def _find_new_untimed_rows(old: Interactions, new: Interactions) -> np.ndarray:
    """A rating is new if it changed. A repeated event is new unless `new` is the full log."""
    if old.feedback == "ratings":
        is_unchanged = are_repeated(new.merged, old.merged)
        return are_later(new, new.merged.select(is_unchanged))
    if len(new) >= MIN_FULL_LOG_FRACTION * len(old):
        is_repeated = are_repeated(new, old)
        if is_repeated.sum() >= MIN_FULL_LOG_FRACTION * len(old):
            return ~is_repeated
    return np.ones(len(new), bool)


def _compute_fingerprint(rows: Interactions) -> str:
    """Returns a hash that depends neither on row order nor on user and item indices."""
    users, user = np.unique(rows.user, return_inverse=True)
    items, item = np.unique(rows.item, return_inverse=True)
    table = np.stack([user, item, rows.value, *([] if rows.time is None else [rows.time])])
    digest = hashlib.sha256("\n".join([*rows.user_ids[users], *rows.items.ids[items]]).encode())
    digest.update(table[:, np.lexsort(table)].tobytes())
    return digest.hexdigest()[:16]


def _concatenate(old: Interactions, new: Interactions) -> Interactions:
    """Sorts by user and time. The sort is stable, so `new` rows come last among ties."""
    user, item = np.append(old.user, new.user), np.append(old.item, new.item)
    time = None if old.time is None or new.time is None else np.append(old.time, new.time)
    rows = replace(old, user=user, item=item, value=np.append(old.value, new.value), time=time)
    return rows.select(np.lexsort([user] if time is None else [time, user]))
