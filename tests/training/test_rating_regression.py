"""The rating weights, and the correction for histories that list only likes."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ensemble.batch_scorer import BatchScorer
from rbm_tf.ensemble.scorer import Scorer
from rbm_tf.ensemble.weights import LENGTH_KNOTS
from rbm_tf.models.biases import Biases, BiasesConfig
from rbm_tf.models.popularity import Popularity, PopularityConfig
from rbm_tf.training.ensemble_fitting import fit_ensemble
from rbm_tf.training.rating_regression import RatingRegression
from rbm_tf.training.validation import split_for_validation
from tests import synthetic
from tests.training import table_models

USER_COUNT, ITEM_COUNT = 600, 80


def generate_dense_ratings(seed):
    """Every user rates every item, with a user bias plus noise."""
    random = np.random.default_rng(seed)
    user, item = np.indices((USER_COUNT, ITEM_COUNT)).reshape(2, -1)
    value = 3.2 + random.normal(0, 0.4, USER_COUNT)[user] + random.normal(0, 1, len(user))
    return synthetic.build_interactions(user, item, value.round().clip(1, 5), None, "ratings")


@pytest.fixture(scope="module")
def scorers():
    """With and without the likes-only correction."""
    data = generate_dense_ratings(2)
    scale = FeedbackScale.from_interactions(data)
    validation = split_for_validation(data, scale, 600, horizon=1, seed=2)
    models = {
        "biases": Biases.fit(validation.training, BiasesConfig(), scale),
        "popularity": Popularity.fit(validation.training, PopularityConfig(), scale),
    }
    context = table_models.build_stacking_context(data, validation, "fast")
    corrected = fit_ensemble(models, context).ensemble
    return [
        BatchScorer(Scorer(models, ensemble, data.has_min_support), traced=False)
        for ensemble in (corrected, replace(corrected, likes_only=None))
    ]


def test_regression_recovers_weights_by_history_length_and_drops_noise_models():
    true_weights = {1: (0.9, 0.1), 16: (0.3, 0.6)}
    models, queries = table_models.generate_queries(table_models.TablePredictor, true_weights)
    has_min_support = np.ones(table_models.ITEM_COUNT, bool)
    regression = RatingRegression(models, queries, len(queries), has_min_support)
    assert regression.select_models() == ["a", "b"]
    weights = regression.fit_weights(["a", "b"]).rating
    for length, expected in true_weights.items():
        actual = [weights[name][1, LENGTH_KNOTS.index(length)] for name in ("a", "b")]
        assert_allclose(actual, expected, atol=0.05)
    assert regression.compute_rmse(["a", "b"]) == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("min_rating", [4, 5])
@pytest.mark.parametrize("like_count", [3, 5])
def test_likes_only_predictions_are_unbiased(scorers, min_rating, like_count):
    data = generate_dense_ratings(3)
    likes = data.select((data.item > 10) & (data.value >= min_rating))
    histories = likes.select(np.arange(len(likes)) - likes.offsets[likes.user] < like_count)
    targets = data.select((data.item <= 10) & (histories.lengths == like_count)[data.user])
    for items in (targets.item, np.full_like(targets.item, -1)):
        errors = scorers[0].predict_ratings(histories, targets.user, items) - targets.value
        assert abs(errors.mean()) < 0.15


def test_mixed_unrated_and_timed_histories_are_not_corrected(scorers):
    corrected, uncorrected = scorers
    untimed = synthetic.build_histories(generate_dense_ratings(3), {0: 5, 1: 2}, [0, 1])
    timed = synthetic.build_interactions([0, 1], [0, 1], 5, [1.0, 2.0], "ratings", ITEM_COUNT)
    users, items = np.arange(2), np.full(2, 5)
    for histories in (untimed, timed):
        expected = uncorrected.predict_ratings(histories, users, items)
        assert_allclose(corrected.predict_ratings(histories, users, items), expected)
