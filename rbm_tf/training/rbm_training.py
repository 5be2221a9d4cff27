"""Trains the RBMs: on the training rows until early stopping, then on all rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from rbm_tf.data.interactions import Interactions
from rbm_tf.models.base import RatingPredictor
from rbm_tf.models.registry import RBM_TYPES
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.early_stopping import EarlyStoppingPolicy, TrainingLog
from rbm_tf.rbm.trainer import RBMTrainer, read_variables
from rbm_tf.rbm.training_loop import TrainingLoop
from rbm_tf.rbm.units import Arrays, Weights
from rbm_tf.training.context import TrainingContext
from rbm_tf.training.rbm_monitor import RBMMonitor
from rbm_tf.training.trained_model import TrainedModel
from rbm_tf.training.warm_start import transfer_weights


@dataclass(frozen=True, eq=False)
class RBMRunOptions:
    """The optional parts of a run."""

    callbacks: Sequence[keras.callbacks.Callback] = ()
    checkpoint_path: Path | None = None
    fingerprint: str = ""  # of the data and the settings; a checkpoint must have the same
    previous: TrainedModel | None = None  # supplies the initial weights
    refits: bool = True  # whether training continues on all rows


@dataclass(frozen=True, eq=False)
class TrainedRBM:
    """The weights of one RBM."""

    weights: Weights  # after the refit on all rows
    validation_weights: Weights  # before the refit
    bias_prior: np.ndarray  # of `validation_weights`

    @property
    def warm_weights(self) -> Arrays:
        arrays = {name: np.asarray(weight) for name, weight in self.validation_weights.items()}
        return arrays | {"bias_prior": self.bias_prior}


def train_rbms(
    configs: dict[str, RBMConfig], context: TrainingContext, options: RBMRunOptions
) -> tuple[dict[str, TrainedRBM], TrainingLog]:
    """Trains the RBMs of `configs` concurrently, in `context` and with `options`."""

    def get_rows_by_name(data: Interactions) -> dict[str, Interactions]:
        return {name: RBM_TYPES[name].get_training_rows(data) for name in configs}

    settings, distribution, previous = context.settings, context.distribution, options.previous
    training_rows, has_validation = (
        get_rows_by_name(context.training_rows),
        bool(context.validation),
    )
    # One RBM logs diagnostics: a rating RBM, if there is one.
    diagnosed_name = max(configs, key=lambda name: issubclass(RBM_TYPES[name], RatingPredictor))
    trainers, bias_priors, metrics, warm_start_metrics = {}, {}, {}, {}
    for name, config in configs.items():
        rbm_type, rows = RBM_TYPES[name], training_rows[name]
        trainer = RBMTrainer(config, settings, rows, context.scale, distribution, has_validation)
        trainers[name], bias_priors[name] = trainer, np.array(trainer.rbm.bias_prior.numpy())
        if has_validation:
            metrics[name] = RBMMonitor(rbm_type, config, context, name == diagnosed_name).metric
        if previous and name in previous.warm_weights:
            transfer_weights(previous, rbm_type, trainer, rows)
            if has_validation and not settings.epochs:
                value = metrics[name].compute_metrics(read_variables(trainer.average_weights))[
                    metrics[name].name
                ]
                warm_start_metrics[name] = distribution.broadcast_from_chief(value)
        elif initial_weights := rbm_type.compute_initial_weights(rows, config):
            trainer.add_initial_weights(initial_weights, rows)

    policy = EarlyStoppingPolicy(configs, metrics, settings.epochs, warm_start_metrics)
    loop = TrainingLoop(trainers, policy, distribution, options.callbacks)
    if options.checkpoint_path:
        loop.enable_checkpoints(options.checkpoint_path, options.fingerprint)
    loop.run(training_rows, get_rows_by_name(context.data) if options.refits else None)
    rbms = {
        name: TrainedRBM(
            read_variables(trainer.average_weights),
            read_variables(trainer.best_weights or trainer.average_weights),
            bias_priors[name],
        )
        for name, trainer in trainers.items()
    }
    return rbms, loop.log
