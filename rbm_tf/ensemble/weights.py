"""The weights that combine the base models, as functions of the history length."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from rbm_tf.models.base import BaseModel, Ranker

LENGTH_KNOTS = (0, 1, 4, 16, 64, 256)
_RANKING_SHAPE, _RATING_SHAPE = (2, 2, len(LENGTH_KNOTS)), (2, len(LENGTH_KNOTS))


@dataclass(frozen=True, eq=False)
class EnsembleWeights:
    """Weights at each of `length_knots`, interpolated linearly in the log of the history length.

    Ranking weights have the axes `[seen items excluded or not, untimed or timed, knots]`. An
    item's logit is `offset`, plus its weighted score features, plus `like` times log P(like).

    Rating weights have the axes `[item below the minimum support or not, knots]`, and apply to
    standardized predictions.
    """

    ranking: dict[str, np.ndarray] = field(default_factory=dict)  # by model; features come last
    offset: np.ndarray = field(default_factory=lambda: np.zeros(_RANKING_SHAPE))
    like: np.ndarray = field(default_factory=lambda: np.zeros(_RANKING_SHAPE))
    rating: dict[str, np.ndarray] = field(default_factory=dict)  # by model
    intercept: np.ndarray = field(default_factory=lambda: np.zeros(_RATING_SHAPE))
    likes_only: np.ndarray | None = None  # [knots, features] of `compute_likes_only_features`
    similarity: tuple[str, ...] = ()  # the models whose item embeddings are compared
    length_knots: tuple[int, ...] = LENGTH_KNOTS
    like_slope: float = 2.0  # of the log odds of a like, per standard deviation of the rating
    rating_floor: float = 0.3  # a fraction of the scale; a lower prediction is penalized
    rating_floor_slope: float = 10.0  # logits per standard deviation below the floor
    min_candidate_count: int = 128  # of the retrieved items that ratings and diversity rerank
    duplicate_penalty: float = 8.0  # logits, at a similarity and a diversity of 1
    centered_diversity: bool = False  # the `centered` of `rerank_mmr`
    norm_shrinkage: float = 0.2  # of the mean embedding norm, as a short vector is mostly noise
    mixture: dict[str, float] | None = None  # set only in format 1: see `format_1_scoring`
    mixture_scale: float = 1.0

    @classmethod
    def from_single_model(cls, model: BaseModel) -> Self:
        """Returns the weights that use `model` alone, for every history."""
        ranking = {}
        if isinstance(model, Ranker):
            weights = list(model.score_features.values())
            ranking[model.name] = np.broadcast_to(weights, (*_RANKING_SHAPE, len(weights)))
        rating = {model.name: np.ones(_RATING_SHAPE)} if model.predicts_ratings else {}
        return cls(ranking=ranking, rating=rating)

    @property
    def model_names(self) -> set[str]:
        """The base models that these weights refer to."""
        return {*self.ranking, *self.rating, *self.similarity, *(self.mixture or ())}


def compute_knot_weights(lengths: np.ndarray, knots: tuple[int, ...] = LENGTH_KNOTS) -> np.ndarray:
    """Returns the linear spline basis `[len(lengths), len(knots)]` on a log scale."""
    log_knots, log_lengths = np.log(np.maximum(knots, 0.5)), np.log(np.maximum(lengths, 0.5))
    return np.stack([np.interp(log_lengths, log_knots, row) for row in np.eye(len(knots))], axis=1)
