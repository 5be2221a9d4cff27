from dataclasses import replace
from math import log2

import numpy as np
import pandas as pd
import pytest

from rbm_tf.data.log_sample import generate_log
from rbm_tf.data.options import ReadOptions
from rbm_tf.data.sources import read_test
from rbm_tf.data.splits import Split, split_interactions
from rbm_tf.evaluation.bootstrap import (
    bootstrap_means,
    compare_models,
    compute_interval,
    compute_lift,
)
from rbm_tf.evaluation.breakdowns import evaluate_new_items, group_by_history_length
from rbm_tf.evaluation.targets import Targets
from rbm_tf.ops.metrics import compute_ranking_metrics


def parse_interactions(text, feedback="ratings"):
    """Reads "ax5" as user a, item x and value 5."""
    rows = [(token[0], token[1], int(token[2:])) for token in text.split()]
    frame = pd.DataFrame(rows, columns=["user", "item", "rating"])
    return read_test(frame, ReadOptions(feedback=feedback))


def test_ranking_metrics_match_their_definitions():
    rng = np.random.default_rng(0)
    for _ in range(300):
        k, relevant_count = rng.integers(1, 12, 2)
        hits = rng.permutation(20)[:k] < relevant_count
        ranks = [rank for rank, is_hit in enumerate(hits, 1) if is_hit]
        ideal_ranks = range(1, min(k, relevant_count) + 1)
        ideal_dcg = sum(1 / log2(rank + 1) for rank in ideal_ranks)
        expected = {
            "ndcg": sum(1 / log2(rank + 1) for rank in ranks) / ideal_dcg,
            "recall": len(ranks) / relevant_count,
            "precision": len(ranks) / k,
            "map": sum(count / rank for count, rank in enumerate(ranks, 1)) / len(ideal_ranks),
            "mrr": 1 / ranks[0] if ranks else 0,
        }
        actual = compute_ranking_metrics(hits[None], np.array([relevant_count]))
        assert {name: values[0] for name, values in actual.items()} == pytest.approx(expected)


def test_cold_item_is_a_miss_cold_user_is_not_ranked_and_repeat_is_excluded():
    training, test = parse_interactions("ax5 by4 bz1"), parse_interactions("ay5 aq4 ax5 bx2 cx5")
    targets = Targets(Split("file", training, training, test), 4)
    y = list(training.items.ids).index("y")
    ranking = targets.evaluate_ranker(lambda *_: np.array([[y, -1]]), targets.users, 2)
    assert ranking.metrics["ndcg"] == pytest.approx([1 / (1 + 1 / log2(3))])
    assert (ranking.metrics["recall"], ranking.coverage) == (0.5, 1 / 3)
    expected = {
        "test_rows": 4,
        "cold_users": 1,
        "cold_items": 1,
        "cold_rows": 2,
        "repeated_rows": 1,
    }
    assert expected.items() <= targets.compute_counts().items()


@pytest.mark.parametrize(("seen", "expected"), [("exclude", "y"), ("include", "xy"), ("only", "x")])
def test_seen_mode_selects_relevant_purchases_and_returns_are_never_relevant(seen, expected):
    training = parse_interactions("ax1 by1 bz1", "counts")
    test = parse_interactions("ax1 ax2 ay1 az1 az-1", "counts")
    relevant = Targets(Split("file", training, training, test), 0, seen).relevant
    assert "".join(sorted(training.items.ids[relevant.item])) == expected


def test_repeat_is_a_leak_only_if_the_test_event_is_in_the_training_data():
    log = generate_log(users=40, items=20, events=1_000)
    split = split_interactions(log, "time", 0.3, 0)
    targets = Targets(split, 0, "include")
    assert targets.repeat_count > 0
    for changes in ({}, {"time": None}):
        assert targets.count_leaked_pairs(replace(split.training, **changes)) == 0
        assert targets.count_leaked_pairs(replace(log, **changes)) == len(targets.pairs)


def test_lift_is_relative_and_undefined_over_a_zero_reference():
    ndcg = np.random.default_rng(0).random(50)
    totals = {("rbm", "ndcg"): 1.2 * ndcg, ("old", "ndcg"): ndcg, ("zero", "ndcg"): 0 * ndcg}
    means = bootstrap_means(totals, np.ones(50), 0)
    expected = {"value": 0.2, "low": 0.2, "high": 0.2}
    assert compute_lift(means, "old")["ndcg"] == pytest.approx(expected)
    assert compute_lift(means, "zero") == {"ndcg": None}


def test_short_histories_form_their_own_group_regardless_of_its_size():
    log = generate_log(users=300, items=200, events=12_000)
    targets = Targets(split_interactions(log, "last", 0.2, 0), 0, "include")
    lengths = targets.histories.lengths[targets.users]
    groups = group_by_history_length(targets, {"rbm": lengths * 1.0}, {})
    assert 0 < groups[0]["users"] == np.count_nonzero(lengths <= 5) < len(lengths) / 5
    assert groups[0]["ndcg"]["rbm"] == pytest.approx(lengths[lengths <= 5].mean())
    assert sum(group["users"] for group in groups) == len(lengths)


def test_new_items_are_evaluated_separately():
    data, test = parse_interactions("ax5 by4 bn1"), parse_interactions("an5 ay5 bq5 bx5")
    training = data.select(data.items.ids[data.item] != "n")
    targets = Targets(Split("file", training, training, test), 4)
    n, x, y = training.items.get_indices(np.array(list("nxy"), object))
    ranking = targets.evaluate_ranker(lambda *_: np.array([[y, n], [x, -1]]), targets.users, 2)
    assert evaluate_new_items(targets, {"rbm": ranking}, lambda *_: np.array([[n, -1]]), 2) == {
        "in_catalogue": 1,
        "relevant_rows": 2,
        "relevant_share": 0.5,
        "unlisted_rows": 1,
        "ndcg_among_new": 1,
        "in_lists": {"rbm": {"exposure": 1 / 3, "shown": 1, "recall": 0.5}},
    }


def test_bootstrap_interval_matches_the_normal_approximation():
    values = np.random.default_rng(0).normal(size=900)
    actual = compute_interval(bootstrap_means({"mean": values}, np.ones(900), 0)["mean"])
    mean, margin = values.mean(), 1.96 * values.std() / 30
    expected = {"value": mean, "low": mean - margin, "high": mean + margin}
    assert actual == pytest.approx(expected, abs=0.15 * margin)


@pytest.mark.parametrize(
    ("metric", "shift", "user_count", "winner"),
    [
        ("ndcg", 0.01, 200, "ease"),
        ("ndcg", -0.01, 200, "rbm"),
        ("rmse", 0.01, 200, "rbm"),
        ("rmse", -0.01, 200, "ease"),
        ("ndcg", 0, 200, None),
        ("ndcg", 0.01, 3, None),
    ],
)
def test_paired_comparison_detects_a_shift_within_the_intervals(metric, shift, user_count, winner):
    values = np.random.default_rng(0).random(user_count)
    totals = {("rbm", metric): values, ("ease", metric): values + shift}
    comparisons = compare_models(bootstrap_means(totals, np.ones(user_count), 0), user_count)
    assert [comparison["winner"] for comparison in comparisons] == [winner]
