"""Processes many histories in chunks of bounded memory."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, pairwise, starmap

import numpy as np

from rbm_tf.resources import get_core_count

THREAD_COUNT = min(get_core_count(), 8)  # every thread holds a chunk, so more would cost memory
MAX_CHUNK_LOGIT_COUNT = 1 << 22  # logits in a chunk; every thread holds one chunk
MAX_TRACED_CHUNK_LOGIT_COUNT = 1 << 23  # the same, in a traced function
MIN_CHUNK_USER_COUNT = 64  # smaller chunks would read a large table too often
CHUNK_COST = 80_000  # in history entries
TARGETS_PER_COST_UNIT = 200  # sparse weights, which every history entry gathers
MAX_PENDING_CHUNK_COUNT = 32


def map_in_chunks[Result](
    function: Callable[[slice], Result], costs: np.ndarray
) -> Iterator[Result]:
    """Maps `function` over consecutive slices whose `costs` sum to about `CHUNK_COST`.

    The slices do not depend on the thread count, and the results keep their order.
    """
    chunk_indices = (costs.cumsum() - costs) // CHUNK_COST
    starts = np.unique(chunk_indices, return_index=True)[1].tolist()
    chunks = starmap(slice, pairwise([*starts, len(costs)]))
    with ThreadPoolExecutor(THREAD_COUNT) as pool:  # many of the ops are single-threaded
        for pending_chunks in batched(chunks, MAX_PENDING_CHUNK_COUNT, strict=False):
            yield from pool.map(function, pending_chunks)


def estimate_ranking_costs(
    lengths: np.ndarray,
    item_count: int,
    k: int,
    target_count: int,
    max_logit_count: int = MAX_CHUNK_LOGIT_COUNT,
) -> np.ndarray:
    """Returns the `map_in_chunks` costs of ranking `k` items for histories of `lengths`.

    A history's dense rows are summed, whereas a recommendation's are copied, as are the
    `target_count` sparse weights of each entry. The minimum cost limits a chunk to
    `max_logit_count` logits, at `item_count` per user.
    """
    max_user_count = max(max_logit_count // item_count, MIN_CHUNK_USER_COUNT)
    entry_cost = 0.5 + target_count / TARGETS_PER_COST_UNIT
    return np.maximum(lengths * entry_cost + k, CHUNK_COST / max_user_count)
