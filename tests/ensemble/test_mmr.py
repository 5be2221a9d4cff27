"""Diversity on a synthetic long tail."""

import numpy as np
import pytest
import tensorflow as tf

from rbm_tf.ensemble.mmr import rerank_mmr
from rbm_tf.ensemble.similarity import ItemSimilarity
from rbm_tf.ops.sparse import EXCLUDED_LOGIT

HEAD_COUNT, ITEM_COUNT = 30, 60


def rank_long_tail(has_content_vectors, candidate_count=ITEM_COUNT):
    """Head items share a popularity direction, and items 0 and 1 are near-duplicates."""
    random = np.random.default_rng(2)
    tables = random.normal(size=(1 + has_content_vectors, ITEM_COUNT, 32)).astype(np.float32)
    tables[:, :HEAD_COUNT] += 1
    tables[:, 1] = tables[:, 0] + 0.1 * tables[:, 1]
    is_head = np.arange(ITEM_COUNT) < HEAD_COUNT
    masks = [is_head, np.ones(ITEM_COUNT, bool)][: len(tables)]
    similarity = ItemSimilarity(lambda: list(map(tf.constant, tables)), masks, 0.2)
    logits = np.where(is_head, 1.0, 0.0) - 0.01 * np.arange(ITEM_COUNT)
    logits[candidate_count:] = EXCLUDED_LOGIT
    ranking = rerank_mmr(
        tf.constant([logits], tf.float32),
        tf.range(ITEM_COUNT)[None],
        tf.constant([10]),
        tf.constant([4.0]),
        similarity,
        centered=True,
    )
    return ranking.items[ranking.is_valid].numpy().tolist()


@pytest.mark.parametrize("has_content_vectors", [False, True])
def test_diversity_separates_duplicates_without_promoting_rare_items(has_content_vectors):
    items = rank_long_tail(has_content_vectors)
    assert items[0] == 0
    assert 1 not in items
    assert max(items) < HEAD_COUNT


@pytest.mark.parametrize(("candidate_count", "expected"), [(0, []), (1, [0]), (3, [0, 2, 1])])
def test_diversity_ranks_few_candidates(candidate_count, expected):
    assert rank_long_tail(False, candidate_count) == expected


def test_new_models_use_centered_diversity(shop_model):
    assert shop_model.ensemble.centered_diversity
