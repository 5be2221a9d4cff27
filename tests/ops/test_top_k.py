import numpy as np
import pytest
import tensorflow as tf

from rbm_tf.ops.sparse import EXCLUDED_LOGIT
from rbm_tf.ops.top_k import MIN_BLOCKWISE_COLUMN_COUNT, select_top_k


@pytest.mark.parametrize(
    "column_count", [50, MIN_BLOCKWISE_COLUMN_COUNT, MIN_BLOCKWISE_COLUMN_COUNT + 17]
)
@pytest.mark.parametrize("distinct_score_count", [3, 300, 1_000_000])
@pytest.mark.parametrize("k", [1, 30, 2 * MIN_BLOCKWISE_COLUMN_COUNT])
def test_top_k_matches_stable_sort_without_excluded_items(column_count, distinct_score_count, k):
    rng = np.random.default_rng(column_count + distinct_score_count + k)
    scores = rng.integers(0, distinct_score_count, (4, column_count)).astype(np.float32)
    scores[rng.random(scores.shape) < [[0], [0.5], [0.999], [1]]] = EXCLUDED_LOGIT
    k_by_row = np.array([k // 2, k, k, k], np.int32)
    ranking = select_top_k(tf.constant(scores), tf.constant(k_by_row))
    items, is_valid = ranking.items.numpy(), ranking.is_valid.numpy()
    assert items.max() < column_count
    for row, row_scores in enumerate(scores):
        order = np.argsort(-row_scores, kind="stable")[: k_by_row[row]]
        expected = order[row_scores[order] > EXCLUDED_LOGIT]
        assert items[row, is_valid[row]].tolist() == expected.tolist()
