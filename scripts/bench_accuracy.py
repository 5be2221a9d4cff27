"""Fits a model on every split, and prints its accuracy and that of its RBMs alone.

A directory of --splits holds a train.csv and a test.csv, and optionally:

  histories.csv   the model's input for the test users, instead of their training rows
  items.csv       the catalog, as for --items
  candidates.csv  the only items that may be recommended
  task.json       such as {"liked": 4, "cutoff": 10, "repeats": false}

The metrics are those of `evaluate`, which also reports baselines.
"""

import json
import logging
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from absl.flags import DEFINE_bool, DEFINE_list, FlagValues

from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.cli.training import define_training_flags, get_training_settings
from rbm_tf.data.options import ReadOptions
from rbm_tf.data.overlap import reindex_items
from rbm_tf.data.sources import load, read_ids, read_test
from rbm_tf.data.splits import Split
from rbm_tf.evaluation.targets import Targets
from rbm_tf.ops.metrics import compute_rmse

COLUMN_FORMATS = {
    "k": "g",
    "nDCG": ".4f",
    "nDCG, RBMs alone": ".4f",
    "Recall": ".4f",
    "Recall, RBMs alone": ".4f",
    "MRR": ".4f",
    "MRR, RBMs alone": ".4f",
    "RMSE": ".4f",
    "RMSE, RBMs alone": ".4f",
    "Fit (s)": ".1f",
}
command = Command("bench_accuracy", __doc__)
command.define_flag(DEFINE_list, "splits", ["."], "Directories, one per split.")
command.define_flag(DEFINE_bool, "mean", False, "Add a row of means, for splits of the same data.")
define_training_flags(command)


def evaluate_split(directory: Path, flags: FlagValues) -> dict[str, float]:
    """Trains with `flags` on the split in `directory`, and returns the metrics by column."""
    from rbm_tf import Recommender
    from rbm_tf.ensemble.batch_scorer import BatchScorer, RankingOptions

    files = {path.stem: path for path in [*directory.glob("*.csv"), *directory.glob("task.json")]}
    task = json.loads(files["task"].read_text()) if "task" in files else {}
    k, seen = task.get("cutoff", 10), "include" if task.get("repeats") else "exclude"
    dataset = load(directory / "train.csv", files.get("items"))
    training = histories = dataset.interactions
    options = ReadOptions(feedback=training.feedback)
    test = read_test(directory / "test.csv", options)
    if "histories" in files:
        histories = reindex_items(read_test(files["histories"], options), training.items)
    is_allowed = None
    if "candidates" in files:
        candidate_ids = np.array(read_ids(files["candidates"], "item"), object)
        candidates = training.items.get_indices(candidate_ids)
        is_allowed = np.isin(np.arange(len(training.items)), candidates)
    settings = get_training_settings(flags)
    if training.feedback == "ratings" and "liked" not in settings:
        settings["liked"] = task.get("liked")

    model = Recommender.fit(dataset, **settings).model
    targets = Targets(Split("file", training, histories, test), model.scale.like_threshold, seen)
    row = {"k": k, "Fit (s)": model.summary["fit_seconds"]}
    for suffix, ensemble in (("", model.ensemble), (", RBMs alone", model.rbm_ensemble)):
        scorer = BatchScorer(model.build_scorer(ensemble))
        rank = partial(scorer.get_top_items, options=RankingOptions(seen, is_allowed))
        metrics = targets.evaluate_ranker(rank, targets.users, k).metrics
        row |= {name + suffix: metrics[name.lower()].mean() for name in ("nDCG", "Recall", "MRR")}
        if scorer.scorer.predicts_ratings and targets.is_rated.any():
            row["RMSE" + suffix] = compute_rmse(targets.compute_errors(scorer.predict_ratings))
    return row


def print_row(name: str, preset: str, row: dict[str, float]) -> None:
    """Prints `row` as a line of Markdown, labeled with the split's `name` and the `preset`."""
    cells = [format(row[key], spec) if key in row else "" for key, spec in COLUMN_FORMATS.items()]
    print(f"| {name} | `{preset}` | {' | '.join(cells)} |", flush=True)


def main(flags: FlagValues) -> None:
    """Prints a Markdown table of the splits in `flags`."""
    import_tensorflow_quietly()
    logging.getLogger("rbm_tf").setLevel(logging.WARNING)
    print(f"| Split | Preset | {' | '.join(COLUMN_FORMATS)} |")
    print("|---|---|" + "---:|" * len(COLUMN_FORMATS))
    rows = []
    for directory in map(Path, flags.splits):
        rows.append(evaluate_split(directory, flags))
        print_row(directory.resolve().name, flags.preset, rows[-1])
    if flags.mean:
        columns = set.intersection(*map(set, rows))
        print_row("Mean", flags.preset, {key: fmean(row[key] for row in rows) for key in columns})


if __name__ == "__main__":
    command.run(main)
