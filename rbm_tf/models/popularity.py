"""Item popularity: overall and, with timestamps, recent."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.config_schema import stored_as
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import FactorModel
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import CandidateMatrix
from rbm_tf.rbm.choice_units import LOW_RATING_WEIGHT, compute_log_popularity

HALF_LIFE = 0.015
MAX_USER_WEIGHT_QUANTILE = 0.95  # of the history lengths
MIN_USERS_PER_HALF_LIFE = 5
NEW_ITEM_FEATURE = "new"


@dataclass(frozen=True)
class PopularityConfig:
    half_lives: tuple[float, ...] = ()  # as fractions of all events, so no time unit matters
    low_rating_weight: Annotated[float, stored_as("low_rating_worth")] = LOW_RATING_WEIGHT


class Popularity(FactorModel[PopularityConfig]):
    """Also has indicators of rare and of new items, whose weights are those items' offsets."""

    name, config_type = "popularity", PopularityConfig
    is_collaborative, prior_weight, popularity_feature = False, 0.3, "overall"

    @classmethod
    def build_config(cls, context: ConfigContext) -> SizedConfig[PopularityConfig]:
        return SizedConfig(PopularityConfig((HALF_LIFE,) if context.data.has_timestamps else ()))

    @classmethod
    def fit(cls, data: Interactions, config: PopularityConfig, scale: FeedbackScale) -> Self:
        pairs, weight = data.merged, config.low_rating_weight
        features = [
            compute_log_popularity(pairs, scale, weight),
            *(_compute_recent_popularity(pairs, scale, weight, h) for h in config.half_lives),
            ~data.has_min_support,
            data.counts == 0,
        ]
        return cls(config, {"weights": np.stack(features, axis=1).astype(np.float32)}, scale)

    @property
    def is_required(self) -> bool:
        return True

    @property
    def score_features(self) -> dict[str, float]:
        names = ["overall", *self._recent_features, "rare", NEW_ITEM_FEATURE]
        return dict.fromkeys(names, 0.0) | self.empty_history_weights

    @property
    def empty_history_weights(self) -> dict[str, float]:
        names = self._recent_features or ["overall"]
        return dict.fromkeys(names, 1 / len(names))

    @property
    def _recent_features(self) -> list[str]:
        return [f"recent_{half_life:g}" for half_life in self.config.half_lives]

    def compute_user_vectors(self, histories: HistoryBatch, weights: Tensor) -> Tensor:
        return weights

    def get_item_embeddings(self) -> None:
        return None

    def compute_features(self, histories: HistoryBatch, candidates: CandidateMatrix) -> Tensor:
        return tf.gather(self.weights["weights"], candidates.candidates)


def _compute_recent_popularity(
    pairs: Interactions, scale: FeedbackScale, low_rating_weight: float, half_life: float
) -> np.ndarray:
    """Returns the log popularity `[items]`, decayed by the fraction of events that came later.

    A user's events together weigh at most `max_user_weight`, both as counts and on the clock.
    The half-life spans several such users, so a crawler's burst cannot decide the ranking.
    """
    assert pairs.time is not None
    lengths = pairs.lengths
    max_user_weight = np.quantile(lengths[lengths > 0], MAX_USER_WEIGHT_QUANTILE, method="lower")
    user_weights = np.minimum(max_user_weight / np.maximum(lengths, 1), 1)
    half_life = max(half_life, MIN_USERS_PER_HALF_LIFE * max_user_weight / (user_weights @ lengths))
    quantiles, sample = np.linspace(0, 1, 1001), slice(None, None, 1 + len(pairs) // 1_000_000)
    weights = user_weights[pairs.user[sample]]
    times = np.quantile(pairs.time[sample], quantiles, method="inverted_cdf", weights=weights)
    decays = 0.5 ** ((1 - quantiles) / half_life)

    def get_weights(chunk: Interactions) -> np.ndarray:
        return np.interp(np.asarray(chunk.time), times, decays) * user_weights[chunk.user]

    mean_weight = pairs.sum_over_chunks(lambda chunk: get_weights(chunk).sum()) / len(pairs)
    return compute_log_popularity(pairs, scale, low_rating_weight, get_weights) - np.log(
        mean_weight
    )
