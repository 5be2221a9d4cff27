import zipfile

import numpy as np
import pytest

from rbm_tf.archive import read_archive, read_group, write_archive
from rbm_tf.errors import InputError

HEADER = {"format": 1}
ARRAYS = {
    # Larger than zipfile's read-ahead buffer, or every read would verify the checksum.
    "part/weights": np.arange(1_197, dtype=np.float32).reshape(399, 3),
    "empty": np.zeros((0, 2)),
    "time": np.int64([7, 8]),
}


@pytest.fixture
def path(tmp_path):
    write_archive(tmp_path / "a.npz", HEADER, ARRAYS.items())
    return tmp_path / "a.npz"


def describe_arrays(arrays):
    return [
        None if array is None else (array.dtype, array.shape, array.tobytes())
        for array in map(arrays.get, ARRAYS)
    ]


def is_rejected(path):
    """Returns whether `path` is reported as corrupt. If it is not, its values must be intact."""
    try:
        with read_archive(path, "Train again.") as (header, arrays):
            contents = header, describe_arrays(arrays)
    except InputError as error:
        assert str(error).startswith(f"{path} is damaged (")
        assert str(error).endswith("). Train again.")
        return True
    assert contents == (HEADER, describe_arrays(ARRAYS))
    return False


def test_archive_round_trips_and_is_readable_by_numpy(path):
    assert not is_rejected(path)
    with np.load(path) as arrays:
        assert describe_arrays(arrays) == describe_arrays(ARRAYS)
    with read_archive(path, "") as (_, arrays):
        assert list(arrays) == list(ARRAYS)
        assert "time" in arrays
        assert arrays.get("absent") is None
        assert arrays["time"].flags.writeable


def test_flipped_bit_is_rejected_or_leaves_values_intact(path):
    content, weights = path.read_bytes(), ARRAYS["part/weights"].tobytes()
    weight_offsets = range(content.index(weights), content.index(weights) + len(weights))
    with path.open("r+b", buffering=0) as file:
        for offset, byte in enumerate(content):
            for bit in [offset % 8] if offset in weight_offsets else range(8):
                file.seek(offset)
                file.write(bytes([byte ^ 1 << bit]))
                assert is_rejected(path) or offset not in weight_offsets
            file.seek(offset)
            file.write(bytes([byte]))


def test_file_truncated_at_any_size_is_rejected(path):
    with path.open("r+b") as file:
        for size in reversed(range(path.stat().st_size)):
            file.truncate(size)
            assert is_rejected(path)


def test_memory_error_is_not_reported_as_corruption(path, monkeypatch):
    monkeypatch.setattr(np.lib.format, "read_array", lambda *_, **__: np.empty(2**60, np.uint8))
    with pytest.raises(MemoryError):
        is_rejected(path)


@pytest.mark.parametrize("error", [KeyError("bug"), ValueError("bug"), zipfile.BadZipFile("bug")])
def test_caller_exceptions_propagate_unchanged(path, error):
    with pytest.raises(type(error)) as raised, read_archive(path, "Train again."):
        raise error
    assert raised.value is error


@pytest.mark.parametrize(
    ("read_entry", "name"),
    [
        (lambda header, arrays: header["absent"], "absent"),
        (lambda header, arrays: header["nested"]["absent"], "absent"),
        (lambda header, arrays: (header | {"migrated": True})["absent"], "absent"),
        (lambda header, arrays: arrays["absent"], "absent"),
        (lambda header, arrays: read_group(arrays, "part")["absent"], "part/absent"),
    ],
)
def test_missing_entry_is_named_in_input_error(path, read_entry, name):
    write_archive(path, {"nested": {}}, ARRAYS.items())
    with pytest.raises(InputError) as raised, read_archive(path, "Train again.") as contents:
        read_entry(*contents)
    assert str(raised.value) == f"{path} is incomplete (it has no entry '{name}'). Train again."


def test_non_object_header_is_corruption(path):
    write_archive(path, [], ARRAYS.items())
    assert is_rejected(path)
