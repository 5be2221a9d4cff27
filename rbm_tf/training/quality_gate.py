"""The quality gate: compares a warm-started model with the previous model.

Every test is a row of `_list_comparisons`, and fails by one rule: a metric is worse than its
reference by a relative margin, and by `MIN_Z_SCORE` standard errors.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rbm_tf.data.catalog import Catalog
from rbm_tf.data.interactions import concatenate_ranges
from rbm_tf.data.overlap import find_new_rows, reindex_items
from rbm_tf.ensemble.batch_scorer import BatchScorer
from rbm_tf.ensemble.scorer import Scorer
from rbm_tf.models.base import BaseModels
from rbm_tf.models.registry import RBM_TYPES
from rbm_tf.training.context import TrainingContext
from rbm_tf.training.evaluator import rank_queries
from rbm_tf.training.queries import ValidationQueries, compute_ndcg
from rbm_tf.training.summary import GateReport
from rbm_tf.training.trained_model import TrainedModel
from rbm_tf.training.validation import MIN_QUERY_COUNT, split_for_validation

MAX_QUERY_COUNT = 500
MIN_Z_SCORE = 3.0
# The relative change at which a metric fails: on the same queries, and on different ones.
PAIRED_MARGINS = {"ndcg": 0.25, "rmse": 0.15}
UNPAIRED_MARGINS = {"ndcg": 0.4, "rmse": 0.3}
EMPTY_HISTORY_MARGINS = {"ndcg": 0.6}
METRIC_LABELS = {"ndcg": "nDCG", "rmse": "RMSE"}

# By metric, one term for each query: its nDCG, or its mean squared error.
type QueryMetrics = dict[str, np.ndarray]


class Comparison(NamedTuple):
    """One test of the gate."""

    description: str
    actual: QueryMetrics
    reference: QueryMetrics
    margins: dict[str, float]


@dataclass(frozen=True, eq=False)
class QuerySet:
    """Queries that each have a relevant item, for models of any catalog."""

    queries: ValidationQueries
    include_seen: bool

    @classmethod
    def from_queries(cls, queries: ValidationQueries, include_seen: bool) -> QuerySet | None:
        """Samples the `queries` that have a relevant item under `include_seen`, if any has."""
        usable = np.flatnonzero(queries.get_relevant_items(include_seen).lengths)
        sample = usable[:: 1 + len(usable) // MAX_QUERY_COUNT]
        return cls(queries.take(sample), include_seen) if len(sample) else None

    def evaluate_scorer(self, scorer: Scorer, catalog: Catalog) -> tuple[QueryMetrics, float]:
        """Returns the metrics of `scorer`, whose items are `catalog`, and its coverage."""
        lists, histories = self._rank_items(scorer, catalog), self.queries.histories
        metrics = {"ndcg": self._compute_ndcg(lists)}
        if scorer.predicts_ratings and len(rated := self.queries.targets.rated):
            item = catalog.get_indices(histories.items.ids)[rated.item]
            batch_scorer = BatchScorer(scorer, traced=False)
            ratings = batch_scorer.predict_ratings(
                reindex_items(histories, catalog), rated.user, item
            )
            squared_errors = np.bincount(rated.user, (ratings - rated.value) ** 2, len(lists))
            has_rating = rated.lengths > 0
            metrics["rmse"] = squared_errors[has_rating] / rated.lengths[has_rating]
        return metrics, len(np.unique(lists[lists >= 0])) / len(histories.items)

    def score_empty_history(self, scorer: Scorer, catalog: Catalog) -> np.ndarray:
        """Returns each query's nDCG under the empty-history list of `scorer` on `catalog`."""
        return self._compute_ndcg(self._rank_items(scorer, catalog, with_history=False))

    def _rank_items(
        self, scorer: Scorer, catalog: Catalog, with_history: bool = True
    ) -> np.ndarray:
        """Returns the lists of `scorer` as indices into the queries' own catalog."""
        histories = reindex_items(self.queries.histories, catalog)
        histories = histories if with_history else histories.select(slice(0))
        lists = rank_queries(scorer, histories, np.arange(len(self.queries)), self.include_seen)
        return np.append(self.queries.histories.items.get_indices(catalog.ids), -1)[lists]

    def _compute_ndcg(self, lists: np.ndarray) -> np.ndarray:
        relevant = self.queries.get_relevant_items(self.include_seen)
        return compute_ndcg(lists, np.arange(len(self.queries)), relevant)


def run_quality_gate(
    previous: TrainedModel,
    new: TrainedModel,
    context: TrainingContext,
    validation_models: BaseModels,
) -> GateReport:
    """Returns the metrics on held-out new rows, and the first failure.

    Args:
        previous: The model that the warm start continued.
        new: The finished model, trained on all rows.
        context: The context in which `new` was trained.
        validation_models: The base models of `new` before the refit.
    """
    data, validation, previous_catalog = (
        context.data,
        context.validation,
        previous.interactions.items,
    )
    is_new = find_new_rows(previous.interactions, data)
    comparisons = list(_list_comparisons(previous, new, context, is_new))
    report = GateReport(users=0, earlier=None, new=None, worse=None)

    is_unseen = is_new & (validation.is_held_out if validation else False)
    if query_set := QuerySet.from_queries(_build_queries(new, is_unseen), context.has_repeats):
        scorer = _build_scorer_without(new, is_unseen, validation_models)
        after, coverage = query_set.evaluate_scorer(scorer, data.items)
        before, previous_coverage = query_set.evaluate_scorer(
            previous.build_scorer(), previous_catalog
        )
        names = [name for name in after if name in before]
        report["users"] = len(query_set.queries)
        report["earlier"] = {n: _aggregate_terms(n, before[n]) for n in names} | {
            "coverage": previous_coverage
        }
        report["new"] = {n: _aggregate_terms(n, after[n]) for n in names} | {"coverage": coverage}
        comparisons.append(Comparison("on held-out new rows", after, before, PAIRED_MARGINS))
    failures = (failure for comparison in comparisons for failure in _find_failures(comparison))
    report["worse"] = next(failures, None)
    return report


