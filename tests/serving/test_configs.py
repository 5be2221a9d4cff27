import re
from pathlib import Path

from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    wrappers_pb2,
)
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from rbm_tf.client.client import Client

CONFIG_DIR = Path(__file__).parents[2] / "serving"
INT64 = {"type_name": ".google.protobuf.Int64Value"}
BOOL, STRING = {"type": "TYPE_BOOL"}, {"type": "TYPE_STRING"}
# tensorflow-serving-api lacks these messages, so here are the fields that the files use.
SCHEMA = {
    "Batching": {
        "max_batch_size": INT64,
        "batch_timeout_micros": INT64,
        "max_enqueued_batches": INT64,
        "num_batch_threads": INT64,
        "pad_variable_length_inputs": BOOL,
    },
    "Prometheus": {"enable": BOOL, "path": STRING},
    "Monitoring": {"prometheus_config": {"type_name": ".Prometheus"}},
}


def build_message_class(name):
    file = descriptor_pb2.FileDescriptorProto(
        name="schema", syntax="proto3", dependency=[wrappers_pb2.DESCRIPTOR.name]
    )
    for message, fields in SCHEMA.items():
        descriptors = [
            {"name": field, "number": number, **fields[field]}
            for number, field in enumerate(fields, 1)
        ]
        file.message_type.add(name=message, field=descriptors)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(wrappers_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def parse_config(name, message_type):
    return text_format.Parse((CONFIG_DIR / name).read_text(), message_type())


def test_base_path_matches_compose_mount():
    for name in ("models.config", "canary.config"):
        (model,) = parse_config(name, ModelServerConfig).model_config_list.config
        assert (model.name, model.model_platform) == ("rbm", "tensorflow")
        assert f":{model.base_path}:ro" in (CONFIG_DIR / "compose.yaml").read_text()


def test_labels_refer_to_served_versions():
    (model,) = parse_config("canary.config", ModelServerConfig).model_config_list.config
    assert dict(model.version_labels) == {"stable": 1, "canary": 2}
    assert model.model_version_policy.specific.versions == [1, 2]


def test_batching_pads_and_accepts_client_batch_size():
    batching = parse_config("batching.config", build_message_class("Batching"))
    assert batching.pad_variable_length_inputs
    assert batching.max_batch_size.value >= Client.rows_per_call


def test_metrics_are_enabled():
    assert parse_config(
        "monitoring.config", build_message_class("Monitoring")
    ).prometheus_config.enable


def test_ports_are_published_on_loopback_only():
    ports = re.findall(r'- "?([\d.:]+)"?$', (CONFIG_DIR / "compose.yaml").read_text(), re.M)
    assert ports == ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]


def test_container_config_files_exist():
    text = "".join(
        (CONFIG_DIR / name).read_text() for name in ("Dockerfile", "compose.batching.yaml")
    )
    names = re.findall(r"=/config/([\w.]+)", text)
    assert [(CONFIG_DIR / name).is_file() for name in names] == [True] * 3


def test_batching_is_disabled_by_default():
    file_names = [
        path.name for path in CONFIG_DIR.glob("*") if path.is_file() and has_batching_flag(path)
    ]
    assert file_names == ["compose.batching.yaml"]


def has_batching_flag(path):
    return "--enable_batching" in path.read_text()


def test_container_has_init_process():
    assert re.search(r"^    init: true\b", (CONFIG_DIR / "compose.yaml").read_text(), re.M)
