"""The loss and the prior of the ranking weights, on a set of candidates.

Weights are `[contexts, features]`, for standardized features. A context is a knot of the history
length, for timed or for untimed histories.
"""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from rbm_tf.ensemble.weights import compute_knot_weights
from rbm_tf.models.base import Ranker
from rbm_tf.ops.metrics import find_hits
from rbm_tf.ops.sparse import EXCLUDED_LOGIT
from rbm_tf.training.candidates import LIKE_FEATURE, CandidateSet
from rbm_tf.training.queries import NDCG_CUTOFF
from rbm_tf.training.softmax_regression import (
    LaplacePosterior,
    SoftmaxRegressionData,
    fit_softmax_regression,
)

# Prior precisions of a weight, in units of one query's evidence.
PRIOR_PRECISION, SMOOTHING_PRECISION, FIXED_PRECISION = 1.0, 15.0, 1e7
PRIOR_LOGIT_DEVIATION = 1.5  # among a query's candidates
# The context of each nonzero length knot, for untimed and timed histories. Long ones are shared.
CONTEXTS = np.array([[5, 6, 7, 3, 4], [0, 1, 2, 3, 4]])
CONTEXT_COUNT = CONTEXTS.max() + 1
# The pairs of contexts whose weights are smoothed toward each other, with the relative strength.
CONTEXT_EDGES = dict.fromkeys([(0, 1), (1, 2), (2, 3), (3, 4), (5, 6), (6, 7)], 1.0)
CONTEXT_EDGES |= {(7, 3): 0.2, (0, 5): 0.05}


