"""Detects ratings outside the scale of the others: typos, and sentinels for "not rated"."""

import numpy as np

from rbm_tf.errors import InputError

_JUMP_FACTOR = 2  # relative to the largest other rating
_WIDE_JUMP_FACTOR = 8  # used when few rows define the scale
_MIN_ROW_COUNT = 30  # needed to infer a scale
_MAX_LEVEL_COUNT = 21  # of a scale whose levels are all common
_RARE_FRACTION = 0.01
_MIN_SENTINEL_COUNT = 5  # rows; a rarer value is a typo
_SPIKE_FACTOR = 2  # relative to the row count of the next level


def infer_rating_scale(label: str, ratings: np.ndarray) -> tuple[float, float] | None:
    """Returns the range of `ratings` without outliers, or None if there are no outliers.

    Raises an error that cites `label` if an outlier is too common to be a typo.
    """
    levels, counts = np.unique(ratings[~np.isnan(ratings)], return_counts=True)
    if len(levels) < 3:
        return None
    inliers = ~find_distant_levels(levels, counts)
    inliers[inliers] = ~_find_rare_top_levels(counts[inliers])
    inliers[np.flatnonzero(inliers)[-1]] = not _has_top_gap(levels[inliers], counts[inliers])
    lowest = inliers.argmax()
    is_common = counts >= max(_MIN_SENTINEL_COUNT, _RARE_FRACTION * counts.sum())
    # A rare 0 is the bottom of the scale, wherever the other ratings start.
    if levels[lowest] < 0 or is_common[lowest]:
        inliers[lowest] = not _is_lowest_sentinel(levels[inliers], counts[inliers])
    if inliers.all():
        return None
    low, high = levels[inliers][[0, -1]].tolist()
    if (is_common & ~inliers).any():
        index = np.argmax(counts * ~inliers)
        sentinel = float(levels[index])
        raise InputError(
            f"{label}: {counts[index] / counts.sum():.0%} of the ratings are {sentinel:g}, outside "
            f'the range {low:g} to {high:g}. Pass --unrated {sentinel:g} if it means "not '
            f'rated", --scale {min(sentinel, low):g},{max(sentinel, high):g} if it is a rating, '
            "or --feedback counts if these are counts."
        )
    return low, high


def find_distant_levels(levels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Flags `levels` beyond a jump in magnitude above most of `counts` or all other levels."""
    order = np.argsort(np.abs(levels), kind="stable")
    sizes, cumulative = np.abs(levels[order]).astype(float), counts[order].cumsum()[:-1]
    rank = np.arange(1, len(levels))
    factor = np.where((cumulative >= _MIN_ROW_COUNT) & (rank > 2), _JUMP_FACTOR, _WIDE_JUMP_FACTOR)
    is_majority = (2 * cumulative > counts.sum()) | (rank == len(levels) - 1)
    jumps = np.flatnonzero((sizes[1:] > factor * sizes[:-1]) & is_majority & (rank > 1))
    return np.abs(levels) > (sizes[jumps[0]] if len(jumps) else np.inf)


def _find_rare_top_levels(counts: np.ndarray) -> np.ndarray:
    """Flags levels above a sharp drop in `counts`: a lone 6 in 1-5 shifts the like threshold."""
    tail_counts = counts[::-1].cumsum()[::-1]
    is_drop = np.append(False, tail_counts[1:] < _RARE_FRACTION * counts[:-1])
    is_drop[:3] = False
    return (is_drop.cumsum() > 0) & (is_drop.argmax() <= _MAX_LEVEL_COUNT)


def _has_top_gap(levels: np.ndarray, counts: np.ndarray) -> bool:
    """Returns whether evenly spaced `levels` end with a gap, such as 9 after 5."""
    steps = np.diff(levels)
    if len(levels) < 6 or counts.sum() < _MIN_ROW_COUNT:
        return False
    return bool(np.allclose(steps[:-1], steps[0]) and steps[-1] > 2.5 * steps[0])


def _is_lowest_sentinel(levels: np.ndarray, counts: np.ndarray) -> bool:
    """Returns whether the lowest level is 0 or negative, and separated by a gap or a spike."""
    if len(levels) < 4 or not levels[0] <= 0 <= levels[1] or counts.sum() < _MIN_ROW_COUNT:
        return False
    steps = np.diff(levels)
    is_gap = steps[0] > 1.5 * steps[1:].max()
    has_valley = min(counts[0], counts[2:].max()) > _SPIKE_FACTOR * counts[1]
    is_spike = has_valley or counts[0] > _SPIKE_FACTOR * counts[1:].max()
    return bool(is_gap or (is_spike and counts[0] > _MIN_ROW_COUNT))
