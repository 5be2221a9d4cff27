"""The inputs that every stage of the training pipeline shares."""

import threading
from dataclasses import dataclass, field

import numpy as np

from rbm_tf.data.dataset import Dataset
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.repeats import MIN_REPEAT_FRACTION
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.settings import Settings
from rbm_tf.training.evaluator import ValidationEvaluator
from rbm_tf.training.presets import PRESETS, Preset
from rbm_tf.training.validation import ValidationSplit, split_for_validation

HORIZON_FRACTION = 0.1  # of the median history length


@dataclass(frozen=True, eq=False)
class TrainingContext:
    """`validation` and `evaluator` are None if no rows are held out."""

    data: Interactions
    scale: FeedbackScale
    settings: Settings
    preset: Preset
    horizon: int  # from the settings, or else from the data
    has_repeats: bool  # whether validation counts a seen item as a hit
    validation: ValidationSplit | None
    evaluator: ValidationEvaluator | None
    distribution: DistributionContext
    cancel_event: threading.Event = field(default_factory=threading.Event)  # for background fits

    @property
    def training_rows(self) -> Interactions:
        return self.validation.training if self.validation else self.data


def build_training_context(
    dataset: Dataset, settings: Settings, distribution: DistributionContext
) -> TrainingContext:
    """Splits `dataset` for a fit with `settings` on `distribution`."""
    data, preset = dataset.interactions, PRESETS[settings.preset]
    scale = FeedbackScale.from_interactions(data, settings.liked, dataset.scale)
    median_length = float(np.median(data.lengths[data.lengths > 0]))
    horizon = settings.horizon or max(1, round(HORIZON_FRACTION * median_length))
    has_repeats = data.repeat_fraction >= MIN_REPEAT_FRACTION
    validation = evaluator = None
    if settings.epochs != 1:
        query_count = preset.get_query_count(len(data.items))
        validation = split_for_validation(data, scale, query_count, horizon, settings.seed)
    if validation:
        query_count = preset.get_monitoring_query_count(len(data.items))
        evaluator = ValidationEvaluator(validation.main_queries, query_count, has_repeats)
    return TrainingContext(
        data, scale, settings, preset, horizon, has_repeats, validation, evaluator, distribution
    )
