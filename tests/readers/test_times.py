import pandas as pd
import pytest

from rbm_tf.errors import InputError

NOON = pd.Timestamp("2025-07-06 12:00:00").timestamp()


@pytest.mark.parametrize(
    "text",
    [
        "2025-07-06 07:00:00 -0500",
        "2025-07-06 08:00:00 EDT",
        "2025-07-06 14:00:00 CEST",
        "2025-07-06 12:00:00 UTC",
        "2025-07-06T17:30:00+05:30",
        "2025-07-06 13:00:00 Europe/London",
        "Sun Jul 06 05:00:00 -0700 2025",
        "Sun Jul  6 12:00:00 2025",
        "Sun, 06 Jul 2025 12:00:00 GMT",
        "Sunday, July 6, 2025 5:00 AM PDT",
        "Sun Jul 06 2025 08:30:00 GMT-0330 (Newfoundland Standard Time)",
        "06/Jul/2025:14:00:00 +0200",
    ],
)
def test_time_zones_and_weekdays_are_read(text, load_content):
    rows = load_content(f'user,item,time\na,x,"{text}"\nb,y,2025-01-01\n').interactions
    assert rows.time[0] == NOON


@pytest.mark.parametrize(
    ("header", "cells"),
    [("date,time", "2025-07-06,12:00"), ("time", "2025070612"), ("time", "202507061200")],
)
def test_split_and_compact_times_are_read(header, cells, load_content):
    content = f"user,item,{header}\na,x,{cells}\nb,y,{cells.replace('12', '13')}\n"
    assert load_content(content).interactions.time.tolist() == [NOON, NOON + 3_600]


@pytest.mark.parametrize("text", ["00000000", "99991231", "20230230"])
def test_invalid_compact_date_is_one_bad_row(text, load_content):
    content = f"user,item,date\na,x,20250706\nb,y,{text}\nb,y,20250707\n"
    with pytest.raises(InputError, match=f'line 3: time "{text}" is not a date'):
        load_content(content)
    assert load_content(content, skip_bad_rows=True).interactions.time[0] == NOON - 43_200
