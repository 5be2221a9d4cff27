import json
import logging
import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
import tensorflow as tf

from rbm_tf.errors import InputError
from rbm_tf.rbm import distribution
from rbm_tf.rbm.distribution import DistributionContext
from scripts.launch_workers import find_free_addresses

WORKER_SCRIPT = """
import json, sys
from rbm_tf.rbm.distribution import DistributionContext
context = DistributionContext("multi_worker", peer_timeout=120)
roles = context.gather(sys.argv[1])
print(json.dumps([context.worker_count, context.is_chief, context.devices, roles]))
"""
# No test connects to these.
ONE_ADDRESS, TWO_ADDRESSES = ["127.0.0.1:1"], ["127.0.0.1:1", "127.0.0.1:2"]


def format_tf_config(role, index=0, **cluster):
    return json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})


@pytest.fixture
def captured_log(monkeypatch, caplog):
    monkeypatch.setattr(distribution.logger, "handlers", [caplog.handler])
    monkeypatch.setattr(distribution.logger, "propagate", False)
    caplog.set_level(logging.INFO, distribution.logger.name)
    return caplog


def test_devices_are_logged(captured_log):
    assert DistributionContext().devices == ["CPU:0"]
    assert DistributionContext("mirrored", 2).devices == ["CPU:0", "CPU:1"]
    assert captured_log.messages == ["Training on CPU:0.", "Training on CPU:0, CPU:1."]


@pytest.mark.parametrize(
    ("device_file", "visible_devices", "expects_warning"),
    [("nvidia0", "0", True), ("nvidia0", "-1", False), ("nvidiactl", "0", False)],
)
def test_unusable_gpu_logs_warning(
    captured_log, monkeypatch, tmp_path, device_file, visible_devices, expects_warning
):
    (tmp_path / device_file).touch()
    monkeypatch.setattr(distribution, "_DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    DistributionContext()
    assert ("GPU that TensorFlow cannot use" in captured_log.text) == expects_warning


@pytest.mark.parametrize(("gpus", "expected_collectives"), [([], "AUTO"), (["GPU:0"], "NCCL")])
def test_workers_with_gpus_use_nccl(monkeypatch, gpus, expected_collectives):
    strategy_class = Mock(return_value=Mock(extended=Mock(worker_devices=[])))
    monkeypatch.setenv("TF_CONFIG", format_tf_config("worker", worker=TWO_ADDRESSES))
    monkeypatch.setattr(distribution, "wait_for_workers", Mock())
    monkeypatch.setattr(distribution, "signal", Mock())
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: gpus)
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", strategy_class)
    DistributionContext("multi_worker")
    resolver, options = strategy_class.call_args.args
    assert options.implementation.name == expected_collectives
    assert resolver.num_accelerators() == {"GPU": len(gpus)}


@pytest.mark.parametrize(
    "tf_config",
    [
        None,
        "{}",
        format_tf_config("worker", worker=ONE_ADDRESS),
        format_tf_config("chief", chief=ONE_ADDRESS, evaluator=ONE_ADDRESS),
    ],
)
def test_job_with_one_worker_is_accepted(monkeypatch, tf_config):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    if tf_config:
        monkeypatch.setenv("TF_CONFIG", tf_config)
    context = DistributionContext("multi_worker")
    assert (context.worker_count, context.is_chief, context.devices) == (1, True, ["CPU:0"])
    assert context.gather("a") == ["a"]


@pytest.mark.parametrize("extra_roles", [{}, {"evaluator": ONE_ADDRESS}])
def test_evaluator_exits_with_status_zero(captured_log, monkeypatch, extra_roles):
    tf_config = format_tf_config("evaluator", worker=TWO_ADDRESSES, **extra_roles)
    monkeypatch.setenv("TF_CONFIG", tf_config)
    with pytest.raises(SystemExit) as exit_info:
        DistributionContext("multi_worker")
    assert exit_info.value.code == 0
    assert "evaluator task has nothing to do" in captured_log.text


@pytest.mark.parametrize(
    "tf_config",
    [
        "",
        "{",
        "[]",
        format_tf_config("worker", 2, worker=TWO_ADDRESSES),
        format_tf_config("chief", worker=TWO_ADDRESSES),
        format_tf_config("worker", worker=TWO_ADDRESSES, ps=ONE_ADDRESS),
        format_tf_config("worker", worker=["no-port", "no-port"]),
    ],
)
def test_invalid_tf_config_is_rejected(monkeypatch, tf_config):
    monkeypatch.setenv("TF_CONFIG", tf_config)
    with pytest.raises(InputError, match="needs a valid TF_CONFIG"):
        DistributionContext("multi_worker")


def test_workers_connect_without_their_evaluator():
    roles = ("evaluator", "worker", "chief")
    cluster = {role: [address] for role, address in zip(roles, find_free_addresses(3), strict=True)}
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER_SCRIPT, role],
            env=os.environ | {"TF_CONFIG": format_tf_config(role, **cluster)},
            stdout=subprocess.PIPE,
        )
        for role in ("chief", "worker")
    ]
    try:
        outputs = [json.loads(worker.communicate(timeout=180)[0]) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert outputs == [[2, is_chief, ["CPU:0"], ["chief", "worker"]] for is_chief in (True, False)]
