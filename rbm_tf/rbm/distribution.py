"""Distribution strategies: training on one device, several devices or several machines."""

import hashlib
import json
import logging
import os
import signal
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import tensorflow as tf

from rbm_tf import require_tensorflow_backend
from rbm_tf.errors import InputError
from rbm_tf.rbm.rendezvous import EVALUATOR_ROLE, ClusterTask, read_tf_config, wait_for_workers
from rbm_tf.resources import get_core_count
from rbm_tf.settings import STRATEGIES

MAX_REPLICA_COUNT = 64
MAX_MESSAGE_WORD_COUNT = 1 << 23  # 32-bit words per worker in one collective op
_DEVICE_DIRECTORY = Path("/dev")  # where NVIDIA's driver lists its GPUs

logger = logging.getLogger(__name__)


class DistributionContext:
    """The `tf.distribute` strategy named `strategy`, and collective ops on Python values.

    `replicas` is the device count of "mirrored", and `peer_timeout` the seconds to wait for other
    workers. All workers must call the collective methods in the same order. In an evaluator task,
    the constructor exits the process with status 0.
    """

    def __init__(
        self, strategy: str = "default", replicas: int | None = None, peer_timeout: float = 300
    ) -> None:
        if strategy not in STRATEGIES:
            raise InputError(f"no strategy {strategy!r}. Choose {', '.join(STRATEGIES)}.")
        if replicas is not None and strategy != "mirrored":
            raise InputError("--replicas needs --strategy mirrored.")
        require_tensorflow_backend()
        _limit_thread_count()
        task = _read_multi_worker_task() if strategy == "multi_worker" else None
        self.worker_count, self.rank = (task.worker_count, task.rank) if task else (1, 0)
        self.is_chief = self.rank == 0
        if task:
            self.strategy = _create_multi_worker_strategy(task, peer_timeout)
        elif strategy == "default":
            self.strategy = tf.distribute.get_strategy()
        else:
            self.strategy = _get_mirrored_strategy(*_select_devices(replicas))
        if strategy == "default":  # this strategy does not report its device
            self.devices = ["GPU:0" if _has_gpu() else "CPU:0"]
        else:
            device_names = self.strategy.extended.worker_devices
            self.devices = [name.rpartition("device:")[2] for name in device_names]
        # Workers with several GPUs have links that are fast enough for synchronous steps.
        self.uses_local_sgd = self.worker_count > 1 and len(self.devices) == 1
        suffix = f", as one of {self.worker_count} workers" if task else ""
        logger.info("Training on %s%s.", ", ".join(self.devices), suffix)
        _warn_if_gpu_is_unusable()

    def gather[Value](self, value: Value) -> list[Value]:
        """Returns every replica's JSON-serializable `value`, the chief's first."""
        if self.worker_count == 1:
            return [value]
        encoded = np.frombuffer(json.dumps(value).encode() + b"\n", np.uint8).astype(np.float32)
        lines = self._gather_array(encoded).astype(np.uint8).tobytes().splitlines()
        return [json.loads(line) for line in lines]

    def gather_bytes(self, data: bytes) -> list[bytes]:
        """Returns every replica's `data`, which may be large."""
        sizes = self.gather(len(data))
        # NCCL needs equal sizes and a numeric type.
        words = np.frombuffer(data.ljust(4 * (max(sizes) // 4 + 1)), np.float32)
        messages = np.split(words, range(0, len(words), MAX_MESSAGE_WORD_COUNT)[1:])
        rows = np.hstack([self._gather_array(message[None]) for message in messages])
        return [row.view(np.uint8)[:size].tobytes() for row, size in zip(rows, sizes, strict=True)]

    def broadcast_from_chief[Value](self, value: Value) -> Value:
        """Returns the chief's `value`. Machines round differently, but must decide alike."""
        return self.gather(value)[0]

    def require_equal_on_workers(self, **values: object) -> None:
        """Raises an `InputError` that names the first of `values` on which workers differ."""
        chief_values, *other_values = self.gather(values)
        for name in values:
            if any(worker_values[name] != chief_values[name] for worker_values in other_values):
                raise InputError(
                    f"the workers differ in their {name}. Pass the same data and flags to all "
                    "workers, and one shared --model_dir."
                )

    def _gather_array(self, array: np.ndarray) -> np.ndarray:
        """Concatenates every replica's `array` along the first axis."""
        per_replica = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant(array)
        )
        return self.strategy.gather(per_replica, axis=0).numpy()


def compute_digest(*values: object) -> str:
    """Returns the SHA-256 of `values`, which are arrays or JSON-serializable."""
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray) and value.dtype != object:
            digest.update(np.ascontiguousarray(value).data)
        else:
            digest.update(json.dumps(value, default=list, sort_keys=True).encode())
    return digest.hexdigest()


@cache
def _get_mirrored_strategy(*devices: str) -> tf.distribute.Strategy:
    """Cached, because a second instance would reuse the collective keys of the first."""
    return tf.distribute.MirroredStrategy(devices)


def _select_devices(replica_count: int | None) -> list[str]:
    """Returns the first `replica_count` GPUs, by default all, or else logical CPU devices."""
    if replica_count is not None and not 1 <= replica_count <= MAX_REPLICA_COUNT:
        raise InputError(
            f"--replicas is {replica_count}. It must be from 1 to {MAX_REPLICA_COUNT}."
        )
    device_type = "GPU" if _has_gpu() else "CPU"
    if device_type == "CPU":
        replica_count = replica_count or 1
        with suppress(RuntimeError):  # TensorFlow is initialized, possibly with enough devices
            cpu = tf.config.list_physical_devices("CPU")[0]
            configurations = [tf.config.LogicalDeviceConfiguration()] * replica_count
            tf.config.set_logical_device_configuration(cpu, configurations)
    devices = [device.name for device in tf.config.list_logical_devices(device_type)]
    if replica_count and replica_count > len(devices):
        raise InputError(
            f"--replicas is {replica_count}, but this process has {len(devices)} {device_type} "
            "devices. Lower it or, on a CPU, train before any other use of TensorFlow."
        )
    return devices[:replica_count]


def _limit_thread_count() -> None:
    """TensorFlow sizes its pools by the CPU affinity, and ignores a container's CPU quota."""
    if get_core_count() < (os.process_cpu_count() or 1):
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(get_core_count()))


