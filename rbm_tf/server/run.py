"""The server's lifecycle: bind the ports, load a version, poll for new ones, and drain."""

import asyncio
import gc
import logging
import signal
import socket
from contextlib import suppress

import grpc
from aiohttp import web

from rbm_tf.errors import InputError
from rbm_tf.server.buffer_budget import BufferBudget
from rbm_tf.server.grpc_api import create_grpc_server
from rbm_tf.server.repository import Repository
from rbm_tf.server.rest_api import RestApi
from rbm_tf.server.work_queue import WorkQueue

POLL_INTERVAL_SECONDS = 1
DRAIN_TIMEOUT_SECONDS = 10

logger = logging.getLogger(__name__)


def run_server(
    repository: Repository, host: str, grpc_port: int, rest_port: int, read_timeout_seconds: float
) -> None:
    """Serves `repository` on `host`, `grpc_port` and `rest_port` until SIGTERM or SIGINT.

    `read_timeout_seconds` limits the time to receive a request.
    """
    gc.freeze()  # otherwise every collection blocks requests to traverse TensorFlow's objects
    with _bind_port(host, rest_port, "--rest_api_port") as rest_socket, asyncio.Runner() as runner:
        # gRPC does not report why a bind failed, and accepts a subset of a host's addresses.
        _bind_port(host, grpc_port, "--port").close()
        host, rest_port = rest_socket.getsockname()[:2]
        host = f"[{host}]" if ":" in host else host
        queue, budget = WorkQueue(), BufferBudget()
        api = RestApi(repository, queue, budget, read_timeout_seconds)
        server = runner.run(create_grpc_server(repository, queue, budget, read_timeout_seconds))
        grpc_port = server.add_insecure_port(f"{host}:{grpc_port}")
        version = _load_initial_version(repository)
        addresses = f"REST {host}:{rest_port}, gRPC {host}:{grpc_port}"
        ready_message = f"Serving {repository.name} version {version}: {addresses}"
        runner.run(_serve_until_signal(repository, api, rest_socket, server, ready_message))


def _bind_port(host: str, port: int, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise InputError(
            f"cannot listen on {host}:{port}: {cause}. Choose another {flag} or --host."
        ) from None


def _load_initial_version(repository: Repository) -> int:
    repository.refresh()
    errors = [
        f"version {number} does not load: {failure.message}"
        for number, failure in repository.failures.items()
    ]
    if repository.current is None:
        raise InputError(f"nothing to serve in {repository.base_path}; {'; '.join(errors)}")
    for error in errors:
        logger.warning("Skipped: %s", error)
    return repository.current.number


async def _serve_until_signal(
    repository: Repository,
    rest_api: RestApi,
    rest_socket: socket.socket,
    grpc_server: grpc.aio.Server,
    ready_message: str,
) -> None:
    stop_event = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    runner = rest_api.create_runner()
    await runner.setup()
    site = web.SockSite(runner, rest_socket)
    await site.start()
    await grpc_server.start()
    print(ready_message, flush=True)
    poller = asyncio.create_task(_poll_versions(repository))
    await stop_event.wait()
    poller.cancel()
    grpc_shutdown = asyncio.create_task(grpc_server.stop(DRAIN_TIMEOUT_SECONDS))
    await site.stop()
    with suppress(TimeoutError):
        await asyncio.wait_for(rest_api.drain_requests(), DRAIN_TIMEOUT_SECONDS)
    await runner.cleanup()
    await grpc_shutdown


async def _poll_versions(repository: Repository) -> None:
    while True:
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
        with suppress(OSError):  # a directory was deleted during the scan; the next poll retries
            await asyncio.to_thread(repository.refresh)
