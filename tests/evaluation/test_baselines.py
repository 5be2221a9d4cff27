from dataclasses import replace

import numpy as np
import pytest

from rbm_tf.data.log_sample import generate_log
from rbm_tf.data.sample import generate
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ensemble.batch_scorer import BatchScorer, RankingOptions
from rbm_tf.ensemble.scorer import Scorer
from rbm_tf.evaluation.baselines import Baselines
from tests.synthetic import build_interactions

FIRST_USER = np.array([0])


def fit_baselines(data, include_seen=False):
    return Baselines(data, FeedbackScale.from_interactions(data), include_seen, horizon=1, seed=0)


def build_scorer(baselines, name, data):
    scorer = Scorer.from_single_model(baselines.models[name], len(data.items))
    return BatchScorer(scorer, traced=False)


def test_popularity_ranks_unseen_items_by_like_count():
    data = generate(20, 40, 300, timed=False).interactions
    matrix, users = data.to_csr(data.value).toarray(), np.array([3, 0, 19])
    like_counts = (matrix >= 4).sum(axis=0)
    top_items = build_scorer(fit_baselines(data), "popularity", data).get_top_items(data, users, 7)
    for user, items in zip(users, top_items, strict=True):
        assert not matrix[user, items].any()
        assert list(like_counts[items]) == sorted(like_counts[matrix[user] == 0], reverse=True)[:7]


def test_recent_popularity_prefers_the_newest_likes():
    """The half-life spans several users, so each event is repeated for eight of them."""
    item, rating = np.repeat([3, 0, 0, 0, 1, 2], 8), np.repeat([5, 5, 5, 5, 5, 1], 8)
    data = build_interactions(range(48), item, rating, range(48), "ratings")
    baselines = fit_baselines(data)
    for name, expected in {"popularity": [0, 1, 2], "recent_popularity": [1, 0, 2]}.items():
        top_items = build_scorer(baselines, name, data).get_top_items(data, FIRST_USER, 3)
        assert top_items.tolist() == [expected]


def test_favorites_rank_by_the_users_own_counts():
    data = build_interactions([0] * 7 + [1] * 2, [2, 1, 2, 2, 1, 2, 2, 0, 3], time=range(9))
    scorer = build_scorer(fit_baselines(data, include_seen=True), "favourites", data)
    assert scorer.get_top_items(data, FIRST_USER, 2, RankingOptions("include")).tolist() == [[2, 1]]


def test_biases_solve_the_ridge_regression_with_the_reported_penalty(small_dataset):
    data = small_dataset.interactions
    baselines = fit_baselines(data)
    user_count, penalty = len(data.user_ids), baselines.parameters["biases"]["penalty"]
    design = np.hstack([np.eye(user_count)[data.user], np.eye(len(data.items))[data.item]])
    mean, gram = data.value.mean(), design.T @ design + penalty * np.eye(design.shape[1])
    biases = np.linalg.solve(gram, design.T @ (data.value - mean))
    user_bias, item_bias = biases[2], biases[user_count + 4]
    expected = mean + np.array([user_bias + item_bias, user_bias, item_bias, 0])

    scorer = build_scorer(baselines, "biases", data)
    actual = scorer.predict_ratings(data, np.array([2, 2, -1, -1]), np.array([4, -1, 4, -1]))
    assert actual == pytest.approx(expected, abs=0.02)


def test_ease_is_skipped_with_a_reason_on_a_large_catalog():
    data = replace(generate_log(users=30_000, items=60_000, events=600_000), time=None)
    baselines = fit_baselines(data)
    assert list(baselines.models) == ["popularity"]
    assert "30,000 users" in baselines.skipped["ease"]
