from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rbm_tf.data import holdout
from tests.synthetic import build_interactions, generate_ratings


def test_random_holdout_has_its_fraction_and_depends_on_the_seed():
    data = generate_ratings()
    mask, other_mask = (holdout.select_random(data, 0.2, seed) for seed in (0, 1))
    assert mask.mean() == pytest.approx(0.2, abs=0.015)
    assert (mask & other_mask).mean() == pytest.approx(0.04, abs=0.01)
    assert np.sort(holdout.hash_users(data, 0)) == pytest.approx(np.arange(400) / 400, abs=0.08)


def test_draws_are_stable_when_data_grows_and_is_reindexed():
    data = generate_ratings()
    is_in_subset = (data.user >= 100) & (np.arange(len(data)) % 3 > 0)
    subset, last_item = data.select(is_in_subset), len(data.items) - 1
    subset = replace(
        subset,
        user_ids=data.user_ids[100:],
        user=subset.user - 100,
        items=data.items.select(np.arange(last_item, -1, -1)),
        item=last_item - subset.item,
    )
    assert_array_equal(
        holdout.select_random(subset, 0.2, 0), holdout.select_random(data, 0.2, 0)[is_in_subset]
    )
    assert_array_equal(holdout.hash_users(subset, 0), holdout.hash_users(data, 0)[100:])


def test_repeated_events_have_independent_draws():
    data = build_interactions(np.zeros(1_000), np.zeros(1_000))
    assert holdout.select_random(data, 0.3, 0).mean() == pytest.approx(0.3, abs=0.05)


def test_last_events_are_held_out_in_whole_baskets():
    user, time = [0] * 5 + [2] * 2 + [3] * 3, [1, 1, 2, 2, 2, 1, 1, 4, 4, 4]
    counts = np.array([1, 1, 0, 9])

    def get_held_out_rows(feedback):
        data = build_interactions(user, range(10), time=time, feedback=feedback)
        return np.flatnonzero(holdout.select_last_per_user(data, counts)).tolist()

    assert get_held_out_rows("ratings") == [4, 7, 8, 9]
    assert get_held_out_rows("clicks") == [2, 3, 4, 7, 8, 9]


@pytest.mark.parametrize(
    ("fraction", "expected"), [(0.2, [8, 9]), (0.4, [8, 9]), (0.5, [5, 6, 7, 8, 9])]
)
def test_newest_events_follow_one_cutoff_time(fraction, expected):
    data = build_interactions(range(10), range(10), time=[1, 2, 3, 4, 5, 6, 6, 6, 7, 8])
    assert np.flatnonzero(holdout.select_newest(data, fraction)).tolist() == expected


def test_appending_a_repeat_changes_no_other_draw():
    rng = np.random.default_rng(0)
    user, item = np.divmod(rng.choice(10_000, 2_000, replace=False), 100)
    before = build_interactions(user, item)
    after = build_interactions(np.append(user, user[0]), np.append(item, item[0]))
    is_old = np.arange(len(after)) != after.offsets[user[0] + 1] - 1
    assert_array_equal(
        holdout.select_random(after, 0.2, 0)[is_old], holdout.select_random(before, 0.2, 0)
    )
