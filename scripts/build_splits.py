"""Builds the splits of docs/benchmarks.md, for bench_accuracy.py, from downloaded data sets.

--data_dir has one directory for each data set. Any file may be compressed, with `.gz` appended.

  ml-100k/u.data, ml-1m/ratings.dat, ml-latest-small/ratings.csv    GroupLens
  lastfm-2k/user_artists.dat                                        HetRec 2011
  citeulike-a/users.dat                                             Wang, Chen and Li
  gowalla/train.txt, gowalla/test.txt                               LightGCN
  ml-1m-ordered/sequences.txt, amazon-beauty/sequences.txt          a user, then the items in order
  diginetica/ and tmall/: train_sessions.txt                        one session's items on a line
                          test_prefix_target.txt                    a prefix, a tab, the next item
  tafeng/history.csv, tafeng/future.csv                             Li et al., 2023
  online-retail/online_retail.csv                                   UCI, saved as CSV
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from absl.flags import DEFINE_integer, DEFINE_list, DEFINE_string, FlagValues

from rbm_tf.cli.command import Command
from rbm_tf.errors import InputError

type Tables = dict[str, pd.DataFrame]  # by file stem

PAIR_COLUMNS = ["user", "item"]
REFERENCE_TIME, DAY_SECONDS = 1_500_000_000, 86_400  # for data that has only an order


class Task(NamedTuple):
    """`build_tables` takes the data directory and the seed. The rest goes into task.json."""

    build_tables: Callable[[Path, int], Tables]
    liked: int = 1
    cutoff: int = 10
    repeats: bool = False


def read_table(path: Path, **options: object) -> pd.DataFrame:
    """Reads `path`, or its compressed copy, as text cells with the pandas `options`."""
    compressed_path = path.with_name(path.name + ".gz")
    return pd.read_csv(compressed_path if compressed_path.exists() else path, dtype=str, **options)


def to_pairs(users: pd.Series, item_lists: pd.Series) -> pd.DataFrame:
    """Returns one row for each of `users` and each item of its entry in `item_lists`."""
    table = pd.DataFrame({"user": users, "item": item_lists})
    return table.explode("item", ignore_index=True).dropna()


def read_item_lists(path: Path, line_is_user: bool = False) -> pd.DataFrame:
    """Reads lines of a user and its items from `path`. If `line_is_user`, it numbers the users."""
    words = read_table(path, sep="\t", header=None)[0].str.split()
    return to_pairs(words.index.to_series() if line_is_user else words.str[0], words.str[1:])


def split_rows(rows: pd.DataFrame, is_test: np.ndarray | pd.Series) -> Tables:
    """Returns the training and the test part of `rows`, by the mask `is_test`."""
    return {"train": rows[~is_test], "test": rows[is_test]}


def split_ratings(
    name: str, separator: str, fraction: float, data_dir: Path, seed: int, header: int | None = None
) -> Tables:
    """Tests a `fraction`, drawn with `seed`, of the file `name` in `data_dir`.

    `separator` and `header` describe the file.
    """
    rows = read_table(data_dir / name, sep=separator, header=header, engine="python").iloc[:, :3]
    rows.columns = [*PAIR_COLUMNS, "rating"]
    return split_rows(rows, np.random.default_rng(seed).random(len(rows)) < fraction)


def split_citeulike(data_dir: Path, seed: int) -> Tables:
    """Tests a fifth, drawn with `seed`, of the articles in `data_dir`."""
    rows = read_item_lists(data_dir / "citeulike-a/users.dat", line_is_user=True)
    return split_rows(rows, np.random.default_rng(seed).random(len(rows)) < 0.2)


def split_gowalla(data_dir: Path, seed: int) -> Tables:
    """Returns the published split in `data_dir`, which `seed` does not affect."""
    return {stem: read_item_lists(data_dir / f"gowalla/{stem}.txt") for stem in ("train", "test")}


def split_last_items(name: str, data_dir: Path, seed: int) -> Tables:
    """Tests each user's last item of the data set `name` in `data_dir`. `seed` is unused."""
    rows = read_item_lists(data_dir / name / "sequences.txt")
    age = rows.groupby("user").cumcount(ascending=False)
    return split_rows(rows.assign(timestamp=REFERENCE_TIME - age), age == 0)


