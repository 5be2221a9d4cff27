"""Predict over HTTP and JSON. Imports neither TensorFlow nor gRPC, so it starts quickly."""

import json
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from urllib.parse import quote

import numpy as np

from rbm_tf.client.padding import Tensors
from rbm_tf.client.status import HTTP_STATUS_BY_CODE, ServingError
from rbm_tf.limits import REQUEST_TOO_LARGE_MESSAGE

# Reversed, so that the first code of a status takes precedence.
_CODE_BY_HTTP_STATUS = {status: code for code, status in reversed(HTTP_STATUS_BY_CODE.items())}
_CODE_BY_HTTP_STATUS[HTTPStatus.REQUEST_ENTITY_TOO_LARGE] = "RESOURCE_EXHAUSTED"
_DTYPE_BY_JSON_TYPE: dict[type, type] = {float: np.float32, int: np.int32}


class RestTransport:
    """`address`, `model_name`, `version`, `label` and `timeout` are as in `Client`."""

    def __init__(
        self, address: str, model_name: str, version: int | None, label: str | None, timeout: float
    ) -> None:
        self._address, self._timeout = address, timeout
        self._path = f"/v1/models/{quote(model_name, safe='')}"
        if version is not None:
            self._path += f"/versions/{version}"
        if label is not None:
            self._path += f"/labels/{quote(label, safe='')}"
        self._idle_connections: list[HTTPConnection] = []

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        """Returns the outputs of `signature` for `inputs`, with strings as str."""
        try:
            status, body = self._send_request(encode_request(signature, inputs))
        except TimeoutError as error:
            raise ServingError(str(error), "DEADLINE_EXCEEDED") from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "strerror", None) or "the response is not HTTP"
            raise ServingError(cause, "UNAVAILABLE") from None
        if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE and body[:1] != b"{":  # from a proxy
            raise ServingError(
                f"{REQUEST_TOO_LARGE_MESSAGE} for {self._address}. Send shorter lists.",
                "RESOURCE_EXHAUSTED",
            )
        try:
            response = json.loads(body)
            if status != HTTPStatus.OK:
                raise ServingError(response["error"], _CODE_BY_HTTP_STATUS.get(status, "UNKNOWN"))
            return {name: _to_array(values) for name, values in response["outputs"].items()}
        except ValueError, KeyError, TypeError, AttributeError:
            raise ServingError(f"HTTP {status} without a prediction", "UNAVAILABLE") from None

    def close(self) -> None:
        """Closes the idle connections."""
        while self._idle_connections:
            self._idle_connections.pop().close()

    def _send_request(self, body: bytes) -> tuple[int, bytes]:
        # The pool may be empty, or the server may have closed the connection.
        with suppress(IndexError, ConnectionError):
            return self._post_body(self._idle_connections.pop(), body)
        return self._post_body(HTTPConnection(self._address, timeout=self._timeout), body)

    def _post_body(self, connection: HTTPConnection, body: bytes) -> tuple[int, bytes]:
        try:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", f"{self._path}:predict", body, headers)
            response = connection.getresponse()
            response_body = response.read()
        except BaseException:
            connection.close()
            raise
        self._idle_connections.append(connection)
        return response.status, response_body


def encode_request(signature: str, inputs: Tensors) -> bytes:
    """Returns the columnar JSON body that runs `signature` on `inputs`."""
    columns = {name: array.tolist() for name, array in inputs.items()}
    request = {"signature_name": signature, "inputs": columns}
    return json.dumps(request, default=bytes.decode).encode()


def _to_array(values: object) -> np.ndarray:
    array = np.array(values, object)
    return array.astype(_DTYPE_BY_JSON_TYPE.get(type(next(array.flat, None)), object))
