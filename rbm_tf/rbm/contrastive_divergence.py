"""CD-k (Hinton, 2002) and persistent CD (Tieleman, 2008)."""

from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.rbm.stateless_random import StatelessRandom
from rbm_tf.rbm.units import GenerativeUnits, Gradients


class CDResult(NamedTuple):
    """The outcome of contrastive divergence on one batch."""

    gradients: Gradients  # of the negative log-likelihood, summed over users
    squared_error: Tensor  # of the reconstruction, summed over users; CD has no loss to report
    chain_state: Tensor  # [users, hidden] the last hidden sample of the Gibbs chain


def run_contrastive_divergence(
    units: GenerativeUnits, rng: StatelessRandom, k: int, chain_state: Tensor | None = None
) -> CDResult:
    """Estimates the gradients of `units` from a Gibbs chain of `k` steps, sampled with `rng`.

    The chain starts from the data or, for persistent CD, from the non-negative rows of
    `chain_state`. With `config.mean_field`, the last visible step uses means, for a lower variance.
    """

    def run_gibbs_step(step: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        step_rng = rng.fold_in(step)
        visible = units.reconstruct_visible(hidden, step_rng)
        probabilities = units.compute_hidden_probabilities(visible)
        return step + 1, step_rng.sample_bernoulli(units.histories, probabilities)

    # Positive phase: the visible units are clamped to the data.
    positive_hidden = units.hidden
    hidden = rng.sample_bernoulli(units.histories, positive_hidden)

    # Negative phase: the chain runs freely.
    if chain_state is not None:
        hidden = tf.where(chain_state < 0, hidden, chain_state)
    if k > 1:
        _, hidden = tf.while_loop(lambda step, _: step < k, run_gibbs_step, (1, hidden))
    reconstruction = units.reconstruct_visible(hidden, None if units.config.mean_field else rng)
    negative_hidden = units.compute_hidden_probabilities(reconstruction)

    gradients = units.compute_gradients(reconstruction, negative_hidden)
    gradients["hidden_bias"] = tf.reduce_sum((negative_hidden - positive_hidden) / units.gain, 0)
    chain_state = rng.sample_bernoulli(units.histories, negative_hidden)
    return CDResult(gradients, units.compute_squared_error(reconstruction), chain_state)
