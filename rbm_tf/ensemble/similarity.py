"""Item similarity: the mean cosine between two items' embeddings, over several base models."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.ops.sparse import EXCLUDED_LOGIT, to_column
from rbm_tf.ops.top_k import Ranking, select_top_k


class ItemSimilarity(tf.Module):
    """`get_embeddings` returns one table for each model, and `masks` mark the items it covers.

    Each norm is increased by `shrinkage` times the table's mean norm.
    """

    def __init__(
        self,
        get_embeddings: Callable[[], list[Tensor]],
        masks: Sequence[np.ndarray],
        shrinkage: float,
    ) -> None:
        super().__init__()
        self._get_embeddings = get_embeddings
        norms = np.stack([tf.norm(table, axis=1) for table in get_embeddings()]) * masks
        has_vector = norms > 0
        mean_norms = norms.sum(axis=1) / np.maximum(has_vector.sum(axis=1), 1)
        inverse_norms = has_vector / (norms + shrinkage * mean_norms[:, None] + 1e-12)
        # An item's cosines are a mean over the models that cover it.
        sqrt_model_counts = np.sqrt(np.maximum(has_vector.sum(axis=0), 1))
        self.sqrt_model_counts = tf.Variable(np.float32(sqrt_model_counts), False)
        self.inverse_norms = tf.Variable(np.float32(inverse_norms / sqrt_model_counts), False)
        self.has_all_vectors = tf.Variable(np.float32(has_vector.all(axis=0)), False)  # 0 or 1

    def get_unit_vectors(self, item: Tensor) -> Tensor:
        """Returns `[*item.shape, dim]`. The dot product of two vectors is their similarity."""
        return tf.concat([_gather_scaled(item, *table) for table in self._get_tables()], axis=-1)

    def find_similar(self, item: Tensor, k: Tensor, allowed: Tensor | None = None) -> Ranking:
        """Returns the `k` `allowed` items most similar to each `item` `[rows]`.

        Item -1, and an item that no model covers, has no results.
        """
        known = tf.maximum(item, 0)
        cosines = tf.add_n(
            [
                tf.matmul(_gather_scaled(known, table, scales), table, transpose_b=True) * scales
                for table, scales in self._get_tables()
            ]
        )
        # The mean is over the models that cover `item`, or new items would find only each other.
        sqrt_model_counts = self.sqrt_model_counts.read_value()
        cosines *= sqrt_model_counts / to_column(tf.gather(sqrt_model_counts, known))
        is_other_item = tf.range(cosines.shape[1]) != to_column(item)
        is_result = is_other_item & to_column(item >= 0) & (cosines != 0)
        if allowed is not None:
            is_result &= allowed
        return select_top_k(tf.where(is_result, cosines, EXCLUDED_LOGIT), k)

    def _get_tables(self) -> list[tuple[Tensor, Tensor]]:
        inverse_norms = tf.unstack(self.inverse_norms.read_value())
        return list(zip(self._get_embeddings(), inverse_norms, strict=True))


def _gather_scaled(item: Tensor, table: Tensor, scales: Tensor) -> Tensor:
    return tf.gather(table, item) * tf.expand_dims(tf.gather(scales, item), -1)
