"""Load-tests its own embedded server across version swaps, and prints a Markdown table.

Clients alternate between REST and gRPC, and follow every ninth request with a malformed one.
The most expensive requests come first. Fails if a valid request gets no response or a wrong one, if
the expensive ones add more memory than the cap, or if the server's memory grows.

Then it checks that stalled clients time out without starving others, that the requests of
disconnected clients are dropped, and that a version published under load is served in time.
"""

import itertools
import math
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import numpy as np
from absl.flags import DEFINE_float, DEFINE_integer, DEFINE_string, FlagValues

from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.client.client import Client
from rbm_tf.client.padding import Tensors, pad_histories, to_id_tensor, to_k_tensor
from rbm_tf.client.rest_transport import encode_request
from rbm_tf.client.status import ServingError
from rbm_tf.errors import RbmError
from rbm_tf.limits import MAX_K, MAX_ROWS
from rbm_tf.server.buffer_budget import MAX_BUFFERED_BYTES
from rbm_tf.server.process import ServerProcess, start_server
from rbm_tf.server.versions import find_versions, require_versions

HISTORIES = [{item: 1 + item % 5 for item in range(1, size)} for size in range(1, 101, 3)]
VALID_INPUTS = pad_histories([{1: 5}]) | {"k": to_k_tensor(10)}
MALFORMED_REQUESTS = [
    ("no_such_signature", VALID_INPUTS),
    ("recommend", {"k": VALID_INPUTS["k"]}),
    ("recommend", VALID_INPUTS | {"k": np.array(["ten"], object)}),
    ("recommend", VALID_INPUTS | {"items": VALID_INPUTS["items"][0]}),
]
MANY_ROWS = pad_histories([{1: 5}] * MAX_ROWS) | {"k": to_k_tensor(10, MAX_ROWS)}
LONG_ROWS = pad_histories([dict.fromkeys(range(2, 1_002), 5)] * 64) | {"k": to_k_tensor(5, 64)}
# The flag says whether the server may reject the request, as it does unless the catalog is small.
EXPENSIVE_REQUESTS = [
    ("recommend", MANY_ROWS, False),
    ("recommend", MANY_ROWS | {"k": np.append(MANY_ROWS["k"][1:], to_k_tensor(MAX_K))}, True),
    ("explain", LONG_ROWS | {"item": to_id_tensor(1).repeat(64)}, False),
]
REQUEST_TIMEOUT_SECONDS = 600
MEMORY_POLL_SECONDS = 0.02
MAX_ROUND_COUNT = 30  # of a version's requests, while waiting for the server to load it
COLLECTION_SECONDS = 3  # the server frees the previous version at its next poll

PREDICT_METHOD = "/tensorflow.serving.PredictionService/Predict"
READ_TIMEOUT_SECONDS = 10
CLOSE_TIMEOUT_SECONDS = 3 * READ_TIMEOUT_SECONDS  # the read timeout, the lingering close, a margin
STALLED_CONNECTION_COUNT, STALLED_BODY_COUNT, STALLED_CALL_COUNT = 200, 20, 70
STALLED_BODY_BYTES = 30_000_000
MAX_STALLED_MEGABYTES = 1.5 * MAX_BUFFERED_BYTES / 2**20  # with the allocator's overhead
DISCONNECT_COUNT = 30
MAX_DISCONNECT_DELAY = 4  # in durations of one abandoned request
SWAP_CLIENT_COUNT = 64

command = Command("soak", __doc__)
command.define_flag(
    DEFINE_string, "export_dir", "artifacts/export", "Versions with item ids 1, 2, ..."
)
command.define_flag(DEFINE_integer, "requests", 10_000, "The minimum number of valid requests.")
command.define_flag(DEFINE_integer, "clients", 16, "Concurrent clients.", lower_bound=1)
command.define_flag(
    DEFINE_integer, "swaps", 3, "New versions to publish under load.", lower_bound=1
)
command.define_flag(DEFINE_float, "growth", 0.05, "Memory growth to tolerate after the first swap.")
command.define_flag(DEFINE_integer, "cap", 1_000, "Megabytes that the expensive requests may add.")
command.define_flag(
    DEFINE_float, "swap_timeout_seconds", 60, "The time limit for a swap under load."
)


