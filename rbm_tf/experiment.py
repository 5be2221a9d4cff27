"""The Python interface to evaluation: chooses the training data, the test data and the model."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, cast

import numpy as np

from rbm_tf.archive import open_atomic
from rbm_tf.client.padding import to_k_tensor
from rbm_tf.data.dataset import Dataset
from rbm_tf.data.options import DEFAULT_READ_OPTIONS, ReadOptions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.data.sources import DataSource, load, read_test
from rbm_tf.data.splits import SPLITS, Split, split_interactions
from rbm_tf.errors import InputError
from rbm_tf.evaluation import formatting
from rbm_tf.evaluation.against import load_reference
from rbm_tf.evaluation.report import render_report
from rbm_tf.evaluation.schema import Estimate, EvaluationResults, InputDescription
from rbm_tf.evaluation.targets import Targets
from rbm_tf.limits import SEEN_MODES
from rbm_tf.paths import to_local_path
from rbm_tf.settings import SETTING_NAMES, SettingKeywords, build_settings
from rbm_tf.storage import model_directory

if TYPE_CHECKING:
    from keras.callbacks import Callback

    from rbm_tf.recommender import Recommender
    from rbm_tf.training.trained_model import TrainedModel

DEFAULT_TEST_FRACTION = 0.2
logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The `results` of an experiment."""

    results: EvaluationResults

    def __repr__(self) -> str:
        setup = formatting.describe_setup(self.results)
        return "\n".join(setup + formatting.describe_main_results(self.results) + self.verdicts)

    @property
    def metrics(self) -> dict[str, dict[str, Estimate]]:
        """By model and metric: `metrics["rbm"]["ndcg"]` has `value`, `low` and `high`."""
        return self.results["metrics"]

    @property
    def verdicts(self) -> list[str]:
        """The comparisons as sentences. The baselines' wins come first."""
        return [sentence for _, sentence in formatting.describe_verdicts(self.results)]

    def write_json(self, path: str | Path) -> None:
        """Writes the results and the verdicts to `path`."""
        text = json.dumps({**self.results, "verdicts": self.verdicts}, indent=2)
        _write_text(to_local_path(path, "--output"), text + "\n")

    def write_report(self, path: str | Path) -> None:
        """Writes the HTML report to `path`."""
        _write_text(to_local_path(path, "--report"), render_report(self.results))


