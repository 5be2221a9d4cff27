"""Version 0.2.0 saved the models in format_2 and their responses. Never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pytest

from rbm_tf import Recommender
from rbm_tf.storage.format_2 import migrate_header
from tests.storage.archives import read_header_and_arrays

FORMAT_2_DIR = Path(__file__).parent / "format_2"
MODEL_NAMES = sorted(path.name for path in FORMAT_2_DIR.iterdir())


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_migrated_model_reproduces_its_recorded_responses(name, tmp_path):
    Recommender.load(FORMAT_2_DIR / name).save(tmp_path)
    recommender = Recommender.load(tmp_path)
    for query in json.loads((FORMAT_2_DIR / name / "answers.json").read_text()):
        response = getattr(recommender, query["method"])(*query["arguments"], **query["options"])
        for field, expected in query["answer"].items():
            actual = {entry.item: getattr(entry, field) for entry in response}
            assert actual == pytest.approx(expected, rel=1e-3, abs=1e-5), query


def test_model_exports_and_warm_starts(tmp_path):
    previous = Recommender.load(FORMAT_2_DIR / "binary")
    assert (previous.export(tmp_path) / "saved_model.pb").exists()
    data = previous.model.interactions
    updated = Recommender.fit(data, warm_start=previous, epochs=1, learning_rate=1e-9).model
    expected = previous.model.warm_weights["choice_rbm"]["weights"]
    assert updated.warm_weights["choice_rbm"]["weights"] == pytest.approx(expected, abs=1e-5)
    assert updated.ensemble is previous.model.ensemble


def test_training_state_is_derived_from_a_validated_summary():
    header = migrate_header(*read_header_and_arrays(FORMAT_2_DIR / "validated"))
    assert header["training_state"] == {
        "horizon": None,
        "is_warm_started": False,
        "has_held_out_weights": True,
        "tuned_parameters": {
            "item_rbm": {"ridge_penalty": 0.5},
            "ease": {
                "penalty": 116.75,
                "popularity_penalty": 1.0,
                "target_exponent": 0.15,
                "source_exponent": 0.15,
            },
            "svd": {"target_exponent": 0.95, "source_exponent": 0.05},
            "biases": {"penalty": 6.0},
        },
        "ensemble_metrics": pytest.approx({"ndcg": 0.4926424, "rmse": 0.6894740}),
        "rbm_metrics": pytest.approx({"ndcg": 0.4712419, "rmse": 0.8404094}),
        "ensemble_event_count": 3_257,
        "ensemble_end_time": None,
    }
    assert not header["ledger"]["has_appended_rows"]


def test_training_state_of_an_unvalidated_fit_has_no_held_out_weights():
    header = migrate_header(*read_header_and_arrays(FORMAT_2_DIR / "films"))
    assert header["training_state"] == {
        "horizon": 2,
        "is_warm_started": False,
        "has_held_out_weights": False,
        "tuned_parameters": {},
        "ensemble_metrics": {},
        "rbm_metrics": {},
        "ensemble_event_count": None,
        "ensemble_end_time": None,
    }


@pytest.mark.parametrize("timed", [True, False])
def test_log_with_repeats_has_held_out_weights_only_with_timestamps(timed):
    header, arrays = read_header_and_arrays(FORMAT_2_DIR / "binary")
    items = arrays["histories/item"]
    items[1] = items[0]
    if timed:
        arrays["histories/time"] = np.arange(len(items), dtype=float)
    assert migrate_header(header, arrays)["training_state"]["has_held_out_weights"] == timed


def test_warm_started_model_is_assumed_to_have_appended_rows():
    header, arrays = read_header_and_arrays(FORMAT_2_DIR / "binary")
    header["summary"]["refresh"] = {"users": 0, "earlier": None, "new": None, "worse": None}
    header["summary"]["stacked_on"] = {"events": 950, "until": 1.6e9}
    migrated = migrate_header(header, arrays)
    state = migrated["training_state"]
    assert state["is_warm_started"]
    assert (state["ensemble_event_count"], state["ensemble_end_time"]) == (950, 1.6e9)
    assert migrated["ledger"]["has_appended_rows"]
