"""Times the features through the command line, Python, REST and gRPC, on synthetic data."""

import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from absl.flags import DEFINE_integer, FlagValues

from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.client.client import Client
from rbm_tf.client.queries import QueryInterface
from rbm_tf.data.sample import generate
from rbm_tf.server.process import start_server

command = Command("bench_features", __doc__)
command.define_flag(DEFINE_integer, "users", 6_000, "The user count, with 160 ratings per user.")
command.define_flag(DEFINE_integer, "items", 3_700, "The catalog size.")

HISTORY = {str(item): 1 + item % 5 for item in range(1, 101)}
COMMAND_LINES = (
    "train --help",
    "recommend --history 1:5",
    "recommend --all_users",
    "predict --pairs pairs.csv",
    "export",
)
QUERIES: dict[str, Callable[[QueryInterface], object]] = {
    "`recommend`": lambda model: model.recommend(HISTORY),
    "Batch of 64 histories": lambda model: model.recommend_batch([HISTORY] * 64),
    "With filters": lambda model: model.recommend(HISTORY, deny=range(200), genres=["Drama"]),
    "`predict_ratings`": lambda model: model.predict_ratings(HISTORY, range(101, 121)),
    "`similar_items`": lambda model: model.similar_items(1),
    "`explain`": lambda model: model.explain(HISTORY, 101),
}


def measure_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Returns the median duration of `repeat_count` calls of `function`."""
    return median(timeit.repeat(function, "gc.enable()", number=1, repeat=repeat_count))


def main(flags: FlagValues) -> None:
    """Prints Markdown tables of durations for the data size in `flags`."""
    import_tensorflow_quietly()
    from rbm_tf import Recommender

    with tempfile.TemporaryDirectory() as directory:
        data = generate(flags.users, flags.items, 160 * flags.users)
        recommender = Recommender.fit(data, epochs=1, model_dir=Path(directory, "artifacts/model"))
        Path(directory, "pairs.csv").write_text("user,item\n" + "1,1\n2,2\n" * 50_000)
        print("| Command | Seconds |\n|---|---:|")
        for line in COMMAND_LINES:
            arguments = [sys.executable, "-m", *f"rbm_tf.{line}".split()]
            run = partial(subprocess.run, arguments, cwd=directory, check=True, capture_output=True)
            print(f"| `{line}` | {measure_seconds(run):.1f} |")
        print("\n| Query | Python (ms) | REST (ms) | gRPC (ms) |\n|---|---:|---:|---:|")
        with start_server(Path(directory, "artifacts/export")) as server:
            clients = [Client(server.addresses[name], name) for name in ("rest", "grpc")]
            for name, query in QUERIES.items():
                times = [
                    measure_seconds(partial(query, api), 31) for api in (recommender, *clients)
                ]
                print(f"| {name} | {' | '.join(f'{1e3 * seconds:.1f}' for seconds in times)} |")


if __name__ == "__main__":
    command.run(main)
