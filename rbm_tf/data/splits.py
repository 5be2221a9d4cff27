"""Train-test splits. The training set keeps no trace of test events, not even their ids.

Events are split before merging, which would move a first purchase to the time of the last.
"""

from dataclasses import dataclass, replace

import numpy as np

from rbm_tf.data import holdout
from rbm_tf.data.catalog import has_value
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.overlap import reindex_items
from rbm_tf.errors import InputError

SPLITS = {
    "random": "rows drawn at random, without timestamps",
    "last": "the last rows of each user",
    "time": "all rows after a cutoff time",
    "users": "rows of held-out users",
}
TARGET_FRACTION = 0.2  # of a held-out user's rows; the rest are that user's history


@dataclass(frozen=True, eq=False)
class Split:
    """Disjoint training and test events."""

    kind: str  # one of SPLITS, or "file"
    training: Interactions
    histories: Interactions  # the model's input during the test, with the catalog of `training`
    test: Interactions  # with its own user and item indices


def split_interactions(
    data: Interactions, kind: str, fraction: float, seed: int, keep_catalog: bool = False
) -> Split:
    """Holds out about `fraction` of the events of `data` (users, for `kind` "users"), by `seed`.

    With `keep_catalog`, the items that an item table lists stay even without a training event.
    """
    if kind in ("last", "time") and not data.has_timestamps:
        raise InputError(
            f"--split {kind} needs timestamps, and these rows have none that differ. "
            "Pass --data with a time column, or use --split random."
        )
    if kind == "random":
        data = replace(data, time=None)  # a random split has no temporal order
    # The validation split uses `seed` itself, and would draw exactly the rows removed here.
    is_held_out, is_test = _select_holdout(data, kind, fraction, -1 - seed)
    training = data.select(~is_held_out).drop_unused_ids(_find_listed_items(data) & keep_catalog)
    if not is_test.any():
        raise InputError(f"--split {kind} leaves no test rows. Raise --test_share.")
    if min(len(training.user_ids), int(np.count_nonzero(training.counts))) < 2:
        raise InputError(f"--split {kind} leaves too little to train on. Lower --test_share.")
    histories = training
    if kind == "users":
        histories = reindex_items(data.select(is_held_out & ~is_test), training.items)
    return Split(kind, training, histories, data.select(is_test))


def _select_holdout(
    data: Interactions, kind: str, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the masks of the events excluded from training, and of the test events among them."""
    if kind == "users":
        user_ranks = holdout.hash_users(data, seed).argsort().argsort()
        is_held_out = (user_ranks < round(fraction * len(user_ranks)))[data.user]
        if data.has_timestamps:
            return is_held_out, is_held_out & _select_last(data, TARGET_FRACTION)
        return is_held_out, is_held_out & holdout.select_random(data, TARGET_FRACTION, seed)
    if kind == "random":
        is_test = holdout.select_random(data, fraction, seed)
    elif kind == "last":
        is_test = _select_last(data, fraction)
    else:
        is_test = holdout.select_newest(data, fraction)
    return is_test, is_test


def _select_last(data: Interactions, fraction: float) -> np.ndarray:
    """Selects the last `fraction` of every history, but never its first event or basket."""
    training_lengths = np.maximum((1 - fraction) * data.lengths + 1e-9, 1).astype(int)
    is_test = holdout.select_last_per_user(data, (data.lengths - training_lengths).clip(0))
    if data.has_baskets:
        is_test &= holdout.find_basket_starts(data, np.arange(len(data))) != data.offsets[data.user]
    return is_test


def _find_listed_items(data: Interactions) -> np.ndarray:
    """Returns the mask `[items]` of items that are known from more than their events."""
    return np.any([data.counts == 0, *map(has_value, data.items.get_columns())], axis=0)
