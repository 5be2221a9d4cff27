import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rbm_tf
from rbm_tf import evaluate
from rbm_tf.data.catalog import Catalog
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.log_sample import generate_log

MARKUP = '<script>alert("&")</script>[bold]'


def run_evaluate(*arguments):
    evaluate.command.run(evaluate.main, list(map(str, arguments)))


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).iterdir()}


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_default_flags_leave_the_model_unchanged_and_the_report_escapes_markup(
    small_dataset, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    data = small_dataset.interactions
    titles = np.where(np.arange(len(data.items)) % 2, "<img src=x>", "").astype(object)
    catalog = Catalog(MARKUP + data.items.ids, titles, data.items.genres)
    events = data.user, data.item, np.ones_like(data.value)
    clicks = Interactions(MARKUP + data.user_ids, catalog, *events, feedback="clicks")
    rbm_tf.Recommender.fit(clicks, model_dir="artifacts/model", epochs=1, hidden_units=8)
    model_files = read_files("artifacts/model")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    run_evaluate()

    assert read_files("artifacts/model") == model_files
    results = json.loads(Path("artifacts/evaluation.json").read_text())
    assert results["counts"]["training_rows"] + results["counts"]["test_rows"] == 2_000
    assert set(results["skipped"]) == {"biases", "recent_popularity"}
    output, page = capsys.readouterr(), ParsedPage("artifacts/report.html")
    assert f"{results['metrics']['ease']['ndcg']['value']:.4f}" in output.out
    assert results["verdicts"][0] in output.err and results["verdicts"][0] in page.text
    assert f"User {MARKUP}" in page.text and f"Item {MARKUP}" in page.text
    assert "<img src=x>" in page.text
    assert "svg" in page.tags and not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}


def test_time_split_with_repeats_reports_the_lift_over_precomputed_lists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = generate_log(users=150, items=50, events=3_000)
    rows = pd.DataFrame({"user": log.user, "item": log.item, "timestamp": log.time.astype(int)})
    rows.to_csv("log.csv", index=False)
    cutoff = rows.timestamp.quantile(0.8, interpolation="lower")
    training, test = rows[rows.timestamp <= cutoff], rows[rows.timestamp > cutoff]
    last_items = training.groupby("user").item.last()
    last_items.to_csv("lists.csv")
    flags = "--data log.csv --split time --seen include --against lists.csv --diversity 0.9"
    run_evaluate(*flags.split(), "--preset", "fast", "--epochs", 2)

    results = json.loads(Path("artifacts/evaluation.json").read_text())
    metrics, text = results["metrics"], ParsedPage("artifacts/report.html").text
    relevant = test[test.user.isin(training.user)].groupby("user").item.agg(set)
    recall = np.mean([(last_items[user] in items) / len(items) for user, items in relevant.items()])
    assert 0 < recall == pytest.approx(metrics["against"]["recall"]["value"])
    lift = metrics["rbm"]["ndcg"]["value"] / metrics["against"]["ndcg"]["value"] - 1
    assert f"Lift in nDCG@10 over lists.csv: {lift:+.1%}" in text
    assert metrics["rbm"]["ndcg"] != metrics["without_diversity"]["ndcg"]
    assert "Data: log.csv" in text and f"{pd.Timestamp(cutoff, unit='s')} UTC" in text
    for name in ("rbms_alone", "favourites"):
        assert f"{metrics[name]['ndcg']['value']:.4f}" in text
    assert f"{results['components']['popularity']['adds_ndcg']:+.4f}" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "holds no model"),
        (["--output", "artifacts/model/summary.json"], "belongs to the model"),
        (["--report", "artifacts/model/model.npz"], "a .html file"),
        (["--report", "gs://bucket/report.html"], "is a URL"),
        (["--against", "lists.json", "--output", "lists.json"], "would overwrite the input"),
        (["--data", "sample", "--against", "nothing.csv"], "nothing.csv"),
        (["--data", "sample", "--diversity", "2"], "from 0 to 1"),
        (["--data", "sample", "--seen", "only"], "no test row is one"),
    ],
)
def test_invalid_flags_exit_with_an_error_message(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lists.json").touch()
    with pytest.raises(SystemExit, match=message):
        run_evaluate(*arguments)


def test_importing_the_command_does_not_import_tensorflow():
    code = "import sys, rbm_tf.evaluate, rbm_tf.experiment; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
