"""What all kinds of visible units share: the binary hidden layer and the free energy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import SparseBatch, to_column
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.stateless_random import StatelessRandom

Weights = Mapping[str, Tensor]
Gradients = dict[str, Tensor]
Arrays = dict[str, np.ndarray]


class NegativeSample(NamedTuple):
    """An importance sample of the catalog."""

    items: Tensor  # [columns], distinct
    importance_weights: Tensor  # [columns] the inverse of an item's inclusion probability

    def get_item_columns(self, item_count: Tensor | int) -> Tensor:
        """Returns the column of each of `item_count` items, or -1 if it is not in the sample."""
        one_based_columns = 1 + tf.range(tf.size(self.items))
        return tf.math.unsorted_segment_sum(one_based_columns, self.items, item_count) - 1


class Units(ABC):
    """The mathematics of the RBM with `config` and `weights`, on one batch of `histories`.

    `scale` interprets their values, and `negatives` replaces the catalog in sums over all items.
    An instance holds no variables, so training and serving run the same code.
    """

    # The tables with one row per item, and their multipliers of the L2 penalty.
    table_penalties: ClassVar[dict[str, float]]
    bias_penalty: ClassVar[float]
    sampling_exponent: ClassVar[float | None] = None  # of item counts; None disables sampling
    learns_by_cd: ClassVar[bool] = True  # otherwise by the gradient of `compute_loss`

    def __init__(
        self,
        weights: Weights,
        histories: HistoryBatch,
        scale: FeedbackScale,
        config: RBMConfig,
        negatives: NegativeSample | None = None,
    ) -> None:
        self.weights, self.histories, self.scale = weights, histories, scale
        self.config, self.negatives = config, negatives

    @classmethod
    def is_by_item(cls, name: str) -> bool:
        """Returns whether the weight `name` has one row per item."""
        return name == "item_bias" or name in cls.table_penalties

    @classmethod
    def initialize_weights(
        cls, item_count: int, scale: FeedbackScale, config: RBMConfig, rng: np.random.Generator
    ) -> Arrays:
        """Draws all weights but the item biases from `rng`, for `item_count`, `scale`, `config`."""
        shape = item_count, config.hidden_units
        tables = {
            name: 0.01 * rng.standard_normal(shape, np.float32) for name in cls.table_penalties
        }
        return tables | {"hidden_bias": np.zeros(config.hidden_units, np.float32)}

    @classmethod
    @abstractmethod
    def compute_initial_bias(cls, data: Interactions, scale: FeedbackScale) -> np.ndarray:
        """Returns the item biases that reproduce the frequencies of `data` under `scale`."""

    @property
    @abstractmethod
    def hidden(self) -> Tensor:
        """P(hidden = 1 | history), `[users, hidden]`."""

    def compute_loss(self, rng: StatelessRandom, mean_length: float) -> Tensor:
        """Returns the summed loss on events that `rng` holds out.

        `mean_length` is the mean history length of the training data.
        """
        raise NotImplementedError


class GenerativeUnits(Units):
    """Units with an energy function, which support Gibbs sampling."""

    is_textbook: ClassVar[bool] = False  # a gain of 1, and uncentered hidden units

    @property
    @abstractmethod
    def data(self) -> Tensor:
        """The visible units, clamped to the histories."""

    @property
    @abstractmethod
    def states(self) -> Tensor:
        """The possible states of one entry of `data`, along the first axis."""

    @abstractmethod
    def project_visible(self, visible: Tensor) -> Tensor:
        """Returns `visible` times the weights, `[users, hidden]`."""

    @abstractmethod
    def sum_visible_biases(self, visible: Tensor) -> Tensor:
        """Returns `visible` times the item biases, `[users]`."""

    @abstractmethod
    def compute_visible_probabilities(self, hidden: Tensor, pairs: SparseBatch) -> Tensor:
        """Returns P(visible | `hidden`) for `pairs`, in the layout of `data`."""

    @abstractmethod
    def reconstruct_visible(self, hidden: Tensor, rng: StatelessRandom | None) -> Tensor:
        """Samples all visible units from `hidden`. If `rng` is None, returns their means."""

    @abstractmethod
    def compute_squared_error(self, reconstruction: Tensor) -> Tensor:
        """Returns the summed squared difference between `reconstruction` and `data`."""

    @abstractmethod
    def compute_gradients(self, reconstruction: Tensor, negative_hidden: Tensor) -> Gradients:
        """Returns the summed gradients of F(data) - F(`reconstruction`), except the hidden bias's.

        `negative_hidden` is P(hidden = 1 | `reconstruction`).
        """

    @cached_property
    def gain(self) -> Tensor:
        """The input scale `[users, 1]` that keeps long histories from saturating hidden units."""
        if self.is_textbook:
            return tf.ones([self.histories.user_count, 1])
        lengths = tf.maximum(self.histories.lengths, 1.0)
        return to_column(tf.sqrt(self.config.tied_gain**2 * self.config.typical_length / lengths))

    @cached_property
    def hidden(self) -> Tensor:
        return self.compute_hidden_probabilities(self.data)

    def center_hidden(self, hidden: Tensor) -> Tensor:
        """Subtracts the centering offset from `hidden`."""
        return hidden if self.is_textbook else hidden - 0.5

    def compute_hidden_probabilities(self, visible: Tensor) -> Tensor:
        """Returns P(hidden = 1 | `visible`), `[users, hidden]`."""
        return tf.sigmoid(self._compute_hidden_logits(visible))

    def compute_free_energy(self, visible: Tensor) -> Tensor:
        """Returns F(`visible`), `[users]`."""
        logits = self._compute_hidden_logits(visible)
        hidden_terms = tf.nn.softplus(logits) - (0.0 if self.is_textbook else logits / 2)
        return -self.sum_visible_biases(visible) - tf.reduce_sum(hidden_terms / self.gain, axis=1)

    def _compute_hidden_logits(self, visible: Tensor) -> Tensor:
        return self.weights["hidden_bias"] + self.gain * self.project_visible(visible)
