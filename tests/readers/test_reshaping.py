import json

import pandas as pd
import pyarrow as pa
import pytest

from rbm_tf.data.options import ReadOptions
from rbm_tf.data.sources import load
from rbm_tf.errors import InputError
from tests.readers.exports import generate_order_lines, get_pairs

RECORDS = [
    {"user": "a", "lines": [{"product": {"id": "x"}}, {"product": {"id": "y"}}]},
    {"user": "b", "lines": []},
    {"user": "c", "lines": None},
    {"user": "c", "lines": [{"product": {"id": "x"}}]},
]
EXPECTED_PAIRS = [("a", "x"), ("a", "y"), ("c", "x")]


def to_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("columns", [None, "item=lines.product.id"])
@pytest.mark.parametrize("convert", [to_json_lines, pa.Table.from_pylist, pd.DataFrame])
def test_array_of_objects_gives_one_event_for_each_element(convert, columns, write_file):
    source = convert(RECORDS)
    source = write_file(source) if isinstance(source, str) else source
    assert get_pairs(load(source, options=ReadOptions(columns))) == EXPECTED_PAIRS


def test_array_without_an_id_is_not_expanded(load_content):
    records = [{"params": [{"key": "k"}, {"key": "l"}]} | record for record in RECORDS]
    assert get_pairs(load_content(to_json_lines(records))) == EXPECTED_PAIRS


def test_array_of_ids_gives_one_event_for_each_element(load_content):
    content = "user,basket\na,\"['x', 'y']\"\nc,['x']\n"
    assert get_pairs(load_content(content)) == EXPECTED_PAIRS


def test_nested_rating_is_read_beside_top_level_ids(load_content, to_tuples):
    records = [
        {"user": u, "item": f"[{u}] Desk [oak]", "review": {"rating": r}} for u, r in ("a4", "b2")
    ]
    expected = [("a", "[a] Desk [oak]", 4), ("b", "[b] Desk [oak]", 2)]
    assert to_tuples(load_content(to_json_lines(records))) == expected


def test_object_as_an_id_is_refused_with_the_path(load_content):
    with pytest.raises(InputError, match=r"array.*--columns item=lines\.product\.id\."):
        load_content(to_json_lines(RECORDS), columns="item=lines")


def test_invalid_element_is_located_by_its_line(load_content):
    with pytest.raises(InputError, match="line 5: the item is missing"):
        load_content(to_json_lines([*RECORDS, {"user": "d", "lines": [{"product": {}}]}]))


def test_value_on_an_orders_first_line_applies_to_its_other_lines(load_content):
    lines = generate_order_lines()
    has_failed = lines.pop("has_failed")
    status = has_failed.map({True: "voided", False: "paid"}).where(~lines.order_id.duplicated())
    content = lines.assign(status=status).to_csv(index=False)
    dataset = load_content(content, columns="event=status", events="paid=1,voided=0")
    assert get_pairs(dataset) == get_pairs(lines[~has_failed])


def test_product_variants_take_their_products_title(load_content):
    rows = [f"p{n},Title {n},{n}-S,a.jpg\np{n},,{n}-L,\np{n},,,b.jpg\n" for n in range(3)]
    items = "Handle,Title,Variant SKU,Image\n" + "".join(rows)
    catalog = load_content("user,item\na,0-L\nb,2-S\n", items).interactions.items
    assert catalog.ids.tolist() == ["0-L", "0-S", "1-L", "1-S", "2-L", "2-S"]
    assert catalog.titles.tolist() == [f"Title {n // 2}" for n in range(6)]
