"""The behavior that the ensemble and the server require of every registered base model."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.models.base import Ranker, RatingPredictor
from rbm_tf.models.context import ConfigContext
from rbm_tf.models.registry import BASE_MODEL_TYPES
from rbm_tf.ops.sparse import CandidateMatrix
from rbm_tf.storage import serialization
from rbm_tf.storage.schema import ModelHeader
from rbm_tf.training.presets import PRESETS
from tests import synthetic
from tests.model_helpers import build_all_candidates, build_history_batch, score_alone
from tests.synthetic import (
    CLUSTER_COUNT,
    COMMON_ITEM_COUNT,
    ITEM_COUNT,
    NEW_ITEMS,
    RARE_ITEMS,
    build_histories,
)

USER_COUNT, HELD_OUT_EVENT_COUNT = 60, 5
ALL_TYPES = list(BASE_MODEL_TYPES.values())
RANKERS = [cls for cls in ALL_TYPES if issubclass(cls, Ranker)]
RATING_PREDICTORS = [cls for cls in ALL_TYPES if issubclass(cls, RatingPredictor)]
COLLABORATIVE_TYPES = [cls for cls in ALL_TYPES if cls.is_collaborative]
COLLABORATIVE_RANKERS = [cls for cls in RANKERS if cls.is_collaborative]
UNKNOWN_ITEM_PREDICTORS = [
    cls
    for cls in RATING_PREDICTORS
    if cls.predict_unknown_item is not RatingPredictor.predict_unknown_item
]


class ModelCase:
    """A base model fitted on synthetic data, and held-out users with their last events hidden."""

    def __init__(self, model, trained_model):
        self.model = model
        self.trained_model = replace(
            trained_model, base_models={model.name: model}, configs={model.name: model.config}
        )
        if model.scale.is_explicit:
            data = synthetic.generate_ratings(USER_COUNT, seed=1)
        else:
            data = synthetic.generate_purchases(USER_COUNT, seed=1)
        is_target = data.offsets[data.user + 1] - np.arange(len(data)) <= HELD_OUT_EVENT_COUNT
        self.inputs = data.select(~is_target)
        self.targets = data.select(is_target)
        self.histories = build_history_batch(self.inputs, model.scale)

    def build_batch(self, *histories):
        return build_history_batch(build_histories(self.inputs, *histories), self.model.scale)


def compute_outputs(model, histories):
    """Returns `[users, items, outputs]`: any score features, then any predicted rating."""
    candidates = build_all_candidates(histories)
    outputs = [model.compute_features(histories, candidates)] if isinstance(model, Ranker) else []
    if model.predicts_ratings:
        outputs.append(candidates.to_matrix(model.predict(histories, candidates))[:, :, None])
    return np.concatenate(outputs, axis=2)


def get_config(model_type, trained_model):
    """Returns the config of `trained_model`, or builds one for a type outside its preset."""
    if model_type.name in PRESETS["default"].model_names:
        return trained_model.configs.get(model_type.name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rbm_tf.models.als.MAX_DENSITY", 1)
        context = ConfigContext(trained_model.interactions, budget=PRESETS["accurate"].budget)
        return model_type.build_config(context).config


def parametrize_types(model_types):
    assert model_types
    names = [model_type.name for model_type in model_types]
    return pytest.mark.parametrize("cases", model_types, ids=names, indirect=True)


@pytest.fixture(scope="module")
def build_cases(film_model, shop_model):
    @cache
    def build_type_cases(model_type):
        cases = []
        for trained_model in film_model, shop_model:
            if config := get_config(model_type, trained_model):
                model = trained_model.base_models.get(model_type.name)
                data = trained_model.interactions
                model = model or model_type.fit(data, config, trained_model.scale)
                cases.append(ModelCase(model, trained_model))
        return cases

    return build_type_cases


@pytest.fixture
def cases(request, build_cases):
    """One case for each synthetic data set to which the model type applies."""
    type_cases = build_cases(request.param)
    assert type_cases, f"{request.param.name} applies to no synthetic data set, so it is untested"
    return type_cases


@parametrize_types(ALL_TYPES)
def test_outputs_are_finite_for_edge_case_histories(cases):
    for case in cases:
        histories = case.build_batch([], RARE_ITEMS, NEW_ITEMS, {0: -1.0}, {0: 1e30}, [])
        assert np.isfinite(compute_outputs(case.model, histories)).all()
        assert np.isfinite(compute_outputs(case.model, case.build_batch([]))).all()


@parametrize_types(UNKNOWN_ITEM_PREDICTORS)
def test_unknown_item_distribution_sums_to_one(cases):
    for case in cases:
        probabilities = case.model.predict_unknown_item(case.histories)
        assert probabilities.shape == (len(case.model.scale.levels), USER_COUNT)
        assert_allclose(np.sum(probabilities, axis=0), 1, atol=1e-5)


@parametrize_types(RANKERS)
def test_scores_equal_weighted_sum_of_score_features(cases):
    random = np.random.default_rng(0)
    for case in cases:
        model = case.model
        weights = random.normal(size=(USER_COUNT, len(model.score_features))).astype(np.float32)
        items = random.integers(ITEM_COUNT, size=(USER_COUNT, 40), dtype=np.int32)
        candidates = CandidateMatrix.from_indices(tf.constant(items), ITEM_COUNT)
        features = model.compute_features(case.histories, candidates)
        scores = model.compute_scores(case.histories, tf.constant(weights)).numpy()
        expected = np.einsum("uif,uf->ui", features, weights)
        assert_allclose(np.take_along_axis(scores, items, axis=1), expected, atol=1e-4)
        assert {*model.fixed_features, *model.empty_history_weights} <= {*model.score_features}


@parametrize_types(ALL_TYPES)
def test_outputs_are_independent_of_other_users_in_batch(cases):
    for case in cases:
        expected = compute_outputs(case.model, case.histories)[7]
        for users in ([7], [59, -1, 7]):
            histories = build_history_batch(case.inputs, case.model.scale, np.array(users))
            assert_allclose(compute_outputs(case.model, histories)[-1], expected, atol=1e-4)


@parametrize_types(ALL_TYPES)
def test_serialization_preserves_config_and_outputs(cases):
    for case in cases:
        header = json.loads(json.dumps(serialization.to_header(case.trained_model)))
        arrays = dict(serialization.to_arrays(case.trained_model))
        loaded = serialization.read_model(ModelHeader.model_validate(header), arrays)
        (loaded_model,) = loaded.base_models.values()
        assert loaded_model.config == case.model.config
        assert vars(case.model).keys() == {"config", "weights", "scale"}
        expected = compute_outputs(case.model, case.histories)
        assert_array_equal(compute_outputs(loaded_model, case.histories), expected)


@parametrize_types(RANKERS)
def test_held_out_likes_rank_above_chance(cases):
    for case in cases:
        likes = case.targets.select(case.model.scale.is_like(case.targets.value))
        scores = score_alone(case.model, case.histories)
        margins = scores[likes.user, likes.item, None] - scores[likes.user, :COMMON_ITEM_COUNT]
        assert np.mean(np.sign(margins)) > 0.12  # random scores give 0 ± 0.035


@parametrize_types(RATING_PREDICTORS)
def test_predictions_correlate_with_held_out_ratings(cases):
    (case,) = (case for case in cases if case.model.predicts_ratings)
    targets = case.targets
    predicted = compute_outputs(case.model, case.histories)[targets.user, targets.item, -1]
    assert np.corrcoef(predicted, targets.value)[0, 1] > 0.25


@parametrize_types(COLLABORATIVE_TYPES)
def test_collaborative_model_prefers_cluster_of_user(cases):
    user, item = np.indices((USER_COUNT, COMMON_ITEM_COUNT))
    is_own_cluster = user % CLUSTER_COUNT == item % CLUSTER_COUNT
    for case in cases:
        if isinstance(case.model, Ranker):
            scores = score_alone(case.model, case.histories)[:, :COMMON_ITEM_COUNT]
        else:
            scores = compute_outputs(case.model, case.histories)[:, :COMMON_ITEM_COUNT, -1]
        own_means = scores.mean(axis=1, where=is_own_cluster)
        other_means = scores.mean(axis=1, where=~is_own_cluster)
        assert np.mean(own_means > other_means) > 0.9


@parametrize_types(ALL_TYPES)
def test_item_below_min_support_does_not_leak_cluster_of_its_users(cases):
    """The two rare items have users of different clusters, and no features."""
    for case in cases:
        outputs = compute_outputs(case.model, case.build_batch(RARE_ITEMS[:1], RARE_ITEMS[1:]))
        first, second = outputs[:, :COMMON_ITEM_COUNT]
        differences = (first - second).reshape(-1, CLUSTER_COUNT, first.shape[-1]).mean(axis=0)
        if case.model.predicts_ratings:  # an item's mean rating may shift the user's bias
            differences -= differences.mean(axis=0)
        assert_allclose(differences, 0, atol=0.05)


@parametrize_types(COLLABORATIVE_RANKERS)
def test_collaborative_ranker_has_no_weights_for_items_below_min_support(cases):
    for case in cases:
        outputs = compute_outputs(case.model, case.build_batch(RARE_ITEMS[:1], RARE_ITEMS[1:]))
        first, second = outputs[:, :COMMON_ITEM_COUNT]
        assert_allclose(first, second, atol=1e-6)
        scores = score_alone(case.model, case.histories)[:, RARE_ITEMS + NEW_ITEMS]
        assert_allclose(np.ptp(scores, axis=0), 0, atol=1e-6)


@pytest.mark.parametrize("name", ["ease", "repeats"])
def test_score_features_are_invariant_to_unit_of_item_quantities(name):
    def compute_features(data):
        model_type = BASE_MODEL_TYPES[name]
        scale = FeedbackScale.from_interactions(data)
        model = model_type.fit(data, model_type.config_type(), scale)
        return compute_outputs(model, build_history_batch(data, scale))

    data = synthetic.generate_purchases(100)
    quantities = np.random.default_rng(2).choice([1, 1, 1, 2, 3], len(data))
    data = replace(data, value=np.float32(data.value * quantities))
    rescaled = replace(data, value=np.where(data.item == 0, 1_000 * data.value, data.value))
    assert_allclose(compute_features(rescaled), compute_features(data), atol=1e-4)
