"""The reference that `--against` names: another model, or a table of precomputed lists."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from rbm_tf.data.catalog import Catalog, lookup_indices
from rbm_tf.data.interactions import Interactions, concatenate_ranges
from rbm_tf.data.options import ReadOptions
from rbm_tf.data.overlap import reindex_items
from rbm_tf.data.sources import DataSource, read_test
from rbm_tf.errors import InputError
from rbm_tf.evaluation.schema import ReferenceCounts
from rbm_tf.evaluation.targets import EvaluatedModel, Targets
from rbm_tf.paths import to_local_path
from rbm_tf.readers.saved_lists import read_lists
from rbm_tf.storage import model_directory

if TYPE_CHECKING:  # these import TensorFlow, which would delay input errors
    from rbm_tf.recommender import Recommender
    from rbm_tf.training.trained_model import TrainedModel

MAX_LEAKED_FRACTION = 0.01  # of the test pairs


@dataclass(frozen=True)
class Reference:
    """A `model` to compare with, its display `name`, and the `counts` that qualify its metrics."""

    name: str
    model: EvaluatedModel
    counts: ReferenceCounts


def is_model_directory(path: str | PathLike[str]) -> bool:
    """Returns whether `path` contains a saved model."""
    return Path(path, model_directory.MODEL_FILE).expanduser().is_file()


def load_reference(
    source: DataSource | Recommender, name: str, targets: Targets, k: int, options: ReadOptions
) -> Reference:
    """Prepares `source`, displayed as `name`, for a top-`k` evaluation on `targets`.

    `source` is a model directory, a `Recommender`, or a table of lists to read with `options`.
    """
    if isinstance(source, str | PathLike):
        source = to_local_path(source, "--against")
        if is_model_directory(source):
            return _wrap_model(model_directory.load_model(source), name, targets)
    elif hasattr(source, "batch_scorer"):  # `isinstance` would import TensorFlow
        return _wrap_model(cast("Recommender", source).model, name, targets)
    return _wrap_lists(read_lists(source, options), name, targets, k)


def _wrap_model(model: TrainedModel, name: str, targets: Targets) -> Reference:
    """The model receives the same histories, restricted to the items that it knows."""
    from rbm_tf.ensemble.batch_scorer import BatchScorer, RankingOptions

    training = model.interactions
    leaked_count = targets.count_leaked_pairs(training)
    if leaked_count > MAX_LEAKED_FRACTION * len(targets.pairs):
        raise InputError(
            f"--against {name} was trained on {leaked_count:,} of the {len(targets.pairs):,} test "
            "user-item pairs, which invalidates its metrics. Pass --test with rows that neither "
            "model was trained on, or train it on older rows."
        )
    histories = reindex_items(targets.histories, training.items)
    if not len(histories):
        raise InputError(
            f"--against {name} shares no item with the histories. Pass a model of this data."
        )
    if training.feedback != histories.feedback:
        histories = read_test(histories, ReadOptions(feedback=training.feedback))
    targets, scorer = _extend_catalog(targets, training.items), BatchScorer(model.build_scorer())
    to_target_index = np.append(targets.histories.items.get_indices(training.items.ids), -1)
    to_model_index = np.append(training.items.get_indices(targets.histories.items.ids), -1)
    options = RankingOptions(targets.seen)

    def rank_items(_: Interactions, users: np.ndarray, k: int) -> np.ndarray:
        return to_target_index[scorer.get_top_items(histories, users, k, options)]

    def predict_ratings(_: Interactions, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        return scorer.predict_ratings(histories, user, to_model_index[item])

    predict = predict_ratings if scorer.scorer.predicts_ratings else None
    counts = ReferenceCounts(trained_on_rows=leaked_count)
    return Reference(name, EvaluatedModel(targets, rank_items, predict), counts)


def _wrap_lists(lists: Interactions, name: str, targets: Targets, k: int) -> Reference:
    """An entry that `targets.seen` excludes could never be a hit, so the next one moves up."""
    targets = _extend_catalog(targets, lists.items)
    histories = targets.histories
    lists = reindex_items(lists, histories.items)
    list_indices = lookup_indices(histories.user_ids, lists.user_ids)
    is_missing = list_indices[targets.users] < 0
    if is_missing.all():
        raise InputError(
            f"--against {name} has no list for any test user, such as "
            f'"{histories.user_ids[targets.users[0]]}". Use the same user ids as the data.'
        )
    user = lookup_indices(lists.user_ids, histories.user_ids)[lists.user]
    is_allowed, _ = targets.apply_seen_mode(user, lists.item)
    allowed = lists.select(is_allowed)
    lengths = np.append(allowed.lengths, 0)[list_indices]

    def rank_items(_: Interactions, users: np.ndarray, k: int) -> np.ndarray:
        top_items, top_lengths = np.full((len(users), k), -1), np.minimum(lengths[users], k)
        rows = concatenate_ranges(allowed.offsets[list_indices[users]], top_lengths)
        top_items[np.arange(k) < top_lengths[:, None]] = allowed.item[rows]
        return top_items

    counts = ReferenceCounts(
        missing_users=int(is_missing.sum()),
        short_lists=int(np.count_nonzero(~is_missing & (lengths[targets.users] < k))),
        dropped_rows=len(lists) - len(allowed),
    )
    return Reference(name, EvaluatedModel(targets, rank_items), counts)


def _extend_catalog(targets: Targets, reference_items: Catalog) -> Targets:
    """Appends the items that only the reference knows, so that they can count as its hits."""
    items = targets.histories.items
    extra_ids = reference_items.ids[items.get_indices(reference_items.ids) < 0]
    histories = replace(targets.histories, items=Catalog.from_ids(np.append(items.ids, extra_ids)))
    split = replace(targets.split, histories=histories)
    return Targets(split, targets.like_threshold, targets.seen)