class Experiment:
    """Reads, splits and validates its input on construction. `run` trains and evaluates.

    The rows are `data` with the catalog `items`, read with `options`, or else the training rows of
    `model`. Without `test`, `test_share` of them are held out by the method `split`. Only `model`
    with `test` evaluates that model itself; otherwise a new one is trained with `settings`, as in
    `Recommender.fit`. `k`, `seen` and `diversity` apply as in `recommend`. `against` is another
    model, or a table of precomputed lists.
    """

    def __init__(
        self,
        data: DataSource | None = None,
        items: DataSource | None = None,
        *,
        model: str | Path | Recommender | None = None,
        test: DataSource | None = None,
        split: str | None = None,
        test_share: float | None = None,
        k: int = 10,
        seen: str = "exclude",
        diversity: float = 0.0,
        against: DataSource | Recommender | None = None,
        options: ReadOptions = DEFAULT_READ_OPTIONS,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        _validate_ranking_options(k, seen, diversity)
        _validate_split_options(test is not None, split, test_share)
        self.k, self.diversity, self.model = k, float(diversity), None
        if data is not None and model is None:
            dataset, data_name = load(data, items, options), _get_display_name(data)
            # The shop sample includes a catalog.
            has_catalog = items is not None or (isinstance(data, str) and data == "shop")
            for note in dataset.notes:
                logger.info("%s", note)
        elif model is not None and data is None:
            if items is not None:
                raise InputError("--items requires --data: a trained model has its own catalog.")
            trained = _load_model(model)
            rows, scale = trained.interactions, trained.scale
            bounds = (scale.low, scale.high) if scale.is_explicit else None
            dataset = Dataset(rows, scale=bounds, ingestion_state=trained.ingestion_state)
            data_name = f"the rows of {_get_display_name(model)}"
            has_catalog = bool(rows.items.features) or not rows.counts.all()
            self.model = None if test is None else trained
            settings = _merge_settings(trained, settings, is_refit=test is None)
        else:
            raise InputError("pass either data to train on or a trained model.")

        validated, rows = build_settings(**settings), dataset.interactions
        self.settings, self.seed = settings, validated.seed
        if test is None:
            kind = split or ("last" if rows.has_timestamps else "random")
            fraction = test_share or DEFAULT_TEST_FRACTION
            partition = split_interactions(rows, kind, fraction, self.seed, has_catalog)
        else:
            test_rows = read_test(
                test, replace(options, feedback=rows.feedback), dataset.ingestion_state
            )
            partition = Split("file", rows, rows, test_rows)
        self.training = Dataset(partition.training, scale=dataset.scale)
        scale = FeedbackScale.from_interactions(partition.training, validated.liked, dataset.scale)
        like_threshold = scale.like_threshold if validated.liked is None else validated.liked
        self.targets = Targets(partition, like_threshold, seen)
        _validate_targets(self.targets)

        test_name = None if test is None else _get_display_name(test)
        warnings = _describe_overlap(self.targets)
        self.inputs = InputDescription(data=data_name, test=test_name, warnings=warnings)
        for warning in warnings:
            logger.warning("%s", warning)
        self.reference = None
        if against is not None:
            name = _get_display_name(against)
            self.reference = load_reference(against, name, self.targets, k, options)

    def run(self, callbacks: Sequence[Callback] = ()) -> Evaluation:
        """Trains with the Keras `callbacks` if necessary, then evaluates. Writes no file."""
        # These import TensorFlow, which would delay input errors.
        from rbm_tf.evaluation.evaluator import evaluate_model
        from rbm_tf.recommender import Recommender

        if self.model:
            recommender = Recommender(self.model)
        else:
            recommender = Recommender.fit(self.training, callbacks=callbacks, **self.settings)
        logger.info("Tuning the baselines on training rows, then scoring.")
        results = evaluate_model(
            recommender,
            self.targets,
            self.inputs,
            self.k,
            self.seed,
            self.diversity,
            self.reference,
        )
        return Evaluation(results)


def _write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_atomic(path) as file:
        file.write(text.encode())


def _get_display_name(source: object) -> str:
    return str(source) if isinstance(source, str | PathLike) else f"the {type(source).__name__}"


def _load_model(model: str | Path | Recommender) -> TrainedModel:
    if isinstance(model, str | Path):
        return model_directory.load_model(to_local_path(model, "--model_dir"))
    return model.model


def _merge_settings(
    model: TrainedModel, settings: SettingKeywords, is_refit: bool
) -> SettingKeywords:
    """Overrides the settings of `model`. With a new preset, only `liked` is inherited."""
    overrides = {name: value for name, value in settings.items() if value is not None}
    if is_refit:
        logger.info("The model was trained on all its rows, so a copy is trained on a split.")
    elif unused := sorted(overrides.keys() - {"liked", "seed"}):
        raise InputError(f"--{unused[0]} cannot change a trained model. Remove it, or add --data.")
    names = ["liked"] if "preset" in overrides else SETTING_NAMES
    return cast(
        SettingKeywords, {name: getattr(model.settings, name) for name in names} | overrides
    )


def _validate_ranking_options(k: int, seen: str, diversity: float) -> None:
    to_k_tensor(k)  # raises if `k` is out of range
    if seen not in SEEN_MODES:
        raise InputError(f"--seen is {seen!r}. Choose {', '.join(SEEN_MODES)}.")
    if not 0 <= diversity <= 1:
        raise InputError(f"--diversity is {diversity:g}. It must be from 0 to 1.")


def _validate_split_options(has_test: bool, split: str | None, fraction: float | None) -> None:
    if has_test and (split or fraction is not None):
        raise InputError("--test cannot be combined with --split or --test_share.")
    if split not in (None, *SPLITS):
        raise InputError(f"no split {split!r}. Choose {', '.join(SPLITS)}.")
    if fraction is not None and not 0 < fraction < 1:
        raise InputError(f"--test_share is {fraction:g}. It must be between 0 and 1, such as 0.2.")


def _validate_targets(targets: Targets) -> None:
    test = targets.split.test
    if test.feedback == "ratings" and np.isnan(test.value).all():
        raise InputError(
            "the test rows have no rating column, or only unrated rows. "
            "Name it with --columns rating=COLUMN."
        )
    if not len(targets.pairs) and targets.seen == "only":
        raise InputError("--seen only tests repeats, and no test row is one. Remove the flag.")
    if not len(targets.pairs):
        raise InputError(
            "every test row is a training row too. Pass other rows, remove --test to split, or "
            "pass --seen include if they are real repeats."
        )
    if targets.user.max() < 0:
        raise InputError(
            "no test user has a history. Use the same user ids as the training rows, "
            "or choose another --split."
        )
    if not len(targets.users) and targets.pairs.feedback != "ratings":
        raise InputError("no user with a history has positive test feedback. Check --events.")
    if not len(targets.users):
        raise InputError(
            f"no user with a history has a test rating of {targets.like_threshold:g} or more. "
            "Lower --liked, or test on more rows."
        )


def _describe_overlap(targets: Targets) -> list[str]:
    """Returns warnings about test pairs that are also in the training data."""
    split, repeat_count = targets.split, targets.repeat_count
    if targets.seen == "exclude" and repeat_count:
        fraction = repeat_count / (repeat_count + len(targets.pairs))
        return [
            f"Warning: excluded {repeat_count:,} test user-item pairs ({fraction:.0%}) that are "
            "also in the user's history. Pass --seen include to count these repeats as hits."
        ]
    may_leak = targets.seen != "exclude" and split.kind == "file"
    if may_leak and (leaked_count := targets.count_leaked_pairs(split.training)):
        return [
            f"Warning: {leaked_count:,} test user-item pairs have a training row with the same "
            "timestamp, which inflates every metric. Pass only later rows to --test."
        ]
    return []
