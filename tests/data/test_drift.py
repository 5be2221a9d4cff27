"""The drift detection behind `guards.check_new_rows`, which needs no model."""

import numpy as np
import pandas as pd

from rbm_tf.data.drift import find_item_drift
from rbm_tf.data.sources import load, read_test
from tests.training.shop_logs import split_custom_log, to_standard_columns


def test_partial_launch_with_a_new_id_format_is_not_drift():
    initial_rows, increment, _ = map(to_standard_columns, split_custom_log())
    keeps_id = np.arange(len(increment)) % 2 == 0
    launch = increment.assign(item=increment.item.where(keeps_id, "new-" + increment.item))
    assert find_item_drift(load(initial_rows).interactions, read_test(launch)) is None


def test_daily_catalog_turnover_is_not_drift():
    random = np.random.default_rng(0)
    days = np.sort(random.integers(31, size=9_000))
    ranks = random.zipf(1.5, 9_000) % 26
    items = [f"{day}-{chr(97 + rank)}" for day, rank in zip(days, ranks, strict=True)]
    rows = pd.DataFrame({"user": random.integers(900, size=9_000), "item": items})
    rows["time"] = 1.6e9 + 86_400 * days + random.integers(3_600, size=9_000)
    increment = rows[days == 30].assign(item=lambda table: table.item + "_slug")
    assert find_item_drift(load(rows[days < 30]).interactions, read_test(increment)) is None


def test_swapped_numeric_id_columns_are_drift():
    random = np.random.default_rng(0)
    item_ids = random.permutation(2_000)
    rows = pd.DataFrame({"user": random.integers(2_000, size=30_000)})
    rows["item"] = item_ids[(2_000 * random.random(30_000) ** 3).astype(int)]
    previous, increment = load(rows[:-300]).interactions, rows[-300:]
    assert find_item_drift(previous, read_test(increment)) is None
    swapped = increment.rename(columns={"user": "item", "item": "user"})
    assert "swapped" in find_item_drift(previous, read_test(swapped))
