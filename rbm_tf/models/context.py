"""The input and the result of a base model's `build_config`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from rbm_tf.data.interactions import Interactions
from rbm_tf.models.budget import ResourceBudget
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.settings import Settings


@dataclass(frozen=True, eq=False)
class ConfigContext:
    """The data, the user's settings and the preset's choices."""

    data: Interactions
    settings: Settings = field(default_factory=Settings)
    budget: ResourceBudget = field(default_factory=ResourceBudget)
    model_names: Collection[str] = ()  # the preset's base models
    rbm_configs: Mapping[str, RBMConfig] = field(default_factory=dict)  # before sizing, by name

    @property
    def supported_item_count(self) -> int:
        """The number of items that get collaborative weights."""
        return int(self.data.has_min_support.sum())

    @property
    def ease_item_count(self) -> int | None:
        """The number of items that EASE would cover, or None if it exceeds the budget."""
        item_count, budget = self.supported_item_count, self.budget
        if self.settings.links:
            return min(item_count, self.settings.links)
        inverse_dim = min(item_count, len(self.data.user_ids))
        is_within_budget = (
            inverse_dim <= budget.ease_inverse_dim
            and len(self.data) * inverse_dim <= budget.ease_work
            and item_count <= budget.ease_items
        )
        return item_count if is_within_budget else None

    @property
    def ease_covers_catalog(self) -> bool:
        """Whether EASE covers every supported item, which makes its approximations redundant."""
        return self.ease_item_count == self.supported_item_count


@dataclass(frozen=True)
class SizedConfig[Config]:
    """A base model's config for one data set."""

    config: Config | None  # None if the model takes no part in the fit
    limits: Sequence[str] = ()  # what the budget reduced, as in "has rank 64, not 512"
