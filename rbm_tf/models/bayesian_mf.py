"""Matrix factorization of the ratings by variational Bayes (Lim and Teh, 2007).

A user's and an item's prior mean is regressed on an SVD of the implicit feedback. No user's vector
is kept: it is the posterior mean given the history.
"""

from dataclasses import dataclass
from math import isqrt
from typing import Annotated, NamedTuple, Self

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.config_schema import stored_as
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import RatingPredictor
from rbm_tf.models.budget import describe_rank_limit
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.ops.decomposition import build_normalized_matrix, compute_truncated_svd
from rbm_tf.ops.history_batch import HistoryBatch, to_history_batch
from rbm_tf.ops.sparse import SparseBatch, to_column

MIN_RANK, MAX_RANK, IMPLICIT_RANK = 6, 32, 128
INITIAL_DEVIATION, INITIAL_RIDGE, INITIAL_NOISE_VARIANCE = 0.2, 8.0, 0.7
MIN_NOISE_VARIANCE = 0.01  # for ratings that are all equal
LOG_COUNT_SCALE = 0.2  # brings a log count to about the norm of the other features


@dataclass(frozen=True)
class BayesianMFConfig:
    rank: int = MAX_RANK
    sweep_count: Annotated[int, stored_as("sweeps")] = 12


class Prior(NamedTuple):
    """The prior of the users' or the items' vectors, which hold factors and then a bias."""

    regression: Tensor  # [features, rank + 1] gives the mean
    ridge: Tensor  # [rank + 1, rank + 1] the precision times the noise variance


class Posterior(NamedTuple):
    """The posterior of one side's vectors as the other side uses them: factors, 1, the bias."""

    means: Tensor  # [rows, rank + 2]
    moments: Tensor  # [rows, (rank + 2)²] each vector's expected outer product

    @classmethod
    def from_gaussians(cls, means: np.ndarray, covariances: np.ndarray) -> Self:
        """Inserts the constant into `means` and `covariances`."""
        means = np.insert(means, -1, 1, axis=1)
        moments = np.insert(np.insert(covariances, -1, 0, axis=1), -1, 0, axis=2)
        moments += means[:, :, None] * means[:, None]
        return cls(tf.constant(means), tf.constant(moments.reshape(len(means), -1)))


class SufficientStatistics(NamedTuple):
    """The items' `Posterior`, summed over each user's ratings."""

    products: Tensor  # [users, rank + 2] of the means and the ratings
    moments: Tensor  # [users, rank + 2, rank + 2]

    @classmethod
    def from_ratings(cls, rated: HistoryBatch, items: Posterior, scale: FeedbackScale) -> Self:
        """Sums `items` over `rated`, whose values are on `scale`."""
        dim = items.means.shape[1]
        moments = tf.reshape(rated.multiply_dense(rated.ones, items.moments), [-1, dim, dim])
        return cls(rated.multiply_dense(rated.standardize(scale), items.means), moments)

    def build_normal_equations(self, features: Tensor, prior: Prior) -> tuple[Tensor, Tensor]:
        """Returns the system for the posterior means of users with `features`, under `prior`."""
        right_side = (self.products - self.moments[:, -1])[:, :-1]
        right_side += features @ prior.regression @ prior.ridge
        return self.moments[:, :-1, :-1] + prior.ridge, tf.expand_dims(right_side, 2)

    def compute_error_reduction(self, means: np.ndarray, covariances: np.ndarray) -> float:
        """Returns how much users with `means` and `covariances` lower the squared error."""
        vectors, moments = _append_ones(means).numpy(), self.moments.numpy()
        gain = vectors * (2 * self.products.numpy() - (moments @ vectors[:, :, None])[:, :, 0])
        return float(gain.sum(dtype=float) - (covariances * moments[:, :-1, :-1]).sum(dtype=float))


