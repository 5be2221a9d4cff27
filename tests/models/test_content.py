from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from rbm_tf import Recommender
from rbm_tf.client.padding import pad_histories, pad_lists
from rbm_tf.data.catalog import Catalog
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.content import Content
from rbm_tf.models.context import ConfigContext
from rbm_tf.server.loader import GraphModel
from rbm_tf.training.presets import PRESETS
from tests import model_helpers, synthetic
from tests.model_helpers import build_history_batch, get_top_items, recommend_items, score_alone
from tests.synthetic import (
    CLUSTER_COUNT,
    COMMON_ITEM_COUNT,
    GENRES,
    ITEM_COUNT,
    NEW_ITEMS,
    build_histories,
    get_all_users,
)

ITEM_CLUSTERS = np.arange(ITEM_COUNT) % CLUSTER_COUNT
NEW_ITEM_CLUSTERS = ITEM_CLUSTERS[NEW_ITEMS]
IS_NEW = np.isin(np.arange(ITEM_COUNT), NEW_ITEMS)


def generate_column(column_type):
    """Returns a feature column that identifies the cluster, with a few missing values."""
    random = np.random.default_rng(0)
    clusters = ITEM_CLUSTERS
    nouns = np.array([["heist", "alibi"], ["crypt", "ghost"], ["waltz", "song"], ["gun", "ranch"]])
    match column_type:
        case "text":
            item_nouns = nouns[clusters, np.arange(ITEM_COUNT) // CLUSTER_COUNT % 2]
            cells = [f"The {item} of a {noun}." for item, noun in enumerate(item_nouns)]
        case "unspaced text":
            cells = [f"这是{'猫狗鱼鸟'[cluster]}{item}" for item, cluster in enumerate(clusters)]
        case "category":
            cells = [["A B", "B A", "A", "B"][cluster] for cluster in clusters]
        case "number":
            cells = 100.0 ** (clusters + random.uniform(0, 0.9, ITEM_COUNT))
        case "vector":
            cells = 5 + np.eye(8)[clusters] + random.normal(0, 0.2, (ITEM_COUNT, 8))
        case "wide vector":
            cells = np.eye(300)[clusters] + random.normal(0, 0.05, (ITEM_COUNT, 300))
    column = np.array(cells, object if isinstance(cells, list) else np.float32)
    column[5:COMMON_ITEM_COUNT:17] = "" if column.dtype == object else np.nan
    return column


def generate_ratings_with_features(**features):
    catalog = replace(Catalog.from_ids(synthetic.generate_ids(ITEM_COUNT)), features=features)
    return replace(synthetic.generate_ratings(), items=catalog)


def generate_ratings_without_new_items():
    data = synthetic.generate_ratings()
    catalog = data.items.select(np.arange(COMMON_ITEM_COUNT))
    return replace(data.select(data.item < COMMON_ITEM_COUNT), items=catalog)


def build_config(data, preset_name="default"):
    preset = PRESETS[preset_name]
    context = ConfigContext(data, budget=preset.budget, model_names=preset.model_names)
    return Content.build_config(context).config


def fit_content(data, preset_name="default"):
    return Content.fit(data, build_config(data, preset_name), FeedbackScale.from_interactions(data))


@pytest.mark.parametrize(
    "column_type", ["text", "unspaced text", "category", "number", "vector", "wide vector"]
)
def test_informative_column_ranks_new_items_and_noise_column_is_penalized(column_type):
    noise = np.random.default_rng(1).normal(size=(ITEM_COUNT, 20)).astype(np.float32)
    data = generate_ratings_with_features(noise=noise, informative=generate_column(column_type))
    model = fit_content(data)
    scores = score_alone(model, build_history_batch(data, model.scale))[:, NEW_ITEMS]
    top_clusters = NEW_ITEM_CLUSTERS[scores.argmax(axis=1)]
    assert np.mean(top_clusters == get_all_users(data) % CLUSTER_COUNT) > 0.95
    noise_penalty, informative_penalty = model.config.embedding_penalties[:2]
    assert noise_penalty > 5 * informative_penalty


def test_popularity_prior_favors_new_items_with_features_of_popular_items():
    age = np.arange(ITEM_COUNT, dtype=np.float32)
    age[NEW_ITEMS] = [3, 130] * (len(NEW_ITEMS) // 2)
    data = generate_ratings_with_features(age=age)
    model = fit_content(data)
    empty_history = build_history_batch(build_histories(data, []), model.scale)
    scores = score_alone(model, empty_history)[0, NEW_ITEMS]
    assert scores[::2].min() > scores[1::2].max() + 0.5


def test_config_is_none_without_informative_features():
    data = generate_ratings_with_features(
        sku=synthetic.generate_ids(ITEM_COUNT),
        shop=np.full(ITEM_COUNT, "main", object),
        tax=np.full(ITEM_COUNT, 0.2, np.float32),
        unknown=np.full((ITEM_COUNT, 3), np.nan, np.float32),
    )
    assert build_config(data) is None


def test_config_is_none_without_supported_items():
    data = synthetic.generate_ratings()
    assert build_config(data.select(data.user < 2)) is None


def test_model_is_required_with_new_items():
    assert fit_content(synthetic.generate_ratings(), "fast").is_required


def test_model_is_optional_without_new_items():
    data = generate_ratings_without_new_items()
    assert build_config(data, "fast") is None
    model = fit_content(data)
    assert not model.is_required
    assert not model.fixed_features  # backward elimination cannot remove a fixed feature


def test_refit_keeps_score_features_when_all_new_items_get_events():
    data = generate_ratings_without_new_items()
    scale = FeedbackScale.from_interactions(data)
    model = Content.fit(data.select(data.item > 8), build_config(data), scale)
    refitted = model.refit(data)
    assert refitted.score_features == model.score_features
    assert refitted.config == model.config


@pytest.mark.parametrize("row_count", [3, 12, 60])
def test_weights_are_finite_with_few_training_rows(row_count):
    data = synthetic.generate_ratings()
    scale = FeedbackScale.from_interactions(data)
    model = Content.fit(data.select(slice(row_count)), build_config(data), scale)
    assert all(np.isfinite(weights).all() for weights in model.weights.values())


@pytest.mark.parametrize("cluster", range(CLUSTER_COUNT))
def test_new_items_support_ranking_rating_and_similarity_queries(film_model, cluster):
    new_items = [item for item in NEW_ITEMS if item % CLUSTER_COUNT == cluster]
    history = {cluster: 5, cluster + 4: 5, cluster + 8: 4}
    history |= {(cluster + offset) % CLUSTER_COUNT: 2 for offset in (1, 2)}
    assert sorted(recommend_items(film_model, history, 3, allowed=IS_NEW)) == new_items

    ratings = model_helpers.predict_ratings(film_model, history, NEW_ITEMS)
    is_own_cluster = cluster == NEW_ITEM_CLUSTERS
    assert ratings[is_own_cluster].min() > ratings[~is_own_cluster].max() + 0.2

    assert np.mean(recommend_items(film_model, new_items[:1]) % CLUSTER_COUNT == cluster) >= 0.9
    neighbors = model_helpers.find_similar_items(film_model, new_items[0])
    assert (neighbors % CLUSTER_COUNT).tolist() == [cluster] * 10


def test_new_items_are_seldom_recommended_from_static_catalog(film_model, shop_model):
    for model in film_model, shop_model:
        assert IS_NEW[get_top_items(model, model.interactions)].mean() < 0.01
        assert not IS_NEW[recommend_items(model, [], 50)].any()


def test_new_item_of_own_cluster_is_recommended_from_growing_catalog():
    """Each day adds one item to each cluster, and most events are on items a few days old."""
    random = np.random.default_rng(0)
    day = random.uniform(0, 60, 9_000)
    user = random.integers(600, size=9_000)
    release_day = (day - random.exponential(2, len(day))).clip(0).astype(int)
    item = CLUSTER_COUNT * release_day + user % CLUSTER_COUNT
    first_new_item = 60 * CLUSTER_COUNT
    ids = synthetic.generate_ids(first_new_item + CLUSTER_COUNT)
    catalog = replace(Catalog.from_ids(ids), genres=np.resize(GENRES, len(ids)))
    time = synthetic.START_TIME + 86_400 * day
    data = synthetic.build_interactions(user, item, time=time, items=catalog).merged

    top_items = get_top_items(model_helpers.fit_model(data, preset="fast"), data, 5)

    expected = first_new_item + get_all_users(data) % CLUSTER_COUNT
    is_expected = top_items == expected[:, None]
    assert is_expected.any(axis=1).mean() > 0.5
    assert is_expected[top_items >= first_new_item].mean() > 0.95


def test_export_serves_new_items(film_model, tmp_path):
    history = {"0000": 5, "0004": 5, "0001": 1}
    new_ids = [f"{item:04}" for item in NEW_ITEMS]
    with closing(GraphModel(Recommender(film_model).export(tmp_path))) as served_model:
        inputs = pad_histories([history]) | pad_lists("candidates", [new_ids])
        ratings = served_model.run("predict_ratings", inputs)["predicted_ratings"][0]
        inputs = pad_histories([new_ids[:1]]) | {"k": np.int32([5])}
        top_items = served_model.run("recommend", inputs)["items"][0].astype(int)
    assert NEW_ITEM_CLUSTERS[ratings.argmax()] == 0
    assert (top_items % CLUSTER_COUNT == NEW_ITEM_CLUSTERS[0]).all()
