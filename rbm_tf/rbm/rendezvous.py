"""Parses TF_CONFIG, and provides a startup barrier with the timeout that TensorFlow's lacks."""

import json
import os
import socket
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from rbm_tf.errors import InputError, RbmError

EVALUATOR_ROLE = "evaluator"
_TRAINING_ROLES = ("chief", "worker")  # the first task of the first role is the chief
_READY_MESSAGE, _START_MESSAGE = b"here", b"go"
_RETRY_INTERVAL_SECONDS = 0.2


@dataclass(frozen=True)
class ClusterTask:
    """This process's task in a multi-worker job."""

    cluster: dict[str, list[str]]  # the addresses of the training tasks, by role
    role: str
    index: int  # within the role

    @property
    def worker_count(self) -> int:
        """The number of training tasks."""
        return sum(map(len, self.cluster.values()))

    @property
    def rank(self) -> int:
        """The index among all training tasks. The chief has 0."""
        roles = [role for role, addresses in self.cluster.items() for _ in addresses]
        return roles.index(self.role) + self.index

    def parse_chief_address(self) -> tuple[str, int]:
        """Returns the chief's host and port."""
        host, port = next(iter(self.cluster.values()))[0].rsplit(":", 1)
        return host.strip("[]"), int(port)


def read_tf_config() -> ClusterTask | None:
    """Returns None without TF_CONFIG, which is how Kubeflow starts a job of one worker."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG", "{}"))
        if config == {}:
            return None
        roles = {role: addresses for role, addresses in config["cluster"].items() if addresses}
        cluster = {role: roles[role] for role in _TRAINING_ROLES if role in roles}
        task = ClusterTask(cluster, config["task"]["type"], config["task"]["index"])
        if task.role != EVALUATOR_ROLE:
            unsupported_roles = roles.keys() - {*cluster, EVALUATOR_ROLE}
            if unsupported_roles or not 0 <= task.index < len(cluster[task.role]):
                raise ValueError
            task.parse_chief_address()
    except LookupError, ValueError, TypeError, AttributeError:
        raise InputError(
            "--strategy multi_worker needs a valid TF_CONFIG, with no roles but chief, worker and "
            "evaluator, such as "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        ) from None
    return task


def wait_for_workers(task: ClusterTask, timeout: float) -> None:
    """Blocks until all workers of the job of `task` have called it, or for `timeout` seconds."""
    deadline = time.monotonic() + timeout
    try:
        if task.rank == 0:
            _accept_workers(task.parse_chief_address(), task.worker_count - 1, deadline)
        else:
            _connect_to_chief(task.parse_chief_address(), deadline)
    except TimeoutError:
        raise RbmError(
            f"not every worker in TF_CONFIG connected within {timeout:g} seconds. "
            "Start them all, check their addresses, or raise --peer_timeout."
        ) from None


def _accept_workers(address: tuple[str, int], peer_count: int, deadline: float) -> None:
    """Listens on the chief's port, and frees it for TensorFlow before any worker continues."""
    host, port = address
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with ExitStack() as stack:
        peers: list[socket.socket] = []
        with socket.create_server(("", port), family=family) as server:
            while len(peers) < peer_count:
                server.settimeout(_get_remaining_seconds(deadline))
                connection = stack.enter_context(server.accept()[0])
                connection.settimeout(_get_remaining_seconds(deadline))
                if connection.recv(len(_READY_MESSAGE)) == _READY_MESSAGE:  # not a health check
                    peers.append(connection)
        for connection in peers:
            connection.sendall(_START_MESSAGE)


def _connect_to_chief(address: tuple[str, int], deadline: float) -> None:
    while True:
        timeout = _get_remaining_seconds(deadline)
        with suppress(OSError), socket.create_connection(address, timeout) as connection:
            connection.sendall(_READY_MESSAGE)
            if connection.recv(len(_START_MESSAGE)) == _START_MESSAGE:
                return
        time.sleep(_RETRY_INTERVAL_SECONDS)  # the chief is not listening yet


def _get_remaining_seconds(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds
