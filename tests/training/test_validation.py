from dataclasses import replace

import numpy as np
import pytest

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.training.validation import split_for_validation
from tests import synthetic

GENERATORS = {
    "timed": synthetic.generate_ratings,
    "untimed": lambda: synthetic.generate_ratings(timed=False),
    "purchases": synthetic.generate_purchases,
}


def split_rows(data, query_count=300, horizon=2):
    scale = FeedbackScale.from_interactions(data)
    return split_for_validation(data, scale, query_count, horizon, seed=0)


def split_indexed_rows(dataset_name):
    """Each event's value is its row index, which identifies it after the split."""
    data = GENERATORS[dataset_name]()
    scale = replace(FeedbackScale.from_interactions(data), like_threshold=0.0)
    data = replace(data, value=np.arange(len(data), dtype=np.float32))
    return data, split_for_validation(data, scale, 300, horizon=2, seed=0)


def get_query_row_pairs(rows):
    return set(zip(rows.user, rows.value, strict=True))


@pytest.mark.parametrize("dataset_name", GENERATORS)
def test_targets_are_disjoint_from_training_rows_and_histories(dataset_name):
    data, validation = split_indexed_rows(dataset_name)
    training_rows, queries = validation.training.value, validation.queries
    assert sorted([*training_rows, *validation.held_out.value]) == list(range(len(data)))
    assert 0.6 < len(training_rows) / len(data) < 0.95
    assert not np.isin(queries.targets.value, training_rows).any()
    assert get_query_row_pairs(queries.histories).isdisjoint(get_query_row_pairs(queries.targets))


@pytest.mark.parametrize("dataset_name", GENERATORS)
def test_queries_include_short_untimed_histories(dataset_name):
    queries = split_indexed_rows(dataset_name)[1].queries
    assert np.count_nonzero((queries.histories.lengths == 1) & ~queries.has_timestamps) >= 10


@pytest.mark.parametrize("dataset_name", ["timed", "purchases"])
def test_timed_targets_are_later_than_their_history(dataset_name):
    queries = split_indexed_rows(dataset_name)[1].main_queries
    history_end_times = queries.histories.time[queries.histories.offsets[1:] - 1]
    assert (queries.targets.time > history_end_times[queries.targets.user]).all()


def test_too_few_rows_are_not_split():
    assert split_rows(synthetic.generate_ratings(8)) is None


def test_sufficient_returning_users_are_the_only_main_queries(monkeypatch):
    monkeypatch.setattr("rbm_tf.training.validation.SUFFICIENT_RETURNING_USERS", 50)
    data = synthetic.generate_ratings()
    queries = split_rows(data, query_count=6_000).main_queries
    last_times = data.time[data.offsets[1:] - 1]
    assert 50 <= len(queries) <= np.count_nonzero(last_times > np.quantile(data.time, 0.95))


def test_constant_timestamps_give_the_queries_of_an_untimed_log():
    untimed = synthetic.generate_ratings(timed=False)
    constant = replace(untimed, time=np.full(len(untimed), synthetic.START_TIME))
    expected = split_rows(untimed, horizon=1).queries
    actual = split_rows(constant, horizon=1).queries
    assert not actual.has_timestamps.any()
    np.testing.assert_array_equal(actual.targets.item, expected.targets.item)


def test_untimed_queries_with_repeats_have_at_most_horizon_targets():
    user = np.arange(200).repeat(100)
    item = np.random.default_rng(0).integers(30, size=len(user))
    data = synthetic.build_interactions(user, item)
    scale = FeedbackScale.from_interactions(data)
    split = split_for_validation(data, scale, 300, horizon=2, seed=0)
    assert split.held_out.lengths.mean() > 10
    assert split.main_queries.targets.lengths.max() == 2
