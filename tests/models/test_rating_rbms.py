from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

from rbm_tf.models.rating_rbms import ItemRBM
from tests.model_helpers import build_all_candidates, build_history_batch
from tests.synthetic import build_interactions

ITEM_COUNT, CLUSTER_COUNT = 1_000, 20


def test_item_rbm_fold_in_matches_exact_ridge_regression_at_full_dimension(film_model):
    """As on real data, a few axes dominate, and a user rates a few clusters of items."""
    fitted_model = film_model.base_models["item_rbm"]
    scale = film_model.scale
    dim = fitted_model.weights["features"].shape[1]
    assert dim > 60
    random = np.random.default_rng(0)
    clusters = np.arange(ITEM_COUNT) % CLUSTER_COUNT
    centroids = random.normal(size=(CLUSTER_COUNT, dim))
    features = centroids[clusters] + random.normal(size=(ITEM_COUNT, dim))
    features *= 0.2 * np.arange(1, dim + 1) ** -0.5
    features[:, -1] = 0.35
    means = random.normal(0, 0.3, ITEM_COUNT)
    weights = {"features": np.float32(features), "means": np.float32(means)}
    model = ItemRBM(replace(fitted_model.config, ridge_penalty=1.0), weights, scale)

    for length in (1, 5, 20, 70, 300):
        item = random.permutation(np.flatnonzero(clusters < 6))[:length]
        ratings = random.integers(1, 6, length)
        data = build_interactions(np.zeros(length), item, ratings, None, "ratings", ITEM_COUNT)
        histories = build_history_batch(data, scale)
        rows = features[item]
        residuals = (ratings - scale.mean) / scale.deviation - means[item]
        user_vector = np.linalg.solve(rows.T @ rows + np.eye(dim), rows.T @ residuals)
        predicted = model.predict(histories, build_all_candidates(histories))
        assert_allclose(predicted, means + features @ user_vector, atol=0.02)
