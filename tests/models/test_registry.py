"""A new base model needs only an entry in the registry and in a preset."""

from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from rbm_tf import Recommender
from rbm_tf.client.padding import pad_histories
from rbm_tf.data.dataset import Dataset
from rbm_tf.models.base import Ranker
from rbm_tf.models.context import SizedConfig
from rbm_tf.models.registry import BASE_MODEL_TYPES
from rbm_tf.server.loader import GraphModel
from rbm_tf.training.presets import PRESETS
from tests.synthetic import build_interactions

ITEM_COUNT = 2_000


@dataclass(frozen=True)
class PairedItemsConfig:
    offset: int = ITEM_COUNT // 2


class PairedItems(Ranker[PairedItemsConfig]):
    """Scores the item at a fixed offset from each history item."""

    name = "paired_items"
    config_type = PairedItemsConfig
    is_collaborative = False

    @classmethod
    def build_config(cls, context):
        return SizedConfig(PairedItemsConfig())

    @classmethod
    def fit(cls, data, config, scale):
        items = np.arange(len(data.items), dtype=np.int32)
        return cls(config, {"paired_item": (items + config.offset) % len(items)}, scale)

    @property
    def score_features(self):
        return {"paired": 1.0}

    def compute_scores(self, histories, weights):
        return weights * tf.gather(histories.to_dense(1.0), self.weights["paired_item"], axis=1)


def test_registered_model_is_fitted_stacked_saved_exported_and_served(tmp_path, monkeypatch):
    other_models = (*PRESETS["fast"].other_models, PairedItems.name)
    monkeypatch.setitem(PRESETS, "fast", replace(PRESETS["fast"], other_models=other_models))
    monkeypatch.setitem(BASE_MODEL_TYPES, PairedItems.name, PairedItems)
    # Each item has one user, so no collaborative model can learn the pairs.
    first_items = np.random.default_rng(0).permutation(ITEM_COUNT // 2).reshape(-1, 4)
    histories = np.hstack([first_items, first_items + ITEM_COUNT // 2])
    data = build_interactions(np.arange(len(histories)).repeat(8), histories.ravel())

    Recommender.fit(Dataset(data), preset="fast", model_dir=tmp_path / "model")
    loaded = Recommender.load(tmp_path / "model")
    version_directory = loaded.export(tmp_path / "export")
    assert loaded.summary["components"][PairedItems.name]["adds_ndcg"] > 0

    monkeypatch.undo()  # an export does not depend on the registry
    with closing(GraphModel(version_directory)) as served_model:
        response = served_model.run("recommend", pad_histories([["0007"]]) | {"k": np.int32([1])})
    assert response["items"].tolist() == [[b"1007"]]
