"""Appending increments must equal reading the full log."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from rbm_tf import InputError, ReadOptions
from rbm_tf.data import shop_sample
from rbm_tf.data.append import append_interactions
from rbm_tf.data.dataset import Dataset
from rbm_tf.data.dataset_stats import DatasetStats
from rbm_tf.data.ingestion_state import IngestionState
from rbm_tf.data.sources import load


def build_frame(header, *lines):
    return pd.DataFrame([line.split(",") for line in lines], columns=header.split(","))


def append_rows(dataset, data, items=None, **options):
    state = dataset.ingestion_state
    return append_interactions(dataset.interactions, state, data, items, ReadOptions(**options))


@pytest.fixture
def get_sorted_rows(to_tuples):
    return lambda dataset: sorted(to_tuples(dataset))


@pytest.fixture(scope="module")
def invoices():
    return shop_sample.generate(60, 50, 500)[0].to_pandas()


@pytest.mark.parametrize("feedback", ["auto", "clicks"])
@pytest.mark.parametrize("is_timed", [True, False])
def test_increments_with_returns_equal_the_full_log(invoices, feedback, is_timed, get_sorted_rows):
    lines = invoices if is_timed else invoices.drop(columns="date")
    assert (lines.quantity < 0).sum() > 20
    offsets = np.linspace(len(lines) / 2, len(lines), 5).astype(int)
    overlap = 200 if is_timed else 0
    options = ReadOptions(feedback=feedback)
    dataset = load(lines[: offsets[0]], options=options)
    for start, stop in pairwise(offsets):
        dataset, has_changed = append_rows(dataset, lines[start - overlap : stop])
        assert has_changed
    assert get_sorted_rows(dataset) == get_sorted_rows(load(lines, options=options))
    for duplicates in (lines[offsets[1] : offsets[2]][::-1], lines[: offsets[0]], lines):
        result, has_changed = append_rows(dataset, duplicates)
        assert not has_changed
        assert get_sorted_rows(result) == get_sorted_rows(dataset)


def test_repeated_events_are_kept_and_overlapping_rows_are_skipped(get_sorted_rows):
    log = load(build_frame("user,item,time", "a,x,100", "a,y,100", "b,x,200"))
    increment = build_frame("user,item,time", "b,x,200", "b,x,200", "c,z,300", "c,z,300")
    log, _ = append_rows(log, increment)
    assert [user + item for user, item, *_ in get_sorted_rows(log)][2:] == ["bx", "bx", "cz", "cz"]


def test_untimed_purchase_counts_again_in_another_increment(to_tuples):
    log = load(build_frame("user,item", "a,x", "a,y", "b,x", "b,z"))
    for lines in (["a,x"], ["a,x", "b,y"]):
        log, _ = append_rows(log, build_frame("user,item", *lines))
    assert to_tuples(log).count(("a", "x", 1)) == 3


def test_untimed_rating_is_new_only_if_changed(get_sorted_rows):
    log = load(build_frame("user,item,rating", "a,x,1", "a,y,5", "b,x,3"))
    assert not append_rows(log, build_frame("user,item,rating", "a,y,5"))[1]
    log, _ = append_rows(log, build_frame("user,item,rating", "a,x,4", "a,y,5"))
    assert len(log.interactions) == 4
    assert get_sorted_rows(Dataset(log.interactions.merged))[0] == ("a", "x", 4)


def test_merged_row_covers_all_preceding_events_of_its_pair(get_sorted_rows):
    header = "user,item,plays,time"
    merged = load(build_frame(header, "a,x,3,300", "a,y,1,100", "b,x,1,400")).interactions
    log = Dataset(merged, ingestion_state=IngestionState(has_quantities=None, merged_until=400))
    log, _ = append_rows(log, build_frame(header, "a,x,1,200", "a,x,2,300", "a,x,1,500"))
    assert get_sorted_rows(log)[:2] == [("a", "x", 1, 500), ("a", "x", 3, 300)]
    assert len(log.interactions) == 4


def test_small_increment_is_parsed_like_the_full_log(get_sorted_rows):
    header = "who,what,stars,date"
    lines = [f"u{n % 7},i{n % 5},{1 + n % 5},{n % 28 + 1}/01/2024" for n in range(35)]
    lines += [f"NULL,i{n % 5},3,13/01/2024" for n in range(12)]
    log = load(build_frame(header, *lines), options=ReadOptions("user=who,item=what", unrated=0))
    new_lines = "new,i1,5,02/03/2024", "NULL,i1,5,02/03/2024", "new,i2,0,02/03/2024"
    increment = build_frame(header, *new_lines)
    log, _ = append_rows(log, increment)
    assert get_sorted_rows(log)[0] == ("new", "i1", 5, pd.Timestamp("2024-03-02").timestamp())
    assert (len(log.interactions), len(log.interactions.rated), log.guest_row_count) == (37, 36, 1)
    with pytest.raises(InputError, match='"55" is off the scale'):
        append_rows(log, build_frame(header, "u1,i1,55,04/03/2024"))
    with pytest.raises(InputError, match="have none"):
        append_rows(log, build_frame("who,what,stars", "u1,i1,5"))
    with pytest.raises(InputError, match="rows are ratings"):
        append_rows(log, increment, feedback="clicks")


def test_increment_with_one_event_type_keeps_its_weight(get_sorted_rows):
    header = "user,item,event,quantity,time"
    log = load(build_frame(header, "a,x,view,1,100", "a,y,purchase,2,200", "b,x,cart,1,300"))
    log, _ = append_rows(log, build_frame(header, "c,x,purchase,2,400"))
    assert get_sorted_rows(log)[-1] == ("c", "x", 2 * 5, 400)


def test_empty_increment_changes_nothing(invoices, tmp_path):
    log, path = load(invoices), tmp_path / "increment.csv"
    for rows in (invoices[:0], invoices[invoices.customer.isna()]):
        rows.to_csv(path, index=False)
        assert not append_rows(log, path)[1]


def test_catalog_is_inherited_and_updated_by_an_item_table(get_sorted_rows):
    rows = build_frame("user,item,title", "a,x,Ex", "a,y,Why", "b,x,Ex")
    items = build_frame("item,title,price,brand", "x,Ex,1,Acme", "y,Why,2,Bolt", "w,Unsold,3,Bolt")
    log, _ = append_rows(load(rows, items), build_frame("user,item,title", "b,z,Zed", "b,y,wrong"))
    assert log.interactions.items.titles.tolist() == ["Unsold", "Ex", "Why", "Zed"]
    update = build_frame("item,title,price,brand", "v,New,9,501", "x,Ex II,,")
    log, has_changed = append_rows(log, rows, update)
    catalog = log.interactions.items
    assert has_changed
    assert catalog.titles.tolist() == ["New", "Unsold", "Ex II", "Why", "Zed"]
    np.testing.assert_array_equal(catalog.features["price"], [9, 3, 1, 2, np.nan])
    assert catalog.features["brand"].tolist() == ["501", "Bolt", "Acme", "Bolt", ""]
    assert [user + item for user, item, _ in get_sorted_rows(log)] == ["ax", "ay", "bx", "by", "bz"]
    assert not append_rows(log, rows, update)[1]
    with pytest.raises(InputError, match='"price" holds text'):
        append_rows(log, rows, build_frame("item,title,price", "x,Ex,high"))


@pytest.mark.parametrize(
    ("stats", "expected"),
    [
        (DatasetStats(1_000, 10_000, (30, 130)), False),  # a sliding window
        (DatasetStats(500, 3_000, (75, 101)), False),  # a shorter window
        (DatasetStats(950, 9_000, (0, 100)), False),  # a few users were erased
        (DatasetStats(900, 7_000, (0, 70)), True),  # truncated by time
        (DatasetStats(500, 5_000, (1, 101)), True),  # truncated by user
        (DatasetStats(500, 3_000, (101, 130)), True),  # only the new rows
        (DatasetStats(34, 300), True),
    ],
)
def test_data_loss_is_distinguished_from_a_sliding_window(stats, expected):
    assert stats.has_shrunk_from(DatasetStats(1_000, 10_000, (0, 100))) == expected
