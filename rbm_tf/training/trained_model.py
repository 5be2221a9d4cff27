"""The result of the training pipeline."""

from dataclasses import dataclass, field

import numpy as np

from rbm_tf.config_schema import Parameters
from rbm_tf.data.ingestion_state import IngestionState
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ensemble.ivf_index import IVFIndex
from rbm_tf.ensemble.scorer import Scorer
from rbm_tf.ensemble.weights import EnsembleWeights
from rbm_tf.models.base import BaseModels, Configs
from rbm_tf.rbm.early_stopping import TrainingLog
from rbm_tf.rbm.units import Arrays
from rbm_tf.settings import Settings
from rbm_tf.training.summary import Summary


@dataclass(frozen=True)
class TrainingState:
    """The decisions of a fit that a warm start or an evaluation depends on."""

    horizon: int | None  # None without timestamps
    is_warm_started: bool
    has_held_out_weights: bool  # whether `warm_weights` never trained on the validation rows
    tuned_parameters: dict[str, Parameters]  # by model name
    ensemble_metrics: dict[str, float]  # on validation rows; empty without any
    rbm_metrics: dict[str, float]  # the same for the RBMs alone
    # The rows on which the ensemble weights were fitted. None if the weights are the priors.
    ensemble_event_count: int | None
    ensemble_end_time: float | None


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """Everything that a model directory stores."""

    interactions: Interactions  # the training events, with the ids and the catalog
    scale: FeedbackScale
    has_min_support: np.ndarray  # [items]: which have collaborative weights
    base_models: BaseModels  # the RBMs, and the other models that an ensemble uses
    ensemble: EnsembleWeights
    rbm_ensemble: EnsembleWeights  # of the RBMs alone
    ivf_index: IVFIndex | None  # for `ensemble`, if the catalog is huge
    warm_weights: dict[str, Arrays]  # each RBM's weights before its refit
    configs: Configs  # of every fitted model, used or not
    settings: Settings
    training_state: TrainingState
    log: TrainingLog
    summary: Summary
    ingestion_state: IngestionState = field(default_factory=IngestionState)

    def build_scorer(self, ensemble: EnsembleWeights | None = None) -> Scorer:
        """Returns the served scorer, or an exact one with the weights `ensemble`."""
        ivf_index = None if ensemble else self.ivf_index
        return Scorer(self.base_models, ensemble or self.ensemble, self.has_min_support, ivf_index)
