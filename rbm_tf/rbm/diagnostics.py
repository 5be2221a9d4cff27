"""The standard training diagnostics of an RBM, computed on the observed entries only."""

import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.rbm.rating_units import RatingUnits, compute_expected_rating, sum_over_levels
from rbm_tf.rbm.units import GenerativeUnits


def compute_reconstruction_metrics(units: GenerativeUnits) -> dict[str, Tensor]:
    """Returns the RMSE and cross-entropy (nats per entry) of one mean-field pass of `units`."""
    means = units.compute_visible_probabilities(units.hidden, units.histories)
    if isinstance(units, RatingUnits):
        errors = compute_expected_rating(means - units.data, units.scale)
        likelihoods = sum_over_levels(units.data, means)
    else:
        errors = means - units.data
        likelihoods = 1 - tf.abs(errors)
    return {
        "reconstruction_error": tf.sqrt(tf.reduce_mean(tf.square(errors))),
        "cross_entropy": -tf.reduce_mean(tf.math.log(likelihoods + 1e-12)),
    }


def compute_pseudo_likelihood(units: GenerativeUnits) -> Tensor:
    """Returns the mean of log P(newest entry | other entries) over the users of `units`."""
    data_energy = units.compute_free_energy(units.data)
    is_newest = units.histories.age < 1
    state_energies = [
        units.compute_free_energy(tf.where(is_newest, state, units.data)) for state in units.states
    ]
    return tf.reduce_mean(-tf.reduce_logsumexp(data_energy - state_energies, axis=0))


def compute_mean_free_energy(units: GenerativeUnits) -> Tensor:
    """Returns the free energy per entry of `units`. Its validation gap grows with overfitting."""
    total_energy = tf.reduce_sum(units.compute_free_energy(units.data))
    return total_energy / tf.reduce_sum(units.histories.lengths)
