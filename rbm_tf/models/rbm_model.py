"""The base class of the RBM models, which learn through `RBM.train_step`."""

from dataclasses import replace
from math import ceil
from typing import Any, ClassVar, Self

import numpy as np

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import BaseModel, ParameterGrid
from rbm_tf.models.budget import LARGE_CATALOG_SIZE, ResourceBudget
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.unit_types import UNIT_TYPES
from rbm_tf.rbm.units import Arrays, Weights
from rbm_tf.settings import OPTIMIZERS

ROWWISE_UPDATE_COST = 3  # of updating one row by itself, relative to a row of a dense update
MIN_STEPS_PER_EPOCH = 36
MAX_BATCH_EVENTS, MAX_BATCH_USERS = 150_000, 2_048  # on average
MIN_EPOCH_LIMIT = 4
MAX_REPORTED_EPOCH_LIMIT = 20  # a higher limit is seldom reached


class RBMModel(BaseModel[RBMConfig]):
    """In a preset's config, `penalty` is a multiple of the data's noise level."""

    config_type = RBMConfig
    metric_name: ClassVar[str]  # of its validation metric in the training log
    is_transposed: ClassVar[bool] = False  # whether it trains with items in the role of users

    @classmethod
    def get_training_rows(cls, data: Interactions) -> Interactions:
        """Returns the view of `data` that the RBM trains on."""
        return data.merged

    @classmethod
    def is_applicable(cls, data: Interactions) -> bool:
        """Returns whether `data` has the kind of feedback that the RBM models."""
        return True

    @classmethod
    def build_config(cls, context: ConfigContext) -> SizedConfig[RBMConfig]:
        if not cls.is_applicable(context.data):
            return SizedConfig(None)
        rows, settings = cls.get_training_rows(context.data), context.settings
        config = cls._size_config(context.rbm_configs[cls.name], rows, context)
        unit_type = UNIT_TYPES[config.kind]
        if settings.negatives is None:
            negatives = config.negatives
            rowwise_cost = ROWWISE_UPDATE_COST * (len(rows) / config.steps_per_epoch + negatives)
            is_rowwise = len(rows.items) > max(LARGE_CATALOG_SIZE, rowwise_cost)
        else:
            negatives, is_rowwise = settings.negatives, settings.negatives > 0
        if unit_type.sampling_exponent:
            negatives = negatives or (config.negatives if config.block_size else 0)
            is_rowwise &= negatives > 0
        default_learning_rate = config.learning_rate * OPTIMIZERS[settings.optimizer]
        config = replace(
            config,
            hidden_units=settings.hidden_units or config.hidden_units,
            learning_rate=settings.learning_rate or default_learning_rate,
            penalty=config.penalty if settings.penalty is None else settings.penalty,
            persistent=settings.persistent and unit_type.learns_by_cd,
            negatives=negatives,
            rowwise=is_rowwise and settings.optimizer == "adam",  # Keras' optimizers are dense
        )
        return SizedConfig(config, cls._describe_limits(config, rows, context))

    @classmethod
    def get_search_space(cls, config: RBMConfig) -> ParameterGrid:
        return {
            "learning_rate": [config.learning_rate * 1.7**power for power in range(-2, 3)],
            "penalty": [config.penalty * 2.0**power for power in range(-3, 4)],
            "hidden_units": [ceil(config.hidden_units * 1.4**power) for power in range(-1, 3)],
        }

    @classmethod
    def compute_initial_weights(cls, rows: Interactions, config: RBMConfig) -> Arrays:
        """Returns the weights that start from `rows` and `config`, and not at random."""
        return {}

    @classmethod
    def from_rbm(
        cls, weights: Weights, data: Interactions, config: RBMConfig, scale: FeedbackScale
    ) -> Self:
        """Builds the model from `weights`, trained on `data` with `config` and `scale`."""
        return cls(config, weights, scale)

    def _build_units(self, histories: HistoryBatch) -> Any:
        return UNIT_TYPES[self.config.kind](self.weights, histories, self.scale, self.config)

    @classmethod
    def _size_config(
        cls, config: RBMConfig, rows: Interactions, context: ConfigContext
    ) -> RBMConfig:
        user_count = int(np.count_nonzero(rows.lengths))
        if batch_size := context.settings.batch_size:
            step_count = ceil(user_count / batch_size)
        else:
            step_count = max(
                min(MIN_STEPS_PER_EPOCH, ceil(user_count / 4)),
                len(rows) // MAX_BATCH_EVENTS,
                user_count // MAX_BATCH_USERS,
            )
        return replace(
            config,
            hidden_units=_limit_hidden_units(config.hidden_units, rows, context.budget),
            penalty=config.penalty * rows.noise_level,
            steps_per_epoch=step_count,
            batch_size=user_count / step_count,
            max_epochs=min(config.max_epochs, _get_epoch_limit(rows, context.budget)),
        )

    @classmethod
    def _describe_limits(
        cls, config: RBMConfig, rows: Interactions, context: ConfigContext
    ) -> list[str]:
        preferred, limits = context.rbm_configs[cls.name].hidden_units, []
        if config.hidden_units == _limit_hidden_units(preferred, rows, context.budget) < preferred:
            limits.append(f"has {config.hidden_units} hidden units, not {preferred}")
        limit = _get_epoch_limit(rows, context.budget)
        if not context.settings.epochs and config.max_epochs == limit < MAX_REPORTED_EPOCH_LIMIT:
            limits.append(f"validates for {limit} epochs at most")
        return limits


def _limit_hidden_units(hidden_units: int, rows: Interactions, budget: ResourceBudget) -> int:
    fraction = np.clip(budget.rbm_full_size_items / len(rows.items), 0.25, 1)
    return 8 * ceil(hidden_units * fraction / 8)


def _get_epoch_limit(rows: Interactions, budget: ResourceBudget) -> int:
    return max(budget.rbm_event_visits // len(rows), MIN_EPOCH_LIMIT)
