"""One training job: reads the data, checks it, runs the pipeline, and saves the model."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import keras

from rbm_tf.data.append import append_interactions, merge_read_options
from rbm_tf.data.dataset import Dataset
from rbm_tf.data.options import ReadOptions
from rbm_tf.data.sources import DataSource, load
from rbm_tf.errors import InputError, RefusedError
from rbm_tf.rbm.callbacks import CSVLog
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.settings import SettingKeywords, Settings
from rbm_tf.storage import guards, model_directory
from rbm_tf.training.pipeline import run_training_pipeline
from rbm_tf.training.trained_model import TrainedModel
from rbm_tf.training.warm_start import merge_settings

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """The arguments of `Recommender.fit`, with paths resolved."""

    data: DataSource
    items: DataSource | None
    options: ReadOptions
    settings: SettingKeywords
    distribution: DistributionContext
    callbacks: Sequence[keras.callbacks.Callback]
    model_dir: Path | None
    warm_start: Path | TrainedModel | None
    append: bool
    force: bool

    @property
    def output_dir(self) -> Path | None:
        """`model_dir` on the chief, which alone writes to it."""
        return self.model_dir if self.distribution.is_chief else None

    @property
    def is_in_place(self) -> bool:
        """Whether the job may replace the model that it continues."""
        warm_start, model_dir = self.warm_start, self.model_dir
        if not (warm_start and model_dir and model_directory.has_model(model_dir)):
            return False
        return not isinstance(warm_start, Path) or warm_start.resolve() == model_dir.resolve()


def run_training_job(job: TrainingJob) -> TrainedModel:
    """Returns the model of `job`, which is the previous one if nothing is new."""
    if job.append and not job.warm_start:
        raise InputError("--append adds rows to a model. Name that model with --warm_start.")
    output_dir, is_in_place, previous = job.output_dir, job.is_in_place, job.warm_start
    with ExitStack() as exit_stack:
        if output_dir and is_in_place:  # before reading, or two runs could lose each other's rows
            exit_stack.enter_context(model_directory.lock_directory(output_dir))
        elif output_dir:
            model_directory.check_writable(output_dir)
        if isinstance(previous, Path):
            previous = model_directory.load_model(previous)
        settings = merge_settings(previous, job.settings)
        dataset, has_changes = _load_dataset(job, previous, settings)
        if previous and job.model_dir and is_in_place and not job.force:
            guards.check_data_size(previous.interactions, dataset.interactions, job.model_dir)
        if previous and has_changes and not job.force:
            guards.check_new_rows(previous.interactions, dataset.interactions)
        if output_dir and not is_in_place:
            exit_stack.enter_context(model_directory.lock_directory(output_dir))
        if job.model_dir and not is_in_place and not job.force:
            guards.check_overwrite(job.model_dir, dataset, job.append)

        if previous and not has_changes:
            logger.info("Nothing is new, so the model stays as it is.")
            if output_dir and is_in_place and isinstance(job.warm_start, Path):
                model_directory.save_summary(previous, output_dir)
            elif output_dir:
                model_directory.save_model(previous, output_dir)
            return previous
        if output_dir:
            exit_stack.enter_context(model_directory.restore_log_on_refusal(output_dir))
        model = _train_model(job, dataset, settings, previous)
        if output_dir:
            model_directory.save_model(model, output_dir)
            (output_dir / model_directory.CHECKPOINT_FILE).unlink(missing_ok=True)
    return model


def _load_dataset(
    job: TrainingJob, previous: TrainedModel | None, settings: Settings
) -> tuple[Dataset, bool]:
    """Returns the rows to train on, and whether they or `settings` differ from `previous`."""
    if previous and job.append:
        rows, state = previous.interactions, previous.ingestion_state
        dataset, has_changes = append_interactions(rows, state, job.data, job.items, job.options)
        has_changes |= settings != merge_settings(previous, {})
    else:
        options = (
            merge_read_options(previous.ingestion_state, job.options) if previous else job.options
        )
        dataset, has_changes = load(job.data, job.items, options), True
    for note in dataset.notes:
        logger.log(logging.WARNING if note.startswith("Warning") else logging.INFO, "%s", note)
    return dataset, has_changes


def _train_model(
    job: TrainingJob, dataset: Dataset, settings: Settings, previous: TrainedModel | None
) -> TrainedModel:
    """Runs the pipeline, and raises `RefusedError` if the model fails the quality gate."""
    callbacks = list(job.callbacks)
    if job.output_dir:
        callbacks.append(CSVLog(job.output_dir / model_directory.LOG_FILE))
    checkpoint_path = job.model_dir and job.model_dir / model_directory.CHECKPOINT_FILE
    try:
        model, gate_failure = run_training_pipeline(
            dataset, settings, job.distribution, callbacks, checkpoint_path, previous
        )
    except KeyboardInterrupt as interrupt:
        if checkpoint_path and checkpoint_path.exists():
            interrupt.add_note("Run the same again to resume from the last checkpoint.")
        raise
    if gate_failure and not job.force:
        raise RefusedError(
            f"the new model is clearly worse, so the previous one stays: {gate_failure}. "
            "Check the data and the settings, or pass --force."
        )
    if gate_failure:
        logger.warning("Warning: the new model is kept, though clearly worse: %s.", gate_failure)
    return model
