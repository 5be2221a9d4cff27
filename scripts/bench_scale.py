"""Trains on synthetic logs of increasing size, and prints the duration and the peak memory.

The logs have sequential structure, repeats and a long tail. The models are then exported, served
and queried for ten items.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from absl.flags import DEFINE_float, DEFINE_list, FlagValues

from rbm_tf.cli.command import Command
from rbm_tf.client.client import Client
from rbm_tf.data.log_sample import generate_log
from rbm_tf.data.output import write_table
from rbm_tf.errors import InputError
from rbm_tf.server.process import start_server

# The user, item and event counts, and the flags for train.
CASES = {
    "few-users": (250, 26_000, 150_000, []),
    "25M": (160_000, 60_000, 25_000_000, []),
    "10M-wide": (200_000, 1_000_000, 10_000_000, ["--epochs=1"]),
    "100M-wide": (2_000_000, 1_000_000, 100_000_000, ["--epochs=1"]),
}
QUERY_HISTORY_LENGTH = 100
command = Command("bench_scale", __doc__)
command.define_flag(DEFINE_list, "cases", list(CASES), "The cases to run.")
command.define_flag(DEFINE_float, "shrink", 1, "Divides every size, for a trial run.", 1)


def write_log(path: Path, user_count: int, item_count: int, event_count: int) -> list[str]:
    """Writes a log of `user_count`, `item_count` and `event_count` to `path`. Returns a history."""
    log = generate_log(user_count, item_count, event_count)
    assert log.time is not None
    write_table(path, [{"user": log.user, "item": log.item, "timestamp": log.time.astype(int)}])
    return list(map(str, log.item[:QUERY_HISTORY_LENGTH]))


def measure_command(name: str, *flags: object) -> tuple[float, float]:
    """Runs the command `name` with `flags`, and returns its seconds and peak gigabytes."""
    start_time = time.perf_counter()
    arguments = [sys.executable, "-m", f"rbm_tf.{name}", *map(str, flags)]
    with tempfile.TemporaryFile("w+") as log:
        _, status, usage = os.wait4(subprocess.Popen(arguments, stdout=log, stderr=log).pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{log.read()}{name} failed")
    return time.perf_counter() - start_time, usage.ru_maxrss * 1024 / 1e9


def measure_latency_ms(export_dir: Path, history: list[str]) -> float:
    """Serves `export_dir`, and returns the median REST latency for `history`."""
    with start_server(export_dir) as server, Client(server.addresses["rest"]) as client:
        if len(client.recommend(history, 10)) != 10:
            sys.exit("the server returned fewer than 10 items")
        return 1e3 * median(timeit.repeat(lambda: client.recommend(history), number=1, repeat=101))


def measure_case(name: str, shrink_factor: float, directory: Path) -> str:
    """Runs the case `name`, divided by `shrink_factor`, in `directory`. Returns a table row."""
    *sizes, train_flags = CASES[name]
    user_count, item_count, event_count = (round(size / shrink_factor) for size in sizes)
    data, model_dir, export_dir = (directory / name for name in ("log.parquet", "model", "export"))
    # Generated in a worker, because a child's peak memory would include this process's.
    with ProcessPoolExecutor(1) as pool:
        history = pool.submit(write_log, data, user_count, item_count, event_count).result()
    seconds, peak_gb = measure_command(
        "train", "--data", data, "--model_dir", model_dir, *train_flags
    )
    export_seconds, _ = measure_command(
        "export", "--model_dir", model_dir, "--export_dir", export_dir
    )
    latency_ms = measure_latency_ms(export_dir, history)
    summary = json.loads((model_dir / "summary.json").read_text())
    log = csv.DictReader((model_dir / "training_log.csv").read_text().splitlines())
    epoch_seconds = median(float(entry["seconds"]) for entry in list(log)[:3])
    counts = " | ".join(f"{summary[key]:,}" for key in ("events", "users", "items", "epochs"))
    training = f"{epoch_seconds:.1f} | {summary['fit_seconds']:.0f} | {seconds:.0f} | {peak_gb:.2f}"
    return f"| {counts} | {training} | {export_seconds:.0f} | {latency_ms:.1f} |"


def main(flags: FlagValues) -> None:
    """Prints a Markdown table of `flags.cases`."""
    if unknown := set(flags.cases) - set(CASES):
        raise InputError(f"unknown case {min(unknown)!r}. Use one of {', '.join(CASES)}.")
    costs = "Epoch (s) | Fit (s) | Command (s) | Peak (GB) | Export (s) | REST latency (ms)"
    print(f"| Events | Users | Items | Epochs | {costs} |\n" + "|---:" * 10 + "|")
    for name in flags.cases:
        with tempfile.TemporaryDirectory() as directory:
            print(measure_case(name, flags.shrink, Path(directory)), flush=True)


if __name__ == "__main__":
    command.run(main)
