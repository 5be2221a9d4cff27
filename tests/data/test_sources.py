import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse

from rbm_tf.cli.command import Command
from rbm_tf.cli.reading import define_reading_flags, get_read_options
from rbm_tf.data.options import ReadOptions
from rbm_tf.data.sources import load, read_ids, read_pairs, read_test
from rbm_tf.errors import InputError

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
COLUMNS = {"userId": [10, 2], "item": ["1", "0"], "rating": [3.5, 4.0]}
EXPECTED_ROWS = [("10", "1", 3.5), ("2", "0", 4)]
FRAMES = {
    "pandas": pd.DataFrame(COLUMNS),
    "pandas index": pd.DataFrame(COLUMNS).set_index("userId"),
    "pandas unnamed": pd.DataFrame([[10, 1, 3.5], [2, 0, 4]]),
    "pandas floats": pd.DataFrame(COLUMNS).astype({"userId": float, "item": "category"}),
    "pandas mixed": pd.DataFrame(COLUMNS | {"item": [1, "0"]}),
    "polars": pl.DataFrame(COLUMNS),
    "arrow": pa.table(COLUMNS),
    "scipy": sparse.csr_array(([3.5, 4], ([10, 2], [1, 0]))),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_frame_types_load_identically(kind, to_tuples):
    assert to_tuples(load(FRAMES[kind])) == EXPECTED_ROWS


def test_datetime_columns_are_read():
    times = pd.to_datetime(["1970-01-02 01:00+01:00", "1970-01-03 01:00+01:00"])
    data = load(pd.DataFrame(COLUMNS | {"date": times})).interactions
    assert data.time.tolist() == [86_400, 172_800]


def test_numeric_counts_have_no_decimal_ambiguity():
    frame = pa.table({"user": [1, 2], "item": [1, 2], "playtime": [1.125, 2.125]})
    assert load(frame).interactions.value.tolist() == [1.125, 2.125]


def test_list_column_becomes_genres():
    items = pa.table({"id": [0, 1], "title": ["a", "b"], "genres": [["A, b", "Children's"], []]})
    for frame in (items, items.to_pandas()):
        catalog = load(FRAMES["arrow"], frame).interactions.items
        assert catalog.genres.tolist() == ["A, b|Children's", ""]


def test_invalid_frame_is_rejected():
    with pytest.raises(InputError, match="the DataFrame, row 2: the item is missing"):
        load(pd.DataFrame(COLUMNS | {"item": [1, np.nan]}))
    with pytest.raises(InputError, match="Cannot read the list"):
        load([1, 2])


def test_parquet_path_may_contain_quotes_and_glob_characters(tmp_path, to_tuples):
    path = tmp_path / "it's [1] *.parquet"
    parquet.write_table(pa.table(COLUMNS), path)
    assert to_tuples(load(path)) == EXPECTED_ROWS


def test_shards_are_read_in_natural_order(write_file, tmp_path, to_tuples):
    write_file("item,user,rating\n1,10,3.5\n", "part-10.csv")
    write_file("user,item,rating\n10,1,1\n2,0,4\n", "part-9.csv")
    write_file("user,item,rating\n", "part-11.csv")
    write_file("", "part-0.csv")
    write_file("", "_SUCCESS")
    assert (
        to_tuples(load(tmp_path / "part-*.csv"))
        == to_tuples(load(tmp_path))
        == [("10", "1", 1), *EXPECTED_ROWS]
    )
    write_file("user,item\n1,1\n", "part-12.csv")
    with pytest.raises(InputError, match="same columns"):
        load(tmp_path)


def test_titles_are_read_from_a_sibling_file(write_file, tmp_path):
    contents = {"ratings.dat": "1::1::5\n2::2::3\n", "movies.dat": "1::Up::A\n", "users.dat": "x"}
    with zipfile.ZipFile(tmp_path / "ml.zip", "w") as archive:
        for name, content in contents.items():
            archive.write(write_file(content, f"ml/{name}"), f"ml/{name}")
    for name in ("ml", "ml/ratings.dat", "ml.zip"):
        assert load(tmp_path / name).interactions.items.titles.tolist() == ["Up", ""]


def test_unrelated_sibling_file_only_causes_a_warning(write_file, to_tuples):
    write_file("price,stock,size\n1,2,3\n", "products.csv")
    dataset = load(write_file("10,1,3.5\n2,0,4\n", "ratings.csv"))
    assert to_tuples(dataset) == EXPECTED_ROWS
    assert "without titles" in dataset.notes[-1]


def test_feedback_option_applies_to_in_memory_interactions():
    ratings = load(FRAMES["arrow"]).interactions
    clicks = load(ratings, options=ReadOptions(feedback="clicks")).interactions
    assert (clicks.feedback, clicks.value.tolist()) == ("clicks", [1, 1])


def test_ambiguous_or_missing_path_is_rejected(write_file, tmp_path):
    write_file("1,1\n", "train.csv")
    write_file("1,1\n", "test.csv")
    with pytest.raises(InputError, match=r"which file to read \(found test.csv, train.csv"):
        load(tmp_path)
    with pytest.raises(InputError, match="no such file"):
        load(tmp_path / "absent.csv")


def test_pairs_keep_their_order_and_repeats(write_file):
    users, items = read_pairs(write_file("item,user,rating\n9,b,\n007,a,\n9,b,\n"))
    assert (users.tolist(), items.tolist()) == (["b", "a", "b"], ["9", "007", "9"])


def test_single_test_row_is_accepted(write_file):
    assert read_test(write_file("1,2,5\n"), ReadOptions(feedback="ratings")).value.tolist() == [5]


def test_test_rows_skip_training_checks_and_keep_returns(write_file):
    counts, ratings = ReadOptions(feedback="counts"), ReadOptions(feedback="ratings")
    returns = write_file("user,item,quantity\na,x,-2\n,x,1\n,y,1\n")
    assert read_test(returns, counts).value.tolist() == [-2]
    with_outliers = write_file("".join(f"{n},{n},{n % 5 or 99}\n" for n in range(100)))
    assert read_test(with_outliers, ratings).value.max() == 99
    assert np.isnan(read_test(write_file("user,item\na,x\n"), ratings).value).all()


def test_pair_without_a_user_is_rejected(write_file):
    with pytest.raises(InputError, match="line 3: the user is missing"):
        read_pairs(write_file("user,item\na,x\n,y\n"))


def test_hive_partitions_become_columns(write_file, tmp_path, to_tuples):
    write_file("user,item\na,x\n", "day=1970-01-02/event=view/part-0.csv")
    write_file("user,item\nb,y\n", "day=1970-01-03/event=buy/part-0.csv")
    dataset = load(tmp_path, options=ReadOptions(columns="time=day"))
    assert to_tuples(dataset) == [("a", "x", 1, 86_400), ("b", "y", 5, 172_800)]


@pytest.mark.parametrize("url", ["gs://b/r.csv", "s3://b/r", "https://b.invalid/r", Path("gs://b")])
def test_url_is_rejected(url):
    with pytest.raises(InputError, match="is a URL"):
        load(url)


ID_LISTS = {
    "plain": '007\nCafé\na, "b"\n',
    "header": 'item\n007\nCafé\n007\n"a, ""b"""',
    "from a spreadsheet": '\ufeff"Item ID",\r\n\r\n"007",\r\n Café ,\r\n,\r\n"a, ""b""",\r\n',
    "caption": 'sep=,\nIn stock today\n\nitem\n007\nCafé\na, "b"\n',
    "utf-16": '007\nCafé\na, "b"\n'.encode("utf-16"),
    "wider": 'stock,sku\n1,007\n2,Café\n3,"a, ""b"""\n',
}


@pytest.mark.parametrize("variant", ID_LISTS)
def test_id_list_variants_load_identically(variant, write_file):
    assert read_ids(write_file(ID_LISTS[variant]), "item") == ["007", "Café", 'a, "b"']


def test_id_list_may_be_parquet_or_empty_but_not_ambiguous(write_file, tmp_path):
    parquet.write_table(pa.table({"who": [3, None, 1]}), tmp_path / "ids.parquet")
    assert read_ids(tmp_path / "ids.parquet", "user") == ["3", "1"]
    assert read_ids(write_file("user\n"), "user") == read_ids(write_file(""), "user") == []
    with pytest.raises(InputError, match="more than one id"):
        read_ids(write_file("1,2,3\n"), "item")


def test_options_accept_text_or_typed_values():
    assert ReadOptions(scale="1,5").bounds == ReadOptions(scale=[1, 5]).bounds == (1, 5)
    assert ReadOptions(events="View=1, buy=5").weights == {"view": 1, "buy": 5}
    assert ReadOptions(events={"View": 1}).weights == {"view": 1}
    for keywords in ({"scale": "5,1"}, {"scale": 5}, {"events": "view"}, {"events": "view=nan"}):
        with pytest.raises(InputError, match=f"--{next(iter(keywords))} is"):
            ReadOptions(**keywords)


def test_flags_convert_to_read_options():
    command, parsed_options = Command("train", None), []
    define_reading_flags(command)
    command.run(lambda flags: parsed_options.append(get_read_options(flags)), ["--date_order=dmy"])
    assert parsed_options == [ReadOptions(date_order="dmy")]


def test_heavy_imports_are_deferred():
    script = """
import sys, rbm_tf.cli.reading
assert "numpy" not in sys.modules
import rbm_tf.data.sources
assert "tensorflow" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="needs the research data sets")
@pytest.mark.parametrize(
    ("directory", "pair_count", "feedback", "title"),
    [
        ("ml-100k", 100_000, "ratings", "Misérables, Les (1995)"),
        ("ml-1m", 1_000_209, "ratings", "Misérables, Les (1995)"),
        ("ml-1m-timed", 487_650, "ratings", "Toy Story (1995)"),
        ("ml-latest-small", 100_836, "ratings", "Misérables, Les (1995)"),
        ("movietweetings-100k", 100_000, "ratings", "The Bank (1915)"),
        ("lastfm-2k", 92_834, "counts", '"Weird Al" Yankovic'),
        ("online-retail", 267_615, "counts", "WHITE METAL LANTERN"),
    ],
)
def test_public_datasets_need_no_options(directory, pair_count, feedback, title):
    dataset = load(DATA_DIRECTORY / directory)
    assert (len(dataset.interactions.merged), dataset.interactions.feedback) == (
        pair_count,
        feedback,
    )
    assert dataset.interactions.items.titles.all() and title in dataset.interactions.items.titles
