import numpy as np
import pytest
from numpy.testing import assert_allclose

from rbm_tf.ensemble.weights import LENGTH_KNOTS
from rbm_tf.training.ranking_weights import fit_ranking_weights, select_models
from tests.training.table_models import (
    NOISE_MODEL_NAMES,
    PopularityRanker,
    TableRanker,
    build_ranking_regression,
    generate_queries,
)

TRUE_WEIGHTS = {1: (1.5, 0.2), 16: (0.5, 1.0)}  # by history length


@pytest.fixture(scope="module")
def regression():
    return build_ranking_regression(*generate_queries(TableRanker, TRUE_WEIGHTS))


def fit_popularity_and_other_weights(true_weights, timed):
    """Returns the weights `[contexts]` of a popularity feature, and those of another feature."""
    models, queries = generate_queries(TableRanker, {4: true_weights}, 1_000, timed)
    popularity = PopularityRanker.from_table("a", models["a"].weights["table"])
    regression = build_ranking_regression({"a": popularity, "b": models["b"]}, queries)
    return fit_ranking_weights(regression, {"a", "b"})[np.unique(regression.contexts)].T


def test_regression_recovers_weights_by_history_length(regression):
    table, _ = regression.to_tables(regression.full_posterior.weights)
    for length, weights in TRUE_WEIGHTS.items():
        assert_allclose(table[0, LENGTH_KNOTS.index(length)], [*weights, 0, 0, 0, 0], atol=0.06)


def test_backward_elimination_drops_noise_models(regression):
    selected_names = select_models(regression)
    assert selected_names >= {"a", "b"}
    assert len(selected_names & {*NOISE_MODEL_NAMES}) <= 2  # some pass by chance


def test_only_popularity_is_bounded_at_zero_without_timestamps():
    popularity_weights, other_weights = fit_popularity_and_other_weights((-1, -1), timed=False)
    assert_allclose(popularity_weights, 0, atol=0.01)  # the bound is a finite penalty
    assert other_weights.min() < -0.5


def test_positive_popularity_weight_is_unaffected_by_the_bound():
    popularity_weights, _ = fit_popularity_and_other_weights((1, 1), timed=False)
    assert np.all(popularity_weights > 0.5)


def test_popularity_is_unbounded_with_timestamps():
    popularity_weights, _ = fit_popularity_and_other_weights((-1, -1), timed=True)
    assert popularity_weights.min() < -0.5
