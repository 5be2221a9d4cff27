"""Fold-in: a user's embedding as a ridge regression on the features of the history's items."""

import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.ops.sparse import SparseBatch

EPSILON = 1e-20  # an empty history would divide 0 by 0


def solve_fold_in(
    pairs: SparseBatch,
    targets: Tensor,
    features: Tensor,
    penalty: float,
    step_count: int,
    preconditioner: Tensor | float = 1.0,
) -> Tensor:
    """Regresses `targets` `[entries]` on `features` `[items, dim]` for every user of `pairs`.

    Returns `[users, dim]` after `step_count` conjugate gradient steps, whose cost is linear in the
    entries. `penalty` is the L2 coefficient, and `preconditioner` is a diagonal.
    """
    residual = pairs.multiply_dense(targets, features)
    solution = tf.zeros_like(residual)
    direction = residual / preconditioner
    squared_norm = _dot_rows(residual, direction)
    for _ in range(step_count):
        predictions = pairs.compute_sampled_dot(direction, features)
        hessian_product = pairs.multiply_dense(predictions, features) + penalty * direction
        step_size = squared_norm / (_dot_rows(direction, hessian_product) + EPSILON)
        solution += step_size * direction
        residual -= step_size * hessian_product
        preconditioned = residual / preconditioner
        previous_squared_norm, squared_norm = squared_norm, _dot_rows(residual, preconditioned)
        direction = preconditioned + squared_norm / (previous_squared_norm + EPSILON) * direction
    return solution


def _dot_rows(left: Tensor, right: Tensor) -> Tensor:
    return tf.reduce_sum(left * right, axis=1, keepdims=True)