def _has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def _warn_if_gpu_is_unusable() -> None:
    is_disabled = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    is_installed = any(_DEVICE_DIRECTORY.glob("nvidia[0-9]*"))
    if is_installed and not is_disabled and not tf.config.list_physical_devices("GPU"):
        logger.warning(
            "Warning: this machine has an NVIDIA GPU that TensorFlow cannot use. Install the gpu "
            'extra (pip install ".[gpu]"), and check the driver and CUDA_VISIBLE_DEVICES.'
        )


def _read_multi_worker_task() -> ClusterTask | None:
    """Returns None for the only worker of a job, which needs no network."""
    task = read_tf_config()
    if task is None:
        logger.warning("Warning: TF_CONFIG is not set, so this is the only worker.")
    elif task.role == EVALUATOR_ROLE:
        logger.warning("This evaluator task has nothing to do: the workers validate as they train.")
        raise SystemExit(0)
    return task if task and task.worker_count > 1 else None


def _create_multi_worker_strategy(task: ClusterTask, timeout: float) -> tf.distribute.Strategy:
    wait_for_workers(task, timeout)
    collectives = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(
        timeout_seconds=timeout, implementation=collectives.NCCL if _has_gpu() else collectives.AUTO
    )
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(task.cluster),
        task_type=task.role,
        task_id=task.index,
        num_accelerators={"GPU": len(tf.config.get_visible_devices("GPU"))},
        rpc_layer="grpc",
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the strategy's handler ignores SIGTERM
    return strategy
