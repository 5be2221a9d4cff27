"""`census.json`: the totals by which `export` notices a model that has lost much of its data."""

import re
from pathlib import Path
from typing import Self

import numpy as np
import pydantic
from pydantic import Field

from rbm_tf.data.dataset_stats import DatasetStats
from rbm_tf.data.interactions import Interactions
from rbm_tf.errors import InputError, RefusedError
from rbm_tf.storage.schema import Record
from rbm_tf.training.trained_model import TrainedModel

CENSUS_FILE = "assets.extra/census.json"
MAX_SAMPLED_ITEMS = 500
MIN_EXPECTED_OVERLAP = 5  # (user, item) pairs; a smaller overlap can be absent by chance
MIN_Z_SCORE = 3


class Census(Record):
    """Describes a version's training data. It holds no user id and no history."""

    user_count: int = Field(alias="users")
    pair_count: int = Field(alias="pairs")
    time_range: tuple[float, float] | None = Field(alias="span")
    user_counts: dict[str, int] = Field(alias="users_of")  # by item id, for a sample of the items
    titles: dict[str, str] = Field(default_factory=dict)  # of the same items

    @classmethod
    def from_interactions(cls, rows: Interactions) -> Self:
        """Returns the census of `rows`."""
        active = np.flatnonzero(rows.counts)
        sample = active[:: 1 + len(active) // MAX_SAMPLED_ITEMS]
        ids = rows.items.ids[sample]
        return cls(
            **vars(DatasetStats.from_interactions(rows)),
            user_counts=dict(zip(ids, rows.merged.counts[sample].tolist(), strict=True)),
            titles=dict(zip(ids, rows.items.titles[sample], strict=True)),
        )


def write_census(model: TrainedModel, version_dir: Path) -> None:
    """Writes the census of `model` into `version_dir`."""
    census = Census.from_interactions(model.interactions)
    (version_dir / CENSUS_FILE).write_text(census.model_dump_json() + "\n", encoding="utf-8")


def check_export(model: TrainedModel, version_dir: Path) -> None:
    """Refuses `model` if it has far less of the data than the version in `version_dir`."""
    path = version_dir / CENSUS_FILE
    if not path.exists():
        return
    try:
        census = Census.model_validate_json(path.read_bytes())
    except pydantic.ValidationError:
        raise InputError(
            f"{path} is damaged, so the model cannot be compared with that version. "
            "Pass --force to export anyway."
        ) from None
    served = DatasetStats(census.user_count, census.pair_count, census.time_range)
    stats = DatasetStats.from_interactions(model.interactions)
    if stats.has_shrunk_from(served) and _is_same_data_set(census, model):
        raise RefusedError(
            f"the model has {stats}, and {version_dir} has {served} of the same data. "
            "Train on all the rows, give another --export_dir, or pass --force."
        )


def _is_same_data_set(census: Census, model: TrainedModel) -> bool:
    """Unrelated data sets often number their items alike, so equal ids alone prove nothing."""
    pairs, is_warm_started = model.interactions.merged, model.training_state.is_warm_started
    ids = np.array(list(census.user_counts), object)
    index = pairs.items.get_indices(ids)
    counts = np.append(pairs.counts, 0)[index]
    served_counts = np.array(list(census.user_counts.values()))
    expected_overlap = len(pairs) * served_counts.sum() / census.pair_count
    if counts.sum() < expected_overlap / 2:
        return is_warm_started and expected_overlap < MIN_EXPECTED_OVERLAP

    titles = np.append(pairs.items.titles, "")[index]
    served_titles = np.array([census.titles.get(item_id, "") for item_id in ids], object)
    if (is_titled := (titles != "") & (served_titles != "")).any():
        return bool((titles == served_titles)[is_titled].mean() > 0.5)
    if is_warm_started or np.mean([_is_distinctive(item_id) for item_id in ids[counts > 0]]) > 0.5:
        return True
    # A sign test on adjacent ids, because many data sets number their items by popularity.
    order = np.argsort([len(item_id) for item_id in ids], kind="stable")
    agreement = np.sign(np.diff(counts[order]) * np.diff(served_counts[order]))[::2]
    return bool(agreement.sum() > MIN_Z_SCORE * np.sqrt(np.count_nonzero(agreement)))


def _is_distinctive(item_id: str) -> bool:
    """Returns False for an id such as "17" or "item_17", which another data set may also have."""
    return not re.fullmatch(r"[A-Za-z_ -]*[0-9]{1,4}", item_id)
