"""The score of a model that was saved in format 1: a mixture of probabilities, not of logits."""

import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.ensemble.weights import EnsembleWeights
from rbm_tf.models.base import Ranker
from rbm_tf.models.item_to_item import HISTORY_FEATURE
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import CandidateMatrix


def compute_mixture_logits(
    probabilities: Tensor,
    ensemble: EnsembleWeights,
    rankers: dict[str, Ranker],
    histories: HistoryBatch,
    candidates: CandidateMatrix,
) -> Tensor:
    """Mixes `probabilities` of `candidates` with the scores of `rankers` for `histories`.

    `ensemble.mixture` has each ranker's fraction, which applies to the items that it covers.
    """
    for name, fraction in (ensemble.mixture or {}).items():
        values = tf.unstack(rankers[name].compute_features(histories, candidates), axis=2)
        features = dict(zip(rankers[name].score_features, values, strict=True))
        scores = tf.clip_by_value(ensemble.mixture_scale * features[HISTORY_FEATURE], 0.0, 1.0)
        probabilities += fraction * (1 - features.get("outside", 0.0)) * (scores - probabilities)
    probabilities = tf.clip_by_value(probabilities, 1e-30, 1 - 1e-7)
    return tf.math.log(probabilities) - tf.math.log1p(-probabilities)
