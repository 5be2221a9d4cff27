"""Every preset: its base models, its RBM configs, its resource budget and its validation effort."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf

from rbm_tf.models.budget import LARGE_CATALOG_SIZE, ResourceBudget
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.settings import PresetName

MIN_QUERY_LIMIT = 400
MAX_VALIDATION_CELLS = 200_000_000  # queries times items, in one pass
FULL_MONITORING_ITEM_COUNT = 20_000  # a larger catalog monitors each epoch on fewer queries


@dataclass(frozen=True)
class Preset:
    """Each model also decides from the data whether it applies."""

    rbm_configs: Mapping[str, RBMConfig]  # by model name, before sizing to the data
    other_models: tuple[str, ...]
    max_query_count: int  # of the main validation queries
    budget: ResourceBudget = field(default_factory=ResourceBudget)
    searches_parameters: bool = True  # by coordinate search
    refines_candidates: bool = False  # with the top items of a first ensemble
    uses_rbms_only: bool = False  # whether the other models are only fallbacks

    @property
    def model_names(self) -> tuple[str, ...]:
        return (*self.rbm_configs, *self.other_models)

    def get_query_count(self, item_count: int) -> int:
        """Returns the number of main validation queries for a catalog of `item_count`."""
        return min(self.max_query_count, max(MAX_VALIDATION_CELLS // item_count, MIN_QUERY_LIMIT))

    def get_monitoring_query_count(self, item_count: int) -> int:
        """Returns how many of them score each epoch and each parameter, for `item_count`."""
        query_count = self.max_query_count * FULL_MONITORING_ITEM_COUNT // item_count
        return min(self.max_query_count, max(query_count, MIN_QUERY_LIMIT))


# P(like) is a separate ranking feature, so the choice RBM weighs low ratings almost like likes.
_CHOICE = RBMConfig("choice", 352, 0.015, 1.9, low_rating_weight=0.75, tolerance=0.03, min_epochs=5)
_SEQUENCE = RBMConfig(
    "sequence",
    hidden_units=160,
    learning_rate=0.005,
    penalty=0.05,
    decay_scales=(0.01, 2, 12, 1000),
    negatives=512,
    tolerance=0.03,
    min_epochs=2,
    max_epochs=16,
)
_ITEM = RBMConfig("ordinal", 128, 0.008, 1.4, tolerance=0.05)
_RANKERS = ("ease", "svd", "transitions", "baskets", "basket_ease", "repeats", "content")

PRESETS: dict[PresetName, Preset] = {
    "default": Preset(
        rbm_configs={
            "choice_rbm": _CHOICE,
            "sequence_rbm": _SEQUENCE,
            "rating_rbm": RBMConfig("ordinal", 64, 0.008, 2.4, tolerance=0.015),
            "item_rbm": _ITEM,
        },
        other_models=(*_RANKERS, "neighbours", "popularity", "biases"),
        max_query_count=3_000,
        # On a large catalog, the neighbors and a choice RBM that starts from an SVD supersede it.
        budget=ResourceBudget(svd_items=LARGE_CATALOG_SIZE),
        refines_candidates=True,
    ),
    "fast": Preset(
        rbm_configs={
            "choice_rbm": RBMConfig(
                "choice", 64, 0.03, 1.9, tolerance=inf, min_epochs=2, max_epochs=2
            )
        },
        other_models=(*_RANKERS, "popularity"),
        max_query_count=900,
        budget=ResourceBudget(
            sparse_rbm_epochs=1, ease_inverse_dim=0, svd_rank=336, content_needs_new_items=True
        ),
        searches_parameters=False,
    ),
    "accurate": Preset(
        rbm_configs={
            "choice_rbm": replace(_CHOICE, tolerance=0.01, refit_fraction=0.75),
            "sequence_rbm": replace(
                _SEQUENCE,
                hidden_units=256,
                embedding_dim=128,
                tolerance=0.005,
                min_epochs=5,
                max_epochs=30,
            ),
            "rating_rbm": RBMConfig("ordinal", 128, 0.005, 2.4, tolerance=0.004),
            "item_rbm": RBMConfig("ordinal", 200, 0.007, 1.4, tolerance=0.002),
        },
        other_models=(*_RANKERS, "neighbours", "als", "bayesian_mf", "popularity", "biases"),
        max_query_count=6_000,
        budget=ResourceBudget(
            sparse_rbm_epochs=12, ease_inverse_dim=13_000, ease_tuning_dim=7_000, svd_rank=1_024
        ),
        refines_candidates=True,
    ),
    "ratings": Preset({"item_rbm": _ITEM}, ("popularity", "biases"), max_query_count=1_200),
    "softmax": Preset(
        {"rating_rbm": RBMConfig("softmax", 100, 0.006, 0.8, mean_field=False, tolerance=0.002)},
        other_models=("popularity", "biases"),
        max_query_count=1_500,
        uses_rbms_only=True,
    ),
    "binary": Preset(
        {"choice_rbm": RBMConfig("binary", 128, 0.005, 0.3, tolerance=0.005)},
        other_models=("popularity",),
        max_query_count=1_500,
        uses_rbms_only=True,
    ),
}
