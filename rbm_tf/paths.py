"""Validates user-supplied paths before any work starts."""

import os
import re
from pathlib import Path

from rbm_tf.errors import InputError

# One slash, since a Path collapses "gs://" to "gs:/". Two letters, since "C:/" is a drive.
_URL_PATTERN = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)


def to_local_path(value: str | os.PathLike[str], flag: str) -> Path:
    """Returns the `value` of `flag` with ~ expanded. Rejects a URL, which would create ./gs:."""
    text = os.fspath(value)
    if not text:
        raise InputError(f"{flag} is empty. Name a file or a directory.")
    if _URL_PATTERN.match(text):
        raise InputError(
            f"{flag} {text} is a URL, and rbm-tf uses only local paths. "
            "Give a local path and copy the files yourself, or mount the bucket."
        )
    return expand_user(text)


def expand_user(path: str | os.PathLike[str]) -> Path:
    """Returns `path` with ~ expanded."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's raises on an unknown user
