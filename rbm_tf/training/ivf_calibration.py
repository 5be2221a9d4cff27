"""Builds an IVF index for a huge catalog, and measures how many clusters a query must probe."""

import logging
from dataclasses import replace

import numpy as np
import tensorflow as tf

from rbm_tf.data.interactions import Interactions, concatenate_ranges
from rbm_tf.ensemble.ivf_index import CLUSTER_SIZE, IVFIndex, build_ivf_index
from rbm_tf.ensemble.scorer import Scorer
from rbm_tf.ensemble.weights import EnsembleWeights
from rbm_tf.models.base import BaseModels
from rbm_tf.ops.chunking import estimate_ranking_costs, map_in_chunks
from rbm_tf.ops.history_batch import HistoryBatch

MIN_ITEM_COUNT = 150_000  # below it, exact search takes only a few milliseconds
SAMPLE_USER_COUNT, SHORT_HISTORY_LENGTH = 384, 3
TARGET_RECALL = 0.99
MIN_K, MAX_K = 10, 100  # the list lengths that are calibrated
MIN_PROBE_COUNT = 8
MAX_PROBED_FRACTION = 0.08  # of the clusters; above it, the index saves little time
logger = logging.getLogger(__name__)


def calibrate_ivf_index(
    models: BaseModels, ensemble: EnsembleWeights, data: Interactions
) -> IVFIndex | None:
    """Returns an index for `models` under `ensemble`, or None if exact search is as fast.

    Its probe counts are the lowest that reach `TARGET_RECALL` on full, short and empty histories
    of `data`.
    """
    if len(data.items) < MIN_ITEM_COUNT:
        return None
    scorer = Scorer(models, ensemble, data.has_min_support)
    users = np.random.default_rng(0).permutation(np.flatnonzero(data.lengths))[:SAMPLE_USER_COUNT]
    samples = [
        _search_exactly(scorer, _get_histories(data, users)),
        _search_exactly(scorer, _get_histories(data, users, SHORT_HISTORY_LENGTH)),
        _search_exactly(scorer, _get_histories(data, users[:2], 0)),
    ]
    # The even users build the index, and the odd ones calibrate it.
    user_factors = np.concatenate([factors[::2] for factors, _ in samples])
    index = build_ivf_index(np.asarray(scorer.item_factors).T, user_factors)
    item_clusters = np.zeros(scorer.item_count + 1, int)
    item_clusters[index.members] = np.arange(len(index.members))[:, None]

    list_lengths = np.arange(MAX_K + 1).clip(MIN_K)
    probe_counts = np.full(len(list_lengths), MIN_PROBE_COUNT)
    for factors, items in ((factors[1::2], items[1::2]) for factors, items in samples):
        ranks = np.argsort(np.argsort(-index.estimate_best_scores(factors), axis=1), axis=1)
        required = (np.take_along_axis(ranks, item_clusters[items], axis=1) + 1) * (items >= 0)
        counts = [
            np.quantile(required[:, :k], TARGET_RECALL, method="higher") for k in list_lengths
        ]
        probe_counts = np.maximum(probe_counts, np.maximum.accumulate(counts))
    probe_counts = probe_counts[probe_counts <= MAX_PROBED_FRACTION * len(index.members)]
    if not len(probe_counts):
        logger.info("Queries will score every item, as an IVF index would miss too many.")
        return None
    searched = f"{probe_counts[MIN_K] * CLUSTER_SIZE:,} of the {scorer.item_count:,} items"
    logger.info("For a top %d, the IVF index will search %s.", MIN_K, searched)
    return index._replace(probe_counts=probe_counts.astype(np.int32))


def _get_histories(
    data: Interactions, users: np.ndarray, max_length: int | None = None
) -> Interactions:
    """Returns the histories of `users` or, with `max_length`, their newest events, untimed."""
    lengths = data.lengths[users].clip(max=max_length)
    rows = concatenate_ranges(data.offsets[users + 1] - lengths, lengths)
    histories = data.regroup(rows, np.arange(len(users)).repeat(lengths), len(users))
    return histories if max_length is None else replace(histories, time=None)


def _search_exactly(scorer: Scorer, histories: Interactions) -> tuple[np.ndarray, np.ndarray]:
    """Returns the user factors and the exact lists, with -1 for the sparse candidates."""

    def search_chunk(chunk: slice) -> tuple[np.ndarray, np.ndarray]:
        events = HistoryBatch.from_users(histories, np.arange(len(histories.user_ids))[chunk])
        scores = scorer.score_histories(events.merge_repeats(scorer.scale))
        items = scores.get_top_k(tf.fill([events.user_count], MAX_K)).items.numpy()
        sparse_candidates = scores.retrieval.select_sparse_candidates()[1].numpy()
        is_sparse_candidate = (items[:, :, None] == sparse_candidates[:, None]).any(axis=2)
        return np.asarray(scores.retrieval.user_factors), np.where(is_sparse_candidate, -1, items)

    costs = estimate_ranking_costs(histories.lengths, scorer.item_count, MAX_K, scorer.target_count)
    factors, items = map(np.concatenate, zip(*map_in_chunks(search_chunk, costs), strict=True))
    return factors, items
