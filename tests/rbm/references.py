"""Independent references: an RBM small enough to enumerate, and numerical gradients."""

import itertools

import numpy as np
import tensorflow as tf

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.stateless_random import StatelessRandom
from rbm_tf.rbm.unit_types import UNIT_TYPES

ITEM_COUNT, HIDDEN_COUNT, LEVELS = 4, 3, [1.0, 2.0, 3.0]
SCALE = FeedbackScale("ratings", 1.0, 3.0, 2.0, 0.8, 3.0, LEVELS, [1.5, 2.5])
RATED_ITEMS, RATINGS = [0, 1, 3], [3.0, 1.0, 3.0]


class EnumeratedRBM:
    """An RBM for one user, whose joint distribution is enumerated from the energy.

    A visible state is a level for every rated item or, for binary units, a bit for every item.
    A `gain` g multiplies the input of the hidden units. The free energy is then that of the RBM
    with g times the weights, divided by g.
    """

    def __init__(self, kind, gain=1):
        rng, level_count = np.random.default_rng(7), len(LEVELS)
        table_shape, bias_shape = (ITEM_COUNT, HIDDEN_COUNT), (ITEM_COUNT, level_count)
        shapes = {
            "softmax": {"weights": (*bias_shape, HIDDEN_COUNT), "item_bias": bias_shape},
            "ordinal": {
                "by_rating": table_shape,
                "by_presence": table_shape,
                "by_level": (level_count, HIDDEN_COUNT),
                "item_bias": bias_shape,
            },
            "binary": {"weights": table_shape, "item_bias": (ITEM_COUNT,)},
        }[kind] | {"hidden_bias": (HIDDEN_COUNT,)}
        self.kind, self.gain = kind, gain
        self.weights = {name: rng.normal(0, 0.9, shape) for name, shape in shapes.items()}
        self.hidden_states = np.array(list(itertools.product([0.0, 1.0], repeat=HIDDEN_COUNT)))
        value_count, observed = (2, (1, 0, 0, 1)) if kind == "binary" else (level_count, (2, 0, 2))
        self.visible_states = list(itertools.product(range(value_count), repeat=len(observed)))
        self.observed_index = self.visible_states.index(observed)

    def compute_joint(self, weights=None):
        """Returns the unnormalized exp(-energy), `[visible states, hidden states]`."""
        weights = weights or self.weights
        energies = [
            [self.compute_energy(weights, visible, hidden) for hidden in self.hidden_states]
            for visible in self.visible_states
        ]
        return np.exp(-np.array(energies))

    def apply_gain(self, weights):
        scaled = {name: self.gain * value for name, value in weights.items()}
        return scaled | {"hidden_bias": weights["hidden_bias"]}

    def compute_free_energies(self, weights):
        return -np.log(self.compute_joint(self.apply_gain(weights)).sum(axis=1)) / self.gain

    def compute_energy(self, weights, visible, hidden):
        if self.kind == "ordinal":
            hidden = hidden - 0.5
        total = hidden @ weights["hidden_bias"]
        if self.kind == "binary":
            return -(total + visible @ weights["item_bias"] + visible @ weights["weights"] @ hidden)
        for item, level in zip(RATED_ITEMS, visible, strict=True):
            if self.kind == "softmax":
                row = weights["weights"][item, level]
            else:
                z_score = (LEVELS[level] - SCALE.mean) / SCALE.deviation
                row = z_score * weights["by_rating"][item] + weights["by_level"][level]
                row += weights["by_presence"][item]
            total += weights["item_bias"][item, level] + row @ hidden
        return -total

    def build_units(self, user_count=1, mean_field=False):
        """Returns the units under test, for `user_count` copies of the user."""
        lengths = tf.fill([user_count], len(RATED_ITEMS))
        item, value = tf.tile(RATED_ITEMS, [user_count]), tf.tile(RATINGS, [user_count])
        histories = HistoryBatch.from_lengths(lengths, item, value, ITEM_COUNT)
        length = self.gain**2 * len(RATED_ITEMS)
        config = RBMConfig(self.kind, HIDDEN_COUNT, typical_length=length, mean_field=mean_field)
        return UNIT_TYPES[self.kind](to_tensors(self.weights), histories, SCALE, config)


def to_tensors(weights):
    return {name: tf.cast(value, tf.float32) for name, value in weights.items()}


def create_rng(*seed):
    return StatelessRandom(tf.constant(seed, tf.int64))


def compute_numerical_gradients(function, weights, step_size=1e-5):
    """Uses central differences, in float64."""
    gradients = {name: np.zeros_like(value) for name, value in weights.items()}
    for name, value in weights.items():
        for index in np.ndindex(value.shape):
            step = np.zeros_like(value)
            step[index] = step_size
            upper = function(weights | {name: value + step})
            lower = function(weights | {name: value - step})
            gradients[name][index] = (upper - lower) / (2 * step_size)
    return gradients
