import pytest

from rbm_tf import InputError, Recommender
from rbm_tf.data.dataset import Dataset
from rbm_tf.data.log_sample import generate_log
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.settings import Settings
from rbm_tf.training.context import build_training_context
from rbm_tf.training.memory import estimate_peak_bytes
from rbm_tf.training.model_fitting import build_configs


@pytest.fixture(scope="module")
def data():
    return generate_log(users=5_000, items=20_000, events=300_000)


def configure_fit(data, **settings):
    context = build_training_context(Dataset(data), Settings(**settings), DistributionContext())
    return build_configs(context)


def test_models_shrink_until_the_estimate_is_within_the_limit(data, caplog):
    configs, _ = configure_fit(data, memory_limit=100)
    assert "ease" in configs
    limit = 0.7 * estimate_peak_bytes(configs, data)
    with caplog.at_level("INFO", "rbm_tf"):
        configs, reductions = configure_fit(data, memory_limit=limit / 1e9)
    assert estimate_peak_bytes(configs, data) <= limit
    assert "ease is left out" in reductions
    assert "neighbours" in configs
    assert "Estimated peak memory" in caplog.text


def test_data_that_cannot_fit_is_refused_before_training(data, monkeypatch):
    monkeypatch.delattr("rbm_tf.training.model_fitting.fit_base_models")
    with pytest.raises(InputError, match=r"300,000 events .* limit is 0\.5 GB.*--memory_limit"):
        Recommender.fit(data, memory_limit=0.5)
