"""Compares the views of `Interactions` with pandas on seeded random rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from rbm_tf.data import interactions
from rbm_tf.data.scale import FeedbackScale
from tests.model_helpers import build_history_batch
from tests.synthetic import build_interactions


def generate_events(feedback, seed=0):
    """Includes repeats, unrated rows, and a user and an item without events."""
    rng = np.random.default_rng(seed)
    user, item = rng.choice([0, 1, 3, 4, 5], 60), rng.integers(9, size=60)
    value = rng.choice([1, 2, 5, np.nan if feedback == "ratings" else -3], 60)
    return build_interactions(user, item, value, rng.permutation(60), feedback, items=10)


def to_frame(data):
    return pd.DataFrame({name: getattr(data, name) for name in ("user", "item", "value", "time")})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("feedback", "aggregation"), [("ratings", "last"), ("counts", "sum")])
def test_training_and_serving_merge_repeats_like_pandas(feedback, aggregation, seed):
    data = generate_events(feedback, seed)
    pairs = (
        to_frame(data)
        .groupby(["user", "item"], as_index=False)
        .agg({"value": aggregation, "time": "max"})
    )
    expected = pairs.sort_values(["user", "time"]).to_numpy()
    assert_array_equal(to_frame(data.merged), expected)
    assert data.repeat_fraction == pytest.approx(1 - len(expected) / 60)
    batch = build_history_batch(data, FeedbackScale.from_interactions(data))
    columns = batch.row, batch.item, batch.value, batch.time
    assert_array_equal(np.column_stack(columns), expected)


def test_unrated_event_does_not_erase_a_rating():
    data = build_interactions([0, 0, 0], [0, 0, 1], [4, np.nan, np.nan], feedback="ratings")
    assert (data.rated.item.tolist(), data.rated.value.tolist()) == ([0], [4])


def test_min_support_counts_users_not_events():
    data = build_interactions([0, 0, 0, 1, 0, 1, 2], [0, 0, 0, 0, 1, 1, 1], items=3)
    assert data.has_min_support.tolist() == [False, True, False]


def test_counts_are_summed_over_chunks(monkeypatch):
    monkeypatch.setattr(interactions, "_CHUNK_SIZE", 7)
    data = generate_events("counts")
    assert data.counts.tolist() == [data.item.tolist().count(item) for item in range(10)]


def test_sparse_views_match_a_dense_matrix():
    data = generate_events("counts").merged
    dense = np.zeros((6, 10))
    dense[data.user, data.item] = data.value
    assert_array_equal(data.to_csr(data.value).toarray(), dense)
    assert_array_equal(data.transpose().to_csr(data.transpose().value).toarray(), dense.T)
    expected = [row for user in (4, 2, 0) for row in np.flatnonzero(data.user == user)]
    assert data.get_user_rows(np.array([4, 2, 0])).tolist() == expected


def test_basket_is_one_users_events_within_a_second():
    user, time = [0, 0, 0, 0, 1, 1, 1], [5, 5, 5.5, 9, 9, 9, 9]
    data = build_interactions(user, range(7), time=time)
    assert np.flatnonzero(data.starts_basket).tolist() == [0, 3, 4]
    assert data.has_baskets
    assert not build_interactions(user, range(7), time=time, feedback="ratings").has_baskets


def test_equal_timestamps_count_as_none():
    data = build_interactions([0, 0, 1], [0, 1, 1], time=[7, 7, 7])
    assert not data.has_timestamps
    assert not data.has_baskets
