"""The resource budget, and the refit on all rows."""

from dataclasses import replace

import numpy as np
import pytest

from rbm_tf.models import als
from rbm_tf.models.base import Ranker
from rbm_tf.models.bayesian_mf import BayesianMF
from rbm_tf.models.budget import ResourceBudget
from rbm_tf.models.context import ConfigContext
from rbm_tf.training.presets import PRESETS
from rbm_tf.training.validation import split_for_validation
from tests import model_helpers, synthetic
from tests.model_helpers import fit_model
from tests.synthetic import CLUSTER_COUNT, ITEM_COUNT, build_interactions

LATE_ITEMS = np.arange(ITEM_COUNT, ITEM_COUNT + 8)


def build_cluster_mask(user_count):
    """Returns `[users, late items]`: whether the two are in the same cluster."""
    return (np.arange(user_count)[:, None] - np.arange(len(LATE_ITEMS))) % CLUSTER_COUNT == 0


def generate_ratings_with_late_items():
    """The events of `LATE_ITEMS` are the newest, and each item's users are of one cluster."""
    ratings = synthetic.generate_ratings()
    user, late_index = np.nonzero(build_cluster_mask(120))
    time = ratings.time.max() + 60 * (1 + np.random.default_rng(0).permutation(len(user)))
    return build_interactions(
        np.append(ratings.user, user),
        np.append(ratings.item, LATE_ITEMS[late_index]),
        np.append(ratings.value, np.full(len(user), 5)),
        np.append(ratings.time, time),
        "ratings",
    )


def score_all_items(base_model, histories):
    if isinstance(base_model, Ranker):
        return model_helpers.score_alone(base_model, histories)
    candidates = model_helpers.build_all_candidates(histories)
    return candidates.to_matrix(base_model.predict(histories, candidates)).numpy()


def test_every_base_model_is_refitted_on_the_validation_rows():
    data = generate_ratings_with_late_items()
    model = fit_model(data, epochs=10)
    split = split_for_validation(data, model.scale, 3_000, model.training_state.horizon, seed=0)
    assert not split.training.counts[LATE_ITEMS].any()

    held_out_users = replace(synthetic.generate_ratings(80, seed=1), items=data.items)
    histories = model_helpers.build_history_batch(held_out_users, model.scale)
    is_own_cluster = build_cluster_mask(80)
    for name, base_model in model.base_models.items():
        scores = score_all_items(base_model, histories)
        late_scores, new_item_scores = scores[:, LATE_ITEMS], scores[:, synthetic.NEW_ITEMS[0]]
        assert late_scores[is_own_cluster].mean() > new_item_scores.mean(), name
        if base_model.is_collaborative and isinstance(base_model, Ranker):
            assert is_own_cluster[np.arange(80), late_scores.argmax(axis=1)].mean() > 0.6, name


def test_budget_reductions_are_applied_logged_and_summarized(monkeypatch, caplog, film_model):
    assert film_model.summary["economies"] == []
    budget = ResourceBudget(
        ease_work=1, sequence_epoch_events=1_000, table_parameters=30 * ITEM_COUNT
    )
    monkeypatch.setitem(PRESETS, "default", replace(PRESETS["default"], budget=budget))
    with caplog.at_level("INFO", "rbm_tf"):
        model = fit_model(synthetic.generate_ratings(), epochs=1)
    assert model.summary["economies"] == [
        "sequence_rbm samples 1,000 events an epoch",
        "ease is left out",
        f"transitions keeps 30 weights an item, not {ITEM_COUNT}",
    ]
    assert "; ease is left out; " in caplog.text
    assert model.base_models["transitions"].weights["targets"].shape[1] == 30


@pytest.mark.parametrize(
    ("work_per_event", "als_limit", "bayesian_mf_limit"),
    [(64, "has rank 12, not 35", "has rank 8, not 32"), (16, "is left out", "is left out")],
)
def test_budget_reduces_the_rank_of_factorizations(
    monkeypatch, work_per_event, als_limit, bayesian_mf_limit
):
    monkeypatch.setattr(als, "MAX_DENSITY", 1)
    monkeypatch.setattr(als, "MIN_RANK", 10)
    data = synthetic.generate_ratings()
    work = len(data) * work_per_event
    budget = ResourceBudget(als_work=work * 3 // 16, factorization_work=work)
    context = ConfigContext(data, budget=budget)
    assert als.Als.build_config(context).limits == [als_limit]
    assert BayesianMF.build_config(context).limits == [bayesian_mf_limit]
