from dataclasses import replace
from math import log2

import numpy as np
import pandas as pd
import pytest

from rbm_tf import InputError
from rbm_tf.data.sample import generate
from rbm_tf.experiment import Experiment


@pytest.fixture(scope="module")
def held_out(recommender):
    """Test rows for the shared model, with a cold user and a cold item."""
    rng, data = np.random.default_rng(0), recommender.model.interactions
    rows = [("cold_user", data.items.ids[0], 5), (data.user_ids[0], "cold_item", 5)]
    for user in data.user_ids[:40]:
        items = [entry.item for entry in recommender.recommend_for_user(user, 30)]
        rows += [(user, item, rng.integers(1, 6)) for item in rng.choice(items, 6, False)]
    return pd.DataFrame(rows, columns=["user", "item", "rating"])


def test_metrics_match_the_public_recommender_interface(recommender, model_dir, held_out, tmp_path):
    evaluation = Experiment(model=model_dir, test=held_out, against=recommender).run()
    results, metrics = evaluation.results, evaluation.metrics
    ndcgs, lists = [], pd.concat(map(pd.DataFrame, recommender.recommend_all()))
    for user, rows in held_out.query("rating >= 4 and user != 'cold_user'").groupby("user"):
        ranking = enumerate(lists.item[lists.user == user], 1)
        dcg = sum(1 / log2(rank + 1) for rank, item in ranking if item in set(rows.item))
        ndcgs.append(dcg / sum(1 / log2(index + 2) for index in range(len(rows))))
    errors = recommender.predict(held_out.user, held_out.item) - held_out.rating
    expected = {"ndcg": np.mean(ndcgs), "rmse": (errors**2).mean() ** 0.5}
    expected["mae"] = errors.abs().mean()
    actual = {name: metrics["rbm"][name]["value"] for name in expected}
    assert actual == pytest.approx(expected, abs=1e-5)
    baselines = {"popularity", "recent_popularity", "ease", "biases"}
    assert set(metrics) == {"rbm", "rbms_alone", "against", *baselines}
    assert metrics["against"] == metrics["rbm"]
    assert metrics["rbms_alone"] != metrics["rbm"]
    assert sum(group["users"] for group in results["by_history_length"]) == len(ndcgs)
    observed = [level["observed"] for level in results["calibration"]["levels"]]
    assert observed == pytest.approx(list(held_out.rating.value_counts(True).sort_index()))

    evaluation.write_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<h2>New items</h2>" in page and f"<title>{observed[0]:.4f}</title>" in page


def test_test_rows_do_not_leak_into_histories_early_stopping_or_baselines():
    """Altering the items and ratings of the test rows changes the metrics and nothing else."""
    data = generate(users=100, items=40, ratings=1_500, seed=2).interactions
    original = Experiment(data, split="users", preset="fast")
    test, item, value = original.targets.pairs, data.item.copy(), data.value.copy()
    is_test = np.isin(data.user * 40 + data.item, test.user * 40 + test.item)
    for user in np.unique(test.user):
        mask = is_test & (data.user == user)
        item[mask] = np.setdiff1d(np.arange(40), item[data.user == user])[: mask.sum()]
    # Relevant ratings stay relevant, so the same users are ranked.
    value[is_test] = np.where(value[is_test] >= 4, 9 - value[is_test], 1)
    altered = Experiment(replace(data, item=item, value=value), split="users", preset="fast")

    def get_invariants(results):
        log = [entry | {"seconds": 0} for entry in results["log"]]
        lists = [[entry["item"] for entry in sample["picks"]] for sample in results["samples"]]
        coverage = [metrics.get("coverage") for metrics in results["metrics"].values()]
        return log, lists, coverage, results["baseline_settings"]

    original_results, altered_results = original.run().results, altered.run().results
    assert "val_ndcg" in original_results["log"][0]
    assert get_invariants(original_results) == get_invariants(altered_results)
    assert original_results["metrics"]["rbm"]["ndcg"] != altered_results["metrics"]["rbm"]["ndcg"]


def test_training_rows_in_the_test_data_are_reported(recommender, held_out, caplog, monkeypatch):
    monkeypatch.setattr("rbm_tf.experiment.logger.handlers", [caplog.handler])
    user = recommender.model.interactions.user_ids[0]
    seen = pd.DataFrame([(user, *row) for row in recommender.history(user)], columns=list(held_out))
    experiment = Experiment(model=recommender, test=pd.concat([held_out, seen]))
    assert f"excluded {len(seen)} test user-item pairs" in caplog.text
    assert "--seen include" in caplog.text
    assert len(experiment.targets.pairs) == len(held_out)
    with pytest.raises(InputError, match="every test row is a training row"):
        Experiment(model=recommender, test=seen)


def test_refit_inherits_the_settings_of_the_model(model_dir):
    settings = Experiment(model=model_dir, hidden_units=7).settings
    assert (settings["epochs"], settings["hidden_units"]) == (10, 7)


def test_invalid_arguments_are_rejected_before_training(recommender, held_out):
    for message, arguments in {
        "cannot be combined with --split": {"test": held_out, "split": "last"},
        "--epochs cannot change": {"test": held_out, "epochs": 3},
        "no test user has a history": {"test": held_out.assign(user="cold_user")},
        "test rating of 4 or more": {"test": held_out.assign(rating=2)},
        "no rating column": {"test": held_out[["user", "item"]]},
        "between 0 and 1": {"test_share": 20},
        "no split 'newest'": {"split": "newest"},
        "Choose exclude, include, only": {"seen": "all"},
        "k is 0": {"k": 0},
        "either data": {"data": "sample"},
    }.items():
        with pytest.raises(InputError, match=message):
            Experiment(model=recommender, **arguments)
