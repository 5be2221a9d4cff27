"""Measures the embedded server's latency and throughput, and prints a Markdown table.

A request is `recommend` with a history of 100 items and k = 10, through the Python client.
The clients are threads of one process on the server's machine, and the times include their work.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
from absl.flags import DEFINE_integer, DEFINE_multi_integer, DEFINE_string, FlagValues

from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.client.client import Client
from rbm_tf.server.process import start_server

HISTORY = {str(item): 1 + item % 5 for item in range(1, 101)}
PROTOCOLS = {"rest": "REST", "grpc": "gRPC"}
ROUND_COUNT = 5
WARM_UP_REQUEST_COUNT = 20

command = Command("bench_serving", __doc__)
command.define_flag(
    DEFINE_string, "export_dir", "artifacts/export", "Versions with item ids 1, 2, ..."
)
command.define_flag(
    DEFINE_string, "against", None, "Another export, to compare single requests with."
)
command.define_flag(DEFINE_integer, "requests", 2_000, "Requests per table row.", lower_bound=1)
command.define_flag(DEFINE_multi_integer, "clients", [1, 8], "Concurrent clients; may be repeated.")


def measure_latency(
    client: Client, client_count: int, request_count: int
) -> tuple[float, float, float]:
    """Sends `request_count` requests through `client` from `client_count` threads.

    Returns the median and the 99th percentile in milliseconds, and the requests per second.
    """

    def time_request(_: int) -> float:
        start_time = time.perf_counter()
        client.recommend(HISTORY, 10)
        return time.perf_counter() - start_time

    with ThreadPoolExecutor(client_count) as pool:
        list(pool.map(time_request, range(WARM_UP_REQUEST_COUNT)))  # opens the connections
        start_time = time.perf_counter()
        latencies = list(pool.map(time_request, range(request_count)))
        elapsed_seconds = time.perf_counter() - start_time
    median, p99 = np.percentile(latencies, [50, 99]) * 1e3
    return median, p99, request_count / elapsed_seconds


def compare_exports(export_dirs: list[str], request_count: int) -> None:
    """Interleaves `request_count` requests to two `export_dirs`, so machine noise affects both."""
    requests_per_round = request_count // ROUND_COUNT + 1
    with ExitStack() as stack:
        servers = [stack.enter_context(start_server(directory)) for directory in export_dirs]
        clients = [stack.enter_context(Client(server.addresses["rest"])) for server in servers]
        medians = [
            [measure_latency(client, 1, requests_per_round)[0] for client in clients]
            for _ in range(ROUND_COUNT)
        ]
    latency, baseline_latency = np.median(medians, axis=0)
    print("| REST p50 (ms) | Baseline p50 (ms) | Ratio |\n|---:|---:|---:|")
    print(f"| {latency:.2f} | {baseline_latency:.2f} | {latency / baseline_latency:.2f} |")


def main(flags: FlagValues) -> None:
    """Runs the benchmark with the parsed `flags`."""
    import_tensorflow_quietly()
    if flags.against:
        compare_exports([flags.export_dir, flags.against], flags.requests)
        return
    with start_server(flags.export_dir) as server:
        print("| Protocol | Clients | p50 (ms) | p99 (ms) | Requests per second |")
        print("|---|---:|---:|---:|---:|")
        for protocol, name in PROTOCOLS.items():
            with Client(server.addresses[protocol], protocol) as client:
                for client_count in flags.clients:
                    median, p99, rate = measure_latency(client, client_count, flags.requests)
                    print(f"| {name} | {client_count} | {median:.2f} | {p99:.2f} | {rate:,.0f} |")


if __name__ == "__main__":
    command.run(main)
