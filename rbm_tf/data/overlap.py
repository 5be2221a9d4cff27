"""Aligns the indices of two logs, and finds the rows that they have in common."""

from dataclasses import replace

import numpy as np

from rbm_tf.data.catalog import Catalog, lookup_indices
from rbm_tf.data.interactions import Interactions


def reindex_items(rows: Interactions, items: Catalog) -> Interactions:
    """Returns `rows` with the item indices of `items`, without the rows of unknown items."""
    item = items.get_indices(rows.items.ids)[rows.item]
    return replace(rows, items=items, item=item).select(item >= 0)


def reindex_interactions(rows: Interactions, user_ids: np.ndarray, items: Catalog) -> Interactions:
    """Returns `rows` indexed by `user_ids` and `items`, without the rows of unknown ids."""
    rows = reindex_items(rows, items)
    user = lookup_indices(rows.user_ids, user_ids)[rows.user]
    kept_rows = np.flatnonzero(user >= 0)
    order = kept_rows[np.argsort(user[kept_rows], kind="stable")]
    return replace(rows, user_ids=user_ids, user=user).select(order)


def are_later(rows: Interactions, previous: Interactions) -> np.ndarray:
    """Returns the mask of `rows` that are newer than their pair's last event in `previous`.

    Both logs must use the same indices. Without timestamps, only new pairs are newer.
    """
    pairs = previous.merged
    if not len(pairs):
        return np.ones(len(rows), bool)
    previous_keys, keys = pairs.get_pair_keys(), rows.get_pair_keys()
    order = np.argsort(previous_keys)
    match = order[np.searchsorted(previous_keys, keys, sorter=order).clip(max=len(order) - 1)]
    is_new_pair = previous_keys[match] != keys
    if rows.time is None or pairs.time is None:
        return is_new_pair
    return is_new_pair | (np.floor(rows.time) > np.floor(pairs.time[match]))


def find_new_rows(previous: Interactions, data: Interactions) -> np.ndarray:
    """Returns the mask of the rows of `data` that come after those of `previous`."""
    return are_later(data, reindex_interactions(previous, data.user_ids, data.items))


def are_repeated(rows: Interactions, previous: Interactions, *, resolution: int = 1) -> np.ndarray:
    """Returns the mask of `rows` that match `previous` one to one, to `resolution` seconds."""
    previous = previous.select(rows.lengths[previous.user] > 0)
    table = np.hstack([_stack_columns(previous, resolution), _stack_columns(rows, resolution)])
    order = np.lexsort(table)  # stable, so a run of equal rows starts with those of `previous`
    table = table[:, order]
    starts_run = np.append(True, (table[:, 1:] != table[:, :-1]).any(axis=0))[: len(order)]
    run = starts_run.cumsum() - 1
    index_in_run = np.arange(len(order)) - np.flatnonzero(starts_run)[run]
    is_repeated = np.empty(len(order), bool)
    is_repeated[order] = index_in_run < 2 * np.bincount(run, order < len(previous))[run]
    return is_repeated[len(previous) :]


def _stack_columns(rows: Interactions, resolution: int) -> np.ndarray:
    seconds = np.zeros(len(rows)) if rows.time is None else rows.time // resolution
    return np.stack([rows.user, rows.item, np.nan_to_num(rows.value, nan=np.inf), seconds])
