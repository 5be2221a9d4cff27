"""Synthetic ratings with known genre preferences, for demonstrations, tests and benchmarks."""

import numpy as np

from rbm_tf.data.catalog import Catalog
from rbm_tf.data.dataset import Dataset
from rbm_tf.data.interactions import Interactions
from rbm_tf.errors import InputError

# A title's noun identifies its genre, so that recommendations are easy to check by eye.
_GENRES = {
    "Action": "Pursuit Strike Getaway Showdown Convoy",
    "Animation": "Penguin Teapot Dragonfly Hedgehog Balloon",
    "Comedy": "Mix-Up Roommate Picnic Reunion Blunder",
    "Crime": "Heist Alibi Witness Racket Informant",
    "Documentary": "Archive Glacier Census Harvest Reef",
    "Drama": "Inheritance Letter Promise Orchard Farewell",
    "Fantasy": "Sorcerer Crown Griffin Amulet Realm",
    "Horror": "Crypt Haunting Cellar Seance Scarecrow",
    "Musical": "Serenade Encore Waltz Chorus Overture",
    "Romance": "Courtship Kiss Valentine Elopement Embrace",
    "Sci-Fi": "Nebula Android Orbit Starship Wormhole",
    "Western": "Canyon Outlaw Stagecoach Sheriff Prairie",
}
_ADJECTIVES = (
    "Amber Borrowed Crooked Distant Eleventh Forgotten Gilded Hollow Impossible Jagged Lonely "
    "Midnight Northern Paper Quiet Restless Scarlet Tangled Unlikely Velvet Wandering Yellow"
)
_CHUNK_SIZE = 1_000_000  # ratings generated together, which bounds memory
_START_TIME, _YEAR_SECONDS = 1_577_836_800, 365 * 86_400  # 2020


