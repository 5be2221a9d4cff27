"""Starts TF Serving, if this machine can run it, for the tests that both servers must pass."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from rbm_tf.client.client import Client
from rbm_tf.client.status import ServingError
from rbm_tf.server.process import ServerProcess

IMAGE = "tensorflow/serving:2.22.0"
SERVER_KINDS = ["embedded"]
if shutil.which("tensorflow_model_server"):
    SERVER_KINDS.append("binary")
if os.environ.get("RBM_TEST_DOCKER"):  # opt-in, since it may download the image
    SERVER_KINDS.append("docker")


@contextmanager
def start_tf_serving(kind, base_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
    ):
        ports = {"grpc": first.getsockname()[1], "rest": second.getsockname()[1]}
    addresses = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
    program = ["tensorflow_model_server"]
    if kind == "docker":
        subprocess.run(["docker", "pull", IMAGE], check=True)
        port_flags = [f"--publish={addresses[name]}:{port}" for name, port in ports.items()]
        options = ["--rm", "--init", f"--volume={base_path}:{base_path}:ro", *port_flags]
        program = ["docker", "run", *options, "--entrypoint=tensorflow_model_server", IMAGE]
    flags = [f"--port={ports['grpc']}", f"--rest_api_port={ports['rest']}"]
    flags += ["--model_name=rbm", f"--model_base_path={base_path}"]
    with subprocess.Popen([*program, *flags]) as process:
        try:
            wait_until_ready(process, addresses["rest"])
            yield ServerProcess(addresses, process)
        finally:
            process.terminate()


def wait_until_ready(process, address):
    for _ in range(240):
        assert process.poll() is None, "TF Serving exited"
        try:
            return Client(address).recommend([])
        except ServingError:
            time.sleep(0.25)
    pytest.fail("TF Serving did not become ready")
