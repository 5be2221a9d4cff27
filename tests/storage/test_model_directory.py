"""Checkpoints, locking, and invalid contents of the model directory."""

import errno
import os
from functools import reduce
from operator import getitem
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

from rbm_tf import InputError, Recommender
from rbm_tf.errors import RbmError
from rbm_tf.rbm import checkpoint
from rbm_tf.storage.model_directory import (
    CHECKPOINT_FILE,
    LOG_FILE,
    MODEL_FILE,
    load_model,
    lock_directory,
    save_model,
)
from rbm_tf.storage.schema import FORMAT_VERSION, VERSION_KEY
from tests.storage.archives import edit_header
from tests.training.previous_models import read_files
from tests.training.shop_logs import to_frame


class InterruptCallback(keras.callbacks.Callback):
    def __init__(self, last_epoch):
        super().__init__()
        self.last_epoch = last_epoch

    def on_epoch_end(self, epoch, logs=None):
        if epoch + 1 == self.last_epoch:
            raise KeyboardInterrupt


@pytest.fixture
def saved_dir(tmp_path):
    """Holds a small model in the current format."""
    save_model(load_model(Path(__file__).parent / "format_2" / "binary"), tmp_path)
    return tmp_path


def run_interrupted_fit(data, last_epoch, **settings):
    with pytest.raises(KeyboardInterrupt):
        Recommender.fit(data, callbacks=[InterruptCallback(last_epoch)], **settings)


def get_weights(recommender):
    return {
        (name, key): weights.numpy()
        for name, base_model in recommender.model.base_models.items()
        for key, weights in base_model.weights.items()
    }


def assert_equal_weights(actual, expected):
    actual_weights, expected_weights = get_weights(actual), get_weights(expected)
    assert actual_weights.keys() == expected_weights.keys()
    for key, weights in expected_weights.items():
        assert np.array_equal(actual_weights[key], weights), key


def test_resumed_run_equals_an_uninterrupted_run(small_dataset, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(checkpoint, "MIN_WRITE_INTERVAL_RATIO", 0)
    settings = {"preset": "softmax", "epochs": 6, "persistent": True}
    run_interrupted_fit(small_dataset, 2, model_dir=tmp_path, **settings)  # before the refit
    run_interrupted_fit(small_dataset, 5, model_dir=tmp_path, **settings)  # during the refit
    with caplog.at_level("INFO"):
        resumed = Recommender.fit(small_dataset, model_dir=tmp_path, **settings)
    assert "Resuming after epoch 5" in caplog.text
    assert_equal_weights(resumed, Recommender.fit(small_dataset, **settings))
    assert pd.read_csv(tmp_path / LOG_FILE).epoch.tolist() == [1, 2, 3, 4, 5, 6]
    assert not (tmp_path / CHECKPOINT_FILE).exists()


def test_checkpoint_of_other_data_is_ignored_with_a_warning(small_dataset, tmp_path, caplog):
    settings = {"preset": "fast", "epochs": 2}
    run_interrupted_fit(small_dataset, 1, model_dir=tmp_path, **settings)
    rows = to_frame(small_dataset.interactions)
    rows.loc[0, "rating"] = 1 + rows.rating[0] % 5
    restarted = Recommender.fit(rows, model_dir=tmp_path, **settings)
    assert "other data or settings" in caplog.text
    assert_equal_weights(restarted, Recommender.fit(rows, **settings))


def test_unrelated_directory_is_not_modified(small_dataset, tmp_path):
    np.savez(tmp_path / MODEL_FILE, unrelated=[1])
    with pytest.raises(InputError, match="no rbm-tf model directory"):
        Recommender.fit(small_dataset, model_dir=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [MODEL_FILE]


def test_locked_directory_rejects_a_second_run(small_dataset, tmp_path):
    with lock_directory(tmp_path), pytest.raises(InputError, match="another run"):
        Recommender.fit(small_dataset, model_dir=tmp_path)


def test_full_disk_preserves_the_previous_model(recommender, tmp_path, monkeypatch):
    def raise_disk_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    recommender.save(tmp_path)
    expected_files = read_files(tmp_path)
    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(RbmError, match="No space left"):
        recommender.save(tmp_path)
    assert read_files(tmp_path) == expected_files


@pytest.mark.parametrize("corruption", ["truncated", "flipped bit", "empty"])
def test_corrupt_model_file_raises_input_error(model_dir, tmp_path, corruption):
    content = bytearray((model_dir / MODEL_FILE).read_bytes())
    content[len(content) // 2] ^= 1
    variants = {"truncated": content[:-100], "flipped bit": content, "empty": b""}
    (tmp_path / MODEL_FILE).write_bytes(variants[corruption])
    with pytest.raises(InputError, match="is damaged"):
        Recommender.load(tmp_path)


def test_newer_format_requires_an_upgrade(saved_dir):
    with edit_header(saved_dir) as header:
        header[VERSION_KEY] = FORMAT_VERSION + 1
    with pytest.raises(InputError, match="Upgrade"):
        Recommender.load(saved_dir)


@pytest.mark.parametrize(
    "key_path",
    [
        VERSION_KEY,
        "user_ids",
        "training_state",
        "training_state.horizon",
        "stack.offset",
        "scale.liked",
        "configs.choice_rbm",
        "configs.choice_rbm.kind",
    ],
)
def test_missing_header_key_is_named_in_input_error(saved_dir, key_path):
    *parent_keys, key = key_path.split(".")
    with edit_header(saved_dir) as header:
        del reduce(getitem, parent_keys, header)[key]
    with pytest.raises(InputError, match=rf"is (invalid|incomplete) \(.*{key}.*Restore a copy"):
        Recommender.load(saved_dir)


@pytest.mark.parametrize(
    ("key_path", "value"),
    [
        (VERSION_KEY, "three"),
        ("user_ids", 7),
        ("training_state.horizon", "long"),
        ("stack.offset", "zero"),
        ("stack.offset", {"knots": 1}),
        ("stack.offset", None),
        ("scale.liked", None),
        ("configs.choice_rbm.hidden_units", "many"),
    ],
)
def test_header_value_of_a_wrong_type_is_named_in_input_error(saved_dir, key_path, value):
    *parent_keys, key = key_path.split(".")
    with edit_header(saved_dir) as header:
        reduce(getitem, parent_keys, header)[key] = value
    with pytest.raises(InputError, match=rf"is invalid \(.*{key}.*Restore a copy"):
        Recommender.load(saved_dir)


def test_stored_setting_of_a_wrong_type_is_named_in_input_error(saved_dir):
    with edit_header(saved_dir) as header:
        header["settings"]["seed"] = "zero"
    with pytest.raises(InputError, match="--seed is 'zero'"):
        Recommender.load(saved_dir)
