"""Four of the six rules that adjust the ranking regression, each supported by an ablation.

They are backward elimination, a refit on the top candidates, nonnegativity bounds, and rescaling.
The others are candidate refinement, in `ensemble_fitting`, and `popularity_debiasing`.
"""

from collections.abc import Collection

import numpy as np

from rbm_tf.models.base import FactorModel
from rbm_tf.models.popularity import NEW_ITEM_FEATURE
from rbm_tf.models.registry import RBM_TYPES
from rbm_tf.training.candidates import LIKE_FEATURE
from rbm_tf.training.coordinate_search import is_mean_significantly_positive
from rbm_tf.training.ranking_regression import PRIOR_PRECISION, RankingRegression
from rbm_tf.training.softmax_regression import (
    LaplacePosterior,
    SoftmaxRegressionData,
    fit_softmax_regression,
)

TOP_CANDIDATE_COUNT, RESCALED_CANDIDATE_COUNT = 30, 64
RESCALING_FACTORS, MIN_RESCALING_Z_SCORE = (0.6, 0.3, 1.6, 3.0), 0.5
MIN_MAIN_QUERY_FRACTION = 0.3  # of a context's queries, for its weights to be rescaled
# The log-likelihood that a model must add: for each of its features, and for each hit.
MIN_GAIN_PER_FEATURE, MIN_GAIN_PER_HIT = 1.0, 0.001
# The gain per hit is multiplied by 1 + the model's factor parameters in this unit, up to a limit.
COST_UNIT_PARAMETER_COUNT, MAX_COST = 4_000_000, 6


def select_models(regression: RankingRegression) -> set[str]:
    """Backward elimination: drops the models of `regression` that add too little for their cost."""
    names, total_loss = set(regression.feature_models), 0.0
    optional = [name for name, ranker in regression.rankers.items() if not ranker.is_required]
    while len(optional) > 1 and len(regression.data.targets):
        losses = {n: regression.approximate_fit(names - {n})[1] - total_loss for n in optional}
        name = min(optional, key=lambda name: losses[name] / _get_min_gain(regression, name))
        if losses[name] > _get_min_gain(regression, name):
            break
        names, total_loss = names - {name}, total_loss + losses[name]
        optional.remove(name)
    return names


def fit_ranking_weights(regression: RankingRegression, names: Collection[str]) -> np.ndarray:
    """Returns the weights `[contexts, features]` of `regression` for the models `names`."""
    is_used, data = regression.get_feature_mask(names), regression.data
    posterior = regression.full_posterior
    if not is_used.all():
        posterior = regression.fit(names, regression.approximate_fit(names)[0])
    # The likelihood covers all candidates, and a list only the top, so the top is fitted again.
    if len(regression.rankers) > 1:  # the top of a single list cannot show its weight's sign
        is_kept = regression.is_always_fitted
        data = data.select_top_candidates(posterior.weights, TOP_CANDIDATE_COUNT, is_kept)
        posterior = regression.fit(names, posterior.weights, data=data)
    posterior = _apply_bounds(regression, posterior, names, data)
    return _rescale_models(regression, posterior.weights * is_used)


def _get_min_gain(regression: RankingRegression, name: str) -> float:
    ranker = regression.rankers[name]
    factors = ranker.get_item_factors() if isinstance(ranker, FactorModel) else []
    parameter_count = sum(table.shape.num_elements() for table in factors)
    cost = 1 + min(parameter_count / COST_UNIT_PARAMETER_COUNT, MAX_COST)
    feature_count = len(ranker.score_features)
    return (
        MIN_GAIN_PER_FEATURE * feature_count
        + MIN_GAIN_PER_HIT * cost * regression.data.targets.sum()
    )


def _apply_bounds(
    regression: RankingRegression,
    posterior: LaplacePosterior,
    names: Collection[str],
    data: SoftmaxRegressionData,
) -> LaplacePosterior:
    """Keeps some weights nonnegative, by an active-set method.

    With few queries, noise could invert an RBM or P(like). Without timestamps, popularity is
    bounded too: a random holdout lowers the training counts of its targets, and so
    favors rare items.
    """
    is_bounded = regression.get_feature_mask([*RBM_TYPES, LIKE_FEATURE.model])
    is_bounded |= regression.is_popularity & ~regression.queries.has_timestamps.any()
    is_bounded &= regression.get_feature_mask(names)
    is_zero = np.zeros(posterior.weights.shape, bool)
    while (is_violated := (posterior.weights < 0) & is_bounded & ~is_zero).any():
        is_zero |= is_violated
        posterior = regression.fit(names, posterior.constrain_to_zero(is_zero)[0], is_zero, data)
    return posterior


def _rescale_models(regression: RankingRegression, weights: np.ndarray) -> np.ndarray:
    """A line search of each model's scale by nDCG, since the likelihood underweights some.

    Linear scores are overconfident under a softmax, although they rank well.
    """
    is_offset = np.array([feature.name == NEW_ITEM_FEATURE for feature in regression.features])
    is_offset &= ~regression.is_fixed
    is_scalable, basis = ~regression.is_fixed & ~is_offset, regression.all_data.basis
    main_totals = basis[regression.main_queries].sum(axis=0)
    is_main_context = main_totals >= MIN_MAIN_QUERY_FRACTION * basis.sum(axis=0)
    top = regression.main_data.select_top_candidates(weights, RESCALED_CANDIDATE_COUNT)
    best_weights, best_ndcg = weights, top.compute_ndcg(weights)
    for name in regression.rankers:
        mask = np.outer(is_main_context, (regression.feature_models == name) & is_scalable)
        for factor in RESCALING_FACTORS if best_weights[mask].any() else ():
            candidate = best_weights * np.where(mask, factor, 1)
            ndcg = top.compute_ndcg(candidate)
            if is_mean_significantly_positive(ndcg - best_ndcg, MIN_RESCALING_Z_SCORE):
                best_weights, best_ndcg = candidate, ndcg

    def compute_logit_deviations(weights: np.ndarray) -> np.ndarray:
        raw = weights * is_scalable / regression.deviations
        return np.sqrt((raw @ regression.covariance * raw).sum(axis=1, keepdims=True) + 1e-12)

    # The fixed features are in units of logits, so the deviation of the others is restored.
    ratios = compute_logit_deviations(weights) / compute_logit_deviations(best_weights)
    best_weights = best_weights * np.where(is_scalable, ratios, 1)
    # The offset of new items is relative to all the other weights, so it is fitted again.
    prior = LaplacePosterior(best_weights, PRIOR_PRECISION * np.eye(weights.size))
    return fit_softmax_regression(regression.data, prior, is_offset).weights
