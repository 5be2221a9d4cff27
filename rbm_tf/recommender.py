"""The Python interface to training, querying and exporting."""

import logging
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import keras
import numpy as np
import tensorflow as tf

from rbm_tf.client.options import File, Ids, QueryKeywords, QueryOptions
from rbm_tf.client.padding import Id, Tensors, to_id, to_k_tensor, to_list
from rbm_tf.client.queries import Pick, QueryInterface
from rbm_tf.data.catalog import lookup_indices
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.options import DEFAULT_READ_OPTIONS, ReadOptions
from rbm_tf.data.returns import cancel_returns
from rbm_tf.ensemble.batch_scorer import BatchScorer, RankingOptions
from rbm_tf.errors import InputError
from rbm_tf.limits import MAX_HISTORY_LENGTH
from rbm_tf.ops.history_batch import flatten_histories
from rbm_tf.ops.top_k import Ranking
from rbm_tf.paths import to_local_path
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.saved_model.signatures import ServingModule, trace_signature
from rbm_tf.settings import SettingKeywords, build_settings
from rbm_tf.storage import model_directory
from rbm_tf.training.summary import Summary
from rbm_tf.training.trained_model import TrainedModel

# Queries need neither the readers (DuckDB, Arrow) nor TF Serving's messages, so those load on use.
if TYPE_CHECKING:
    from rbm_tf.data.sources import DataSource

logger = logging.getLogger(__name__)


