import numpy as np
import pandas as pd
import pytest

from rbm_tf.data.sources import load

SECONDS_PER_DAY = 86_400


@pytest.fixture(scope="module")
def log():
    """Five days of six events per user, oldest first. Each item has one likely successor."""
    rng = np.random.default_rng(0)
    successor, item = rng.permutation(200), rng.integers(200, size=(30, 150))
    for step in range(1, 30):
        item[step] = np.where(rng.random(150) < 0.7, successor[item[step - 1]], item[step])
    step, user = np.indices(item.shape).reshape(2, -1)
    time = (19_000 + step // 6) * SECONDS_PER_DAY
    return pd.DataFrame({"user": user + 100, "item": item.ravel(), "time": time})


def load_sequence(frame):
    events = load(frame).interactions
    return events.items.ids[events.item].astype(int).tolist(), events.time


SEQUENTIAL_ORDERS = {
    "oldest first": lambda log: log,
    "newest first": lambda log: log[::-1],
    "only days reversed": lambda log: log.sort_values("time", ascending=False, kind="stable"),
}


@pytest.mark.parametrize("order", SEQUENTIAL_ORDERS)
def test_daily_log_keeps_file_order_with_subsecond_offsets(order, log):
    items, time = load_sequence(SEQUENTIAL_ORDERS[order](log))
    expected = log.sort_values("user", kind="stable")
    assert items == expected.item.tolist()
    assert np.floor(time).tolist() == expected.time.tolist()
    assert (np.diff(time.reshape(150, 30)) > 0).all()


NON_SEQUENTIAL_ORDERS = {
    "by item": lambda log: log.sort_values(["item"]),
    "by day and item": lambda log: log.sort_values(["time", "item"]),
    "by day and title": lambda log: log.assign(k=log.item * 77 % 200).sort_values(["time", "k"]),
    "by day only": lambda log: log.sample(frac=1, random_state=1).sort_values("time"),
}


@pytest.mark.parametrize("order", NON_SEQUENTIAL_ORDERS)
def test_non_sequential_order_equals_shuffled_file(order, log):
    items, time = load_sequence(NON_SEQUENTIAL_ORDERS[order](log))
    assert items == load_sequence(log.sample(frac=1, random_state=0))[0]
    assert not (time % SECONDS_PER_DAY).any()
    assert 0.4 < (np.diff(np.reshape(items, (-1, 6))) > 0).mean() < 0.6


def test_ties_at_second_resolution_ignore_file_order(log):
    timed = log.assign(time=log.time + log.user)
    assert load_sequence(timed)[0] == load_sequence(timed[::-1])[0]


def test_rows_without_timestamps_keep_file_order(log):
    assert (
        load_sequence(log[["user", "item"]])[0]
        == log.sort_values("user", kind="stable").item.tolist()
    )
