"""A command with its own absl flags, a fast `--help` and single-line errors."""

import gc
import logging
import os
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from absl import flags

from rbm_tf.errors import RbmError, RefusedError
from rbm_tf.terminal import escape_control_characters, ignore_broken_pipe


class Command:
    """The command `name` with the help text `description`. Its flags are not absl's global ones."""

    def __init__(self, name: str, description: str | None) -> None:
        self.name, self.description = name, description
        self.flags = flags.FlagValues()
        self.flags.set_gnu_getopt()

    def define_flag(self, define: Callable[..., object], *args: object, **kwargs: object) -> None:
        """Adds a flag by calling `define`, an absl `DEFINE_*` function, on `args` and `kwargs`."""
        define(*args, flag_values=self.flags, **kwargs)

    def format_help(self) -> str:
        """Returns the output of `--help`."""
        lines = [f"usage: rbm-tf {self.name} [flags]", "", self.description or "", ""]
        for flag in dict.fromkeys(self.flags[name] for name in self.flags):
            default = f" (default: {flag.default})" if flag.default not in (None, False) else ""
            lines.append(f"  --{flag.name}{default}")
            lines.append(textwrap.indent(textwrap.fill(flag.help, 90), " " * 6))
        return "\n".join(lines)

    def run(
        self, main: Callable[[flags.FlagValues], None], arguments: Sequence[str] | None = None
    ) -> None:
        """Parses `arguments`, by default `sys.argv`, and calls `main` with the flags."""
        arguments = sys.argv[1:] if arguments is None else arguments
        try:
            with ignore_broken_pipe():
                if {"-h", "--help"} & set(arguments):
                    print(self.format_help())
                    return
                _configure_logging()
                self.flags.unparse_flags()
                if extra := self.flags([self.name, *arguments])[1:]:
                    raise flags.Error(f"unexpected argument {extra[0]!r}: a value follows its flag")
                main(self.flags)
        except flags.Error as error:
            sys.exit(f"{_format_error(error)} (see rbm-tf {self.name} --help)")
        except RefusedError as error:
            print(_format_error(error), file=sys.stderr)
            sys.exit(error.exit_code)
        except (RbmError, OSError) as error:
            sys.exit(_format_error(error))
        except KeyboardInterrupt as interrupt:
            print("Interrupted.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
            sys.exit(130)


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` per record, because the progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(escape_control_characters(record.getMessage()), file=sys.stderr)


def _configure_logging() -> None:
    logger = logging.getLogger("rbm_tf")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)


def _format_error(error: Exception) -> str:
    return "error: " + escape_control_characters(" ".join(str(error).splitlines()))


def import_tensorflow_quietly(gpu: bool = False) -> None:
    """Imports TensorFlow without the messages that it writes before its log level applies.

    Unless `gpu` is set, GPUs are hidden from this process and its children.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if not gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    saved_stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as devnull, _pause_garbage_collection():
            os.dup2(devnull.fileno(), 2)
            import tensorflow as tf

            if gpu:  # initializes CUDA, so that a later call cannot hide the GPUs
                tf.config.list_physical_devices("GPU")
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)
    tf.get_logger().setLevel("ERROR")


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """TensorFlow's objects live until exit, and traversing them takes a third of its import."""
    if "tensorflow" in sys.modules:
        yield
        return
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
