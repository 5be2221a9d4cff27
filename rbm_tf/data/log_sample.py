"""Large synthetic click logs, for scalability benchmarks."""

import numpy as np

from rbm_tf.data.catalog import Catalog
from rbm_tf.data.interactions import Interactions
from rbm_tf.errors import InputError

_CHUNK_SIZE = 1_000_000  # events generated together, which bounds memory
_START_TIME, _YEAR_SECONDS = 1_704_067_200, 365 * 86_400  # 2024
_ITEMS_PER_TOPIC = 200
_CONTINUE_PROBABILITY = 0.5  # that an event continues the session
_FAVORITE_PROBABILITY = 0.7  # that a session starts in the user's favorite topic
_REPEAT_PROBABILITY = 0.15
_MEAN_INTERVAL_SECONDS = 60  # within a session


def generate_log(users: int, items: int, events: int, seed: int = 0) -> Interactions:
    """Generates `events` timed clicks of `users` users on `items` items, from `seed`.

    Popularity has a long tail, users repeat items, and a session is a short random walk.
    """
    if min(users, items) < 2 or events < users:
        raise InputError(
            f"Cannot generate {events:,} events of {users:,} users on {items:,} items. "
            "The minimum is two users, two items and one event per user."
        )
    rng = np.random.default_rng(seed)
    activity = rng.lognormal(0, 1, users)
    lengths = 1 + rng.multinomial(events - users, activity / activity.sum())
    offsets = np.append(0, lengths.cumsum())
    item_by_position = rng.permutation(items).astype(np.int32)  # ids must not reveal the topic
    item, time = np.empty(events, np.int32), np.empty(events)
    users_per_chunk = max(1, _CHUNK_SIZE * users // events)
    for start in range(0, users, users_per_chunk):
        stop = min(start + users_per_chunk, users)
        rows = slice(offsets[start], offsets[stop])
        positions, time[rows] = _generate_histories(rng, lengths[start:stop], items)
        item[rows] = item_by_position[positions]
    user = np.repeat(np.arange(users, dtype=np.int32), lengths)
    catalog, value = Catalog.from_ids(_generate_ids(items)), np.ones(events, np.float32)
    return Interactions(_generate_ids(users), catalog, user, item, value, time, "clicks")


def _generate_histories(
    rng: np.random.Generator, lengths: np.ndarray, item_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns item positions on a ring, where a topic is a contiguous range, and timestamps."""
    user = np.repeat(np.arange(len(lengths)), lengths)
    row_count = len(user)
    row, user_start = np.arange(row_count), (lengths.cumsum() - lengths)[user]
    starts_session = (row == user_start) | (rng.random(row_count) > _CONTINUE_PROBABILITY)
    session_start = np.maximum.accumulate(row * starts_session)

    topic_count = -(-item_count // _ITEMS_PER_TOPIC)
    favorite_topic = _sample_zipf(rng, topic_count, len(lengths))[user]
    random_topic = _sample_zipf(rng, topic_count, row_count)
    topic = np.where(rng.random(row_count) < _FAVORITE_PROBABILITY, favorite_topic, random_topic)
    rank_in_topic = _sample_zipf(rng, min(_ITEMS_PER_TOPIC, item_count), row_count)
    origin = (topic * _ITEMS_PER_TOPIC + rank_in_topic)[session_start]
    distance = rng.geometric(0.5, row_count).cumsum()
    position = (origin + distance - distance[session_start]) % item_count
    past_row = user_start + (rng.random(row_count) * (row - user_start)).astype(int)
    position = np.where(rng.random(row_count) < _REPEAT_PROBABILITY, position[past_row], position)

    # A user's sessions are spread from the signup time to the end of the year.
    signup_time = rng.uniform(0, 0.9 * _YEAR_SECONDS, len(lengths))[user]
    session_count = lengths[user] * (1 - _CONTINUE_PROBABILITY) + 1
    session_interval = (_YEAR_SECONDS - signup_time) / session_count
    interval = np.where(starts_session, session_interval, _MEAN_INTERVAL_SECONDS)
    elapsed = np.ceil(interval * rng.uniform(0.2, 1.8, row_count)).cumsum()
    return position, _START_TIME + signup_time.round() + elapsed - elapsed[user_start]


def _sample_zipf(rng: np.random.Generator, limit: int, size: int) -> np.ndarray:
    """Samples integers n < `limit` with probability roughly proportional to 1 / (n + 3)."""
    return np.minimum(3 * (limit / 3 + 1) ** rng.random(size) - 3, limit - 1).astype(int)


def _generate_ids(count: int) -> np.ndarray:
    """Returns zero-padded ids, whose lexicographic order is their numeric order."""
    return np.char.zfill(np.arange(count).astype(str), len(str(count))).astype(object)
