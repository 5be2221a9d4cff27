"""Small RBMs in the training loop."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.errors import DivergedError
from rbm_tf.models.choice_rbm import ChoiceRBM
from rbm_tf.models.context import ConfigContext
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.rbm.early_stopping import EarlyStoppingPolicy, EpochRecord, MonitoredMetric
from rbm_tf.rbm.input_pipeline import build_batch_dataset
from rbm_tf.rbm.stateless_random import StatelessRandom
from rbm_tf.rbm.trainer import RBMTrainer, read_variables
from rbm_tf.rbm.training_loop import TrainingLoop
from rbm_tf.settings import OPTIMIZERS, build_settings
from rbm_tf.training.presets import PRESETS
from tests import model_helpers, synthetic
from tests.synthetic import CLUSTER_COUNT, COMMON_ITEM_COUNT, NEW_ITEMS, RARE_ITEMS

USER_COUNT = 200
DATA = synthetic.generate_ratings(USER_COUNT, timed=False)
SCALE = FeedbackScale.from_interactions(DATA)
CONFIG = RBMConfig("choice", 16, 0.01, steps_per_epoch=5, batch_size=40, min_epochs=3)


def build_trainer(config=CONFIG, data=DATA, **settings):
    return RBMTrainer(config, build_settings(**settings), data, SCALE, DistributionContext())


def run_training(trainers, epoch_count=None, callbacks=(), metrics=None, training_data=DATA):
    configs = {name: trainer.config for name, trainer in trainers.items()}
    policy = EarlyStoppingPolicy(configs, metrics or {}, epoch_count, {})
    loop = TrainingLoop(trainers, policy, DistributionContext(), callbacks)
    loop.run(dict.fromkeys(trainers, training_data), dict.fromkeys(trainers, DATA))
    return loop.log


def read_table(trainer):
    return np.array(trainer.rbm.parameters["weights"].numpy())


def test_train_step_returns_mean_loss_per_event():
    rbm = build_trainer().rbm
    batch = next(iter(build_batch_dataset(DATA, CONFIG, 0, 1, tf.distribute.InputContext())))
    histories = HistoryBatch.from_lengths(batch.lengths, batch.item, batch.value, len(DATA.items))
    weights = {name: tf.constant(weight.numpy()) for name, weight in rbm.parameters.items()}
    units = rbm.unit_type(weights, histories, SCALE, CONFIG)
    total_loss = units.compute_loss(StatelessRandom(batch.seed), len(DATA) / USER_COUNT)
    losses = [float(rbm.train_step(batch)["loss"]) for _ in range(3)]
    assert losses[0] == pytest.approx(float(total_loss) / len(batch.item), rel=1e-4)
    assert losses[0] > losses[1] > losses[2]


@pytest.mark.parametrize(
    "settings", [{"optimizer": name} for name in OPTIMIZERS] + [{"negatives": 40}], ids=str
)
def test_optimizer_learns_clusters_and_ignores_rare_items(settings):
    context = ConfigContext(
        DATA, build_settings(**settings), rbm_configs=PRESETS["fast"].rbm_configs
    )
    config = ChoiceRBM.build_config(context).config
    trainer = build_trainer(config, **settings)
    run_training({"rbm": trainer}, epoch_count=4)
    weights = read_variables(trainer.average_weights)
    histories = model_helpers.build_history_batch(synthetic.generate_ratings(60, seed=1), SCALE)
    scores = model_helpers.score_alone(ChoiceRBM(config, weights, SCALE), histories)
    scores = scores[:, :COMMON_ITEM_COUNT]
    user, item = np.indices(scores.shape)
    is_own_cluster = user % CLUSTER_COUNT == item % CLUSTER_COUNT
    margins = scores.mean(axis=1, where=is_own_cluster) - scores.mean(axis=1, where=~is_own_cluster)
    assert margins.mean() > 0.5
    assert not weights["weights"].numpy()[RARE_ITEMS + NEW_ITEMS].any()


def test_divergence_error_names_learning_rate_flag():
    trainer = build_trainer(replace(CONFIG, learning_rate=1e30), optimizer="sgd")
    with pytest.raises(DivergedError, match="--learning_rate"):
        run_training({"rbm": trainer}, epoch_count=1)


@pytest.mark.parametrize(
    ("hook", "expected_step_count"), [("on_epoch_end", 10), ("on_train_batch_end", 2)]
)
def test_callback_stops_training(hook, expected_step_count):
    trainer = build_trainer()

    def stop_on_second_call(index, logs):
        assert np.isfinite(logs["loss"])
        trainer.rbm.stop_training = index == 1

    callback = keras.callbacks.LambdaCallback(**{hook: stop_on_second_call})
    run_training({"rbm": trainer}, 9, [callback])
    assert int(trainer.rbm.optimizer.iterations.numpy()) == expected_step_count


def test_keras_early_stopping_callback_stops_training():
    callback = keras.callbacks.EarlyStopping("loss", min_delta=100, patience=2, mode="min")
    assert len(run_training({"rbm": build_trainer()}, 9, [callback])) == 3


def test_callback_sets_learning_rate_of_all_rbms():
    trainers, snapshots = {"first": build_trainer(), "second": build_trainer()}, []

    def record_tables(epoch, logs):
        snapshots.append([read_table(trainer) for trainer in trainers.values()])

    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: [0.01, 0.0, 0.01][epoch]),
        keras.callbacks.LambdaCallback(on_epoch_end=record_tables),
    ]
    run_training(trainers, 3, callbacks)
    assert_array_equal(snapshots[0], snapshots[1])
    assert (np.abs(np.subtract(snapshots[2], snapshots[1])).max(axis=(1, 2)) > 0.01).all()


def test_early_stopping_restores_best_weights():
    trainer, scores = build_trainer(), iter([1, 2, 5, 4, 3, 9])
    validated_tables, initial_tables = [], []

    def measure_score(weights):
        validated_tables.append(weights["weights"].numpy())
        return {"score": next(scores)}

    callback = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: initial_tables.append(read_table(trainer))
    )
    metrics = {"rbm": MonitoredMetric("score", 1, measure_score)}
    log = run_training({"rbm": trainer}, None, [callback], metrics)
    assert [row["rows"] for row in log] == ["training"] * 5 + ["all"]
    assert_array_equal(initial_tables[-1], validated_tables[2])
    assert np.abs(validated_tables[4] - validated_tables[2]).max() > 0.01


def test_refit_updates_bias_prior_and_negative_sampler():
    """The most popular item occurs only in the validation rows."""
    training_data = DATA.select(DATA.item != 0)
    trainer = build_trainer(replace(CONFIG, negatives=30), training_data)
    metrics = {"rbm": MonitoredMetric("score", 1, lambda weights: {"score": 0.0})}
    run_training({"rbm": trainer}, 2, metrics=metrics, training_data=training_data)
    weighted_counts = np.bincount(DATA.item, np.where(DATA.value >= 4, 1, 0.3), len(DATA.items))
    expected_prior = np.log((weighted_counts + 1) / USER_COUNT)
    assert_allclose(trainer.rbm.bias_prior.numpy(), expected_prior, atol=1e-4)
    assert_allclose(trainer.average_weights["item_bias"][0], expected_prior[0], atol=0.2)
    assert read_table(trainer)[0].any()

    mass = (np.bincount(DATA.item, minlength=len(DATA.items)) + 1) ** 0.5
    items, importance_weights = trainer.rbm.sampler.sample_items(0)
    assert_allclose(importance_weights, np.maximum(mass.sum() / mass / 30, 1)[items], rtol=1e-4)


def test_warm_started_rbm_refits_as_long_as_after_cold_start():
    config = RBMConfig("choice", 8, min_epochs=6)
    metrics = {"rbm": MonitoredMetric("ndcg", 1, dict)}
    policy = EarlyStoppingPolicy({"rbm": config}, metrics, None, {"rbm": 0.5})
    records = [EpochRecord(1, "training", {"ndcg": 0.5})]
    assert not policy.get_active_names("training", records)
    assert policy.estimate_epoch_count(records) == 1 + 3
