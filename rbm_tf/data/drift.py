"""Tests whether new rows choose items as a previous log did. It needs no trained model.

The statistic is the fraction of rows that choose a head item: one of the most popular items,
which together have `HEAD_FRACTION` of the log's (user, item) pairs. Swapped columns and respelled
or scrambled ids take it to about zero. New users leave it unchanged.
"""

import re
from dataclasses import replace

import numpy as np
from scipy.special import betainc

from rbm_tf.data.catalog import Catalog, lookup_indices
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.overlap import are_repeated, reindex_interactions

HEAD_FRACTION = 1 / 3
MIN_RELATIVE_HEAD_RATE = 1 / 3  # of the expected rate
MAX_P_VALUE = 1e-3
MAX_ROWS_PER_USER = 5  # a user's rows are correlated, so they count as at most this many trials
RECENT_FRACTION = 0.05  # of the previous log, which gives the expected rate
MAX_LAUNCH_FRACTION = 0.25  # of the previous item count
MAX_SAMPLE_ROWS = 200_000
SMALL_LAUNCH_SIZE = 10  # up to this many new item ids may have any format


def find_respelled_id(previous: Interactions, data: Interactions) -> str | None:
    """Returns the cause if `data` has an id of `previous` twice, as `007` and as `7`, or None."""
    for role, old_ids, ids in (
        ("item", previous.items.ids, data.items.ids),
        ("user", previous.user_ids, data.user_ids),
    ):
        if not len(new_ids := ids[lookup_indices(ids, old_ids) < 0]):
            continue
        old_ids = old_ids[lookup_indices(old_ids, ids) >= 0]
        # Another letter case is common by chance, so it counts only for most of the new ids.
        for fold_id, min_count in ((_fold_number, 1), (str.casefold, max(3, len(new_ids) / 2))):
            spellings = {fold_id(old_id): old_id for old_id in old_ids}
            respelled = [new_id for new_id in new_ids if fold_id(new_id) in spellings]
            if len(spellings) == len(old_ids) and len(respelled) >= min_count:
                old_id = spellings[fold_id(respelled[0])]
                return (
                    f'the {role} id "{respelled[0]}" looks like "{old_id}" '
                    "in another spelling, as after a spreadsheet. Export the ids as text."
                )
    return None


def _fold_number(text: str) -> str:
    return text.removesuffix(".0").lstrip("0")


def find_item_drift(previous: Interactions, new_rows: Interactions) -> str | None:
    """Returns the likely cause if `previous` cannot explain the items of `new_rows`, or None.

    Rows of newly launched items are not tested: see `_find_launched_items`.
    """
    previous = previous.merged
    previous_index = previous.items.get_indices(new_rows.items.ids)
    is_launched = _find_launched_items(previous, new_rows, previous_index)
    rows = new_rows.select(~is_launched[new_rows.item])
    if not len(rows):
        return None
    is_head = np.append(_find_head_items(previous.counts), False)[previous_index]
    weights = _get_row_weights(rows)
    trial_count, hit_count = weights.sum(), weights @ is_head[rows.item]
    expected_rate = _estimate_head_rate(previous)
    if hit_count >= MIN_RELATIVE_HEAD_RATE * expected_rate * trial_count:
        return None
    # The binomial distribution function, extended to fractional counts.
    if betainc(trial_count - hit_count, hit_count + 1, 1 - expected_rate) > MAX_P_VALUE:
        return None
    return (
        f"{hit_count / trial_count:.0%} of the new rows are for the model's most popular items, "
        f"where {expected_rate:.0%} is usual. {_describe_cause(previous, rows, previous_index)}"
    )


