"""Keeps the lists of cold-start users personal.

By nDCG alone, the popularity ranking is nearly the best response to one or two items, and users
see that as an error. So where short histories all get the same items, a little accuracy is spent
on shifting weight from popularity to the item-to-item scores.
"""

import numpy as np

from rbm_tf.models.item_to_item import HISTORY_FEATURE
from rbm_tf.training.queries import NDCG_CUTOFF
from rbm_tf.training.ranking_regression import RankingRegression

MAX_SHORT_HISTORY_LENGTH = 8
MAX_CONCENTRATION = 0.4  # the fraction of their recommendations that the top ten items may take
MAX_NDCG_LOSS = 0.08  # relative
SHIFT_SIZES = np.arange(1, 61) / 20  # in standard deviations of the item-to-item score
POPULARITY_DISCOUNT = 0.5  # subtracted from the raw weight of log popularity, per unit of shift
SHIFT_BY_KNOT = (1.0, 1.0, 0.3)  # at the three shortest nonzero length knots


def reduce_popularity_bias(regression: RankingRegression, weights: np.ndarray) -> np.ndarray:
    """Returns `weights` with the smallest shift that meets both limits in `regression`."""
    queries = regression.queries
    is_short = (queries.histories.lengths <= MAX_SHORT_HISTORY_LENGTH) & ~queries.has_timestamps
    short = np.flatnonzero(is_short & (regression.relevant.lengths > 0))
    if len(short) < 2:
        return weights
    shift, contexts = np.zeros_like(weights), regression.contexts[0, : len(SHIFT_BY_KNOT)]
    shift[contexts] = np.outer(SHIFT_BY_KNOT, _get_shift_direction(regression, weights))
    data, result = regression.all_data.select_queries(short), weights
    min_ndcg = (1 - MAX_NDCG_LOSS) * data.compute_ndcg(weights).mean()
    for size in SHIFT_SIZES:
        if compute_concentration(data.get_top_items(result)) <= MAX_CONCENTRATION:
            break
        if data.compute_ndcg(weights + size * shift).mean() < min_ndcg:
            break
        result = weights + size * shift
    return result


def compute_concentration(top_items: np.ndarray) -> float:
    """Returns the fraction of the entries of `top_items` that its ten commonest items take."""
    items = top_items[top_items >= 0]
    return np.sort(np.bincount(items))[-NDCG_CUTOFF:].sum() / max(len(items), 1)


def _get_shift_direction(regression: RankingRegression, weights: np.ndarray) -> np.ndarray:
    """Returns `[features]`: from popularity toward the first item-to-item score in use."""
    is_history = np.array([feature.name == HISTORY_FEATURE for feature in regression.features])
    direction = -POPULARITY_DISCOUNT * regression.is_popularity * regression.deviations
    direction[np.flatnonzero(is_history & weights.any(axis=0))[:1]] = 1
    return direction
