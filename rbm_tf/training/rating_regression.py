"""Fits the weights of the predicted ratings, by a ridge regression on validation queries."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from rbm_tf.ensemble.scorer import compute_likes_only_features
from rbm_tf.ensemble.weights import LENGTH_KNOTS, EnsembleWeights, compute_knot_weights
from rbm_tf.models.base import RatingPredictor
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.metrics import compute_rmse
from rbm_tf.training.evaluator import predict_rows
from rbm_tf.training.queries import ValidationQueries
from rbm_tf.training.summary import ModelReport
from rbm_tf.training.validation import SHORT_HISTORY_LENGTHS

PRIOR_PRECISION, SMOOTHING_PRECISION = 10.0, 100.0  # in units of one rating's evidence
MAX_RATING_COUNT, MAX_RATINGS_PER_QUERY = 80_000, 25
MIN_RMSE_GAIN = 2e-4  # relative, for a model to be kept
MAX_LIKES_ONLY_USER_COUNT = 600
# Without times, a whole history may have only likes too. Its rows outweigh sampled ones.
WHOLE_HISTORY_ROW_WEIGHT = 10.0


def append_likes_only_queries(queries: ValidationQueries, main_count: int) -> ValidationQueries:
    """Appends copies of the first `main_count` of `queries` whose histories keep only a few likes.

    One copy samples from all of a user's likes, and one from the top rating level. The targets
    are unchanged, so they are unbiased. Held-out users alone are too few to fit the correction.
    """
    sources = queries.take(np.arange(min(main_count, MAX_LIKES_ONLY_USER_COUNT))).hide_timestamps()
    random, parts, rated = np.random.default_rng(0), [queries], sources.histories.rated
    for min_rating in queries.scale.like_thresholds:
        likes = rated.select(rated.value >= min_rating)
        lengths = random.choice(SHORT_HISTORY_LENGTHS, len(sources))
        is_usable = (lengths <= likes.lengths) & (2 * lengths <= rated.lengths)
        shuffled_rows = np.lexsort([random.random(len(likes)), likes.user])
        is_sampled = np.arange(len(likes)) - likes.offsets[likes.user] < lengths[likes.user]
        sampled = replace(sources, histories=likes.select(np.sort(shuffled_rows[is_sampled])))
        parts.append(sampled.take(np.flatnonzero(is_usable)))
    return ValidationQueries.concatenate(parts)


class RatingRegression:
    """Regresses the ratings of `queries` on `predictors`. The first `main_count` give the metrics.

    The weights vary with the history length, and with `has_min_support` `[items]`. A second
    regression fits the residuals of likes-only histories. The queries sampled for it are left out
    of the first, so they do not change the predictions for other histories.
    """

    def __init__(
        self,
        predictors: Mapping[str, RatingPredictor],
        queries: ValidationQueries,
        main_count: int,
        has_min_support: np.ndarray,
    ) -> None:
        base_query_count, queries = len(queries), append_likes_only_queries(queries, main_count)
        self._predictors, self._scale = predictors, queries.scale
        rows, histories = queries.targets.rated, queries.histories
        rows = rows.select(np.arange(len(rows)) - rows.offsets[rows.user] < MAX_RATINGS_PER_QUERY)
        base_row_count = int(rows.offsets[base_query_count])
        rows = rows.select(slice(None, None, 1 + base_row_count // MAX_RATING_COUNT))
        self._ratings, self._is_main = self._scale.standardize(rows.value), rows.user < main_count
        self._predictions = {
            name: predict_rows(model.predict, histories, rows) for name, model in predictors.items()
        }

        knot_weights = compute_knot_weights(histories.merged.lengths[rows.user])
        basis = (
            np.eye(2)[has_min_support[rows.item].astype(int)][:, :, None] * knot_weights[:, None]
        )
        inputs = np.stack([*self._predictions.values(), np.ones_like(self._ratings)], axis=1)
        design = basis[..., None].astype(np.float32) * inputs[:, None, None]
        self._column_index = np.arange(prod(design.shape[1:])).reshape(design.shape[1:])
        self._design = design.reshape(-1, self._column_index.size)
        is_fitted = rows.user < base_query_count
        design = self._design[is_fitted]
        self._gram, self._moments = design.T @ design, self._ratings[is_fitted] @ design

        batch = HistoryBatch.from_users(histories.merged, np.arange(len(queries)))
        features = compute_likes_only_features(batch, self._scale).numpy()[rows.user]
        self._likes_only_design = np.hstack([knot[:, None] * features for knot in knot_weights.T])

    def select_models(self) -> list[str]:
        """Backward elimination: drops the predictors that hardly lower the RMSE."""
        names = list(self._predictors)
        optional = [name for name in names if not self._predictors[name].is_required]
        while self._is_main.any() and len(optional) > 1:
            rmse, name = min((self.compute_rmse(_exclude_name(names, n)), n) for n in optional)
            if rmse > self.compute_rmse(names) * (1 + MIN_RMSE_GAIN):
                break
            names.remove(name)
            optional.remove(name)
        return names

    def fit_weights(self, names: Sequence[str]) -> EnsembleWeights:
        """Returns rating weights for `names`, and zeros for the other required predictors."""
        solution = self._solve_weights(names)
        rating = {
            name: solution[..., names.index(name)]
            if name in names
            else np.zeros(solution.shape[:2])
            for name, model in self._predictors.items()
            if name in names or model.is_required
        }
        likes_only = self._solve_likes_only(self._compute_residuals(names))
        likes_only = likes_only.reshape(len(LENGTH_KNOTS), -1)
        return EnsembleWeights(rating=rating, intercept=solution[..., -1], likes_only=likes_only)

    def compute_rmse(self, names: Sequence[str]) -> float:
        """Returns the RMSE on the main queries of the ensemble of `names`."""
        residuals = self._compute_residuals(names)
        residuals = residuals - self._likes_only_design @ self._solve_likes_only(residuals)
        return compute_rmse(residuals[self._is_main]) * self._scale.deviation

    def report_models(self, names: Sequence[str]) -> dict[str, ModelReport]:
        """Returns each predictor's RMSE alone, and by how much it lowers that of `names`."""
        if not self._is_main.any():
            return {}
        full_rmse, deviation = self.compute_rmse(names), self._scale.deviation
        return {
            name: {
                "rmse": compute_rmse((predictions - self._ratings)[self._is_main]) * deviation,
                "adds_rmse": self.compute_rmse(_exclude_name(names, name)) - full_rmse,
            }
            for name, predictions in self._predictions.items()
        }

    def _compute_residuals(self, names: Sequence[str]) -> np.ndarray:
        """Returns the standardized residuals `[rows]` before the likes-only correction."""
        weights = np.zeros(self._column_index.size, np.float32)
        weights[self._get_columns(names)] = self._solve_weights(names).ravel()
        return self._ratings - self._design @ weights

    def _solve_likes_only(self, residuals: np.ndarray) -> np.ndarray:
        """Returns the weights `[knots * features]` that best predict `residuals`."""
        design = self._likes_only_design
        precision = np.kron(_build_knot_precision(), np.eye(design.shape[1] // len(LENGTH_KNOTS)))
        weighted = design.T * np.where(self._is_main, WHOLE_HISTORY_ROW_WEIGHT, 1.0)
        return np.linalg.solve(weighted @ design + precision, weighted @ residuals)

    def _get_columns(self, names: Sequence[str]) -> np.ndarray:
        """Returns the design matrix's columns for `names` and the intercept."""
        return self._column_index[..., [*map(list(self._predictors).index, names), -1]].ravel()

    def _solve_weights(self, names: Sequence[str]) -> np.ndarray:
        """Returns `[minimum support or not, knots, names and the intercept]`."""
        # The prior is the mean of the collaborative models or, for a rare item, of the others.
        prior = np.zeros((2, len(LENGTH_KNOTS), len(names) + 1))
        is_collaborative = np.array([self._predictors[n].is_collaborative for n in names], float)
        for group, mask in enumerate((1 - is_collaborative, is_collaborative)):
            mask = mask if mask.any() else np.ones_like(mask)
            prior[group, :, :-1] = mask / max(mask.sum(), 1)
        precision = np.kron(np.kron(np.eye(2), _build_knot_precision()), np.eye(len(names) + 1))
        columns = self._get_columns(names)
        gram = self._gram[np.ix_(columns, columns)]
        change = np.linalg.solve(gram + precision, self._moments[columns] - gram @ prior.ravel())
        return prior + change.reshape(prior.shape)


def _exclude_name(names: Sequence[str], excluded_name: str) -> list[str]:
    return [name for name in names if name != excluded_name]


def _build_knot_precision() -> np.ndarray:
    """Returns the prior precision `[knots, knots]`, which ties adjacent knots together."""
    differences = np.diff(np.eye(len(LENGTH_KNOTS)), axis=0)
    smoothing = SMOOTHING_PRECISION * differences.T @ differences
    return PRIOR_PRECISION * np.eye(len(LENGTH_KNOTS)) + smoothing
