"""An ambiguous export is refused, and each flag that the error suggests gives its meaning."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from rbm_tf.errors import InputError
from tests.readers.exports import generate_order_lines, get_pairs

LINES = generate_order_lines()
HAS_FAILED = LINES.pop("has_failed")
KEPT, IS_FIRST_LINE = LINES[~HAS_FAILED], ~LINES.order_id.duplicated()
CLICKS = LINES.drop(columns="quantity")
FLAG = re.compile(
    r"""--(query|columns|events|guest_id)[ =]("(?:[^"\\]|\\.)*"|'[^']*'|\S*[^\s.,])"""
)


def mark_failures(failed, other):
    return np.where(HAS_FAILED, failed, other)


def join_lists(separator):
    lists = LINES.groupby(["order_id", "user"], as_index=False).item.agg(separator.join)
    return lists, lists


# By the name that the error must contain: the table, and the rows under each suggested flag.
CASES = {
    "status": (LINES.assign(status=mark_failures("wc-failed", "wc-completed")), KEPT, LINES),
    "Order State": (
        LINES.assign(**{"Order State": mark_failures("Cancelled", "Paid")}),
        KEPT,
        LINES,
    ),
    "payment": (LINES.assign(payment=mark_failures("declined", "captured")), KEPT, LINES),
    "qty_refunded": (LINES.assign(qty_refunded=mark_failures(LINES.quantity, 0)), KEPT, LINES),
    "cancelled_at": (LINES.assign(cancelled_at=mark_failures("2025-06-01", "")), KEPT, LINES),
    "is_returned": (LINES.assign(is_returned=HAS_FAILED), KEPT, LINES),
    "is_click": (CLICKS.assign(is_click=mark_failures(0, 1)), KEPT, LINES),
    "converted": (CLICKS.assign(converted=mark_failures("no", "yes")), KEPT, LINES),
    "paid": (LINES.assign(paid=~HAS_FAILED), KEPT, LINES),
    "skipped": (CLICKS.assign(skipped=HAS_FAILED), KEPT, LINES),
    "current_state": (
        LINES.assign(current_state=mark_failures("Payment error", "Delivered")),
        KEPT,
        LINES,
    ),
    "watch_ratio": (CLICKS.assign(watch_ratio=mark_failures(0.02, 0.9)), KEPT, LINES),
    "percent_played": (CLICKS.assign(percent_played=mark_failures(3, 85)), KEPT, LINES),
    '"0"': (LINES.assign(user=mark_failures("0", LINES.user)), KEPT, None),
    '"-1"': (LINES.assign(user=mark_failures("-1", LINES.user)), KEPT, None),
    "continue the row above": (
        LINES.assign(**LINES[["order_id", "user", "time"]][IS_FIRST_LINE]),
        LINES,
        LINES[IS_FIRST_LINE],
    ),
    "blank cells": (
        LINES.drop(columns="time").assign(**LINES[["order_id", "user"]][IS_FIRST_LINE]),
        LINES,
        LINES[IS_FIRST_LINE],
    ),
    "lists of ids": (join_lists(",")[0], LINES, join_lists(",")[1]),
    "holds lists": (join_lists(" ")[0], LINES, join_lists(" ")[1]),
    '"return"': (
        pd.concat([CLICKS.assign(action="checkout"), CLICKS[~HAS_FAILED].assign(action="return")]),
        LINES,
        pd.concat([LINES, KEPT]),
    ),
    "hold times": (
        LINES.rename(columns={"time": "paid_on"}).assign(sent_on=LINES.time + pd.Timedelta("1D")),
        LINES,
        LINES,
    ),
}


@pytest.mark.parametrize("cause", CASES)
def test_each_suggested_flag_gives_its_rows(cause, load_content):
    table, *expected_rows = CASES[cause]
    content = table.to_csv(index=False)
    with pytest.raises(InputError, match=cause) as error:
        load_content(content)
    flags = FLAG.findall(str(error.value))
    for (name, value), expected in zip(flags, expected_rows, strict=True):
        dataset = load_content(content, **{name: shlex.split(value)[0]})
        assert get_pairs(dataset) == get_pairs(table if expected is None else expected)


def test_suggested_query_extends_the_previous_one(load_content):
    content = CASES["status"][0].to_csv(index=False)
    with pytest.raises(InputError, match="status") as error:
        load_content(content, query="SELECT * FROM data WHERE quantity > 1")
    dataset = load_content(content, query=shlex.split(FLAG.search(str(error.value))[2])[0])
    assert get_pairs(dataset) == get_pairs(KEPT[KEPT.quantity > 1])


