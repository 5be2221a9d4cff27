import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from rbm_tf.cli import dispatch

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1], {})
    assert "item='y'" in capsys.readouterr().out
    assert (tmp_path / "artifacts/small-export/1/saved_model.pb").exists()


def test_the_shop_page_runs_as_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    lists = {}
    for section in (ROOT / "docs/shop.md").read_text().split("\n## "):
        for line in "".join(re.findall(r"```sh\n(.*?)```", section, re.S)).splitlines():
            if not line.startswith("rbm-tf "):
                subprocess.run(line, shell=True, check=True, capture_output=True)
                continue
            monkeypatch.setattr(sys, "argv", shlex.split(line))
            dispatch.main()  # here, to import TensorFlow only once
            printed = capsys.readouterr().out.splitlines()
            if "recommend" in line and "--output" not in line:
                items = [json.loads(record)["item"] for record in printed]
                assert len(items) == 5, line
                lists.setdefault(section.partition("\n")[0], items)

    invoices, email = pd.read_csv("invoices.csv"), pd.read_csv("email.csv")
    category = pd.read_csv("products.csv", index_col="product").category
    assert (category[lists["The product page"]] == category["P0101"]).sum() >= 3
    in_stock = [*email.item, *lists["The product page"], *lists["The basket"]]
    assert not any(item.endswith("0") for item in in_stock)
    assert {*lists["Buy it again"]} <= {*invoices["product"][invoices.customer == "C0007"]}
    assert not {*lists["New products"]} & {*invoices["product"]}
    summary = json.loads(Path("artifacts/model/summary.json").read_text())
    assert (summary["users"], summary["items"]) == (invoices.customer.nunique(), len(category))
    assert summary["refresh"]["users"] > 0
    assert Path("artifacts/export/1/saved_model.pb").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
