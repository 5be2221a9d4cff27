"""The model directory. `model.npz` holds the whole model, so one rename replaces it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from rbm_tf.archive import open_atomic, read_archive, write_archive
from rbm_tf.errors import DivergedError, InputError, RefusedError

# The other imports are deferred: they load TensorFlow, which would delay a path error.
if TYPE_CHECKING:
    import numpy as np

    from rbm_tf.data.interactions import Interactions
    from rbm_tf.storage.schema import ModelHeader
    from rbm_tf.training.trained_model import TrainedModel

MODEL_FILE, SUMMARY_FILE = "model.npz", "summary.json"
LOG_FILE, CHECKPOINT_FILE = "training_log.csv", "checkpoint.npz"
_MARKER_FILE, _LOCK_FILE = ".rbm-tf", ".rbm-tf.lock"


def has_model(model_dir: Path) -> bool:
    """Returns whether `model_dir` holds a model file."""
    return (model_dir / MODEL_FILE).is_file()


def require_model(model_dir: Path) -> None:
    """Raises `InputError` unless `model_dir` holds a model file."""
    if not has_model(model_dir):
        raise InputError(f"{model_dir} holds no model. Run rbm-tf train, or check the path.")


def check_writable(model_dir: Path) -> None:
    """Raises `InputError` if `model_dir` holds anything but a model."""
    if not model_dir.exists() or (model_dir / _MARKER_FILE).exists():
        return
    is_empty = model_dir.is_dir() and all(p.name == "lost+found" for p in model_dir.iterdir())
    if not (is_empty or _has_valid_header(model_dir)):  # `cp model/* other` omits the marker
        raise InputError(
            f"{model_dir} is in use and is no rbm-tf model directory. "
            "Give a new or empty --model_dir."
        )


@contextmanager
def lock_directory(model_dir: Path) -> Iterator[None]:
    """Creates `model_dir` if necessary, and locks it against other writers."""
    check_writable(model_dir)
    model_dir.mkdir(parents=True, exist_ok=True)
    (model_dir / _MARKER_FILE).open("a").close()
    try:
        lock = FileLock(model_dir / _LOCK_FILE).acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"another run is writing to {model_dir}. Wait for it, or give another --model_dir."
        ) from None
    with lock:
        yield


def save_model(model: TrainedModel, model_dir: Path) -> None:
    """Writes `model` and its summary to `model_dir`, which must be locked."""
    from rbm_tf.storage.serialization import to_arrays, to_header

    write_archive(model_dir / MODEL_FILE, to_header(model), to_arrays(model))
    save_summary(model, model_dir)


def save_summary(model: TrainedModel, model_dir: Path) -> None:
    """Writes the summary of `model` if that in `model_dir` differs, as after a killed save."""
    content, path = json.dumps(model.summary, indent=2).encode() + b"\n", model_dir / SUMMARY_FILE
    if not path.exists() or path.read_bytes() != content:
        with open_atomic(path) as file:
            file.write(content)


@contextmanager
def restore_log_on_refusal(model_dir: Path) -> Iterator[None]:
    """Restores `model_dir`, which must be locked, if the run is refused or diverges."""
    log_path = model_dir / LOG_FILE
    log = log_path.read_bytes() if log_path.exists() else None
    try:
        yield
    except RefusedError, DivergedError:
        (model_dir / CHECKPOINT_FILE).unlink(missing_ok=True)
        if log is not None:
            with open_atomic(log_path) as file:
                file.write(log)
        elif has_model(model_dir):
            log_path.unlink(missing_ok=True)
        raise


def load_model(model_dir: Path) -> TrainedModel:
    """Reads the model in `model_dir`, in any released format."""
    require_model(model_dir)
    from rbm_tf.storage.serialization import read_model

    with _open_model(model_dir) as (header, arrays):
        return read_model(header, arrays)


def load_appended_rows(model_dir: Path) -> Interactions | None:
    """Returns the rows of the model in `model_dir` if any were appended, without its weights."""
    from rbm_tf.storage.serialization import RAW_ROWS, ROWS, has_raw_rows, read_rows

    if not has_model(model_dir):
        return None
    try:
        with _open_model(model_dir) as (header, arrays):
            if not header.ingestion_state.has_appended_rows:
                return None
            return read_rows(header, arrays, RAW_ROWS if has_raw_rows(arrays) else ROWS)
    except InputError:  # a damaged model has no rows to protect
        return None


@contextmanager
def _open_model(model_dir: Path) -> Iterator[tuple[ModelHeader, Mapping[str, np.ndarray]]]:
    """Yields the header and the arrays in `model_dir`, migrated to the current format."""
    from pydantic import ValidationError

    from rbm_tf.storage import format_1, format_2
    from rbm_tf.storage.schema import FORMAT_VERSION, VERSION_KEY, ModelHeader

    path, remedy = model_dir / MODEL_FILE, "Restore a copy, or train again."
    with read_archive(path, remedy) as (header, arrays):
        if not isinstance(version := header[VERSION_KEY], int):
            raise InputError(f"{path} is invalid ({VERSION_KEY} is not an integer). {remedy}")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{model_dir} has format {version}, and this rbm-tf reads up to {FORMAT_VERSION}. "
                "Upgrade rbm-tf."
            )
        try:
            if version == 1:
                header, arrays = format_1.migrate_archive(header, arrays)
            if version <= 2:
                header = format_2.migrate_header(header, arrays)
            yield ModelHeader.model_validate(header), arrays
        except ValidationError as error:
            cause = error.errors()[0]
            key = ".".join(map(str, cause["loc"]))
            raise InputError(f"{path} is invalid ({key}: {cause['msg']}). {remedy}") from None


def _has_valid_header(model_dir: Path) -> bool:
    from rbm_tf.storage.schema import VERSION_KEY

    if not has_model(model_dir):
        return False
    try:
        with read_archive(model_dir / MODEL_FILE, "") as (header, _):
            return VERSION_KEY in header
    except InputError:
        return False
