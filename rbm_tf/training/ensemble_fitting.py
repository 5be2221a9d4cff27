"""Stacking: fits the ensemble weights on validation queries, and reports each model's gain."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rbm_tf.ensemble.scorer import Scorer
from rbm_tf.ensemble.weights import EnsembleWeights
from rbm_tf.models.base import BaseModels, select_rankers, select_rating_predictors
from rbm_tf.models.registry import RBM_TYPES
from rbm_tf.training.candidates import LIKE_FEATURE, CandidateSet, rank_by_each_model
from rbm_tf.training.context import TrainingContext
from rbm_tf.training.evaluator import rank_queries
from rbm_tf.training.popularity_debiasing import reduce_popularity_bias
from rbm_tf.training.queries import NDCG_CUTOFF, ValidationQueries, compute_ndcg
from rbm_tf.training.ranking_regression import RankingRegression
from rbm_tf.training.ranking_weights import fit_ranking_weights, select_models
from rbm_tf.training.rating_regression import RatingRegression
from rbm_tf.training.summary import ModelReport
from rbm_tf.training.validation import sample_unlabeled_queries

# A query's candidates: from each model, from a pilot ensemble, and below the minimum support.
MODEL_CANDIDATE_COUNT, ENSEMBLE_CANDIDATE_COUNT, UNSUPPORTED_CANDIDATE_COUNT = 20, 60, 4
PILOT_QUERY_COUNT = 1_000
UNLABELED_QUERY_COUNT = 200  # without validation, these measure the scale of each feature


@dataclass(frozen=True)
class StackingResult:
    """`event_count` and `end_time` describe the data. They are None for prior weights."""

    ensemble: EnsembleWeights
    rbm_ensemble: EnsembleWeights
    reports: dict[str, ModelReport]
    event_count: int | None = None
    end_time: float | None = None


def fit_ensemble(models: BaseModels, context: TrainingContext) -> StackingResult:
    """Returns the weights of `models`, and of their RBMs alone, for the queries of `context`."""
    data, validation, preset = context.data, context.validation, context.preset
    if validation:
        queries, main_count = validation.queries, len(validation.main_queries)
    else:
        queries, main_count = (
            sample_unlabeled_queries(data, context.scale, UNLABELED_QUERY_COUNT),
            0,
        )
    reports: dict[str, ModelReport] = {name: {} for name in models}
    ensemble = rbm_ensemble = EnsembleWeights()

    if predictors := select_rating_predictors(models):
        has_min_support = context.training_rows.has_min_support
        regression = RatingRegression(predictors, queries, main_count, has_min_support)
        rbm_names = [name for name in predictors if name in RBM_TYPES]
        names = rbm_names if preset.uses_rbms_only else regression.select_models()
        ensemble, rbm_ensemble = regression.fit_weights(names), regression.fit_weights(rbm_names)
        reports |= regression.report_models(names)

    stacker = RankingStacker(models, queries, main_count, ensemble, context)
    rbm_rankers = (stacker.rankers.keys() & RBM_TYPES.keys()) or set(stacker.rankers)
    rankers = rbm_rankers if preset.uses_rbms_only else stacker.select_models()
    if RBM_TYPES.keys().isdisjoint([*rankers, *ensemble.rating]):  # every model serves an RBM
        rankers |= rbm_rankers
    ensemble = stacker.add_ranking_weights(ensemble, rankers, debias=not preset.uses_rbms_only)
    rbm_ensemble = stacker.add_ranking_weights(rbm_ensemble, rbm_rankers)
    ensemble, rbm_ensemble = (_add_similarity(e, models) for e in (ensemble, rbm_ensemble))
    for name, report in stacker.report_models(rankers).items():
        reports[name].update(report)
    for name, report in reports.items():
        report["used"] = name in ensemble.model_names
    if not validation:
        return StackingResult(ensemble, rbm_ensemble, reports)
    end_time = None if data.time is None else float(data.time.max())
    return StackingResult(ensemble, rbm_ensemble, reports, len(data), end_time)


class RankingStacker:
    """Generates candidates for `queries`, and builds one regression for each seen mode.

    The first `main_count` queries give the metrics. `rating_weights` supply the feature P(like).
    """

    def __init__(
        self,
        models: BaseModels,
        queries: ValidationQueries,
        main_count: int,
        rating_weights: EnsembleWeights,
        context: TrainingContext,
    ) -> None:
        has_repeats, has_targets = context.has_repeats, bool(len(queries.targets))
        rows = queries.get_relevant_items(has_repeats) if has_targets else queries.histories
        indices = np.flatnonzero(rows.lengths)
        self._queries, self._main_count = queries.take(indices), int((indices < main_count).sum())
        self._models, self.rankers = models, select_rankers(models)
        self._has_min_support = context.training_rows.has_min_support
        self._seen_modes = (False, True) if has_repeats else (False,)
        self._rating_scorer = self._build_scorer(rating_weights) if rating_weights.rating else None

        # The top of a single list is too narrow to show even the sign of its weight.
        k = MODEL_CANDIDATE_COUNT if len(self.rankers) > 1 else rating_weights.min_candidate_count
        self._model_lists = rank_by_each_model(self.rankers, self._queries, k, has_repeats)
        candidates = [items for lists in self._model_lists.values() for items in lists]
        # If only a user's own rare items were candidates, every rare item would get their odds.
        unsupported = np.flatnonzero(~self._has_min_support).astype(np.int32)
        self._sampled_count = UNSUPPORTED_CANDIDATE_COUNT if len(unsupported) else 0
        shape = len(indices), self._sampled_count
        candidates.insert(0, np.random.default_rng(0).choice(unsupported, shape))
        pilots: Sequence[RankingRegression | None] = [None] * len(self._seen_modes)
        if context.preset.refines_candidates and has_targets:
            step = 1 + len(indices) // PILOT_QUERY_COUNT
            sample = self._queries.take(np.arange(0, len(indices), step))
            regressions = self._build_regressions(np.hstack(candidates)[::step], sample, pilots)
            candidates += self._rank_by_pilot_ensemble(regressions)
            pilots = regressions
        self.regressions = self._build_regressions(np.hstack(candidates), self._queries, pilots)

    def select_models(self) -> set[str]:
        """Returns the rankers that backward elimination keeps in any seen mode."""
        return set().union(*map(select_models, self.regressions))

    def add_ranking_weights(
        self, ensemble: EnsembleWeights, names: Collection[str], debias: bool = False
    ) -> EnsembleWeights:
        """Returns `ensemble` with weights for the rankers `names`, and the `debias` shift."""
        return _add_ranking_weights(ensemble, self.regressions, names, debias)

    def report_models(self, names: Collection[str]) -> dict[str, ModelReport]:
        """Returns each ranker's nDCG alone, and what it adds to the other rankers in `names`."""
        regression, all_names = self.regressions[-1], {*names, LIKE_FEATURE.model}
        if not len(main := regression.main_queries):
            return {}

        def compute_mean_ndcg(names: Collection[str]) -> float:
            weights, _ = regression.approximate_fit(names)
            return float(regression.main_data.compute_ndcg(weights).mean())

        full_ndcg, reports = compute_mean_ndcg(all_names), {}
        for name, lists in self._model_lists.items():
            ndcg = compute_ndcg(lists[-1][main, :NDCG_CUTOFF], main, regression.relevant).mean()
            gain = full_ndcg - compute_mean_ndcg(all_names - {name})
            reports[name] = ModelReport(ndcg=float(ndcg), adds_ndcg=gain)
        return reports

    def _rank_by_pilot_ensemble(self, regressions: list[RankingRegression]) -> list[np.ndarray]:
        """Candidate refinement: finds the items that rank high in sum, but in no single model."""
        scorer = self._build_scorer(
            _add_ranking_weights(EnsembleWeights(), regressions, self.rankers)
        )
        indices = np.arange(len(self._queries))
        return [
            rank_queries(scorer, self._queries.histories, indices, mode, ENSEMBLE_CANDIDATE_COUNT)
            for mode in self._seen_modes
        ]

    def _build_regressions(
        self,
        items: np.ndarray,
        queries: ValidationQueries,
        pilots: Sequence[RankingRegression | None],
    ) -> list[RankingRegression]:
        candidates = CandidateSet.from_items(
            items, queries, self.rankers, self._rating_scorer, self._sampled_count
        )
        return [
            RankingRegression(candidates, self.rankers, self._main_count, include_seen, pilot)
            for include_seen, pilot in zip(self._seen_modes, pilots, strict=True)
        ]

    def _build_scorer(self, ensemble: EnsembleWeights) -> Scorer:
        return Scorer(self._models, ensemble, self._has_min_support)


