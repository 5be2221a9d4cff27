"""The training loop: epochs, early stopping, checkpoints and Keras callbacks."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from time import perf_counter

import keras
import tensorflow as tf

from rbm_tf.data.interactions import Interactions
from rbm_tf.rbm.checkpoint import Checkpoint
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.rbm.early_stopping import EarlyStoppingPolicy, EpochRecord, Phase, TrainingLog
from rbm_tf.rbm.trainer import RBMTrainer, read_variables

logger = logging.getLogger(__name__)


class TrainingLoop:
    """Runs `trainers` concurrently on `distribution`, epoch by epoch, until `policy` stops them.

    The `model` of the `callbacks` is the first RBM. Its `stop_training` stops all RBMs, and a
    change to its learning rate between epochs scales all learning rates. `on_train_batch_end`
    receives the step's `loss`, and `epochs`, the fractional number of completed epochs.
    Reading the loss waits for the device, so it is left out if every callback has a false
    `uses_step_loss`.
    """

    def __init__(
        self,
        trainers: dict[str, RBMTrainer],
        policy: EarlyStoppingPolicy,
        distribution: DistributionContext,
        callbacks: Sequence[keras.callbacks.Callback],
    ) -> None:
        self.trainers, self.policy, self.distribution = trainers, policy, distribution
        self.records: list[EpochRecord] = []
        self.checkpoint: Checkpoint | None = None
        self._primary_trainer = next(iter(trainers.values()))
        self.callbacks = keras.callbacks.CallbackList([*callbacks] if distribution.is_chief else [])
        self.callbacks.set_model(self._primary_trainer.rbm)
        self._reports_step_loss = any(
            getattr(callback, "uses_step_loss", True) for callback in callbacks
        )
        self._cancel_event, self._callback_lock = threading.Event(), threading.Lock()

    @property
    def log(self) -> TrainingLog:
        """The `records` in their stored form."""
        return [record.to_row() for record in self.records]

    def enable_checkpoints(self, path: Path, fingerprint: str) -> None:
        """Saves checkpoints to `path`, and resumes from an existing one with `fingerprint`."""
        variables = [
            variable for trainer in self.trainers.values() for variable in trainer.variables
        ]
        self.checkpoint = Checkpoint(path, fingerprint, variables)
        if not path.exists():
            return
        if (records := self.checkpoint.restore()) is not None:
            self.records = records
            logger.info("Resuming after epoch %d.", len(records))
        else:
            logger.warning("The checkpoint is for other data or settings. Training from epoch 1.")

    def run(
        self, training_data: dict[str, Interactions], refit_data: dict[str, Interactions] | None
    ) -> None:
        """Trains on `training_data` until early stopping, then on any `refit_data`, by RBM name."""
        self.distribution.require_equal_on_workers(checkpoint=len(self.records))
        self._call_hook(self.callbacks.on_train_begin, {"log": self.records})
        try:
            self._run_phase("training", training_data)
            if refit_data is None:
                return
            has_refit_started = any(record.phase == "all" for record in self.records)
            if self.policy.monitored_metrics and not has_refit_started:
                for name, trainer in self.trainers.items():
                    trainer.restore_best_weights(refit_data[name])
            self._run_phase("all", refit_data)
        finally:
            self.callbacks.on_train_end()

    def _run_phase(self, phase: Phase, data: dict[str, Interactions]) -> None:
        policy, records, primary_rbm = self.policy, self.records, self._primary_trainer.rbm
        for name in policy.get_active_names(phase, records):
            self.trainers[name].open_stream(data[name], first_epoch=len(records) + 1)
        while (names := policy.get_active_names(phase, records)) and not primary_rbm.stop_training:
            epoch_index = len(records)
            self.callbacks.set_params({"epochs": policy.estimate_epoch_count(records)})
            self._call_hook(self.callbacks.on_epoch_begin, epoch_index)
            metrics = self.distribution.broadcast_from_chief(self._run_epoch(phase, names))
            records.append(EpochRecord(epoch_index + 1, phase, metrics))
            for name in names:
                if phase == "training" and policy.is_best_epoch(name, records):
                    self.trainers[name].save_best_weights()
            for trainer in self.trainers.values():
                trainer.learning_rate *= trainer.settings.learning_rate_decay
            if self.checkpoint and self.distribution.is_chief:
                self.checkpoint.save_if_due(records)
            self._call_hook(self.callbacks.on_epoch_end, epoch_index, records[-1].to_row())
        for trainer in self.trainers.values():
            trainer.close_stream()

    def _call_hook(self, hook: Callable[..., None], *arguments: object) -> None:
        """Propagates the changes of `hook` to the chief's first RBM to all RBMs and workers."""
        primary = self._primary_trainer
        previous_rate = primary.learning_rate
        hook(*arguments)
        state = primary.learning_rate, primary.rbm.stop_training
        rate, primary.rbm.stop_training = self.distribution.broadcast_from_chief(state)
        if rate != previous_rate:
            for trainer in self.trainers.values():
                ratio = trainer.config.learning_rate / primary.config.learning_rate
                trainer.learning_rate = rate * ratio

    def _run_epoch(self, phase: Phase, names: list[str]) -> dict[str, float]:
        start_time, epoch_index = perf_counter(), len(self.records)
        progress = dict.fromkeys(names, 0.0)

        def train_rbm(name: str) -> dict[str, float]:
            trainer, losses = self.trainers[name], []
            for step, loss in enumerate(trainer.run_epoch(epoch_index + 1)):
                losses.append(loss)
                with self._callback_lock:
                    progress[name] += 1 / trainer.steps_per_epoch
                    logs = {"epochs": epoch_index + fmean(progress.values())}
                    logs |= {"loss": float(loss)} if self._reports_step_loss else {}
                    self.callbacks.on_train_batch_end(step, logs)
                if self._cancel_event.is_set():
                    return {}
                if self._primary_trainer.rbm.stop_training and self.distribution.worker_count == 1:
                    break  # several workers must stay synchronized, so they finish the epoch
            metrics = {f"{name}_loss": float(tf.reduce_mean(tf.stack(losses)))}
            if phase == "training":
                weights = read_variables(trainer.average_weights)
                metrics |= self.policy.monitored_metrics[name].compute_metrics(weights)
            return metrics

        if self.distribution.strategy.num_replicas_in_sync > 1:  # collectives need a fixed order
            results = list(map(train_rbm, names))
        else:  # most sparse ops are single-threaded, so the RBMs train in parallel
            with ThreadPoolExecutor(len(names)) as pool:
                try:
                    results = list(pool.map(train_rbm, names))
                except BaseException:
                    self._cancel_event.set()
                    raise
        metrics = {key: value for result in results for key, value in result.items()}
        total_loss = sum(metrics[f"{name}_loss"] for name in names)
        return {"loss": total_loss, **metrics, "seconds": round(perf_counter() - start_time, 3)}
