"""Basket completion: item neighbors and EASE, with baskets in the role of users.

Neither has a parameter grid, because validation queries are whole histories and not baskets.
"""

from dataclasses import replace

import numpy as np

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import ParameterGrid
from rbm_tf.models.budget import ResourceBudget
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.models.ease import Ease, EaseConfig
from rbm_tf.models.item_to_item import ItemToItem
from rbm_tf.models.neighbors import NeighborsConfig, choose_target_count, compute_neighbor_weights
from rbm_tf.rbm.units import Arrays


class Baskets(ItemToItem[NeighborsConfig]):
    """Each item keeps its largest co-occurrences within baskets."""

    name, config_type = "baskets", NeighborsConfig

    def get_parameter_grid(self, data: Interactions, budget: ResourceBudget) -> ParameterGrid:
        return {}

    @classmethod
    def _size_config(cls, context: ConfigContext) -> SizedConfig[NeighborsConfig]:
        if not context.data.has_baskets:
            return SizedConfig(None)
        target_count, limits = choose_target_count(context)
        config = NeighborsConfig(target_exponent=0.15, grading=0.0, target_count=target_count)
        return SizedConfig(config, limits)

    @classmethod
    def _learn_weights(
        cls, data: Interactions, config: NeighborsConfig, scale: FeedbackScale
    ) -> Arrays:
        return compute_neighbor_weights(group_by_basket(data), 1.0, config)


class BasketEase(Ease):
    """Regresses each item on the others of its baskets."""

    name = "basket_ease"

    def get_parameter_grid(self, data: Interactions, budget: ResourceBudget) -> ParameterGrid:
        return {}

    @classmethod
    def _size_config(cls, context: ConfigContext) -> SizedConfig[EaseConfig]:
        if not context.data.has_baskets or context.settings.links:
            return SizedConfig(None)
        result = super()._size_config(replace(context, data=group_by_basket(context.data)))
        if result.config is None:
            return result
        return replace(result, config=replace(result.config, grading=0.0, popularity_penalty=3.0))

    @classmethod
    def _learn_weights(cls, data: Interactions, config: EaseConfig, scale: FeedbackScale) -> Arrays:
        return super()._learn_weights(group_by_basket(data), config, scale)


def group_by_basket(data: Interactions) -> Interactions:
    """Returns each basket of `data` as a user, with weight 1 for its supported, positive items."""
    rows = np.flatnonzero(data.has_min_support[data.item] & (data.value >= 0))
    basket = data.starts_basket.cumsum() - 1
    baskets = data.regroup(rows, basket[rows], basket[-1] + 1).merged
    return replace(baskets, value=np.ones(len(baskets), np.float32))
