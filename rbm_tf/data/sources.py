"""Loads the sources that `--data`, `--items`, `--test` and `--pairs` name."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Protocol

import numpy as np
import pyarrow as pa
from scipy import sparse

from rbm_tf.data import sample, shop_sample
from rbm_tf.data.dataset import Dataset
from rbm_tf.data.ingestion_state import IngestionState
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.options import DEFAULT_READ_OPTIONS, ReadOptions
from rbm_tf.errors import InputError
from rbm_tf.readers import files, tfds, titles
from rbm_tf.readers.catalog import attach_catalog
from rbm_tf.readers.checks import check_learnable
from rbm_tf.readers.columns import MissingColumnError, parse_columns_flag
from rbm_tf.readers.context import ReadContext
from rbm_tf.readers.datasets import drop_matrix_fillers, finalize_dataset, read_dataset
from rbm_tf.readers.events import read_events
from rbm_tf.readers.id_lists import read_id_list

logger = logging.getLogger(__name__)


class DataFrame(Protocol):
    """A pandas or Polars data frame, or an Arrow table."""

    @property
    def columns(self) -> object: ...


# What `--data` accepts. A string is "sample", "shop", a TFDS name, a path or a glob.
type DataSource = (
    str | os.PathLike[str] | DataFrame | sparse.sparray | sparse.spmatrix | Dataset | Interactions
)
type _Tables = Sequence[DataSource | files.File]


def load(
    data: DataSource, items: DataSource | None = None, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> Dataset:
    """Reads and validates the training `data` and the item table `items`, with `options`."""
    if isinstance(data, str) and data == "shop":
        invoices, products = shop_sample.generate()
        shop = load(invoices, products if items is None else items, options)
        return replace(shop, notes=[shop_sample.NOTE, *shop.notes[1:]])
    try:
        return _load_training(data, items, options)
    except MissingColumnError as error:
        # `--columns item=` may name the id column of the items table alone.
        roles = parse_columns_flag(options.columns)
        if items is None or options.item_columns or roles.pop("item", None) != error.column_name:
            raise
        columns = ",".join(f"{role}={name}" for role, name in roles.items()) or None
        with suppress(InputError):
            moved = replace(options, columns=columns, item_columns=f"item={error.column_name}")
            return _load_training(data, items, moved)
        raise


def _load_training(data: DataSource, items: DataSource | None, options: ReadOptions) -> Dataset:
    context = ReadContext(options)
    title_file, title_tables = None, list[DataSource | files.File]()
    if dataset := _load_from_memory(data, options):
        context.schema = deepcopy(dataset.ingestion_state.schema)
    else:
        tables, title_file = _find_tables(data)
        dataset, first_table = read_dataset(tables, context)
        if dataset.interactions.feedback == "ratings":
            dataset = drop_matrix_fillers(dataset)
        dataset = finalize_dataset(dataset)
        title_tables = [*tables] if titles.find_inline_roles(first_table, context) else []
    rows, state = dataset.interactions, replace(dataset.ingestion_state, schema=context.schema)
    notes = dataset.notes + check_learnable(_describe_source(data), rows)
    if items is not None:
        rows, item_notes = attach_catalog(rows, find_item_tables(items), context, include_all=True)
        notes, title_file = notes + item_notes, None
    dataset = replace(dataset, interactions=rows, notes=notes, ingestion_state=state)
    return _add_titles(dataset, title_file, title_tables, context)


def load_increment(data: DataSource, context: ReadContext) -> Dataset:
    """Reads `data` under the `context` of an append. Returns are not canceled yet."""
    if dataset := _load_from_memory(data, context.options):
        return dataset
    tables, title_file = _find_tables(data)
    dataset, first_table = read_dataset(tables, context)
    title_tables = tables if titles.find_inline_roles(first_table, context) else []
    return _add_titles(dataset, title_file, title_tables, context)


def find_item_tables(items: DataSource) -> _Tables:
    """Returns the files, or the in-memory table, that `items` names."""
    return files.find_titles(items) if isinstance(items, str | os.PathLike) else [items]


def read_test(
    source: DataSource,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    state: IngestionState | None = None,
) -> Interactions:
    """Reads test rows or histories from `source`, under the training rows' `state` and `options`.

    Returns stay as negative counts. If `options` expect ratings and there are none, values are NaN.
    """
    if not (dataset := _load_from_memory(source, options)):
        context = ReadContext.from_state(options, state or IngestionState())
        dataset, _ = read_dataset(_find_tables(source)[0], context)
        if (rows := dataset.interactions).feedback == "clicks":
            dataset = replace(dataset, interactions=replace(rows, value=np.sign(rows.value)))
    _log_row_count("Bad rows skipped", dataset.skipped_row_count, source)
    _log_row_count("Guest rows skipped", dataset.guest_row_count, source)
    _log_row_count("Rows with no rating", np.isnan(dataset.interactions.value).sum(), source)
    return dataset.interactions


def read_pairs(
    source: DataSource, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the user ids and item ids of `source` in row order, read with `options`."""
    events = read_events(
        _find_tables(source)[0], ReadContext(replace(options, events=None), "pairs")
    )
    _log_row_count("Bad rows skipped", events.scanner.skipped_row_count, source)
    user_ids, item_ids = (events.names[role][events.columns[role]] for role in ("user", "item"))
    return user_ids, item_ids