class RankingRegression:
    """Regresses the hits among `candidates` on the features of `rankers`.

    Metrics are on the first `main_count` queries. If `include_seen`, a seen item can be a hit.
    The fit starts from that of `pilot`, a regression on fewer queries.
    """

    def __init__(
        self,
        candidates: CandidateSet,
        rankers: Mapping[str, Ranker],
        main_count: int,
        include_seen: bool,
        pilot: RankingRegression | None = None,
    ) -> None:
        self.queries, self.features, self.rankers = candidates.queries, candidates.features, rankers
        self.feature_models = np.array([feature.model for feature in self.features])
        popularity = {(name, ranker.popularity_feature) for name, ranker in rankers.items()}
        self.is_popularity = np.array([feature in popularity for feature in self.features])
        fixed = {(name, key) for name, ranker in rankers.items() for key in ranker.fixed_features}
        self.is_fixed = np.array([feature in fixed for feature in self.features])
        self.relevant = self.queries.get_relevant_items(include_seen)
        self.main_queries = np.flatnonzero(self.relevant.lengths[:main_count])
        self.contexts = CONTEXTS if self.queries.has_timestamps.any() else CONTEXTS[[1, 1]]
        is_valid = candidates.get_valid_mask(include_seen)

        # Features are centered within each query, and scaled to unit variance over all queries.
        counts = np.maximum(is_valid.sum(axis=1), 1)[:, None].astype(np.float32)
        self._means = (is_valid[:, None].astype(np.float32) @ candidates.values)[:, 0] / counts
        values = candidates.values - self._means[:, None]
        values *= is_valid[:, :, None]
        flat = values.reshape(-1, len(self.features))
        self.covariance = (flat.T @ flat).astype(float) / max(is_valid.sum(), 1)
        deviations = np.sqrt(self.covariance.diagonal())
        is_variable = deviations > 1e-6 * (np.abs(self._means).mean(axis=0) + 1e-9)
        self.deviations = np.where(is_variable, deviations, 1.0)
        values /= self.deviations.astype(np.float32)

        targets = self._compute_targets(candidates.items, is_valid)
        offsets = np.where(is_valid, 0, np.float32(EXCLUDED_LOGIT))
        self.all_data = SoftmaxRegressionData(
            values, candidates.items, offsets, targets, self._build_basis()
        )
        self.data = self.all_data.select_queries(has_hit := targets.any(axis=1))
        # Hits on a user's own rare items raise the offset of all rare items. The random ones hold
        # it down, so they stay among the top candidates of `data` however low they rank.
        self.is_always_fitted = (candidates.is_sampled & is_valid & include_seen)[has_hit]
        self._initial_weights = None
        if pilot:
            self._initial_weights = (
                pilot.full_posterior.weights * self.deviations / pilot.deviations
            )

    @cached_property
    def main_data(self) -> SoftmaxRegressionData:
        """The queries that give the metrics."""
        return self.all_data.select_queries(self.main_queries)

    @cached_property
    def full_posterior(self) -> LaplacePosterior:
        """The fit with every model."""
        return self.fit(set(self.feature_models), self._initial_weights)

    def fit(
        self,
        names: Collection[str],
        initial_weights: np.ndarray | None = None,
        is_zero: np.ndarray | bool = False,
        data: SoftmaxRegressionData | None = None,
    ) -> LaplacePosterior:
        """Fits the models `names` on `data`, from `initial_weights`, with zeros at `is_zero`."""
        laplacian = np.zeros((CONTEXT_COUNT, CONTEXT_COUNT))
        for edge, strength in CONTEXT_EDGES.items():
            laplacian[np.ix_(edge, edge)] += strength * np.array([[1, -1], [-1, 1]])
        is_used = self.get_feature_mask(names)
        is_free = np.tile(is_used, (CONTEXT_COUNT, 1)) & ~np.array(is_zero)
        diagonal = np.where(self.is_fixed | ~is_free, FIXED_PRECISION, PRIOR_PRECISION).ravel()
        precision = np.kron(SMOOTHING_PRECISION * laplacian, np.eye(len(self.features)))
        mean = self._compute_prior_mean(names) * is_free
        prior = LaplacePosterior(mean, precision + np.diag(diagonal))
        return fit_softmax_regression(data or self.data, prior, is_used, initial_weights)

    def approximate_fit(self, names: Collection[str]) -> tuple[np.ndarray, float]:
        """Returns approximate weights for the models `names`, and the log-likelihood lost."""
        return self.full_posterior.constrain_to_zero(~self.get_feature_mask(names))

    def get_feature_mask(self, names: Collection[str]) -> np.ndarray:
        """Returns `[features]`: those of the models `names`."""
        return np.isin(self.feature_models, list(names))

    def to_tables(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the raw `weights` `[timed, knots, features]`, and offsets `[timed, knots]`.

        With the offsets, the odds of a query's candidates add up to about 1.
        """
        raw_weights, basis = weights / self.deviations, self.all_data.basis
        has_candidates = (self.all_data.offsets == 0).any(axis=1)
        log_totals = logsumexp(self.all_data.compute_logits(weights), axis=1)
        log_totals = log_totals + (basis @ raw_weights * self._means).sum(axis=1)
        # A context with few queries is shrunk to the total that its weights give to all queries.
        prior = log_totals[has_candidates].mean() if has_candidates.any() else 0.0
        prior += (raw_weights - basis.mean(axis=0) @ raw_weights) @ self._means.mean(axis=0)
        residuals, basis = (log_totals - basis @ prior)[has_candidates], basis[has_candidates]
        totals = prior + np.linalg.solve(basis.T @ basis + np.eye(len(prior)), basis.T @ residuals)
        empty_weights = [
            1.0
            if f == LIKE_FEATURE
            else self.rankers[f.model].empty_history_weights.get(f.name, 0.0)
            for f in self.features
        ]
        table = np.concatenate([np.tile(empty_weights, (2, 1, 1)), raw_weights[self.contexts]], 1)
        return table, np.pad(-totals[self.contexts], [(0, 0), (1, 0)])

    def _compute_targets(self, items: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        """As in nDCG, a hit is divided by its query's ideal DCG."""
        relevant, indices = self.relevant, np.arange(len(self.queries))
        hits = find_hits(indices, items, relevant.user, relevant.item) & is_valid
        ideal_dcg = np.cumsum(1 / np.log2(np.arange(2, NDCG_CUTOFF + 2)))
        ideal_dcg = ideal_dcg[relevant.lengths.clip(1, NDCG_CUTOFF) - 1, None]
        return (hits / ideal_dcg).astype(np.float32)

    def _build_basis(self) -> np.ndarray:
        knot_weights = compute_knot_weights(self.queries.histories.merged.lengths)[:, 1:]
        contexts = np.eye(CONTEXT_COUNT)[self.contexts[self.queries.has_timestamps.astype(int)]]
        return (knot_weights[:, None] @ contexts)[:, 0]

    def _compute_prior_mean(self, names: Collection[str]) -> np.ndarray:
        """Each model has the weights with which it ranks alone, scaled to a similar variance."""
        mean = np.array([feature == LIKE_FEATURE for feature in self.features], float)
        total = sum(ranker.prior_weight for name, ranker in self.rankers.items() if name in names)
        for name, ranker in self.rankers.items():
            weights = np.zeros(len(self.features))
            weights[self.feature_models == name] = list(ranker.score_features.values())
            free_weights = weights * ~self.is_fixed
            deviation = np.sqrt(free_weights @ self.covariance @ free_weights)
            target_deviation = PRIOR_LOGIT_DEVIATION * ranker.prior_weight / total
            factor = target_deviation / deviation if deviation > 1e-9 else 1
            mean += factor * free_weights + weights * self.is_fixed
        return mean * self.deviations
