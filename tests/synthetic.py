"""Synthetic data with known structure. This module does not import TensorFlow."""

from dataclasses import replace

import numpy as np

from rbm_tf.data.catalog import Catalog
from rbm_tf.data.interactions import Interactions

# User n and item n are in cluster n % CLUSTER_COUNT. A lower item index is more popular.
CLUSTER_COUNT, COMMON_ITEM_COUNT, ITEM_COUNT = 4, 140, 154
RARE_ITEMS = [140, 141]  # with one user and with two
NEW_ITEMS = list(range(142, ITEM_COUNT))  # with no event
GENRES = np.array(["Crime", "Horror", "Musical", "Western"], object)
START_TIME = 1.6e9


def generate_ids(count):
    return np.array([f"{index:04}" for index in range(count)], object)


def get_all_users(data):
    return np.arange(len(data.user_ids))


def build_interactions(user, item, value=1.0, time=None, feedback="clicks", items=None):
    """Takes rows in any order. `items` is a catalog, or its size."""
    user, item = np.asarray(user, np.int32), np.asarray(item, np.int32)
    order = np.argsort(user, kind="stable") if time is None else np.lexsort([time, user])
    if not isinstance(items, Catalog):
        items = Catalog.from_ids(generate_ids(items or item.max() + 1))
    value = np.broadcast_to(np.float32(value), len(user))[order]
    time = None if time is None else np.asarray(time, float)[order]
    user_ids = generate_ids(user.max(initial=0) + 1)
    return Interactions(user_ids, items, user[order], item[order], value, time, feedback)


def build_histories(template, *histories):
    """Builds untimed users over the catalog of `template`, from lists or dicts of values."""
    histories = [h if isinstance(h, dict) else dict.fromkeys(h, np.nan) for h in histories]
    user = [index for index, history in enumerate(histories) for _ in history]
    item = [item for history in histories for item in history]
    value = [value for history in histories for value in history.values()]
    data = build_interactions(user, item, value, None, template.feedback, template.items)
    return replace(data, user_ids=generate_ids(len(histories)))


def generate_ratings(users=400, seed=0, timed=True):
    """Users mostly choose their own cluster's items, and rate the others two stars lower."""
    random = np.random.default_rng(seed)
    user, item = _sample_pairs(random, users)
    is_own_cluster = user % CLUSTER_COUNT == item % CLUSTER_COUNT
    stars = np.where(is_own_cluster, 4.4, 2.2) + 0.6 * np.cos(item // CLUSTER_COUNT)
    value = (stars + random.normal(0, 0.3, len(user))).round().clip(1, 5)
    time = START_TIME + 60 * random.permutation(len(user)) if timed else None
    return build_interactions(user, item, value, time, "ratings", _build_catalog())


def generate_purchases(users=400, seed=0):
    """Baskets with repeats. Half of the events outside a user's cluster are dislikes."""
    random = np.random.default_rng(seed)
    user, item = _sample_pairs(random, users)
    is_own_cluster = user % CLUSTER_COUNT == item % CLUSTER_COUNT
    is_like = is_own_cluster | (item >= COMMON_ITEM_COUNT) | (random.random(len(user)) < 0.5)
    event_counts = 1 + is_own_cluster * (random.random(len(user)) < 0.3) * 3
    rows = random.permutation(np.arange(len(user)).repeat(event_counts))
    user, item, value = user[rows], item[rows], np.where(is_like, 1, -1)[rows]
    visit_times = START_TIME + 86_400 * random.uniform(0, 300, (users, 6)).round(2)
    time = visit_times[user, random.integers(6, size=len(user))]
    return build_interactions(user, item, value, time, "counts", _build_catalog())


def _sample_pairs(random, user_count):
    user, item = np.indices((user_count, COMMON_ITEM_COUNT)).reshape(2, -1)
    is_own_cluster = user % CLUSTER_COUNT == item % CLUSTER_COUNT
    is_chosen = random.random(len(user)) < np.where(is_own_cluster, 0.8, 0.06) * np.exp(-item / 80)
    rare_items = [RARE_ITEMS[0], RARE_ITEMS[1], RARE_ITEMS[1]]
    return np.append(user[is_chosen], [1, 2, 6]), np.append(item[is_chosen], rare_items)


def _build_catalog():
    """A genre names the cluster. Rare items have none, so only their users could reveal it."""
    genres = GENRES[np.arange(ITEM_COUNT) % CLUSTER_COUNT]
    genres[RARE_ITEMS] = ""
    return replace(Catalog.from_ids(generate_ids(ITEM_COUNT)), genres=genres)
