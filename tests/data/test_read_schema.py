"""Later files are read under the schema of the first."""

from dataclasses import asdict
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from rbm_tf.data.append import append_interactions
from rbm_tf.data.drift import find_respelled_id
from rbm_tf.data.options import ReadOptions
from rbm_tf.data.read_schema import ReadSchema
from rbm_tf.data.sources import load, read_test
from rbm_tf.errors import InputError
from rbm_tf.storage.schema import ReadSchemaRecord

ROW_COUNT = 160
TIME_SPELLINGS = [
    lambda time: time.astype("int64") // 10**9,
    lambda time: time.astype("int64") // 10**6,
    lambda time: time.dt.strftime("%FT%TZ"),
    lambda time: time.dt.strftime("%d/%m/%Y %T"),
    lambda time: time.dt.strftime("%m/%d/%Y %I:%M:%S %p"),
    lambda time: time.dt.strftime("%Y%m%d%H%M%S"),
    lambda time: (time - pd.Timedelta("5h")).dt.strftime("%a %b %d %T EST %Y"),
    lambda time: (time - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D"),
    lambda time: 19_000 + 10 * np.arange(len(time)),  # a counter that enters the range of days
]
# Each is (columns, flags). A value with a low probability may be missing from the first increment.
FEEDBACK_SPELLINGS = [
    lambda draw: ({}, {}),
    lambda draw: ({"rating": draw([1, 2, 3, 4, 5], [1] * 5)}, {}),
    lambda draw: ({"rating": draw(["4", "3,5", "1,250"], [5, 5, 1])}, {}),
    lambda draw: ({"rating": draw([5, 1], [60, 1])}, {}),
    lambda draw: ({"quantity": draw([1, 2, -1], [40, 1, 1])}, {}),
    lambda draw: ({"label": draw([1, 0], [20, 1])}, {}),
    lambda draw: ({"event": draw(["purchase", "view", "refund"], [30, 1, 1])}, {}),
    lambda draw: ({"type": draw(["sale", "return", "cancelled"], [30, 2, 1]), "qty": 2}, {}),
    lambda draw: ({"event": draw(["poke", "wave"], [20, 1])}, {"events": "poke=1,wave=2"}),
    lambda draw: ({"user": draw(["NULL", *"abcdefgh"], [5, *[1] * 8])}, {}),
    lambda draw: (
        {"refund": draw(["0", "1", ""], [9, 1, 9])},
        {"query": "FROM data WHERE coalesce(refund, 0) < 1"},
    ),
]


def append_rows(dataset, data, items=None, **options):
    state = dataset.ingestion_state
    return append_interactions(dataset.interactions, state, data, items, ReadOptions(**options))[0]


def compare_with_whole_log(seed, write_file, to_tuples):
    """Returns False if an increment was refused."""
    random = np.random.default_rng(seed)
    seconds = np.sort(random.choice(60 * 86_400, ROW_COUNT, replace=False))
    time = pd.Series(pd.Timestamp("2025-01-13") + pd.to_timedelta(seconds, "s")).dt.as_unit("ns")
    log = pd.DataFrame(random.integers(1, 12, (ROW_COUNT, 2)), columns=["user", "item"])
    log["time"] = TIME_SPELLINGS[seed % len(TIME_SPELLINGS)](time)
    columns, flags = FEEDBACK_SPELLINGS[seed % len(FEEDBACK_SPELLINGS)](
        lambda values, odds: random.choice(values, ROW_COUNT, p=np.divide(odds, sum(odds)))
    )
    log, separator = log.assign(**columns), random.choice([",", ";", "\t"])

    def write_rows(start, end):
        return write_file(log[start:end].to_csv(index=False, sep=separator))

    expected = load(write_rows(0, ROW_COUNT), options=ReadOptions(**flags))
    ends = [*np.sort(random.choice(range(30, ROW_COUNT), 2, replace=False)), ROW_COUNT]
    try:
        actual = load(write_rows(0, ends[0]), options=ReadOptions(**flags))
        for start, end in pairwise(ends):
            actual = append_rows(actual, write_rows(start - random.integers(3), end))
    except InputError:
        return False
    assert actual.interactions.feedback == expected.interactions.feedback, seed
    assert to_tuples(actual) == to_tuples(expected), seed
    return True


def test_log_split_into_increments_equals_the_whole_log_or_is_refused(write_file, to_tuples):
    were_accepted = [compare_with_whole_log(seed, write_file, to_tuples) for seed in range(22)]
    assert np.mean(were_accepted) > 0.8


def test_schema_record_has_every_field():
    assert ReadSchemaRecord().model_dump() == asdict(ReadSchema())


def test_histories_use_the_stored_query_columns_and_weights(write_file):
    options = ReadOptions(
        "user=who,item=what", events="poke=2,nod=1", query="FROM data WHERE is_valid"
    )
    path = write_file("who,what,event,is_valid\na,x,poke,true\nb,y,nod,true\nb,x,nod,false\n")
    state = load(path, options=options).ingestion_state
    assert read_test(path, state=state).value.tolist() == [2, 1]
    assert read_test(write_file("user,item,event\nc,x,poke\n"), state=state).value.tolist() == [2]


@pytest.mark.parametrize(
    ("increment", "options", "message"),
    [
        ("user,item,time\nc,x,1700000009\n", {}, "rows before it have user, item, rating"),
        ("user,item,type,qty,time\nc,x,view,1,1700000009\n", {}, '"view" has no weight'),
        ("user,item,type,qty,time\nc,x,sale,1,9\n", {}, "another unit"),
        ("user,item,type,qty,time\nc,x,sale,1,1700000009\n", {"events": "sale=5"}, "weight 1"),
        ("user,item,type,qty,time,status\nc,x,sale,1,1700000009,failed\n", {}, "status"),
    ],
)
def test_increment_that_contradicts_the_schema_is_refused(increment, options, message, write_file):
    content = "user,item,type,qty,time\na,x,sale,3,1700000001\nb,y,return,1,1700000002\n"
    dataset = load(write_file(content))
    with pytest.raises(InputError, match=message):
        append_rows(dataset, write_file(increment), **options)


def test_skip_bad_rows_applies_to_one_increment(write_file):
    dataset = load(write_file("user,item,rating\na,x,4\nb,y,5\n"))
    path = write_file("user,item,rating\nc,x,3\nc,y,five\n")
    dataset = append_rows(dataset, path, skip_bad_rows=True)
    with pytest.raises(InputError, match="line 3"):
        append_rows(dataset, path)


def test_overlap_without_seconds_is_not_counted_twice(write_file):
    rows = [f"u{n},i{n},2025-01-05 10:0{n}" for n in range(5)]
    dataset = load(write_file("user,item,time\n" + "".join(f"{row}:17\n" for row in rows[:4])))
    assert (
        len(append_rows(dataset, write_file("user,item,time\n" + "\n".join(rows))).interactions)
        == 5
    )


def test_new_guest_id_removes_its_previous_rows(write_file, to_tuples):
    dataset = load(write_file("user,item\n0,x\na,x\nb,y\n"))
    dataset = append_rows(dataset, write_file("user,item\n0,y\nb,x\n"), guest_id=0)
    assert to_tuples(dataset) == [("a", "x", 1), ("b", "y", 1), ("b", "x", 1)]


def test_item_update_with_one_column_keeps_the_titles(write_file):
    items = write_file("item,label\nx,Red mug\ny,Blue mug\n", "items.csv")
    dataset = load(path := write_file("user,item\na,x\nb,y\n"), items)
    dataset = append_rows(dataset, path, write_file("item,availability\nx,out of stock\n", "i.csv"))
    dataset = append_rows(dataset, path, write_file("item,label\ny,Navy mug\n", "i.csv"))
    assert dataset.interactions.items.titles.tolist() == ["Red mug", "Navy mug"]
    assert dataset.interactions.items.features["availability"].tolist() == ["out of stock", ""]


def test_return_cancels_a_future_dated_purchase(write_file, to_tuples):
    rows = "".join(f"b,y,1,2024-01-{day}\n" for day in range(10, 31))
    dataset = load(write_file(f"user,item,quantity,time\na,x,1,2034-01-01\n{rows}"))
    dataset = append_rows(dataset, write_file("user,item,quantity,time\na,x,-1,2024-02-01\n"))
    assert [row[2] for row in to_tuples(dataset) if row[0] == "a"] == [-1]


@pytest.mark.parametrize(("item", "is_respelled"), [("7", True), ("007.0", True), ("70", False)])
def test_id_in_another_spelling_is_detected(item, is_respelled, write_file):
    dataset = load(write_file("user,item\na,007\nb,008\n"))
    joined = append_rows(dataset, write_file(f"user,item\nb,{item}\n"))
    cause = find_respelled_id(dataset.interactions, joined.interactions)
    assert (cause is not None and f'"{item}" looks like "007"' in cause) == is_respelled
