"""Jobs that update a stored model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rbm_tf import Recommender, export, train
from rbm_tf.data.sources import load
from rbm_tf.storage.model_directory import SUMMARY_FILE, load_model
from tests.training.previous_models import copy_custom_model, copy_shop_model, read_files
from tests.training.shop_logs import get_custom_log, get_last_increment, get_shop_log, to_frame

FORMAT_1_DIR = Path(__file__).parent / "storage" / "format_1"


@pytest.fixture
def shop_dir(tmp_path_factory):
    return copy_shop_model(tmp_path_factory)


@pytest.fixture
def custom_dir(tmp_path_factory):
    return copy_custom_model(tmp_path_factory)


def run_command(module, *arguments):
    module.command.run(module.main, list(map(str, arguments)))


def recommend_for_empty_history(recommender, k=10):
    return [recommendation.item for recommendation in recommender.recommend([], k)]


def test_append_merges_rows_reports_metrics_and_is_idempotent(shop_dir, tmp_path, capsys):
    increment, path = get_last_increment(), tmp_path / "increment.csv"
    increment.to_csv(path, index=False)
    flags = "--data", path, "--warm_start", shop_dir, "--model_dir", shop_dir, "--append"
    run_command(train, *flags)
    stderr = capsys.readouterr().err
    model = load_model(shop_dir)
    assert to_frame(model.interactions).equals(to_frame(load(get_shop_log()).interactions))
    settings = model.settings
    assert (settings.preset, settings.hidden_units, settings.seed) == ("fast", 16, 3)
    report = json.loads((shop_dir / SUMMARY_FILE).read_text())["refresh"]
    assert 20 < report["users"] <= increment.customer.nunique()
    # A model that had trained on these rows would score far higher, as they would be repeats.
    assert report["new"] == pytest.approx(report["earlier"], rel=0.2)
    assert f"nDCG@10 {report['new']['ndcg']:.4f} (was {report['earlier']['ndcg']:.4f})" in stderr
    assert "--seen include" in stderr

    expected_files = read_files(shop_dir)
    (shop_dir / SUMMARY_FILE).write_text("{}")  # as after a kill between the two writes
    run_command(train, *flags)
    assert "Nothing is new" in capsys.readouterr().err
    assert read_files(shop_dir) == expected_files


def test_warm_start_applies_stored_columns_and_drops_a_removed_item(custom_dir):
    log, top_item = get_custom_log(), recommend_for_empty_history(Recommender.load(custom_dir))[0]
    recommender = Recommender.fit(log[log.what != top_item], warm_start=custom_dir)
    assert top_item not in recommend_for_empty_history(recommender, k=1_000)


def test_appended_crawler_does_not_determine_popularity(custom_dir):
    items = get_custom_log().what.value_counts().index  # the least popular are visited last
    dates = pd.Timestamp("2024-12-10") + pd.to_timedelta(np.arange(len(items)), "min")
    rows = pd.DataFrame({"who": "bot", "what": items, "quantity": 1, "date": dates})
    before = recommend_for_empty_history(Recommender.load(custom_dir))
    after = recommend_for_empty_history(Recommender.fit(rows, warm_start=custom_dir, append=True))
    assert len(set(before) & set(after)) >= 9


def test_validation_ndcg_of_the_ensemble_is_close_to_the_best_base_model(custom_dir):
    summary = load_model(custom_dir).summary
    best_ndcg = max(report["ndcg"] for report in summary["components"].values())
    assert summary["val_ndcg"] > 0.95 * best_ndcg


@pytest.mark.parametrize("name", ["fast-timed", "binary-implicit"])
def test_append_to_a_format_1_model_is_idempotent(name, tmp_path):
    model_dir = shutil.copytree(FORMAT_1_DIR / name, tmp_path / "model")
    rows = to_frame(load_model(model_dir).interactions)
    increment = rows[-3:].assign(user="new user")
    for _ in range(2):
        Recommender.fit(increment, warm_start=model_dir, model_dir=model_dir, append=True)
        summary = load_model(model_dir).summary
        assert (summary["events"], summary["preset"]) == (len(rows) + 3, name.split("-")[0])


@pytest.mark.parametrize(
    ("module", "flag"),
    [
        (train, "model_dir"),
        (train, "warm_start"),
        (train, "tensorboard_dir"),
        (export, "export_dir"),
    ],
)
def test_url_is_rejected_as_a_directory(module, flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = (tmp_path / "output").as_uri()
    with pytest.raises(SystemExit) as raised:
        run_command(module, f"--{flag}", url)
    assert f"--{flag} {url} is a URL" in str(raised.value)
    assert not list(tmp_path.iterdir())
