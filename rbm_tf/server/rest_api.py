"""TF Serving's REST routes: predict, model status and metadata."""

import asyncio
import logging
import re
from typing import Any
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from tensorflow_serving.apis.model_pb2 import ModelSpec

from rbm_tf.client.status import HTTP_STATUS_BY_CODE, ServingError
from rbm_tf.server.buffer_budget import BufferBudget, Reservation, build_buffer_full_error
from rbm_tf.server.json_tensors import decode_inputs, encode_response, parse_request
from rbm_tf.server.repository import MAX_REQUEST_BYTES, Repository
from rbm_tf.server.work_queue import WorkQueue

_ROUTE = re.compile(
    r"/v1/models/(?P<name>[^/:]+)"
    r"(?:/versions/(?P<version>[0-9]{1,19})|/labels/(?P<label>[^/:]+))?"
    r"(?P<action>:predict|/metadata|)"
)
_METHODS_AND_ACTIONS = {("POST", ":predict"), ("GET", "/metadata"), ("GET", "")}
_MAX_LINGER_SECONDS = 10


class RestApi:
    """Implements the routes for `repository`.

    Requests are read within `read_timeout_seconds`, charged to `budget` and run on `queue`.
    """

    def __init__(
        self,
        repository: Repository,
        queue: WorkQueue,
        budget: BufferBudget,
        read_timeout_seconds: float,
    ) -> None:
        self._repository, self._queue, self._budget = repository, queue, budget
        self._read_timeout_seconds = read_timeout_seconds
        self._in_flight_count = 0
        self._is_draining = False

    def create_runner(self) -> web.AppRunner:
        """Returns the aiohttp runner, without a socket."""
        logging.getLogger("aiohttp.server").addFilter(_is_server_error)
        application = web.Application()
        application.router.add_route("*", "/v1/{path:.*}", self._handle_request)
        return web.AppRunner(
            application,
            access_log=None,
            shutdown_timeout=1,
            handler_cancellation=True,  # a disconnect removes the request from the queue
            # Runs until a request's headers are complete, on new and on reused connections.
            keepalive_timeout=self._read_timeout_seconds,
            # The rest of a rejected body is discarded for this long, so the response is delivered.
            lingering_time=min(self._read_timeout_seconds, _MAX_LINGER_SECONDS),
        )

    async def drain_requests(self) -> None:
        """Waits for in-flight requests. aiohttp's own shutdown would stop reading their bodies."""
        self._is_draining = True
        while self._in_flight_count:
            await asyncio.sleep(0.01)

    async def _handle_request(self, request: web.Request) -> web.Response:
        self._in_flight_count += 1
        try:
            response = await self._dispatch_with_error_mapping(request)
        finally:
            self._in_flight_count -= 1
        if self._is_draining:
            response.force_close()
        return response

    async def _dispatch_with_error_mapping(self, request: web.Request) -> web.Response:
        try:
            return await self._dispatch_request(request)
        except ServingError as error:
            return _build_error_response(HTTP_STATUS_BY_CODE.get(error.code, 500), str(error))
        except web.HTTPRequestEntityTooLarge:
            return _build_error_response(
                413, f"the body is over {MAX_REQUEST_BYTES >> 20} MiB. Send less."
            )
        except web.RequestPayloadError, ConnectionError:
            return _build_error_response(
                400, "the body is truncated, or does not match its Content-Encoding."
            )

    async def _dispatch_request(self, request: web.Request) -> web.Response:
        action, spec = _parse_route(request)
        if action == ":predict":
            with self._budget.open_reservation() as reservation:
                body = await _read_body(
                    request, self._budget, reservation, self._read_timeout_seconds
                )
                response_body = await self._queue.run_job(lambda: self._run_prediction(spec, body))
            return web.Response(body=response_body, content_type="application/json")
        if action == "/metadata":
            metadata = _to_json(self._repository.get_metadata(spec))
            del metadata["metadata"]["signature_def"]["@type"]
            return web.json_response(metadata)
        return web.json_response(_to_json(self._repository.get_status(spec)))

    def _run_prediction(self, spec: ModelSpec, body: bytes) -> bytes:
        request = parse_request(body)
        version = self._repository.resolve_version(spec)
        inputs = decode_inputs(request, version.model.get_signature(request.signature).dtypes)
        return encode_response(version.predict(request.signature, inputs), request.is_row_format)


async def _read_body(
    request: web.Request, budget: BufferBudget, reservation: Reservation, timeout_seconds: float
) -> bytes:
    """Returns the decompressed body of `request`, charged to `reservation` in `budget`.

    Raises `ServingError` if it is incomplete after `timeout_seconds`, or is evicted before.
    """
    _check_body_size(request.content_length or 0)
    chunks: list[bytes] = []
    try:
        async with asyncio.timeout(timeout_seconds) as timeout:
            reservation.on_evict = lambda: None if timeout.expired() else timeout.reschedule(0)
            async for chunk in request.content.iter_any():
                _check_body_size(reservation.byte_count + len(chunk))
                budget.reserve_bytes(reservation, len(chunk))
                chunks.append(chunk)
        return b"".join(chunks)
    except TimeoutError:
        if reservation.is_evicted:
            raise build_buffer_full_error() from None
        message = f"the body was incomplete after {timeout_seconds:g} s. Send it again."
        raise ServingError(message, "DEADLINE_EXCEEDED") from None
    finally:
        reservation.on_evict = None
        chunks.clear()  # an exception's traceback would retain them


def _check_body_size(byte_count: int) -> None:
    if byte_count > MAX_REQUEST_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, byte_count)


def _parse_route(request: web.Request) -> tuple[str, ModelSpec]:
    # The raw path includes the query string, which TF Serving does not strip either.
    match = _ROUTE.fullmatch(request.raw_path)
    if not match or (request.method, match["action"]) not in _METHODS_AND_ACTIONS:
        raise ServingError(
            "no such route. Use POST /v1/models/NAME:predict, GET /v1/models/NAME"
            " or GET /v1/models/NAME/metadata."
        )
    try:
        return match["action"], ModelSpec(
            name=unquote(match["name"]),
            version=match["version"] and {"value": int(match["version"])},
            version_label=match["label"] and unquote(match["label"]),
        )
    except ValueError:
        raise ServingError("the URL's name or version is not valid. Check them.") from None


def _is_server_error(record: logging.LogRecord) -> bool:
    """A malformed request gets HTTP 400, and needs no traceback in the log."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


def _to_json(message: Message) -> dict[str, Any]:
    return MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )


def _build_error_response(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)
