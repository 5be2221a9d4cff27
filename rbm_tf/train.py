"""Trains a recommender. Run the same command again to resume an interrupted run."""

import logging

from absl.flags import (
    DEFINE_bool,
    DEFINE_enum,
    DEFINE_float,
    DEFINE_integer,
    DEFINE_string,
    FlagValues,
)

from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.cli.models import define_model_dir
from rbm_tf.cli.reading import define_reading_flags, get_read_options
from rbm_tf.cli.training import define_training_flags, get_training_settings
from rbm_tf.errors import InputError
from rbm_tf.paths import to_local_path
from rbm_tf.settings import STRATEGIES

command = Command("train", __doc__)
command.define_flag(
    DEFINE_string,
    "data",
    "sample",
    "A file, a glob, a MovieLens directory or zip, a TFDS name such as movielens/1m-ratings, "
    "or one of the synthetic datasets sample and shop.",
)
command.define_flag(DEFINE_string, "items", None, "A table of item titles, genres and features.")
define_model_dir(command, "The output directory.")
command.define_flag(
    DEFINE_string,
    "warm_start",
    None,
    "Continue from the model in this directory, with its settings as defaults. If the new model "
    "has much less data or clearly worse metrics, nothing is written and the exit code is 3.",
)
command.define_flag(DEFINE_bool, "append", False, "With --warm_start: --data has only new rows.")
command.define_flag(DEFINE_bool, "force", False, "Save the model even if it is smaller or worse.")
command.define_flag(DEFINE_enum, "strategy", "default", STRATEGIES, "mirrored uses every GPU.")
command.define_flag(DEFINE_integer, "replicas", None, "Mirror over this many GPUs or logical CPUs.")
command.define_flag(DEFINE_float, "peer_timeout", 300, "Seconds to wait for other workers.", 1)
command.define_flag(DEFINE_string, "tensorboard_dir", None, "Write TensorBoard logs here.")
define_training_flags(command)
define_reading_flags(command)


def main(flags: FlagValues) -> None:
    """Trains and saves the model that `flags` describe."""
    settings = get_training_settings(flags)
    options = get_read_options(flags)
    to_local_path(flags.model_dir, "--model_dir")  # fails before the slow imports
    if flags.warm_start:
        to_local_path(flags.warm_start, "--warm_start")
    log_dir = flags.tensorboard_dir and to_local_path(flags.tensorboard_dir, "--tensorboard_dir")
    if flags.append and not (flags.warm_start and flags["data"].present):
        raise InputError("--append needs --warm_start with the model, and --data with new rows.")
    import_tensorflow_quietly(gpu=True)
    from rbm_tf.cli.progress import ProgressBar, format_outcome
    from rbm_tf.rbm.callbacks import TensorBoard
    from rbm_tf.recommender import Recommender

    progress = ProgressBar()
    recommender = Recommender.fit(
        flags.data,
        flags.items,
        model_dir=flags.model_dir,
        warm_start=flags.warm_start or None,
        append=flags.append,
        force=flags.force,
        strategy=flags.strategy,
        replicas=flags.replicas,
        peer_timeout=flags.peer_timeout,
        options=options,
        callbacks=[progress, TensorBoard(log_dir)] if log_dir else [progress],
        **settings,
    )
    if progress.has_started:
        for line in format_outcome(recommender.summary, flags.model_dir):
            logging.getLogger("rbm_tf").info("%s", line)


if __name__ == "__main__":
    command.run(main)
