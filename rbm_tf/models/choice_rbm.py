"""The choice RBM: which items belong with a history, whatever its order."""

from dataclasses import replace
from math import ceil

import numpy as np
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.models.base import FactorModel
from rbm_tf.models.budget import LARGE_CATALOG_SIZE
from rbm_tf.models.context import ConfigContext
from rbm_tf.models.rbm_model import RBMModel
from rbm_tf.ops.decomposition import build_normalized_matrix, compute_truncated_svd, normalize_rows
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.units import Arrays

MAX_SPARSE_DENSITY = 0.01  # of the user-item matrix; below it, a large catalog samples negatives
NEGATIVE_COUNT = 6_144  # with fewer, a rare item is drawn so seldom that Adam discounts it
SPARSE_LEARNING_RATE, SPARSE_PENALTY_FACTOR = 0.007, 0.4
INITIAL_WEIGHT_NORM = 2.0  # of an item's row, when it starts from an SVD
DENSE_NOISE_LEVEL = 25  # that of data with about 150 events for each user and item


class ChoiceRBM(RBMModel, FactorModel[RBMConfig]):
    """Bernoulli visible units, one for each item."""

    name, metric_name = "choice_rbm", "val_ndcg"

    @classmethod
    def compute_initial_weights(cls, rows: Interactions, config: RBMConfig) -> Arrays:
        # From random weights, sparse data needs dozens of epochs to match an SVD.
        if config.kind == "binary" or not _is_sparse(rows, rows.has_min_support.sum()):
            return {}
        matrix = build_normalized_matrix(rows, 1.0, 0.5, 0.5)
        vectors, _ = compute_truncated_svd(matrix, config.hidden_units, 2)
        return {"weights": INITIAL_WEIGHT_NORM * normalize_rows(vectors)}

    @property
    def score_features(self) -> dict[str, float]:
        return {"logit": 1.0}

    def compute_user_vectors(self, histories: HistoryBatch, weights: Tensor) -> Tensor:
        units = self._build_units(histories)
        return weights * units.center_hidden(units.hidden)

    @classmethod
    def _size_config(
        cls, config: RBMConfig, rows: Interactions, context: ConfigContext
    ) -> RBMConfig:
        config = super()._size_config(config, rows, context)
        config = replace(
            config, negatives=NEGATIVE_COUNT if _is_sparse(rows, len(rows.items)) else 0
        )
        if config.kind == "binary":
            return config
        config = replace(config, hidden_units=min(config.hidden_units, 32 * ceil(rows.noise_level)))
        if _is_sparse(rows, rows.has_min_support.sum()):  # it starts from an SVD
            max_epochs = min(context.budget.sparse_rbm_epochs, config.max_epochs)
            return replace(
                config,
                learning_rate=SPARSE_LEARNING_RATE,
                penalty=SPARSE_PENALTY_FACTOR * config.penalty,
                tolerance=config.tolerance / 3,
                min_epochs=max_epochs // 2 + 1,
                max_epochs=max_epochs,
                refit_fraction=RBMConfig.refit_fraction,
            )
        # Data with few events for each user and item needs smaller steps, and more of them.
        step_factor = float(np.clip(rows.noise_level / DENSE_NOISE_LEVEL, 0.33, 1) ** 1.4)
        return replace(
            config,
            learning_rate=step_factor * config.learning_rate,
            tolerance=step_factor * config.tolerance,
            min_epochs=round(config.min_epochs / step_factor**0.7),
        )


def _is_sparse(rows: Interactions, item_count: int) -> bool:
    cell_count = len(rows.user_ids) * item_count
    return bool(item_count > LARGE_CATALOG_SIZE and len(rows) < MAX_SPARSE_DENSITY * cell_count)
