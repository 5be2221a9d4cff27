"""Starts the embedded server, sends one query over REST and over gRPC, and stops it."""

from dataclasses import asdict

from absl.flags import DEFINE_string, FlagValues

from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.cli.tables import print_rows
from rbm_tf.client.client import Client
from rbm_tf.server.process import start_server

command = Command("demo", __doc__)
command.define_flag(DEFINE_string, "export_dir", "artifacts/export", "The export directory.")


def main(flags: FlagValues) -> None:
    """Runs the demo with the parsed `flags`."""
    import_tensorflow_quietly()
    with start_server(flags.export_dir) as server:
        with Client(server.addresses["rest"]) as client:
            (top_result,) = client.recommend([], k=1)
            liked = [top_result, *client.similar_items(top_result.item, k=2)]
        print("A new user liked:")
        print_rows("History", [{"item": match.item, "title": match.title} for match in liked])
        history = [(match.item, top_result.predicted_rating or None) for match in liked]
        for protocol, name in {"rest": "REST", "grpc": "gRPC"}.items():
            with Client(server.addresses[protocol], protocol) as client:
                print(f"The response over {name}:")
                results = client.recommend(history, k=5)
                print_rows("Recommendations", [asdict(result) for result in results])


if __name__ == "__main__":
    command.run(main)
