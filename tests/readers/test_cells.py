from datetime import UTC, datetime

import pytest

from rbm_tf.data.sources import read_test
from rbm_tf.errors import InputError

MIDNIGHT = datetime(2024, 1, 31, tzinfo=UTC).timestamp()
AFTERNOON = MIDNIGHT + 15.5 * 3600
TIMES = {
    "1706715000": AFTERNOON,
    "1706715000000": AFTERNOON,
    "1706715000000000000": AFTERNOON,
    "2024-01-31": MIDNIGHT,
    "2024-01-31T15:30:00Z": AFTERNOON,
    "2024-01-31 17:30:00+02:00": AFTERNOON,
    "2024/01/31 15:30": AFTERNOON,
    "20240131": MIDNIGHT,
    "20240131153000": AFTERNOON,
    "31.01.2024 15:30": AFTERNOON,
    "1/31/24 3:30 PM": AFTERNOON,
    "31-Jan-2024": MIDNIGHT,
    "January 31, 2024": MIDNIGHT,
    "45322": MIDNIGHT,
}


def build_csv(column, *cells):
    return f"user;item;{column}\n" + "".join(f"{n};{n};{cell}\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize("text", TIMES)
def test_timestamps_parse_to_epoch_seconds(text, write_file):
    # `load` would drop the constant time column.
    assert read_test(write_file(build_csv("date", text, text))).time.tolist() == [TIMES[text]] * 2


def test_two_digit_leading_year_requires_date_order(load_content):
    content = build_csv("date", "24/01/31", "24/02/01")
    with pytest.raises(InputError, match="--date_order dmy, mdy or ymd"):
        load_content(content)
    assert load_content(content, date_order="ymd").interactions.time.tolist() == [
        MIDNIGHT,
        MIDNIGHT + 86_400,
    ]
    assert load_content(build_csv("date", "31/01/24", "01/02/24")).interactions.time[0] == MIDNIGHT


def test_ambiguous_day_month_order_raises(load_content):
    content = build_csv("date", "01/02/2024", "02/01/2024")
    with pytest.raises(InputError, match=r'line 2: time "01/02/2024".*--date_order'):
        load_content(content, skip_bad_rows=True)
    first_of_february = MIDNIGHT + 86_400
    assert load_content(content, date_order="dmy").interactions.time[0] == first_of_february
    assert load_content(content, date_order="mdy").interactions.time[1] == first_of_february
    assert load_content(content + "2;2;13/01/2024\n").interactions.time[0] == first_of_february


def test_invalid_date_raises(load_content):
    with pytest.raises(InputError, match='line 3: time "2024-02-30" is not a date'):
        load_content(build_csv("date", "2024-02-01", "2024-02-30"))


def test_third_column_of_timestamps_gets_time_role(load_content, to_tuples):
    assert to_tuples(load_content("a,b,1706715000\nc,d,1706715001\n"))[0] == (
        "a",
        "b",
        1,
        AFTERNOON,
    )


def test_ambiguous_decimal_comma_raises(load_content):
    content = build_csv("plays", "1,250", "7")
    with pytest.raises(InputError, match=r'line 2: rating "1,250".*--decimal'):
        load_content(content)
    assert load_content(content, decimal="point").interactions.value.tolist() == [1250, 7]
    assert load_content(content, decimal="comma").interactions.value.tolist() == [1.25, 7]
    assert load_content(content + "2;2;0,5\n").interactions.value.tolist() == [1.25, 7, 0.5]


def test_ambiguous_decimal_point_in_count_raises(load_content):
    with pytest.raises(InputError, match="--decimal"):
        load_content(build_csv("plays", "1.250", "7"))
    assert load_content(
        build_csv("plays", "1.250", "7"), decimal="comma"
    ).interactions.value.tolist() == [
        1250,
        7,
    ]
    assert load_content(build_csv("playtime", "1.250", "7.5")).interactions.value.tolist() == [
        1.25,
        7.5,
    ]


def test_decimal_point_in_rating_is_not_a_thousands_separator(load_content):
    assert load_content(build_csv("rating", "3,5", "4.125")).interactions.value.tolist() == [
        3.5,
        4.125,
    ]


@pytest.mark.parametrize("text", ["-1200", "(1200)", "1200-", "\u22121200", "-1\xa0200"])
def test_accounting_formats_parse_as_negative(text, write_file):
    assert read_test(write_file(build_csv("quantity", text, "7"))).value.tolist() == [-1200, 7]
