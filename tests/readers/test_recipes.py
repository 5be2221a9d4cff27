"""Runs the reading flags of each recipe in docs/data.md on a file of its layout."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rbm_tf.data.options import ReadOptions
from rbm_tf.data.sources import load
from tests.readers.exports import generate_order_lines, get_pairs

PAGE = (Path(__file__).parents[2] / "docs/data.md").read_text()
COMMANDS = re.findall(r"```sh\n(.*?)```", PAGE.split("### Recipes")[1].split("\n## ")[0], re.S)


@pytest.fixture
def expected_pairs(tmp_path, monkeypatch):
    """Writes the exports. In each, the failed orders' lines are the rows to leave out."""
    monkeypatch.chdir(tmp_path)
    lines = generate_order_lines()
    has_failed = lines.pop("has_failed")
    status = pd.Series(np.where(has_failed, "refunded", "paid")).where(~lines.order_id.duplicated())
    shopify = {"Name": lines.order_id, "Email": lines.user, "Financial Status": status}
    shopify |= {"Created at": lines.time.dt.strftime("%F %T -0500"), "Lineitem sku": lines.item}
    pd.DataFrame(shopify | {"Lineitem quantity": 1}).to_csv("orders_export.csv", index=False)
    products = {"Handle": "mug", "Title": ["Mug", *[""] * 11], "Variant SKU": lines.item.unique()}
    pd.DataFrame(products).to_csv("products_export.csv", index=False)

    is_guest = has_failed & (lines.order_id % 2 == 0)
    status = np.where(has_failed & ~is_guest, "wc-failed", "wc-completed")
    woocommerce = lines.assign(status=status, user=lines.user.mask(is_guest, "0"))
    woocommerce.to_csv("order_lines.csv", index=False)
    impressions = lines.drop(columns="quantity").assign(is_click=1 - has_failed)
    impressions.to_csv("impressions.csv", index=False)

    ga4, segment = [], []
    for line, is_left_out in zip(lines.itertuples(), has_failed, strict=True):
        name = ["view_item_list", "page_view"][line.Index % 2] if is_left_out else "add_to_cart"
        items = [] if name == "page_view" else [{"item_id": line.item, "price": 2.5}]
        event = {"event_name": name, "event_timestamp": line.time.value // 1000, "items": items}
        ga4.append(event | {"user_id": None, "user_pseudo_id": line.user})
        name, key = ("Signed In", "method") if is_left_out else ("Product Viewed", "product_id")
        event = {"event": name, "userId": line.user, "timestamp": line.time.isoformat()}
        segment.append(event | {"properties": {key: line.item}})
    for path, records in (("ga4.jsonl", ga4), ("segment.jsonl", segment)):
        Path(path).write_text("\n".join(map(json.dumps, records)))
    return get_pairs(lines[~has_failed])


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[3])
def test_recipe_keeps_exactly_the_valid_events(command, expected_pairs):
    arguments = shlex.split(command.replace("\\\n", ""))[2:]
    flags = {name[2:]: value for name, value in zip(arguments[::2], arguments[1::2], strict=True)}
    dataset = load(flags.pop("data"), flags.pop("items", None), ReadOptions(**flags))
    assert get_pairs(dataset) == expected_pairs
    assert dataset.interactions.has_timestamps
