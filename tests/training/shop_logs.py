"""A purchase log and its increments. This module does not import TensorFlow."""

from functools import cache

import numpy as np
import pandas as pd

from rbm_tf.data import shop_sample


@cache
def get_shop_log():
    """Has guest rows, and column names that the reader infers."""
    return shop_sample.generate(250, 150, 1_500)[0].to_pandas()


def get_last_increment():
    log = get_shop_log()
    return log[log.date >= "2024-12-17"]


def get_custom_log():
    """Has no guest rows, and column names that need `--columns`."""
    return get_shop_log().dropna().rename(columns={"customer": "who", "product": "what"})


def split_custom_log():
    """Returns the initial rows, and two consecutive increments."""
    log = get_custom_log()
    period = np.searchsorted(["2024-12-10", "2024-12-20"], log.date)
    return [log[period == index] for index in range(3)]


def to_standard_columns(rows):
    return rows.rename(columns={"who": "user", "what": "item"})


def to_frame(rows):
    columns = {"user": rows.user_ids[rows.user], "item": rows.items.ids[rows.item]}
    columns["rating" if rows.feedback == "ratings" else "count"] = rows.value
    return pd.DataFrame(columns | ({} if rows.time is None else {"time": rows.time}))
