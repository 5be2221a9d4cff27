from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from rbm_tf import InputError
from rbm_tf.data import holdout
from rbm_tf.data.catalog import Catalog
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.log_sample import generate_log
from rbm_tf.data.sample import generate
from rbm_tf.data.splits import SPLITS, split_interactions


def generate_sparse_ratings(seed, timed=True):
    return generate(users=60, items=300, ratings=700, seed=seed, timed=timed).interactions


def to_tuples(ratings):
    ids = ratings.user_ids[ratings.user], ratings.items.ids[ratings.item]
    return list(zip(*ids, ratings.value.tolist(), strict=True))


@pytest.mark.parametrize("kind", SPLITS)
def test_test_rows_and_test_only_ids_do_not_leak(kind):
    for seed in range(10):
        ratings = generate_sparse_ratings(seed, timed=kind != "users" or seed % 2)
        split = split_interactions(ratings, kind, 0.3, seed)
        training, histories, test = map(to_tuples, (split.training, split.histories, split.test))
        assert not {row[:2] for row in test} & {row[:2] for row in training + histories}
        assert set(split.training.user_ids) == {row[0] for row in training}
        assert (
            set(split.training.items.ids) == {row[1] for row in training} < set(ratings.items.ids)
        )
        assert list(split.histories.items.ids) == list(split.training.items.ids)
        dropped = set(to_tuples(ratings)) ^ set(training + histories + test)
        assert not {row[1] for row in dropped} & set(split.training.items.ids)
        assert kind == "users" or not dropped


def test_random_split_drops_timestamps_and_is_seeded():
    first, repeated, other = (
        split_interactions(generate_sparse_ratings(0), "random", 0.25, seed) for seed in (1, 1, 2)
    )
    assert first.training.time is None and first.test.time is None
    assert to_tuples(first.test) == to_tuples(repeated.test) != to_tuples(other.test)
    assert len(first.test) == pytest.approx(175, abs=35)


def test_last_split_holds_out_newest_rows_and_keeps_a_history():
    user, item = np.repeat([0, 1, 2], [10, 1, 3]), np.r_[0:10, 0, 0:3]
    ids = np.array(list("abc"), object), Catalog.from_ids(np.array(list("0123456789"), object))
    split = split_interactions(
        Interactions(*ids, user, item, np.ones(14), item * 1.0), "last", 0.2, 0
    )
    assert to_tuples(split.test) == [("a", "8", 1), ("a", "9", 1), ("c", "2", 1)]


def test_time_split_keeps_equal_timestamps_together():
    ratings = replace(generate_sparse_ratings(0), time=np.arange(700) // 100 * 1.0)
    split = split_interactions(ratings, "time", 0.2, 0)
    assert (split.training.time.max(), set(split.test.time)) == (5, {6})


def test_held_out_users_are_absent_from_training_and_keep_their_history():
    split = split_interactions(generate_sparse_ratings(0), "users", 0.25, 0)
    assert len(split.training.user_ids) == 45
    assert not {row[0] for row in to_tuples(split.test)} & set(split.training.user_ids)
    for user, time in zip(split.test.user, split.test.time, strict=True):
        assert (split.histories.time[split.histories.user == user] <= time).all()


@pytest.mark.parametrize(
    ("kind", "fraction", "message"),
    [
        ("last", 0.2, "needs timestamps"),
        ("time", 0.2, "needs timestamps"),
        ("users", 0.001, "no test rows"),
        ("users", 0.999, "too little to train on"),
    ],
)
def test_impossible_splits_are_rejected(kind, fraction, message):
    with pytest.raises(InputError, match=message):
        split_interactions(generate_sparse_ratings(0, timed=False), kind, fraction, 0)


@pytest.mark.parametrize("kind", ["random", "last", "time"])
def test_repeats_are_split_as_separate_events(kind):
    log = generate_log(users=50, items=30, events=1_500)
    split = split_interactions(log, kind, 0.3, 0)
    assert Counter(to_tuples(split.training) + to_tuples(split.test)) == Counter(to_tuples(log))
    assert set(to_tuples(split.training)) & set(to_tuples(split.test))


def test_time_split_trains_on_a_purchase_repeated_after_the_cutoff():
    log = generate_log(users=50, items=30, events=1_500)
    split = split_interactions(log, "time", 0.3, 0)
    assert to_tuples(split.training) == to_tuples(log.select(log.time < split.test.time.min()))


def test_last_split_keeps_whole_baskets_and_every_first_basket():
    user, item = np.repeat([0, 1], [6, 4]), np.r_[0:6, 0:4]
    time = np.array([1, 1, 1, 5, 5, 5, 2, 2, 2, 2.0])
    ids = np.array(list("ab"), object), Catalog.from_ids(np.array(list("012345"), object))
    split = split_interactions(
        Interactions(*ids, user, item, np.ones(10), time, "clicks"), "last", 0.2, 0
    )
    assert to_tuples(split.test) == [("a", "3", 1), ("a", "4", 1), ("a", "5", 1)]


def test_catalog_keeps_listed_items_and_drops_test_only_ones():
    items = Catalog.from_ids(np.array(["a", "b", "listed", "unlisted", "unsold"], object))
    items = replace(items, features={"price": np.float32([1, 2, 3, np.nan, np.nan])})
    user, item = np.repeat([0, 1], 3), np.array([0, 1, 2, 0, 1, 3])
    time = np.array([0, 1, 9, 0, 1, 9.0])
    data = Interactions(np.array(["u", "v"], object), items, user, item, np.ones(6), time)
    training = split_interactions(data, "time", 0.3, 0, keep_catalog=True).training
    assert list(training.items.ids) == ["a", "b", "listed", "unsold"]
    assert list(training.items.features["price"][:3]) == [1, 2, 3]
    assert list(split_interactions(data, "time", 0.3, 0).training.items.ids) == ["a", "b"]


def test_validation_draws_are_independent_of_test_draws():
    training = split_interactions(generate_sparse_ratings(0), "random", 0.25, 0).training
    assert holdout.select_random(training, 0.2, 0).mean() == pytest.approx(0.2, abs=0.06)