def _list_comparisons(
    previous: TrainedModel, new: TrainedModel, context: TrainingContext, is_new: np.ndarray
) -> Iterator[Comparison]:
    """Compares the served scorers on validation queries. Training on these can only help `new`."""
    data, validation, previous_catalog = (
        context.data,
        context.validation,
        previous.interactions.items,
    )
    split = validation or split_for_validation(data, new.scale, MAX_QUERY_COUNT, horizon=1, seed=0)
    if not split or not (
        query_set := QuerySet.from_queries(split.main_queries, context.has_repeats)
    ):
        return
    scorer, previous_scorer, state = new.build_scorer(), previous.build_scorer(), new.training_state
    # The RBMs are also tested alone, because the other base models can mask a diverged one.
    rbm_scorer, previous_rbm_scorer = (m.build_scorer(m.rbm_ensemble) for m in (new, previous))
    for subject, metrics, new_scorer, old_scorer in (
        ("the model", state.ensemble_metrics, scorer, previous_scorer),
        ("the RBMs", state.rbm_metrics, rbm_scorer, previous_rbm_scorer),
    ):
        served, _ = query_set.evaluate_scorer(new_scorer, data.items)
        if validation:
            reference = _broadcast_metrics(metrics, served)
        else:
            reference, _ = query_set.evaluate_scorer(old_scorer, previous_catalog)
        yield Comparison(f"in the last epochs of {subject}", served, reference, UNPAIRED_MARGINS)

    # The new rows are targets too, so that a successful launch may take over the list.
    increment = QuerySet.from_queries(_build_queries(new, is_new), context.has_repeats)
    query_sets = [query_set, increment] if increment else [query_set]
    after, before = (
        {"ndcg": np.concatenate([queries.score_empty_history(*model) for queries in query_sets])}
        for model in ((scorer, data.items), (previous_scorer, previous_catalog))
    )
    yield Comparison("for an empty history", after, before, EMPTY_HISTORY_MARGINS)

    settings, previous_settings = new.settings, previous.settings
    if (settings.liked, settings.horizon) == (previous_settings.liked, previous_settings.horizon):
        actual = _broadcast_metrics(state.ensemble_metrics, served)
        reference = _broadcast_metrics(previous.training_state.ensemble_metrics, served)
        yield Comparison("on validation rows", actual, reference, UNPAIRED_MARGINS)


def _find_failures(comparison: Comparison) -> Iterator[str]:
    """Yields a message for each metric of `comparison` that is significantly worse."""
    description, actual, reference, margins = comparison
    for name, margin in margins.items():
        if name not in actual or name not in reference or len(actual[name]) < MIN_QUERY_COUNT:
            continue
        sign = -1 if name == "ndcg" else 1
        value, expected = (
            _aggregate_terms(name, actual[name]),
            _aggregate_terms(name, reference[name]),
        )
        losses = sign * (actual[name] - reference[name])
        # A floor on the deviation, as a stored metric has none and a few queries may all miss.
        deviation = max(losses.std(), np.sqrt(expected) / 2 if name == "ndcg" else expected**2)
        is_significant = losses.mean() > MIN_Z_SCORE * deviation / np.sqrt(len(losses))
        exceeds_margin = sign * (value - expected) > margin * expected
        if not np.isfinite(value) or (is_significant and exceeds_margin):
            yield f"{description}, {METRIC_LABELS[name]} went from {expected:.3f} to {value:.3f}"


def _aggregate_terms(name: str, terms: np.ndarray) -> float:
    return float(terms.mean() ** (0.5 if name == "rmse" else 1))


def _broadcast_metrics(metrics: dict[str, float], template: QueryMetrics) -> QueryMetrics:
    """Returns the aggregate `metrics` as one term for each query of `template`."""
    return {
        name: np.full(len(terms), metrics[name] ** (2 if name == "rmse" else 1))
        for name, terms in template.items()
        if name in metrics
    }


def _build_queries(model: TrainedModel, is_target: np.ndarray) -> ValidationQueries:
    """Returns one query for each user. A user with only target rows shows the first half."""
    data, is_target = model.interactions, is_target.copy()
    target_counts = np.bincount(data.user, is_target, len(data.user_ids))
    new_users = np.flatnonzero(target_counts == data.lengths)
    is_target[concatenate_ranges(data.offsets[new_users], data.lengths[new_users] // 2)] = False
    return ValidationQueries(data.select(~is_target), data.select(is_target), model.scale)


def _build_scorer_without(
    model: TrainedModel, is_excluded: np.ndarray, validation_models: BaseModels
) -> Scorer:
    """Returns a scorer like that of `model`, which has not trained on the rows `is_excluded`."""
    rows = model.interactions.select(~is_excluded)
    base_models = {
        name: base_model if name in RBM_TYPES else base_model.refit(rows)
        for name, base_model in validation_models.items()
        if name in model.ensemble.model_names
    }
    return Scorer(base_models, model.ensemble, rows.has_min_support)
