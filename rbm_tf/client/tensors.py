"""NumPy arrays to and from `TensorProto`, without the overhead of TensorFlow's converters."""

import math
from collections.abc import Mapping

import numpy as np
from tensorflow.core.framework import types_pb2
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from rbm_tf.client.padding import Tensors
from rbm_tf.client.status import ServingError
from rbm_tf.limits import REQUEST_TOO_LARGE_MESSAGE

# A few bytes can declare any shape, and the format repeats the last value to fill it.
MAX_ELEMENT_COUNT = 2**25
MAX_IMPLIED_BYTES = 2**27  # of the values that a message omits
ELEMENT_BYTES = 32

_DTYPE_AND_FIELD: dict[int, tuple[np.dtype, str]] = {
    types_pb2.DT_STRING: (np.dtype(object), "string_val"),
    types_pb2.DT_FLOAT: (np.dtype(np.float32), "float_val"),
    types_pb2.DT_DOUBLE: (np.dtype(np.float64), "double_val"),
    types_pb2.DT_INT32: (np.dtype(np.int32), "int_val"),
    types_pb2.DT_INT64: (np.dtype(np.int64), "int64_val"),
    types_pb2.DT_BOOL: (np.dtype(bool), "bool_val"),
}
_DATA_TYPE_BY_DTYPE = {dtype: data_type for data_type, (dtype, _) in _DTYPE_AND_FIELD.items()}


def to_numpy_dtype(data_type: int) -> np.dtype:
    """Converts `data_type`, a value of TensorFlow's `DataType` enum."""
    if data_type not in _DTYPE_AND_FIELD:
        raise ServingError(f"tensor type {data_type} is not supported. Use the signature's types.")
    return _DTYPE_AND_FIELD[data_type][0]


def build_predict_request(signature: str, inputs: Tensors, **model_spec: object) -> PredictRequest:
    """Returns a request that runs `signature` on `inputs`, with the fields of `model_spec`."""
    request = PredictRequest(model_spec={"signature_name": signature, **model_spec})
    write_arrays(request.inputs, inputs)
    return request


def write_arrays(protos: Mapping[str, TensorProto], arrays: Tensors) -> None:
    """Stores `arrays` in the protobuf map `protos`, which creates an entry on access."""
    for name, array in arrays.items():
        proto = protos[name]
        proto.dtype = _DATA_TYPE_BY_DTYPE[array.dtype]
        for size in array.shape:
            proto.tensor_shape.dim.add(size=size)
        values = array.ravel().tolist()
        if array.dtype == object:
            values = [value.encode() if isinstance(value, str) else value for value in values]
        _get_value_field(proto).extend(values)


def to_arrays(protos: Mapping[str, TensorProto]) -> Tensors:
    """Converts `protos`, and raises `ServingError` if a shape is invalid or too large."""
    if sum(map(_count_implied_bytes, protos.values())) > MAX_IMPLIED_BYTES:
        raise ServingError(
            f"{REQUEST_TOO_LARGE_MESSAGE}: a tensor does not fit its shape. Send every value."
        )
    return {name: _to_array(name, proto) for name, proto in protos.items()}


def _get_value_field(proto: TensorProto) -> list[object]:
    return getattr(proto, _DTYPE_AND_FIELD[proto.dtype][1])


def _count_implied_bytes(proto: TensorProto) -> int:
    if proto.tensor_content or proto.dtype not in _DTYPE_AND_FIELD:
        return 0
    size = math.prod(dim.size for dim in proto.tensor_shape.dim)
    missing_count = max(size - len(_get_value_field(proto)), 0)
    return missing_count * (ELEMENT_BYTES + sum(map(len, proto.string_val[-1:])))


def _to_array(name: str, proto: TensorProto) -> np.ndarray:
    dtype = to_numpy_dtype(proto.dtype)
    shape = [dim.size for dim in proto.tensor_shape.dim]
    size = math.prod(shape)
    try:
        if min(shape, default=0) < 0 or size > MAX_ELEMENT_COUNT:
            raise ValueError(f"sizes must be 0 or more, with at most {MAX_ELEMENT_COUNT:,} values")
        if content := proto.tensor_content:
            return np.frombuffer(content, dtype).reshape(shape)
        values = list(_get_value_field(proto))
        if len(values) < size:
            values += (values[-1:] or [b"" if dtype.hasobject else 0]) * (size - len(values))
        return np.array(values, dtype).reshape(shape)
    except ValueError as error:
        raise ServingError(f"tensor {name!r} does not fit its shape: {error}.") from None
