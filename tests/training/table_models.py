"""Base models that are lookup tables, and validation queries with known true weights."""

import numpy as np
import tensorflow as tf

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import BaseModel, Ranker, RatingPredictor
from rbm_tf.settings import Settings
from rbm_tf.training.candidates import CandidateSet
from rbm_tf.training.context import TrainingContext
from rbm_tf.training.presets import PRESETS
from rbm_tf.training.queries import ValidationQueries
from rbm_tf.training.ranking_regression import RankingRegression
from tests.synthetic import START_TIME, build_interactions

KEY_COUNT, ITEM_COUNT = 200, 60
NOISE_MODEL_NAMES = ("n", "o", "p", "q")
SCALE = FeedbackScale("ratings", -20.0, 20.0, 0.0, 1.0, -20.0, [-20.0, 20.0], [0.0])


class TableModel(BaseModel):
    """Has one row of `table` `[keys, items]` for each key. A history's values are its key."""

    @classmethod
    def from_table(cls, name, table):
        return cls(name, {"table": table}, SCALE)

    @property
    def name(self):
        return self.config

    def lookup_rows(self, histories):
        key = histories.sum_by_user(histories.value) / histories.lengths
        return tf.gather(self.weights["table"], tf.cast(key, tf.int32))


class TableRanker(TableModel, Ranker):
    @property
    def score_features(self):
        return {"table": 1.0}

    def compute_scores(self, histories, weights):
        return weights * self.lookup_rows(histories)


class PopularityRanker(TableRanker):
    popularity_feature = "table"


class TablePredictor(TableModel, RatingPredictor):
    def predict(self, histories, pairs):
        return tf.gather_nd(self.lookup_rows(histories), pairs.cells)


def generate_queries(model_type, weights_by_length, query_count=12_000, timed=False):
    """Returns models, and queries whose targets depend only on the models "a" and "b".

    `weights_by_length` has the true weights of those two for each history length.
    """
    random, queries = np.random.default_rng(0), np.arange(query_count)
    tables = random.normal(size=(6, KEY_COUNT, ITEM_COUNT)).astype(np.float32)
    keys = random.integers(KEY_COUNT, size=query_count)
    lengths = random.choice([*weights_by_length], query_count)
    weights = np.array([weights_by_length[length] for length in lengths])
    true_scores = np.einsum("qt,tqi->qi", weights, tables[:2, keys])
    is_seen = np.arange(ITEM_COUNT) < lengths[:, None]
    query, item = np.nonzero(is_seen)
    time = START_TIME + 60 * item if timed else None
    histories = build_interactions(query, item, keys[query], time, "ratings", ITEM_COUNT)
    logits = true_scores * issubclass(model_type, Ranker) + np.where(is_seen, -np.inf, 0)
    target_items = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    ratings = true_scores[queries, target_items] + random.normal(0, 0.3, query_count)
    targets = build_interactions(queries, target_items, ratings, None, "ratings", ITEM_COUNT)
    names = "a", "b", *NOISE_MODEL_NAMES
    models = {
        name: model_type.from_table(name, table) for name, table in zip(names, tables, strict=True)
    }
    return models, ValidationQueries(histories, targets, SCALE)


def build_ranking_regression(rankers, queries):
    """Every item is a candidate, and every query is a main query."""
    items = np.tile(np.arange(len(queries.histories.items), dtype=np.int32), (len(queries), 1))
    candidates = CandidateSet.from_items(items, queries, rankers, rating_scorer=None)
    return RankingRegression(candidates, rankers, len(queries), include_seen=False)


def build_stacking_context(data, validation, preset_name):
    """Returns a context with the parts that `fit_ensemble` reads."""
    return TrainingContext(
        data=data,
        scale=validation.queries.scale,
        settings=Settings(preset_name),
        preset=PRESETS[preset_name],
        horizon=1,
        has_repeats=False,
        validation=validation,
        evaluator=None,
        distribution=None,
    )
