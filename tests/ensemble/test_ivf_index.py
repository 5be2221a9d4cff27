"""Approximate search, with the thresholds and the cluster size reduced for a small catalog."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rbm_tf import Recommender
from rbm_tf.client.padding import pad_histories
from rbm_tf.data.log_sample import generate_log
from rbm_tf.ensemble import ivf_index, retrieval
from rbm_tf.ensemble.ivf_index import CLUSTER_SIZE, build_ivf_index
from rbm_tf.server.loader import GraphModel
from rbm_tf.training import ivf_calibration
from tests.model_helpers import fit_model, get_top_items, recommend_items

ITEM_COUNT = 6_000


@pytest.fixture(scope="module")
def indexed_model():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ivf_calibration, "MIN_ITEM_COUNT", 1)
        patch.setattr(ivf_calibration, "MAX_PROBED_FRACTION", 0.5)
        patch.setattr(ivf_index, "CLUSTER_SIZE", 16)
        patch.setattr(retrieval, "SPARSE_CANDIDATE_COUNT", 64)
        yield fit_model(generate_log(3_000, ITEM_COUNT, 90_000), preset="fast", epochs=1)


@pytest.fixture(scope="module")
def exact_model(indexed_model):
    return replace(indexed_model, ivf_index=None)


@pytest.fixture(scope="module")
def single_probe_model(indexed_model):
    index = indexed_model.ivf_index._replace(probe_counts=np.ones(101, np.int32))
    return replace(indexed_model, ivf_index=index)


@pytest.fixture(scope="module")
def held_out_users():
    return generate_log(200, ITEM_COUNT, 4_000)


@pytest.mark.parametrize("item_count", [CLUSTER_SIZE, CLUSTER_SIZE + 1, 1_000])
@pytest.mark.parametrize("deviation", [0.0, 1.0])
def test_every_item_is_in_one_or_two_clusters(item_count, deviation):
    random = np.random.default_rng(item_count)
    item_factors = deviation * random.normal(size=(item_count, 5))
    index = build_ivf_index(item_factors, random.normal(size=(20, 5)))
    assert set(np.bincount(index.members.ravel(), minlength=item_count)) <= {1, 2}


def test_clustering_ignores_dimensions_with_zero_user_factors():
    random = np.random.default_rng(0)
    signs = random.permutation(np.repeat([-1.0, 1.0], CLUSTER_SIZE))
    item_factors = np.c_[signs, 50 * random.normal(size=len(signs))]
    members = build_ivf_index(item_factors, random.normal(size=(20, 2)) * [1, 0]).members
    assert sorted(signs[members].mean(axis=1)) == [-1, 1]


@pytest.mark.parametrize("seen", ["exclude", "include"])
@pytest.mark.parametrize("k", [10, 100])
def test_search_has_high_recall_and_no_duplicates(
    indexed_model, exact_model, held_out_users, k, seen
):
    index = indexed_model.ivf_index
    assert len(index.probe_counts) > k
    assert index.probe_counts[k] < len(index.members) / 2
    approximate = get_top_items(indexed_model, held_out_users, k, seen=seen)
    exact = get_top_items(exact_model, held_out_users, k, seen=seen)
    assert all(len(set(row)) == k for row in approximate.tolist())
    assert (approximate[:, :, None] == exact[:, None]).any(axis=2).mean() >= 0.98


@pytest.mark.parametrize(
    "options",
    [{"k": 300}, {"seen": "only"}, {"allowed": np.arange(ITEM_COUNT) % 97 == 0}],
    ids=["long", "seen only", "filtered"],
)
def test_long_or_filtered_query_falls_back_to_exact_search(
    single_probe_model, exact_model, held_out_users, options
):
    expected = get_top_items(exact_model, held_out_users, **options)
    assert_array_equal(get_top_items(single_probe_model, held_out_users, **options), expected)


def test_empty_history_gets_exact_ranking(indexed_model, exact_model):
    assert_array_equal(recommend_items(indexed_model, []), recommend_items(exact_model, []))


def test_history_of_almost_all_items_gets_remaining_items(indexed_model):
    assert sorted(recommend_items(indexed_model, range(7, ITEM_COUNT))) == [*range(7)]


def test_exported_index_selects_approximate_or_exact_search_per_row(
    indexed_model, single_probe_model, tmp_path
):
    Recommender(single_probe_model).save(tmp_path / "model")
    version_directory = Recommender.load(tmp_path / "model").export(tmp_path / "export")
    ids = indexed_model.interactions.items.ids
    history = {int(indexed_model.interactions.item[0]): 1}
    inputs = pad_histories([ids[list(history)].tolist()] * 2) | {"k": np.int32([60, 300])}
    with closing(GraphModel(version_directory)) as served_model:
        short_list, long_list = served_model.run("recommend", inputs)["items"].astype(str).tolist()
    approximate = ids[recommend_items(single_probe_model, history, 60)].tolist()
    assert short_list[:60] == approximate != long_list[:60]
    assert long_list == ids[recommend_items(indexed_model, history, 300)].tolist()
