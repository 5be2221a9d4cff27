"""Evaluates a model, its RBMs alone and the baselines on the same test data."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import numpy as np

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.data.splits import Split
from rbm_tf.ensemble.batch_scorer import BatchScorer, RankingOptions
from rbm_tf.ensemble.scorer import Scorer
from rbm_tf.evaluation import bootstrap, breakdowns, schema
from rbm_tf.evaluation.against import Reference
from rbm_tf.evaluation.baselines import FAVORITES, Baselines
from rbm_tf.evaluation.schema import AGAINST, MODEL, RBMS_ALONE, WITHOUT_DIVERSITY
from rbm_tf.evaluation.targets import EvaluatedModel, Targets
from rbm_tf.recommender import Recommender
from rbm_tf.training.trained_model import TrainedModel

# Times outside this range are counters, such as positions or day numbers.
MIN_EPOCH_SECONDS, MAX_EPOCH_SECONDS = 1e8, 1e11


def evaluate_model(
    recommender: Recommender,
    targets: Targets,
    inputs: schema.InputDescription,
    k: int,
    seed: int,
    diversity: float,
    reference: Reference | None,
) -> schema.EvaluationResults:
    """Evaluates the top `k` of `recommender`, reranked with `diversity`, on `targets`.

    It is compared with the baselines and with `reference`. `seed` fixes the baselines' tuning and
    the bootstrap. `inputs` is copied into the results.
    """
    model, scorer = recommender.model, recommender.batch_scorer
    baselines, options = _fit_baselines(model, targets, seed), RankingOptions(targets.seen)
    diversified_options = replace(options, diversity=diversity)
    models = {MODEL: _wrap_scorer(scorer, targets, diversified_options)}
    if diversity:
        models[WITHOUT_DIVERSITY] = replace(_wrap_scorer(scorer, targets, options), predict=None)
    rbm_scorer = BatchScorer(model.build_scorer(model.rbm_ensemble))
    models[RBMS_ALONE] = _wrap_scorer(rbm_scorer, targets, options)
    if reference:
        models[AGAINST] = reference.model
    for name, baseline in baselines.models.items():
        item_count = len(model.interactions.items)
        baseline_scorer = BatchScorer(Scorer.from_single_model(baseline, item_count))
        # A user's favorites score all other items alike, and would list them in index order.
        baseline_options = RankingOptions("only") if name == FAVORITES else options
        models[name] = _wrap_scorer(baseline_scorer, targets, baseline_options)

    rankings, errors = {}, {}
    for name, evaluated in models.items():
        if evaluated.rank:
            rankings[name] = evaluated.targets.evaluate_ranker(evaluated.rank, targets.users, k)
        if evaluated.predict and targets.is_rated.any():
            errors[name] = evaluated.targets.compute_errors(evaluated.predict)
    user_metrics = {
        (name, metric): values
        for name, ranking in rankings.items()
        for metric, values in ranking.metrics.items()
    }
    ranking_means = bootstrap.bootstrap_means(user_metrics, np.ones(len(targets.users)), seed)
    rating_means = _bootstrap_errors(errors, targets, seed) if errors else {}
    metrics: dict[str, dict[str, schema.Estimate]] = {}
    for (name, metric), means in (ranking_means | rating_means).items():
        metrics.setdefault(name, {})[metric] = bootstrap.compute_interval(means)
    for name, ranking in rankings.items():
        metrics[name]["coverage"] = {"value": ranking.coverage}

    against: schema.ReferenceResults | None = None
    if reference:
        lift = bootstrap.compute_lift(ranking_means, AGAINST)
        against = {"name": reference.name, "lift": lift, **reference.counts}
    counts = targets.compute_counts()
    ndcg = {name: ranking.metrics["ndcg"] for name, ranking in rankings.items()}
    rank_items = partial(scorer.get_top_items, options=diversified_options)
    rank_new_items = partial(rank_items, options=replace(options, allowed=targets.is_new_item))
    return {
        **inputs,
        "split": targets.split.kind,
        "cut": _format_cutoff_time(targets.split),
        "k": k,
        "seen": targets.seen,
        "diversity": diversity,
        "seed": seed,
        "preset": model.settings.preset,
        "liked": targets.like_threshold if model.scale.is_explicit else None,
        "counts": counts,
        "metrics": metrics,
        "comparisons": bootstrap.compare_models(ranking_means, counts["ranked_users"])
        + bootstrap.compare_models(rating_means, counts["test_users"]),
        "against": against,
        "components": model.summary.get("components", {}),
        "baseline_settings": baselines.parameters,
        "skipped": baselines.skipped,
        "by_history_length": breakdowns.group_by_history_length(targets, ndcg, errors),
        "new_items": breakdowns.evaluate_new_items(targets, rankings, rank_new_items, k),
        "calibration": _evaluate_calibration(scorer, targets) if MODEL in errors else None,
        "samples": breakdowns.sample_users(rank_items, targets, k),
        "log": model.log,
    }


def _wrap_scorer(scorer: BatchScorer, targets: Targets, options: RankingOptions) -> EvaluatedModel:
    rank = partial(scorer.get_top_items, options=options)
    predict = scorer.predict_ratings if scorer.scorer.predicts_ratings else None
    return EvaluatedModel(targets, rank if scorer.scorer.ensemble.ranking else None, predict)


def _fit_baselines(model: TrainedModel, targets: Targets, seed: int) -> Baselines:
    data, scale, threshold = model.interactions, model.scale, targets.like_threshold
    if scale.is_explicit and threshold != scale.like_threshold:
        scale = FeedbackScale.from_interactions(data, threshold, (scale.low, scale.high))
    horizon = model.training_state.horizon or 1
    return Baselines(data, scale, targets.seen != "exclude", horizon, seed)


def _evaluate_calibration(scorer: BatchScorer, targets: Targets) -> schema.Calibration:
    user, item = targets.user[targets.is_rated], targets.item[targets.is_rated]
    probabilities = scorer.predict_probabilities(targets.histories, user, item)
    ratings = targets.pairs.value[targets.is_rated]
    return breakdowns.compute_calibration(probabilities, ratings, scorer.scorer.scale)


def _bootstrap_errors(
    errors: dict[str, np.ndarray], targets: Targets, seed: int
) -> bootstrap.MetricArrays:
    user = np.unique(targets.pairs.user[targets.is_rated], return_inverse=True)[1]
    totals = {
        (name, metric): np.bincount(user, np.abs(values) ** power)
        for name, values in errors.items()
        for metric, power in (("rmse", 2), ("mae", 1))
    }
    means = bootstrap.bootstrap_means(totals, np.bincount(user), seed)
    return {key: np.sqrt(mean) if key[1] == "rmse" else mean for key, mean in means.items()}


def _format_cutoff_time(split: Split) -> str | None:
    """Returns the time of the last training event, unless a test event precedes it."""
    training_times, test_times = split.training.time, split.test.time
    if training_times is None or test_times is None:
        return None
    if test_times.min() < (cutoff := training_times.max()):
        return None
    if not MIN_EPOCH_SECONDS < cutoff < MAX_EPOCH_SECONDS:
        return f"time {cutoff:.15g}"
    return datetime.fromtimestamp(cutoff, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