def create_request_sender(clients: list[Client]) -> Callable[[int], list[str]]:
    """Returns a function that sends the nth request through `clients`, and names the outcomes."""

    def recommend_items(client: Client, case: int) -> list[str]:
        return [result.item for result in client.recommend(HISTORIES[case])]

    expected = [recommend_items(clients[0], case) for case in range(len(HISTORIES))]

    def send_request(index: int) -> list[str]:
        client, case = clients[index % 2], index // 2 % len(HISTORIES)
        try:
            is_correct = recommend_items(client, case) == expected[case]
        except ServingError:
            is_correct = False
        outcomes = ["succeeded" if is_correct else "failed"]
        if index % 9 == 0:
            try:
                client.call(*MALFORMED_REQUESTS[index // 18 % len(MALFORMED_REQUESTS)])
                outcomes.append("failed")
            except ServingError as error:
                is_rejected = error.code in ("INVALID_ARGUMENT", "FAILED_PRECONDITION")
                outcomes.append("rejected" if is_rejected else "failed")
        return outcomes

    return send_request


def publish_version(source: Path, base_path: Path, version: int) -> None:
    """Copies `source` into `base_path` atomically, as `version`."""
    shutil.copytree(source, base_path / "incoming").rename(base_path / str(version))


def is_serving(server: ServerProcess, version: int) -> bool:
    """Returns whether `server` responds for `version`."""
    with Client(server.addresses["rest"], version=version) as client:
        try:
            client.recommend([])
        except ServingError:
            return False
    return True


def get_resident_megabytes(server: ServerProcess) -> float:
    """Returns the resident set size of `server`."""
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server.process.pid)])) / 1024


def send_expensive_requests(server: ServerProcess) -> None:
    """Sends `EXPENSIVE_REQUESTS` to `server`."""
    with Client(server.addresses["rest"], timeout=REQUEST_TIMEOUT_SECONDS) as client:
        for signature, inputs, may_reject in EXPENSIVE_REQUESTS:
            try:
                client.call(signature, inputs)
            except ServingError as error:
                if not (may_reject and error.is_too_large):
                    raise


def check_expensive_requests(server: ServerProcess, max_megabytes: int) -> None:
    """Kills `server` and fails if the expensive requests add over `max_megabytes`."""
    initial_megabytes, added_megabytes = get_resident_megabytes(server), 0.0
    with ThreadPoolExecutor(1) as pool:
        future, is_done = pool.submit(send_expensive_requests, server), False
        while not is_done:
            is_done = bool(wait([future], MEMORY_POLL_SECONDS).done)
            added_megabytes = max(
                added_megabytes, get_resident_megabytes(server) - initial_megabytes
            )
            if added_megabytes > max_megabytes:
                server.process.kill()
                raise RbmError(f"the expensive requests added over {max_megabytes:,} MB.")
        future.result()
    print(f"The expensive requests added {added_megabytes:,.0f} MB.\n")


def check_version_swaps(
    server: ServerProcess,
    source: Path,
    base_path: Path,
    *,
    request_count: int,
    client_count: int,
    swap_count: int,
    max_growth: float,
) -> None:
    """Publishes `source` in `base_path` `swap_count` times while `server` is under load.

    `client_count` threads send at least `request_count` requests. Fails if one fails, or if the
    memory grows by more than the fraction `max_growth`.
    """
    clients = [Client(address, protocol) for protocol, address in server.addresses.items()]
    send_request = create_request_sender(clients)
    request_indices = range(math.ceil(request_count / (swap_count + 1)))
    megabytes, failure_count = [], 0
    print("| Version | Succeeded | Malformed, rejected | Failed | Server memory (MB) |")
    print("|---:|---:|---:|---:|---:|")
    with ThreadPoolExecutor(client_count) as pool:
        for version in range(1, swap_count + 2):
            if version > 1:
                publish_version(source, base_path, version)
            counts: Counter[str] = Counter()
            for _ in range(MAX_ROUND_COUNT):
                counts.update(
                    itertools.chain.from_iterable(pool.map(send_request, request_indices))
                )
                if is_serving(server, version):
                    break
            else:
                raise RbmError(f"version {version} was never served.")
            if version > 1:
                time.sleep(COLLECTION_SECONDS)
            megabytes.append(get_resident_megabytes(server))
            failure_count += counts["failed"]
            cells = " | ".join(f"{counts[name]:,}" for name in ("succeeded", "rejected", "failed"))
            print(f"| {version} | {cells} | {megabytes[-1]:,.0f} |", flush=True)
    if failure_count:
        raise RbmError(f"{failure_count:,} requests failed.")
    # The baseline follows the first swap, when the heap has already held two versions at once.
    if megabytes[-1] > megabytes[1] * (1 + max_growth):
        raise RbmError(f"memory grew from {megabytes[1]:,.0f} to {megabytes[-1]:,.0f} MB.")


