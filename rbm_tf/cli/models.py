"""Helpers for the commands that use a model directory. Slow imports are deferred."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from absl.flags import DEFINE_string, FlagValues

from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.cli.overwrite import refuse_overwrite
from rbm_tf.errors import InputError
from rbm_tf.paths import to_local_path

if TYPE_CHECKING:
    import numpy as np

    from rbm_tf.recommender import Recommender

logger = logging.getLogger(__name__)


def define_model_dir(command: Command, description: str = "The output directory of train.") -> None:
    """Adds `--model_dir` to `command`, with the help text `description`."""
    command.define_flag(DEFINE_string, "model_dir", "artifacts/model", description)


def load_recommender(flags: FlagValues) -> Recommender:
    """Loads `flags.model_dir`. A missing model fails before TensorFlow is imported."""
    from rbm_tf.storage import model_directory

    model_directory.require_model(to_local_path(flags.model_dir, "--model_dir"))
    import_tensorflow_quietly()
    from rbm_tf.recommender import Recommender

    return Recommender.load(flags.model_dir)


def validate_output_path(output: str, flags: FlagValues, *input_flags: str) -> Path:
    """Returns `output` unless it is a file of `flags.model_dir`, or of one of `input_flags`."""
    from rbm_tf.storage.model_directory import CHECKPOINT_FILE, LOG_FILE, MODEL_FILE, SUMMARY_FILE

    path = to_local_path(output, "--output")
    model_dir = to_local_path(flags.model_dir, "--model_dir")
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise InputError(f"--output {output}: unsupported output. Name a .csv or a .parquet file.")
    input_paths = [
        to_local_path(value, f"--{name}")
        for name in input_flags
        if (value := getattr(flags, name)) is not None
    ]
    model_files = MODEL_FILE, SUMMARY_FILE, LOG_FILE, CHECKPOINT_FILE
    refuse_overwrite(path, [*input_paths, *(model_dir / name for name in model_files)])
    return path


def write_output(path: Path, chunks: Iterable[dict[str, np.ndarray]]) -> None:
    """Writes `chunks` of columns to `path`, and logs the result."""
    from rbm_tf.data.output import write_table

    if escaped_count := write_table(path, chunks):
        logger.warning(
            "Prefixed ' to %d cells that a spreadsheet would run as formulas. Parquet is exact.",
            escaped_count,
        )
    logger.info("Wrote %s.", path)
