"""Safe output to terminals and pipes."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    """Returns `text` with backslash escapes for the characters that a terminal would interpret."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


@contextmanager
def ignore_broken_pipe() -> Iterator[None]:
    """Leaves the block silently if the reader of stdout, such as `head`, has exited."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # Python flushes stdout again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
