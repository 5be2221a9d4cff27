"""A client for TF Serving and for the embedded server."""

import re
from typing import Protocol, Self

from rbm_tf.client.padding import Tensors
from rbm_tf.client.queries import QueryInterface
from rbm_tf.client.rest_transport import RestTransport
from rbm_tf.client.status import ServingError, strip_node_trace
from rbm_tf.errors import InputError

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORTS = {"grpc": 8500, "rest": 8501}

_ADDRESS = re.compile(r"(?:\[[0-9a-f:.]+\]|(?:[\w-]{1,63}\.?)++):(\d{1,5})", re.ASCII | re.I)
# TF Serving reports a full queue as UNAVAILABLE, the same code as an unreachable server.
_FULL_QUEUE = re.compile(r"queue.* is full")
_OUTDATED_EXPORT = "the export predates these options and times. Run rbm-tf export again."
_MISSING_SIGNATURE_MESSAGES = {
    "recommend_for_user": "the export holds no users. Pass a history, or export --with_users.",
    "recommend_for_user_with_options": (
        "the export holds no users, or predates these options. Run export --with_users."
    ),
    "predict_ratings": "the model predicts no ratings. Train the default preset on rated data.",
    "recommend_with_options": _OUTDATED_EXPORT,
    "similar_items_with_options": _OUTDATED_EXPORT,
    "explain_with_times": _OUTDATED_EXPORT,
}


class Transport(Protocol):
    """TF Serving's Predict method over one protocol."""

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        """Returns the outputs of `signature` for `inputs`, or raises `ServingError`."""

    def close(self) -> None:
        """Closes the connections."""


class Client(QueryInterface):
    """Queries `model_name` at `address` (`HOST:PORT`) over `protocol`. Thread-safe.

    It uses the newest version unless `version` or `label` selects another. A rejected request,
    or one that takes more than `timeout` seconds, raises `ServingError`.
    """

    def __init__(
        self,
        address: str | None = None,
        protocol: str = "rest",
        *,
        model_name: str = "rbm",
        version: int | None = None,
        label: str | None = None,
        timeout: float = 10.0,
    ) -> None:
        if protocol not in DEFAULT_PORTS:
            raise InputError(f"unknown protocol {protocol!r}. Use rest or grpc.")
        default_address = f"{DEFAULT_HOST}:{DEFAULT_PORTS[protocol]}"
        self.address, self.protocol, self.timeout = address or default_address, protocol, timeout
        if not (match := _ADDRESS.fullmatch(self.address)) or int(match[1]) > 65535:
            raise InputError(f"address {address!r} is not HOST:PORT, such as {default_address}.")
        if version is not None and label is not None:
            raise InputError("version and label are mutually exclusive. Pass one of them.")
        if version is not None and not 0 <= version < 2**63:
            raise InputError(f"version {version} is out of range. Pass a version directory's name.")
        if not 0 < timeout <= 86_400:
            raise InputError(f"timeout is {timeout}. Pass seconds, above 0 and at most 86,400.")
        self._transport: Transport
        if protocol == "rest":
            self._transport = RestTransport(self.address, model_name, version, label, timeout)
        else:
            from rbm_tf.client.grpc_transport import GrpcTransport  # imports TensorFlow

            self._transport = GrpcTransport(self.address, model_name, version, label, timeout)

    def call(self, signature: str, inputs: Tensors) -> Tensors:
        """Runs `signature` on `inputs` on the server."""
        try:
            return self._transport.predict(signature, inputs)
        except ServingError as error:
            raise ServingError(self._describe_error(signature, error), error.code) from None

    def close(self) -> None:
        """Closes the connections."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _describe_error(self, signature: str, error: ServingError) -> str:
        if error.code == "UNAVAILABLE" and _FULL_QUEUE.search(str(error)):
            return (
                f"{self.address} is overloaded: its batching queue is full."
                " Retry after a pause, add servers, or raise TF Serving's max_enqueued_batches."
            )
        if error.code == "UNAVAILABLE":
            return (
                f"no {self.protocol} response from {self.address} ({error})."
                " Start a server with rbm-tf serve, or check the address and the protocol."
            )
        if error.code == "DEADLINE_EXCEEDED":
            return f"{self.address} did not respond in {self.timeout:g} s. Raise the timeout."
        if f'"{signature}" not found' in str(error):
            return _MISSING_SIGNATURE_MESSAGES.get(signature, str(error))
        return strip_node_trace(str(error))