def open_connection(address: str, data: bytes = b"") -> socket.socket:
    """Connects to `address` and sends `data`."""
    host, _, port = address.rpartition(":")
    connection = socket.create_connection((host, int(port)), CLOSE_TIMEOUT_SECONDS)
    with suppress(ConnectionError):  # the server may reject a body before its end
        connection.sendall(data)
    return connection


def read_until_closed(connection: socket.socket) -> bytes:
    """Returns what the server sent. Raises `TimeoutError` if it leaves `connection` open."""
    data = b""
    with suppress(ConnectionError):
        while chunk := connection.recv(2**16):
            data += chunk
    return data


def build_post(body: bytes, missing_byte_count: int = 0) -> bytes:
    """Returns a REST predict request that declares `missing_byte_count` more bytes than `body`."""
    head = "POST /v1/models/rbm:predict HTTP/1.1\r\nHost: localhost\r\n"
    return f"{head}Content-Length: {len(body) + missing_byte_count}\r\n\r\n".encode() + body


def open_channel(address: str) -> grpc.Channel:
    """Connects to `address` without a proxy."""
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def start_stalled_calls(stack: ExitStack, address: str, call_count: int) -> list[grpc.Future]:
    """Starts `call_count` calls to `address` that send no message until `stack` closes."""
    predict = stack.enter_context(open_channel(address)).stream_unary(PREDICT_METHOD)
    release = threading.Event()
    stack.callback(release.set)
    return [predict.future(iter(release.wait, True)) for _ in range(call_count)]


def measure_latency(address: str, protocol: str, inputs: Tensors = VALID_INPUTS) -> float:
    """Returns the seconds that `inputs` take on a new `protocol` connection to `address`."""
    with Client(address, protocol, timeout=REQUEST_TIMEOUT_SECONDS) as client:
        start_time = time.monotonic()
        client.call("recommend", inputs)
        return time.monotonic() - start_time


def check_stalled_clients(server: ServerProcess) -> None:
    """Fails if stalled clients of `server` stay connected, use too much memory or block others."""
    rest_address, grpc_address = server.addresses["rest"], server.addresses["grpc"]
    stalls = [(rest_address, b""), (rest_address, b"POST /v1/"), (grpc_address, b"")]
    stalls = list(itertools.islice(itertools.cycle(stalls), STALLED_CONNECTION_COUNT))
    stalls += [(rest_address, build_post(bytes(STALLED_BODY_BYTES), 1))] * STALLED_BODY_COUNT
    initial_megabytes, start_time = get_resident_megabytes(server), time.monotonic()
    with ExitStack() as stack:
        connections = [stack.enter_context(open_connection(*stall)) for stall in stalls]
        calls = start_stalled_calls(stack, grpc_address, STALLED_CALL_COUNT)
        latency = max(measure_latency(address, name) for name, address in server.addresses.items())
        added_megabytes = get_resident_megabytes(server) - initial_megabytes
        try:
            for connection in connections:
                read_until_closed(connection)
            for call in calls:
                call.exception(CLOSE_TIMEOUT_SECONDS)
        except TimeoutError, grpc.FutureTimeoutError:
            raise RbmError(f"a stalled client was open after {CLOSE_TIMEOUT_SECONDS} s.") from None
    print(
        f"{len(connections)} stalled connections and {len(calls)} stalled calls added"
        f" {added_megabytes:,.0f} MB and ended within {time.monotonic() - start_time:.0f} s."
        f" Another client waited {latency:.2f} s."
    )
    if added_megabytes > MAX_STALLED_MEGABYTES:
        raise RbmError(f"stalled clients added over {MAX_STALLED_MEGABYTES:,.0f} MB.")
    if latency > READ_TIMEOUT_SECONDS / 2:
        raise RbmError(f"stalled clients delayed a request by {latency:.1f} s.")


