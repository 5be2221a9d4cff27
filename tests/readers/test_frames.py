from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rbm_tf.data.sources import load

FRAME = pd.DataFrame({"user": ["a", "b"], "item": ["1", "2"], "rating": [5, 3]})
VARIANTS = {
    "index is a column": FRAME.set_index("user", drop=False),
    "period": FRAME.assign(month=pd.period_range("2025-01", periods=2, freq="M")),
    "interval": FRAME.assign(band=pd.cut([1, 2], 2)),
    "two-level header": FRAME.groupby(["user", "item"]).agg({"rating": ["mean"]}),
    "series": FRAME.set_index(["user", "item"]).rating,
    "bytes": FRAME.assign(user=[b"a", b"b"]),
    "binary column": pa.table(FRAME).append_column("raw", pa.array([b"\xff", b"\x00"])),
    "decimal ids": pa.table(FRAME).set_column(
        1, "item", pa.array([Decimal(1), Decimal(2)], pa.decimal128(38, 10))
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_of_a_frame_gives_the_same_ratings(name, to_tuples):
    assert [row[:3] for row in to_tuples(load(VARIANTS[name]))] == [("a", "1", 5), ("b", "2", 3)]


def test_float16_vectors_are_a_feature():
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(np.arange(6, dtype=np.float16)), 3)
    items = load(FRAME, pa.table({"item": ["1", "2"], "vector": vectors})).interactions.items
    assert items.features["vector"].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_rows_of_a_large_table_keep_their_order():
    """DuckDB scans it on several threads, and without times the order is the only one there is."""
    item = np.random.default_rng(0).integers(9, size=600_000)
    user = np.arange(len(item)) % 2
    rows = load(
        pa.Table.from_batches(pa.table({"user": user, "item": item}).to_batches(50_000))
    ).interactions
    assert np.array_equal(rows.item, np.append(item[::2], item[1::2]))
