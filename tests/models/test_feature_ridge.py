import numpy as np
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from rbm_tf.models import feature_ridge


def test_predictions_match_exact_leave_one_out_ridge_regression(monkeypatch):
    monkeypatch.setattr(feature_ridge, "FOLD_COUNT", 30)
    monkeypatch.setattr(feature_ridge, "CG_TOLERANCE", 1e-5)
    random = np.random.default_rng(0)
    features = random.normal(size=(30, 7))
    targets = random.normal(size=(30, 2))
    blocks = [csr_array(features[:, :3]), csr_array(features[:, 3:])]

    predicted, _ = feature_ridge.predict_out_of_fold(blocks, targets, np.ones((30, 1)), (0.5, 20.0))

    mean = targets.mean(axis=0)
    ridge = np.diag([0.5] * 3 + [20.0] * 4)
    for item in range(30):
        x = np.delete(features, item, axis=0)
        y = np.delete(targets, item, axis=0) - mean
        expected = mean + features[item] @ np.linalg.solve(x.T @ x + ridge, x.T @ y)
        assert_allclose(predicted[item], expected, atol=1e-3)
