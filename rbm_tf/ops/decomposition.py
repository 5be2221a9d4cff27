"""The normalized user-item matrix of the closed-form models, and its truncated SVD."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf
from scipy.sparse import csr_array

from rbm_tf.data.interactions import Interactions
from rbm_tf.ops.chunking import THREAD_COUNT

MIN_RELATIVE_EIGENVALUE = 1e-7  # smaller ones are float32 rounding error


def build_normalized_matrix(
    pairs: Interactions, values: np.ndarray | float, user_exponent: float, item_exponent: float
) -> csr_array:
    """Returns `values / (user_degree**user_exponent * item_degree**item_exponent)` at `pairs`.

    Items below the minimum support get empty columns.
    """
    user_factors = (np.maximum(pairs.lengths, 1) ** -user_exponent).astype(np.float32)
    item_factors = (np.maximum(pairs.counts, 1) ** -item_exponent).astype(np.float32)
    item_factors[~pairs.has_min_support] = 0
    matrix = pairs.to_csr(values * user_factors[pairs.user] * item_factors[pairs.item])
    matrix.eliminate_zeros()
    return matrix


def multiply_sparse_dense(sparse: csr_array, dense: np.ndarray) -> np.ndarray:
    """Returns `sparse @ dense`, with one block of rows per thread."""
    bounds = np.searchsorted(sparse.indptr, np.linspace(0, sparse.nnz, THREAD_COUNT + 1)[1:-1])
    row_blocks = map(slice, [0, *bounds], [*bounds, None], strict=True)
    dense = np.ascontiguousarray(dense)
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return np.concatenate(list(pool.map(lambda rows: sparse[rows] @ dense, row_blocks)))


def compute_truncated_svd(
    matrix: csr_array, rank: int, step_count: int, initial_vectors: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the top `rank` right singular vectors `[items, rank]` and values of `matrix`.

    Runs `step_count` subspace iterations from `initial_vectors`, by default a random projection.
    """
    rank = min(rank, *matrix.shape)
    transposed = matrix.T.tocsr()
    if initial_vectors is None:
        projection = np.random.default_rng(0).random((matrix.shape[0], rank), np.float32) - 0.5
        initial_vectors = multiply_sparse_dense(transposed, projection)
    vectors = initial_vectors
    for _ in range(step_count):
        gram_product = multiply_sparse_dense(transposed, multiply_sparse_dense(matrix, vectors))
        vectors, eigenvalues = _orthonormalize_columns(gram_product)
    return vectors, np.sqrt(eigenvalues)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scales the rows of `vectors` to norm 1. A row of zeros stays as it is."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-9))


def _orthonormalize_columns(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the left singular vectors and values, descending. Both are 0 beyond the rank."""
    gram = tf.matmul(matrix, matrix, transpose_a=True).numpy()
    eigenvalues, eigenvectors = np.linalg.eigh(gram.astype(float))
    eigenvalues, eigenvectors = eigenvalues[::-1], eigenvectors[:, ::-1]
    is_significant = eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues[0]
    norms = np.sqrt(np.where(is_significant, eigenvalues, np.inf))
    basis = tf.matmul(matrix, (eigenvectors / norms).astype(np.float32)).numpy()
    return basis, np.where(is_significant, norms, 0)
