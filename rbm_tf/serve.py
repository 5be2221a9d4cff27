"""Serves the newest exported version over TF Serving's REST and gRPC protocols.

It replaces TF Serving on machines without Docker, and loads new versions as they appear. Like
TF Serving, it has no authentication.
"""

import ctypes
import os

from absl.flags import DEFINE_float, DEFINE_integer, DEFINE_string, FlagValues

from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.paths import to_local_path
from rbm_tf.server.versions import require_versions

_PORT_BOUNDS = {"lower_bound": 0, "upper_bound": 65535}
_M_ARENA_MAX = -8  # from glibc's malloc.h

command = Command("serve", __doc__)
command.define_flag(DEFINE_string, "model_base_path", "artifacts/export", "The export directory.")
command.define_flag(DEFINE_string, "model_name", "rbm", "The model's name in requests.")
command.define_flag(
    DEFINE_string, "host", "127.0.0.1", "The address to bind. 0.0.0.0 is every interface."
)
command.define_flag(
    DEFINE_integer, "port", 8500, "The gRPC port. 0 is any free port.", **_PORT_BOUNDS
)
command.define_flag(
    DEFINE_integer, "rest_api_port", 8501, "The REST port. 0 is any free port.", **_PORT_BOUNDS
)
command.define_flag(
    DEFINE_float,
    "read_timeout_seconds",
    30,
    "The timeout for request headers, a request body and an idle connection.",
    lower_bound=0.1,
    upper_bound=86_400,
)


def main(flags: FlagValues) -> None:
    """Runs the server with the parsed `flags`."""
    base_path = to_local_path(flags.model_base_path, "--model_base_path")
    require_versions(base_path)  # before the slow imports
    _limit_malloc_arenas()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    import_tensorflow_quietly()
    from rbm_tf.server.repository import Repository
    from rbm_tf.server.run import run_server

    repository = Repository(flags.model_name, base_path)
    run_server(repository, flags.host, flags.port, flags.rest_api_port, flags.read_timeout_seconds)


def _limit_malloc_arenas() -> None:
    """glibc would retain freed weights in per-thread arenas, and grow with every version.

    Call this before the first thread starts.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


if __name__ == "__main__":
    command.run(main)
