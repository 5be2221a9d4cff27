"""The sequence RBM: which item comes next."""

from dataclasses import replace
from math import ceil

import numpy as np
from scipy.sparse import csr_array, diags_array
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.models.base import FactorModel, ParameterGrid
from rbm_tf.models.context import ConfigContext
from rbm_tf.models.rbm_model import MIN_STEPS_PER_EPOCH, RBMModel
from rbm_tf.models.repeats import MIN_REPEAT_FRACTION
from rbm_tf.models.transitions import count_transitions
from rbm_tf.ops.decomposition import compute_truncated_svd, normalize_rows
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.units import Arrays

BATCH_EVENT_COUNT = 2_048
# For data whose histories are mostly shorter than this block, in events.
SHORT_BLOCK_SIZE, SHORT_DECAY_SCALES = 32, (0.01, 2, 1000)
DENSE_EVENTS_PER_ITEM = 200  # with fewer, dropout is higher
DENSE_EXTRA_EPOCH_COUNT = 3
# The initial embeddings factorize the transitions within a window, of a sample of the events.
TRANSITION_WINDOW_SIZE, MAX_TRANSITION_EVENT_COUNT = 4, 4_000_000
INITIAL_EMBEDDING_STDDEV = 0.1


class SequenceRBM(RBMModel, FactorModel[RBMConfig]):
    """A factored conditional RBM (Taylor and Hinton, 2009) with one softmax visible unit."""

    name, metric_name = "sequence_rbm", "val_sequence_ndcg"

    @classmethod
    def get_training_rows(cls, data: Interactions) -> Interactions:
        return data

    @classmethod
    def is_applicable(cls, data: Interactions) -> bool:
        return data.has_timestamps and data.lengths.max() > 1

    @classmethod
    def compute_initial_weights(cls, rows: Interactions, config: RBMConfig) -> Arrays:
        """Returns a spectral embedding of the transitions in `rows`, sized by `config`."""
        is_sampled = rows.user % (1 + len(rows) // MAX_TRANSITION_EVENT_COUNT) == 0
        counts = count_transitions(rows.select(is_sampled), TRANSITION_WINDOW_SIZE)
        counts = csr_array(counts + counts.T - 2 * diags_array(counts.diagonal())).sqrt()
        damping = diags_array(np.float32(rows.has_min_support / np.sqrt(counts.sum(axis=1) + 1)))
        matrix, dim = csr_array(damping @ counts @ damping), config.embedding_dim
        vectors = compute_truncated_svd(matrix, dim + 1, 3)[0][:, 1:]  # the first is popularity
        return {"weights": INITIAL_EMBEDDING_STDDEV * dim**0.5 * normalize_rows(vectors)}

    @classmethod
    def get_search_space(cls, config: RBMConfig) -> ParameterGrid:
        return super().get_search_space(config) | {
            "dropout": (0.1, 0.2, 0.3, 0.4, 0.5, 0.6),
            "embedding_dim": (32, 64, 96, 128),
        }

    @property
    def score_features(self) -> dict[str, float]:
        return {"logit": 1.0}

    def compute_user_vectors(self, histories: HistoryBatch, weights: Tensor) -> Tensor:
        return weights * self._build_units(histories.events).query

    @classmethod
    def _size_config(
        cls, config: RBMConfig, rows: Interactions, context: ConfigContext
    ) -> RBMConfig:
        settings, mean_length = context.settings, len(rows) / np.count_nonzero(rows.lengths)
        is_short = np.average(rows.lengths, weights=rows.lengths) < SHORT_BLOCK_SIZE
        block_size = SHORT_BLOCK_SIZE if is_short else config.window
        batch_event_count = min(BATCH_EVENT_COUNT, len(rows) / MIN_STEPS_PER_EPOCH)
        if settings.batch_size:
            batch_event_count = settings.batch_size * mean_length
        block_count = ceil(batch_event_count / block_size)
        epoch_event_count = min(len(rows), context.budget.sequence_epoch_events)
        density = min(len(rows) / np.count_nonzero(rows.counts) / DENSE_EVENTS_PER_ITEM, 1)
        return replace(
            config,
            # Sparse data gains more from wide embeddings than from hidden units.
            hidden_units=8 * ceil(config.hidden_units * (0.4 + 0.6 * density) / 8),
            embedding_dim=8 * round(config.embedding_dim * (1.5 - 0.5 * density) / 8),
            # Dense data holds more than the initial embeddings capture, and is slower to learn.
            min_epochs=config.min_epochs + int(DENSE_EXTRA_EPOCH_COUNT * density),
            decay_scales=SHORT_DECAY_SCALES if is_short else config.decay_scales,
            block_size=block_size,
            block_count=block_count,
            batch_size=float(block_count * block_size / mean_length),
            steps_per_epoch=ceil(epoch_event_count / (block_count * block_size)),
            negatives=min(config.negatives, 2 * len(rows.items)),
            dropout=float(0.45 - 0.25 * density),
            horizon=settings.horizon or 1,
            has_repeats=rows.repeat_fraction > MIN_REPEAT_FRACTION,
        )

    @classmethod
    def _describe_limits(
        cls, config: RBMConfig, rows: Interactions, context: ConfigContext
    ) -> list[str]:
        limit = context.budget.sequence_epoch_events
        return [f"samples {limit:,} events an epoch"] if len(rows) > limit else []