def test_ambiguous_time_zone_is_replaced_by_the_suggested_query(load_content):
    content = "user,item,time\na,x,2025-01-05 12:00:00 GMT\nb,y,2025-07-05 13:00:00 BST\n"
    with pytest.raises(InputError, match=r"line 3.*BST") as error:
        load_content(content, skip_bad_rows=True)
    dataset = load_content(content, query=shlex.split(FLAG.search(str(error.value))[2])[0])
    assert (dataset.interactions.time % 86_400).tolist() == [43_200, 43_200]


def test_stars_beside_event_types_are_read_with_the_suggested_flag(load_content):
    stars = 1 + np.arange(len(CLICKS)) % 5
    content = CLICKS.assign(EVENT_TYPE="watch", EVENT_VALUE=stars).to_csv(index=False)
    with pytest.raises(InputError, match="EVENT_VALUE") as error:
        load_content(content)
    rows = load_content(content, columns=FLAG.search(str(error.value))[2]).interactions
    assert (rows.feedback, rows.value.sum()) == ("ratings", stars.sum())


def test_ordinary_extra_columns_need_no_flag(load_content):
    user, item = LINES.user.astype(int), LINES.item.str[1:].astype(int)
    table = CLICKS.rename(columns={"item": "product"}).assign(
        price=2.5 * item,
        country=np.where(user % 2, "FR", "DE"),
        state=np.where(user % 2, "NY", "OK"),
        newsletter_opt_in=user % 2,
        first_purchase=~LINES.user.duplicated(),
        subscription_status=np.where(user % 3, "active", "cancelled"),
        signup_date=pd.Timestamp("2020-01-01") + pd.to_timedelta(user, "D"),
        title=np.where(item == 3, "Abandoned", "Heart " + LINES.item),
        returnable=item % 2,
        weight=0.5 + item,
        label=np.where(item % 2, "Warp", "EMI"),
        status=np.where(HAS_FAILED, "processing", "shipped"),
    )
    dataset = load_content(table.to_csv(index=False))
    assert (get_pairs(dataset), dataset.interactions.feedback) == (get_pairs(LINES), "clicks")


@pytest.mark.parametrize("is_array", [False, True])
def test_suggested_queries_work_on_a_nested_status(is_array, load_content):
    records = []
    for line, status in zip(LINES.itertuples(), mark_failures("failed", "ok"), strict=True):
        nested = [{"sku": line.item, "status": status}] if is_array else {"status": status}
        records.append(
            {"user": line.user, "line": nested} | ({} if is_array else {"sku": line.item})
        )
    content = "\n".join(map(json.dumps, records))
    with pytest.raises(InputError, match=r"line\.status") as error:
        load_content(content)
    for (_, query), expected in zip(FLAG.findall(str(error.value)), [KEPT, LINES], strict=True):
        assert get_pairs(load_content(content, query=shlex.split(query)[0])) == get_pairs(expected)


def test_titles_as_ids_are_not_lists(load_content):
    words = ["Red", "Heart", "Bag", "Lantern"]
    titles = [" ".join(np.roll(words, i)[: 2 + i % 3]) for i in range(len(CLICKS))]
    table = CLICKS.assign(item=titles)
    assert get_pairs(load_content(table.to_csv(index=False))) == get_pairs(table)


@pytest.mark.parametrize("name", ["t_dat", "transaction_timestamp", "when sold"])
def test_only_column_of_event_dates_is_the_time(name, load_content):
    table = LINES.rename(columns={"time": name})
    table = table.assign(
        birth_date="1990-01-01", created_at=LINES.user.map("2020-01-{:0>2}".format)
    )
    rows = load_content(table.to_csv(index=False)).interactions
    assert rows.time.max() == LINES.time.max().timestamp()


def test_line_number_named_item_id_yields_to_the_sku(load_content):
    table = LINES.rename(columns={"item": "sku"}).assign(item_id=range(len(LINES)))
    assert get_pairs(load_content(table.to_csv(index=False))) == get_pairs(LINES)


@pytest.mark.parametrize("options", [{}, {"feedback": "clicks"}])
def test_later_impression_does_not_overwrite_a_click(options, load_content, to_tuples):
    dataset = load_content("user,item,label,time\na,x,1,1\na,x,0,2\nb,y,1,3\nb,x,0,4\n", **options)
    assert to_tuples(dataset) == [("a", "x", 1, 1), ("b", "y", 1, 3)]
