"""Appends daily increments, and compares the last model with a fresh fit on the same rows.

The log's last days are the test period. The first model excludes the days to be appended.
"""

import logging
from typing import TYPE_CHECKING

import numpy as np
from absl.flags import DEFINE_integer, DEFINE_string, FlagValues

from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.cli.reading import define_reading_flags, get_read_options
from rbm_tf.cli.training import define_training_flags, get_training_settings
from rbm_tf.data.dataset import Dataset
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.overlap import reindex_interactions
from rbm_tf.data.sources import load
from rbm_tf.errors import InputError

if TYPE_CHECKING:
    from rbm_tf.recommender import Recommender

DAY_SECONDS = 86_400

command = Command("bench_warm_start", __doc__)
command.define_flag(DEFINE_string, "data", "shop", "Events with timestamps.")
command.define_flag(DEFINE_integer, "nights", 14, "The number of days with events to append.", 1)
command.define_flag(DEFINE_integer, "test_days", 28, "The length of the test period.", 1)
define_training_flags(command)
define_reading_flags(command)


def main(flags: FlagValues) -> None:
    """Prints Markdown tables for the log and the periods in `flags`."""
    dataset = load(flags.data, options=get_read_options(flags))
    rows, state = dataset.ingestion_state.raw_rows or dataset.interactions, dataset.ingestion_state
    if rows.time is None:
        raise InputError(f"{flags.data} has no timestamps.")
    day = rows.time // DAY_SECONDS
    is_test = day > day.max() - flags.test_days
    days = np.unique(day[~is_test])
    if len(days) <= flags.nights:
        raise InputError(f"{flags.data} has only {len(days)} days before the test period.")
    import_tensorflow_quietly()
    logging.getLogger("rbm_tf").setLevel(logging.WARNING)
    from rbm_tf import Recommender
    from rbm_tf.readers.datasets import finalize_dataset

    def select_dataset(mask: np.ndarray) -> Dataset:
        """Returns the rows in `mask` as if read from a separate file, without unused ids."""
        subset = rows.select(mask).drop_unused_ids()
        return Dataset(subset, scale=dataset.scale, ingestion_state=state)

    appended_days, settings = days[-flags.nights :], get_training_settings(flags)
    model = Recommender.fit(finalize_dataset(select_dataset(day < appended_days[0])), **settings)
    fresh = Recommender.fit(finalize_dataset(select_dataset(~is_test)), **settings)
    print("| Increment | Rows | Epochs | Time / fresh fit | nDCG@10 on new rows | Previous |")
    print("|---:" * 6 + "|")
    for number, appended_day in enumerate(appended_days, 1):
        model = Recommender.fit(select_dataset(day == appended_day), warm_start=model, append=True)
        summary, refresh = model.summary, model.summary["refresh"]
        cells = [str(number), str(np.count_nonzero(day == appended_day)), str(summary["epochs"])]
        cells.append(f"{summary['fit_seconds'] / fresh.summary['fit_seconds']:.0%}")
        cells += [
            f"{refresh[key]['ndcg']:.3f}" if refresh[key] else "" for key in ("new", "earlier")
        ]
        print("|", " | ".join(cells), "|", flush=True)

    test = finalize_dataset(select_dataset(is_test)).interactions
    print("\n| Model | Seen items | nDCG@10 | Distinct items listed |\n|---|---|---:|---:|")
    for seen in ("include", "exclude"):
        fresh_ndcg, fresh_coverage = evaluate_ranking(fresh, test, seen)
        print(f"| Fresh | {seen} | {fresh_ndcg:.4f} | {fresh_coverage:,} |")
        ndcg, coverage = evaluate_ranking(model, test, seen)
        ndcg_change, coverage_change = np.divide([ndcg, coverage], [fresh_ndcg, fresh_coverage]) - 1
        cells = [f"{ndcg:.4f} ({ndcg_change:+.1%})", f"{coverage:,} ({coverage_change:+.1%})"]
        print(f"| Warm start | {seen} | {' | '.join(cells)} |")
    print(f"\nThe fresh fit took {fresh.summary['fit_seconds']:.1f} s.")


def evaluate_ranking(recommender: Recommender, test: Interactions, seen: str) -> tuple[float, int]:
    """Returns the nDCG and item coverage of `recommender` on `test`, in the mode `seen`."""
    from rbm_tf.ensemble.batch_scorer import RankingOptions
    from rbm_tf.training.queries import NDCG_CUTOFF, ValidationQueries, compute_ndcg

    rows = recommender.model.interactions
    queries = ValidationQueries(
        rows, reindex_interactions(test, rows.user_ids, rows.items), recommender.model.scale
    )
    likes = queries.get_relevant_items(include_seen=seen == "include")
    users = np.flatnonzero(likes.lengths)
    top_items = recommender.batch_scorer.get_top_items(
        rows, users, NDCG_CUTOFF, RankingOptions(seen)
    )
    item_count = len(np.unique(top_items[top_items >= 0]))
    return float(compute_ndcg(top_items, users, likes).mean()), item_count


if __name__ == "__main__":
    command.run(main)
