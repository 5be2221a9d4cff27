"""Fits and queries models by item index, without the id lookup of the public interfaces."""

import numpy as np
import tensorflow as tf

from rbm_tf.data.dataset import Dataset
from rbm_tf.ensemble.batch_scorer import BatchScorer, RankingOptions
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import CandidateMatrix
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.settings import build_settings
from rbm_tf.training.pipeline import run_training_pipeline
from tests.synthetic import build_histories, get_all_users


def fit_model(data, callbacks=(), distribution=None, **settings):
    distribution = distribution or DistributionContext()
    settings = build_settings(**settings)
    return run_training_pipeline(Dataset(data), settings, distribution, callbacks)[0]


def build_history_batch(data, scale, users=None):
    """Returns histories as a base model receives them."""
    users = get_all_users(data) if users is None else users
    return HistoryBatch.from_users(data, users).merge_repeats(scale)


def build_all_candidates(histories):
    items = tf.tile([tf.range(histories.item_count)], [histories.user_count, 1])
    return CandidateMatrix.from_indices(items, histories.item_count)


def score_alone(ranker, histories):
    """Returns `[users, items]` under the ranker's own feature weights."""
    weights = tf.tile([list(ranker.score_features.values())], [histories.user_count, 1])
    return ranker.compute_scores(histories, weights).numpy()


def compute_weight_matrix(ranker, data):
    """Returns `[sources, targets]`: the scores of each one-item history in `data`'s catalog."""
    histories = build_histories(data, *([item] for item in range(len(data.items))))
    return score_alone(ranker, build_history_batch(histories, ranker.scale))


def get_top_items(model, data, k=10, **options):
    """Returns `[users, k]` for the histories `data`."""
    scorer = BatchScorer(model.build_scorer(), traced=False)
    return scorer.get_top_items(data, get_all_users(data), k, RankingOptions(**options))


def recommend_items(model, history, k=10, **options):
    items = get_top_items(model, build_histories(model.interactions, history), k, **options)[0]
    return items[items >= 0]


def predict_ratings(model, history, items):
    data, user = build_histories(model.interactions, history), np.zeros(len(items), int)
    scorer = BatchScorer(model.build_scorer(), traced=False)
    return scorer.predict_ratings(data, user, np.array(items))


def find_similar_items(model, item, k=10):
    ranking = model.build_scorer().similarity.find_similar(tf.constant([item]), tf.constant([k]))
    return ranking.items[ranking.is_valid].numpy()
