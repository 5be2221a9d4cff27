import numpy as np
import pytest
from numpy.testing import assert_allclose

from rbm_tf.ensemble.scorer import Scorer
from rbm_tf.ensemble.weights import EnsembleWeights
from rbm_tf.storage.schema import EnsembleRecord
from rbm_tf.training.ensemble_fitting import fit_ensemble
from rbm_tf.training.evaluator import ValidationEvaluator
from rbm_tf.training.validation import ValidationSplit
from tests.synthetic import build_interactions
from tests.training.table_models import (
    ITEM_COUNT,
    TableRanker,
    build_stacking_context,
    generate_queries,
)


@pytest.fixture(scope="module")
def models_and_queries():
    models, queries = generate_queries(TableRanker, {4: (1.5, 0.7)})
    return models, queries.take(np.arange(2_000))


@pytest.fixture(scope="module")
def stacking(models_and_queries):
    models, queries = models_and_queries
    rows = build_interactions(*np.indices((10, ITEM_COUNT)).reshape(2, -1))
    assert rows.has_min_support.all()
    validation = ValidationSplit(rows, queries.targets, np.zeros(len(rows), bool), queries, queries)
    return fit_ensemble(models, build_stacking_context(rows, validation, "default"))


def test_reports_order_base_models_by_their_true_weights(stacking):
    reports = stacking.reports
    assert reports["a"]["adds_ndcg"] > reports["b"]["adds_ndcg"] > 0.02
    assert reports["a"]["ndcg"] > reports["n"]["ndcg"] + 0.2


def test_ensemble_outperforms_its_best_base_model(models_and_queries, stacking):
    models, queries = models_and_queries
    scorer = Scorer(models, stacking.ensemble, np.ones(ITEM_COUNT, bool))
    ndcg = ValidationEvaluator(queries, len(queries), include_seen=False).compute_ndcg(scorer)
    assert ndcg.mean() > stacking.reports["a"]["ndcg"]


def test_ensemble_weights_round_trip_through_json(stacking):
    text = EnsembleRecord.model_validate(vars(stacking.ensemble)).model_dump_json()
    loaded = EnsembleWeights(**dict(EnsembleRecord.model_validate_json(text)))
    assert_allclose(loaded.ranking["a"], stacking.ensemble.ranking["a"])
