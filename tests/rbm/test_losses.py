"""The losses of the choice RBM and the sequence RBM against dense NumPy references."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.rbm import choice_units
from rbm_tf.rbm.choice_units import MAX_KEEP_RATE, MIN_KEEP_RATE, ChoiceUnits
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.rowwise import NegativeSampler
from rbm_tf.rbm.sequence_units import SequenceUnits
from rbm_tf.rbm.units import NegativeSample
from tests.ops.random_batches import generate_random_batch
from tests.rbm.references import compute_numerical_gradients, create_rng, to_tensors

SCALE = FeedbackScale(
    "ratings", 1.0, 5.0, 3.0, 1.0, 4.0, [1.0, 2.0, 3.0, 4.0, 5.0], [1.5, 2.5, 3.5, 4.5]
)
MEAN_LENGTH = 4.0

# Three histories that fill two blocks, with all seven items as negatives.
SEQUENCE_CONFIG = RBMConfig(
    "sequence", 3, decay_scales=(0.5, 4.0), embedding_dim=2, dropout=0.0, block_size=5, negatives=7
)
SEQUENCE_ITEMS = [3, 1, 6], [0, 2], [5, 4, 1, 0, 3]
SEQUENCE_RATINGS = [5, 2, 4], [1, 5], [4, 4, 1, 5, 3]
PREFIXES = [  # the items and ratings so far, and the next item and rating
    (items[:end], ratings[:end], items[end], ratings[end])
    for items, ratings in zip(SEQUENCE_ITEMS, SEQUENCE_RATINGS, strict=True)
    for end in range(1, len(items))
]


def assert_loss_and_gradients_match(units, weights, compute_expected_loss):
    with tf.GradientTape() as tape:
        tape.watch(units.weights)
        loss = units.compute_loss(create_rng(1, 0), MEAN_LENGTH)
    assert float(loss) == pytest.approx(compute_expected_loss(weights), rel=1e-4)
    gradients = tape.gradient(loss, units.weights)
    for name, expected in compute_numerical_gradients(compute_expected_loss, weights).items():
        assert_allclose(tf.convert_to_tensor(gradients[name]), expected, atol=2e-3, err_msg=name)


@pytest.mark.parametrize("importance_weights", [None, [2, 0, 1, 0, 0, 3, 0, 1.5, 1]])
def test_choice_loss_is_logistic_loss_of_items_outside_the_input(importance_weights):
    numpy_rng, rng = np.random.default_rng(0), create_rng(1, 0)
    ratings, histories = generate_random_batch(numpy_rng)
    shapes = {"weights": (9, 3), "by_rating": (9, 3), "item_bias": (9,), "hidden_bias": (3,)}
    weights = {name: numpy_rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    uniform = rng.sample_per_user(histories).numpy().astype(float)
    keep_rate, is_rated = MIN_KEEP_RATE + (MAX_KEEP_RATE - MIN_KEEP_RATE) * uniform, ratings > 0
    is_kept = (histories.to_dense(rng.sample_per_entry(histories)).numpy() < keep_rate) & is_rated
    targets = np.where(ratings >= 4, 1, 0.3) * is_rated * ~is_kept
    assert is_kept.any() and {0.3, 1} <= set(targets.ravel())
    gain = (np.maximum(is_kept.sum(1, keepdims=True), 1) / 50 * keep_rate) ** -0.5
    relative_lengths = np.maximum(is_rated.sum(1, keepdims=True), 1) / MEAN_LENGTH
    user_weights = relative_lengths**-choice_units.LENGTH_DISCOUNT_EXPONENT

    def compute_expected_loss(weights):
        inputs = is_kept @ weights["weights"] + (is_kept * (ratings - 3)) @ weights["by_rating"]
        hidden = expit(weights["hidden_bias"] + gain * inputs)
        logits = weights["item_bias"] + (hidden - 0.5) @ weights["weights"].T
        logits += np.log(1 - keep_rate)
        losses = np.logaddexp(0, logits) * ~is_kept * (importance_weights or 1) - targets * logits
        return choice_units.LOSS_WEIGHT * (user_weights * losses).sum()

    negatives = None
    if importance_weights:
        items = tf.constant(np.flatnonzero(importance_weights), tf.int32)
        negatives = NegativeSample(items, tf.gather(np.float32(importance_weights), items))
    config = RBMConfig("choice", 3, typical_length=50, low_rating_weight=0.3)
    units = ChoiceUnits(to_tensors(weights), histories, SCALE, config, negatives)
    assert_loss_and_gradients_match(units, weights, compute_expected_loss)


@pytest.fixture
def sequence_weights():
    shapes = {
        "weights": (7, 2),
        "item_bias": (7,),
        "by_value": (2, 2),
        "to_hidden": (4, 3),
        "hidden_bias": (3,),
        "from_hidden": (3, 2),
        "direct": (4, 2),
    }
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.7, shape) for name, shape in shapes.items()}


def build_sequence_units(weights, items, ratings, config=SEQUENCE_CONFIG):
    lengths = np.int32([len(history) for history in items])
    arrays = lengths, np.hstack(items, dtype=np.int32), np.hstack(ratings, dtype=np.float32)
    histories = HistoryBatch.from_lengths(*map(tf.constant, arrays), 7)
    negatives = NegativeSample(tf.range(7), tf.ones(7))
    return SequenceUnits(to_tensors(weights), histories, SCALE, config, negatives)


def compute_next_item_logits(weights, items, ratings):
    embeddings, z_scores = weights["weights"][items], np.array(ratings)[:, None] - 3
    inputs = embeddings + z_scores * (embeddings * weights["by_value"][0] + weights["by_value"][1])
    sums = np.exp(-np.arange(len(items))[::-1] / np.array([[0.5], [4.0]])) @ inputs
    context = (sums / np.sqrt((sums**2).mean(axis=1, keepdims=True) + 1e-6)).ravel()
    hidden = expit(2 * (context @ weights["to_hidden"] + weights["hidden_bias"]))
    query = (2 * hidden - 1) @ weights["from_hidden"] + context @ weights["direct"]
    return weights["item_bias"] + weights["weights"] @ query


@pytest.mark.parametrize("has_repeats", [False, True])
def test_sequence_loss_is_softmax_loss_after_every_event(sequence_weights, has_repeats):
    def compute_expected_loss(weights):
        total = 0
        for items, ratings, target_item, target_rating in PREFIXES:
            logits = compute_next_item_logits(weights, items, ratings)
            log_normalizer = logsumexp(logits if has_repeats else np.delete(logits, items))
            total += (1 if target_rating >= 4 else 0.3) * (log_normalizer - logits[target_item])
        return total

    config = replace(SEQUENCE_CONFIG, has_repeats=has_repeats)
    units = build_sequence_units(sequence_weights, SEQUENCE_ITEMS, SEQUENCE_RATINGS, config)
    assert_loss_and_gradients_match(units, sequence_weights, compute_expected_loss)


def test_sequence_serving_logits_match_training_reference(sequence_weights):
    items, ratings, *_ = zip(*PREFIXES, strict=True)
    queries = build_sequence_units(sequence_weights, items, ratings).query.numpy()
    logits = queries @ sequence_weights["weights"].T + sequence_weights["item_bias"]
    expected = [compute_next_item_logits(sequence_weights, *prefix[:2]) for prefix in PREFIXES]
    assert_allclose(logits, expected, atol=1e-4)


def test_importance_weights_of_negatives_are_unbiased():
    sampler, totals, sample_count = NegativeSampler(60, 30, 0.75), np.zeros(60), 1_000
    sampler.set_popularity(np.random.default_rng(0).zipf(1.5, 60).clip(max=100))
    for step in range(sample_count):
        negatives = sampler.sample_items(step)
        np.add.at(totals, negatives.items.numpy(), negatives.importance_weights.numpy())
    assert totals.mean() / sample_count == pytest.approx(1, abs=0.02)
    assert_allclose(totals / sample_count, 1, atol=0.4)
