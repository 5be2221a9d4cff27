"""Recommends for a history, a known user or a batch of users, from a model directory.

Prints tables on a terminal, and JSON Lines when piped.
"""

import sys
from math import isnan

import numpy as np
from absl.flags import DEFINE_bool, DEFINE_string, FlagValues

from rbm_tf.cli import query_flags
from rbm_tf.cli.command import Command
from rbm_tf.cli.models import define_model_dir, load_recommender, validate_output_path, write_output
from rbm_tf.cli.reading import define_reading_flags, get_read_options
from rbm_tf.cli.tables import print_rows
from rbm_tf.cli.warnings import warn_about_ignored_values
from rbm_tf.client.padding import Event, has_times
from rbm_tf.data.catalog import Catalog
from rbm_tf.errors import InputError
from rbm_tf.limits import MAX_HISTORY_LENGTH

MAX_PRINTED_EVENTS = 15
DEFAULT_BATCH_OUTPUT = "artifacts/recommendations.csv"

command = Command("recommend", __doc__)
define_model_dir(command)
query_flags.define_query_flags(command)
command.define_flag(DEFINE_bool, "all_users", False, "Recommend for every training user.")
command.define_flag(DEFINE_string, "users", None, "Recommend for this file's users, one per line.")
command.define_flag(
    DEFINE_string,
    "histories",
    None,
    "Recommend for the users of this table, from its rows alone. It is read like training data.",
)
command.define_flag(
    DEFINE_string,
    "output",
    None,
    f"Write to this .csv or .parquet file. The default for a batch is {DEFAULT_BATCH_OUTPUT}.",
)
define_reading_flags(command)


def main(flags: FlagValues) -> None:
    """Prints or writes the results of the query in `flags`."""
    query_flags.validate_query_flags(flags)
    history = query_flags.parse_history(flags.history or "")
    keywords, options = query_flags.get_query_keywords(flags), get_read_options(flags)
    is_batch = flags.all_users or flags.users is not None or flags.histories is not None
    output = DEFAULT_BATCH_OUTPUT if is_batch and flags.output is None else flags.output
    path = None
    if output is not None:
        path = validate_output_path(output, flags, "users", "histories", "allow_file", "deny_file")
    recommender = load_recommender(flags)
    warn_about_ignored_values(flags, history, recommender.model)
    if is_batch:
        assert path is not None
        chunks = recommender.recommend_all(
            flags.k, users=flags.users, histories=flags.histories, read_options=options, **keywords
        )
        write_output(path, chunks)
        return
    if flags.user is not None:
        history = recommender.history(flags.user, times=True)[-MAX_HISTORY_LENGTH:]
        if not history:
            raise InputError(f"the training data has no user {flags.user!r}. Pass --history.")
    rows = query_flags.run_query(recommender, flags, history)
    if path is not None:
        names = dict.fromkeys(["item", *(rows[0] if rows else ("rank", "score"))])
        columns = {name: np.array([row[name] for row in rows]) for name in names}
        write_output(path, [{"user": np.full(len(rows), flags.user or "")} | columns])
        return
    catalog = recommender.model.interactions.items
    if history and sys.stdout.isatty():
        _print_history(history, catalog)
    _print_items(query_flags.get_result_title(flags), rows, catalog)


def _print_history(history: list[Event], catalog: Catalog) -> None:
    events = history[-MAX_PRINTED_EVENTS:]
    rows: list[query_flags.ResultRow] = []
    for item, value, time in events:
        rows.append({"item": item, "value": "" if isnan(value) else f"{value:g}"})
        if has_times(events):
            rows[-1]["time"] = "" if isnan(time) else str(np.datetime64(int(time), "s"))
    suffix = f", the last {len(events)} of {len(history):,}" if len(events) < len(history) else ""
    _print_items(f"History{suffix}", rows, catalog)


def _print_items(title: str, rows: list[query_flags.ResultRow], catalog: Catalog) -> None:
    """Prints `rows` with the items' titles and genres, if `catalog` has any."""
    indices = catalog.get_indices(np.array([row["item"] for row in rows], object))
    for name, column in (("title", catalog.titles), ("genres", catalog.genres)):
        if column.any():
            for row, index in zip(rows, indices, strict=True):
                row[name] = column[index] if index >= 0 else "(unknown item)"
    print_rows(title, rows)


if __name__ == "__main__":
    command.run(main)
