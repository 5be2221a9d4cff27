"""Sparse `[users, items]` matrices in COO form, with SpMM, SDDMM and transposed SpMM."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import tensorflow as tf
from tensorflow import Tensor

EXCLUDED_LOGIT = -1e30  # marks an item that must not be recommended


@dataclass(frozen=True, eq=False)
class SparseBatch:
    """The sparsity pattern of a `[users, items]` matrix, sorted by `row`.

    The `multiply_*` methods need distinct cells, because cuSPARSE rejects duplicates.
    """

    row: Tensor  # [entries] int32
    item: Tensor  # [entries] int32
    user_count: Tensor  # scalar
    item_count: Tensor | int
    use_dense_product: bool = field(default=False, kw_only=True)  # faster at high density

    @cached_property
    def cells(self) -> Tensor:
        """The (row, item) indices, `[entries, 2]` int64."""
        return tf.cast(tf.stack([self.row, self.item], axis=1), tf.int64)

    @cached_property
    def shape(self) -> Tensor:
        """The dense shape, `[2]` int64."""
        return tf.cast(tf.stack([self.user_count, self.item_count]), tf.int64)

    @cached_property
    def ones(self) -> Tensor:
        """A 1 for every entry, `[entries]` float32."""
        return tf.ones_like(self.row, tf.float32)

    @cached_property
    def sizes(self) -> Tensor:
        """The number of entries per user, `[users]` int32."""
        no_weights = tf.zeros([0], tf.int32)
        return tf.raw_ops.Bincount(arr=self.row, size=self.user_count, weights=no_weights)

    @cached_property
    def lengths(self) -> Tensor:
        """`sizes` as float32."""
        return tf.cast(self.sizes, tf.float32)

    def to_dense(self, values: Tensor | float) -> Tensor:
        """Returns `[users, items]`, with `values` in the cells and zeros elsewhere."""
        return scatter_to_dense(values, self.cells, self.shape)

    def sum_by_user(self, values: Tensor) -> Tensor:
        """Sums `values` `[entries, ...]` into `[users, ...]`."""
        sums = tf.math.segment_sum(values, self.row)  # omits trailing users without entries
        missing_count = self.user_count - tf.shape(sums)[0]
        return tf.pad(sums, [[0, missing_count]] + [[0, 0]] * (sums.shape.rank - 1))

    def sum_by_item(self, values: Tensor) -> Tensor:
        """Sums `values` `[entries, ...]` into `[items, ...]`."""
        return tf.math.unsorted_segment_sum(values, self.item, self.item_count)

    def multiply_dense(self, values: Tensor, table: Tensor) -> Tensor:
        """SpMM: returns the matrix of `values` `[entries]` times `table` `[items, dim]`."""
        return _multiply_csr(self._build_padded_csr(values, column_padding=0), table)

    def compute_sampled_dot(self, user_vectors: Tensor, table: Tensor) -> Tensor:
        """SDDMM: returns `user_vectors @ table.T` in the cells only, `[entries]`."""
        if self.use_dense_product:
            return tf.gather_nd(tf.matmul(user_vectors, table, transpose_b=True), self.cells)
        products = tf.gather(user_vectors, self.row) * tf.gather(table, self.item)
        return tf.reduce_sum(products, axis=1)

    def multiply_transposed(self, values: Tensor, user_vectors: Tensor) -> Tensor:
        """Returns the transposed matrix of `values` times `user_vectors`, `[items, dim]`."""
        # The product's own `transpose_a` is slower, and its sums depend on thread timing.
        matrix = self._build_padded_csr(values, column_padding=1)
        transposed = tf.raw_ops.SparseMatrixTranspose(input=matrix, type=tf.float32)
        return _multiply_csr(transposed, tf.pad(user_vectors, [[0, 1], [0, 0]]))

    def multiply_dense_differentiably(self, values: Tensor, table: Tensor) -> Tensor:
        """`multiply_dense` with a gradient for `table`, but none for `values`."""

        @tf.custom_gradient
        def multiply_table(table: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            product = self.multiply_dense(values, table)
            return product, lambda upstream: self.multiply_transposed(values, upstream)

        return multiply_table(table)

    def _build_padded_csr(self, values: Tensor, column_padding: int) -> Tensor:
        """Appends a row with one explicit zero.

        A product with no rows crashes the process with a division by zero, and on a GPU one with
        no entries may leave its output uninitialized.
        """
        return tf.raw_ops.SparseTensorToCSRSparseMatrix(
            indices=self._padded_cells,
            values=tf.pad(values, [[0, 1]]),
            dense_shape=self.shape + (1, column_padding),  # noqa: RUF005
        )

    @cached_property
    def _padded_cells(self) -> Tensor:
        return tf.concat([self.cells, self.shape * [[1, 0]]], axis=0)


@dataclass(frozen=True, eq=False)
class CandidateMatrix(SparseBatch):
    """A sparse batch with the same number of entries for every user."""

    candidates: Tensor  # [users, candidates] item indices

    @classmethod
    def from_indices(cls, candidates: Tensor, item_count: int) -> Self:
        """Wraps `candidates` `[users, candidates]`, which are indices below `item_count`."""
        shape = tf.shape(candidates)
        row = tf.reshape(tf.broadcast_to(to_column(tf.range(shape[0])), shape), [-1])
        return cls(row, tf.reshape(candidates, [-1]), shape[0], item_count, candidates)

    def compute_sampled_dot(self, user_vectors: Tensor, table: Tensor) -> Tensor:
        """SDDMM: returns `user_vectors @ table.T` for the candidates only, `[entries]`."""
        # For one request, this is five times as fast as a batched matmul.
        products = tf.gather(table, self.candidates) * tf.expand_dims(user_vectors, 1)
        return tf.reshape(tf.reduce_sum(products, axis=2), [-1])

    def to_matrix(self, values: Tensor) -> Tensor:
        """Reshapes `values` `[entries]` to `[users, candidates]`."""
        return tf.reshape(values, tf.shape(self.candidates))


def scatter_to_dense(values: Tensor | float, cells: Tensor, shape: Tensor) -> Tensor:
    """Returns zeros of `shape`, with `values` in the distinct `cells`."""
    return tf.raw_ops.SparseToDense(  # five times as fast as `tf.scatter_nd`
        sparse_indices=cells,
        output_shape=tf.cast(shape, cells.dtype),
        sparse_values=values,
        default_value=0.0,
        validate_indices=False,  # validation requires sorted cells
    )


def find_true_indices(mask: Tensor) -> Tensor:
    """Returns the int32 indices where the vector `mask` is true."""
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)


def expand_row_indices(lengths: Tensor) -> Tensor:
    """Repeats every row index `lengths[row]` times, with far fewer ops than `tf.repeat`."""
    ends = tf.cumsum(lengths)
    entry_count = tf.reduce_sum(lengths)
    increments = tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, entry_count + 1)
    return tf.cumsum(increments[:entry_count])


def to_column(values: Tensor) -> Tensor:
    """Returns `values[:, None]` by a cheaper op. Op overhead dominates a single request."""
    return tf.expand_dims(values, 1)


def _multiply_csr(padded_csr: Tensor, dense: Tensor) -> Tensor:
    """Drops the padding row. CSR is eight times as fast as `tf.sparse.sparse_dense_matmul`."""
    product = tf.raw_ops.SparseMatrixMatMul(a=padded_csr, b=dense)
    product.set_shape([None, dense.shape[1]])
    return product[:-1]
