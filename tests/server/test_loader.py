import shutil

import numpy as np
import pytest

from rbm_tf.client.status import ServingError
from rbm_tf.server.loader import GraphModel, write_warmup


def test_warm_up_fails_on_invalid_request(toy_versions, tmp_path):
    model = GraphModel(shutil.copytree(toy_versions[12], tmp_path / "1"))
    model.warm_up()
    assert model.run("scale", {"x": np.float32([1, 2])})["y"].tolist() == [12, 24]
    write_warmup(tmp_path / "1", [("scale", {"x": np.int32([1])})])
    with pytest.raises(ServingError, match=r"'x' is int32\. Send float32"):
        model.warm_up()
    model.close()
