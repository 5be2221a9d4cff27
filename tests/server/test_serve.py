import gzip
import json
import socket
import time
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pytest

from rbm_tf import serve
from rbm_tf.client.client import Client
from rbm_tf.client.status import ServingError
from rbm_tf.server.process import start_server
from rbm_tf.server.repository import MAX_REQUEST_BYTES
from scripts.bench_serving import measure_latency
from scripts.soak import check_version_swaps

PREDICT_PATH = "/v1/models/rbm:predict"


def get_startup_error(base_path, *flags):
    flags = [f"--model_base_path={base_path}", "--port=0", "--rest_api_port=0", *flags]
    with pytest.raises(SystemExit) as caught:
        serve.command.run(serve.main, flags)
    return caught.value.code


def test_base_path_without_valid_version_is_reported(toy_versions, tmp_path):
    assert "Run rbm-tf export" in get_startup_error(tmp_path / "absent")
    assert "--model_base_path gs://bucket/export is a URL" in get_startup_error(
        "gs://bucket/export"
    )
    assert "Pass its parent" in get_startup_error(toy_versions[12])
    (tmp_path / "1").mkdir()
    assert "has no saved_model.pb. Export the model again." in get_startup_error(tmp_path)


@pytest.mark.parametrize("flag", ["--port", "--rest_api_port"])
@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_port_in_use_is_reported(embedded_server, toy_versions, flag, protocol):
    address = embedded_server.addresses[protocol]
    assert get_startup_error(
        toy_versions[12].parent, f"{flag}={address.removeprefix('127.0.0.1:')}"
    ) == (
        f"error: cannot listen on {address}: Address already in use."
        f" Choose another {flag} or --host."
    )


@pytest.mark.parametrize("is_compressed", [False, True])
def test_oversized_body_is_rejected(embedded_server, is_compressed):
    body, headers = b"", {"Content-Length": MAX_REQUEST_BYTES + 1}  # rejected before it is sent
    if is_compressed:
        body, headers = gzip.compress(bytes(MAX_REQUEST_BYTES + 1), 1), {"Content-Encoding": "gzip"}
    with closing(HTTPConnection(embedded_server.addresses["rest"], timeout=60)) as connection:
        connection.request("POST", PREDICT_PATH, body, headers)
        response = connection.getresponse()
        assert response.status == 413
        assert json.load(response) == {"error": "the body is over 32 MiB. Send less."}


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_client_reports_oversized_request(embedded_server, protocol):
    client = Client(embedded_server.addresses[protocol], protocol, timeout=60)
    with client, pytest.raises(ServingError, match=r"over 32 MiB|larger than max"):
        client.call("echo", {"text": np.array(["x" * MAX_REQUEST_BYTES], object)})


def test_benchmark_runs(embedded_server):
    with Client(embedded_server.addresses["rest"], timeout=60) as client:
        median, p99, _ = measure_latency(client, client_count=2, request_count=20)
    assert 0 < median <= p99


def test_no_request_fails_across_swap_or_sigterm(toy_versions, publish_version, tmp_path, capsys):
    publish_version(1)
    with start_server(tmp_path) as server:
        check_version_swaps(
            server,
            toy_versions[12],
            tmp_path,
            request_count=400,
            client_count=16,
            swap_count=1,
            max_growth=0,
        )
        assert send_across_sigterm(server) == {"outputs": [24.0]}
        assert server.process.wait(60) == 0
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [(row[0], row[3]) for row in rows] == [("1", "0"), ("2", "0")]


def send_across_sigterm(server):
    body = json.dumps({"signature_name": "scale", "inputs": [2]}).encode()
    with closing(HTTPConnection(server.addresses["rest"], timeout=60)) as connection:
        connection.request("POST", PREDICT_PATH, body[:5], {"Content-Length": len(body)})
        with Client(server.addresses["rest"]) as client:
            client.recommend([])  # by now the server has seen the first request too
        server.process.terminate()
        wait_until_closed(connection.port)
        connection.send(body[5:])
        return json.load(connection.getresponse())


def wait_until_closed(port):
    for _ in range(1_000):
        try:
            socket.create_connection(("127.0.0.1", port)).close()
        except ConnectionError:
            return
        time.sleep(0.02)
    pytest.fail("the server still accepts connections")
