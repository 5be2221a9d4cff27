"""Runs the examples of docs/serving.md and serving/ as written, except for the server's ports."""

import base64
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from rbm_tf import query
from rbm_tf.client.padding import pad_histories, to_k_tensor
from rbm_tf.server.loader import GraphModel
from rbm_tf.server.process import start_server

ROOT = Path(__file__).parents[2]
CODE_BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.S)
REQUEST_FILES = sorted(
    set(ROOT.glob("serving/examples/*")) - set(ROOT.glob("serving/examples/grpc_*"))
)


def get_examples(language, prefix=""):
    blocks = [code for kind, code in CODE_BLOCKS if kind == language and code.startswith(prefix)]
    assert blocks
    return blocks


@pytest.fixture(scope="module")
def addresses(export_dir):
    with start_server(export_dir) as server:
        yield server.addresses


@pytest.fixture(scope="module")
def model(export_dir):
    return GraphModel(export_dir / "1")


@pytest.fixture(scope="module")
def titles(model):
    """The expected result of the examples' first query."""
    outputs = model.run("recommend", pad_histories([{1: 5, 2: 4}]) | {"k": to_k_tensor(3)})
    assert outputs["count"] == [3]
    return [title.decode() for title in outputs["titles"][0]]


@pytest.fixture
def replace_ports(addresses, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    ports = {"8500": addresses["grpc"], "8501": addresses["rest"]}
    return lambda code: re.sub(r"127\.0\.0\.1:(850[01])", lambda match: ports[match[1]], code)


@pytest.fixture
def run_shell(replace_ports):
    return lambda code: subprocess.check_output(
        ["sh", "-ec", replace_ports(code)], cwd=ROOT, text=True
    )


def test_query_examples_run(addresses, replace_ports, titles, capsys):
    def run_query(line):
        flags = shlex.split(replace_ports(line))[2:]
        query.command.run(query.main, ["--address", addresses["rest"], *flags])
        return [json.loads(row) for row in capsys.readouterr().out.splitlines()]

    first, others = (code.splitlines() for code in get_examples("sh", "rbm-tf query"))
    over_rest, over_grpc = map(run_query, first)
    assert over_rest == over_grpc
    assert [row["title"] for row in over_rest] == titles
    results = ([row["item"] for row in run_query(line)] for line in others)
    filtered, seen_only, rated, explanation, similar, for_user = results
    assert sorted(seen_only) == ["1", "2"]
    assert (len(filtered), len(similar), len(for_user)) == (10, 10, 10)
    assert not set(filtered) & {"1", "2", "3", "4"}
    assert rated == ["3", "4"]
    assert set(explanation) <= {"1", "2"}


@pytest.mark.parametrize("code", get_examples("python"), ids=lambda code: code.partition("\n")[0])
def test_python_example_prints_expected_titles(code, replace_ports, titles, capsys):
    exec(replace_ports(code), {})
    for title, line in zip(titles, capsys.readouterr().out.splitlines(), strict=True):
        assert title in line


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
class TestCurl:
    def test_documented_commands_run(self, run_shell, titles):
        first, others = get_examples("sh", "curl")
        assert json.loads(run_shell(first))["predictions"][0]["titles"] == titles
        explanation, status, metadata = (
            json.loads(run_shell(line)) for line in others.splitlines()
        )
        assert set(explanation["predictions"][0]["items"]) <= {"1", "2", ""}
        assert status["model_version_status"][0]["state"] == "AVAILABLE"
        signatures = set(metadata["metadata"]["signature_def"]["signature_def"])
        assert signatures - {"serving_default", "__saved_model_init_op"} == {
            path.stem for path in REQUEST_FILES
        }

    @pytest.mark.parametrize("path", REQUEST_FILES, ids=lambda path: path.stem)
    def test_request_file_matches_graph(self, path, run_shell, model):
        command = get_examples("sh", "curl")[1].splitlines()[0].replace("explain.json", path.name)
        predictions = json.loads(run_shell(command))["predictions"]
        rows = json.loads(path.read_text())["instances"]
        dtypes = model.get_signature(path.stem).dtypes
        inputs = {name: np.array([row[name] for row in rows], dtypes[name]) for name in dtypes}
        for name, expected in model.run(path.stem, inputs).items():
            actual = np.array([prediction[name] for prediction in predictions], expected.dtype)
            if expected.dtype == object:
                expected = np.vectorize(bytes.decode)(expected)
            assert actual.tolist() == expected.tolist()


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
def test_grpcurl_example_returns_expected_titles(run_shell, titles):
    (code,) = get_examples("sh", "grpcurl")
    encoded = json.loads(run_shell(code))["outputs"]["titles"]["string_val"]
    assert [base64.b64decode(title).decode() for title in encoded] == titles


def test_pruning_keeps_newest_three_versions(tmp_path):
    base_path = tmp_path / "artifacts/export"
    for name in ("1", "2", "9", "10", "11", "7.bad"):
        (base_path / name).mkdir(parents=True)
    (code,) = get_examples("bash")
    subprocess.run(["bash", "-ec", code], cwd=tmp_path, check=True)
    assert {path.name for path in base_path.iterdir()} == {"9", "10", "11", "7.bad"}
