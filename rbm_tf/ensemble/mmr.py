"""Diversity by maximal marginal relevance (MMR; Carbonell and Goldstein, 1998)."""

import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.ensemble.similarity import ItemSimilarity
from rbm_tf.ops.sparse import EXCLUDED_LOGIT, to_column
from rbm_tf.ops.top_k import Ranking, select_top_k

MAX_MMR_CANDIDATES = 128  # a longer list continues in the order of the scores


def rerank_mmr(
    logits: Tensor,
    items: Tensor,
    k: Tensor,
    penalty: Tensor,
    similarity: ItemSimilarity,
    centered: bool = False,
) -> Ranking:
    """Returns the best `k` `[users]` columns of `logits` and `items`, both `[users, width]`.

    A candidate loses `penalty` `[users]` times its highest `similarity` to a selected item.

    If `centered`, similarity is the cosine after subtracting the candidates' mean vector, so what
    all of them share is not penalized. A candidate that lacks vectors then gets at least the mean
    penalty of the others, since its low similarity is missing data, not evidence of novelty.
    """
    ranking = select_top_k(logits, tf.fill(tf.shape(k), tf.shape(logits)[1]))
    step_count = tf.minimum(tf.reduce_max(tf.where(penalty > 0, k, 0)), MAX_MMR_CANDIDATES)

    def compute_priorities() -> Tensor:
        candidates = tf.gather(items, ranking.items[:, :MAX_MMR_CANDIDATES], batch_dims=1)
        vectors, has_all_vectors = similarity.get_unit_vectors(candidates), None
        if centered:
            has_all_vectors = tf.gather(similarity.has_all_vectors.read_value(), candidates)
            has_all_vectors *= tf.cast(ranking.is_valid[:, :MAX_MMR_CANDIDATES], tf.float32)
            vectors = _center_vectors(vectors, has_all_vectors)
        penalties = tf.matmul(vectors, vectors, transpose_b=True) * penalty[:, None, None]
        scores = ranking.scores[:, :MAX_MMR_CANDIDATES]
        priorities = _run_greedy_selection(scores, penalties, step_count, has_all_vectors)
        return tf.pad(priorities, [[0, 0], [0, tf.shape(logits)[1] - tf.shape(candidates)[1]]])

    priorities = tf.cond(step_count > 0, compute_priorities, lambda: tf.zeros_like(ranking.scores))
    order = select_top_k(tf.where(ranking.is_valid, priorities, EXCLUDED_LOGIT), k)
    columns, scores = (tf.gather(field, order.items, batch_dims=1) for field in ranking[:2])
    return Ranking(columns, scores, order.is_valid)


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Averages `values` over axis 1 where `mask` is 1. The mean of no values is 0."""
    total = tf.reduce_sum(values * mask, axis=1, keepdims=True)
    return tf.math.divide_no_nan(total, tf.reduce_sum(mask, axis=1, keepdims=True))


def _center_vectors(vectors: Tensor, mask: Tensor) -> Tensor:
    """Centers the nonzero `vectors` `[users, width, dim]` on their mean over `mask`."""
    is_nonzero = tf.reduce_any(vectors != 0, axis=2, keepdims=True)
    centered = vectors - _compute_masked_mean(vectors, mask[:, :, None])
    return tf.math.l2_normalize(tf.where(is_nonzero, centered, 0.0), axis=2)


def _run_greedy_selection(
    logits: Tensor, penalties: Tensor, step_count: Tensor, has_all_vectors: Tensor | None
) -> Tensor:
    """Returns priorities: `step_count` for the first selected item, 1 for the last, else 0."""

    def select_next(remaining: Tensor, priorities: Tensor, penalty: Tensor) -> tuple[Tensor, ...]:
        is_selected, imputed = priorities > 0, penalty
        if has_all_vectors is not None:
            mean = _compute_masked_mean(penalty, tf.where(is_selected, 0.0, has_all_vectors))
            imputed = tf.maximum(penalty, (1 - has_all_vectors) * mean)
        best = tf.argmax(tf.where(is_selected, 2 * EXCLUDED_LOGIT, logits - imputed), 1, tf.int32)
        is_best = (tf.range(tf.shape(logits)[1]) == to_column(best)) & ~is_selected
        priorities = tf.where(is_best, tf.cast(remaining, tf.float32), priorities)
        penalty = tf.maximum(penalty, tf.gather(penalties, best, batch_dims=1))
        return remaining - 1, priorities, penalty

    state, matrix_shape = (step_count, *[tf.zeros_like(logits)] * 2), tf.TensorShape([None, None])
    invariants = tf.TensorShape([]), matrix_shape, matrix_shape
    return tf.while_loop(lambda remaining, *_: remaining > 0, select_next, state, invariants)[1]
