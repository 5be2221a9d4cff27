"""Predict over gRPC, through TF Serving's own stubs."""

import grpc
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from rbm_tf.client.padding import Tensors
from rbm_tf.client.status import ServingError
from rbm_tf.client.tensors import build_predict_request, to_arrays

_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # a batch with a large k exceeds the default 4 MB
    ("grpc.enable_http_proxy", 0),  # connect directly, as the REST transport does
]


class GrpcTransport:
    """`address`, `model_name`, `version`, `label` and `timeout` are as in `Client`."""

    def __init__(
        self, address: str, model_name: str, version: int | None, label: str | None, timeout: float
    ) -> None:
        self._timeout = timeout
        self._model_spec = {
            "name": model_name,
            "version": None if version is None else {"value": version},
            "version_label": label,
        }
        self._channel = grpc.insecure_channel(address, _CHANNEL_OPTIONS)
        self._stub = PredictionServiceStub(self._channel)

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        """Returns the outputs of `signature` for `inputs`, with strings as bytes."""
        request = build_predict_request(signature, inputs, **self._model_spec)
        try:
            return to_arrays(self._stub.Predict(request, timeout=self._timeout).outputs)
        except grpc.RpcError as error:
            raise ServingError(error.details(), error.code().name) from None

    def close(self) -> None:
        """Closes the channel."""
        self._channel.close()
