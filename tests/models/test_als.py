import numpy as np
from numpy.testing import assert_allclose

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.als import Als, AlsConfig
from rbm_tf.ops.decomposition import build_normalized_matrix, compute_truncated_svd
from tests.model_helpers import build_history_batch, score_alone
from tests.synthetic import generate_ratings

CONFIG = AlsConfig(rank=4, confidence=5, penalty=3, sweep_count=2, step_count=6)


def solve_weighted_ridge(matrix, column_vectors):
    """Returns the optimal vector of each row of the binary `matrix`, given `column_vectors`."""
    weighted = column_vectors.T * (1 + CONFIG.confidence * matrix[:, None])
    gram = weighted @ column_vectors + CONFIG.penalty * np.eye(CONFIG.rank)
    return np.linalg.solve(gram, weighted @ matrix[..., None])[..., 0]


def test_fit_and_refit_match_dense_als_with_one_extra_sweep():
    data = generate_ratings(100)
    matrix = data.to_csr(np.ones(len(data))).toarray() * data.has_min_support
    normalized = build_normalized_matrix(data, 1.0, 0.5, 0.5)
    singular_vectors, _ = compute_truncated_svd(normalized, CONFIG.rank, step_count=2)
    item_vectors = np.sqrt(CONFIG.penalty) * singular_vectors
    for _ in range(CONFIG.sweep_count + 1):
        item_vectors = solve_weighted_ridge(matrix.T, solve_weighted_ridge(matrix, item_vectors))
    expected = solve_weighted_ridge(matrix, item_vectors) @ item_vectors.T

    scale = FeedbackScale.from_interactions(data)
    model = Als.fit(data, CONFIG, scale).refit(data)

    assert_allclose(score_alone(model, build_history_batch(data, scale)), expected, atol=2e-3)
