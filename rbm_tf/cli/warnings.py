"""Warns about query values that the model ignores or clips, since they may be typos."""

import logging
import reprlib
from typing import TYPE_CHECKING

import numpy as np
from absl.flags import FlagValues

from rbm_tf.cli.query_flags import parse_ids
from rbm_tf.client.options import fold_genre, parse_genres
from rbm_tf.client.padding import Event

if TYPE_CHECKING:
    from rbm_tf.training.trained_model import TrainedModel

MAX_LISTED_GENRES = 30
logger = logging.getLogger(__name__)


def warn_about_ignored_values(flags: FlagValues, history: list[Event], model: TrainedModel) -> None:
    """Logs the item ids, ratings and genres in `flags` and `history` that `model` does not know."""
    catalog, scale = model.interactions.items, model.scale
    ids_by_flag = {"history": [item for item, _, _ in history]}
    for name in ("allow", "deny", "rate"):
        ids_by_flag[name] = parse_ids(name, getattr(flags, name) or "")
    for name in ("similar_to", "explain"):
        ids_by_flag[name] = [item] if (item := getattr(flags, name)) else []
    known_ids = set(catalog.ids)
    for name, ids in ids_by_flag.items():
        if unknown := [item for item in ids if item not in known_ids]:
            _warn(f"--{name} has items unknown to the model: {reprlib.repr(unknown)}")

    ratings = np.array([value for _, value, _ in history], np.float32)
    if scale.is_explicit and ((ratings < scale.low) | (ratings > scale.high)).any():
        _warn(f"--history has ratings outside {scale.low:g} to {scale.high:g}. They are clipped.")

    if flags.genres:
        known_genres = {genre for text in set(catalog.genres) for genre in parse_genres(text)}
        genres = parse_ids("genres", flags.genres)
        if unknown := [genre for genre in genres if fold_genre(genre) not in known_genres]:
            examples = ", ".join(sorted(known_genres)[:MAX_LISTED_GENRES]) or "none"
            _warn(f"no item has the genres {reprlib.repr(unknown)}. Known: {examples}.")


def _warn(message: str) -> None:
    logger.warning("Warning: %s", message)
