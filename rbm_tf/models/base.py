"""The interfaces of a base model. A model subclasses `Ranker`, `RatingPredictor` or both."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.budget import ResourceBudget
from rbm_tf.models.context import ConfigContext, SizedConfig
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import CandidateMatrix, SparseBatch, to_column

type ParameterGrid = dict[str, Sequence[float | tuple[float, ...]]]  # ascending, by config field
type BaseModels = dict[str, BaseModel]  # by name
type Config = Any  # the frozen dataclass of some base model
type Configs = dict[str, Config]  # by model name


class BaseModel[ConfigT = Config]:
    """A fitted model whose inference is plain TensorFlow ops, without Keras.

    Its whole state is `config`, a frozen dataclass, and `weights`, which are named arrays. Both
    are saved. The histories that it receives have their repeats merged, and values on `scale`.
    """

    name: ClassVar[str]
    config_type: ClassVar[type]
    is_collaborative: ClassVar[bool] = True  # learns nothing of items below the minimum support

    def __init__(
        self, config: ConfigT, weights: Mapping[str, Tensor], scale: FeedbackScale
    ) -> None:
        self.config, self.scale = config, scale
        self.weights = {name: tf.convert_to_tensor(value) for name, value in weights.items()}

    @classmethod
    def build_config(cls, context: ConfigContext) -> SizedConfig[ConfigT]:
        """Returns the config that suits the data and the budget of `context`, if any does."""
        raise NotImplementedError

    @classmethod
    def fit(cls, data: Interactions, config: ConfigT, scale: FeedbackScale) -> Self:
        """Fits a model with `config` on `data`, whose values are on `scale`."""
        raise NotImplementedError

    def refit(self, data: Interactions) -> Self:
        """Fits the same config on `data`, which has more rows of the same items."""
        return self.fit(data, self.config, self.scale)

    def apply_config(self, config: ConfigT, data: Interactions) -> Self:
        """Returns the model that `config` gives on `data`, the rows that this one was fitted on."""
        return self.fit(data, config, self.scale)

    def get_parameter_grid(self, data: Interactions, budget: ResourceBudget) -> ParameterGrid:
        """Returns the values that every fit on `data` tries, within `budget`."""
        return {}

    @classmethod
    def get_search_space(cls, config: ConfigT) -> ParameterGrid:
        """Returns the values around `config` that only `--tune` tries, as they are expensive."""
        return {}

    def get_item_embeddings(self) -> Tensor | None:
        """Returns `[items, dim]` for item similarity, with zeros for items that it lacks."""
        return None

    @property
    def is_required(self) -> bool:
        """Whether it covers queries that no other model does, and so is never eliminated."""
        return False

    @property
    def predicts_ratings(self) -> bool:
        return isinstance(self, RatingPredictor)


class SparseScores(NamedTuple):
    """Scores in a few cells of a matrix `[users, items]`. Scores of the same cell add up."""

    cells: Tensor  # [entries] int32: row * item_count + item
    values: Tensor  # [entries]


class Ranker[ConfigT = Config](BaseModel[ConfigT]):
    """Gives each item one or more score features, which the ensemble weighs linearly.

    A subclass defines `score_features`, and `compute_scores` or `compute_sparse_scores`.
    """

    popularity_feature: ClassVar[str | None] = None  # its feature that is log popularity
    prior_weight: ClassVar[float] = 1.0  # relative to the other rankers, before validation

    @property
    def score_features(self) -> dict[str, float]:
        """The features' names, with their weights when the model ranks alone."""
        raise NotImplementedError

    @property
    def fixed_features(self) -> Sequence[str]:
        """The features that keep that weight in the ensemble."""
        return ()

    @property
    def empty_history_weights(self) -> dict[str, float]:
        """The features' weights for an empty history."""
        return {}

    def compute_scores(self, histories: HistoryBatch, weights: Tensor) -> Tensor:
        """Returns `[users, items]` for `histories`, under `weights` `[users, features]`."""
        scores = self.compute_sparse_scores(histories, weights)
        assert scores is not None
        return sum_sparse_scores([scores], histories)

    def compute_sparse_scores(
        self, histories: HistoryBatch, weights: Tensor
    ) -> SparseScores | None:
        """Returns the scores of `histories` under `weights`, or None if they are dense."""
        return None

    def compute_features(self, histories: HistoryBatch, candidates: CandidateMatrix) -> Tensor:
        """Returns `[users, candidates, features]` for the `candidates` of `histories`."""
        scores = (self.compute_scores(histories, basis) for basis in self._build_basis(histories))
        return tf.stack([tf.gather(s, candidates.candidates, batch_dims=1) for s in scores], axis=2)

    def _build_basis(self, histories: HistoryBatch) -> list[Tensor]:
        """Returns, for each feature, the weights `[users, features]` that select it alone."""
        identity = np.eye(len(self.score_features), dtype=np.float32)
        return [tf.tile(row[None], [histories.user_count, 1]) for row in identity]