def split_sessions(name: str, data_dir: Path, seed: int) -> Tables:
    """Tests the published prefixes of the data set `name` in `data_dir`. `seed` is unused."""
    sessions, cases = (
        read_table(data_dir / name / file_name, sep="\t", header=None)
        for file_name in ("train_sessions.txt", "test_prefix_target.txt")
    )
    visitors = "t" + cases.index.to_series().astype(str)
    training = to_pairs("s" + sessions.index.to_series().astype(str), sessions[0].str.split())
    prefixes = to_pairs(visitors, cases[0].str.split())
    training["timestamp"] = REFERENCE_TIME + np.arange(len(training))
    prefixes["timestamp"] = REFERENCE_TIME + len(training) + np.arange(len(prefixes))
    return {"train": training, "histories": prefixes, "test": to_pairs(visitors, cases[1])}


def split_tafeng(data_dir: Path, seed: int) -> Tables:
    """Tests each customer's next basket in `data_dir`, with weekly baskets. `seed` is unused."""
    history, future = (
        read_table(data_dir / f"tafeng/{stem}.csv", header=0, names=["user", "basket", "item"])
        for stem in ("history", "future")
    )
    basket = history.basket.astype(int)
    age = basket.groupby(history.user).transform("max") - basket
    training = history[PAIR_COLUMNS].assign(timestamp=REFERENCE_TIME - 7 * DAY_SECONDS * age)
    return {"train": training, "test": future[PAIR_COLUMNS]}


def split_retail(data_dir: Path, seed: int) -> Tables:
    """Tests the last four weeks of known customers' purchases in `data_dir`. `seed` is unused."""
    lines = read_table(data_dir / "online-retail/online_retail.csv").dropna(subset="CustomerID")
    lines = lines[lines.Quantity.astype(int) > 0]
    times = pd.to_datetime(lines.InvoiceDate).dt.as_unit("s").astype(int)
    columns = {"user": lines.CustomerID, "item": lines.StockCode, "timestamp": times}
    rows = pd.DataFrame(columns).drop_duplicates()
    return split_rows(rows, rows.timestamp >= times.max() - 28 * DAY_SECONDS)


TASKS = {
    "ml-100k": Task(partial(split_ratings, "ml-100k/u.data", "\t", 0.2), liked=4),
    "ml-1m": Task(partial(split_ratings, "ml-1m/ratings.dat", "::", 0.1), liked=4),
    "ml-latest-small": Task(
        partial(split_ratings, "ml-latest-small/ratings.csv", ",", 0.2, header=0), liked=4
    ),
    "lastfm": Task(partial(split_ratings, "lastfm-2k/user_artists.dat", "\t", 0.2, header=0)),
    "citeulike": Task(split_citeulike, cutoff=20),
    "gowalla": Task(split_gowalla, cutoff=20),
    "ml-1m-loo": Task(partial(split_last_items, "ml-1m-ordered")),
    "beauty": Task(partial(split_last_items, "amazon-beauty")),
    "diginetica": Task(partial(split_sessions, "diginetica"), cutoff=20, repeats=True),
    "tmall": Task(partial(split_sessions, "tmall"), cutoff=20, repeats=True),
    "tafeng": Task(split_tafeng, repeats=True),
    "retail-next": Task(split_retail, repeats=True),
}
command = Command("build_splits", __doc__)
command.define_flag(DEFINE_string, "data_dir", "data", "The downloaded data sets.")
command.define_flag(DEFINE_string, "output_dir", "artifacts/splits", "Gets one directory a split.")
command.define_flag(DEFINE_list, "tasks", list(TASKS), "The splits to build.")
command.define_flag(DEFINE_integer, "seed", 0, "Of the random splits.")


def main(flags: FlagValues) -> None:
    """Writes the directory TASK-SEED for each of the tasks in `flags`."""
    if unknown := set(flags.tasks) - TASKS.keys():
        raise InputError(f"unknown task {min(unknown)!r}. Use one of {', '.join(TASKS)}.")
    for name in flags.tasks:
        fields = TASKS[name]._asdict()
        tables = fields.pop("build_tables")(Path(flags.data_dir), flags.seed)
        directory = Path(flags.output_dir, f"{name}-{flags.seed}")
        directory.mkdir(parents=True, exist_ok=True)
        for stem, table in tables.items():
            table.to_csv(directory / f"{stem}.csv", index=False)
        (directory / "task.json").write_text(json.dumps(fields))
        print(directory)


if __name__ == "__main__":
    command.run(main)
