"""Keeps the newest valid version loaded, and resolves the requests of both protocols."""

import gc
import logging
import weakref
from dataclasses import dataclass
from pathlib import Path

from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataResponse, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse
from tensorflow_serving.apis.model_pb2 import ModelSpec

from rbm_tf.client.padding import Tensors
from rbm_tf.client.status import ServingError
from rbm_tf.limits import MAX_REQUEST_IDS, MAX_ROWS, REQUEST_TOO_LARGE_MESSAGE
from rbm_tf.server.loader import GraphModel
from rbm_tf.server.versions import Fingerprint, compute_fingerprint, find_versions
from rbm_tf.terminal import escape_control_characters

MAX_REQUEST_BYTES = 32 * 2**20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedVersion:
    """The `model` of version `number`, loaded from files with `fingerprint`."""

    number: int
    fingerprint: Fingerprint
    model: GraphModel

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        """Runs `signature` on `inputs`, if they are within the request limits."""
        # The graph checks these limits too, but only after TensorFlow has copied the request.
        arrays = inputs.values()
        row_count = max((len(array) for array in arrays if array.ndim), default=0)
        if row_count > MAX_ROWS:
            raise ServingError(
                f"{REQUEST_TOO_LARGE_MESSAGE}: {row_count:,} rows. Send at most {MAX_ROWS:,}."
            )
        id_count = sum(array.size for array in arrays if array.dtype == object and array.ndim > 1)
        if id_count > MAX_REQUEST_IDS:
            raise ServingError(
                f"{REQUEST_TOO_LARGE_MESSAGE}: {id_count:,} ids. Send at most {MAX_REQUEST_IDS:,}."
            )
        return self.model.run(signature, inputs)


@dataclass(frozen=True)
class LoadFailure:
    """The error `message` from loading files with `fingerprint`."""

    fingerprint: Fingerprint
    message: str


class Repository:
    """The versions of the model `name` in `base_path`. Only `refresh` is not thread-safe."""

    def __init__(self, name: str, base_path: Path) -> None:
        self.name, self.base_path = name, base_path
        self.current: LoadedVersion | None = None
        self.failures: dict[int, LoadFailure] = {}
        self._retired_versions: list[weakref.ref[LoadedVersion]] = []

    def refresh(self) -> None:
        """Switches to the newest version that loads. If none does, the current one stays."""
        self._collect_retired_versions()
        for number, path in find_versions(self.base_path).items():
            fingerprint = compute_fingerprint(path)
            if self._is_current(number, fingerprint):
                return
            # A partially copied version is retried once its files change.
            if number in self.failures and self.failures[number].fingerprint == fingerprint:
                continue
            is_loaded = self._load_version(number, path, fingerprint)
            gc.collect()  # graphs have reference cycles, and are too large to free lazily
            if is_loaded:
                return

    def resolve_version(self, spec: ModelSpec) -> LoadedVersion:
        """Returns the version that `spec` selects, or raises `ServingError`."""
        self._check_name(spec)
        if spec.version_label:
            raise ServingError("this server has no labels. Request a version, or run TF Serving.")
        current = self.current
        if current is None or (spec.HasField("version") and spec.version.value != current.number):
            raise _build_missing_version_error(spec)
        return current

    def get_status(self, spec: ModelSpec) -> GetModelStatusResponse:
        """Returns the states of the loaded and failed versions that `spec` selects."""
        self._check_name(spec)
        states = {
            number: ("END", {"error_code": "UNKNOWN", "error_message": failure.message})
            for number, failure in self.failures.items()
        }
        if current := self.current:
            states[current.number] = ("AVAILABLE", {})
        statuses = [
            {"version": number, "state": state, "status": status}
            for number, (state, status) in sorted(states.items(), reverse=True)
            if not spec.HasField("version") or spec.version.value == number
        ]
        if not statuses:
            raise _build_missing_version_error(spec)
        return GetModelStatusResponse(model_version_status=statuses)

    def get_metadata(self, spec: ModelSpec) -> GetModelMetadataResponse:
        """Returns the signature definitions of the version that `spec` selects."""
        version = self.resolve_version(spec)
        response = GetModelMetadataResponse(
            model_spec={"name": self.name, "version": {"value": version.number}}
        )
        signatures = SignatureDefMap(signature_def=version.model.signature_defs)
        response.metadata["signature_def"].Pack(signatures)
        return response

    def _is_current(self, number: int, fingerprint: Fingerprint) -> bool:
        current = self.current
        return bool(current and current.number == number and current.fingerprint == fingerprint)

    def _load_version(self, number: int, path: Path, fingerprint: Fingerprint) -> bool:
        try:
            model = GraphModel(path)
            model.warm_up()
        except Exception as error:  # corrupt files raise arbitrary exceptions
            message = escape_control_characters(str(error).strip().partition("\n")[0])
            # Replaced, not mutated, because other threads iterate over it.
            self.failures = self.failures | {number: LoadFailure(fingerprint, message)}
            if self.current:
                logger.warning("Version %d does not load: %s", number, message)
            return False
        if self.current:
            logger.info("Now serving version %d.", number)
            self._retired_versions.append(weakref.ref(self.current))
        # The old version is not closed: in-flight requests reference it, and the last frees it.
        self.current = LoadedVersion(number, fingerprint, model)
        return True

    def _collect_retired_versions(self) -> None:
        """Frees the graphs that running requests still referenced at the previous collection."""
        if self._retired_versions:
            self._retired_versions = [ref for ref in self._retired_versions if ref()]
            gc.collect()

    def _check_name(self, spec: ModelSpec) -> None:
        if spec.name != self.name:
            code = "NOT_FOUND" if spec.name else "INVALID_ARGUMENT"
            raise ServingError(f"no model is named {spec.name!r}. Request {self.name!r}.", code)


def _build_missing_version_error(spec: ModelSpec) -> ServingError:
    message = f"version {spec.version.value} is not loaded. Omit the version to use the newest."
    return ServingError(message, "NOT_FOUND")
