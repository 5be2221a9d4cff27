"""TF Serving's gRPC services: predict, model status and metadata, with reflection."""

from typing import Never

import grpc
from google.protobuf.message import Message
from grpc.aio import ServicerContext
from grpc_reflection.v1alpha import reflection
from tensorflow_serving.apis import model_service_pb2, prediction_service_pb2
from tensorflow_serving.apis import model_service_pb2_grpc as models
from tensorflow_serving.apis import prediction_service_pb2_grpc as predictions
from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse

from rbm_tf.client.status import ServingError
from rbm_tf.client.tensors import to_arrays, write_arrays
from rbm_tf.server.buffer_budget import BufferBudget
from rbm_tf.server.grpc_interceptor import ReadLimitInterceptor
from rbm_tf.server.grpc_reader import MessageReader
from rbm_tf.server.loader import DEFAULT_SIGNATURE
from rbm_tf.server.repository import MAX_REQUEST_BYTES, Repository
from rbm_tf.server.work_queue import WorkQueue

# The stubs do not import these modules, and reflection can only describe what is imported.
_SERVICE_NAMES = [
    service.full_name
    for module in (prediction_service_pb2, model_service_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]
_SERVER_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.so_reuseport", 0),  # or a second server would silently share the port
    # Bandwidth probing grows the flow-control window, and so the bytes buffered before a read.
    ("grpc.http2.bdp_probe", 0),
]


async def create_grpc_server(
    repository: Repository, queue: WorkQueue, budget: BufferBudget, read_timeout_seconds: float
) -> grpc.aio.Server:
    """Returns a server for `repository` on the running event loop, without ports.

    Requests are read within `read_timeout_seconds`, charged to `budget` and run on `queue`.
    """
    timeout_options = [
        (name, round(read_timeout_seconds * 1000))
        for name in ("grpc.server_handshake_timeout_ms", "grpc.max_connection_idle_ms")
    ]
    server = grpc.aio.server(
        interceptors=[ReadLimitInterceptor(MessageReader(read_timeout_seconds), budget)],
        options=[*_SERVER_OPTIONS, *timeout_options],
    )
    api = GrpcApi(repository, queue)
    predictions.add_PredictionServiceServicer_to_server(api, server)
    models.add_ModelServiceServicer_to_server(api, server)
    reflection.enable_server_reflection([*_SERVICE_NAMES, reflection.SERVICE_NAME], server)
    return server


class GrpcApi(predictions.PredictionServiceServicer, models.ModelServiceServicer):
    """Implements both services for `repository`. Predictions run on `queue`."""

    def __init__(self, repository: Repository, queue: WorkQueue) -> None:
        self._repository, self._queue = repository, queue

    async def Predict(self, request: PredictRequest, context: ServicerContext) -> PredictResponse:
        return await self._queue.run_job(lambda: self._run_prediction(request))

    async def GetModelMetadata(self, request: Message, context: ServicerContext) -> Message:
        if set(request.metadata_field) != {"signature_def"}:
            raise ServingError('metadata_field must be "signature_def".')
        return self._repository.get_metadata(request.model_spec)

    async def GetModelStatus(self, request: Message, context: ServicerContext) -> Message:
        return self._repository.get_status(request.model_spec)

    async def Classify(self, request: Message, context: ServicerContext) -> Never:
        raise ServingError("this server does not have that method. Use Predict.", "UNIMPLEMENTED")

    Regress = MultiInference = HandleReloadConfigRequest = Classify

    def _run_prediction(self, request: PredictRequest) -> PredictResponse:
        spec, output_filter = request.model_spec, request.output_filter
        signature = spec.signature_name or DEFAULT_SIGNATURE
        version = self._repository.resolve_version(spec)
        names = version.model.get_signature(signature).output_names
        if len(set(output_filter) & set(names)) < len(output_filter):
            raise ServingError(f"output_filter has an unknown or repeated name. Use {names}.")
        outputs = version.predict(signature, to_arrays(request.inputs))
        response = PredictResponse(model_spec={"name": spec.name, "signature_name": signature})
        response.model_spec.version.value = version.number
        write_arrays(response.outputs, {name: outputs[name] for name in output_filter or names})
        return response
