"""Atomic file writes, and a zip archive of one JSON header and named arrays."""

import json
import os
import textwrap
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Never

import numpy as np

from rbm_tf.errors import InputError, RbmError

type Header = dict[str, Any]  # JSON, before a schema validates it

_HEADER, _ARRAY_SUFFIX = "header.json", ".npy"
_CHUNK_BYTES = 2**20
_MAX_CAUSE_LENGTH = 100  # characters, since a parser may quote pages of the file
# A zip's last record counts its members, in two bytes this far from the end.
_COUNT_OFFSET, _MAX_COUNT = -12, 0xFFFF


class StoredEntries(dict[str, Any]):
    """Entries read from an archive. `read_archive` reports a missing key as the file's error."""

    prefix = ""  # of the keys' names in the archive

    def __missing__(self, key: str) -> Never:
        raise _MissingEntryError(f"{self.prefix}{key}")

    def __or__(self, other: Any) -> Any:
        return StoredEntries({**self, **other})


class _MissingEntryError(KeyError):
    """The archive has no array or header key of this name."""


class _CorruptionError(Exception):
    """The archive's bytes cannot be parsed, or fail their checksum."""


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Opens a temporary file that replaces `path` once it is complete. Allows one writer."""
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise RbmError(
            f"could not write {path}: {error.strerror}. The previous file is untouched."
        ) from None
    finally:
        temporary_path.unlink(missing_ok=True)


def write_archive(path: Path, header: Header, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """Writes `header` and `arrays` to `path`, with one array in memory at a time."""
    with open_atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
        for name, array in arrays:
            with archive.open(name + _ARRAY_SUFFIX, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@contextmanager
def read_archive(path: Path, remedy: str) -> Iterator[tuple[Header, Mapping[str, np.ndarray]]]:
    """Yields the header and the arrays of `path`. An array is read and verified on access.

    Corruption or a missing entry raises an `InputError` that ends with `remedy`. Any other
    exception of the caller propagates unchanged.
    """
    try:
        with path.open("rb") as file:
            with _report_corruption():
                archive = zipfile.ZipFile(file)
                _check_directory(archive, file)
                header = json.loads(archive.read(_HEADER), object_hook=StoredEntries)
                if not isinstance(header, dict):
                    raise ValueError(f"{_HEADER} is not a JSON object")
            yield header, _Arrays(archive)
    except _MissingEntryError as error:
        raise InputError(f"{path} is incomplete (it has no entry {error}). {remedy}") from None
    except _CorruptionError as error:
        raise InputError(f"{path} is damaged ({error}). {remedy}") from None


def read_group(arrays: Mapping[str, np.ndarray], group_name: str) -> StoredEntries:
    """Reads the arrays named `group_name/KEY`, by KEY."""
    prefix = f"{group_name}/"
    entries = StoredEntries(
        (name.removeprefix(prefix), arrays[name]) for name in arrays if name.startswith(prefix)
    )
    entries.prefix = prefix
    return entries


class _Arrays(Mapping[str, np.ndarray]):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._members = {
            name.removesuffix(_ARRAY_SUFFIX): name for name in archive.namelist() if name != _HEADER
        }

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._members:
            raise _MissingEntryError(name)
        with _report_corruption(), self._archive.open(self._members[name]) as file:
            try:
                return np.lib.format.read_array(file, allow_pickle=False)
            finally:
                # The checksum is compared at the last byte, which a damaged shape stops short of.
                while file.read(_CHUNK_BYTES):
                    pass

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def _check_directory(archive: zipfile.ZipFile, file: BinaryIO) -> None:
    """The directory has no checksum, and a member lost from it could pass for an optional one."""
    members = archive.infolist()
    file.seek(_COUNT_OFFSET, os.SEEK_END)
    if int.from_bytes(file.read(2), "little") != min(len(members), _MAX_COUNT):
        raise zipfile.BadZipFile("its directory is incomplete")
    for member in members:
        archive.open(member).close()  # compares the name with the member's own copy


@contextmanager
def _report_corruption() -> Iterator[None]:
    """Parsers of damaged bytes raise errors of every kind. A `MemoryError` is not corruption."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise _CorruptionError(
            textwrap.shorten(str(error) or "truncated", _MAX_CAUSE_LENGTH)
        ) from error
