"""Keeps a command's output from replacing one of its inputs."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rbm_tf.errors import InputError
from rbm_tf.paths import expand_user
from rbm_tf.readers.files import find_ratings, find_titles


def refuse_overwrite(
    output: str | os.PathLike[str], inputs: Iterable[object], flag: str = "--output"
) -> None:
    """Raises `InputError` naming `flag` if a path among `inputs` leads to the file `output`."""
    target = expand_user(output)
    if not target.exists():
        return
    for source in inputs:
        if isinstance(source, str | os.PathLike) and any(map(target.samefile, _find_files(source))):
            raise InputError(
                f"{flag} {output} would overwrite the input {source}. Give another {flag}."
            )


def _find_files(source: str | os.PathLike[str]) -> list[Path]:
    """Returns `source` and the files read through it: shards, directory contents and titles."""
    paths: list[object] = [expand_user(source)]
    with suppress(InputError, OSError):  # the reader reports these errors itself
        rating_files, title_file = find_ratings(source)
        paths += [*rating_files, title_file]
    with suppress(InputError, OSError):
        paths += find_titles(source)
    return [path for path in paths if isinstance(path, Path) and path.exists()]
