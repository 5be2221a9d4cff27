import numpy as np
import pytest

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.bayesian_mf import BayesianMF, BayesianMFConfig, Posterior, SufficientStatistics
from tests.model_helpers import build_all_candidates, build_history_batch
from tests.synthetic import build_interactions


def predict_all_ratings(data, config):
    """Fits `config` on `data`, and returns the flattened `[users, items]` ratings."""
    scale = FeedbackScale.from_interactions(data)
    histories = build_history_batch(data, scale)
    model = BayesianMF.fit(data, config, scale)
    return scale.mean + scale.deviation * model.predict(histories, build_all_candidates(histories))


def test_expected_squared_error_matches_monte_carlo_estimate():
    random = np.random.default_rng(0)
    data = build_interactions([0, 0, 1], [0, 1, 1], [5, 2, 3], None, "ratings")
    scale = FeedbackScale.from_interactions(data)
    targets = scale.standardize(data.value)
    means = random.normal(size=(2, 2, 3))  # [users or items, rows, two factors and a bias]
    roots = random.normal(0, 0.4, (2, 2, 3, 3))  # of the covariances
    samples = means + (roots @ random.normal(size=(100_000, 2, 2, 3, 1)))[..., 0]
    user_vectors = samples[:, 0, data.user]
    item_vectors = samples[:, 1, data.item]
    biases = (user_vectors + item_vectors)[..., 2]
    predicted = (user_vectors * item_vectors)[..., :2].sum(axis=2) + biases
    expected = np.square(targets - predicted).sum(axis=1).mean()

    user_means, item_means = np.float32(means)
    user_covariances, item_covariances = np.float32(roots @ roots.swapaxes(2, 3))
    posterior = Posterior.from_gaussians(item_means, item_covariances)
    histories = build_history_batch(data, scale)
    statistics = SufficientStatistics.from_ratings(histories, posterior, scale)
    reduction = statistics.compute_error_reduction(user_means, user_covariances)

    assert targets @ targets - reduction == pytest.approx(expected, rel=0.02)


def test_fit_recovers_low_rank_matrix_from_noisy_ratings():
    random = np.random.default_rng(0)
    expected = 3 + 0.5 * random.normal(size=(300, 3)) @ random.normal(size=(3, 80))
    user, item = np.nonzero(random.random(expected.shape) < 0.5)
    ratings = expected[user, item] + random.normal(0, 0.3, len(user))
    data = build_interactions(user, item, ratings, None, "ratings")
    assert np.std(predict_all_ratings(data, BayesianMFConfig(8)) - expected.ravel()) < 0.17


@pytest.mark.parametrize(
    "ratings", [4.0, [np.nan] * 3 + [1.0, 5.0]], ids=["constant", "only rare items rated"]
)
def test_predictions_are_finite_for_degenerate_ratings(ratings):
    data = build_interactions([0, 1, 2, 0, 1], [0, 0, 0, 1, 2], ratings, None, "ratings")
    assert np.isfinite(predict_all_ratings(data, BayesianMFConfig())).all()
