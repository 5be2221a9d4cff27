"""A recommender built on Restricted Boltzmann Machines."""

import os
import sys
from importlib import import_module
from typing import Any

from rbm_tf.errors import RbmError

# Without TensorFlow's pooling allocator, half of a large training step goes to page faults.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(1 << 22))  # effectively unlimited
# TensorFlow would otherwise reserve all GPU memory on startup.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
# Keras chooses its backend once, on import. The variable overrides keras.json.
if "keras" not in sys.modules:
    os.environ["KERAS_BACKEND"] = "tensorflow"

# Imported lazily, so that `--help` and the REST client never wait for TensorFlow.
_MODULE_BY_NAME = {
    "Client": "rbm_tf.client.client",
    "Experiment": "rbm_tf.experiment",
    "InputError": "rbm_tf.errors",
    "ReadOptions": "rbm_tf.data.options",
    "Recommender": "rbm_tf.recommender",
    "RefusedError": "rbm_tf.errors",
}
_KERAS_FREE_NAMES = {"Client", "InputError", "ReadOptions", "RefusedError"}
__all__ = list(_MODULE_BY_NAME)


def require_tensorflow_backend() -> None:
    """Raises `RbmError` if Keras was imported before this package, with another backend."""
    keras = sys.modules.get("keras")
    if keras and (backend := keras.backend.backend()) != "tensorflow":
        raise RbmError(
            f"Keras is already running on {backend}, and rbm-tf needs its tensorflow backend. "
            "Import rbm_tf before keras, or set KERAS_BACKEND=tensorflow, and restart Python."
        )


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name not in _KERAS_FREE_NAMES:
        require_tensorflow_backend()
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
