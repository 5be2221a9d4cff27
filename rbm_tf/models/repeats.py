"""Repeat consumption: scores a user's own items by their counts and their recency."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.config_schema import stored_as
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import Ranker, SparseScores
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.ops.history_batch import MAX_DECAY_EXPONENT, HistoryBatch
from rbm_tf.ops.sparse import CandidateMatrix, to_column

MIN_REPEAT_FRACTION = 0.01  # of the events, for a log to count as having repeats
RATE_PRIOR_COUNT = 10  # users
MAX_SAMPLE_EVENTS = 2_000_000


@dataclass(frozen=True)
class RepeatsConfig:
    half_lives: tuple[float, ...] = ()  # in seconds
    seconds_per_event: float = 1.0  # replaces the times of a history that has none
    decay_scales: Annotated[tuple[float, ...], stored_as("spans")] = (0.7, 4.0)  # in events


class Repeats(Ranker[RepeatsConfig]):
    """Scores only the items of the history. Ages are measured from its newest event."""

    name, config_type = "repeats", RepeatsConfig
    is_collaborative = False

    @classmethod
    def build_config(cls, context: ConfigContext) -> SizedConfig[RepeatsConfig]:
        if context.data.repeat_fraction < MIN_REPEAT_FRACTION:
            return SizedConfig(None)
        sample = context.data.select(slice(MAX_SAMPLE_EVENTS))
        if sample.time is None:
            return SizedConfig(RepeatsConfig())
        order = np.lexsort([sample.item, sample.user])
        is_repeat = (np.diff(sample.user[order]) == 0) & (np.diff(sample.item[order]) == 0)
        intervals = np.diff(sample.time[order])[is_repeat]
        if not (intervals > 0).any():
            return SizedConfig(RepeatsConfig())
        interval = float(np.median(intervals[intervals > 0]))
        seconds_per_event = float(np.diff(sample.time)[np.diff(sample.user) == 0].mean())
        return SizedConfig(RepeatsConfig((interval / 3, 1.5 * interval), seconds_per_event))

    @classmethod
    def fit(cls, data: Interactions, config: RepeatsConfig, scale: FeedbackScale) -> Self:
        user_counts, mean_rate = data.merged.counts, len(data) / len(data.merged) - 1 + 1e-6
        repeat_counts = data.counts - user_counts
        rates = (repeat_counts + RATE_PRIOR_COUNT * mean_rate) / (user_counts + RATE_PRIOR_COUNT)
        weights = {
            "log_rate": np.log(rates / mean_rate),
            "support": np.column_stack([~data.has_min_support, data.counts == 0]),
        }
        return cls(config, {name: np.float32(array) for name, array in weights.items()}, scale)

    @property
    def score_features(self) -> dict[str, float]:
        decayed = [f"half_life_{index}" for index in range(len(self.config.half_lives))]
        decayed += [f"last_{decay_scale:g}" for decay_scale in self.config.decay_scales]
        # A user's own rare or new item is far likelier than the others, so it has its own offset.
        offsets = ["seen_rare", "seen_new"] if "support" in self.weights else []  # not in format 2
        others = dict.fromkeys(["value", "rate", "visits", *offsets], 0.0)
        return dict.fromkeys(["seen", "count", *decayed], 1.0) | others

    def compute_sparse_scores(self, histories: HistoryBatch, weights: Tensor) -> SparseScores:
        terms = self._compute_entry_features(histories) * tf.gather(weights, histories.row)
        cells = histories.row * histories.item_count + histories.item
        return SparseScores(cells, tf.reduce_sum(terms, axis=1))

    def compute_features(self, histories: HistoryBatch, candidates: CandidateMatrix) -> Tensor:
        entry_numbers = histories.to_dense(tf.cumsum(histories.ones))  # 0 outside the history
        entry = tf.cast(tf.gather(entry_numbers, candidates.candidates, batch_dims=1), tf.int32)
        return tf.gather(tf.pad(self._compute_entry_features(histories), [[1, 0], [0, 0]]), entry)

    def _compute_entry_features(self, histories: HistoryBatch) -> Tensor:
        """Returns `[entries, features]`."""
        events, config = histories.events, self.config
        halvings = to_column(self._compute_age_seconds(events)) / list(config.half_lives)
        decays = [
            to_column(events.ones),
            0.5 ** tf.minimum(halvings, MAX_DECAY_EXPONENT),
            events.compute_recency(config.decay_scales),
        ]
        is_like = to_column(events.get_like_mask(self.scale))
        counts = histories.sum_events(tf.concat(decays, axis=1) * is_like)
        basket_sizes = tf.gather(tf.math.segment_sum(events.ones, events.basket), events.basket)
        visit_counts = events.sum_by_user(1 / basket_sizes)
        others = [
            histories.standardize(self.scale),
            tf.gather(self.weights["log_rate"], histories.item),
            tf.math.log(tf.gather(visit_counts, histories.row)),
        ]
        features = [to_column(histories.ones), tf.math.log1p(counts), tf.stack(others, axis=1)]
        if "support" in self.weights:
            features.append(tf.gather(self.weights["support"], histories.item))
        return tf.concat(features, axis=1)

    def _compute_age_seconds(self, events: HistoryBatch) -> Tensor:
        estimate = events.age * self.config.seconds_per_event
        if events.time is None:
            return estimate
        has_time = tf.math.is_finite(events.time)
        latest = tf.math.segment_max(tf.where(has_time, events.time, -np.inf), events.row)
        age = tf.cast(tf.gather(latest, events.row) - events.time, tf.float32)
        return tf.where(has_time, age, estimate)
