"""The baselines: single base models, tuned on a validation split of the training rows."""

from rbm_tf.config_schema import Parameters, dump_config
from rbm_tf.data.interactions import MIN_ITEM_SUPPORT, Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import BaseModel, BaseModels, Config, ParameterGrid
from rbm_tf.models.biases import Biases
from rbm_tf.models.context import ConfigContext
from rbm_tf.models.ease import Ease
from rbm_tf.models.popularity import Popularity, PopularityConfig
from rbm_tf.models.repeats import Repeats, RepeatsConfig
from rbm_tf.training.coordinate_search import run_coordinate_search
from rbm_tf.training.evaluator import ValidationEvaluator
from rbm_tf.training.presets import PRESETS
from rbm_tf.training.validation import split_for_validation

FAVORITES = "favourites"  # a JSON key
BUDGET = PRESETS["accurate"].budget  # a baseline gets the largest, whatever it is compared with
HALF_LIVES = [(fraction,) for fraction in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)]  # of all events
EASE_DECAY_SCALES = [(), (0.7, 6.0), (3.0, 20.0)]


class Baselines:
    """Fits the baselines that apply to `data` on `scale`.

    Validation uses `horizon` and `seed`. If `include_seen`, a list may hold seen items.
    """

    def __init__(
        self, data: Interactions, scale: FeedbackScale, include_seen: bool, horizon: int, seed: int
    ) -> None:
        self.models: BaseModels = {}
        self.parameters: dict[str, Parameters] = {}  # chosen on validation rows
        self.skipped: dict[str, str] = {}  # the reason, by name
        self._data, self._scale, self._include_seen = data, scale, include_seen
        self._query_count = PRESETS["default"].get_query_count(len(data.items))
        self._validation = split_for_validation(data, scale, self._query_count, horizon, seed)
        context = ConfigContext(data, budget=BUDGET)

        self._add_model("popularity", Popularity, PopularityConfig(low_rating_weight=0.0), {})
        if data.has_timestamps:
            recent = PopularityConfig(HALF_LIVES[3], low_rating_weight=0.0)
            self._add_model("recent_popularity", Popularity, recent, {"half_lives": HALF_LIVES})
        else:
            self.skipped["recent_popularity"] = "the training rows have no timestamps"
        if config := Ease.build_config(context).config:
            grid: ParameterGrid = {"decay_scales": EASE_DECAY_SCALES} if data.has_timestamps else {}
            self._add_model("ease", Ease, config, grid)
        else:
            self.skipped["ease"] = _describe_ease_limit(data)
        if include_seen:
            repeats = Repeats.build_config(context).config or RepeatsConfig()
            self._add_model(FAVORITES, Repeats, repeats, {})
        if biases := Biases.build_config(context).config:
            self._add_model("biases", Biases, biases, {})
        else:
            self.skipped["biases"] = "the rows are not ratings"

    def _add_model(
        self, name: str, model_type: type[BaseModel], config: Config, extra_grid: ParameterGrid
    ) -> None:
        if not (validation := self._validation):
            self.models[name] = model_type.fit(self._data, config, self._scale)
            return
        model = model_type.fit(validation.training, config, self._scale)
        if grid := extra_grid | model.get_parameter_grid(validation.training, BUDGET):
            queries = validation.main_queries
            evaluator = ValidationEvaluator(queries, self._query_count, self._include_seen)
            model = run_coordinate_search(model, grid, validation.training, evaluator.score_model)
            self.parameters[name] = dump_config(model.config, grid)
        self.models[name] = model.refit(self._data)


def _describe_ease_limit(data: Interactions) -> str:
    if not (item_count := data.has_min_support.sum()):
        return f"no item has {MIN_ITEM_SUPPORT} users"
    return (
        f"{len(data.user_ids):,} users, {item_count:,} items and {len(data):,} rows are too many "
        "for its matrix inverse"
    )
