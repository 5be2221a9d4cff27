from itertools import pairwise

import numpy as np
import pytest

from rbm_tf.data import shop_sample
from rbm_tf.data.log_sample import generate_log
from rbm_tf.data.sample import generate
from rbm_tf.data.sources import load
from rbm_tf.errors import InputError


def test_sample_is_seeded_and_labeled_synthetic(to_tuples):
    assert to_tuples(load("sample")) == to_tuples(generate()) != to_tuples(generate(seed=1))
    assert "synthetic" in load("sample").notes[0]


@pytest.mark.parametrize(
    ("user_count", "item_count", "row_count"), [(1200, 800, 60_000), (10, 6, 30), (5, 99, 5)]
)
def test_rows_are_distinct_sorted_and_of_the_requested_count(user_count, item_count, row_count):
    ratings = generate(user_count, item_count, row_count).interactions
    assert len(set(zip(ratings.user, ratings.item, strict=True))) == len(ratings) == row_count
    assert np.array_equal(np.lexsort([ratings.time, ratings.user]), np.arange(row_count))
    assert len(set(ratings.item)) == len(ratings.items.ids)


def test_favorite_genres_are_chosen_more_and_rated_higher():
    sample = generate(timed=False)
    ratings = sample.interactions
    genre = np.unique(sample.interactions.items.genres, return_inverse=True)[1][ratings.item]
    counts = np.zeros((len(ratings.user_ids), genre.max() + 1))
    np.add.at(counts, (ratings.user, genre), 1)
    is_favorite = counts.argmax(axis=1)[ratings.user] == genre
    assert ratings.time is None
    assert is_favorite.mean() > 0.3
    assert ratings.value[is_favorite].mean() > ratings.value[~is_favorite].mean() + 0.4
    popularity = np.bincount(ratings.item)
    assert popularity.max() > 5 * np.median(popularity)


def test_too_many_ratings_are_rejected():
    with pytest.raises(InputError, match="half of all pairs"):
        generate(10, 10, 90)


def test_shop_sample_round_trips_through_csv(tmp_path, to_tuples):
    shop, from_files = load("shop"), load(*shop_sample.write(tmp_path))
    assert to_tuples(shop) == to_tuples(from_files)
    events = shop.interactions
    assert shop.guest_row_count == from_files.guest_row_count > 0
    assert 0.35 < events.repeat_fraction < 0.45
    assert events.has_baskets and events.value.min() == -1
    assert len(set(events.items.titles)) == len(events.items) > np.count_nonzero(events.counts)
    assert list(events.items.features) == ["description", "price"]
    genre = events.items.genres[events.item]
    assert (genre[1:] == genre[:-1])[~events.starts_basket[1:]].mean() > 0.4


def test_log_has_sequential_structure_repeats_and_a_long_tail():
    log = generate_log(2_000, 3_000, 100_000)
    assert np.array_equal(log.item, generate_log(2_000, 3_000, 100_000).item)
    assert len(log) == 100_000 and log.lengths.min() > 0
    assert (np.diff(log.time)[np.diff(log.user) == 0] > 0).all()
    assert 0.1 < log.repeat_fraction < 0.5
    assert log.counts.max() > 20 * np.median(log.counts)
    shuffled = log.item[np.lexsort([np.random.default_rng(0).random(len(log)), log.user])]
    transition_count = len(set(pairwise(log.item.tolist())))
    assert transition_count < 0.8 * len(set(pairwise(shuffled.tolist())))
