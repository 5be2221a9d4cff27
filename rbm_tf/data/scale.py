"""The scale of feedback values: rating levels, the like threshold and normalization."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from rbm_tf.data.interactions import Feedback, Interactions
from rbm_tf.errors import InputError

MAX_LEVEL_COUNT = 12  # 0 to 10 fits; finer scales are binned


@dataclass(frozen=True)
class FeedbackScale:
    """Statistics of the ratings or, for implicit feedback, of log(1 + weight / unit) of likes."""

    feedback: Feedback
    low: float
    high: float
    mean: float
    deviation: float
    like_threshold: float
    levels: list[float]  # the mean rating per level, ascending
    edges: list[float]  # the boundaries between consecutive levels
    negative_feedback_weight: float = -0.5  # the input for an item whose weights sum below zero
    # `[items]`, for counts: the divisor of an item's weights. If empty, every unit is 1.
    item_units: list[float] = field(default_factory=list, compare=False, repr=False)

    @classmethod
    def from_interactions(
        cls,
        data: Interactions,
        like_threshold: float | None = None,
        rating_range: tuple[float, float] | None = None,
    ) -> Self:
        """Estimates the scale of `data`. `like_threshold` and `rating_range` override estimates."""
        is_explicit = data.feedback == "ratings"
        pairs, item_units = data.merged, _estimate_item_units(data)
        values = pairs.value / item_units[pairs.item] if len(item_units) else pairs.value
        values, counts = np.unique(values, return_counts=True)
        is_valid = ~np.isnan(values) if is_explicit else values >= 0
        if not is_valid.any():
            cause = "a rating. Pass --feedback clicks" if is_explicit else "a like. Check --events"
            raise InputError(f"no row is {cause}.")
        values, counts = values[is_valid], counts[is_valid]
        values = values.astype(float) if is_explicit else np.log1p(values, dtype=float)
        mean = np.average(values, weights=counts)
        deviation = np.sqrt(np.average((values - mean) ** 2, weights=counts))
        low, high = rating_range if rating_range and is_explicit else values[[0, -1]].tolist()
        statistics = low, high, float(mean), float(deviation) if len(values) > 1 else 1.0
        if not is_explicit:
            if like_threshold is not None:
                raise InputError(
                    f"--liked needs ratings, and these rows are {data.feedback}. "
                    "Drop it, or pass --feedback ratings."
                )
            return cls(data.feedback, *statistics, 0.0, [], [], item_units=item_units.tolist())
        if like_threshold is None:
            like_threshold = min(low + 0.75 * (high - low), values[-1])
        like_threshold = _round_up_to_rating(like_threshold, values)
        starts = _find_level_starts(values, counts, like_threshold)
        levels = np.add.reduceat(values * counts, starts) / np.add.reduceat(counts, starts)
        edges = (values[starts[1:] - 1] + values[starts[1:]]) / 2
        return cls("ratings", *statistics, like_threshold, levels.tolist(), edges.tolist())

    @property
    def is_explicit(self) -> bool:
        """Whether the feedback is ratings."""
        return self.feedback == "ratings"

    @property
    def like_thresholds(self) -> tuple[float, float]:
        """The minimum rating of a like, and of the top level."""
        return self.like_threshold, max([self.like_threshold, *self.edges])

    @cached_property
    def item_unit_array(self) -> np.ndarray:
        """`item_units` as float32."""
        return np.array(self.item_units, np.float32)

    def is_like(self, values: np.ndarray) -> np.ndarray:
        """Returns the mask of likes among `values`. NaN (seen, not rated) is a like."""
        return ~(values < self.like_threshold)

    def standardize(self, ratings: np.ndarray) -> np.ndarray:
        """Returns the z-scores of `ratings`."""
        return ((ratings - self.mean) / self.deviation).astype(np.float32)

    def get_level(self, values: np.ndarray) -> np.ndarray:
        """Returns the level indices of `values`."""
        return np.searchsorted(self.edges, values, side="right")

    def describe(self) -> str:
        """Returns a phrase for log messages."""
        if not self.is_explicit:
            return f"implicit {self.feedback}"
        return (
            f"ratings from {self.low:g} to {self.high:g} in {len(self.levels)} levels; "
            f"{self.like_threshold:g} or more is a like"
        )


def _estimate_item_units(data: Interactions) -> np.ndarray:
    """Returns the median positive event weight per item, relative to that of the median item.

    Weights divided by these units are comparable between items sold by the piece and items sold
    by the gram. The result is `[items]`, or empty if `data` has no counts or every unit is 1.
    """
    if data.feedback != "counts" or not (is_positive := data.value > 0).any():
        return np.empty(0, np.float32)
    item, value = data.item[is_positive], data.value[is_positive]
    event_counts = np.bincount(item, minlength=len(data.items))
    has_events = event_counts > 0
    median_indices = event_counts.cumsum() - event_counts // 2 - 1
    medians = value[np.lexsort([value, item])[median_indices[has_events]]]
    units = np.ones(len(data.items), np.float32)
    units[has_events] = medians / np.quantile(medians, 0.5, method="lower")
    return units if (units != 1).any() else np.empty(0, np.float32)


def _round_up_to_rating(threshold: float, ratings: np.ndarray) -> float:
    """Returns the first of the sorted `ratings` that reaches `threshold` in float32."""
    likes = ratings[ratings >= np.float32(threshold)]
    if not len(likes):
        raise InputError(
            f"no rating reaches --liked {threshold:g}. "
            f"Ratings range from {ratings[0]:g} to {ratings[-1]:g}."
        )
    return float(likes[0])


def _find_level_starts(values: np.ndarray, counts: np.ndarray, like_threshold: float) -> np.ndarray:
    """Returns indices into `values` of quantile bins, none of which spans `like_threshold`."""
    if len(values) <= MAX_LEVEL_COUNT:
        return np.arange(len(values))
    quantiles = np.arange(MAX_LEVEL_COUNT - 1) / (MAX_LEVEL_COUNT - 1) * counts.sum()
    starts = np.searchsorted(counts.cumsum(), quantiles, side="right")
    return np.union1d(starts, np.searchsorted(values, like_threshold))
