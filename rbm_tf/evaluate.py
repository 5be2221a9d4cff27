"""Measures accuracy on held-out rows against baselines, and writes JSON and an HTML report.

With --test, evaluates the model in --model_dir. With --data, splits it and trains a new model. With
neither, trains a copy of the model on a split of its own rows. The model directory is only read.
"""

import logging
import sys
from pathlib import Path

from absl.flags import DEFINE_enum, DEFINE_float, DEFINE_integer, DEFINE_string, FlagValues

from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.cli.models import define_model_dir
from rbm_tf.cli.reading import define_reading_flags, get_read_options
from rbm_tf.cli.tables import print_rows
from rbm_tf.cli.training import define_training_flags, get_training_settings
from rbm_tf.data.splits import SPLITS
from rbm_tf.errors import InputError
from rbm_tf.evaluation.formatting import build_base_model_table, build_metric_tables
from rbm_tf.limits import SEEN_MODES
from rbm_tf.storage.model_directory import SUMMARY_FILE, require_model

logger = logging.getLogger("rbm_tf")

SPLIT_HELP = (
    "; ".join(f"{name}: {description}" for name, description in SPLITS.items())
    + ". By default last if there are timestamps, else random."
)
SEEN_HELP = (
    "Items of a user's history: exclude removes repeats from lists and test rows; include counts "
    "them as hits; only tests nothing else."
)
AGAINST_HELP = "Report the lift over another model directory, or a file of user,item[,rank]."

command = Command("evaluate", __doc__)
define_flag = command.define_flag
define_model_dir(command)
define_flag(DEFINE_string, "test", None, "Held-out rows, in any form that --data takes.")
define_flag(DEFINE_string, "data", None, "Train on these rows, as train would, saving no model.")
define_flag(DEFINE_string, "items", None, "The catalog, as for train. Requires --data.")
define_flag(DEFINE_enum, "split", None, list(SPLITS), SPLIT_HELP)
define_flag(DEFINE_float, "test_share", None, "The fraction of rows or users. By default 0.2.")
define_flag(DEFINE_integer, "k", 10, "The number of recommendations for a user.")
define_flag(DEFINE_enum, "seen", "exclude", list(SEEN_MODES), SEEN_HELP)
define_flag(DEFINE_float, "diversity", 0.0, "From 0 to 1, as for recommend. Its cost is reported.")
define_flag(DEFINE_string, "against", None, AGAINST_HELP)
define_flag(DEFINE_string, "output", "artifacts/evaluation.json", "A .json file of all results.")
define_flag(DEFINE_string, "report", "artifacts/report.html", "A self-contained .html file.")
define_training_flags(command)
define_reading_flags(command)


def main(flags: FlagValues) -> None:
    """Runs the experiment that `flags` describe, and writes and prints its results."""
    settings = get_training_settings(flags)
    _validate_output_paths(flags)
    if flags.data is not None and flags["model_dir"].present:
        logger.warning("Warning: --data trains a new model, so --model_dir is not used.")
    # These import the readers, which would slow down --help.
    from rbm_tf.evaluation.against import is_model_directory
    from rbm_tf.experiment import Experiment
    from rbm_tf.paths import to_local_path

    if flags.data is None:
        require_model(to_local_path(flags.model_dir, "--model_dir"))
    if flags.data is None or (flags.against and is_model_directory(flags.against)):
        import_tensorflow_quietly(gpu=True)  # loading a model imports it
    experiment = Experiment(
        flags.data,
        flags.items,
        model=flags.model_dir if flags.data is None else None,
        test=flags.test,
        split=flags.split,
        test_share=flags.test_share,
        k=flags.k,
        seen=flags.seen,
        diversity=flags.diversity,
        against=flags.against,
        options=get_read_options(flags),
        **settings,
    )
    import_tensorflow_quietly(gpu=True)
    from rbm_tf.cli.progress import ProgressBar

    evaluation = experiment.run([ProgressBar()])
    evaluation.write_json(flags.output)
    evaluation.write_report(flags.report)
    if sys.stdout.isatty():
        for title, rows in build_metric_tables(evaluation.results).items():
            print_rows(f"{title} (± spans a 95% interval)", rows)
        if rows := build_base_model_table(evaluation.results):
            print_rows("Base models, on validation rows", rows)
    else:
        print_rows("", [{"model": name, **metrics} for name, metrics in evaluation.metrics.items()])
    for line in repr(evaluation).splitlines():
        logger.info("%s", line)
    logger.info("Wrote %s and %s.", flags.output, flags.report)


def _validate_output_paths(flags: FlagValues) -> None:
    """Runs before training, so that a bad path cannot lose the results."""
    from rbm_tf.cli.overwrite import refuse_overwrite
    from rbm_tf.paths import to_local_path

    directories = (Path(path) for path in (flags.model_dir, flags.against) if path)
    summary_paths = [(path / SUMMARY_FILE).expanduser().resolve() for path in directories]
    for name, suffix in (("output", ".json"), ("report", ".html")):
        path = to_local_path(getattr(flags, name), f"--{name}")
        if path.suffix.lower() != suffix or path.is_dir():
            raise InputError(f"cannot write {path}: --{name} must be a {suffix} file.")
        if path.resolve() in summary_paths:
            raise InputError(f"{path} belongs to the model. Pass another --{name}.")
        refuse_overwrite(path, [flags.data, flags.test, flags.items, flags.against], f"--{name}")
        path.parent.mkdir(parents=True, exist_ok=True)


if __name__ == "__main__":
    command.run(main)
