import shutil

import pytest

from rbm_tf.server.process import start_server
from tests.server.launchers import SERVER_KINDS, start_tf_serving
from tests.server.toy_model import save_toy_model


@pytest.fixture(scope="session")
def toy_versions(tmp_path_factory):
    """Two version directories, by the toy model's weight."""
    return {
        weight: save_toy_model(tmp_path_factory.mktemp("toy") / "1", weight) for weight in (12, 24)
    }


@pytest.fixture(scope="session")
def embedded_server(toy_versions):
    with start_server(toy_versions[12].parent) as server:
        yield server


@pytest.fixture(scope="session", params=SERVER_KINDS)
def addresses(request, toy_versions):
    if request.param == "embedded":
        yield request.getfixturevalue("embedded_server").addresses
    else:
        with start_tf_serving(request.param, toy_versions[12].parent) as server:
            yield server.addresses


@pytest.fixture
def publish_version(toy_versions, tmp_path):
    def publish_version(name, weight=12):
        return shutil.copytree(toy_versions[weight], tmp_path / ".new").rename(tmp_path / str(name))

    return publish_version
