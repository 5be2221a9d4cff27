"""Stalled, disconnected and excess clients, against both APIs with a stub model."""

import asyncio
import json
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from aiohttp import web
from grpc_reflection.v1alpha import reflection

from rbm_tf.client.client import Client
from rbm_tf.client.status import ServingError
from rbm_tf.client.tensors import build_predict_request
from rbm_tf.server import run
from rbm_tf.server.buffer_budget import BufferBudget
from rbm_tf.server.grpc_api import create_grpc_server
from rbm_tf.server.grpc_reader import MAX_CONCURRENT_READS, MessageReader
from rbm_tf.server.repository import LoadedVersion, Repository
from rbm_tf.server.rest_api import RestApi
from rbm_tf.server.work_queue import WorkQueue
from scripts.soak import (
    PREDICT_METHOD,
    build_post,
    open_channel,
    open_connection,
    read_until_closed,
    start_stalled_calls,
)

TEST_TIMEOUT_SECONDS = 30
SHORT_TIMEOUT_SECONDS = 0.2
WORKER_COUNT = 2
BUDGET_BYTES = 100_000

both_protocols = pytest.mark.parametrize("protocol", ["rest", "grpc"])


class StubModel:
    """Records the first value of every request, and blocks until `gate` is set."""

    def __init__(self):
        self.started_values, self.gate = [], threading.Event()

    def get_signature(self, name):
        return SimpleNamespace(dtypes={"x": np.dtype(np.float32)}, output_names=["x", "y"])

    def run(self, signature, inputs):
        self.started_values.append(inputs["x"].flat[0])
        assert self.gate.wait(TEST_TIMEOUT_SECONDS)
        return {"x": inputs["x"], "y": inputs["x"]}


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_server(stack, tmp_path):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    stack.callback(loop.close)
    stack.callback(thread.join)
    stack.callback(loop.call_soon_threadsafe, loop.stop)

    def run_coroutine(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(TEST_TIMEOUT_SECONDS)

    async def start(read_timeout_seconds=600, max_pending_count=100):
        model, repository = StubModel(), Repository("rbm", tmp_path)
        repository.current = LoadedVersion(1, frozenset(), model)
        queue, budget = WorkQueue(WORKER_COUNT, max_pending_count), BufferBudget(BUDGET_BYTES)
        runner = RestApi(repository, queue, budget, read_timeout_seconds).create_runner()
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        server = await create_grpc_server(repository, queue, budget, read_timeout_seconds)
        ports = {"rest": runner.addresses[0][1], "grpc": server.add_insecure_port("127.0.0.1:0")}
        await server.start()
        stack.callback(lambda: run_coroutine(runner.cleanup()))
        stack.callback(lambda: run_coroutine(server.stop(None)))
        stack.callback(model.gate.set)
        return SimpleNamespace(
            addresses={protocol: f"127.0.0.1:{port}" for protocol, port in ports.items()},
            model=model,
            repository=repository,
            queue=queue,
            budget=budget,
            loop=loop,
        )

    return lambda **options: run_coroutine(start(**options))


def wait_until(predicate):
    deadline = time.monotonic() + TEST_TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def call_predict(server, protocol, value):
    with Client(server.addresses[protocol], protocol, timeout=TEST_TIMEOUT_SECONDS) as client:
        return client.call("", {"x": np.float32([value])})["y"].flat[0]


def start_requests(stack, server, protocol, request_count):
    """Sends requests with the value 1, whose clients disconnect when `stack` closes."""
    address = server.addresses[protocol]
    if protocol == "rest":
        for _ in range(request_count):
            stack.enter_context(open_connection(address, build_post(b'{"inputs": [1]}')))
    else:
        message = build_predict_request("", {"x": np.float32([1])}, name="rbm").SerializeToString()
        predict = stack.enter_context(open_channel(address)).unary_unary(PREDICT_METHOD)
        for _ in range(request_count):
            stack.callback(predict.future(message).cancel)
    wait_until(lambda: server.queue.pending_count == request_count)
    wait_until(lambda: len(server.model.started_values) >= min(request_count, WORKER_COUNT))


STALLS = {
    "rest, no data": ("rest", b"", b""),
    "rest, incomplete headers": ("rest", b"POST /v1/models", b""),
    "rest, incomplete body": ("rest", build_post(b"{", 1), b"HTTP/1.1 504"),
    "rest, idle": ("rest", b"GET /v1/models/rbm HTTP/1.1\r\nHost: a\r\n\r\n", b"HTTP/1.1 200"),
    "grpc, no data": ("grpc", b"", b""),
}


@pytest.mark.parametrize(("protocol", "data", "expected_prefix"), STALLS.values(), ids=STALLS)
def test_stalled_connection_is_closed(start_server, protocol, data, expected_prefix):
    server = start_server(read_timeout_seconds=SHORT_TIMEOUT_SECONDS)
    with open_connection(server.addresses[protocol], data) as connection:
        assert read_until_closed(connection).startswith(expected_prefix)
    assert server.budget.byte_count == 0


def test_idle_grpc_channel_is_disconnected(start_server, stack):
    server, states = start_server(read_timeout_seconds=SHORT_TIMEOUT_SECONDS), []
    channel = stack.enter_context(open_channel(server.addresses["grpc"]))
    channel.subscribe(states.append, try_to_connect=True)
    stack.callback(channel.unsubscribe, states.append)
    wait_until(lambda: grpc.ChannelConnectivity.IDLE in states[1:])


@pytest.mark.parametrize(
    "method", [PREDICT_METHOD, f"/{reflection.SERVICE_NAME}/ServerReflectionInfo"]
)
def test_grpc_call_without_message_times_out(start_server, stack, method):
    server, release = start_server(read_timeout_seconds=SHORT_TIMEOUT_SECONDS), threading.Event()
    channel = stack.enter_context(open_channel(server.addresses["grpc"]))
    stack.callback(release.set)
    call = channel.stream_stream(method)(iter(release.wait, True), timeout=TEST_TIMEOUT_SECONDS)
    assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert "no complete message" in call.details()


@both_protocols
def test_read_timeout_does_not_limit_prediction(start_server, protocol):
    server = start_server(read_timeout_seconds=SHORT_TIMEOUT_SECONDS)
    threading.Timer(3 * SHORT_TIMEOUT_SECONDS, server.model.gate.set).start()
    assert call_predict(server, protocol, 7) == 7


@both_protocols
def test_stalled_body_is_evicted_for_new_request(start_server, protocol):
    server = start_server()
    server.model.gate.set()
    with open_connection(server.addresses["rest"], build_post(bytes(BUDGET_BYTES), 1)) as stalled:
        wait_until(lambda: server.budget.byte_count == BUDGET_BYTES)
        assert call_predict(server, protocol, 7) == 7
        assert stalled.recv(100).startswith(b"HTTP/1.1 503")
    wait_until(lambda: server.budget.byte_count == 0)


@both_protocols
def test_queued_requests_count_against_budget(start_server, stack, protocol):
    server = start_server()
    body = json.dumps({"inputs": [1]}).ljust(BUDGET_BYTES).encode()
    stack.enter_context(open_connection(server.addresses["rest"], build_post(body)))
    wait_until(lambda: server.model.started_values)
    with pytest.raises(ServingError, match="overloaded") as caught:
        call_predict(server, protocol, 7)
    assert caught.value.code == "UNAVAILABLE"


def test_stalled_grpc_calls_are_evicted_for_new_calls(start_server, stack):
    server = start_server()
    server.model.gate.set()
    calls = start_stalled_calls(stack, server.addresses["grpc"], MAX_CONCURRENT_READS + 1)
    wait_until(lambda: any(call.done() for call in calls))
    assert [call.code() for call in calls if call.done()] == [grpc.StatusCode.UNAVAILABLE]
    start_stalled_calls(stack, server.addresses["grpc"], 70)
    assert call_predict(server, "grpc", 7) == 7


def test_newest_waiter_gets_read_slot_and_cancelled_waiters_leak_none():
    async def collect_read_order():
        reader, gate, read_order = MessageReader(600, slot_count=1), asyncio.Event(), []

        async def read_index(index):
            async def read():
                read_order.append(index)
                await gate.wait()

            await reader.read_message(read)

        tasks = [asyncio.create_task(read_index(index)) for index in range(5)]
        await asyncio.sleep(0)
        assert read_order == [0]
        gate.set()
        tasks[4].cancel()
        await asyncio.sleep(0)
        tasks[3].cancel()  # after it was granted the slot
        await asyncio.wait(tasks, timeout=TEST_TIMEOUT_SECONDS)
        return read_order

    assert asyncio.run(collect_read_order()) == [0, 2, 1]


@both_protocols
def test_queued_requests_of_disconnected_clients_never_run(start_server, protocol):
    server = start_server()
    with ExitStack() as clients:
        start_requests(clients, server, protocol, 30)
    wait_until(lambda: server.queue.pending_count == server.budget.byte_count == 0)
    server.model.gate.set()
    assert call_predict(server, protocol, 7) == 7
    assert server.model.started_values == [1] * WORKER_COUNT + [7]


@both_protocols
def test_full_queue_returns_unavailable(start_server, stack, protocol):
    server = start_server(max_pending_count=3)
    start_requests(stack, server, protocol, 3)
    with pytest.raises(ServingError, match="overloaded") as caught:
        call_predict(server, protocol, 7)
    assert caught.value.code == "UNAVAILABLE"
    server.model.gate.set()
    wait_until(lambda: server.queue.pending_count == 0)
    assert call_predict(server, protocol, 7) == 7


@both_protocols
def test_version_loader_competes_with_workers_only(start_server, stack, protocol, monkeypatch):
    server, refreshed = start_server(), threading.Event()
    monkeypatch.setattr(run, "POLL_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(server.repository, "refresh", refreshed.set)
    start_requests(stack, server, protocol, 64)
    poller = asyncio.run_coroutine_threadsafe(run._poll_versions(server.repository), server.loop)
    stack.callback(poller.cancel)
    assert refreshed.wait(TEST_TIMEOUT_SECONDS)
    assert len(server.model.started_values) == WORKER_COUNT


@pytest.mark.parametrize(
    ("messages", "expected_code"),
    [([], grpc.StatusCode.INVALID_ARGUMENT), ([b"\xff"], grpc.StatusCode.INTERNAL)],
)
def test_missing_or_corrupt_grpc_message_is_rejected(start_server, messages, expected_code):
    with open_channel(start_server().addresses["grpc"]) as channel:
        assert channel.stream_unary(PREDICT_METHOD).future(iter(messages)).code() == expected_code
