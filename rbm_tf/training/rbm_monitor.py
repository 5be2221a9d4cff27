"""Each epoch's metrics: an RBM's accuracy on validation rows, and its diagnostics."""

from functools import cached_property
from typing import Any

import numpy as np
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.models.base import RatingPredictor
from rbm_tf.models.rbm_model import RBMModel
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.metrics import compute_rmse
from rbm_tf.ops.sparse import SparseBatch
from rbm_tf.rbm import diagnostics
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.early_stopping import MonitoredMetric
from rbm_tf.rbm.rating_units import compute_expected_rating
from rbm_tf.rbm.unit_types import UNIT_TYPES
from rbm_tf.rbm.units import GenerativeUnits, Weights
from rbm_tf.training.context import TrainingContext
from rbm_tf.training.evaluator import MAX_RATING_COUNT, predict_rows

DIAGNOSTIC_EVENT_COUNT = 5_000


class RBMMonitor:
    """Measures the `rbm_type` with `config` on the validation rows of `context`."""

    def __init__(
        self,
        rbm_type: type[RBMModel],
        config: RBMConfig,
        context: TrainingContext,
        logs_diagnostics: bool,
    ) -> None:
        assert context.validation
        self.rbm_type, self.config, self.context = rbm_type, config, context
        self._predicts_ratings = issubclass(rbm_type, RatingPredictor)
        self._unit_type = UNIT_TYPES[config.kind]
        self._logs_diagnostics = logs_diagnostics and issubclass(self._unit_type, GenerativeUnits)
        self._training = rbm_type.get_training_rows(context.validation.training)
        self._held_out = rbm_type.get_training_rows(context.validation.held_out)

    @property
    def metric(self) -> MonitoredMetric:
        sign = -1 if self._predicts_ratings else 1
        return MonitoredMetric(self.rbm_type.metric_name, sign, self.compute_metrics)

    def compute_metrics(self, weights: Weights) -> dict[str, float]:
        """Returns the validation metric of `weights`, and any diagnostics."""
        compute_metric = self._compute_rmse if self._predicts_ratings else self._compute_ndcg
        metrics = {self.rbm_type.metric_name: compute_metric(weights)}
        return metrics | (self._compute_diagnostics(weights) if self._logs_diagnostics else {})

    def _compute_ndcg(self, weights: Weights) -> float:
        context = self.context
        assert context.evaluator
        model = self.rbm_type.from_rbm(weights, context.training_rows, self.config, context.scale)
        return float(context.evaluator.score_model(model).mean())

    def _compute_rmse(self, weights: Weights) -> float:
        def predict_ratings(histories: HistoryBatch, pairs: SparseBatch) -> Tensor:
            distribution = self._build_units(weights, histories).predict(pairs)
            return compute_expected_rating(distribution, self.context.scale)

        if not len(rows := self._rated_rows):
            return 0.0
        return compute_rmse(predict_rows(predict_ratings, self._training, rows) - rows.value)

    def _compute_diagnostics(self, weights: Weights) -> dict[str, float]:
        if not self._diagnostic_batches:
            return {}
        full, held_out, training = (self._build_units(weights, b) for b in self._diagnostic_batches)
        held_out_energy = diagnostics.compute_mean_free_energy(held_out)
        metrics = diagnostics.compute_reconstruction_metrics(full) | {
            "free_energy_gap": held_out_energy - diagnostics.compute_mean_free_energy(training),
            "pseudo_likelihood": diagnostics.compute_pseudo_likelihood(full),
        }
        return {name: float(value) for name, value in metrics.items()}

    def _build_units(self, weights: Weights, histories: HistoryBatch) -> Any:
        return self._unit_type(weights, histories, self.context.scale, self.config)

    @cached_property
    def _rated_rows(self) -> Interactions:
        """Held-out ratings whose user and item both have training rows."""
        rows, training = self._held_out, self._training
        rows = rows.select((training.lengths[rows.user] > 0) & (training.counts[rows.item] > 0))
        return rows.select(rows.user % (1 + len(rows) // MAX_RATING_COUNT) == 0)

    @cached_property
    def _diagnostic_batches(self) -> list[HistoryBatch]:
        """A few users' training rows, their held-out rows, and as many of their training rows."""
        training, held_out = self._training, self._held_out
        users = np.flatnonzero((held_out.lengths > 0) & (training.lengths > 0))
        sizes = training.lengths[users]
        users = users[sizes.cumsum() - sizes < DIAGNOSTIC_EVENT_COUNT]
        if not len(users):
            return []
        counts = np.minimum(held_out.lengths, training.lengths)[users].astype(np.float32)
        full, unseen = (HistoryBatch.from_users(rows, users) for rows in (training, held_out))
        return [full, *(batch.select(batch.age < counts[batch.row]) for batch in (unseen, full))]
