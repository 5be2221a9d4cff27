import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from rbm_tf.client.status import ServingError
from rbm_tf.client.tensors import build_predict_request, to_arrays


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64, bool, "S"])
def test_conversion_matches_tensorflow(dtype):
    rng = np.random.default_rng(0)
    for _ in range(30):
        array = rng.integers(-3, 3, rng.integers(0, 4, rng.integers(0, 4))).astype(dtype)
        array = array.astype(object) if dtype == "S" else array
        encoded = tf.make_ndarray(build_predict_request("", {"x": array}).inputs["x"])
        decoded = to_arrays({"x": tf.make_tensor_proto(array)})["x"]
        for result in (encoded, decoded):
            np.testing.assert_array_equal(result, array, strict=True)


@pytest.mark.parametrize("size", [-1, 2**40, 1])
def test_invalid_shape_is_rejected(size):
    proto = tf.make_tensor_proto(["a", "b"])
    proto.tensor_shape.dim[0].size = size
    with pytest.raises(ServingError, match="does not fit its shape"):
        to_arrays({"x": proto})


def test_shape_cannot_expand_long_id_to_gigabytes():
    shape = {"dim": [{"size": 1}, {"size": 1_000_000}]}
    proto = TensorProto(dtype="DT_STRING", tensor_shape=shape, string_val=[b"x" * 1_000])
    with pytest.raises(ServingError, match="too large"):
        to_arrays({"items": proto})
