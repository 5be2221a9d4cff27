"""Applies the read limits to every gRPC method, and converts `ServingError` to a status."""

from collections.abc import AsyncIterator, Awaitable, Callable

import grpc
from google.protobuf.message import DecodeError, Message
from grpc import HandlerCallDetails, RpcMethodHandler
from grpc.aio import ServicerContext

from rbm_tf.client.status import ServingError
from rbm_tf.server.buffer_budget import BufferBudget
from rbm_tf.server.grpc_reader import MessageReader


class ReadLimitInterceptor(grpc.aio.ServerInterceptor):
    """Reads requests through `reader`, and charges unary ones to `budget` until they complete.

    gRPC reads a unary request before any handler runs, without a timeout. So unary methods are
    registered as client-streaming, which is identical on the wire.
    """

    def __init__(self, reader: MessageReader, budget: BufferBudget) -> None:
        self._reader, self._budget = reader, budget

    async def intercept_service(
        self,
        continuation: Callable[[HandlerCallDetails], Awaitable[RpcMethodHandler | None]],
        handler_call_details: HandlerCallDetails,
    ) -> RpcMethodHandler | None:
        """Wraps the handler that `continuation` returns for `handler_call_details`."""
        handler = await continuation(handler_call_details)
        if handler is None:
            return None
        return self._wrap_unary(handler) if handler.unary_unary else self._wrap_stream(handler)

    def _wrap_unary(self, handler: RpcMethodHandler) -> RpcMethodHandler:
        async def handle_call(context: ServicerContext) -> Message:
            message = await self._reader.read_message(context.read)
            if message is grpc.aio.EOF:
                raise ServingError("the call has no request message. Send one.")
            with self._budget.open_reservation() as reservation:
                self._budget.reserve_bytes(reservation, len(message))
                return await handler.unary_unary(_parse_message(handler, message), context)

        return grpc.stream_unary_rpc_method_handler(
            _abort_on_error(handle_call), response_serializer=handler.response_serializer
        )

    def _wrap_stream(self, handler: RpcMethodHandler) -> RpcMethodHandler:
        async def read_requests(context: ServicerContext) -> AsyncIterator[Message]:
            while (message := await self._reader.read_message(context.read)) is not grpc.aio.EOF:
                yield _parse_message(handler, message)

        async def handle_call(context: ServicerContext) -> None:
            async for response in handler.stream_stream(read_requests(context), context):
                await context.write(response)

        return grpc.stream_stream_rpc_method_handler(
            _abort_on_error(handle_call), response_serializer=handler.response_serializer
        )


def _parse_message(handler: RpcMethodHandler, message: bytes) -> Message:
    try:
        return handler.request_deserializer(message)
    except DecodeError as error:
        raise ServingError(f"the request is not a valid message: {error}.", "INTERNAL") from None


def _abort_on_error(
    handle_call: Callable[[ServicerContext], Awaitable[Message | None]],
) -> Callable[[object, ServicerContext], Awaitable[Message | None]]:
    async def run_call(_: object, context: ServicerContext) -> Message | None:
        try:
            return await handle_call(context)
        except ServingError as error:
            code, details = grpc.StatusCode[error.code], str(error)
        # Outside `except`: the call stores this exception, and a chained one retains the request.
        return await context.abort(code, details)

    return run_call
