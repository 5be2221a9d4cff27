"""A weighted multi-output ridge regression on item features, with one penalty for each block."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, hstack

FOLD_COUNT = 4
MAX_TRAINING_ITEMS, MAX_TRAINING_CELLS = 60_000, 4_000_000
MAX_CG_STEPS, CG_TOLERANCE = 30, 0.01  # relative to the initial residual
INITIAL_PENALTY, INITIAL_STEP_FACTOR, SEARCH_STEP_COUNT = 3.0, 3.0, 6
SEARCH_OUTPUT_COUNT = 24  # the leading outputs suffice to choose the penalties
MIN_HELD_OUT_ITEMS = 25


def predict_out_of_fold(
    blocks: Sequence[csr_array],
    targets: np.ndarray,
    weights: np.ndarray,
    penalties: tuple[float, ...] = (),
) -> tuple[np.ndarray, tuple[float, ...]]:
    """Returns out-of-fold predictions of `targets` `[items, outputs]`, and the penalties used.

    `weights` broadcast to the targets, and 0 marks a missing one. Unless `penalties` has one value
    for each of `blocks`, they are chosen on held-out items.
    """
    if len(penalties) != len(blocks):
        outputs = slice(SEARCH_OUTPUT_COUNT)
        search = _RidgeRegression(blocks, targets[:, outputs], weights[:, outputs])
        penalties = search.search_penalties()
    return _RidgeRegression(blocks, targets, weights).predict_folds(penalties), penalties


class _RidgeRegression:
    def __init__(
        self, blocks: Sequence[csr_array], targets: np.ndarray, weights: np.ndarray
    ) -> None:
        targets, weights = targets.astype(np.float32), weights.astype(np.float32)
        self.features = hstack(blocks, format="csr", dtype=np.float32)
        self.block_index = np.arange(len(blocks)).repeat([block.shape[1] for block in blocks])
        labeled = np.random.default_rng(0).permutation(np.flatnonzero(weights.any(axis=1)))
        cell_counts = np.diff(self.features.indptr)[labeled].cumsum()
        self.rows = labeled[cell_counts <= MAX_TRAINING_CELLS][:MAX_TRAINING_ITEMS]
        self.is_sampled = len(self.rows) < len(labeled)
        totals = weights.sum(axis=0) + np.float32(1e-9)
        self.weights = weights * (np.count_nonzero(weights, axis=0) / totals).astype(np.float32)
        self.mean = (weights * targets).sum(axis=0) / totals
        self.targets = targets - self.mean

    def predict_folds(self, penalties: Sequence[float]) -> np.ndarray:
        folds = [self.rows[start::FOLD_COUNT] for start in range(FOLD_COUNT)]
        fits = [self._fit_rows(np.setdiff1d(self.rows, fold), penalties)[0] for fold in folds]
        predictions = self.features @ np.mean(fits, axis=0)
        for fold, coefficients in zip(folds, fits, strict=True):
            predictions[fold] = self.features[fold] @ coefficients
        return predictions + self.mean

    def search_penalties(self) -> tuple[float, ...]:
        """Runs Rprop on the held-out error: two solves a step, however many blocks there are."""
        rows = self.rows[: len(self.rows) // 4] if self.is_sampled else self.rows
        held_out, training_rows = np.split(rows, [len(rows) // FOLD_COUNT])
        penalties = np.full(self.block_index[-1] + 1, INITIAL_PENALTY)
        factors, signs = np.full_like(penalties, INITIAL_STEP_FACTOR), np.zeros_like(penalties)
        features, targets = self.features[held_out], self.targets[held_out]
        variances = (self.weights[rows] * self.targets[rows] ** 2).sum(axis=0)
        weights = self.weights[held_out] / (variances + np.float32(1e-9))
        for _ in range(SEARCH_STEP_COUNT if len(held_out) >= MIN_HELD_OUT_ITEMS else 0):
            coefficients, system = self._fit_rows(training_rows, penalties.tolist())
            gradient = features.T @ (weights * (features @ coefficients - targets))
            adjoint = system.solve_columns(gradient)
            descent = np.sign(np.bincount(self.block_index, (adjoint * coefficients).sum(1)))
            factors, signs = np.where(signs * descent < 0, np.sqrt(factors), factors), descent
            penalties *= factors**signs
        return tuple(penalties.round(4).tolist())

    def _fit_rows(
        self, rows: np.ndarray, penalties: Sequence[float]
    ) -> tuple[np.ndarray, _NormalEquations]:
        features, weights = self.features[rows], self.weights[rows]
        by_feature = np.array(penalties, np.float32)[self.block_index, None]
        system = _NormalEquations(features, weights, by_feature)
        return system.solve_columns(features.T @ (weights * self.targets[rows])), system


class _NormalEquations:
    """The matrix F' W F + diag(penalties) of each output, which is never built."""

    def __init__(self, features: csr_array, weights: np.ndarray, penalties: np.ndarray) -> None:
        self.features, self.transposed = features, features.T
        self.weights, self.penalties = weights, penalties
        self.diagonal = self.transposed.power(2) @ weights + penalties

    def solve_columns(self, right_side: np.ndarray) -> np.ndarray:
        """Runs conjugate gradients on each column of `right_side`, with a Jacobi preconditioner."""
        solution, residual = np.zeros_like(right_side, np.float32), right_side.astype(np.float32)
        direction = residual / self.diagonal
        norm = initial_norm = _multiply_columns(residual, direction)
        for _ in range(MAX_CG_STEPS):
            if (norm <= CG_TOLERANCE**2 * initial_norm).all():
                break
            product = self.transposed @ (self.weights * (self.features @ direction))
            product += self.penalties * direction
            step = norm / (_multiply_columns(direction, product) + 1e-30)
            solution += step * direction
            residual -= step * product
            preconditioned = residual / self.diagonal
            previous_norm, norm = norm, _multiply_columns(residual, preconditioned)
            direction = preconditioned + norm / (previous_norm + 1e-30) * direction
        return solution


def _multiply_columns(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)