def is_history_rewritten(previous: Interactions, data: Interactions) -> bool:
    """Returns whether `data` has other items than `previous` at most common (user, time) pairs."""
    if not (previous.has_timestamps and data.has_timestamps):
        return False
    user_ids = previous.user_ids[:: 1 + max(len(previous), len(data)) // MAX_SAMPLE_ROWS]
    catalog = Catalog.from_ids(np.union1d(previous.items.ids, data.items.ids))
    logs = [reindex_interactions(log, user_ids, catalog) for log in (previous, data)]
    logs = [replace(log, value=np.zeros(len(log))) for log in logs]
    same_time_count = are_repeated(*(replace(log, item=0 * log.item) for log in logs)).sum()
    # With whole days as times, adjacent logs share a few (user, time) pairs with other items.
    if 2 * same_time_count <= max(map(len, logs)):
        return False
    return bool(2 * are_repeated(*logs).sum() < same_time_count)


def _find_head_items(counts: np.ndarray) -> np.ndarray:
    """Returns the mask `[items]` of head items, from the items' user `counts`."""
    order = np.argsort(-counts, kind="stable")
    head_size = np.searchsorted(counts[order].cumsum(), HEAD_FRACTION * counts.sum()) + 1
    is_head = np.zeros(len(counts), bool)
    is_head[order[:head_size]] = True
    return is_head


def _get_row_weights(rows: Interactions) -> np.ndarray:
    return np.minimum(MAX_ROWS_PER_USER / rows.lengths[rows.user], 1)


def _estimate_head_rate(log: Interactions) -> float:
    """Returns the rate of the log's newest rows, with the head taken from its other rows.

    The rate is therefore low for a catalog that turns over quickly, such as news.
    """
    if log.has_timestamps and log.time is not None:
        is_recent = log.time > np.quantile(log.time, 1 - RECENT_FRACTION, method="lower")
        is_recent = is_recent if is_recent.any() else log.time == log.time.max()
    else:
        is_recent = np.random.default_rng(0).random(len(log)) < RECENT_FRACTION
    if not is_recent.any():
        return 0.0
    recent = log.select(is_recent)
    is_head = _find_head_items(log.counts - recent.counts)
    return float(np.average(is_head[recent.item], weights=_get_row_weights(recent)))


def _find_launched_items(
    previous: Interactions, new_rows: Interactions, previous_index: np.ndarray
) -> np.ndarray:
    """Returns the mask `[items]` of items that have their first event in `new_rows`.

    Such an item is in the previous catalog, or its id has a known format and is one of few.
    """
    is_unknown = (previous_index < 0) & (new_rows.counts > 0)
    is_launched = np.append(previous.counts == 0, False)[previous_index]
    unknown_ids = new_rows.items.ids[is_unknown]
    if 0 < len(unknown_ids) <= max(MAX_LAUNCH_FRACTION * len(previous.items), SMALL_LAUNCH_SIZE):
        is_plausible = lookup_indices(unknown_ids, previous.user_ids) < 0
        if len(unknown_ids) > SMALL_LAUNCH_SIZE:
            formats = set(map(_get_id_format, previous.items.ids))
            is_plausible &= [_get_id_format(item_id) in formats for item_id in unknown_ids]
        is_launched[is_unknown] = is_plausible
    return is_launched


def _get_id_format(item_id: str) -> str:
    """Returns `item_id` with one symbol per run of digits, capitals or small letters."""
    return re.sub("[a-z]+", "a", re.sub("[A-Z]+", "A", re.sub("[0-9]+", "0", item_id)))


def _describe_cause(previous: Interactions, rows: Interactions, previous_index: np.ndarray) -> str:
    item_is_user = lookup_indices(rows.items.ids, previous.user_ids)[rows.item] >= 0
    user_is_item = previous.items.get_indices(rows.user_ids)[rows.user] >= 0
    is_unknown = previous_index[rows.item] < 0
    if is_unknown.mean() < 0.5:
        swapped = ", or the user and item columns are swapped" if user_is_item.mean() > 0.5 else ""
        return f"Their item ids seem to have changed meaning{swapped}."
    if user_is_item.mean() > 0.5 or item_is_user.mean() > 0.5:
        return "The user and item columns seem to be swapped: check them, or pass --columns."
    unknown_id = rows.items.ids[rows.item[is_unknown][0]]
    known_id = previous.items.ids[previous.counts.argmax()]
    return (
        f'{is_unknown.mean():.0%} have an unknown item id such as "{unknown_id}", '
        f'and the model\'s ids look like "{known_id}". Spell the ids as before.'
    )
