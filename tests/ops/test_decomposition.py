import numpy as np
from numpy.testing import assert_allclose

from rbm_tf.ops.decomposition import build_normalized_matrix, compute_truncated_svd
from tests.synthetic import generate_ratings


def test_subspace_iteration_matches_dense_svd():
    matrix = build_normalized_matrix(generate_ratings(), 1.0, 0.5, 0.5)
    vectors, values = compute_truncated_svd(matrix, 4, step_count=8)
    _, exact_values, exact_vectors = np.linalg.svd(matrix.toarray())
    assert_allclose(values, exact_values[:4], atol=1e-3)
    assert_allclose(vectors @ vectors.T, exact_vectors[:4].T @ exact_vectors[:4], atol=1e-3)
