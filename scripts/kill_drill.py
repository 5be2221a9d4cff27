"""Kills train and export at random times, and checks their output directories.

After every kill, the saved model must load and the newest version must serve requests. Resuming
the training must then give the weights of an uninterrupted run.
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl.flags import DEFINE_integer, FlagValues

from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.server.versions import find_versions
from rbm_tf.storage import model_directory

command = Command("kill_drill", __doc__)
command.define_flag(DEFINE_integer, "kills", 20, "The total over both commands.")


def run_command(arguments: list[str | Path], kill_after: float | None = None) -> float | None:
    """Runs the module `arguments`. Returns its seconds, or None if killed after `kill_after`."""
    start_time = time.perf_counter()
    argv = [sys.executable, "-m", *arguments]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            if process.wait(kill_after):
                sys.exit(f"{arguments[0]} failed")
        except subprocess.TimeoutExpired:
            process.send_signal(random.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
            return None
    return time.perf_counter() - start_time


def main(flags: FlagValues) -> None:
    """Interrupts the commands `flags.kills` times, and exits with an error on corruption."""
    import_tensorflow_quietly()
    import tensorflow as tf

    from rbm_tf.rbm.distribution import compute_digest
    from rbm_tf.server.loader import GraphModel

    with tempfile.TemporaryDirectory() as directory:
        model_dir, export_dir = Path(directory, "model"), Path(directory, "export")
        commands: list[list[str | Path]] = [
            ["rbm_tf.train", "--model_dir", model_dir],
            ["rbm_tf.export", "--model_dir", model_dir, "--export_dir", export_dir],
        ]

        def compute_weight_digest() -> str:
            base_models = model_directory.load_model(model_dir).base_models.values()
            tensors = tf.nest.flatten([base_model.weights for base_model in base_models])
            return compute_digest(*(tensor.numpy() for tensor in tensors))

        durations = [run_command(arguments) or 0 for arguments in commands]
        expected_digest, kill_count = compute_weight_digest(), 0
        while kill_count < flags.kills:
            # The first 30% of a run is imports, where a kill tests nothing.
            delay = durations[kill_count % 2] * random.uniform(0.3, 1)
            kill_count += run_command(commands[kill_count % 2], delay) is None
            graph_model = GraphModel(next(iter(find_versions(export_dir).values())))
            graph_model.warm_up()
            graph_model.close()
            if compute_weight_digest() != expected_digest:
                sys.exit("the model changed")
        run_command(commands[0])
        if compute_weight_digest() != expected_digest:
            sys.exit("the resumed run produced different weights")
    print(f"After {kill_count} kills, the model was unchanged and the newest version served.")


if __name__ == "__main__":
    command.run(main)
