"""The training pipeline: split, configure, fit, stack, refit, index, and the quality gate."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from time import perf_counter
from typing import cast

import keras
import numpy as np
import tensorflow as tf

from rbm_tf.config_schema import Parameters, dump_config, update_config
from rbm_tf.data.dataset import Dataset
from rbm_tf.ensemble.scorer import Scorer
from rbm_tf.ensemble.weights import EnsembleWeights
from rbm_tf.errors import InputError, RbmError
from rbm_tf.models.base import BaseModels, Configs
from rbm_tf.rbm.distribution import DistributionContext, compute_digest
from rbm_tf.rbm.early_stopping import TrainingLog
from rbm_tf.settings import Settings
from rbm_tf.training import model_fitting, warm_start
from rbm_tf.training.context import TrainingContext, build_training_context
from rbm_tf.training.ensemble_fitting import StackingResult, fit_ensemble
from rbm_tf.training.hyperparameter_search import tune_hyperparameters
from rbm_tf.training.ivf_calibration import calibrate_ivf_index
from rbm_tf.training.model_fitting import FittedModels
from rbm_tf.training.quality_gate import run_quality_gate
from rbm_tf.training.rbm_training import RBMRunOptions
from rbm_tf.training.summary import EnsembleRows, Summary, ValidationMetrics
from rbm_tf.training.trained_model import TrainedModel, TrainingState

logger = logging.getLogger(__name__)


def run_training_pipeline(
    dataset: Dataset,
    settings: Settings,
    distribution: DistributionContext,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    checkpoint_path: Path | None = None,
    previous: TrainedModel | None = None,
) -> tuple[TrainedModel, str | None]:
    """Fits `dataset` with `settings` on `distribution`, and calls the Keras `callbacks`.

    An interrupted run resumes from `checkpoint_path`. `previous` is the model to warm-start from.

    Returns:
        The model, and why it failed the quality gate, if it did.
    """
    start_time, data = perf_counter(), dataset.interactions
    with _report_lost_workers(distribution):
        digests = _compute_digests(dataset, settings, distribution, previous)
        distribution.require_equal_on_workers(**digests)
        if previous:
            warm_start.check_compatibility(previous, data, settings)
        context = build_training_context(dataset, settings, distribution)
        configs, limits = model_fitting.build_configs(context)
        logger.info("Treating the data as %s.", context.scale.describe())
        if limits:
            logger.info("To stay within the resource limits, %s.", "; ".join(limits))

        parameters = _get_initial_parameters(configs, context, previous)
        configs = {n: update_config(config, parameters.get(n, {})) for n, config in configs.items()}
        options = RBMRunOptions(callbacks, checkpoint_path, compute_digest(digests, parameters))
        if previous and warm_start.can_transfer_weights(previous, settings):
            configs = warm_start.inherit_rbm_sizes(previous, configs, settings)
            options = replace(options, previous=previous)
        is_current = previous and not warm_start.is_ensemble_stale(previous, data, settings)
        fixed_names = list(previous.configs) if previous and is_current else []
        fitted = model_fitting.fit_base_models(configs, context, fixed_names, options)
        configs = {name: model.config for name, model in fitted.models.items()}
        parameters = _add_searched_parameters(parameters, fitted.models, fixed_names, context)

        stacking = previous and warm_start.reuse_ensemble(previous, fitted.models, context)
        stacking = stacking or fit_ensemble(fitted.models, context)
        state = TrainingState(
            horizon=context.horizon if data.has_timestamps else None,
            is_warm_started=bool(previous),
            has_held_out_weights=bool(context.validation),
            tuned_parameters=parameters,
            ensemble_metrics=_validate_ensemble(fitted.models, stacking.ensemble, context),
            rbm_metrics=_validate_ensemble(fitted.models, stacking.rbm_ensemble, context),
            ensemble_event_count=stacking.event_count,
            ensemble_end_time=stacking.end_time,
        )
        fitted = _drop_unused_models(fitted, stacking, distribution)
        validation_models = dict(fitted.models) if previous else {}
        base_models = model_fitting.refit_base_models(fitted, context)

    model = TrainedModel(
        interactions=data,
        scale=context.scale,
        has_min_support=data.has_min_support,
        base_models=base_models,
        ensemble=stacking.ensemble,
        rbm_ensemble=stacking.rbm_ensemble,
        ivf_index=calibrate_ivf_index(base_models, stacking.ensemble, data),
        warm_weights={name: rbm.warm_weights for name, rbm in fitted.rbms.items()},
        configs=configs,
        settings=settings,
        training_state=state,
        log=fitted.log,
        summary=_build_summary(dataset, context, state, stacking, fitted.log, limits),
        ingestion_state=dataset.ingestion_state,
    )
    gate_failure = None
    if previous:
        report = run_quality_gate(previous, model, context, validation_models)
        model.summary["refresh"], gate_failure = report, report["worse"]
    model.summary["fit_seconds"] = round(perf_counter() - start_time, 3)
    return model, gate_failure


@contextmanager
def _report_lost_workers(distribution: DistributionContext) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        if distribution.worker_count == 1:
            raise
        raise RbmError(
            f"lost contact with another worker ({type(error).__name__}). "
            "Start all the workers again to resume from the last checkpoint."
        ) from error


def _compute_digests(
    dataset: Dataset,
    settings: Settings,
    distribution: DistributionContext,
    previous: TrainedModel | None,
) -> dict[str, str]:
    """Returns a digest of each input that determines the run."""
    data = dataset.interactions
    columns = data.user_ids, data.items.ids, data.user, data.item, data.value, data.time
    return {
        "data": compute_digest(*columns, data.feedback, dataset.scale),
        "settings": compute_digest(asdict(settings), distribution.strategy.num_replicas_in_sync),
        "warm start": compute_digest(*tf.nest.flatten(previous.warm_weights if previous else {})),
    }


def _get_initial_parameters(
    configs: Configs, context: TrainingContext, previous: TrainedModel | None
) -> dict[str, Parameters]:
    """Returns the changes to `configs` that come from `previous` or from `--tune`."""
    if previous and context.settings.tune:
        raise InputError("--tune cannot search with --warm_start. Drop one of them.")
    if previous:
        return warm_start.inherit_parameters(previous, context.settings)
    return tune_hyperparameters(configs, context) if context.settings.tune else {}


def _add_searched_parameters(
    parameters: dict[str, Parameters],
    models: BaseModels,
    fixed_names: Sequence[str],
    context: TrainingContext,
) -> dict[str, Parameters]:
    """Returns `parameters` with the values that coordinate search gave `models`."""
    merged = {}
    for name, model in models.items():
        grid = {} if name in fixed_names else model_fitting.get_parameter_grid(model, context)
        if values := parameters.get(name, {}) | dump_config(model.config, grid):
            merged[name] = values
    return merged


def _validate_ensemble(
    models: BaseModels, ensemble: EnsembleWeights, context: TrainingContext
) -> dict[str, float]:
    if not context.evaluator:
        return {}
    scorer = Scorer(models, ensemble, context.training_rows.has_min_support)
    return context.evaluator.compute_metrics(scorer)


def _drop_unused_models(
    fitted: FittedModels, stacking: StackingResult, distribution: DistributionContext
) -> FittedModels:
    """Keeps the models that any worker uses, since machines round differently."""
    names = [*stacking.ensemble.model_names, *stacking.rbm_ensemble.model_names, *fitted.rbms]
    used_names = set().union(*distribution.gather(names))
    return replace(fitted, models={n: m for n, m in fitted.models.items() if n in used_names})


def _build_summary(
    dataset: Dataset,
    context: TrainingContext,
    state: TrainingState,
    stacking: StackingResult,
    log: TrainingLog,
    limits: list[str],
) -> Summary:
    metrics = {key: value for row in log for key, value in row.items() if key.startswith("val_")}
    metrics |= {f"val_{name}": value for name, value in state.ensemble_metrics.items()}
    metrics |= {f"val_rbms_{name}": value for name, value in state.rbm_metrics.items()}
    reports = {name: report.copy() for name, report in stacking.reports.items()}
    for name, parameters in state.tuned_parameters.items():
        reports[name]["chosen"] = parameters
    data, ensemble_rows = context.data, None
    if stacking.event_count is not None:
        ensemble_rows = EnsembleRows(events=stacking.event_count, until=stacking.end_time)
    return {
        **cast(ValidationMetrics, metrics),
        "users": len(data.user_ids),
        "items": len(data.items),
        "new_items": int(np.count_nonzero(data.counts == 0)),
        "ratings": len(data.merged),
        "events": len(data),
        "duplicates": len(data) - len(data.merged),
        "skipped": dataset.skipped_row_count,
        "guests": dataset.guest_row_count,
        "feedback": data.feedback,
        "preset": context.settings.preset,
        "horizon": state.horizon,
        "replicas": context.distribution.strategy.num_replicas_in_sync,
        "devices": context.distribution.devices,
        "epochs": len(log),
        "stacked_on": ensemble_rows,
        "components": reports,
        "economies": limits,
    }
