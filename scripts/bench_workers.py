"""Times one worker on one core against two workers on two cores. Linux only.

--split is a directory with a train.csv and a test.csv. Without it, a synthetic log is used, and
every user's last event is held out. Other flags go to `rbm-tf train`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from launch_workers import find_free_addresses, start_worker

from rbm_tf.cli.command import import_tensorflow_quietly
from rbm_tf.data.log_sample import generate_log
from rbm_tf.data.output import write_table
from rbm_tf.data.sources import read_test
from rbm_tf.data.splits import Split, split_interactions
from rbm_tf.evaluation.targets import Targets

USER_COUNT, ITEM_COUNT, EVENT_COUNT = 50_000, 20_000, 5_000_000


def write_synthetic_split(directory: Path) -> None:
    """Writes a train.csv and a test.csv to `directory`."""
    log = generate_log(USER_COUNT, ITEM_COUNT, EVENT_COUNT)
    split = split_interactions(log, "last", 1e-6, seed=0)
    for name, rows in (("train.csv", split.training), ("test.csv", split.test)):
        assert rows.time is not None
        ids = {"user": rows.user_ids[rows.user], "item": rows.items.ids[rows.item]}
        write_table(directory / name, [ids | {"timestamp": rows.time.astype(int)}])


def run_training(worker_count: int, split_dir: Path, flags: list[str]) -> tuple[float, float]:
    """Returns the seconds and nDCG@10 of `worker_count` workers with `flags` on `split_dir`."""
    cores, addresses = sorted(os.sched_getaffinity(0)), find_free_addresses(worker_count)
    with tempfile.TemporaryDirectory() as model_dir:
        flags = ["--data", str(split_dir / "train.csv"), "--model_dir", model_dir, *flags]
        workers = []
        for index, core in enumerate(cores[:worker_count]):
            set_affinity = partial(os.sched_setaffinity, 0, {core})
            worker = start_worker(
                addresses, index, flags, preexec_fn=set_affinity, stderr=subprocess.PIPE, text=True
            )
            workers.append(worker)
        logs = [worker.communicate()[1] for worker in workers]
        if any(worker.returncode for worker in workers):
            sys.exit("".join(logs))
        summary = json.loads(Path(model_dir, "summary.json").read_text())
        return summary["fit_seconds"], compute_ndcg(model_dir, split_dir / "test.csv")


def compute_ndcg(model_dir: str, test_path: Path) -> float:
    """Returns the nDCG@10 of the model in `model_dir` on the rows of `test_path`."""
    import_tensorflow_quietly()
    from rbm_tf import Recommender

    recommender = Recommender.load(model_dir)
    model, rank = recommender.model, recommender.batch_scorer.get_top_items
    split = Split("file", model.interactions, model.interactions, read_test(test_path))
    targets = Targets(split, model.scale.like_threshold)
    return targets.evaluate_ranker(rank, targets.users, 10).metrics["ndcg"].mean()


def main() -> None:
    """Prints the comparison as a Markdown table."""
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--split", type=Path)
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as directory:
        split_dir = options.split or Path(directory)
        if not options.split:
            write_synthetic_split(split_dir)
        results = {count: run_training(count, split_dir, flags) for count in (1, 2)}
    single_worker_seconds, _ = results[1]
    print("| Workers | Fit (s) | Speedup | nDCG@10 |\n|---:|---:|---:|---:|")
    for count, (seconds, ndcg) in results.items():
        print(f"| {count} | {seconds:.0f} | {single_worker_seconds / seconds:.2f} | {ndcg:.4f} |")


if __name__ == "__main__":
    main()