def read_ids(path: str | os.PathLike[str], role: str, encoding: str | None = None) -> list[str]:
    """Returns the distinct ids of `role` ("item" or "user") in `path`, decoded as `encoding`."""
    ids = (id_ for file in files.find_shards(path) for id_ in read_id_list(file, role, encoding))
    return list(dict.fromkeys(ids))


def _add_titles(
    dataset: Dataset, title_file: files.File | None, title_tables: _Tables, context: ReadContext
) -> Dataset:
    """Adds the titles of a sibling `title_file`, or else the inline ones of `title_tables`."""
    rows, notes = dataset.interactions, [*dataset.notes]
    try:
        if title_file:
            rows, title_notes = attach_catalog(rows, [title_file], context, include_all=False)
            notes += title_notes
        if title_tables and not rows.items.titles.any():
            catalog, title_notes = titles.attach_inline_titles(rows.items, title_tables, context)
            rows, notes = replace(rows, items=catalog), notes + title_notes
    except InputError as error:  # these titles were not requested, so they must not fail the run
        notes.append(f"Warning: continuing without titles. {error}")
    pa.default_memory_pool().release_unused()
    return replace(dataset, interactions=rows, notes=notes)


def _load_from_memory(data: DataSource, options: ReadOptions) -> Dataset | None:
    """Returns `data` with `options` applied, or None if it has to be parsed."""
    if options.query and isinstance(data, str) and data == "sample":
        raise InputError("--query needs a file or a table, and the sample is neither. Drop it.")
    if isinstance(data, str) and data == "sample":
        data = sample.generate()
    if isinstance(data, Interactions):
        data = Dataset(data)
    if not isinstance(data, Dataset):
        return None
    rows = data.interactions
    if (feedback := options.expected_feedback) != "auto" and feedback != rows.feedback:
        value = rows.value if feedback == "ratings" else np.nan_to_num(rows.value, nan=1)
        if feedback == "clicks":
            value = np.ones_like(value) if rows.feedback == "ratings" else np.sign(value)
        rows = replace(rows, value=value, feedback=feedback)
    if options.unrated is not None:
        with suppress(ValueError):  # a non-numeric marker matches no value
            is_unrated = rows.value == np.float32(options.unrated)
            rows = replace(rows, value=np.where(is_unrated, np.float32("nan"), rows.value))
    if bounds := options.bounds:
        low, high = bounds
        if len(outliers := rows.value[(rows.value < low) | (rows.value > high)]):
            raise InputError(
                f"{_describe_source(data)}: the rating {outliers[0]:g} is outside --scale "
                f"{low:g},{high:g}. Widen the scale."
            )
    state = replace(data.ingestion_state, options=data.ingestion_state.options | options.overrides)
    return replace(data, interactions=rows, scale=bounds or data.scale, ingestion_state=state)


def _find_tables(source: DataSource) -> tuple[_Tables, files.File | None]:
    """Returns the event tables of `source`, and a sibling file of titles if there is one."""
    if isinstance(source, str) and tfds.is_dataset_name(source):
        return [tfds.download_ratings(source)], None
    return files.find_ratings(source) if isinstance(source, str | os.PathLike) else ([source], None)


def _log_row_count(label: str, row_count: int, source: DataSource) -> None:
    if row_count:
        logger.warning("%s in %s: %d.", label, _describe_source(source), row_count)


def _describe_source(source: DataSource) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"
