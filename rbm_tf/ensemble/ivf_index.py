"""An inverted file (IVF) index of the item factors, for approximate search in a huge catalog."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.ops.sparse import to_column

CLUSTER_SIZE = 256  # items
BEST_SCORE_DEVIATIONS = 4.0  # by which a cluster's best score is assumed to exceed its mean
PROJECTION_DIM = 64  # principal axes of the user factors; the others cost memory and add little
SPLIT_SAMPLE_SIZE, POWER_ITERATION_COUNT = 512, 3


class IVFIndex(NamedTuple):
    """Arrays or tensors. A search probes the clusters with the highest estimated best score."""

    members: Tensor  # [clusters, CLUSTER_SIZE] items; a few appear twice, as padding
    centroids: Tensor  # [dim, clusters]
    variances: Tensor  # [dim, clusters], times BEST_SCORE_DEVIATIONS squared
    probe_counts: Tensor  # the clusters to probe, by list length; a longer list is exact

    @property
    def max_searched_item_count(self) -> int:
        return int(self.probe_counts[-1]) * self.members.shape[1]

    def estimate_best_scores(self, user_factors: Tensor) -> Tensor:
        """Returns each cluster's best score for `user_factors` (Bruch et al., 2024)."""
        variances = tf.matmul(tf.square(user_factors), self.variances)
        return tf.matmul(user_factors, self.centroids) + tf.sqrt(variances)

    def select_candidates(self, user_factors: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        """Returns items `[users, width]` for `user_factors`, and which of them each `k` probes."""
        probe_counts, cluster_size = tf.gather(self.probe_counts, k), self.members.shape[1]
        max_probe_count = tf.maximum(tf.reduce_max(probe_counts), 1)
        clusters = tf.math.top_k(self.estimate_best_scores(user_factors), max_probe_count).indices
        width = max_probe_count * cluster_size
        items = tf.reshape(tf.gather(self.members, clusters), [-1, width])
        return items, tf.range(width) < to_column(probe_counts * cluster_size)


def build_ivf_index(item_factors: np.ndarray, user_factors: np.ndarray) -> IVFIndex:
    """Clusters `item_factors` by the scores of `user_factors`, which is a sample `[users, dim]`.

    The clusters come from recursive bisection. `probe_counts` is left empty.
    """
    _, singular_values, axes = np.linalg.svd(user_factors, full_matrices=False)
    points = item_factors @ (axes.T * singular_values)[:, :PROJECTION_DIM]
    random, clusters = np.random.default_rng(0), []
    pending = [np.arange(len(points), dtype=np.int32)]
    while pending:
        items = pending.pop()
        if len(items) > CLUSTER_SIZE:
            pending += [items[half] for half in _bisect_points(points[items], random)]
        else:
            padding = np.setdiff1d(np.arange(CLUSTER_SIZE), items)
            clusters.append(np.append(items, padding)[:CLUSTER_SIZE])
    members = np.stack(clusters, dtype=np.int32)
    centroids = np.stack([factor[members].mean(axis=1) for factor in item_factors.T])
    variances = np.stack([factor[members].var(axis=1) for factor in item_factors.T])
    return IVFIndex(members, centroids, BEST_SCORE_DEVIATIONS**2 * variances, np.zeros(0, np.int32))


def _bisect_points(points: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """Splits along the principal axis, at the multiple of CLUSTER_SIZE that separates best."""
    sample = points[random.integers(len(points), size=SPLIT_SAMPLE_SIZE)]
    sample -= sample.mean(axis=0)
    axis = sample[np.square(sample).sum(axis=1).argmax()]
    for _ in range(POWER_ITERATION_COUNT):
        axis = (sample @ (axis / (np.linalg.norm(axis) + 1e-20))) @ sample
    projections = (points @ axis).astype(float)
    order, cuts = np.argsort(projections), np.arange(CLUSTER_SIZE, len(points), CLUSTER_SIZE)
    sums = np.cumsum(projections[order] - projections.mean())[cuts - 1]
    between_variances = sums**2 / (cuts * (len(points) - cuts))
    return np.split(order, [cuts[between_variances.argmax()]])
