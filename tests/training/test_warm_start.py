"""What a warm start takes from the previous model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from rbm_tf import InputError, Recommender
from rbm_tf.data.dataset import Dataset
from rbm_tf.models.popularity import Popularity, PopularityConfig
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.storage.serialization import to_arrays, to_header
from rbm_tf.training.context import build_training_context
from rbm_tf.training.warm_start import is_ensemble_stale, reuse_ensemble
from tests.storage.archives import edit_header
from tests.synthetic import build_interactions
from tests.training.previous_models import copy_shop_model
from tests.training.shop_logs import get_last_increment, to_frame


@pytest.fixture(scope="module")
def previous(film_model):
    """Has only the configs of its stored base models, so that those can act as a new fit's."""
    configs = {name: film_model.configs[name] for name in film_model.base_models}
    return replace(film_model, configs=configs)


def update_rows(data, added_fraction, removed_fraction=0.0):
    """Appends newer events to `data`, and removes its oldest events."""
    added_count = int(added_fraction * len(data))
    kept = data.select(data.time >= np.quantile(data.time, removed_fraction))
    user, item = data.user[:added_count], data.item[:added_count]
    return build_interactions(
        np.append(kept.user, user),
        np.append(kept.item, item),
        np.append(kept.value, data.value[:added_count]),
        np.append(kept.time, data.time.max() + 60 * np.arange(1, added_count + 1)),
        data.feedback,
        data.items,
    )


def call_reuse_ensemble(previous, data=None, models=None, **changed_settings):
    dataset = Dataset(previous.interactions if data is None else data)
    settings = replace(previous.settings, **changed_settings)
    context = build_training_context(dataset, settings, DistributionContext())
    return reuse_ensemble(previous, models or previous.base_models, context)


def remove_summary_metrics(header):
    summary = header["summary"]
    for key in [key for key in summary if key.startswith("val_")]:
        del summary[key]
    del summary["stacked_on"]
    summary["components"] = {name: {} for name in summary["components"]}


def test_small_increment_keeps_the_ensemble_and_its_reference_rows(previous):
    rows = previous.interactions
    data = update_rows(rows, added_fraction=0.09)
    assert not is_ensemble_stale(previous, data, previous.settings)
    result = call_reuse_ensemble(previous, data)
    assert result.ensemble is previous.ensemble
    assert result.rbm_ensemble is previous.rbm_ensemble
    # Increments accumulate against the rows of the last ensemble fit.
    assert (result.event_count, result.end_time) == (len(rows), rows.time.max())


@pytest.mark.parametrize(
    ("added_fraction", "removed_fraction", "is_stale"),
    [(0.11, 0, True), (0, 0.11, True), (0.11, 0.11, True), (0.09, 0.09, False)],
    ids=["large increment", "large removal", "large window shift", "small window shift"],
)
def test_ensemble_is_refitted_after_a_tenth_of_the_events_change(
    previous, added_fraction, removed_fraction, is_stale
):
    data = update_rows(previous.interactions, added_fraction, removed_fraction)
    assert is_ensemble_stale(previous, data, previous.settings) == is_stale
    assert (call_reuse_ensemble(previous, data) is None) == is_stale


@pytest.mark.parametrize(
    ("name", "value", "is_stale"),
    [("liked", 5, True), ("horizon", 3, True), ("links", 50, True), ("learning_rate", 0.1, False)],
)
def test_only_an_ensemble_setting_causes_a_refit(previous, name, value, is_stale):
    settings = replace(previous.settings, **{name: value})
    assert is_ensemble_stale(previous, previous.interactions, settings) == is_stale
    assert (call_reuse_ensemble(previous, **{name: value}) is None) == is_stale


def test_stale_ensemble_is_kept_without_validation_queries(previous):
    data = update_rows(previous.interactions, added_fraction=0.5)
    assert call_reuse_ensemble(previous, data, epochs=1).ensemble is previous.ensemble


@pytest.mark.parametrize("change", ["removed model", "added model", "other score features"])
def test_ensemble_is_refitted_for_other_base_models(previous, change):
    models = dict(previous.base_models)
    if change == "removed model":
        del models["choice_rbm"]
    elif change == "added model":
        models["added"] = models["choice_rbm"]
    else:
        config = PopularityConfig(half_lives=())
        models["popularity"] = Popularity.fit(previous.interactions, config, previous.scale)
    assert call_reuse_ensemble(previous, models=models) is None


@pytest.mark.parametrize("epochs", [6, 1], ids=["validation", "no validation"])
def test_prior_weights_are_never_reused(previous, epochs):
    state = replace(previous.training_state, ensemble_event_count=None, ensemble_end_time=None)
    unvalidated = replace(previous, training_state=state)
    assert is_ensemble_stale(unvalidated, previous.interactions, previous.settings)
    assert call_reuse_ensemble(unvalidated, epochs=epochs) is None


def test_warm_start_is_independent_of_the_stored_summary_metrics(tmp_path_factory):
    intact_dir, edited_dir = copy_shop_model(tmp_path_factory), copy_shop_model(tmp_path_factory)
    with edit_header(edited_dir) as header:
        remove_summary_metrics(header)
    expected = Recommender.fit(get_last_increment(), warm_start=intact_dir, append=True).model
    actual = Recommender.fit(get_last_increment(), warm_start=edited_dir, append=True).model
    assert expected.training_state.ensemble_event_count < len(expected.interactions)  # reused
    assert actual.summary["refresh"] == expected.summary["refresh"]
    ignored = {"summary": None, "log": None}  # both have durations
    assert to_header(actual) | ignored == to_header(expected) | ignored
    assert len(actual.log) == len(expected.log)
    np.testing.assert_equal(dict(to_arrays(actual)), dict(to_arrays(expected)))


def test_weights_are_transferred_by_id_and_need_the_same_preset(small_dataset):
    rows = to_frame(small_dataset.interactions)
    new_item = rows[rows.item == "1"].assign(item="0 new")  # sorts first, so every index shifts
    new_user = rows[rows.user == "1"].assign(user="0 new")
    previous = Recommender.fit(rows, epochs=1)
    increment = pd.concat([new_item, new_user])
    updated = Recommender.fit(increment, warm_start=previous, append=True, learning_rate=1e-9)
    for name, key in [("choice_rbm", "weights"), ("item_rbm", "by_rating")]:
        expected = previous.model.warm_weights[name][key]
        np.testing.assert_allclose(updated.model.warm_weights[name][key][1:], expected, atol=1e-5)
    assert "0 new" in [recommendation.item for recommendation in updated.recommend([], k=61)]
    with pytest.raises(InputError, match="same preset"):
        Recommender.fit(rows, preset="binary", warm_start=previous)
