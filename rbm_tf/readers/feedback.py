"""Detects the feedback type of a numeric column: ratings, counts or clicks."""

from collections.abc import Callable

import numpy as np

from rbm_tf.data.interactions import Feedback
from rbm_tf.readers.columns import COUNT_NAMES, WEIGHT_NAMES, is_label_name
from rbm_tf.readers.outliers import find_distant_levels

_MIN_SCALE_STEPS = 4  # a long tail can start with a few small counts and a jump
_MIN_REPEAT_FRACTION = 0.05  # suggests counts, because users rarely rate an item twice


def detect_feedback(
    values: np.ndarray | None, name: str, get_repeat_fraction: Callable[[], float]
) -> tuple[Feedback, str]:
    """Returns the feedback type and the reason, from `values`, `name` and `get_repeat_fraction`."""
    if values is None:
        return "clicks", "found no column of users' ratings (see --columns)"
    levels, counts = np.unique(values, return_counts=True)
    value_range = f"from {levels[0]:,.7g} to {levels[-1]:,.7g}"
    if name in COUNT_NAMES and levels.tolist() != [1]:
        return "counts", f'the column is named "{name}"'
    if is_label_name(name) and levels.tolist() in ([0], [0, 1]):
        return "clicks", f'"{name}" is a 0/1 label'
    if len(levels) == 1:
        return "clicks", f"every value is {levels[0]:,.7g}"
    # No rating scale has 12 or more levels with most ratings in the bottom fifth. Outliers are
    # excluded so that typos and a "not rated" sentinel are not mistaken for a long tail.
    if levels[0] >= 0 and len(levels) > 11:
        inliers = levels[~find_distant_levels(levels, counts)]
        max_inlier = inliers[-1] if len(inliers) > _MIN_SCALE_STEPS else levels[-1]
        median, top = np.quantile(values[(values > 0) & (values <= max_inlier)], [0.5, 0.999])
        if top >= 5 * median and (top > 100 or (levels % 1 == 0).all()):
            return "counts", f"the values have a long tail, {value_range} with median {median:,.7g}"
    # Weights such as 1 for a view and 3 for a purchase resemble a scale, except for this evidence.
    positive_counts, evidence = counts[levels > 0], []
    if name in WEIGHT_NAMES:
        evidence.append(f'the column is named "{name}"')
    if len(positive_counts) > 1 and 2 * positive_counts[0] > len(values):
        evidence.append("most rows have the minimum weight")
    if len(evidence) == 1 and get_repeat_fraction() >= _MIN_REPEAT_FRACTION:
        evidence.append("many rows repeat a user and item")
    if len(evidence) > 1:
        return "counts", " and ".join(evidence)
    return "ratings", f"the values lie on a scale {value_range}"
