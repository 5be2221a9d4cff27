"""Commit cb732a5 saved the models in format_1 and their responses. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest

from rbm_tf import Recommender
from rbm_tf.storage.model_directory import MODEL_FILE, load_model
from rbm_tf.training.trained_model import TrainingState

FORMAT_1_DIR = Path(__file__).parent / "format_1"
RELEASE_DIR = Path(__file__).parent / "released_folder"  # saved by release 0.1.0
MODEL_NAMES = sorted(path.name for path in FORMAT_1_DIR.iterdir())


def assert_matches_recorded_query(recommender, query):
    recommendations = recommender.recommend(query["history"], 36)
    assert len(recommendations) == len(query["picks"])
    expected_by_item = {item: (score, rating) for item, score, rating in query["picks"]}
    for actual, (_, score_at_rank, _) in zip(recommendations, query["picks"], strict=True):
        score, rating = expected_by_item[actual.item]
        # Items with equal scores may swap ranks, so the order is compared by score.
        assert actual.score == pytest.approx(score_at_rank, rel=1e-3, abs=1e-6)
        assert actual.score == pytest.approx(score, rel=1e-3, abs=1e-6)
        assert actual.predicted_rating == pytest.approx(rating, abs=1e-3)
    if expected_ratings := query.get("ratings"):
        predictions = recommender.predict_ratings(query["history"], list(expected_ratings))
        ratings = {prediction.item: prediction.predicted_rating for prediction in predictions}
        assert ratings == pytest.approx(expected_ratings, abs=1e-3)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_migrated_model_reproduces_its_recorded_responses(name, tmp_path):
    Recommender.load(FORMAT_1_DIR / name).save(tmp_path)
    recommender = Recommender.load(tmp_path)
    recorded = json.loads((FORMAT_1_DIR / name / "answers.json").read_text())
    for query in recorded["histories"]:
        assert_matches_recorded_query(recommender, query)
    similarities = {match.item: match.score for match in recommender.similar_items("1", 5)}
    assert similarities == pytest.approx(dict(recorded["similar_to_1"]), abs=1e-4)


def test_released_model_reproduces_its_responses_and_is_writable_without_a_marker(tmp_path):
    shutil.copy(RELEASE_DIR / MODEL_FILE, tmp_path)
    recommender = Recommender.load(tmp_path)
    recorded = json.loads((RELEASE_DIR / "picks.json").read_text())
    for actual, expected in zip(recommender.recommend_for_user("1", 5), recorded, strict=True):
        assert (actual.item, actual.title) == (expected["item"], expected["title"])
        assert actual.score == pytest.approx(expected["score"], rel=1e-3)
        assert actual.predicted_rating == pytest.approx(expected["predicted_rating"], rel=1e-3)
    recommender.save(tmp_path)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_training_state_has_no_held_out_weights_and_no_metrics(name):
    assert load_model(FORMAT_1_DIR / name).training_state == TrainingState(
        horizon=None,
        is_warm_started=False,
        has_held_out_weights=False,
        tuned_parameters={},
        ensemble_metrics={},
        rbm_metrics={},
        ensemble_event_count=None,
        ensemble_end_time=None,
    )


def test_rbm_ensemble_uses_popularity_only_for_an_empty_history():
    weights = load_model(FORMAT_1_DIR / "fast-timed").rbm_ensemble.ranking["popularity"]
    assert weights[:, :, 0].any()
    assert not weights[:, :, 1].any()


@pytest.mark.parametrize("name", ["accurate-timed", "fast-implicit"])
def test_model_exports_and_warm_starts(name, tmp_path):
    previous = Recommender.load(FORMAT_1_DIR / name)
    assert (previous.export(tmp_path) / "saved_model.pb").exists()
    data, preset = previous.model.interactions, name.split("-")[0]
    updated = Recommender.fit(
        data, preset=preset, warm_start=previous, epochs=1, learning_rate=1e-9
    )
    expected = previous.model.base_models["choice_rbm"].weights["weights"].numpy()
    actual = updated.model.base_models["choice_rbm"].weights["weights"].numpy()
    assert actual == pytest.approx(expected, abs=1e-5)