def abandon_requests(address: str, protocol: str, inputs: Tensors, wait_seconds: float) -> None:
    """Sends `inputs` to `address` over `protocol`, and disconnects after `wait_seconds`."""
    from rbm_tf.client.tensors import build_predict_request  # imports TensorFlow

    with ExitStack() as stack:
        if protocol == "rest":
            request = build_post(encode_request("recommend", inputs))
            for _ in range(DISCONNECT_COUNT):
                stack.enter_context(open_connection(address, request))
        else:
            message = build_predict_request("recommend", inputs, name="rbm").SerializeToString()
            predict = stack.enter_context(open_channel(address)).unary_unary(PREDICT_METHOD)
            for _ in range(DISCONNECT_COUNT):
                stack.callback(predict.future(message).cancel)
        time.sleep(wait_seconds)


def check_disconnected_clients(server: ServerProcess) -> None:
    """Fails if `server` runs the queued requests of clients that have disconnected."""
    for protocol, address in server.addresses.items():
        request_seconds = measure_latency(address, protocol, MANY_ROWS)
        abandon_requests(address, protocol, MANY_ROWS, request_seconds)
        latency = measure_latency(address, protocol)
        print(
            f"After {DISCONNECT_COUNT} {protocol} clients abandoned requests of"
            f" {request_seconds:.2f} s, the next waited {latency:.2f} s."
        )
        if latency > MAX_DISCONNECT_DELAY * request_seconds:
            raise RbmError(f"abandoned {protocol} requests delayed the next by {latency:.1f} s.")


def check_swap_under_load(
    server: ServerProcess, source: Path, base_path: Path, timeout_seconds: float
) -> None:
    """Publishes `source` in `base_path` while `server` is under load.

    Fails if a request fails, or if the new version is not served within `timeout_seconds`.
    """
    version, stop = max(find_versions(base_path)) + 1, threading.Event()

    def send_until_stopped(protocol: str) -> int:
        response_count = 0
        with Client(server.addresses[protocol], protocol, timeout=timeout_seconds) as client:
            while not stop.is_set():
                client.call("recommend", VALID_INPUTS)
                response_count += 1
        return response_count

    protocols = itertools.islice(itertools.cycle(server.addresses), SWAP_CLIENT_COUNT)
    with ThreadPoolExecutor(SWAP_CLIENT_COUNT) as pool:
        response_counts = pool.map(send_until_stopped, protocols)
        try:
            publish_version(source, base_path, version)
            start_time = time.monotonic()
            while not is_serving(server, version):
                if time.monotonic() - start_time > timeout_seconds:
                    raise RbmError(f"version {version} was not served in {timeout_seconds:g} s.")
                time.sleep(0.2)
            swap_seconds = time.monotonic() - start_time
        finally:
            stop.set()
    print(
        f"Under {sum(response_counts):,} requests from {SWAP_CLIENT_COUNT} clients,"
        f" version {version} was served after {swap_seconds:.0f} s."
    )


def main(flags: FlagValues) -> None:
    """Runs all checks with the parsed `flags`."""
    require_versions(Path(flags.export_dir))
    source = next(iter(find_versions(Path(flags.export_dir)).values()))
    import_tensorflow_quietly()
    with tempfile.TemporaryDirectory() as directory:
        base_path = Path(directory)
        publish_version(source, base_path, 1)
        with start_server(base_path, f"--read_timeout_seconds={READ_TIMEOUT_SECONDS}") as server:
            check_expensive_requests(server, flags.cap)
            check_version_swaps(
                server,
                source,
                base_path,
                request_count=flags.requests,
                client_count=flags.clients,
                swap_count=flags.swaps,
                max_growth=flags.growth,
            )
            print()
            check_stalled_clients(server)
            check_disconnected_clients(server)
            check_swap_under_load(server, source, base_path, flags.swap_timeout_seconds)


if __name__ == "__main__":
    command.run(main)
