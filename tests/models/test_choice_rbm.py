"""The choice RBM on a large, sparse catalog, at the real size thresholds."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rbm_tf.data.dataset import Dataset
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.choice_rbm import ChoiceRBM
from rbm_tf.models.context import ConfigContext
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.rbm.trainer import RBMTrainer
from rbm_tf.settings import build_settings
from rbm_tf.training.context import build_training_context
from rbm_tf.training.presets import PRESETS
from rbm_tf.training.rbm_training import RBMRunOptions, train_rbms
from tests.model_helpers import build_history_batch, score_alone
from tests.synthetic import CLUSTER_COUNT, build_interactions, generate_ratings

ITEM_COUNT, ACTIVE_ITEM_COUNT, HISTORY_LENGTH = 25_000, 7_000, 30


def generate_clicks(user_count, seed):
    """Each user clicks uniformly on the active items of one cluster."""
    user = np.arange(user_count).repeat(HISTORY_LENGTH)
    index = np.random.default_rng(seed).integers(ACTIVE_ITEM_COUNT // CLUSTER_COUNT, size=len(user))
    item = CLUSTER_COUNT * index + user % CLUSTER_COUNT
    return build_interactions(user, item, items=ITEM_COUNT).merged


def build_config(data, **settings):
    rbm_configs = PRESETS["default"].rbm_configs
    context = ConfigContext(data, build_settings(**settings), rbm_configs=rbm_configs)
    return ChoiceRBM.build_config(context).config


@pytest.fixture(scope="module")
def data():
    return generate_clicks(2_000, seed=0)


def test_sparse_data_gets_sampled_negatives_and_rowwise_updates(data):
    config = build_config(data)
    assert config.negatives == 6_144
    assert config.rowwise
    assert config.learning_rate == 0.007
    assert config.max_epochs == 4


def test_dense_data_gets_full_softmax_dense_updates_and_random_initialization():
    data = generate_ratings()
    config = build_config(data)
    assert config.negatives == 0
    assert not config.rowwise
    assert ChoiceRBM.compute_initial_weights(data, config) == {}


def test_svd_initialization_separates_clusters_and_zeroes_unsupported_items(data):
    config = build_config(data, hidden_units=16)
    weights = ChoiceRBM.compute_initial_weights(data, config)["weights"]
    assert weights.shape == (ITEM_COUNT, 16)
    is_supported = np.bincount(data.item, minlength=ITEM_COUNT) >= 3
    assert_allclose(np.linalg.norm(weights, axis=1), 2.0 * is_supported, atol=1e-4)
    centroids = weights.reshape(-1, CLUSTER_COUNT, 16).mean(axis=0)
    nearest_clusters = (weights[is_supported] @ centroids.T).argmax(axis=1)
    assert np.mean(nearest_clusters == np.flatnonzero(is_supported) % CLUSTER_COUNT) > 0.99


def test_training_step_updates_only_rows_of_batch_items_and_sampled_negatives(data):
    config = build_config(data, hidden_units=16)
    scale = FeedbackScale.from_interactions(data)
    trainer = RBMTrainer(config, build_settings(), data, scale, DistributionContext())
    weights = trainer.rbm.parameters["weights"]
    initial_weights = weights.numpy().copy()

    trainer.open_stream(data, first_epoch=1)
    next(trainer.run_epoch(1))
    trainer.close_stream()

    # A dense step would apply the weight penalty to all rows.
    updated_row_count = (weights.numpy() != initial_weights).any(axis=1).sum()
    max_batch_item_count = np.ceil(config.batch_size) * HISTORY_LENGTH
    assert max_batch_item_count < updated_row_count <= max_batch_item_count + config.negatives


@pytest.mark.parametrize(("initialization", "epoch_count"), [("svd", 4), ("random", 1)])
def test_sparse_training_learns_clusters(data, initialization, epoch_count, monkeypatch):
    if initialization == "random":  # only the gradient can then separate the clusters
        monkeypatch.setattr(ChoiceRBM, "compute_initial_weights", lambda rows, config: {})
    config = build_config(data, hidden_units=16)
    assert config.rowwise
    context = build_training_context(Dataset(data), build_settings(epochs=1), DistributionContext())
    context = replace(context, settings=build_settings(epochs=epoch_count))  # without validation

    rbms, _ = train_rbms({ChoiceRBM.name: config}, context, RBMRunOptions())

    model = ChoiceRBM.from_rbm(rbms[ChoiceRBM.name].weights, data, config, context.scale)
    held_out_users = generate_clicks(40, seed=1)
    scores = score_alone(model, build_history_batch(held_out_users, context.scale))
    scores[held_out_users.user, held_out_users.item] = -np.inf
    top_items = np.argpartition(-scores, 100)[:, :100]
    assert np.mean(top_items % CLUSTER_COUNT == np.arange(40)[:, None] % CLUSTER_COUNT) > 0.95
