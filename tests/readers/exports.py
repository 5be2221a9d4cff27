"""Synthetic logs in the layouts of common exports."""

import numpy as np
import pandas as pd

ORDER_COUNT, USER_COUNT, ITEM_COUNT = 120, 20, 12


def generate_order_lines(seed=0):
    """Returns orders of one to three lines. Every fifth order has failed."""
    random = np.random.default_rng(seed)
    order = np.arange(ORDER_COUNT).repeat(random.integers(1, 4, ORDER_COUNT))
    user = random.integers(1, USER_COUNT + 1, ORDER_COUNT)[order]
    return pd.DataFrame(
        {
            "order_id": 5_000 + order,
            "user": user.astype(str),
            "item": [f"P{item}" for item in random.integers(ITEM_COUNT, size=len(order))],
            "quantity": random.integers(1, 4, len(order)),
            "time": pd.Timestamp("2025-01-13") + pd.to_timedelta(40_009 * order, "s"),
            "has_failed": order % 5 == 4,
        }
    )


def get_pairs(rows):
    """Returns the sorted (user, item) of each row of a data frame or of a dataset."""
    if isinstance(rows, pd.DataFrame):
        return sorted(zip(rows["user"], rows["item"], strict=True))
    data = rows.interactions
    return sorted(zip(data.user_ids[data.user], data.items.ids[data.item], strict=True))
