"""`--tune`."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest

from rbm_tf import InputError, Recommender
from rbm_tf.data.catalog import Catalog
from rbm_tf.errors import DivergedError
from rbm_tf.models import svd
from rbm_tf.settings import Settings
from rbm_tf.training import hyperparameter_search
from rbm_tf.training.hyperparameter_search import ModelSearch, get_search_space, run_searches
from rbm_tf.training.presets import PRESETS
from tests import synthetic
from tests.model_helpers import fit_model

NOISE = np.random.default_rng(0).normal(0, 0.01, (9, 400))  # [sizes, queries]


@dataclass(frozen=True)
class StubConfig:
    size: int = 2


@pytest.fixture
def search_sizes(monkeypatch):
    """Returns a function that searches `size` by a function from a config to query scores."""
    monkeypatch.setattr(hyperparameter_search, "fit_trial_model", lambda _, config, __: config)

    def run_search(score_config):
        evaluator = SimpleNamespace(score_model=score_config)
        context = SimpleNamespace(settings=Settings(seed=0), evaluator=evaluator)
        search = ModelSearch("stub", StubConfig(), {"size": range(9)}, context)
        run_searches([search], 30)
        return search.get_best_parameters()

    return run_search


def force_svd_rank_result(monkeypatch, rank):
    def get_best_parameters(search):
        return {"rank": rank} if search.name == "svd" else {}

    monkeypatch.setattr(ModelSearch, "get_best_parameters", get_best_parameters)


def test_search_finds_the_optimum_despite_diverging_trials(search_sizes):
    def score_config(config):
        if config.size == 8:
            raise DivergedError
        return NOISE[config.size] - abs(config.size - 6)

    assert search_sizes(score_config) == {"size": 6}


def test_search_keeps_the_defaults_if_no_gain_is_significant(search_sizes):
    centered = NOISE - NOISE.mean(axis=1, keepdims=True)
    assert search_sizes(lambda config: centered[config.size] + 1e-5 * config.size) == {}


def test_flagged_settings_are_not_searched():
    config = PRESETS["fast"].rbm_configs["choice_rbm"]
    space = get_search_space("choice_rbm", config, Settings(hidden_units=8, penalty=0.0))
    assert list(space) == ["learning_rate"]


def test_warm_start_inherits_tuned_parameters_and_rejects_tune(small_dataset, monkeypatch):
    force_svd_rank_result(monkeypatch, 5)
    monkeypatch.setattr(hyperparameter_search, "_is_ensemble_improved", lambda *_: True)
    tuned = Recommender.fit(small_dataset, preset="fast", tune=0.01)
    assert tuned.summary["components"]["svd"]["chosen"] == {"rank": 5}
    warm_started = Recommender.fit(small_dataset, warm_start=tuned, force=True)
    assert warm_started.model.configs["svd"].rank == 5
    with pytest.raises(InputError, match="--tune cannot"):
        Recommender.fit(small_dataset, warm_start=tuned, tune=1)


def test_every_base_model_with_a_search_space_completes_a_trial(monkeypatch):
    mean_scores = {}

    def run_one_trial_per_search(searches, seconds):
        for search in searches:
            search.run_trial()
            (scores,) = search.scores.values()
            mean_scores[search.name] = scores.mean()

    monkeypatch.setattr(hyperparameter_search, "run_searches", run_one_trial_per_search)
    fit_model(synthetic.generate_ratings(), tune=1, epochs=3)
    for name in ("rating_rbm", "item_rbm"):
        assert mean_scores.pop(name) < 0  # negated squared errors
    assert mean_scores.keys() == {"choice_rbm", "sequence_rbm", "ease", "transitions"}
    assert min(mean_scores.values()) > 0


@pytest.mark.parametrize(("default_rank", "expected_rank"), [(1, 5), (4, 4)])
def test_tuned_parameter_is_kept_only_if_the_ensemble_improves(
    monkeypatch, default_rank, expected_rank
):
    """Four clusters need a rank of four. Neither the RBM nor the genres can supply them."""
    monkeypatch.setattr(svd, "MIN_RANK", default_rank)
    monkeypatch.setattr(svd, "ITEMS_PER_RANK", synthetic.ITEM_COUNT)
    force_svd_rank_result(monkeypatch, 5)
    catalog = Catalog.from_ids(synthetic.generate_ids(synthetic.ITEM_COUNT))
    data = replace(synthetic.generate_ratings(timed=False), items=catalog)
    model = fit_model(data, preset="fast", tune=1e-9, learning_rate=1e-9)
    assert model.configs["svd"].rank == expected_rank
