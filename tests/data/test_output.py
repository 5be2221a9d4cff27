import csv

import numpy as np
import pytest
from pyarrow import parquet

from rbm_tf.data.output import write_table
from rbm_tf.errors import InputError

TEXTS = ["=1+1", "-3", "@me", "-3+A1", "007", 'a,"b"\né', ""]
CHUNKS = [
    {"item": np.array(texts, object), "score": np.full(len(texts), -0.1, np.float32)}
    for texts in ([], TEXTS[:3], TEXTS[3:])
]


def test_csv_escapes_only_formulas(tmp_path):
    assert write_table(tmp_path / "out.csv", CHUNKS) == 3
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["item", "score"]
    assert rows == [[text, "-0.1"] for text in ["'=1+1", "-3", "'@me", "'-3+A1", *TEXTS[4:]]]


def test_plain_cells_are_not_quoted(tmp_path):
    write_table(tmp_path / "out.csv", [{"user": np.array(["007"]), "rank": np.array([1])}])
    assert (tmp_path / "out.csv").read_text() == "user,rank\n007,1\n"


def test_parquet_is_not_escaped(tmp_path):
    assert write_table(tmp_path / "out.parquet", CHUNKS) == 0
    assert parquet.read_table(tmp_path / "out.parquet")["item"].to_pylist() == TEXTS


def test_failed_write_keeps_the_old_file(write_file, tmp_path):
    def iter_chunks():
        yield {"rank": np.arange(300_000)}
        raise KeyboardInterrupt

    path = write_file("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(path, iter_chunks())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_unsupported_suffix_fails_before_consuming_chunks(tmp_path):
    with pytest.raises(InputError, match=r"\.csv or a \.parquet"):
        write_table(tmp_path / "out.xlsx", map(pytest.fail, ["consumed"]))
