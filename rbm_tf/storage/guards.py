"""Checks on a run's data, made before training, that protect the stored model."""

from pathlib import Path

import numpy as np

from rbm_tf.data.dataset import Dataset
from rbm_tf.data.dataset_stats import DatasetStats
from rbm_tf.data.drift import find_item_drift, find_respelled_id, is_history_rewritten
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.overlap import are_repeated, find_new_rows, reindex_interactions
from rbm_tf.errors import RefusedError
from rbm_tf.storage.model_directory import load_appended_rows


def check_data_size(previous: Interactions, data: Interactions, model_dir: Path) -> None:
    """Refuses `data` if it is much smaller than the `previous` rows in `model_dir`."""
    before, after = (DatasetStats.from_interactions(rows) for rows in (previous, data))
    if after.has_shrunk_from(before):
        raise RefusedError(
            f"--data has {after}, and would replace the {before} in {model_dir}. If it holds only "
            "the new rows, pass --append. If it was cut off, export it again. If it is right, "
            "pass --force."
        )


def check_new_rows(previous: Interactions, data: Interactions) -> None:
    """Refuses `data` if the `previous` rows cannot explain the rows that it adds."""
    cause = find_respelled_id(previous, data)
    cause = cause or find_item_drift(previous, data.select(find_new_rows(previous, data)))
    if not cause and is_history_rewritten(previous, data):
        cause = "the users' past rows now have other items, as when ids are scrambled."
    if cause:
        raise RefusedError(
            f"the new rows do not match the model, which stays as it is: {cause} "
            "If the rows are right, pass --force."
        )


def check_overwrite(model_dir: Path, dataset: Dataset, append: bool) -> None:
    """Refuses to lose rows that were appended to the model in `model_dir`.

    `dataset` is about to replace that model, and does not come from it. `append` says whether
    `dataset` is the result of an append to another model.
    """
    stored = load_appended_rows(model_dir)
    data = dataset.ingestion_state.raw_rows or dataset.interactions
    if stored is None or not _is_same_data_set(stored, data):
        return
    if append:
        aligned = reindex_interactions(data, stored.user_ids, stored.items)
        if lost_count := np.count_nonzero(~are_repeated(stored, aligned)):
            raise RefusedError(
                f"the model in {model_dir} has {lost_count:,} appended rows that --warm_start and "
                f"--data lack. To keep them, pass --warm_start {model_dir}. To discard them, "
                "pass --force."
            )
        return
    before, after = (DatasetStats.from_interactions(rows) for rows in (stored, data))
    if after.has_shrunk_from(before):
        raise RefusedError(
            f"--data has {after}, and would replace the {before} that were appended in "
            f"{model_dir}. To add to them, pass --warm_start {model_dir} --append. "
            "Otherwise give another --model_dir, or pass --force."
        )


def _is_same_data_set(stored: Interactions, data: Interactions) -> bool:
    """Unrelated data sets often number their items alike, so titles or popularity must agree."""
    stored_index = stored.items.get_indices(data.items.ids)
    is_known = stored_index >= 0
    if is_known[data.item].mean() < 0.5:
        return False
    titles, stored_titles = data.items.titles[is_known], stored.items.titles[stored_index[is_known]]
    if (is_titled := (titles != "") & (stored_titles != "")).any():
        return bool((titles == stored_titles)[is_titled].mean() > 0.5)
    return find_item_drift(stored, data) is None
