import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rbm_tf import query
from rbm_tf.client.client import Client
from rbm_tf.client.queries import Pick
from rbm_tf.client.status import ServingError
from rbm_tf.errors import InputError


@pytest.fixture(params=["rest", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def client(addresses, protocol):
    with Client(addresses[protocol], protocol, timeout=60) as client:
        yield client


def test_recommendations_are_unpadded_and_keep_titles(client):
    assert client.recommend([(2, 3), "3", ("4", None), 6]) == [
        Pick("1", "Misérables, Les", 15.0, 0.5),
        Pick("5", "七人の侍", 3.0, 2.5),
    ]


def test_client_is_thread_safe(client):
    with ThreadPoolExecutor(8) as pool:
        scores = pool.map(lambda rating: client.recommend({2: rating})[0].score, range(64))
        assert list(scores) == [12 + rating for rating in range(64)]


def test_missing_signature_error_names_fix(client):
    with pytest.raises(ServingError, match="export --with_users"):
        client.recommend_for_user(1)
    with pytest.raises(ServingError, match="predicts no ratings"):
        client.predict_ratings([], [1])
    with pytest.raises(ServingError, match="export again"):
        client.recommend([], seen="only")


def test_float64_inputs_arrive_bit_exact(client):
    times = np.array([[1_700_000_001, 1_700_000_000.123456, np.nan], [0.1, -1e300, 2**53 - 1]])
    outputs = client.call("bits", {"times": times})
    assert outputs["bits"].tobytes() == times.tobytes()
    assert outputs["is_finite"].tolist() == [[True, True, False], [True, True, True]]


def test_graph_assertion_arrives_without_trace(client):
    with pytest.raises(ServingError) as caught:
        client.call("bounded", {"x": np.float32([1, 2, 3])})
    assert (str(caught.value), caught.value.code) == ("'x' has 3 rows. Send 2.", "INVALID_ARGUMENT")


def test_version_and_label_reach_server(addresses, protocol):
    with Client(addresses[protocol], protocol, version=1) as client:
        assert client.recommend([])[0].score == 12
    for selector, code in [({"version": 0}, "NOT_FOUND"), ({"label": "a/b"}, "INVALID_ARGUMENT")]:
        with Client(addresses[protocol], protocol, **selector) as client:
            with pytest.raises(ServingError) as caught:
                client.recommend([])
            assert caught.value.code == code


def test_closed_idle_connection_is_replaced(addresses):
    with Client(addresses["rest"]) as client:
        expected = client.recommend([])
        client._transport._idle_connections[0].sock.shutdown(socket.SHUT_RDWR)
        assert client.recommend([]) == expected


def test_wrong_port_error_mentions_protocol(addresses, protocol):
    other_address = addresses["rest" if protocol == "grpc" else "grpc"]
    with (
        Client(other_address, protocol) as client,
        pytest.raises(ServingError, match="and the protocol"),
    ):
        client.recommend([])


@pytest.mark.parametrize(
    ("is_listening", "expected_hint"), [(False, "rbm-tf serve"), (True, "timeout")]
)
def test_unreachable_or_unresponsive_server_is_reported(protocol, is_listening, expected_hint):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if is_listening:
            listener.listen()
        address, timeout = f"127.0.0.1:{listener.getsockname()[1]}", 0.1 if is_listening else 60
        client = Client(address, protocol, timeout=timeout)
        with client, pytest.raises(ServingError, match=expected_hint):
            client.recommend([])


@pytest.mark.parametrize(
    "settings",
    [
        {"address": "localhost"},
        {"address": "http://localhost:8501"},
        {"address": "localhost:99999"},
        {"address": "a..b:1"},
        {"protocol": "soap"},
        {"version": 1, "label": "stable"},
        {"version": -1},
        {"timeout": 0},
    ],
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(InputError):
        Client(**settings)


def test_query_prints_json_lines(addresses, protocol, capsys):
    flags = ["--protocol", protocol, "--address", addresses[protocol], "--history=1:4", "--k=1"]
    query.command.run(query.main, flags)
    assert json.loads(capsys.readouterr().out) == {
        "rank": 1,
        "item": "2",
        "title": '"Weird Al"',
        "score": 8.0,
        "predicted_rating": 1.0,
    }


def test_query_over_rest_imports_no_tensorflow(addresses):
    command = ["-X", "importtime", "-m", "rbm_tf.query", "--address", addresses["rest"]]
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert len(result.stdout.splitlines()) == 6
    assert "numpy" in result.stderr
    for package in ("tensorflow", "pyarrow", "duckdb"):
        assert package not in result.stderr
