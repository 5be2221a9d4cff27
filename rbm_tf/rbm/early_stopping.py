"""The training log, and the policy that decides from it which RBMs train in the next epoch.

An RBM first trains without the validation rows, until its validation metric stops improving. The
refit then continues from its best weights, on all rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Any, Literal, Self

from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.units import Weights

Phase = Literal["training", "all"]  # named after its rows: without or with the validation rows
LogRow = dict[str, Any]  # an `EpochRecord` in its flat form, for CSV, JSON and Keras callbacks
TrainingLog = list[LogRow]

MAX_BEST_EPOCH_TOLERANCE = 0.02
UNVALIDATED_EPOCH_COUNT = 8


@dataclass(frozen=True)
class EpochRecord:
    """One entry of the training log."""

    epoch: int  # one-based
    phase: Phase
    metrics: dict[str, float]  # the losses, the validation metrics and the duration

    @classmethod
    def from_row(cls, row: LogRow) -> Self:
        """Parses a `row` of `to_row`."""
        metrics = {name: value for name, value in row.items() if name not in ("epoch", "rows")}
        return cls(row["epoch"], row["rows"], metrics)

    def to_row(self) -> LogRow:
        """Returns the values by the column names of the training log."""
        return {"epoch": self.epoch, "rows": self.phase, **self.metrics}


@dataclass(frozen=True)
class MonitoredMetric:
    """The validation metric that decides when one RBM stops."""

    name: str
    sign: int  # 1 if higher is better, otherwise -1
    compute_metrics: Callable[
        [Weights], dict[str, float]
    ]  # returns this metric, and possibly others


@dataclass(frozen=True)
class EarlyStoppingPolicy:
    """A pure function of the records, so a resumed run decides as an uninterrupted one does.

    The dictionaries are keyed by RBM name.
    """

    configs: dict[str, RBMConfig]
    monitored_metrics: dict[str, MonitoredMetric]  # empty without validation rows
    fixed_epoch_count: int | None  # disables early stopping
    warm_start_metrics: dict[str, float]  # of warm-started RBMs, before their first epoch

    def get_active_names(self, phase: Phase, records: list[EpochRecord]) -> list[str]:
        """Returns the RBMs that train for another epoch of `phase` after `records`."""
        if phase == "training":
            return [name for name in self.monitored_metrics if not self._has_stopped(name, records)]
        refit_count = sum(record.phase == "all" for record in records)
        return [name for name in self.configs if refit_count < self._plan_refit(name, records)]

    def is_best_epoch(self, name: str, records: list[EpochRecord]) -> bool:
        """Returns whether the last of `records` is the best epoch so far of the RBM `name`.

        Within the tolerance a later epoch wins, because the refit has more rows to learn from.
        A warm start has no tolerance, because its losses would accumulate over increments.
        """
        scores = self._get_scores(name, records)
        tolerance = min(self.configs[name].tolerance, MAX_BEST_EPOCH_TOLERANCE)
        margin = 0.0 if name in self.warm_start_metrics else tolerance * abs(max(scores))
        return bool(self.fixed_epoch_count) or scores[-1] >= max(scores) - margin

    def estimate_epoch_count(self, records: list[EpochRecord]) -> int:
        """Returns the run's total epochs. It is exact once all RBMs have stopped in `records`."""
        validated_count = sum(record.phase == "training" for record in records)
        if self.get_active_names("training", records):
            return self.fixed_epoch_count or ceil(1.25 * max(validated_count + 3, 10))
        return validated_count + max(self._plan_refit(name, records) for name in self.configs)

    def _has_stopped(self, name: str, records: list[EpochRecord]) -> bool:
        config, epoch_count = self.configs[name], len(self._get_metric_values(name, records))
        if self.fixed_epoch_count:  # the last fifth is the refit
            return epoch_count >= self.fixed_epoch_count - ceil(self.fixed_epoch_count / 5)
        if epoch_count >= config.max_epochs:
            return True
        if epoch_count < (1 if name in self.warm_start_metrics else config.min_epochs):
            return False
        scores = self._get_scores(name, records)
        window_size = max(1 if config.min_epochs <= 2 else 2, len(scores) // 3)
        window_size = min(window_size, len(scores) - 1)
        previous_best = max(scores[:-window_size])
        improvement = max(scores[-window_size:]) - previous_best
        return improvement <= config.tolerance * max(abs(previous_best), 1e-9)

    def _plan_refit(self, name: str, records: list[EpochRecord]) -> int:
        """Returns the number of epochs on all rows."""
        config = self.configs[name]
        if name not in self.monitored_metrics:
            return self.fixed_epoch_count or min(UNVALIDATED_EPOCH_COUNT, config.max_epochs)
        epoch_count = len(self._get_metric_values(name, records))
        if self.fixed_epoch_count:
            return self.fixed_epoch_count - epoch_count
        if name in self.warm_start_metrics:  # validation rows need as long as after a cold start
            epoch_count = max(epoch_count, min(2 * config.min_epochs, config.max_epochs))
        return max(1, round(config.refit_fraction * epoch_count))

    def _get_metric_values(self, name: str, records: list[EpochRecord]) -> list[float]:
        key = self.monitored_metrics[name].name
        return [record.metrics[key] for record in records if key in record.metrics]

    def _get_scores(self, name: str, records: list[EpochRecord]) -> list[float]:
        """Returns the validation curve, including a warm start, signed so that higher is better."""
        values = self._get_metric_values(name, records)
        if name in self.warm_start_metrics:
            values.insert(0, self.warm_start_metrics[name])
        return [self.monitored_metrics[name].sign * value for value in values]
