"""A raw history with returns gives the results of the stored history, through every interface."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from rbm_tf import Recommender
from rbm_tf.data.options import ReadOptions
from rbm_tf.data.returns import cancel_returns
from rbm_tf.data.sources import load
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.saved_model.returns import apply_returns
from tests import synthetic

ITEM_COUNT = 10
START_TIME = synthetic.START_TIME


def generate_log(seed, user_count=40):
    """Returns rows dense enough for partial, excess and early returns, re-purchases and ties."""
    rng = np.random.default_rng(seed)
    row_count = 20 * user_count
    user = rng.integers(user_count, size=row_count)
    item = (user + rng.geometric(0.35, row_count)) % ITEM_COUNT
    return pd.DataFrame(
        {
            "user": synthetic.generate_ids(user_count)[user],
            "item": synthetic.generate_ids(ITEM_COUNT)[item],
            "quantity": rng.choice([-4, -1, -1, -0.3, 0, 0.1, 0.2, 1, 1, 2, 3], row_count),
            "time": START_TIME + rng.choice([0, 0.5, 99, 7_000, 90_000, 900_000], row_count),
        }
    )


def get_histories(log):
    return {
        user: list(rows.drop(columns="user").itertuples(index=False, name=None))
        for user, rows in log.groupby("user")
    }


def get_table_scores(chunks):
    table = pd.concat(map(pd.DataFrame, chunks))
    return dict(zip(zip(table.user, table.item, strict=True), table.score, strict=True))


def get_batch_scores(model, histories, **options):
    batch_results = model.recommend_batch(histories.values(), ITEM_COUNT, **options)
    return {
        (user, result.item): result.score
        for user, results in zip(histories, batch_results, strict=True)
        for result in results
    }


def apply_to_one_item(scale, quantities, times=None, rows=None):
    row = tf.constant(rows or [0] * len(quantities))
    time = None if times is None else tf.constant(times, tf.float64)
    events = HistoryBatch(row, 0 * row, row[-1] + 1, 1, tf.constant(quantities, tf.float32), time)
    return apply_returns(events, scale).value.numpy().tolist()


def build_recommender(model, log, feedback):
    """Returns a recommender with the weights of `model`, and `log` as its training data."""
    dataset, items = load(log, options=ReadOptions(feedback=feedback)), model.interactions.items
    assert dataset.ingestion_state.has_quantities
    stored = dataset.interactions
    stored = replace(stored, items=items, item=items.get_indices(stored.items.ids)[stored.item])
    scale = replace(model.scale, feedback=feedback)
    return Recommender(
        replace(model, interactions=stored, scale=scale, ingestion_state=dataset.ingestion_state)
    )


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_graph_cancellation_matches_training(shop_model, seed, has_times):
    log = generate_log(seed)
    columns = log.user.astype(int), log.item.astype(int), log.quantity
    raw = synthetic.build_interactions(*columns, log.time if has_times else None, "counts")
    expected = cancel_returns(raw.select(raw.value != 0))
    for events in (raw, expected):
        actual = apply_returns(
            HistoryBatch.from_users(events, synthetic.get_all_users(raw)), shop_model.scale
        )
        np.testing.assert_array_equal(actual.row, expected.user)
        np.testing.assert_array_equal(actual.item, expected.item)
        np.testing.assert_allclose(actual.value, expected.value, rtol=1e-5)


@pytest.mark.parametrize(
    ("quantities", "times", "expected"),
    [
        ([1, -1], [0, 99], [-1]),
        ([3, -1], [0, 99], [2]),
        ([-1, 1], [0, 99], [1]),
        ([1, -1, 2], [0, 99, 200], [2]),
        ([-1, 3], [0.1, 0.2], [2]),
        ([-1, 3], None, [2]),
        ([-1, 3], [0, math.nan], [3]),
        ([2, 3, -2], [0, 0, 99], [2, 1]),
        ([3, 2, -2], [0, 0, 99], [1, 2]),
        ([math.nan, -1], None, [-1]),
        ([math.nan, 1, -1], None, [math.nan]),
        ([0], None, []),
        ([1, -1, 0], [0, 99, 200], [-1]),
    ],
)
def test_returns_cancel_latest_earlier_purchases(shop_model, quantities, times, expected):
    np.testing.assert_array_equal(apply_to_one_item(shop_model.scale, quantities, times), expected)


def test_extreme_quantities_do_not_affect_other_rows(shop_model):
    quantities = [math.inf, 3e38, -math.inf, 3, -1, math.inf, -1]
    values = apply_to_one_item(shop_model.scale, quantities, rows=[0, 0, 0, 1, 1, 2, 2])
    assert values[1] == 2


@pytest.mark.parametrize(("feedback", "seen"), [("counts", "only"), ("clicks", "include")])
def test_raw_histories_match_stored_histories(shop_model, feedback, seen):
    log = generate_log(0)
    shop = build_recommender(shop_model, log, feedback)
    options = {"seen": seen, "allow": synthetic.generate_ids(ITEM_COUNT)}
    expected = pytest.approx(get_table_scores(shop.recommend_all(**options)), rel=1e-3)
    histories = get_histories(log)
    stored = {user: shop.history(user, times=True) for user in histories}
    assert get_table_scores(shop.recommend_all(histories=log, **options)) == expected
    assert get_batch_scores(shop, histories, **options) == expected
    assert get_batch_scores(shop, stored, **options) == expected


def test_negative_event_weights_are_not_returns(shop_model):
    history = [("0001", -5, START_TIME), ("0001", 1, START_TIME + 99), ("0002", 1, START_TIME)]
    table = pd.DataFrame(history, columns=["item", "weight", "time"]).assign(user="new")
    model = Recommender(shop_model)
    assert [result.item for result in model.recommend(history, seen="only")] == ["0002"]
    assert list(get_table_scores(model.recommend_all(histories=table, seen="only"))) == [
        ("new", "0002")
    ]