class BayesianMF(RatingPredictor[BayesianMFConfig]):
    """Alternates between the users' and the items' posteriors."""

    name, config_type = "bayesian_mf", BayesianMFConfig

    @classmethod
    def build_config(cls, context: ConfigContext) -> SizedConfig[BayesianMFConfig]:
        data, budget = context.data, context.budget
        if data.feedback != "ratings" or not context.supported_item_count:
            return SizedConfig(None)
        row_count = len(data.user_ids) + len(data.items)
        max_squared_rank = min(
            budget.bayesian_mf_parameters // row_count, budget.factorization_work // len(data)
        )
        if (rank := min(isqrt(max_squared_rank), MAX_RANK)) < MIN_RANK:
            return SizedConfig(None, ["is left out"])
        return SizedConfig(BayesianMFConfig(rank), describe_rank_limit(rank, MAX_RANK))

    @classmethod
    def fit(cls, data: Interactions, config: BayesianMFConfig, scale: FeedbackScale) -> Self:
        pairs, rated, rank = data.merged, data.rated, config.rank
        matrix = build_normalized_matrix(pairs, 1.0, 0.5, 0.5)
        implicit, singular_values = compute_truncated_svd(matrix, IMPLICIT_RANK, 3)
        features = _build_features(implicit * np.float32(singular_values), np.float32(pairs.counts))
        implicit /= np.sqrt(np.maximum(pairs.counts, 1))[:, None]
        users = _Side(rated, _build_user_features(to_history_batch(pairs), implicit), rank, scale)
        items = _Side(rated.transpose(), features, rank, scale, data.has_min_support)

        ratings = build_normalized_matrix(rated, scale.standardize(rated.value), 0.25, 0.25)
        means, _ = compute_truncated_svd(ratings, rank, 2)
        means *= INITIAL_DEVIATION * np.sqrt(max(data.has_min_support.sum(), 1))
        means = np.pad(means, [(0, 0), (0, rank + 1 - means.shape[1])])
        posterior = Posterior.from_gaussians(means, np.zeros((*means.shape, rank + 1), np.float32))
        noise_variance = INITIAL_NOISE_VARIANCE
        for _ in range(config.sweep_count):
            user_posterior, noise_variance = users.update_posterior(posterior, noise_variance)
            posterior, noise_variance = items.update_posterior(user_posterior, noise_variance)
        weights = {"choices": implicit, "means": posterior.means, "moments": posterior.moments}
        weights |= {"regression": users.prior.regression, "ridge": users.prior.ridge}
        return cls(config, weights, scale)

    def predict(self, histories: HistoryBatch, pairs: SparseBatch) -> Tensor:
        prior = Prior(self.weights["regression"], self.weights["ridge"])
        items = Posterior(self.weights["means"], self.weights["moments"])
        features = _build_user_features(histories, self.weights["choices"])
        statistics = SufficientStatistics.from_ratings(histories.rated, items, self.scale)
        means = tf.linalg.solve(*statistics.build_normal_equations(features, prior))[:, :, 0]
        return pairs.compute_sampled_dot(_append_ones(means), items.means)


class _Side:
    """The training state of the users of `rated`. Those outside `mask` get a zero vector."""

    def __init__(
        self,
        rated: Interactions,
        features: Tensor,
        rank: int,
        scale: FeedbackScale,
        mask: np.ndarray | bool = True,
    ) -> None:
        self.rated, self.features, self.scale = to_history_batch(rated), features, scale
        self.mask = mask & (rated.lengths > 0)
        self.squares = np.square(scale.standardize(rated.value))
        ridge = INITIAL_RIDGE * tf.eye(rank + 1)
        self.prior = Prior(tf.zeros([features.shape[1], rank + 1]), ridge)

    def update_posterior(self, other: Posterior, variance: float) -> tuple[Posterior, float]:
        """Returns the posterior given the `other` side's, and the new noise `variance`."""
        statistics = SufficientStatistics.from_ratings(self.rated, other, self.scale)
        matrices, right_side = statistics.build_normal_equations(self.features, self.prior)
        inverses = tf.linalg.inv(matrices).numpy() * self.mask[:, None, None]
        means, covariances = (inverses @ right_side.numpy())[:, :, 0], variance * inverses
        error = self.squares.sum(dtype=float)
        error -= statistics.compute_error_reduction(means, covariances)
        variance = max(float(error / max(len(self.squares), 1)), MIN_NOISE_VARIANCE)
        self.prior = self._estimate_prior(means[self.mask], covariances.sum(axis=0), variance)
        return Posterior.from_gaussians(means, covariances), variance

    def _estimate_prior(self, means: np.ndarray, scatter: np.ndarray, variance: float) -> Prior:
        features = self.features.numpy()[self.mask]
        gram = features.T @ features + np.eye(features.shape[1], dtype=np.float32)
        regression = np.linalg.solve(gram, features.T @ means)
        residuals = means - features @ regression
        # The initial covariance counts as one more row.
        initial = INITIAL_NOISE_VARIANCE / INITIAL_RIDGE * np.eye(len(scatter), dtype=np.float32)
        covariance = (residuals.T @ residuals + scatter + initial) / (len(means) + 1)
        return Prior(tf.constant(regression), tf.constant(variance * np.linalg.inv(covariance)))


def _append_ones(means: Tensor) -> Tensor:
    """The 1 multiplies the bias of the other side."""
    return tf.pad(means, [[0, 0], [0, 1]], constant_values=1.0)


def _build_user_features(histories: HistoryBatch, item_vectors: Tensor) -> Tensor:
    sums = histories.multiply_dense(histories.ones, item_vectors)
    return _build_features(sums, histories.lengths)


def _build_features(vectors: Tensor, counts: Tensor) -> Tensor:
    log_counts = to_column(LOG_COUNT_SCALE * tf.math.log1p(counts))
    directions = tf.math.l2_normalize(vectors, axis=1)
    return tf.concat([directions, log_counts, tf.ones_like(log_counts)], axis=1)
