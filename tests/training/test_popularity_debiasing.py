import numpy as np
from numpy.testing import assert_allclose

from rbm_tf.models.item_to_item import HISTORY_FEATURE
from rbm_tf.training.popularity_debiasing import reduce_popularity_bias
from rbm_tf.training.queries import ValidationQueries
from tests.synthetic import build_interactions
from tests.training.table_models import (
    KEY_COUNT,
    SCALE,
    PopularityRanker,
    TableRanker,
    build_ranking_regression,
)

ITEM_COUNT, QUERY_COUNT = 300, 3_000


class ItemToItemRanker(TableRanker):
    @property
    def score_features(self):
        return {HISTORY_FEATURE: 1.0}


def build_cold_start_regression():
    """Histories have one item, and their targets depend mostly on popularity."""
    random, query = np.random.default_rng(0), np.arange(QUERY_COUNT)
    popularity = np.tile(random.normal(size=ITEM_COUNT), (KEY_COUNT, 1)).astype(np.float32)
    similarity = random.normal(size=popularity.shape).astype(np.float32)
    key = query % KEY_COUNT
    noise = random.gumbel(size=(QUERY_COUNT, ITEM_COUNT))
    logits = 1.5 * popularity[key] + 0.3 * similarity[key] + noise
    target_items = 1 + logits[:, 1:].argmax(axis=1)
    histories = build_interactions(query, np.zeros(QUERY_COUNT), key, None, "ratings", ITEM_COUNT)
    targets = build_interactions(query, target_items, 1, None, "ratings", ITEM_COUNT)
    rankers = {
        "a": PopularityRanker.from_table("a", popularity),
        "b": ItemToItemRanker.from_table("b", similarity),
    }
    return build_ranking_regression(rankers, ValidationQueries(histories, targets, SCALE))


def count_commonest_top_item(regression, weights):
    return np.bincount(regression.all_data.get_top_items(weights)[:, 0]).max()


def test_popularity_debiasing_reduces_concentration_within_ndcg_budget():
    regression = build_cold_start_regression()
    before = regression.full_posterior.weights
    after = reduce_popularity_bias(regression, before)
    count_before = count_commonest_top_item(regression, before)
    assert count_commonest_top_item(regression, after) < 0.8 * count_before
    assert after[0, 0] < before[0, 0]
    assert after[0, 1] > before[0, 1]
    data = regression.main_data
    assert data.compute_ndcg(after).mean() >= 0.92 * data.compute_ndcg(before).mean()
    assert_allclose(after[3:], before[3:])  # the contexts of long histories
