"""Coordinate search over a base model's exponents and penalties, on validation queries."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rbm_tf.data.interactions import Interactions
from rbm_tf.models.base import BaseModel, ParameterGrid

MIN_Z_SCORE = 0.5  # of an improvement


def run_coordinate_search(
    model: BaseModel,
    grid: ParameterGrid,
    data: Interactions,
    score_model: Callable[[BaseModel], np.ndarray],
) -> BaseModel:
    """Moves each parameter of `model` along `grid`, for as long as `score_model` improves.

    `data` is the rows that `model` was fitted on.
    """
    best_scores = score_model(model) if grid else np.zeros(0)
    for name, values in grid.items():
        start = getattr(model.config, name)
        for path in ([v for v in values if v > start], [v for v in values if v < start][::-1]):
            for value in path:
                candidate = model.apply_config(replace(model.config, **{name: value}), data)
                scores = score_model(candidate)
                if not is_mean_significantly_positive(scores - best_scores, MIN_Z_SCORE):
                    break
                model, best_scores = candidate, scores
            if getattr(model.config, name) != start:
                break
    return model


def is_mean_significantly_positive(differences: np.ndarray, min_z_score: float) -> bool:
    """Returns whether the mean of `differences` exceeds `min_z_score` standard errors."""
    if len(differences) < 2:
        return False
    return bool(differences.mean() > min_z_score * differences.std() / np.sqrt(len(differences)))
