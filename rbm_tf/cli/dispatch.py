"""The entry point `rbm-tf COMMAND`, which equals `python -m rbm_tf.COMMAND`."""

import sys
from importlib import import_module

from rbm_tf.terminal import ignore_broken_pipe

COMMANDS = ("train", "evaluate", "recommend", "predict", "export", "serve", "query")
USAGE = f"usage: rbm-tf {{{','.join(COMMANDS)}}} [flags]\nEvery command has its own --help."


@ignore_broken_pipe()
def main() -> None:
    """Runs the command that `sys.argv` names."""
    name, *arguments = sys.argv[1:] or [""]
    if name in ("-h", "--help"):
        print(USAGE)
    elif name == "--version":
        from importlib.metadata import version  # slow to import, and no command needs it

        print(version("rbm-tf"))
    elif name in COMMANDS:
        module = import_module(f"rbm_tf.{name}")
        module.command.run(module.main, arguments)
    else:
        sys.exit(f"error: unknown command {name!r}.\n{USAGE}" if name else USAGE)
