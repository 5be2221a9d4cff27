"""Accuracy metrics. Ranking metrics are per user, for bootstraps and paired comparisons."""

import numpy as np

from rbm_tf.data.interactions import pack_pair_keys


def compute_ranking_metrics(hits: np.ndarray, relevant_counts: np.ndarray) -> dict[str, np.ndarray]:
    """Returns metrics `[users]` from `hits` `[users, k]` and positive `relevant_counts`."""
    k = hits.shape[1]
    ranks = np.arange(1, k + 1)
    discounts = 1 / np.log2(ranks + 1)
    max_hit_counts = np.minimum(relevant_counts, k)
    precisions = hits.cumsum(axis=1) / ranks
    return {
        "ndcg": hits @ discounts / discounts.cumsum()[max_hit_counts - 1],
        "recall": hits.sum(axis=1) / relevant_counts,
        "precision": hits.mean(axis=1),
        "map": (precisions * hits).sum(axis=1) / max_hit_counts,
        "mrr": (hits / ranks).max(axis=1),
    }


def find_hits(
    users: np.ndarray, top_items: np.ndarray, relevant_user: np.ndarray, relevant_item: np.ndarray
) -> np.ndarray:
    """Marks the `top_items` `[users, k]` of `users` among the (`relevant_user`, `relevant_item`).

    Item -1 is padding, and never a hit.
    """
    # Many times as fast as `np.isin`, which hashes both sides. The sentinel bounds the search.
    sentinel = np.iinfo(np.int64).max
    relevant_keys = np.sort(np.append(pack_pair_keys(relevant_user, relevant_item), sentinel))
    keys = pack_pair_keys(users[:, None], top_items)
    return (relevant_keys[np.searchsorted(relevant_keys, keys)] == keys) & (top_items >= 0)


def compute_rmse(errors: np.ndarray) -> float:
    """Returns the root mean square of `errors`."""
    return float(np.sqrt(np.mean(np.square(errors, dtype=float))))
