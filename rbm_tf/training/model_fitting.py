"""Configures the base models, fits them on the training rows, and refits them on all rows."""

import gc
import logging
from collections.abc import Collection
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace

import numpy as np

from rbm_tf.errors import InputError
from rbm_tf.models.base import BaseModel, BaseModels, Configs, ParameterGrid
from rbm_tf.models.budget import ResourceBudget
from rbm_tf.models.context import ConfigContext
from rbm_tf.models.registry import BASE_MODEL_TYPES, RBM_TYPES
from rbm_tf.rbm.early_stopping import TrainingLog
from rbm_tf.resources import get_memory_bytes
from rbm_tf.training.background_fitting import fit_in_background
from rbm_tf.training.context import TrainingContext
from rbm_tf.training.coordinate_search import run_coordinate_search
from rbm_tf.training.memory import estimate_peak_bytes
from rbm_tf.training.rbm_training import RBMRunOptions, TrainedRBM, train_rbms

MIN_GC_EVENT_COUNT = 2_000_000  # from which the freed memory justifies a garbage collection
GIGABYTE, MAX_BUDGET_HALVINGS = 1e9, 6
logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class FittedModels:
    """The base models on the training rows, and the state of the RBMs' run."""

    models: BaseModels
    rbms: dict[str, TrainedRBM]
    log: TrainingLog


def build_configs(context: TrainingContext) -> tuple[Configs, list[str]]:
    """Returns the configs of the models that apply in `context`, and what the budget reduced.

    The preset's budget is halved until the estimated peak memory is within the limit.
    """
    limit = context.settings.memory_limit or get_memory_bytes() / GIGABYTE
    limit = min(context.distribution.gather(limit))
    for halving_count in range(MAX_BUDGET_HALVINGS + 1):
        budget = context.preset.budget.scale_memory(0.5**halving_count)
        configs, limits = _build_configs_within_budget(context, budget)
        estimate = (
            max(context.distribution.gather(estimate_peak_bytes(configs, context.data))) / GIGABYTE
        )
        if estimate <= limit:
            logger.info("Estimated peak memory: %.1f GB, of %.1f GB.", estimate, limit)
            return configs, limits
    raise InputError(
        f"{len(context.data):,} events of {len(context.data.items):,} items need about "
        f"{estimate:.1f} GB with the smallest models, and the limit is {limit:.1f} GB. "
        "Train on fewer rows, or provide more memory and raise any --memory_limit."
    )


def _build_configs_within_budget(
    context: TrainingContext, budget: ResourceBudget
) -> tuple[Configs, list[str]]:
    preset, settings = context.preset, replace(context.settings, horizon=context.horizon)
    config_context = ConfigContext(
        context.data, settings, budget, preset.model_names, preset.rbm_configs
    )
    results = {
        name: model_type.build_config(config_context)
        for name, model_type in BASE_MODEL_TYPES.items()
        if name in preset.model_names
    }
    configs = {name: result.config for name, result in results.items() if result.config is not None}
    if configs.keys().isdisjoint(RBM_TYPES):
        raise InputError(
            f"--preset {settings.preset} models ratings, and these rows are "
            f"{context.data.feedback}. Choose another preset, or pass --feedback ratings."
        )
    limits = [f"{name} {' and '.join(r.limits)}" for name, r in results.items() if r.limits]
    return configs, limits


def fit_base_models(
    configs: Configs, context: TrainingContext, fixed_names: Collection[str], options: RBMRunOptions
) -> FittedModels:
    """Fits `configs` on the training rows of `context`, and runs the RBMs with `options`.

    Coordinate search then tunes each model that is not among `fixed_names`.
    """
    rows, scale = context.training_rows, context.scale

    def tune_model(model: BaseModel) -> BaseModel:
        return model if model.name in fixed_names else search_parameters(model, context)

    def fit_model(name: str) -> BaseModel:
        return tune_model(BASE_MODEL_TYPES[name].fit(rows, configs[name], scale))

    # Tracing and sparse steps leave cores idle, so the other models are fitted meanwhile.
    rbm_configs = {name: config for name, config in configs.items() if name in RBM_TYPES}
    other_names = [name for name in configs if name not in RBM_TYPES]
    with fit_in_background(fit_model, other_names, context) as wait_for_models:
        rbms, log = train_rbms(rbm_configs, context, options)
        models = wait_for_models()
    if len(context.data) >= MIN_GC_EVENT_COUNT:
        gc.collect()  # the optimizers' slots are held in reference cycles
    for name, rbm in rbms.items():
        model = RBM_TYPES[name].from_rbm(rbm.validation_weights, rows, configs[name], scale)
        models[name] = tune_model(model)
    return FittedModels({name: models[name] for name in configs}, rbms, log)


def get_parameter_grid(model: BaseModel, context: TrainingContext) -> ParameterGrid:
    """Returns the values that coordinate search tries for `model` in `context`."""
    if not (context.evaluator and context.preset.searches_parameters):
        return {}
    return model.get_parameter_grid(context.training_rows, context.preset.budget)


def search_parameters(model: BaseModel, context: TrainingContext) -> BaseModel:
    """Returns `model` with the parameters that score best on the queries of `context`."""

    def score_model(candidate: BaseModel) -> np.ndarray:
        if context.cancel_event.is_set():
            raise CancelledError
        assert context.evaluator
        return context.evaluator.score_model(candidate)

    grid = get_parameter_grid(model, context)
    return run_coordinate_search(model, grid, context.training_rows, score_model)


def refit_base_models(fitted: FittedModels, context: TrainingContext) -> BaseModels:
    """Returns the models of `fitted` on all rows of `context`.

    It empties `fitted.models` as it goes, so that no large model is held twice for long.
    """
    models, data, names = fitted.models, context.data, list(fitted.models)
    if not context.validation:
        return models
    other_names = [name for name in names if name not in RBM_TYPES]
    with fit_in_background(lambda name: models.pop(name).refit(data), other_names, context) as wait:
        refitted: BaseModels = {
            name: RBM_TYPES[name].from_rbm(rbm.weights, data, models[name].config, context.scale)
            for name, rbm in fitted.rbms.items()
        }
        refitted |= wait()
    return {name: refitted[name] for name in names}
