"""Migrates format 1 to format 2, and supplies the constants that format 1 left out.

Every string key here is a stored key of one of the two formats.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import log

import numpy as np
from scipy.special import softmax

from rbm_tf.archive import Header, read_group
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.rbm.units import Arrays
from rbm_tf.storage.schema import RowsHeader
from rbm_tf.storage.serialization import read_rows

RBM_NAMES = {"choice": "choice_rbm", "rating": "rating_rbm", "item": "item_rbm"}  # by part
RBM_CONSTANTS = {"typical_length": 50, "shrinkage": 2, "ridge_steps": 6}
SEQUENCE_CONSTANTS = {"kind": "choice", "spans": [3.0, 15.0], "tied_gain": 0.3, "recency_gain": 5.0}
EASE_CONSTANTS = {"grading": 0.3, "length_exponent": 0.0}
ENSEMBLE_CONSTANTS = {
    "lengths": [0, 1],
    "like_slope": 2.0,
    "floor": 0.3,
    "floor_slope": 10.0,
    "shortlist": 128,
    "twin_penalty": 8.0,
    "norm_shrinkage": 0.2,
    "mixture_scale": 0.2,
}
USER_BIAS_PENALTY = 3.0
HORIZON_FRACTION = 0.11  # P(choose) was for this many further events, relative to the history
PRESET_LINKS = {"accurate": 4_000, "fast": 800, "ratings": 0, "softmax": 0, "binary": 0}


@dataclass
class _BaseModels:
    """The base models of format 2, by name."""

    weights: dict[str, Arrays] = field(default_factory=dict)
    configs: dict[str, Header] = field(default_factory=dict)


def migrate_archive(header: Header, arrays: Mapping[str, np.ndarray]) -> tuple[Header, Arrays]:
    """Converts `header` and `arrays`. An item below the minimum support loses ranking weights."""
    parts = {part: read_group(arrays, part) for part in header["parts"]}
    rows_header = RowsHeader.model_validate(header)
    rows, scale = read_rows(rows_header, arrays), FeedbackScale(**dict(rows_header.scale))
    models = _convert_rankers(header, parts, rows.has_min_support)
    rating_weights, intercept = _add_rating_predictors(models, parts, scale)
    ensemble = _build_ensemble(header, parts, rating_weights, intercept)

    settings = {name: value for name, value in header["settings"].items() if name != "machines"}
    if settings["links"] == PRESET_LINKS.get(settings["preset"]):
        settings["links"] = None
    merged_until = None if rows.time is None else float(rows.time.max())
    header = header | {
        "components": list(models.weights),
        "configs": models.configs,
        "settings": settings,
        "ledger": {"quantities": None, "merged_until": merged_until},
        "stack": ensemble,
        "rbms_alone": _build_rbm_ensemble(ensemble),
    }
    groups = {
        "histories": read_group(arrays, "histories"),
        "items": {"shared": rows.has_min_support},
        **{f"components/{name}": weights for name, weights in models.weights.items()},
        **{f"warm/{name}": parts[part] for part, name in RBM_NAMES.items() if part in parts},
    }
    return header, {
        f"{name}/{key}": a for name, group in groups.items() for key, a in group.items()
    }


def _convert_rankers(
    header: Header, parts: Mapping[str, Arrays], has_min_support: np.ndarray
) -> _BaseModels:
    """Converts the user-oriented RBMs, EASE and popularity."""
    models = _BaseModels()
    for part, kind in header["kinds"].items():
        config = RBM_CONSTANTS | {"kind": kind, "hidden_units": len(parts[part]["hidden_bias"])}
        models.configs[RBM_NAMES[part]] = config | (
            SEQUENCE_CONSTANTS if kind == "sequence" else {}
        )
    if "choice" in parts:
        models.weights["choice_rbm"] = {
            key: array * has_min_support[:, None] if array.ndim == 2 else array
            for key, array in parts["choice"].items()
        }
    if "rating" in parts:
        models.weights["rating_rbm"] = parts["rating"]
    if "links" in parts:
        table, position = parts["links"]["table"], parts["links"]["position"]
        table[position[~has_min_support]] = table[:, position[~has_min_support]] = 0
        models.weights["ease"] = {
            "weights": table,
            "position": np.where(has_min_support, position, len(table) - 1).astype(np.int32),
            "by_source": np.ones(len(position), np.float32),
        }
        models.configs["ease"] = EASE_CONSTANTS | {"most_items": len(table) - 1}
    recent = [parts["trend"]["popularity"]] if "trend" in parts else []
    columns = [parts["prior"]["popularity"], *recent, ~has_min_support, 0 * has_min_support]
    models.weights["popularity"] = {"weights": np.stack(columns, axis=1).astype(np.float32)}
    models.configs["popularity"] = {
        "half_lives": [header["blend"]["trend_half_life"]] * len(recent)
    }
    return models


def _add_rating_predictors(
    models: _BaseModels, parts: Mapping[str, Arrays], scale: FeedbackScale
) -> tuple[dict[str, float], float]:
    """Adds the biases and the item RBM to `models`. Returns rating weights and an intercept."""
    if not {"rating", "fold_in"} & parts.keys():
        return {}, 0.0
    level_logits, levels = parts["prior"]["item_bias"], scale.standardize(np.array(scale.levels))
    item_bias = (softmax(level_logits, axis=1) @ levels).astype(np.float32)
    models.weights["biases"] = {
        "item_bias": item_bias,
        "level_logits": level_logits,
        "level_shares": parts["prior"]["level_shares"],
    }
    models.configs["biases"] = {"penalty": USER_BIAS_PENALTY}
    if "fold_in" not in parts:
        return {"rating_rbm": 1.0, "biases": 0.0}, 0.0
    fold_in = parts["fold_in"]
    user_weight, item_weight, intercept = fold_in["blend"].tolist()
    models.weights["item_rbm"] = {key: fold_in[key] for key in ("features", "means")}
    models.configs["item_rbm"]["ridge_penalty"] = float(fold_in["penalty"])
    if "rating" in parts:
        return {"rating_rbm": user_weight, "item_rbm": item_weight, "biases": 0.0}, intercept
    # Without a rating RBM, the item's mean rating took its weight.
    models.weights["item_rbm"]["baseline"] = (
        fold_in["means"] + user_weight / item_weight * item_bias
    )
    return {"item_rbm": item_weight, "biases": 0.0}, intercept


def _build_ensemble(
    header: Header, parts: Mapping[str, Arrays], rating_weights: dict[str, float], intercept: float
) -> Header:
    """The two length knots are an empty history and any other."""
    trend = [float(parts["trend"]["weight"])] if "trend" in parts else []
    remainder, has_choice_rbm = 1 - sum(trend), "choice" in parts
    popularity = [[remainder, *trend, 0, 0], [0 if has_choice_rbm else remainder, *trend, 0, 0]]
    ranking = {"popularity": popularity} | (
        {"choice_rbm": [[0], [remainder]]} if has_choice_rbm else {}
    )
    offset = 0.0 if header["kinds"].get("choice") == "binary" else log(HORIZON_FRACTION)
    return ENSEMBLE_CONSTANTS | {
        "ranking": {
            name: np.tile(np.array(weights), (2, 2, 1, 1)) for name, weights in ranking.items()
        },
        "offset": np.full((2, 2, 2), offset),
        "like": np.zeros((2, 2, 2)),
        "rating": {name: np.full((2, 2), weight) for name, weight in rating_weights.items()},
        "intercept": np.full((2, 2), intercept),
        "similarity": [next(name for part, name in RBM_NAMES.items() if part in parts)],
        "mixture": {"ease": float(parts["links"]["weight"])} if "links" in parts else {},
    }


def _build_rbm_ensemble(ensemble: Header) -> Header:
    """Removes EASE from `ensemble` and, if it has a choice RBM, the recent popularity."""
    ranking = {name: weights.copy() for name, weights in ensemble["ranking"].items()}
    if "choice_rbm" in ranking:  # an empty history, at the first knot, keeps its weights
        ranking["choice_rbm"][:, :, 1] = 1
        ranking["popularity"][:, :, 1] = 0
    return ensemble | {"ranking": ranking, "mixture": {}}
