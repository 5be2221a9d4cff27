"""Models that many tests share, each trained once. Only their fixtures import TensorFlow."""

import os
import sys
from pathlib import Path

import pytest

import rbm_tf
from rbm_tf.data.sample import generate
from tests import synthetic

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def pytest_collection_finish():
    """Creates two logical devices, which must exist before TensorFlow's first op."""
    if "tensorflow" in sys.modules:
        from rbm_tf.rbm.distribution import DistributionContext

        DistributionContext("mirrored", 2)


@pytest.fixture(scope="session")
def model_dir(tmp_path_factory) -> Path:
    path = tmp_path_factory.mktemp("trained") / "model"
    rbm_tf.Recommender.fit("sample", model_dir=path, epochs=10)
    return path


@pytest.fixture(scope="session")
def recommender(model_dir):
    return rbm_tf.Recommender.load(model_dir)


@pytest.fixture(scope="session")
def export_dir(recommender, tmp_path_factory) -> Path:
    return recommender.export(tmp_path_factory.mktemp("export"), with_users=True).parent


@pytest.fixture(scope="session")
def small_dataset():
    return generate(120, 60, 2_000, seed=1, timed=False)


@pytest.fixture(scope="session")
def film_model():
    from tests.model_helpers import fit_model

    return fit_model(synthetic.generate_ratings(), epochs=6)


@pytest.fixture(scope="session")
def shop_model():
    from tests.model_helpers import fit_model

    with pytest.MonkeyPatch.context() as patch:  # enables the models for large catalogs
        patch.setattr("rbm_tf.models.context.ConfigContext.ease_covers_catalog", False)
        patch.setattr("rbm_tf.models.neighbors.LARGE_CATALOG_SIZE", 0)
        return fit_model(synthetic.generate_purchases(), epochs=6)


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def to_tuples():
    """Converts a dataset to (user, item, value) tuples, with the time if there is one."""

    def to_tuples(dataset):
        data = dataset.interactions
        columns = [data.user_ids[data.user], data.items.ids[data.item], data.value]
        if data.time is not None:
            columns.append(data.time)
        return list(zip(*(column.tolist() for column in columns), strict=True))

    return to_tuples
