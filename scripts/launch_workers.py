"""Runs multi-worker training as local processes, on loopback.

    python scripts/launch_workers.py --workers 2 --data ratings.csv

Other flags are passed to `rbm-tf train`. If one worker fails, the others are terminated.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from typing import Any

POLL_INTERVAL_SECONDS = 0.2


def find_free_addresses(count: int) -> list[str]:
    """Returns `count` distinct loopback addresses with unused ports."""
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


def start_worker(
    addresses: list[str], index: int, flags: list[str], **popen_options: Any
) -> subprocess.Popen[str]:
    """Starts worker `index` of `addresses`, with the training `flags` and `popen_options`."""
    config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    environment = os.environ | {"TF_CONFIG": json.dumps(config)}
    command = [sys.executable, "-m", "rbm_tf.train", "--strategy", "multi_worker", *flags]
    return subprocess.Popen(command, env=environment, **popen_options)


def main() -> None:
    """Starts the workers, and exits with status 1 as soon as one fails."""
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--workers", type=int, default=2)
    options, flags = parser.parse_known_args()
    addresses = find_free_addresses(options.workers)
    workers = [start_worker(addresses, index, flags) for index in range(options.workers)]
    try:
        while None in (statuses := [worker.poll() for worker in workers]) and not any(statuses):
            time.sleep(POLL_INTERVAL_SECONDS)
    finally:
        for worker in workers:
            worker.terminate()
            worker.wait()
    sys.exit(any(statuses))


if __name__ == "__main__":
    main()
