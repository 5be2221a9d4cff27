"""What a warm start takes from the previous model: settings, parameters, weights and ensemble.

The RBM weights are those from before the refit. They never trained on the validation rows, so the
new metrics are unbiased. An increment hardly changes the best ensemble weights, so those are kept
until the data has changed: that saves a third of the time, and keeps the lists stable.
"""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from rbm_tf.config_schema import Parameters
from rbm_tf.data.catalog import lookup_indices
from rbm_tf.data.interactions import Interactions
from rbm_tf.errors import InputError
from rbm_tf.models.base import BaseModels, Configs, select_rankers
from rbm_tf.models.rbm_model import RBMModel
from rbm_tf.rbm.trainer import RBMTrainer
from rbm_tf.settings import Settings, build_settings
from rbm_tf.training.context import TrainingContext
from rbm_tf.training.ensemble_fitting import StackingResult
from rbm_tf.training.trained_model import TrainedModel

MAX_CHANGED_FRACTION = 0.1  # of the events, since the ensemble weights were fitted
ENSEMBLE_SETTINGS = ("liked", "horizon", "links")  # a change to one makes the weights stale
logger = logging.getLogger(__name__)


def merge_settings(previous: TrainedModel | None, overrides: Mapping[str, object]) -> Settings:
    """Returns the settings of `previous`, replaced by the `overrides` that are not None."""
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if not previous:
        return build_settings(**overrides)
    inherited = replace(previous.settings, tune=None)  # its result is inherited instead
    if overrides.get("optimizer", inherited.optimizer) != inherited.optimizer:
        inherited = replace(inherited, learning_rate=None)  # it suited the other optimizer
    return build_settings(**asdict(inherited) | overrides)


def check_compatibility(previous: TrainedModel, data: Interactions, settings: Settings) -> None:
    """Raises `InputError` unless a fit of `data` with `settings` can continue `previous`."""
    preset, is_explicit = previous.settings.preset, previous.scale.is_explicit
    if (preset, is_explicit) != (settings.preset, data.feedback == "ratings"):
        raise InputError(
            f"--warm_start needs the same preset ({preset}) and the same kind of feedback "
            f"({previous.scale.feedback}). Change them, or drop --warm_start."
        )


def can_transfer_weights(previous: TrainedModel, settings: Settings) -> bool:
    """Returns False if the weights of `previous` would bias early stopping under `settings`."""
    if settings.epochs or previous.training_state.has_held_out_weights:
        return True
    logger.info("The previous RBMs trained on the validation rows, so they are reinitialized once.")
    return False


def inherit_parameters(previous: TrainedModel, settings: Settings) -> dict[str, Parameters]:
    """Returns the tuned parameters of `previous`, except those of an RBM that `settings` set."""
    return {
        name: {
            key: value
            for key, value in parameters.items()
            if not (name in previous.warm_weights and settings.is_set(key))
        }
        for name, parameters in previous.training_state.tuned_parameters.items()
    }


def inherit_rbm_sizes(previous: TrainedModel, configs: Configs, settings: Settings) -> Configs:
    """Returns `configs` with the RBM dimensions of `previous`, which `settings` must not change."""
    configs = dict(configs)
    for name in configs.keys() & previous.warm_weights.keys():
        stored, size = previous.configs[name], previous.configs[name].hidden_units
        if settings.hidden_units not in (None, size):
            raise InputError(
                f"--warm_start has {size} hidden units, not {settings.hidden_units}. "
                "Drop --hidden_units."
            )
        configs[name] = replace(configs[name], hidden_units=size)
        if stored.kind == "sequence":
            sizes = {"embedding_dim": stored.embedding_dim, "decay_scales": stored.decay_scales}
            configs[name] = replace(configs[name], **sizes)
    return configs


def transfer_weights(
    previous: TrainedModel, rbm_type: type[RBMModel], trainer: RBMTrainer, rows: Interactions
) -> None:
    """Initializes `trainer` for `rows` from the `rbm_type` of `previous`, matching items by id.

    New ids keep their initial weights, and so do weights by rating level if the levels changed.
    """
    previous_data = previous.interactions
    previous_ids = previous_data.user_ids if rbm_type.is_transposed else previous_data.items.ids
    previous_index = lookup_indices(rows.items.ids, previous_ids)
    is_known = previous_index >= 0
    weights = {name: variable.numpy() for name, variable in trainer.average_weights.items()}
    weights["bias_prior"] = np.array(trainer.rbm.bias_prior.numpy())
    for name, previous_weight in previous.warm_weights[rbm_type.name].items():
        if name not in weights:
            continue
        if name == "bias_prior" or trainer.rbm.unit_type.is_by_item(name):
            if previous_weight.shape[1:] == weights[name].shape[1:]:
                weights[name][is_known] = previous_weight[previous_index[is_known]]
        elif previous_weight.shape == weights[name].shape:
            weights[name] = previous_weight
    trainer.initialize_from(weights, weights.pop("bias_prior"), rows)


def is_ensemble_stale(previous: TrainedModel, data: Interactions, settings: Settings) -> bool:
    """Returns whether `data` or `settings` call for other weights than those of `previous`."""
    state = previous.training_state
    if state.ensemble_event_count is None:
        return True
    if any(getattr(settings, n) != getattr(previous.settings, n) for n in ENSEMBLE_SETTINGS):
        return True
    changed_count = abs(len(data) - state.ensemble_event_count)
    if data.time is not None and state.ensemble_end_time is not None:
        # A sliding window changes without changing its size.
        changed_count = max(changed_count, int((data.time > state.ensemble_end_time).sum()))
    return changed_count > MAX_CHANGED_FRACTION * state.ensemble_event_count


def reuse_ensemble(
    previous: TrainedModel, models: BaseModels, context: TrainingContext
) -> StackingResult | None:
    """Returns the ensemble weights of `previous` if they suit the new `models` and `context`."""
    state, rankers = previous.training_state, select_rankers(models)
    required_names = {name for name, model in models.items() if model.is_required}
    is_compatible = (
        state.ensemble_event_count is not None
        and previous.configs.keys() == models.keys()
        and required_names <= previous.base_models.keys()
        and all(
            rankers[name].score_features == ranker.score_features
            for name, ranker in select_rankers(previous.base_models).items()
        )
    )
    is_stale = is_ensemble_stale(previous, context.data, context.settings)
    if not is_compatible or (context.validation and is_stale):
        return None
    logger.info("Keeping the previous ensemble weights, and the base models' metrics of that fit.")
    return StackingResult(
        previous.ensemble,
        previous.rbm_ensemble,
        {name: report.copy() for name, report in previous.summary["components"].items()},
        state.ensemble_event_count,
        state.ensemble_end_time,
    )
