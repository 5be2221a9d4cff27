"""Conformance with TF Serving over REST: status codes and structure, not messages."""

import gzip
import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

MODEL_PATH = "/v1/models/rbm"
ROW = {"items": ["1", "3"], "ratings": [5, 1], "length": 2, "k": 2}
EMPTY_ROW = {"items": ["", ""], "ratings": [0, 0], "length": 0, "k": 2}
COLUMNS = {name: [ROW[name], EMPTY_ROW[name]] for name in ROW}
EXPECTED_ROWS = [
    {
        "items": ["2", "4"],
        "titles": ['"Weird Al"', "=1+1"],
        "scores": [9.0, 4.5],
        "predicted_ratings": [1.0, 2.0],
        "count": 2,
    },
    {
        "items": ["1", "2"],
        "titles": ["Misérables, Les", '"Weird Al"'],
        "scores": [12.0, 6.0],
        "predicted_ratings": [0.5, 1.0],
        "count": 2,
    },
]
AVAILABLE = {
    "version": "1",
    "state": "AVAILABLE",
    "status": {"error_code": "OK", "error_message": ""},
}


def build_body(**overrides):
    return {"instances": [ROW | overrides]}


@pytest.fixture
def send_request(addresses):
    def send_request(body=None, path=f"{MODEL_PATH}:predict", **headers):
        if isinstance(body, dict):
            body = json.dumps(body).encode()
        with closing(HTTPConnection(addresses["rest"], timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            content = response.read()
        is_json = "json" in response.getheader("Content-Type", "")
        return response.status, json.loads(content) if is_json and content else None

    return send_request


@pytest.mark.parametrize("model", [MODEL_PATH, f"{MODEL_PATH}/versions/1", "/v1/models/%72bm"])
def test_row_request_gets_row_response(send_request, model):
    response = send_request({"instances": [ROW, EMPTY_ROW]}, f"{model}:predict")
    assert response == (200, {"predictions": EXPECTED_ROWS})


def test_columnar_request_gets_columnar_response(send_request):
    outputs = {name: [row[name] for row in EXPECTED_ROWS] for name in EXPECTED_ROWS[0]}
    assert send_request({"inputs": COLUMNS | {"extra": 1}}) == (200, {"outputs": outputs})


@pytest.mark.parametrize(
    ("signature", "body", "expected"),
    [
        ("scale", {"instances": [1, 2]}, {"predictions": [12.0, 24.0]}),
        ("scale", {"inputs": [1, 2]}, {"outputs": [12.0, 24.0]}),
        ("scale", {"inputs": {"x": [1e39]}}, {"outputs": [float("inf")]}),
        ("total", {"inputs": [0.1, 0]}, {"outputs": {"x": [0.1, 0.0], "total": 0.1}}),
        ("shift", {"inputs": {"x": [1], "step": 2}}, {"outputs": [3.0]}),
        (
            "echo",
            {"instances": [{"b64": "/w=="}]},
            {"predictions": [{"text_bytes": {"b64": "/w=="}, "size": 1}]},
        ),
    ],
)
def test_unnamed_values_scalars_and_bytes_are_supported(send_request, signature, body, expected):
    assert send_request(body | {"signature_name": signature}) == (200, expected)


@pytest.mark.parametrize(
    ("body", "scores"),
    [
        (build_body(ratings=[float("nan"), 4.0]), [8.0, 4.0]),
        (build_body(items=[{"b64": "MQ=="}, "3"]), [9.0, 4.5]),
        (build_body(items=[], ratings=[], length=0), [12.0, 6.0]),
        (build_body() | {"signature_name": "", "unknown": 1}, [9.0, 4.5]),
        (json.dumps(build_body()).encode() + b" and more", [9.0, 4.5]),
    ],
)
def test_lenient_inputs_are_accepted(send_request, body, scores):
    assert send_request(body)[1]["predictions"][0]["scores"] == scores


INVALID_BODIES = {
    "unknown signature": build_body() | {"signature_name": "unknown"},
    "numeric signature": build_body() | {"signature_name": 1},
    "empty body": b"",
    "truncated JSON": b'{"instances": [',
    "no object": b"[1]",
    "both formats": build_body() | {"inputs": COLUMNS},
    "neither format": {},
    "no rows": {"instances": []},
    "bare values for several inputs": {"instances": [1, 2]},
    "missing in a row": {"instances": [{"k": 1}]},
    "missing despite a default": {"signature_name": "shift", "inputs": {"x": [1]}},
    "extra in a row": build_body(extra=1),
    "ragged rows": {"instances": [ROW, ROW | {"items": ["1"]}]},
    "ragged columns": {"inputs": COLUMNS | {"items": [["1"], ["1", "2"]]}},
    "wrong rank": {"inputs": COLUMNS | {"items": []}},
    "number as item": build_body(items=[1, 3]),
    "null as item": build_body(items=[None, "3"]),
    "invalid base64": build_body(items=[{"b64": "!"}, "3"]),
    "float k": build_body(k=5.0),
    "string k": build_body(k="5"),
    "boolean k": build_body(k=True),
    "k past int32": build_body(k=2**31),
    "scalar output as rows": {"signature_name": "total", "instances": [1, 2]},
}


@pytest.mark.parametrize("case", INVALID_BODIES)
def test_invalid_body_gets_400(send_request, case):
    status, response = send_request(INVALID_BODIES[case])
    assert (status, list(response)) == (400, ["error"])


@pytest.mark.parametrize(
    ("body", "path", "expected"),
    [
        (build_body(), "/v1/models/unknown:predict", 404),
        (build_body(), f"{MODEL_PATH}/versions/2:predict", 404),
        (build_body(), f"{MODEL_PATH}/labels/unknown:predict", 400),
        (b"{", "/v1/models/unknown:predict", 400),
        (build_body(), f"{MODEL_PATH}:predict?x=1", 400),
        (None, f"{MODEL_PATH}:predict", 400),
        (None, "/v1/models", 400),
        (None, "/v1/models/unknown", 404),
        (None, f"{MODEL_PATH}/versions/2", 404),
    ],
)
def test_invalid_path_gets_error_object(send_request, body, path, expected):
    status, response = send_request(body, path)
    assert (status, list(response)) == (expected, ["error"])


def test_path_outside_api_is_rejected(send_request):
    assert send_request(path="/elsewhere") == (404, None)
    assert send_request(path=f"{MODEL_PATH}/versions/{2**63}")[0] == 400


def test_gzip_body_is_decompressed(send_request):
    body, header = gzip.compress(json.dumps(build_body()).encode()), {"Content-Encoding": "gzip"}
    assert send_request(body, **header) == (200, {"predictions": EXPECTED_ROWS[:1]})
    assert send_request(b"not gzip at all", **header)[0] == 400


@pytest.mark.parametrize("suffix", ["", "/versions/1", "/labels/any"])
def test_status_lists_available_version(send_request, suffix):
    assert send_request(path=MODEL_PATH + suffix) == (200, {"model_version_status": [AVAILABLE]})


def test_metadata_lists_signatures(send_request):
    _, response = send_request(path=f"{MODEL_PATH}/metadata")
    assert response["model_spec"] == {"name": "rbm", "signature_name": "", "version": "1"}
    items = response["metadata"]["signature_def"]["signature_def"]["recommend"]["inputs"]["items"]
    assert items["dtype"] == "DT_STRING"
    assert [dim["size"] for dim in items["tensor_shape"]["dim"]] == ["-1", "-1"]