def generate(
    users: int = 1_200, items: int = 800, ratings: int = 60_000, seed: int = 0, timed: bool = True
) -> Dataset:
    """Generates `ratings` ratings from 1 to 5 by `users` users of `items` items, from `seed`.

    Users prefer two genres, which they also rate higher. `timed` adds timestamps.
    """
    if min(users, items) < 2 or not users <= ratings <= users * (items // 2):
        raise InputError(
            f"Cannot generate {ratings:,} ratings by {users:,} users of {items:,} items. "
            "The count must be between one rating per user and half of all pairs."
        )
    rng = np.random.default_rng(seed)
    simulator = _RatingSimulator(rng, items)
    lengths = _sample_history_lengths(rng, users, items // 2, ratings)
    user = np.repeat(np.arange(users, dtype=np.int32), lengths)
    item, value = np.empty(ratings, np.int32), np.empty(ratings, np.float32)
    time = np.empty(ratings) if timed else None
    offsets = np.append(0, lengths.cumsum())
    users_per_chunk = max(1, _CHUNK_SIZE * users // ratings)
    for start in range(0, users, users_per_chunk):
        stop = min(start + users_per_chunk, users)
        rows = slice(offsets[start], offsets[stop])
        item[rows], value[rows], timestamps = simulator.sample_histories(lengths[start:stop])
        if time is not None:
            time[rows] = timestamps
    is_rated = np.bincount(item, minlength=items) > 0
    item = (is_rated.cumsum(dtype=np.int32) - 1)[item]
    catalog = _generate_catalog(rng, simulator.genre[is_rated])
    return Dataset(
        Interactions(_generate_ids(users), catalog, user, item, value, time),
        ["This is the synthetic sample: its users, titles and ratings are generated."],
    )


class _RatingSimulator:
    """Items have a genre, a popularity, a quality and one latent factor."""

    def __init__(self, rng: np.random.Generator, item_count: int) -> None:
        self.rng, self.item_count = rng, item_count
        self.genre = rng.permutation(item_count) % len(_GENRES)
        popularity = (rng.permutation(item_count) + 10.0) ** -0.85
        self.quality = rng.normal(0, 0.4, item_count)
        self.quality += 0.1 * np.log(popularity / np.median(popularity))
        self.item_factor = rng.normal(0, 1, item_count)
        # For inverse-CDF sampling, in which a genre is a contiguous range of the unnormalized CDF.
        self.items_by_genre = np.argsort(self.genre, kind="stable")
        self.item_cdf = popularity[self.items_by_genre].cumsum()
        self.genre_cdf = np.append(0, np.bincount(self.genre, popularity, len(_GENRES)).cumsum())

    def sample_histories(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the items, ratings and timestamps of new users with `lengths` ratings."""
        rng, user_count = self.rng, len(lengths)
        favorite_genres = rng.integers(len(_GENRES), size=(user_count, 2))
        user, item = np.divmod(self._sample_pairs(favorite_genres, lengths), self.item_count)
        is_favorite = (favorite_genres[user] == self.genre[item, None]).any(axis=1)
        user_bias, user_factor = rng.normal(0, 0.35, (2, user_count))
        rating = 2.8 + 1.1 * is_favorite + self.quality[item] + user_bias[user]
        rating += user_factor[user] * self.item_factor[item] + rng.normal(0, 0.55, len(user))
        signup_time = rng.uniform(0, 3 * _YEAR_SECONDS, user_count)[user]
        time = (_START_TIME + rng.uniform(signup_time, 4 * _YEAR_SECONDS)).round()
        order = np.lexsort([time, user])
        return item[order], rating.round().clip(1, 5)[order], time[order]

    def _sample_pairs(self, favorite_genres: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Returns distinct indices into the flattened user-item matrix, by rejection sampling."""
        rng, item_count = self.rng, self.item_count
        pairs, favorite_rate = np.empty(0, np.int64), 0.8
        while (missing := lengths - np.bincount(pairs // item_count, minlength=len(lengths))).any():
            user = np.repeat(np.arange(len(lengths)), missing)
            genre = favorite_genres[user, (rng.random(len(user)) < 0.35).astype(int)]
            draw = rng.random(len(user))
            low = np.where(draw < favorite_rate, self.genre_cdf[genre], 0)
            high = np.where(draw < favorite_rate, self.genre_cdf[genre + 1], self.genre_cdf[-1])
            index = np.searchsorted(self.item_cdf[:-1], rng.uniform(low, high))
            uniform_index = rng.integers(item_count, size=len(index))
            item = self.items_by_genre[np.where(draw > favorite_rate + 0.15, uniform_index, index)]
            pairs = np.sort(np.append(pairs, user * item_count + item), kind="stable")
            pairs = pairs[np.diff(pairs, prepend=-1) > 0]
            favorite_rate *= 0.9  # retries approach uniform sampling, so that the loop ends
        return pairs


def _sample_history_lengths(
    rng: np.random.Generator, user_count: int, max_length: int, total: int
) -> np.ndarray:
    activity, lengths = rng.lognormal(0, 0.7, user_count), np.ones(user_count, np.int64)
    while remaining := total - lengths.sum():
        rates = activity * (lengths < max_length)
        lengths = np.minimum(lengths + rng.multinomial(remaining, rates / rates.sum()), max_length)
    return lengths


def _generate_ids(count: int) -> np.ndarray:
    return np.array(sorted(map(str, range(1, count + 1))), object)


def _generate_catalog(rng: np.random.Generator, genre: np.ndarray) -> Catalog:
    nouns = np.array([words.split() for words in _GENRES.values()], object)
    noun = nouns[genre, rng.integers(nouns.shape[1], size=len(genre))]
    adjective = rng.choice(np.array(_ADJECTIVES.split(), object), len(genre))
    year = rng.integers(1950, 2020, len(genre)).astype(str).astype(object)
    titles = "The " + adjective + " " + noun + " (" + year + ")"
    return Catalog(_generate_ids(len(genre)), titles, np.array(list(_GENRES), object)[genre])
