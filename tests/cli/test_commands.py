import json
import os
import re
import subprocess
import sys
from importlib import import_module

import pandas as pd
import pytest

from rbm_tf.cli import dispatch
from rbm_tf.cli.dispatch import COMMANDS
from rbm_tf.server.process import start_server

RECOMMEND_INPUT_FLAGS = ("users", "histories", "allow_file", "deny_file")


def run_command(name, *arguments):
    module = import_module(f"rbm_tf.{name}")
    module.command.run(module.main, list(map(str, arguments)))


@pytest.fixture
def capture_rows(capsys):
    def capture_rows(name, *arguments):
        run_command(name, *arguments)
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return capture_rows


@pytest.fixture(scope="module")
def server(export_dir):
    with start_server(export_dir) as server:
        yield server


def test_help_skips_tensorflow_and_omits_absl_flags():
    code = f"""
import importlib, sys
for name in {COMMANDS}:
    importlib.import_module("rbm_tf." + name).command.run(None, ["--help"])
assert "tensorflow" not in sys.modules
"""
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "--warm_start" in process.stdout
    assert "--logtostderr" not in process.stdout


def test_train_prints_only_its_own_log_lines(tmp_path):
    command = [sys.executable, "-m", "rbm_tf.train", "--strategy", "mirrored", "--epochs", "2"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    first_words = [line.split()[0] for line in process.stderr.splitlines()]
    assert " ".join(first_words[:7]) == "Training This Estimated Treating epoch epoch Validation"
    assert first_words[-3:] == ["RBMs", "ensemble", "Trained"]
    summary = json.loads((tmp_path / "artifacts/model/summary.json").read_text())
    assert (summary["users"], summary["items"], summary["ratings"]) == (1_200, 800, 60_000)
    assert sorted(first_words[7:-3]) == sorted(summary["components"])
    assert summary["devices"] == ["CPU:0"]


def test_all_interfaces_return_the_same_recommendations(
    capture_rows, model_dir, server, recommender
):
    expected = [recommendation.item for recommendation in recommender.recommend({1: 5, 2: 4}, k=7)]
    query = ["--history", "1:5,2:4", "--k", 7]
    responses = [capture_rows("recommend", "--model_dir", model_dir, *query)]
    for protocol, address in server.addresses.items():
        responses.append(
            capture_rows("query", "--protocol", protocol, "--address", address, *query)
        )
    assert [[row["item"] for row in rows] for rows in responses] == [expected] * 3


def test_all_users_get_unseen_items(capture_rows, model_dir, recommender, tmp_path):
    capture_rows(
        "recommend", "--model_dir", model_dir, "--all_users", "--output", tmp_path / "all.parquet"
    )
    table = pd.read_parquet(tmp_path / "all.parquet")
    assert table["rank"].tolist() == list(range(1, 11)) * 1_200
    ratings = recommender.model.interactions
    seen = set(zip(ratings.user_ids[ratings.user], ratings.items.ids[ratings.item], strict=True))
    assert seen.isdisjoint(zip(table.user, table.item, strict=True))


def test_predict_keeps_every_pair_in_order(capture_rows, model_dir, recommender, tmp_path):
    (tmp_path / "pairs.csv").write_text("user,item\n9,4\nnew,4\nnew,new\n9,4\n")
    files = ["--pairs", tmp_path / "pairs.csv", "--output", tmp_path / "out.csv"]
    capture_rows("predict", "--model_dir", model_dir, *files)
    known, cold = (
        recommender.predict_ratings(history, [4])[0] for history in (recommender.history(9), [])
    )
    mean = recommender.model.interactions.value.mean()
    expected = [known.predicted_rating, cold.predicted_rating, mean, known.predicted_rating]
    assert pd.read_csv(tmp_path / "out.csv").prediction.tolist() == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "--epochs", "0"], "--epochs is 0"),
        (["train", "--replicas", "2"], "needs --strategy mirrored"),
        (["train", "ratings.csv"], "unexpected argument"),
        (["export", "--model_dir", "nowhere"], "holds no model"),
        (["recommend", "--all_users", "--user", "1"], "mutually exclusive"),
        (["predict"], "--pairs"),
        (["recommend", "--users", "u.txt", "--histories", "h.csv"], "mutually exclusive"),
        (["recommend", "--diversity", "2"], "from 0 to 1"),
        (["recommend", "--all_users", "--output", "output.json"], "a .csv or a .parquet"),
        (["recommend", "--all_users", "--output", "gs://b/output.csv"], "--output .* is a URL"),
        (["recommend", "--histories", "s3://b/h.csv"], "--histories .* is a URL"),
        (["recommend", "--users", "s3://b/u.txt"], "--users .* is a URL"),
        (["query", "--deny_file", "https://b/ids.txt"], "--deny_file .* is a URL"),
        (["predict", "--pairs", "gs://b/pairs.csv"], "--pairs .* is a URL"),
    ],
)
def test_invalid_input_prints_a_single_line_error(capture_rows, arguments, cause):
    with pytest.raises(SystemExit, match=f"^error: [^\n]*{cause}[^\n]*$"):
        capture_rows(*arguments)


@pytest.mark.parametrize(
    "input_flag", ["predict --pairs", *(f"recommend --{flag}" for flag in RECOMMEND_INPUT_FLAGS)]
)
def test_output_may_not_overwrite_an_input(capture_rows, model_dir, tmp_path, input_flag):
    (path := tmp_path / "rows.csv").write_text("user,item\n1,1\n")
    with pytest.raises(SystemExit, match="would overwrite the input"):
        capture_rows(*input_flag.split(), path, "--output", path, "--model_dir", model_dir)
    assert path.read_text() == "user,item\n1,1\n"


def test_output_may_not_overwrite_the_training_log(capture_rows, model_dir):
    log_path = model_dir / "training_log.csv"
    with pytest.raises(SystemExit, match="would overwrite the input"):
        capture_rows("recommend", "--all_users", "--model_dir", model_dir, "--output", log_path)


@pytest.fixture
def capture_stderr(capsys):
    def capture_stderr(name, *arguments):
        run_command(name, *arguments)
        return capsys.readouterr().err

    return capture_stderr


@pytest.mark.parametrize(
    ("query", "warning"),
    [
        ("--history 1:5,2:1,3 --genres comedy --deny 4", "^$"),
        ("--history 1=5,2:4", r"--history has items unknown to the model: \['1=5'\]"),
        ("--similar_to nothing", "--similar_to has items unknown"),
        ("--history 1:50", "outside 1 to 5"),
        ("--genres Comdy,Drama", r"genres \['Comdy'\]. Known: .*comedy"),
    ],
)
def test_recommend_warns_about_ignored_values(capture_stderr, model_dir, query, warning):
    assert re.search(warning, capture_stderr("recommend", "--model_dir", model_dir, *query.split()))


def test_query_warns_about_likely_typos(capture_stderr, server):
    query = ["query", "--address", server.addresses["rest"]]
    assert not capture_stderr(*query, "--history", "1:5")
    assert "same without --history" in capture_stderr(*query, "--history", "1=5")
    assert "no results" in capture_stderr(*query, "--genres", "Comdy")


def test_unknown_command_is_named_in_the_error(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["rbm-tf", "trian"])
    with pytest.raises(SystemExit, match="unknown command 'trian'"):
        dispatch.main()


@pytest.mark.parametrize("arguments", [["train", "--help"], ["--help"]])
def test_help_ignores_a_closed_pipe(arguments):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-c", "from rbm_tf.cli.dispatch import main; main()", *arguments]
    with os.fdopen(write_end, "w") as pipe:
        process = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, process.stderr) == (0, "")
