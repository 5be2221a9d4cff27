"""Times the exported `recommend` against a minimal graph with the choice RBM's dimensions.

The baseline does only id lookup, gather, sum, sigmoid, one matmul, top-k and id gather. The two
alternate in graph-mode sessions, on a history of 100 items with k = 10. The data is synthetic.
"""

import logging
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from absl.flags import DEFINE_integer, DEFINE_multi_integer, FlagValues

from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.client.padding import pad_histories, to_k_tensor
from rbm_tf.data.sample import generate

command = Command("bench_graph", __doc__)
command.define_flag(DEFINE_multi_integer, "items", [3_700, 100_000], "Catalog sizes.")
command.define_flag(DEFINE_integer, "ratings", 1_000_000, "The minimum number of training ratings.")


def save_baseline_graph(ids: np.ndarray, weights: np.ndarray, path: Path) -> None:
    """Saves an RBM forward pass over `ids` with `weights` `[items, hidden]` to `path`."""
    import tensorflow as tf

    from rbm_tf.saved_model.request_parsing import Vocabulary

    root = tf.Module()
    root.vocabulary = Vocabulary(ids)
    root.ids, root.weights = tf.Variable(ids), tf.Variable(weights)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.string, "items")], autograph=False)
    def recommend(items: tf.Tensor) -> dict[str, tf.Tensor]:
        table = root.weights.read_value()
        hidden = tf.sigmoid(tf.reduce_sum(tf.gather(table, root.vocabulary.table.lookup(items)), 1))
        top_indices = tf.math.top_k(tf.matmul(hidden, table, transpose_b=True), 10).indices
        return {"items": tf.gather(root.ids, top_indices)}

    tf.saved_model.save(root, str(path), {"recommend": recommend})


def measure_latencies_ms(calls: list[tuple[Path, dict[str, np.ndarray]]]) -> np.ndarray:
    """Returns the median latencies of `calls`, which are (SavedModel path, inputs) pairs."""
    from rbm_tf.server.loader import GraphModel

    models = [(GraphModel(path), inputs) for path, inputs in calls]
    seconds = np.zeros((1_000, len(calls)))
    for row in seconds:
        for column, (model, inputs) in enumerate(models):
            start_time = time.perf_counter()
            model.run("recommend", inputs)
            row[column] = time.perf_counter() - start_time
    return 1e3 * np.median(seconds, axis=0)


def main(flags: FlagValues) -> None:
    """Prints a Markdown table of latencies for the catalog sizes in `flags`."""
    import_tensorflow_quietly()
    from rbm_tf import Recommender
    from rbm_tf.models.choice_rbm import ChoiceRBM

    logging.getLogger("rbm_tf").setLevel(logging.WARNING)

    print("| Timestamps | Items | `recommend` (ms) | Minimal graph (ms) | Ratio |")
    print("|---|---:|---:|---:|---:|")
    for timed, item_count in product((False, True), flags.items):  # timestamps add recency weights
        data = generate(6_000, item_count, max(flags.ratings, 15 * item_count), timed=timed)
        recommender, ids = Recommender.fit(data, epochs=1), data.interactions.items.ids
        inputs = pad_histories([dict.fromkeys(ids[:: len(ids) // 100][:100], 4)])
        with tempfile.TemporaryDirectory() as directory:
            baseline_path = Path(directory, "baseline")
            choice_rbm = recommender.model.base_models[ChoiceRBM.name]
            save_baseline_graph(ids, np.asarray(choice_rbm.get_item_embeddings()), baseline_path)
            export_ms, baseline_ms = measure_latencies_ms(
                [
                    (recommender.export(directory), inputs | {"k": to_k_tensor(10)}),
                    (baseline_path, {"items": inputs["items"]}),
                ]
            )
        cells = f"{export_ms:.2f} | {baseline_ms:.2f} | {export_ms / baseline_ms:.2f}"
        print(f"| {'Yes' if timed else 'No'} | {len(ids):,} | {cells} |", flush=True)


if __name__ == "__main__":
    command.run(main)
