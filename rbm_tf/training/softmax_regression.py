"""A listwise softmax regression over each query's candidates, with weights that vary by context."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rbm_tf.ops.sparse import EXCLUDED_LOGIT
from rbm_tf.training.queries import NDCG_CUTOFF

MAX_NEWTON_STEPS = 20
MIN_EXPECTED_GAIN = 0.3  # in log-likelihood, of a further Newton step
LINE_SEARCH_STEP_SIZES = 0.4 ** np.arange(8)


@dataclass(frozen=True, eq=False)
class SoftmaxRegressionData:
    """A query's weights are its row of `basis` times the weights `[contexts, features]`."""

    features: np.ndarray  # [queries, candidates, features]
    items: np.ndarray  # [queries, candidates]
    offsets: np.ndarray  # [queries, candidates]: added to the logits; EXCLUDED_LOGIT if invalid
    targets: np.ndarray  # [queries, candidates]: 1 / the query's ideal DCG for a hit, otherwise 0
    basis: np.ndarray  # [queries, contexts]

    def compute_logits(self, weights: np.ndarray) -> np.ndarray:
        """Returns `[queries, candidates]` under `weights`."""
        query_weights = (self.basis @ weights).astype(np.float32)
        return (self.features @ query_weights[:, :, None])[:, :, 0] + self.offsets

    def select_queries(self, queries: np.ndarray) -> Self:
        """Returns the `queries`, which are a mask or indices."""
        return type(self)(*(array[queries] for array in vars(self).values()))

    def select_top_candidates(
        self, weights: np.ndarray, count: int, is_kept: np.ndarray | None = None
    ) -> Self:
        """Keeps the candidates in `is_kept`, and the best `count` others under `weights`."""
        logits = self.compute_logits(weights)
        if is_kept is not None:
            logits[is_kept], count = np.inf, count + is_kept.sum(axis=1).max(initial=0)
        index = _find_top_cells(logits, count)
        arrays = self.features, self.items, self.offsets, self.targets
        features, items, offsets, targets = (array[index] for array in arrays)
        return type(self)(features, items, offsets, targets, self.basis)

    def get_top_items(self, weights: np.ndarray) -> np.ndarray:
        """Returns each query's list under `weights`, in which an invalid candidate is -1."""
        index = _find_top_cells(self.compute_logits(weights), NDCG_CUTOFF)
        return np.where(self.offsets[index] > EXCLUDED_LOGIT, self.items[index], -1)

    def compute_ndcg(self, weights: np.ndarray) -> np.ndarray:
        """Returns each query's nDCG under `weights`."""
        gains = self.targets[_find_top_cells(self.compute_logits(weights), NDCG_CUTOFF)]
        return gains @ (1 / np.log2(2 + np.arange(gains.shape[1])))

    def compute_loss(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the negative log-likelihood of `weights`, and the candidates' probabilities."""
        logits = self.compute_logits(weights)
        logits -= logits.max(axis=1, keepdims=True)
        odds = np.exp(np.maximum(logits, -60))
        totals = odds.sum(axis=1, keepdims=True)
        return -float((self.targets * (logits - np.log(totals))).sum(dtype=float)), odds / totals

    def compute_derivatives(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the loss's gradient and Hessian at `probabilities`, by flattened weight."""
        features, basis = self.features, self.basis
        context_count, feature_count = basis.shape[1], features.shape[2]
        target_totals = self.targets.sum(axis=1)[:, None]
        means = (probabilities[:, None] @ features)[:, 0]
        gradient = basis.T @ (target_totals * means - (self.targets[:, None] @ features)[:, 0])
        second_moments = (features * probabilities[:, :, None]).transpose(0, 2, 1) @ features
        covariances = second_moments - means[:, :, None] * means[:, None]
        context_products = (basis[:, :, None] * basis[:, None]).reshape(-1, context_count**2)
        hessian = (context_products * target_totals).T @ covariances.reshape(-1, feature_count**2)
        hessian = hessian.reshape(context_count, context_count, feature_count, feature_count)
        return gradient.ravel(), hessian.transpose(0, 2, 1, 3).reshape(gradient.size, -1)


@dataclass(frozen=True, eq=False)
class LaplacePosterior:
    """A normal approximation to the posterior of the weights."""

    weights: np.ndarray  # [contexts, features], the mode
    precision: np.ndarray  # of the flattened weights

    def constrain_to_zero(self, mask: np.ndarray) -> tuple[np.ndarray, float]:
        """Returns the best weights that are zero in `mask`, and the log-likelihood lost."""
        is_zero = np.broadcast_to(mask, self.weights.shape).ravel()
        change, rows = -self.weights.ravel() * is_zero, self.precision[~is_zero]
        change[~is_zero] = -np.linalg.solve(rows[:, ~is_zero], rows[:, is_zero] @ change[is_zero])
        loss = change @ self.precision @ change / 2
        return self.weights + change.reshape(self.weights.shape), loss


def fit_softmax_regression(
    data: SoftmaxRegressionData,
    prior: LaplacePosterior,
    is_free: np.ndarray,
    initial_weights: np.ndarray | None = None,
) -> LaplacePosterior:
    """Fits the features `is_free` of `data`, from `initial_weights`, under the normal `prior`.

    The other features keep the prior's weights.
    """
    weights, precision = prior.weights.copy(), prior.precision.copy()
    if not is_free.any():
        return prior
    if not is_free.all():
        offsets = data.compute_logits(weights * ~is_free)
        data = replace(data, features=data.features.compress(is_free, axis=2), offsets=offsets)
    block = np.ix_(*[np.tile(is_free, len(weights))] * 2)
    initial_weights = weights if initial_weights is None else initial_weights
    weights[:, is_free], precision[block] = _run_newton(
        data, weights[:, is_free], precision[block], initial_weights[:, is_free]
    )
    return LaplacePosterior(weights, precision)


def _run_newton(
    data: SoftmaxRegressionData,
    prior_mean: np.ndarray,
    prior_precision: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the posterior's mode and precision."""

    def compute_objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, probabilities = data.compute_loss(weights)
        deviation = (weights - prior_mean).ravel()
        return loss + deviation @ prior_precision @ deviation / 2, probabilities

    loss, probabilities = compute_objective(weights)
    for _ in range(MAX_NEWTON_STEPS):
        gradient, hessian = data.compute_derivatives(probabilities)
        gradient += prior_precision @ (weights - prior_mean).ravel()
        step = np.linalg.solve(hessian + prior_precision, gradient)
        if step @ gradient / 2 < MIN_EXPECTED_GAIN:
            break
        for step_size in LINE_SEARCH_STEP_SIZES:
            candidate = weights - step_size * step.reshape(weights.shape)
            if (result := compute_objective(candidate))[0] < loss:
                weights, (loss, probabilities) = candidate, result
                break
    return weights, hessian + prior_precision


def _find_top_cells(logits: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the index of each row's `count` highest `logits`, in descending order."""
    return np.arange(len(logits))[:, None], np.argsort(-logits, axis=1)[:, :count]
