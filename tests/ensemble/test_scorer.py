"""Properties of the ensemble's top-k lists on synthetic clusters."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rbm_tf.ensemble.batch_scorer import BatchScorer
from tests import synthetic
from tests.model_helpers import get_top_items, recommend_items
from tests.synthetic import CLUSTER_COUNT, ITEM_COUNT, RARE_ITEMS, get_all_users


def test_ensemble_outperforms_popularity_on_held_out_users(model):
    if model.scale.is_explicit:
        data = synthetic.generate_ratings(200, seed=2).merged
    else:
        data = synthetic.generate_purchases(200, seed=2).merged
    is_target = np.random.default_rng(0).random(len(data)) < 0.3
    inputs = data.select(~is_target)
    targets = data.select(is_target)
    is_relevant = targets.to_csr(model.scale.is_like(targets.value)).toarray()
    is_unseen = inputs.to_csr(np.ones(len(inputs))).toarray() == 0
    popularity = np.bincount(model.interactions.item, minlength=ITEM_COUNT)
    popular_items = np.argsort(-popularity * is_unseen)[:, :10]

    def count_hits(top_items):
        return np.take_along_axis(is_relevant, top_items, axis=1).sum()

    assert count_hits(get_top_items(model, inputs)) > 1.8 * count_hits(popular_items)


@pytest.mark.parametrize("diversity", [0.0, 0.5])
def test_top_10_is_prefix_of_top_100(model, diversity):
    top_10 = get_top_items(model, model.interactions, 10, diversity=diversity)
    top_100 = get_top_items(model, model.interactions, 100, diversity=diversity)
    assert_array_equal(top_10, top_100[:, :10])
    assert all(len(set(row) - {-1}) == 100 for row in top_100.tolist())


def test_diversity_adds_other_clusters_and_keeps_first_item(shop_model):
    data = shop_model.interactions
    baseline = get_top_items(shop_model, data, diversity=0.0)
    diversified = get_top_items(shop_model, data, diversity=1.0)
    user_clusters = get_all_users(data)[:, None] % CLUSTER_COUNT
    assert_array_equal(baseline[:, 0], diversified[:, 0])
    baseline_fraction = np.mean(baseline % CLUSTER_COUNT == user_clusters)
    assert np.mean(diversified % CLUSTER_COUNT == user_clusters) < baseline_fraction - 0.02


def test_filter_returns_exactly_allowed_unseen_items(model):
    allowed = np.arange(ITEM_COUNT) < 6
    assert sorted(recommend_items(model, [0, 4, 8], allowed=allowed)) == [1, 2, 3, 5]


def test_seen_modes_exclude_include_or_select_history_items(shop_model):
    history = {0: 4, 4: 1, 8: 4, 1: -1}
    all_items = set(range(ITEM_COUNT))
    assert set(recommend_items(shop_model, history, ITEM_COUNT)) == all_items - set(history)
    assert set(recommend_items(shop_model, history, ITEM_COUNT, seen="include")) == all_items - {1}
    assert set(recommend_items(shop_model, history, seen="only")) == {0, 4, 8}


def test_repeated_purchase_ranks_first_when_seen_items_are_included(shop_model):
    data = shop_model.interactions
    first_items = get_top_items(shop_model, data, 1, seen="include")[:, 0]
    purchase_counts = data.to_csr(np.ones(len(data))).toarray()
    assert np.mean(purchase_counts[get_all_users(data), first_items] > 1) > 0.8


def test_feedback_sign_demotes_or_promotes_cluster(shop_model):
    def compute_mean_ranks(weight):
        history = {0: 1, 4: 1} | dict.fromkeys([1, 5, 9], weight)
        clusters = recommend_items(shop_model, history, ITEM_COUNT) % CLUSTER_COUNT
        return [np.flatnonzero(clusters == cluster).mean() for cluster in range(CLUSTER_COUNT)]

    _, disliked_rank, *neutral_ranks = compute_mean_ranks(-1)
    assert disliked_rank > max(neutral_ranks)
    _, liked_rank, *neutral_ranks = compute_mean_ranks(1)
    assert liked_rank < min(neutral_ranks)


def test_top_8_is_in_liked_cluster_and_only_most_popular_neutral_items_may_follow(shop_model):
    top_items = recommend_items(shop_model, {0: 1, 4: 1, 1: -1, 5: -1, 9: -1})
    is_liked_cluster = top_items % CLUSTER_COUNT == 0
    assert len(top_items) == 10
    assert is_liked_cluster[:8].all()
    assert set(top_items[~is_liked_cluster]) <= {2, 3}  # the top items of clusters 2 and 3


def test_rare_item_is_excluded_as_seen_and_does_not_personalize(model):
    first_list = recommend_items(model, RARE_ITEMS[:1], ITEM_COUNT)
    second_list = recommend_items(model, RARE_ITEMS[1:], ITEM_COUNT)
    assert RARE_ITEMS[0] not in first_list
    assert RARE_ITEMS[1] in first_list
    assert len(set(first_list[:10]) & set(second_list[:10])) >= 9


def test_ranking_has_descending_scores_and_predicted_ratings_above_floor(film_model):
    data = film_model.interactions
    scorer = BatchScorer(film_model.build_scorer(), traced=False)
    ((_, ranking),) = scorer.rank_items(data, np.arange(50), 10)
    predicted = scorer.predict_ratings(data, np.arange(50).repeat(10), ranking.items.ravel())
    assert ranking.ratings.ravel() == pytest.approx(predicted, abs=1e-3)
    assert predicted.min() > 2
    assert (np.diff(ranking.scores) <= 0).all()
