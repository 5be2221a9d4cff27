"""`--tune`: searches each base model's hyperparameters with Optuna, on validation rows only."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from math import log, prod, sqrt
from time import monotonic

import numpy as np

from rbm_tf.config_schema import Parameters, dump_config, update_config
from rbm_tf.ensemble.scorer import Scorer
from rbm_tf.errors import DivergedError, InputError
from rbm_tf.models.base import BaseModel, BaseModels, Config, Configs, ParameterGrid, Ranker
from rbm_tf.models.registry import BASE_MODEL_TYPES, RBM_TYPES
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.settings import Settings
from rbm_tf.training.context import TrainingContext
from rbm_tf.training.coordinate_search import is_mean_significantly_positive
from rbm_tf.training.ensemble_fitting import fit_ensemble
from rbm_tf.training.model_fitting import search_parameters
from rbm_tf.training.rbm_training import RBMRunOptions, train_rbms

RANDOM_TRIAL_COUNT = 4
MIN_ENSEMBLE_Z_SCORE = 2.0  # high, because the same queries selected the parameters
logger = logging.getLogger(__name__)


def tune_hyperparameters(configs: Configs, context: TrainingContext) -> dict[str, Parameters]:
    """Returns the changes to `configs` that a search in `context` finds, by model name.

    Every worker searches, so that none waits long, and the chief's result counts.
    """
    if not context.validation:
        raise InputError("--tune cannot search with --epochs 1, or with so few rows. Drop one.")
    if find_spec("optuna") is None:
        raise InputError('--tune needs Optuna. Run: pip install ".[tune]"')
    distribution = context.distribution
    if distribution.worker_count > 1:
        context = replace(context, distribution=DistributionContext())
    searches = [
        ModelSearch(name, config, space, context)
        for name, config in configs.items()
        if (space := get_search_space(name, config, context.settings))
    ]
    run_searches(searches, context.settings.tune or 0)
    changes = {search.name: best for search in searches if (best := search.get_best_parameters())}
    ranker_changes = {n: p for n, p in changes.items() if issubclass(BASE_MODEL_TYPES[n], Ranker)}
    if ranker_changes and not _is_ensemble_improved(configs, ranker_changes, context):
        changes = {name: values for name, values in changes.items() if name not in ranker_changes}
    return distribution.broadcast_from_chief(changes)


def get_search_space(name: str, config: Config, settings: Settings) -> ParameterGrid:
    """Returns the values around `config` for the model `name`, except those in `settings`."""
    space = BASE_MODEL_TYPES[name].get_search_space(config)
    return {k: v for k, v in space.items() if not (name in RBM_TYPES and settings.is_set(k))}


def fit_trial_model(name: str, config: Config, context: TrainingContext) -> BaseModel:
    """Fits the model `name` with `config` on the training rows of `context`."""
    rows, scale = context.training_rows, context.scale
    if name not in RBM_TYPES:
        return BASE_MODEL_TYPES[name].fit(rows, config, scale)
    rbms, _ = train_rbms({name: config}, context, RBMRunOptions(refits=False))
    return RBM_TYPES[name].from_rbm(rbms[name].validation_weights, rows, config, scale)


class ModelSearch:
    """A TPE search of `space` for the model `name` in `context`, starting from `config`."""

    def __init__(
        self, name: str, config: Config, space: ParameterGrid, context: TrainingContext
    ) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.name, self.config, self.context = name, config, context
        self.space = {key: sorted({*values, getattr(config, key)}) for key, values in space.items()}
        seed = context.settings.seed
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIAL_COUNT)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.study.enqueue_trial({k: v.index(getattr(config, k)) for k, v in self.space.items()})
        self.scores: dict[Config, np.ndarray] = {}  # per query; `config` comes first
        self.elapsed_seconds, self.trial_count = 0.0, 0

    @property
    def is_exhausted(self) -> bool:
        return self.trial_count >= 3 * prod(len(values) for values in self.space.values())

    @property
    def seconds_per_fit(self) -> float:
        return self.elapsed_seconds / max(len(self.scores), 1)

    def run_trial(self) -> None:
        """Scores the next config, unless it has been scored before."""
        start_time, trial = monotonic(), self.study.ask()
        values = {key: v[trial.suggest_int(key, 0, len(v) - 1)] for key, v in self.space.items()}
        if (config := replace(self.config, **values)) not in self.scores:
            scores = self.scores[config] = self._score_config(config)
            best = max(query_scores.mean() for query_scores in self.scores.values())
            text = ", ".join(f"{key} {value:.3g}" for key, value in values.items())
            logger.info(
                "Tuning %s: %.4f (best %.4f) with %s.", self.name, scores.mean(), best, text
            )
        self.study.tell(trial, float(self.scores[config].mean()))
        self.elapsed_seconds += monotonic() - start_time
        self.trial_count += 1

    def get_best_parameters(self) -> Parameters:
        """Returns the best values, if they are significantly better than the defaults."""
        if not self.scores:
            return {}
        best = max(self.scores, key=lambda config: self.scores[config].mean())
        gains = self.scores[best] - self.scores[self.config]
        # By chance alone, the best of n trials leads by up to about this many standard errors.
        is_better = is_mean_significantly_positive(gains, sqrt(2 * log(len(self.scores))))
        return dump_config(best, self.space) if is_better else {}

    def _score_config(self, config: Config) -> np.ndarray:
        context = self.context
        assert context.evaluator
        try:
            return context.evaluator.score_model(fit_trial_model(self.name, config, context))
        except DivergedError:
            return np.full(1, -np.inf)


def run_searches(searches: Sequence[ModelSearch], seconds: float) -> None:
    """Divides `seconds` evenly among `searches`, and starts no trial that would end too late."""
    deadline = monotonic() + seconds
    while runnable := [
        search
        for search in searches
        if not search.is_exhausted and monotonic() + search.seconds_per_fit < deadline
    ]:
        min(runnable, key=lambda search: search.elapsed_seconds).run_trial()


def _is_ensemble_improved(
    configs: Configs, changes: dict[str, Parameters], context: TrainingContext
) -> bool:
    """A model that ranks better alone may add less to the others, so the ensemble decides."""

    def fit_model(name: str, config: Config) -> BaseModel:
        return search_parameters(fit_trial_model(name, config, context), context)

    def compute_ensemble_ndcg(models: BaseModels) -> np.ndarray:
        assert context.evaluator
        ensemble, rows = fit_ensemble(models, context).ensemble, context.training_rows
        return context.evaluator.compute_ndcg(Scorer(models, ensemble, rows.has_min_support))

    logger.info("Tuning: comparing the ensembles with and without the changes.")
    models = {name: fit_model(name, config) for name, config in configs.items()}
    tuned = {name: fit_model(name, update_config(configs[name], changes[name])) for name in changes}
    before, after = compute_ensemble_ndcg(models), compute_ensemble_ndcg(models | tuned)
    is_better = is_mean_significantly_positive(after - before, MIN_ENSEMBLE_Z_SCORE)
    verdict = "keeping the changes" if is_better else "no significant gain, so the defaults stay"
    logger.info("Tuning: nDCG %.4f against %.4f; %s.", after.mean(), before.mean(), verdict)
    return is_better
