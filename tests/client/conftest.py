import pytest

from rbm_tf.server.process import start_server
from tests.server.launchers import SERVER_KINDS, start_tf_serving
from tests.server.toy_model import save_toy_model


@pytest.fixture(scope="session", params=SERVER_KINDS)
def addresses(request, tmp_path_factory):
    base_path = save_toy_model(tmp_path_factory.mktemp("toy") / "1").parent
    is_embedded = request.param == "embedded"
    launcher = (
        start_server(base_path) if is_embedded else start_tf_serving(request.param, base_path)
    )
    with launcher as server:
        yield server.addresses
