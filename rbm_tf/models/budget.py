"""The resource limits that make base models smaller on large data. Presets override a few."""

from dataclasses import dataclass, replace
from math import inf
from typing import Self

# Above this item count, item-to-item weights are sparse and the RBMs may sample negatives.
LARGE_CATALOG_SIZE = 6_500


@dataclass(frozen=True)
class ResourceBudget:
    """Limits on memory (`*_parameters`, `*_dim`) and on time (`*_work`, `*_epochs`)."""

    rbm_full_size_items: int = 22_000  # a larger catalog gets fewer hidden units
    rbm_event_visits: int = 100_000_000  # events times epochs
    sparse_rbm_epochs: int = 4  # of a choice RBM on a large, sparse catalog
    sequence_epoch_events: int = 2_000_000
    ease_inverse_dim: int = 7_000  # 0 leaves EASE out, unless --links asks for it
    ease_tuning_dim: int = 2_500  # the largest matrix to invert again for each penalty
    ease_items: int = 30_000
    ease_work: float = 1.5e11  # events times the inverse's dimension
    table_parameters: int = 24_000_000  # of neighbors, transitions, baskets or content
    transition_pairs: int = 60_000_000
    svd_items: float = inf  # supported items
    svd_rank: int = 512
    svd_parameters: int = 64_000_000
    als_parameters: int = 80_000_000
    als_work: int = 1_000_000_000  # events times rank
    bayesian_mf_parameters: int = 50_000_000
    factorization_work: int = 4_000_000_000  # events times rank, or rank squared in Bayesian MF
    content_needs_new_items: bool = False  # whether content is fitted only if an item has no event

    def scale_memory(self, fraction: float) -> Self:
        """Returns the budget whose models take about `fraction` of the memory."""
        return replace(
            self,
            rbm_full_size_items=round(fraction * self.rbm_full_size_items),
            ease_inverse_dim=round(fraction**0.5 * self.ease_inverse_dim),
            ease_items=round(fraction * self.ease_items),
            table_parameters=round(fraction * self.table_parameters),
            svd_parameters=round(fraction * self.svd_parameters),
            als_parameters=round(fraction * self.als_parameters),
            bayesian_mf_parameters=round(fraction * self.bayesian_mf_parameters),
        )


def describe_rank_limit(rank: int, preferred_rank: int) -> list[str]:
    """Returns a log message if the budget reduced `rank` below `preferred_rank`."""
    return [f"has rank {rank}, not {preferred_rank}"] if rank < preferred_rank else []
