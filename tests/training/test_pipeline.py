"""Complete fits on synthetic data with known structure."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rbm_tf import InputError
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.data.sources import load
from rbm_tf.ensemble.batch_scorer import BatchScorer
from rbm_tf.ensemble.weights import EnsembleWeights
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.training.presets import PRESETS
from tests import model_helpers, synthetic
from tests.model_helpers import fit_model, get_top_items, recommend_items
from tests.synthetic import CLUSTER_COUNT, START_TIME, build_interactions

# Likes six items of cluster 0, and dislikes one of cluster 1.
CLUSTER_0_HISTORY = {0: 5, 4: 5, 8: 4, 12: 4, 16: 5, 20: 5, 1: 2}


def build_degenerate_datasets():
    user, item = np.indices((12, 4)).reshape(2, -1)
    rating, time = 1.0 + (user + item) % 5, START_TIME + 60 * np.arange(48)
    columns_by_name = {
        "two rows": ([0, 1], [0, 1], [1, 5], None),
        "one event per user": (np.arange(48), item, rating, time),
        "all items rare": (user, np.arange(48) // 2 + item % 2 * 24, rating, time),
        "all ratings equal": (user, (user + item) % 8, 3, None),
        "unrated rows": (user, (user + item) % 8, np.where(user % 3 * item, rating, np.nan), None),
    }
    return {
        name: build_interactions(*columns, feedback="ratings")
        for name, columns in columns_by_name.items()
    }


DEGENERATE_DATASETS = build_degenerate_datasets()


@pytest.fixture(scope="module")
def untimed_ratings():
    return synthetic.generate_ratings(200, timed=False)


def assert_recovers_clusters(model):
    """Checks the full ensemble, and the ensemble of the RBMs alone."""
    min_hit_count = 2 if model.settings.preset in ("ratings", "softmax") else 5
    for ensemble in model.ensemble, model.rbm_ensemble:
        variant = replace(model, ensemble=ensemble)
        top_items = recommend_items(variant, CLUSTER_0_HISTORY, 5)
        assert np.count_nonzero(top_items % CLUSTER_COUNT == 0) >= min_hit_count
        assert 1 not in top_items % CLUSTER_COUNT
        assert top_items.mean() < synthetic.COMMON_ITEM_COUNT / 2
        if ensemble.rating:
            liked, disliked = model_helpers.predict_ratings(variant, CLUSTER_0_HISTORY, [24, 25])
            assert 5 >= liked > disliked + 0.3 >= 1


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_recovers_clusters(untimed_ratings, preset):
    epochs = {"default": 6, "accurate": 6, "softmax": 30, "binary": 8}.get(preset)
    assert_recovers_clusters(fit_model(untimed_ratings, preset=preset, epochs=epochs))


def test_mirrored_persistent_cd_with_schedules_recovers_clusters(untimed_ratings):
    model = fit_model(
        untimed_ratings,
        distribution=DistributionContext("mirrored", 2),
        preset="binary",
        epochs=8,
        persistent=True,
        cd_steps="1,2@3",
        learning_rate_decay=0.95,
    )
    assert_recovers_clusters(model)


def test_rating_prediction_requires_explicit_feedback(shop_model, film_model):
    assert film_model.build_scorer().predicts_ratings
    assert not shop_model.build_scorer().predicts_ratings
    with pytest.raises(InputError, match="models ratings"):
        fit_model(synthetic.generate_purchases(20), preset="softmax")


def test_one_rating_gives_a_lower_error_than_an_empty_history(film_model):
    rows = synthetic.generate_ratings(100, seed=3, timed=False)
    is_first = np.arange(len(rows)) == rows.offsets[rows.user]
    targets = rows.select(~is_first)
    scorer = BatchScorer(film_model.build_scorer(), traced=False)

    def compute_mse(histories):
        predictions = scorer.predict_ratings(histories, targets.user, targets.item)
        return np.mean((predictions - targets.value) ** 2)

    assert compute_mse(rows.select(is_first)) < compute_mse(rows.select(slice(0)))


def test_log_has_the_metrics_of_each_validated_epoch(film_model):
    log = pd.DataFrame(film_model.log)
    assert log.rows.tolist() == ["training"] * 4 + ["all"] * 2
    diagnostics = ["free_energy_gap", "reconstruction_error", "cross_entropy", "pseudo_likelihood"]
    assert np.isfinite(log[[*diagnostics, "val_rmse", "val_ndcg", "loss"]][:4]).all(axis=None)
    assert log.val_rmse[3] < log.val_rmse[0]


def test_timed_history_predicts_the_successor_of_its_last_item():
    user, step = np.indices((300, 8)).reshape(2, -1)
    data = build_interactions(user, (user + step) % 30, time=START_TIME + 60 * step)
    model = fit_model(data, epochs=6)
    items = [10, 11, 12, 13, 25, 26, 3, 4, 5]
    histories = build_interactions([0] * 4 + [1] * 5, items, 1, range(9), items=30)
    sequence_ensemble = EnsembleWeights.from_single_model(model.base_models["sequence_rbm"])
    for ensemble in (model.ensemble, sequence_ensemble):
        top_items = get_top_items(replace(model, ensemble=ensemble), histories, 1)
        assert top_items.tolist() == [[14], [6]]


def test_empty_history_gets_recently_popular_items():
    random = np.random.default_rng(0)
    day = random.uniform(0, 100, 8_000)
    item = (day + random.uniform(0, 8, len(day))).astype(int)  # an item is popular for eight days
    user = random.integers(1_500, size=len(day))
    data = build_interactions(user, item, time=START_TIME + day * 86_400)
    assert recommend_items(fit_model(data, preset="fast"), [], 3).min() > 95


def test_items_outside_a_limited_ease_keep_their_fraction_of_recommendations(monkeypatch):
    # The SVD covers every item, and would mask an error in the offset of the uncovered ones.
    other_models = tuple(name for name in PRESETS["fast"].other_models if name != "svd")
    monkeypatch.setitem(PRESETS, "fast", replace(PRESETS["fast"], other_models=other_models))
    ratings = synthetic.generate_ratings(timed=False)
    ratings = ratings.select(ratings.item < 70)
    # Items come in pairs, which EASE learns and a small RBM cannot, so EASE has a large weight.
    paired_items = 2 * ratings.item.repeat(2) + np.arange(2 * len(ratings)) % 2
    data = build_interactions(ratings.user.repeat(2), paired_items)
    data = data.select(np.random.default_rng(0).random(len(data)) < 0.8)
    is_outside = np.argsort(np.argsort(-data.counts, kind="stable")) >= 50
    full = fit_model(data, preset="fast", links=synthetic.ITEM_COUNT)
    limited = fit_model(data, preset="fast", links=50)
    assert limited.configs["ease"].max_item_count == 50
    full_fraction = is_outside[get_top_items(full, data)].mean()
    limited_fraction = is_outside[get_top_items(limited, data)].mean()
    assert full_fraction > 0.2
    assert 0.95 < limited_fraction / full_fraction < 1.4


def test_row_order_does_not_affect_accuracy_with_daily_timestamps():
    """Users follow one cycle of items, four a day. The ids are unrelated to that order."""
    random = np.random.default_rng(0)
    user, step = np.indices((200, 16)).reshape(2, -1)
    item = random.permutation(80)[(random.integers(80, size=200)[user] + step) % 80]
    rows = pd.DataFrame({"user": user, "item": item, "time": 86_400 * (18_000 + step // 4)})
    training_rows = rows.assign(rating=4 + item % 2)[step < 12]
    test_pairs = set(zip(user[step >= 12], item[step >= 12], strict=True))

    def compute_hit_rate(table):
        data = load(table).interactions
        top_items = get_top_items(fit_model(data, preset="fast", liked=4), data, 4)
        user_ids = data.user_ids.astype(int).repeat(4)
        item_ids = data.items.ids[top_items].astype(int).ravel()
        return np.mean([pair in test_pairs for pair in zip(user_ids, item_ids, strict=True)])

    shuffled = training_rows.sample(frac=1, random_state=0)
    expected = compute_hit_rate(shuffled)
    assert expected > 0.6
    assert compute_hit_rate(training_rows[::-1]) > 0.97 * expected
    sorted_by_item = training_rows.sort_values(["user", "item"])
    assert np.array_equal(load(sorted_by_item).interactions.item, load(shuffled).interactions.item)


def test_seed_determines_the_weights(untimed_ratings):
    def fit_weights(seed):
        model = fit_model(untimed_ratings, preset="fast", seed=seed, epochs=1)
        return model.base_models["choice_rbm"].weights["weights"].numpy()

    expected = fit_weights(1)
    assert np.array_equal(fit_weights(1), expected)
    assert not np.array_equal(fit_weights(2), expected)


@pytest.mark.parametrize("preset", ["default", "fast"])
def test_eight_users_suffice_to_recover_two_clusters(preset):
    """The clusters are the items 0 to 2 and 3 to 5. Six users lack one item of their cluster."""
    histories = [[0, 1, 2], [0, 1], [1, 2], [0, 2], [3, 4, 5], [3, 4], [4, 5], [3, 5]]
    user = [index for index, history in enumerate(histories) for _ in history]
    model = fit_model(build_interactions(user, np.concatenate(histories)), preset=preset)
    top_items = get_top_items(model, model.interactions, 1)[:, 0]
    assert top_items[[1, 2, 3, 5, 6, 7]].tolist() == [2, 0, 1, 5, 3, 4]
    assert set(model_helpers.find_similar_items(model, 0, 2)) == {1, 2}


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("dataset_name", DEGENERATE_DATASETS)
def test_degenerate_data_gives_valid_recommendations_and_ratings(dataset_name, preset):
    data = DEGENERATE_DATASETS[dataset_name]
    model = fit_model(data, preset=preset, epochs=2)
    top_items = get_top_items(model, data, 1)[:, 0]
    is_seen = data.to_csr(np.ones(len(data))).toarray()
    assert (top_items >= 0).all()
    assert not is_seen[synthetic.get_all_users(data), top_items].any()
    if model.ensemble.rating:
        scale = FeedbackScale.from_interactions(data)
        ratings = model_helpers.predict_ratings(model, {0: 3}, [0, 1])
        assert_allclose(ratings, ratings.clip(scale.low, scale.high), atol=1e-4, equal_nan=False)
