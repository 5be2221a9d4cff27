"""Conformance with TF Serving over gRPC, through its own stubs and TensorFlow's converters."""

import grpc
import pytest
import tensorflow as tf
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest, ModelVersionStatus
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

to_proto = tf.make_tensor_proto
SPEC = {"name": "rbm"}
INPUTS = {
    "items": to_proto([["1", "3"]]),
    "ratings": to_proto([[5.0, 1.0]]),
    "length": to_proto([2]),
    "k": to_proto([2]),
}


@pytest.fixture
def channel(addresses):
    with grpc.insecure_channel(addresses["grpc"], [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


def call_predict(channel, **overrides):
    request = PredictRequest(**{"model_spec": SPEC, "inputs": INPUTS} | overrides)
    return PredictionServiceStub(channel).Predict(request, timeout=60)


def get_error_code(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code().name


def test_predict_uses_repeated_fields_and_reports_version(channel):
    response = call_predict(channel)
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("rbm", 1, "serving_default")
    assert response.outputs["scores"].float_val == [9.0, 4.5]
    assert tf.make_ndarray(response.outputs["items"]).tolist() == [[b"2", b"4"]]


def test_last_value_fills_shape(channel):
    response = call_predict(channel, inputs=INPUTS | {"ratings": to_proto(2.0, shape=[1, 2])})
    assert response.outputs["scores"].float_val == [8.0, 4.0]


def test_input_with_default_is_optional(channel):
    spec = SPEC | {"signature_name": "shift"}
    response = call_predict(channel, model_spec=spec, inputs={"x": to_proto([1.0])})
    assert response.outputs["y"].float_val == [101.0]


def test_output_filter_selects_outputs(channel):
    assert set(call_predict(channel, output_filter=["count", "items"]).outputs) == {
        "count",
        "items",
    }


@pytest.mark.parametrize(
    ("overrides", "code"),
    [
        ({"model_spec": {"name": "unknown"}}, "NOT_FOUND"),
        ({"model_spec": SPEC | {"version": {"value": 2}}}, "NOT_FOUND"),
        ({"model_spec": None}, "INVALID_ARGUMENT"),
        ({"model_spec": {"name": ""}}, "INVALID_ARGUMENT"),
        ({"model_spec": SPEC | {"version_label": "unknown"}}, "INVALID_ARGUMENT"),
        ({"model_spec": SPEC | {"signature_name": "unknown"}}, "FAILED_PRECONDITION"),
        ({"inputs": {"k": to_proto([2])}}, "INVALID_ARGUMENT"),
        ({"inputs": INPUTS | {"extra": to_proto([2])}}, "INVALID_ARGUMENT"),
        ({"inputs": INPUTS | {"k": to_proto([2], tf.int64)}}, "INVALID_ARGUMENT"),
        ({"inputs": INPUTS | {"k": {"dtype": 3, "tensor_content": b"abc"}}}, "INVALID_ARGUMENT"),
        ({"inputs": INPUTS | {"items": to_proto(["1", "3"])}}, "INVALID_ARGUMENT"),
        ({"output_filter": ["unknown"]}, "INVALID_ARGUMENT"),
        ({"output_filter": ["count", "count"]}, "INVALID_ARGUMENT"),
    ],
)
def test_invalid_request_gets_tf_serving_code(channel, overrides, code):
    assert get_error_code(lambda: call_predict(channel, **overrides)) == code


def test_metadata_lists_signatures(channel):
    def get_metadata(*fields):
        request = GetModelMetadataRequest(model_spec=SPEC, metadata_field=fields)
        return PredictionServiceStub(channel).GetModelMetadata(request)

    signatures = SignatureDefMap()
    assert get_metadata("signature_def").metadata["signature_def"].Unpack(signatures)
    assert set(signatures.signature_def["recommend"].inputs) == set(INPUTS)
    assert get_error_code(get_metadata) == "INVALID_ARGUMENT"
    assert get_error_code(lambda: get_metadata("unknown")) == "INVALID_ARGUMENT"


def test_status_lists_available_version(channel):
    def get_status(name):
        request = GetModelStatusRequest(model_spec={"name": name})
        return ModelServiceStub(channel).GetModelStatus(request)

    (status,) = get_status("rbm").model_version_status
    assert (status.version, status.state) == (1, ModelVersionStatus.AVAILABLE)
    assert get_error_code(lambda: get_status("unknown")) == "NOT_FOUND"


@pytest.mark.parametrize("service", ["PredictionService", "ModelService"])
def test_reflection_lists_and_describes_services(channel, service):
    database, name = ProtoReflectionDescriptorDatabase(channel), f"tensorflow.serving.{service}"
    assert name in database.get_services()
    assert database.FindFileContainingSymbol(name).service[0].name == service
