"""Runs `rbm-tf serve` as a child process on free ports, for tests, benchmarks and demos."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rbm_tf.errors import RbmError


@dataclass(frozen=True)
class ServerProcess:
    """A server's `process`, and its `addresses` by protocol: "rest" and "grpc"."""

    addresses: dict[str, str]
    process: subprocess.Popen[str]


@contextmanager
def start_server(export_dir: str | Path, *extra_flags: str) -> Iterator[ServerProcess]:
    """Yields a ready server for `export_dir` with `extra_flags`, and terminates it on exit."""
    flags = [f"--model_base_path={export_dir}", "--port=0", "--rest_api_port=0", *extra_flags]
    arguments = [sys.executable, "-m", "rbm_tf.serve", *flags]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            match = re.search(r"REST (?P<rest>\S+), gRPC (?P<grpc>\S+)", process.stdout.readline())
            if not match:
                raise RbmError("the server did not start. See its error output.")
            yield ServerProcess(match.groupdict(), process)
        finally:
            process.terminate()
