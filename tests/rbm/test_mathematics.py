"""Expected values come from brute-force enumeration of a small RBM."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from rbm_tf.rbm.contrastive_divergence import run_contrastive_divergence
from rbm_tf.rbm.diagnostics import compute_pseudo_likelihood
from tests.rbm.references import EnumeratedRBM, compute_numerical_gradients, create_rng

SAMPLE_COUNT = 20_000


@pytest.fixture(params=["softmax", "ordinal", "binary"])
def rbm(request):
    return EnumeratedRBM(request.param)


def estimate_gradients(units, k, chain_state=None):
    """Returns the mean CD-k gradients per user."""
    gradients = run_contrastive_divergence(units, create_rng(3, 4), k, chain_state).gradients
    user_count = int(units.histories.user_count)
    return {name: gradient.numpy() / user_count for name, gradient in gradients.items()}


def test_free_energy_matches_enumeration(rbm):
    units = rbm.build_units()
    expected = -np.log(rbm.compute_joint()[rbm.observed_index].sum())
    assert float(units.compute_free_energy(units.data)[0]) == pytest.approx(expected, abs=1e-4)


def test_hidden_conditional_matches_enumeration(rbm):
    row = rbm.compute_joint()[rbm.observed_index]
    assert_allclose(rbm.build_units().hidden[0], row @ rbm.hidden_states / row.sum(), atol=1e-5)


def test_visible_conditional_matches_enumeration(rbm):
    units, states = rbm.build_units(), np.array(rbm.visible_states)
    activations = states if rbm.kind == "binary" else np.eye(3)[states].transpose(0, 2, 1)
    for hidden, column in zip(rbm.hidden_states, rbm.compute_joint().T, strict=True):
        expected = np.tensordot(column / column.sum(), activations, axes=1)
        means = units.reconstruct_visible(tf.constant([hidden], tf.float32), None)
        assert_allclose(np.squeeze(means), expected, atol=1e-5)


def test_gibbs_sampler_converges_to_model_distribution(rbm):
    units, rng = rbm.build_units(SAMPLE_COUNT), create_rng(3, 4)
    visible = units.data
    for _ in range(40):
        hidden = rng.sample_bernoulli(units.histories, units.compute_hidden_probabilities(visible))
        visible = units.reconstruct_visible(hidden, rng)
    visible = visible.numpy()
    states = visible.astype(int) if rbm.kind == "binary" else visible.argmax(0).reshape(-1, 3)
    indices = [rbm.visible_states.index(tuple(state)) for state in states.tolist()]
    marginal = rbm.compute_joint().sum(axis=1)
    frequencies = np.bincount(indices, minlength=len(marginal)) / SAMPLE_COUNT
    assert_allclose(frequencies, marginal / marginal.sum(), atol=0.012)


def test_cd_gradient_converges_to_exact_gradient_as_k_grows(rbm):
    def compute_negative_log_likelihood(weights):
        joint = rbm.compute_joint(weights)
        return -np.log(joint[rbm.observed_index].sum() / joint.sum())

    expected = compute_numerical_gradients(compute_negative_log_likelihood, rbm.weights)

    def compute_max_error(k):
        gradients = estimate_gradients(rbm.build_units(SAMPLE_COUNT), k)
        return max(np.abs(gradients[name] - expected[name]).max() for name in expected)

    cd_1_error, cd_40_error = compute_max_error(1), compute_max_error(40)
    assert cd_1_error > 3 * cd_40_error
    assert cd_40_error < 0.015


@pytest.mark.parametrize("gain", [0.4, 2.5])
def test_cd_with_gain_is_gradient_of_free_energy_gap(gain):
    """The gap is between the data and the enumerated distribution of its reconstructions."""
    rbm = EnumeratedRBM("ordinal", gain)
    units = rbm.build_units(SAMPLE_COUNT)
    expected_energy = rbm.compute_free_energies(rbm.weights)[rbm.observed_index]
    energy = float(units.compute_free_energy(units.data)[0])
    assert energy == pytest.approx(expected_energy, abs=1e-4)

    hidden_posterior = rbm.compute_joint(rbm.apply_gain(rbm.weights))[rbm.observed_index]
    joint = rbm.compute_joint()
    reconstruction_distribution = (
        joint / joint.sum(axis=0) @ hidden_posterior / hidden_posterior.sum()
    )

    def compute_gap(weights):
        energies = rbm.compute_free_energies(weights)
        return energies[rbm.observed_index] - reconstruction_distribution @ energies

    gradients = estimate_gradients(units, 1)
    for name, expected in compute_numerical_gradients(compute_gap, rbm.weights).items():
        assert_allclose(gradients[name], expected, atol=0.015, err_msg=name)


@pytest.mark.parametrize("rbm", ["softmax", "ordinal"], indirect=True)
def test_unrated_items_get_no_gradient(rbm):
    gradients = estimate_gradients(rbm.build_units(50), 2)
    for name in gradients.keys() - {"hidden_bias", "by_level"}:
        has_gradient = np.abs(gradients[name]).reshape(4, -1).sum(axis=1) > 0
        assert has_gradient.tolist() == [True, True, False, True]


def test_persistent_chains_start_from_their_stored_state(rbm):
    def get_bias_gradient(chain_state):
        return estimate_gradients(rbm.build_units(mean_field=True), 1, chain_state)["item_bias"]

    assert_allclose(get_bias_gradient(tf.fill([1, 3], -1.0)), get_bias_gradient(None))
    assert not np.allclose(get_bias_gradient(tf.zeros([1, 3])), get_bias_gradient(tf.ones([1, 3])))


def test_pseudo_likelihood_matches_enumeration(rbm):
    marginal, observed = rbm.compute_joint().sum(axis=1), rbm.visible_states[rbm.observed_index]
    has_same_prefix = [state[:-1] == observed[:-1] for state in rbm.visible_states]
    expected = np.log(marginal[rbm.observed_index] / marginal[has_same_prefix].sum())
    assert float(compute_pseudo_likelihood(rbm.build_units())) == pytest.approx(expected, abs=1e-4)
