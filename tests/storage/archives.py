"""Reads and edits `model.npz` without validating it."""

from contextlib import contextmanager

from rbm_tf.archive import read_archive, write_archive
from rbm_tf.storage.model_directory import MODEL_FILE


def read_header_and_arrays(model_dir):
    with read_archive(model_dir / MODEL_FILE, "") as (header, arrays):
        return header, dict(arrays)


@contextmanager
def edit_header(model_dir):
    """Yields the header in `model_dir`, and writes it back."""
    header, arrays = read_header_and_arrays(model_dir)
    yield header
    write_archive(model_dir / MODEL_FILE, header, arrays.items())