class Recommender(QueryInterface):
    """A trained `model`, from `fit` or `load`. `QueryInterface` has the single queries."""

    def __init__(self, model: TrainedModel) -> None:
        self.model = model
        self.batch_scorer = BatchScorer(model.build_scorer())
        self._signatures: dict[str, Callable[..., dict[str, tf.Tensor]]] = {}

    @classmethod
    def fit(
        cls,
        data: DataSource = "sample",
        items: DataSource | None = None,
        *,
        model_dir: str | Path | None = None,
        warm_start: str | Path | Recommender | None = None,
        append: bool = False,
        force: bool = False,
        strategy: str = "default",
        replicas: int | None = None,
        peer_timeout: float = 300,
        options: ReadOptions = DEFAULT_READ_OPTIONS,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        **settings: Unpack[SettingKeywords],
    ) -> Self:
        """Trains a model.

        Args:
            data: A path, a data frame or a sparse matrix.
            items: A table of item titles, genres and features.
            model_dir: Where the model is saved, and from where an interrupted run resumes.
            warm_start: The model to continue. Its settings are the defaults.
            append: Whether `data` holds only the rows that are new since `warm_start`.
            force: Whether to keep a model that is much smaller or worse than the previous one.
            strategy: "default", "mirrored" or "multi_worker".
            replicas: The number of GPUs or logical CPUs to mirror over.
            peer_timeout: The seconds to wait for other workers.
            options: How to read `data`.
            callbacks: Keras callbacks for the RBMs' epochs.
            **settings: The other flags of `train`, such as `preset` and `seed`.
        """
        from rbm_tf.training_job import TrainingJob, run_training_job

        build_settings(**settings)  # fails before any slow step
        if isinstance(warm_start, str | Path):
            previous: Path | TrainedModel | None = to_local_path(warm_start, "--warm_start")
        else:
            previous = warm_start.model if warm_start else None
        job = TrainingJob(
            data=data,
            items=items,
            options=options,
            settings=settings,
            model_dir=None if model_dir is None else to_local_path(model_dir, "--model_dir"),
            distribution=DistributionContext(strategy, replicas, peer_timeout),
            callbacks=callbacks,
            warm_start=previous,
            append=append,
            force=force,
        )
        return cls(run_training_job(job))

    @classmethod
    def load(cls, model_dir: str | Path) -> Self:
        """Reads the model in `model_dir`."""
        return cls(model_directory.load_model(to_local_path(model_dir, "--model_dir")))

    def save(self, model_dir: str | Path) -> None:
        """Writes the model to `model_dir`, atomically."""
        path = to_local_path(model_dir, "--model_dir")
        with model_directory.lock_directory(path):
            model_directory.save_model(self.model, path)

    def export(self, export_dir: str | Path, with_users: bool = False, force: bool = False) -> Path:
        """Writes the next SavedModel version under `export_dir`, and returns its path.

        `with_users` includes the training histories. `force` publishes a much smaller model too.
        """
        from rbm_tf.saved_model.exporter import export_saved_model

        path = to_local_path(export_dir, "--export_dir")
        return export_saved_model(self.model, self._serving_module, path, with_users, force)

    @property
    def summary(self) -> Summary:
        """The contents of `summary.json`."""
        return self.model.summary

    @property
    def predicts_ratings(self) -> bool:
        return self.batch_scorer.scorer.predicts_ratings

    def history(self, user: Id, times: bool = False) -> list[tuple[Any, ...]]:
        """Returns the training events of `user`, oldest first. An unknown user has none.

        An event is (item, value) or, with `times`, (item, value, epoch seconds or NaN).
        """
        data, index = self.model.interactions, self._user_indices.get(to_id(user), -1)
        _, item, value, time = flatten_histories(data, np.array([index]))
        columns = [data.items.ids[item], value, time] if times else [data.items.ids[item], value]
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def recommend_for_user(
        self, user: Id, k: int = 10, **options: Unpack[QueryKeywords]
    ) -> list[Pick]:
        """Returns `k` recommendations for the training history of `user`, under `options`."""
        return self.recommend(self.history(user, times=True)[-MAX_HISTORY_LENGTH:], k, **options)

    def recommend_all(
        self,
        k: int = 10,
        *,
        users: Ids | File | None = None,
        histories: DataSource | None = None,
        read_options: ReadOptions = DEFAULT_READ_OPTIONS,
        **options: Unpack[QueryKeywords],
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yields recommendations in chunks of columns: user, item, rank, score and more.

        Args:
            k: The length of each list.
            users: Ids from the training data, or a file of them. By default, all users.
            histories: Instead of `users`, a path or a table like the training data.
            read_options: How to read `histories` or `users`.
            **options: As in `recommend`.
        """
        to_k_tensor(k)  # raises if `k` is out of range
        query_options, data = QueryOptions.from_kwargs(**options), self.model.interactions
        if histories is not None:
            if users is not None:
                raise InputError("users and histories do not go together. Drop one of them.")
            data = _read_histories(histories, self.model, read_options)
        ids, indices = data.user_ids, np.arange(len(data.user_ids))
        if users is not None:
            ids = _read_users(users, read_options)
            indices = lookup_indices(ids, data.user_ids)
            message = "Users unknown to the model, who get the list for no history"
            _warn_about_ids(message, ids[indices < 0])
        allowed = query_options.build_item_mask(data.items) if query_options.has_filters else None
        if allowed is not None and not allowed.any():
            logger.warning("Warning: no item passes the filters. Check their ids and genres.")
        ranking_options = RankingOptions(query_options.seen, allowed, query_options.diversity)
        rankings = self.batch_scorer.rank_items(data, indices, k, ranking_options)
        has_titles = bool(data.items.titles.any())
        return (self._to_columns(ids[chunk], ranking, has_titles) for chunk, ranking in rankings)

    def predict(self, users: Iterable[Id], items: Iterable[Id]) -> np.ndarray:
        """Returns the expected rating of each pair of `users` and `items`."""
        return self.predict_probabilities(users, items) @ np.array(self.model.scale.levels)

    def predict_probabilities(self, users: Iterable[Id], items: Iterable[Id]) -> np.ndarray:
        """Returns `[pairs, model.scale.levels]` for `users` and `items`, which may be unknown."""
        self._require_ratings()
        data = self.model.interactions
        user, item = _lookup_ids(users, data.user_ids), _lookup_ids(items, data.items.ids)
        if len(user) != len(item):
            raise InputError(f"got {len(user)} users and {len(item)} items. Give them in pairs.")
        if not len(item):
            return np.empty((0, len(self.model.scale.levels)), np.float32)
        return self.batch_scorer.predict_probabilities(data, user, item)

    def call(self, signature: str, inputs: Tensors) -> Tensors:
        """Runs the serving `signature` on `inputs`, in this process."""
        if signature == "predict_ratings":
            self._require_ratings()
        if signature not in self._signatures:
            self._signatures[signature] = trace_signature(
                self._serving_module.get_signature_specs()[signature]
            )
        outputs = self._signatures[signature](**{k: tf.constant(v) for k, v in inputs.items()})
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def _to_columns(
        self, user_ids: np.ndarray, ranking: Ranking, has_titles: bool
    ) -> dict[str, np.ndarray]:
        row, slot = np.nonzero(ranking.is_valid)
        items, item = self.model.interactions.items, ranking.items[row, slot]
        columns = {"user": user_ids[row], "item": items.ids[item]}
        columns |= {"rank": slot + 1, "score": ranking.scores[row, slot]}
        if ranking.ratings is not None:
            columns["predicted_rating"] = ranking.ratings[row, slot]
        return columns | ({"title": items.titles[item]} if has_titles else {})

    @cached_property
    def _user_indices(self) -> dict[str, int]:
        return {user: index for index, user in enumerate(self.model.interactions.user_ids)}

    @cached_property
    def _serving_module(self) -> ServingModule:
        return ServingModule(self.model, self.batch_scorer.scorer)

    def _require_ratings(self) -> None:
        if not self.predicts_ratings:
            raise InputError(
                "this model predicts no ratings. That takes data with ratings, "
                "and a preset other than fast or binary."
            )


def _lookup_ids(ids: Iterable[Id], known_ids: np.ndarray) -> np.ndarray:
    if isinstance(ids, str | int):
        raise InputError(f"{ids!r} is one id. Give a list.")
    texts = [value if type(value) is str else to_id(value) for value in ids]
    return lookup_indices(np.array(texts, object), known_ids)


def _read_users(users: Ids | File, options: ReadOptions) -> np.ndarray:
    from rbm_tf.data.sources import read_ids

    if isinstance(users, str | PathLike):
        users = read_ids(to_local_path(users, "--users"), "user", options.encoding)
    if not (ids := list(dict.fromkeys(map(to_id, to_list("users", users))))):
        raise InputError("--users lists nobody. Give one id on each line.")
    return np.array(ids, object)


def _read_histories(source: DataSource, model: TrainedModel, options: ReadOptions) -> Interactions:
    """Reads `source` as `model` would have stored it, without the events of unknown items."""
    from rbm_tf.data.sources import read_test

    training, has_quantities = model.interactions, model.ingestion_state.has_quantities
    if isinstance(source, str | PathLike):
        source = to_local_path(source, "--histories")
    if options.feedback not in ("auto", training.feedback):
        raise InputError(f"the model was trained on {training.feedback}. Drop --feedback.")
    # Clicks keep only the sign of a quantity, so returns must cancel before that conversion.
    feedback = "counts" if has_quantities else training.feedback
    rows = read_test(source, replace(options, feedback=feedback), model.ingestion_state)
    if has_quantities:
        rows = cancel_returns(rows)
        if training.feedback == "clicks":
            rows = replace(rows, value=np.sign(rows.value), feedback="clicks")
    indices = training.items.get_indices(rows.items.ids)
    _warn_about_ids("Items unknown to the model, which are ignored", rows.items.ids[indices < 0])
    item = indices[rows.item]
    return replace(rows, items=training.items, item=item).select(item >= 0)


def _warn_about_ids(message: str, ids: np.ndarray) -> None:
    if len(ids):
        logger.warning("%s: %s, such as %s.", message, f"{len(ids):,}", reprlib.repr(ids[0]))
