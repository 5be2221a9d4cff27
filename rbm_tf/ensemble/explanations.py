"""Leave-one-out explanations: the liked items of a history that raise an item's score most."""

from dataclasses import replace

import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.ensemble.scorer import Scorer
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import (
    EXCLUDED_LOGIT,
    CandidateMatrix,
    expand_row_indices,
    find_true_indices,
    to_column,
)
from rbm_tf.ops.top_k import Ranking, select_top_k

MIN_EXPLANATION_CANDIDATES, MAX_EXPLANATION_CANDIDATES = 5, 100
# Limits for one explanation, so a huge history or catalog has fewer candidates.
MAX_RESCORED_EVENTS, MAX_RESCORED_CELLS = 20_000, 8_000_000


def explain_item(
    scorer: Scorer,
    histories: HistoryBatch,
    item: Tensor,
    k: Tensor,
    max_event_count: int = MAX_RESCORED_EVENTS,
) -> Ranking:
    """Returns the `k` items of `histories` whose removal lowers the log score of `item` most.

    `item` and `k` are `[users]`, and item -1 has no explanation. `scorer` rescores at most
    `max_event_count` events for each user.
    """
    candidates = _select_candidates(scorer, histories, item, max_event_count)
    counts, events = candidates.lengths, histories.events
    # Each user has one variant without each candidate, and then the full history.
    user = expand_row_indices(counts + 1)
    slot = tf.range(tf.size(user)) - tf.gather(tf.cumsum(counts + 1, exclusive=True), user)
    is_full, cells = slot == tf.gather(counts, user), tf.stack([user, slot], axis=1)
    candidate_items = tf.pad(candidates.items, [[0, 0], [0, 1]])
    removed_item = tf.where(is_full, -1, tf.gather_nd(candidate_items, cells))

    ends = tf.cumsum(events.sizes)
    copies = tf.ragged.range(tf.gather(ends - events.sizes, user), tf.gather(ends, user))
    variant = tf.cast(copies.value_rowids(), tf.int32)
    variants = replace(events.take(copies.values), row=variant, user_count=tf.size(user))
    variants = variants.select(variants.item != tf.gather(removed_item, variant))
    scores = scorer.score_histories(variants.merge_repeats(scorer.scale))
    target = to_column(tf.gather(tf.maximum(item, 0), user))
    log_scores = scores.compute_log_scores(CandidateMatrix.from_indices(target, scorer.item_count))

    full_log_scores = tf.gather(tf.gather(log_scores, find_true_indices(is_full)), user)
    effects = tf.scatter_nd(cells, (full_log_scores - log_scores)[:, 0], tf.shape(candidate_items))
    ranking = select_top_k(tf.where(effects > 0, effects, EXCLUDED_LOGIT), k)
    return ranking._replace(items=tf.gather(candidate_items, ranking.items, batch_dims=1))


def _select_candidates(
    scorer: Scorer, histories: HistoryBatch, item: Tensor, max_event_count: int
) -> Ranking:
    """Returns the liked items of `histories` that are most similar to `item`."""
    liked = histories.select(histories.get_like_mask(scorer.scale) > 0)
    liked = liked.select(liked.age < max_event_count)
    targets = tf.gather(scorer.similarity.get_unit_vectors(tf.maximum(item, 0)), liked.row)
    cosines = tf.reduce_sum(scorer.similarity.get_unit_vectors(liked.item) * targets, axis=1)
    cells = tf.stack([liked.row, tf.cast(liked.age, tf.int32)], axis=1)
    shape = [liked.user_count, tf.maximum(tf.reduce_max(liked.sizes), 1)]
    cosines = tf.tensor_scatter_nd_update(tf.fill(shape, EXCLUDED_LOGIT), cells, cosines)
    max_count = max(MAX_RESCORED_CELLS // scorer.item_count, MIN_EXPLANATION_CANDIDATES)
    max_count = min(max_count, MAX_EXPLANATION_CANDIDATES)
    counts = tf.clip_by_value(max_event_count // (histories.events.sizes + 1), 1, max_count)
    ranking = select_top_k(cosines, tf.where(item < 0, 0, counts))
    items = tf.gather(tf.scatter_nd(cells, liked.item, shape), ranking.items, batch_dims=1)
    return ranking._replace(items=items)
