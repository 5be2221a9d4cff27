"""Resolves a path, glob, directory or zip archive to the files to read."""

import glob
import os
import re
import zipfile
from itertools import takewhile
from pathlib import Path

from rbm_tf.errors import InputError
from rbm_tf.paths import to_local_path

File = Path | zipfile.Path

_TABLE = r"\.(csv|tsv|dat|txt|parquet|jsonl|ndjson|json)(\.gz)?"
_RATINGS = re.compile(
    rf"u\.data|.+\.inter|(ratings?|interactions|events|user_artists){_TABLE}", re.I
)
_TITLES = re.compile(rf".+\.item|(movies|items|titles|artists|books|products|anime){_TABLE}", re.I)
_MOVIELENS = re.compile(rf"u\.data|u\w\.(base|test)|ratings{_TABLE}", re.I)
_NOT_DATA = re.compile(r"[._]|readme|licen[cs]e", re.I)
_PARTITION = re.compile(r"(\w+)=(.*)")


def find_ratings(source: str | os.PathLike[str]) -> tuple[list[File], File | None]:
    """Returns the ratings files of `source`, and the titles file in the same directory, if any."""
    files, is_directory = _expand_source(source)
    if is_directory:
        titles = [file for file in files if _TITLES.fullmatch(file.name)]
        ratings = [file for file in files if _RATINGS.fullmatch(file.name)]
        others = [file for file in files if file not in titles]
        return _check_shards(source, ratings or others), next(iter(titles), None)
    peers = _list_files(Path(str(files[0])).parent) if _MOVIELENS.fullmatch(files[0].name) else []
    return files, next((file for file in peers if _TITLES.fullmatch(file.name)), None)


def find_titles(source: str | os.PathLike[str]) -> list[File]:
    """Returns the files of the items table at `source`."""
    files, is_directory = _expand_source(source)
    if not is_directory:
        return files
    return _check_shards(source, [file for file in files if _TITLES.fullmatch(file.name)] or files)


def find_shards(source: str | os.PathLike[str]) -> list[File]:
    """Returns the files of the single table at `source`."""
    files, is_directory = _expand_source(source)
    return _check_shards(source, files) if is_directory else files


def parse_partitions(file: File) -> dict[str, str]:
    """Returns the names and values of the `name=value` directories directly above `file`."""
    matches = map(_PARTITION.fullmatch, reversed(Path(str(file)).parts[:-1]))
    return {match[1]: match[2] for match in takewhile(bool, matches) if match}


def _expand_source(source: str | os.PathLike[str]) -> tuple[list[File], bool]:
    path = to_local_path(source, "the input")
    if path.is_dir():
        return _list_files(path), True
    if not path.exists():
        shards = sorted(glob.glob(str(path), recursive=True), key=_to_sort_key)  # noqa: PTH207
        if files := [Path(shard) for shard in shards if Path(shard).is_file()]:
            return [*files], False
        raise InputError(f"{source}: no such file or directory. Check the path.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{source}: a spreadsheet cannot be read. Save it as CSV.")
    if path.suffix.lower() != ".zip":
        return [path], False
    try:
        return _list_files(zipfile.Path(path)), True
    except zipfile.BadZipFile:
        raise InputError(f"{source}: not a valid zip archive. Download it again.") from None


def _list_files(directory: File) -> list[File]:
    """Lists `directory` and its partitions. Descends into a sole subdirectory, as archives have."""
    entries = [entry for entry in directory.iterdir() if not _NOT_DATA.match(entry.name)]
    if len(entries) == 1 and entries[0].is_dir():
        return _list_files(entries[0])
    files = [entry for entry in entries if entry.is_file()]
    for entry in entries:
        if entry.is_dir() and _PARTITION.fullmatch(entry.name):
            files += _list_files(entry)
    return sorted(files, key=_to_sort_key)


def _check_shards(source: object, files: list[File]) -> list[File]:
    """Returns `files`, or raises if they are not named like shards of one table."""
    patterns = {re.sub(r"^part-.*|[\da-f]{32}|\d+", "", file.name) for file in files}
    if len(patterns) != 1:
        file_names = ", ".join(file.name for file in files[:6]) or "no files"
        raise InputError(
            f"{source}: cannot tell which file to read (found {file_names}). Name a file or a glob."
        )
    return files


def _to_sort_key(path: object) -> str:
    """Sorts shard 2 before shard 10, because the later of two ratings takes precedence."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
