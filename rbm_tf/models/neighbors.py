"""Item-based nearest neighbors: each item keeps its largest normalized co-occurrences."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched, pairwise, starmap
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from rbm_tf.config_schema import stored_as
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import ParameterGrid
from rbm_tf.models.budget import LARGE_CATALOG_SIZE
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.models.item_to_item import ItemToItem, ItemToItemConfig, compute_row_strengths
from rbm_tf.ops.chunking import THREAD_COUNT
from rbm_tf.ops.decomposition import build_normalized_matrix
from rbm_tf.rbm.units import Arrays

MIN_TARGET_COUNT, MAX_TARGET_COUNT = 24, 200
MAX_PAIR_COUNT, BLOCK_PAIR_COUNT = 1e9, 5e6  # pairs of one user's events: in all, and at a time


@dataclass(frozen=True)
class NeighborsConfig(ItemToItemConfig):
    target_count: Annotated[int, stored_as("targets")] = MAX_TARGET_COUNT  # for each item
    user_exponent: float = 0.5  # a user's row is divided by this power of its length


class ItemNeighbors(ItemToItem[NeighborsConfig]):
    """Replaces EASE on a large catalog."""

    name, config_type = "neighbours", NeighborsConfig

    @classmethod
    def get_search_space(cls, config: NeighborsConfig) -> ParameterGrid:
        return {"user_exponent": (0.0, 0.15, 0.3, 0.5, 0.65)}

    @classmethod
    def _size_config(cls, context: ConfigContext) -> SizedConfig[NeighborsConfig]:
        if context.supported_item_count <= LARGE_CATALOG_SIZE or context.ease_covers_catalog:
            return SizedConfig(None)
        target_count, limits = choose_target_count(context)
        return SizedConfig(NeighborsConfig(target_exponent=0.15, target_count=target_count), limits)

    @classmethod
    def _learn_weights(
        cls, data: Interactions, config: NeighborsConfig, scale: FeedbackScale
    ) -> Arrays:
        strengths = compute_row_strengths(data.merged, scale, config.grading)
        return compute_neighbor_weights(data.merged, strengths, config)


def choose_target_count(context: ConfigContext) -> tuple[int, list[str]]:
    """Returns the number of weights an item that `context` allows, and any message about it."""
    item_count = len(context.data.items)
    preferred = min(MAX_TARGET_COUNT, item_count)
    count = min(max(context.budget.table_parameters // item_count, MIN_TARGET_COUNT), preferred)
    return count, [f"keeps {count} weights an item, not {preferred}"] if count < preferred else []


def compute_neighbor_weights(
    pairs: Interactions, values: np.ndarray | float, config: NeighborsConfig
) -> Arrays:
    """Returns sparse weights under `config`, from the co-occurrences of `pairs` with `values`."""
    matrix = build_normalized_matrix(pairs, values, config.user_exponent, 0.5)
    return keep_top_k_per_row(_iter_gram_blocks(matrix), len(pairs.items), config.target_count)


def keep_top_k_per_row(blocks: Iterable[csr_array], item_count: int, k: int) -> Arrays:
    """Keeps the `k` largest off-diagonal weights in each of the `item_count` rows of `blocks`."""
    targets, weights = np.zeros((item_count, k), np.int32), np.zeros((item_count, k), np.float32)
    item = 0
    for block in blocks:
        rows = np.arange(item, item + block.shape[0], dtype=np.int32)
        block.data[block.indices == rows.repeat(np.diff(block.indptr))] = 0
        for start, end in pairwise(block.indptr.tolist()):
            columns, values = block.indices[start:end], block.data[start:end]
            if end - start > k:
                top = values.argpartition(-k)[-k:]
                columns, values = columns[top], values[top]
            targets[item, : len(columns)], weights[item, : len(columns)] = columns, values
            item += 1
    return {"targets": targets, "weights": weights}


def _iter_gram_blocks(matrix: csr_array) -> Iterator[csr_array]:
    """Yields blocks of rows of `matrix.T @ matrix`. Over the limit, long rows are subsampled."""
    lengths = np.diff(matrix.indptr).astype(float)
    max_length = lengths.max()
    while np.square(np.minimum(lengths, max_length)).sum() > MAX_PAIR_COUNT and max_length > 2:
        max_length *= 0.8
    if max_length < lengths.max():
        keep_rates = (max_length / np.maximum(lengths, 1)).astype(np.float32)
        draws = np.random.default_rng(0).random(matrix.nnz, np.float32)
        matrix.data *= draws < keep_rates.repeat(lengths.astype(int))
        matrix.eliminate_zeros()
    by_item, lengths = matrix.T.tocsr(), np.diff(matrix.indptr)
    work = np.bincount(matrix.indices, lengths.repeat(lengths), matrix.shape[1]).cumsum()
    bounds = [0, *(np.flatnonzero(np.diff(work // BLOCK_PAIR_COUNT)) + 1), len(work)]
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        for row_slices in batched(starmap(slice, pairwise(bounds)), THREAD_COUNT, strict=False):
            yield from pool.map(lambda rows: by_item[rows] @ matrix, row_slices)
