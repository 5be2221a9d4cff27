"""Runs a SavedModel in a graph-mode session, as TF Serving does.

`tf.saved_model.load` is no substitute: it accepts exports that TF Serving cannot run.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.lib.core.error_codes_pb2 import Code
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from rbm_tf.client.padding import Tensors
from rbm_tf.client.status import ServingError, strip_node_trace
from rbm_tf.client.tensors import build_predict_request, to_arrays, to_numpy_dtype
from rbm_tf.errors import InputError

DEFAULT_SIGNATURE = "serving_default"
# The requests that TF Serving replays before it serves a version. One failure fails the load.
WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
# Grappler dominates the load time. The disabled passes double it, and speed up no request.
_REWRITE_OPTIONS = {
    "meta_optimizer_iterations": "ONE",
    "memory_optimization": "NO_MEM_OPT",
    "disable_tfg_optimizer": True,
    "experimental_disable_compressed_tensor_optimization": True,
} | dict.fromkeys(["layout_optimizer", "loop_optimization", "implementation_selector"], "OFF")


@dataclass(frozen=True)
class Signature:
    """A `function` of inputs with `dtypes` and `defaults`, whose results have `output_names`."""

    dtypes: dict[str, np.dtype]
    defaults: Tensors
    output_names: list[str]
    function: Callable[..., list[np.ndarray]]


class GraphModel:
    """The SavedModel in `version_dir`. `run` is thread-safe."""

    def __init__(self, version_dir: str | Path) -> None:
        self.version_dir = Path(version_dir)
        # Without its index a model would load, and then fail every request.
        for file_name in ("saved_model.pb", "variables/variables.index"):
            if not (self.version_dir / file_name).is_file():
                raise InputError(f"{version_dir} has no {file_name}. Export the model again.")
        # -1 runs ops on the caller's thread, since most take less time than a context switch.
        config = tf.compat.v1.ConfigProto(
            inter_op_parallelism_threads=-1,
            device_count={"GPU": 0},
            graph_options={"rewrite_options": _REWRITE_OPTIONS},
        )
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        with self._session.graph.as_default():
            meta_graph = tf.compat.v1.saved_model.load(self._session, ["serve"], str(version_dir))
        # Copied, since a submessage would retain the whole graph definition.
        self.signature_defs = {
            name: SignatureDef.FromString(definition.SerializeToString())
            for name, definition in meta_graph.signature_def.items()
        }
        self._signatures: dict[str, Signature] = {}

    def get_signature(self, name: str) -> Signature:
        """Returns the signature `name`, or the default one for "". The first call compiles it."""
        name = name or DEFAULT_SIGNATURE
        if name not in self._signatures:
            known_names = sorted(key for key in self.signature_defs if not key.startswith("__"))
            if name not in known_names:
                message = f'signature "{name}" not found. The model has {", ".join(known_names)}.'
                raise ServingError(message, "FAILED_PRECONDITION")
            self._signatures[name] = self._compile_signature(self.signature_defs[name])
        return self._signatures[name]

    def run(self, signature: str, inputs: Tensors) -> Tensors:
        """Runs `signature` on `inputs`, or raises `ServingError`. String outputs are bytes."""
        try:
            compiled = self.get_signature(signature)
            results = compiled.function(*_bind_arguments(compiled, inputs))
        except tf.errors.OpError as error:
            message = strip_node_trace(error.message)
            raise ServingError(message, Code.Name(error.error_code)) from None
        return dict(zip(compiled.output_names, map(np.asarray, results), strict=True))

    def warm_up(self) -> None:
        """Replays the version's warm-up requests, and raises if one fails."""
        for signature, inputs in read_warmup(self.version_dir):
            self.run(signature, inputs)

    def close(self) -> None:
        """Releases the session."""
        self._signatures.clear()
        self._session.close()

    def _compile_signature(self, definition: SignatureDef) -> Signature:
        input_names, output_names = sorted(definition.inputs), sorted(definition.outputs)
        options = CallableOptions(
            feed=[definition.inputs[name].name for name in input_names],
            fetch=[definition.outputs[name].name for name in output_names],
        )
        return Signature(
            dtypes={name: to_numpy_dtype(definition.inputs[name].dtype) for name in input_names},
            defaults=to_arrays(definition.defaults),
            output_names=output_names,
            # The public `make_callable` falls back to the slow `Session.run` once it has feeds.
            function=self._session._make_callable_from_options(options),
        )


def _bind_arguments(signature: Signature, inputs: Tensors) -> list[np.ndarray]:
    inputs = signature.defaults | inputs
    if inputs.keys() != signature.dtypes.keys():
        raise ServingError(f"got the inputs {sorted(inputs)}. Send {list(signature.dtypes)}.")
    for name, dtype in signature.dtypes.items():
        if inputs[name].dtype != dtype:
            actual, expected = tf.as_dtype(inputs[name].dtype), tf.as_dtype(dtype)
            raise ServingError(f"input {name!r} is {actual.name}. Send {expected.name}.")
    return [inputs[name] for name in signature.dtypes]


def write_warmup(version_dir: str | Path, requests: Iterable[tuple[str, Tensors]]) -> None:
    """Stores `requests`, pairs of signature and inputs, in the SavedModel in `version_dir`."""
    path = Path(version_dir, WARMUP_FILE)
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, inputs in requests:
            log = PredictionLog(predict_log={"request": build_predict_request(signature, inputs)})
            writer.write(log.SerializeToString())


def read_warmup(version_dir: str | Path) -> Iterator[tuple[str, Tensors]]:
    """Yields the requests that `write_warmup` stored in `version_dir`, if any."""
    path = Path(version_dir, WARMUP_FILE)
    if path.exists():
        for record in tf.compat.v1.io.tf_record_iterator(str(path)):
            request = PredictionLog.FromString(record).predict_log.request
            yield request.model_spec.signature_name, to_arrays(request.inputs)
