import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rbm_tf.cli.overwrite import refuse_overwrite
from rbm_tf.errors import InputError
from rbm_tf.paths import to_local_path


@pytest.fixture(autouse=True)
def create_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("a.csv", "ml/ratings.csv", "ml/movies.csv", "ml/output.csv", "parts/part-1.csv"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    Path("soft.csv").symlink_to("a.csv")
    Path("hard.csv").hardlink_to("a.csv")


@pytest.mark.parametrize("path_type", [str, Path])
@pytest.mark.parametrize("url", ["gs://b/m", "S3://b/m", "hdfs:///m", "https://example.com/m"])
def test_url_is_rejected(url, path_type):
    with pytest.raises(InputError, match=r"--model_dir \S+ is a URL.* Give a local path"):
        to_local_path(path_type(url), "--model_dir")


def test_empty_path_is_rejected():
    with pytest.raises(InputError, match="--model_dir is empty"):
        to_local_path("", "--model_dir")


@pytest.mark.parametrize("path", ["model", "run:1/model", "runs/gs:/m", "C:/m", "~no-such-user/m"])
def test_local_path_is_unchanged(path):
    assert to_local_path(path, "--model_dir") == Path(path)


def test_home_directory_is_expanded(tmp_path):
    assert to_local_path("~/model", "--model_dir") == tmp_path / "model"


@pytest.mark.parametrize(
    ("output", "source"),
    [
        ("a.csv", "a.csv"),
        ("ml/../a.csv", Path("a.csv")),
        ("~/a.csv", "a.csv"),
        ("a.csv", "~/a.csv"),
        ("soft.csv", "a.csv"),
        ("a.csv", "soft.csv"),
        ("hard.csv", "a.csv"),
        ("parts/part-1.csv", "parts/*.csv"),
        ("parts/part-1.csv", "parts"),
        ("ml/ratings.csv", "ml"),
        ("ml/movies.csv", "ml"),
        ("ml/movies.csv", "ml/ratings.csv"),
        ("ml", "ml"),
    ],
)
def test_overwriting_an_input_is_rejected(output, source):
    with pytest.raises(InputError, match=r"would overwrite the input .* Give another --report\."):
        refuse_overwrite(output, [None, source], "--report")


@pytest.mark.parametrize("output", ["new.csv", "a.csv", "ml/output.csv"])
def test_unrelated_output_is_accepted(output):
    refuse_overwrite(output, [None, np.zeros(3), "sample", "", "ml", "parts/*.csv", "absent.csv"])


def test_heavy_modules_are_not_imported():
    code = "import sys, rbm_tf.paths; print(*sys.modules)"
    root = Path(__file__).parent.parent
    modules = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=root).split()
    assert not {"numpy", "pyarrow", "duckdb", "tensorflow"} & set(modules)
