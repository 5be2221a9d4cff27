"""Transition counts: each item scores those that followed it, and less so those that preceded it.

Dislikes, returns and ratings in the lower half of the scale are left out of the sequences.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array, diags_array

from rbm_tf.config_schema import stored_as
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import ParameterGrid
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.models.item_to_item import ItemToItem, ItemToItemConfig
from rbm_tf.models.neighbors import MAX_TARGET_COUNT, choose_target_count, keep_top_k_per_row
from rbm_tf.rbm.units import Arrays

WINDOW_SIZE = 8  # events


@dataclass(frozen=True)
class TransitionsConfig(ItemToItemConfig):
    target_count: Annotated[int, stored_as("targets")] = MAX_TARGET_COUNT  # for each item
    window_size: Annotated[int, stored_as("reach")] = WINDOW_SIZE  # a pair counts 1 / distance
    backward_weight: Annotated[float, stored_as("backward")] = 0.5


class Transitions(ItemToItem[TransitionsConfig]):
    """For ordered logs. The events of a basket have no order."""

    name, config_type = "transitions", TransitionsConfig

    @classmethod
    def get_search_space(cls, config: TransitionsConfig) -> ParameterGrid:
        return {"window_size": (1, 2, 4, 8, 16), "backward_weight": (0.0, 0.25, 0.5, 0.75, 1.0)}

    @classmethod
    def _size_config(cls, context: ConfigContext) -> SizedConfig[TransitionsConfig]:
        data = context.data
        if not data.has_timestamps or data.has_baskets:
            return SizedConfig(None)
        target_count, limits = choose_target_count(context)
        window_size = int(np.clip(context.budget.transition_pairs // len(data), 1, WINDOW_SIZE))
        if window_size < WINDOW_SIZE:
            limits.append(f"has a window of {window_size} events, not {WINDOW_SIZE}")
        config = TransitionsConfig(
            target_exponent=0.15, target_count=target_count, window_size=window_size
        )
        return SizedConfig(config, limits)

    @classmethod
    def _learn_weights(
        cls, data: Interactions, config: TransitionsConfig, scale: FeedbackScale
    ) -> Arrays:
        neutral_value = (scale.low + scale.high) / 2 if scale.is_explicit else 0.0

        def count_positive_transitions(chunk: Interactions) -> csr_array:
            is_negative = chunk.value < neutral_value
            return count_transitions(chunk.select(~is_negative), config.window_size)

        counts = data.sum_over_chunks(count_positive_transitions)
        damping = diags_array((data.has_min_support / np.sqrt(data.counts + 1)).astype(np.float32))
        weights = csr_array(damping @ (counts + config.backward_weight * counts.T) @ damping)
        weights.eliminate_zeros()
        return keep_top_k_per_row([weights], len(data.items), config.target_count)


def count_transitions(data: Interactions, window_size: int) -> csr_array:
    """Returns `[items, items]`: the sum of 1 / distance over pairs of `data` in `window_size`."""
    counts = csr_array((len(data.items),) * 2, dtype=np.float32)
    for distance in range(1, window_size + 1):
        first = np.flatnonzero(data.user[:-distance] == data.user[distance:])
        cells = data.item[first], data.item[first + distance]
        counts += csr_array((np.full(len(first), 1 / distance, np.float32), cells), counts.shape)
    return counts
