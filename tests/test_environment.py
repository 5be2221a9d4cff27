"""Tests the environment variables that importing the package and TensorFlow sets."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import rbm_tf
from rbm_tf.cli.command import import_tensorflow_quietly
from rbm_tf.errors import RbmError


def test_import_overrides_the_configured_keras_backend(tmp_path):
    (tmp_path / "keras.json").write_text('{"backend": "jax"}')
    code = (
        "import os, rbm_tf, keras\n"
        "print(keras.backend.backend(), os.environ['TF_FORCE_GPU_ALLOW_GROWTH'])"
    )
    env = os.environ | {"KERAS_BACKEND": "torch", "KERAS_HOME": str(tmp_path)}
    del env["TF_FORCE_GPU_ALLOW_GROWTH"]
    output = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert output.split() == ["tensorflow", "true"]


def test_keras_loaded_with_another_backend_is_an_error(monkeypatch):
    keras = SimpleNamespace(backend=SimpleNamespace(backend=lambda: "jax"))
    monkeypatch.setitem(sys.modules, "keras", keras)
    with pytest.raises(RbmError, match=r"already running on jax.* Import rbm_tf before keras"):
        _ = rbm_tf.Recommender
    assert rbm_tf.Client.__name__ == "Client"


@pytest.mark.parametrize(("keywords", "expected_devices"), [({}, "-1"), ({"gpu": True}, "0,1")])
def test_gpus_are_hidden_unless_requested(monkeypatch, keywords, expected_devices):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    import_tensorflow_quietly(**keywords)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == expected_devices