def _add_ranking_weights(
    ensemble: EnsembleWeights,
    regressions: list[RankingRegression],
    names: Collection[str],
    debias: bool = False,
) -> EnsembleWeights:
    """`regressions` are for excluded and, if there are two, for included seen items."""
    tables = []
    for regression in regressions:
        weights = fit_ranking_weights(regression, {*names, LIKE_FEATURE.model})
        weights = reduce_popularity_bias(regression, weights) if debias else weights
        tables.append(regression.to_tables(weights))
    table, offset = map(np.stack, zip(tables[0], tables[-1], strict=True))
    feature_models = regressions[0].feature_models
    ranking = {
        name: table[..., feature_models == name]
        for name, ranker in regressions[0].rankers.items()
        if name in names or ranker.empty_history_weights
    }
    like = table[..., feature_models == LIKE_FEATURE.model].sum(axis=-1)
    return replace(ensemble, ranking=ranking, offset=offset, like=like)


def _add_similarity(ensemble: EnsembleWeights, models: BaseModels) -> EnsembleWeights:
    """Similarity uses the embeddings of the rankers, or else those of the rating predictors."""
    embedded = [name for name, model in models.items() if model.get_item_embeddings() is not None]
    names = (
        [name for name in embedded if name in ensemble.ranking]
        or [name for name in embedded if name in ensemble.rating]
        or embedded[:1]
    )
    return replace(ensemble, similarity=tuple(names), centered_diversity=True)
