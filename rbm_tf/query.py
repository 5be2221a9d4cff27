"""Queries a running server, TF Serving or `rbm-tf serve`, for recommendations.

Prints a table on a terminal, and JSON Lines when piped.
"""

import logging

from absl.flags import DEFINE_enum, DEFINE_float, DEFINE_integer, DEFINE_string, FlagValues

from rbm_tf.cli import query_flags
from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.cli.tables import print_rows
from rbm_tf.client.client import DEFAULT_PORTS, Client

logger = logging.getLogger("rbm_tf")
command = Command("query", __doc__)
command.define_flag(DEFINE_enum, "protocol", "rest", list(DEFAULT_PORTS), "The server's API.")
command.define_flag(
    DEFINE_string, "address", None, "HOST:PORT. By default 127.0.0.1:8501, or :8500 for gRPC."
)
command.define_flag(DEFINE_string, "model_name", "rbm", "The model's name on the server.")
command.define_flag(DEFINE_integer, "model_version", None, "Query this version, not the newest.")
command.define_flag(DEFINE_string, "label", None, "Query this version label (TF Serving only).")
command.define_flag(DEFINE_float, "timeout", 10.0, "Seconds to wait for the response.")
query_flags.define_query_flags(command)


def main(flags: FlagValues) -> None:
    """Sends the query in `flags`, and prints the response."""
    query_flags.validate_query_flags(flags)
    if flags.protocol == "grpc":
        import_tensorflow_quietly()
    with Client(
        flags.address,
        flags.protocol,
        model_name=flags.model_name,
        version=flags.model_version,
        label=flags.label,
        timeout=flags.timeout,
    ) as client:
        rows = query_flags.run_query(client, flags)
        # A server does not expose its ids, so a typo can only be inferred from the response.
        if not rows:
            logger.warning("Warning: no results. Check the ids and genres in the query.")
        elif (
            flags.history
            and not flags.similar_to
            and rows == query_flags.run_query(client, flags, [])
        ):
            logger.warning("Warning: the response is the same without --history. Check its ids.")
    print_rows(query_flags.get_result_title(flags), rows)


if __name__ == "__main__":
    command.run(main)