class FactorModel[ConfigT = Config](Ranker[ConfigT]):
    """Scores by the dot product of a user's and an item's vector, plus an optional `item_bias`.

    The scorer concatenates the factors of all such models, and needs one matrix product.
    """

    def compute_user_vectors(self, histories: HistoryBatch, weights: Tensor) -> Tensor:
        """Returns `[users, dim]` for `histories`, linear in `weights` `[users, features]`."""
        raise NotImplementedError

    def get_item_embeddings(self) -> Tensor | None:
        return self.weights["weights"]

    def compute_user_factors(self, histories: HistoryBatch, weights: Tensor) -> list[Tensor]:
        """Returns, for `histories` and `weights`, one `[users, dim]` for each item factor."""
        vectors = self.compute_user_vectors(histories, weights)
        return [vectors, weights[:, :1]] if "item_bias" in self.weights else [vectors]

    def get_item_factors(self) -> list[Tensor]:
        """Returns tables `[items, dim]`."""
        bias = [to_column(self.weights["item_bias"])] if "item_bias" in self.weights else []
        return [self.weights["weights"], *bias]

    def compute_scores(self, histories: HistoryBatch, weights: Tensor) -> Tensor:
        user_factors = self.compute_user_factors(histories, weights)
        factors = zip(user_factors, self.get_item_factors(), strict=True)
        return tf.add_n([tf.matmul(users, items, transpose_b=True) for users, items in factors])

    def compute_features(self, histories: HistoryBatch, candidates: CandidateMatrix) -> Tensor:
        by_feature = [self.compute_user_factors(histories, b) for b in self._build_basis(histories)]
        return tf.add_n(
            [
                tf.gather(items, candidates.candidates) @ tf.stack(users, axis=2)
                for items, *users in zip(self.get_item_factors(), *by_feature, strict=True)
            ]
        )


class RatingPredictor[ConfigT = Config](BaseModel[ConfigT]):
    """Predicts ratings. A subclass defines `predict`."""

    def predict(self, histories: HistoryBatch, pairs: SparseBatch) -> Tensor:
        """Returns the standardized rating `[entries]` of each of `pairs`, given `histories`."""
        raise NotImplementedError

    def predict_distribution(self, histories: HistoryBatch, pairs: SparseBatch) -> Tensor | None:
        """Returns P(level) `[levels, entries]` for `pairs` given `histories`, if it models that."""
        return None

    def predict_unknown_item(self, histories: HistoryBatch) -> Tensor | None:
        """Returns P(level) `[levels, users]` of `histories` for an item outside the catalog."""
        return None


def select_rankers(models: Mapping[str, BaseModel]) -> dict[str, Ranker]:
    """Returns those of `models` that rank."""
    return {name: model for name, model in models.items() if isinstance(model, Ranker)}


def select_rating_predictors(models: Mapping[str, BaseModel]) -> dict[str, RatingPredictor]:
    """Returns those of `models` that predict ratings."""
    return {
        name: model
        for name, model in models.items()
        if isinstance(model, RatingPredictor) and model.predicts_ratings
    }


def count_sparse_targets(models: Iterable[BaseModel]) -> int:
    """Returns the number of sparse weights for each history item, over all `models`."""
    return sum(model.weights["targets"].shape[1] for model in models if "targets" in model.weights)


def sum_sparse_scores(scores: Sequence[SparseScores], histories: HistoryBatch) -> Tensor:
    """Returns the sum of `scores` as a matrix `[users, items]` for `histories`."""
    cells, values = (tf.concat(parts, axis=0) for parts in zip(*scores, strict=True))
    size = histories.user_count * histories.item_count
    if tf.config.get_visible_devices("GPU"):
        sums = tf.math.unsorted_segment_sum(values, cells, size)
    else:  # this op has no GPU kernel, but makes a single pass, with no copy for each thread
        splits = tf.pad([tf.size(cells, tf.int64)], [[1, 0]])
        sums = tf.raw_ops.RaggedBincount(splits=splits, values=cells, size=size, weights=values)
    return tf.reshape(sums, [-1, histories.item_count])
