"""Times rbm-tf and other libraries on one split of a file, and prints the times and their ratios.

--peers names the kind of data, which selects the libraries:

  ratings    from 1 to 5. SVD, myFM, ALS and EASE, with settings tuned for MovieLens 1M
  wide       a large, sparse catalog. ALS, with settings tuned for Gowalla
  sequences  next-item prediction. One epoch of SASRec

Times are medians of fresh fits, tracing and validation included, with the data already in memory
in the library's own format. `make bench` installs the libraries.
"""

import io
import logging
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import scipy.sparse
from absl.flags import DEFINE_enum, DEFINE_integer, DEFINE_list, DEFINE_string, FlagValues

from rbm_tf.cli.command import Command, import_tensorflow_quietly
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.options import ReadOptions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.data.sources import load, read_test
from rbm_tf.data.splits import Split, split_interactions
from rbm_tf.errors import InputError, RbmError
from rbm_tf.evaluation.targets import PredictFunction, RankFunction, Targets
from rbm_tf.ops.metrics import compute_rmse

ALS, SASREC, SVD = "implicit ALS", "RecTools SASRec, one epoch", "Surprise SVD"

type Results = dict[str, dict[str, float]]  # by model, then by "fit", "top", "RMSE" or "nDCG"

command = Command("bench_speed", __doc__)
define_flag = command.define_flag
define_flag(DEFINE_string, "data", "sample", "The training rows.")
define_flag(DEFINE_string, "test", None, "Test rows. By default, they are split off --data.")
define_flag(DEFINE_enum, "peers", "ratings", ["ratings", "wide", "sequences"], "See above.")
define_flag(DEFINE_integer, "repeats", 3, "Fits per model.", 1)
define_flag(DEFINE_string, "plot", None, "Plot accuracy against time in this image file.")
define_flag(DEFINE_list, "skip", [], "Models to omit, such as myFM or accurate.")
define_flag(DEFINE_string, "sasrec_dir", ".venv/sasrec", "An environment that has RecTools.")


@dataclass(frozen=True)
class FittedModel:
    """A model's fit time and the functions that it supports."""

    fit_seconds: float
    predict: PredictFunction | None = None
    rank: RankFunction | None = None
    # Alternative ways to compute the top k of all users. The fastest is reported.
    batch_rankers: Sequence[Callable[[int], object]] = ()


@dataclass(frozen=True)
class Benchmark:
    """The models to fit, the times to compare, and the evaluation protocol."""

    models: dict[str, Callable[[Interactions], FittedModel]]
    comparisons: list[tuple[str, str, str]]  # ("fit" or "top", preset, peer)
    k: int = 10
    split: tuple[str, float] = ("random", 0.1)


def time_call[T](function: Callable[[], T]) -> tuple[float, T]:
    """Returns the seconds that `function` takes, and its result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def fit_rbm(data: Interactions, preset: str, horizon: int | None = None) -> FittedModel:
    """Fits rbm-tf to `data` with `preset` and `horizon`."""
    from rbm_tf import Recommender

    seconds, model = time_call(lambda: Recommender.fit(data, preset=preset, horizon=horizon))
    predict = model.batch_scorer.predict_ratings if model.predicts_ratings else None
    if preset == "ratings":
        return FittedModel(seconds, predict)
    batch_rankers = [lambda k: list(model.recommend_all(k))]
    return FittedModel(seconds, predict, model.batch_scorer.get_top_items, batch_rankers)


def fit_svd(data: Interactions) -> FittedModel:
    """Fits Surprise's SVD to `data`."""
    import surprise

    rows = zip(data.user.tolist(), data.item.tolist(), data.value.tolist(), strict=True)
    train = surprise.Dataset(surprise.Reader()).construct_trainset([(*row, None) for row in rows])
    model = surprise.SVD(100, 60, init_std_dev=0.02, lr_all=0.007, reg_all=0.05, random_state=0)

    def predict_ratings(_: Interactions, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        return np.array([model.predict(*pair).est for pair in np.c_[user, item].tolist()])

    seconds, _ = time_call(lambda: model.fit(train))
    return FittedModel(seconds, predict_ratings)


def fit_myfm(data: Interactions) -> FittedModel:
    """Fits myFM's Bayesian factorization machine to `data`."""
    import myfm

    sizes = [len(data.user_ids) + 1, len(data.items) + 1]  # the last column is for cold ids

    def encode_one_hot(user: np.ndarray, item: np.ndarray) -> scipy.sparse.csr_matrix:
        user_codes, item_codes = (scipy.sparse.identity(size, format="csr") for size in sizes)
        return scipy.sparse.hstack([user_codes[user], item_codes[item]], "csr")

    design, model = encode_one_hot(data.user, data.item), myfm.MyFMRegressor(rank=24)
    options = {"n_iter": 100, "n_kept_samples": 95, "group_shapes": sizes}
    with redirect_stderr(io.StringIO()):  # its progress bar cannot be disabled
        seconds, _ = time_call(lambda: model.fit(design, data.value, **options))
    return FittedModel(seconds, lambda _, *pairs: model.predict(encode_one_hot(*pairs)).clip(1, 5))


def fit_als(data: Interactions, is_graded: bool, **settings: float) -> FittedModel:
    """Fits implicit's ALS to `data` with `settings`. If `is_graded`, ratings set the confidence."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import ThreadpoolController

    pairs, pools = data.merged, ThreadpoolController()
    confidence = np.interp(pairs.value, [2, 3, 4, 5], [1, 1.3, 2, 2.6] if is_graded else [1] * 4)
    matrix = scipy.sparse.csr_matrix(pairs.to_csr(confidence.astype(np.float32))).sorted_indices()
    with pools.limit(limits=1, user_api="blas"):  # as its authors advise: it has its own threads
        model = AlternatingLeastSquares(random_state=0, **settings)
        seconds, _ = time_call(lambda: model.fit(matrix, show_progress=False))

    def rank_items(_: Interactions, users: np.ndarray, k: int) -> np.ndarray:
        return model.recommend(users, matrix[users], k)[0]

    def recommend_all(blas_thread_count: int | None, k: int) -> None:
        with pools.limit(limits=blas_thread_count, user_api="blas"):
            model.recommend(np.arange(matrix.shape[0]), matrix, k)

    batch_rankers = [partial(recommend_all, thread_count) for thread_count in (1, None)]
    return FittedModel(seconds, None, rank_items, batch_rankers)


def fit_ease(data: Interactions) -> FittedModel:
    """Fits EASE to `data` with a fixed penalty."""
    from rbm_tf.ensemble.batch_scorer import BatchScorer
    from rbm_tf.ensemble.scorer import Scorer
    from rbm_tf.models.ease import Ease, EaseConfig

    scale = FeedbackScale.from_interactions(data)
    seconds, ease = time_call(lambda: Ease.fit(data, EaseConfig(penalty=750.0), scale))
    scorer = BatchScorer(Scorer.from_single_model(ease, len(data.items)))
    return FittedModel(seconds, None, scorer.get_top_items)


def fit_sasrec(data: Interactions, python: Path) -> FittedModel:
    """Times one epoch of SASRec on `data`, under the interpreter `python`."""
    with tempfile.TemporaryDirectory() as directory:
        events_path = Path(directory, "events.npz")
        np.savez(events_path, user=data.user, item=data.item)
        script = Path(__file__).with_name("sasrec_epoch.py")
        process = subprocess.run([python, script, events_path], capture_output=True, text=True)
    if process.returncode:
        raise RbmError(f"SASRec failed: {process.stderr[-500:]}")
    return FittedModel(float(process.stdout.split()[-1]))


def build_benchmark(flags: FlagValues) -> Benchmark:
    """Returns the benchmark for `flags.peers`."""
    presets = ["default", "accurate", "fast"]
    horizon = 1 if flags.peers == "sequences" else None
    models: dict[str, Callable[[Interactions], FittedModel]] = {
        f"rbm-tf {preset}": partial(fit_rbm, preset=preset, horizon=horizon) for preset in presets
    }
    als_comparisons = [("fit", "fast", ALS), ("top", "fast", ALS), ("top", "default", ALS)]
    if flags.peers == "wide":
        models[ALS] = partial(
            fit_als, is_graded=False, factors=256, regularization=120, alpha=50, iterations=10
        )
        comparisons = [("fit", "default", ALS), ("fit", "accurate", ALS)]
        return Benchmark(models, comparisons + als_comparisons, k=20)
    if flags.peers == "sequences":
        python = Path(flags.sasrec_dir, "bin", "python")
        if not python.exists():
            raise InputError(f"{python} is missing. Run make bench PEERS=sequences to build it.")
        models[SASREC] = partial(fit_sasrec, python=python)
        comparisons = [("fit", preset, SASREC) for preset in presets]
        return Benchmark(models, comparisons, split=("last", 1e-6))  # one test event per user
    models |= {
        "rbm-tf ratings": partial(fit_rbm, preset="ratings"),
        SVD: fit_svd,
        "myFM": fit_myfm,
        ALS: partial(fit_als, is_graded=True, factors=128, regularization=40, iterations=15),
        "EASE": fit_ease,
    }
    comparisons = [("fit", "ratings", SVD), ("fit", "accurate", "myFM"), ("fit", "default", SVD)]
    return Benchmark(models, comparisons + als_comparisons)


def measure_model(model: FittedModel, targets: Targets, k: int) -> dict[str, float]:
    """Returns the times of `model`, and its accuracy on `targets` with lists of length `k`."""
    metrics = {"fit": model.fit_seconds}
    if model.predict:
        metrics["RMSE"] = compute_rmse(targets.compute_errors(model.predict))
    if model.rank:
        metrics["nDCG"] = (
            targets.evaluate_ranker(model.rank, targets.users, k).metrics["ndcg"].mean()
        )
    if model.batch_rankers:
        rankers = [*model.batch_rankers] * 2  # the first call includes tracing
        metrics["top"] = min(time_call(partial(ranker, k))[0] for ranker in rankers)
    return metrics


def print_tables(results: Results, benchmark: Benchmark) -> None:
    """Prints `results`, and the time ratios that `benchmark` lists, as Markdown."""
    task_labels = {"fit": "Fit", "top": f"Top {benchmark.k} for all"}
    all_columns = [
        ("fit", "Fit (s)", ".1f"),
        ("RMSE", "RMSE", ".4f"),
        ("nDCG", f"nDCG@{benchmark.k}", ".4f"),
        ("top", f"{task_labels['top']} (s)", ".2f"),
    ]
    measured_keys = {key for metrics in results.values() for key in metrics}
    columns = [column for column in all_columns if column[0] in measured_keys]
    print(f"| Model | {' | '.join(header for _, header, _ in columns)} |")
    print("|---|" + "---:|" * len(columns))
    for name, metrics in results.items():
        cells = [format(metrics[key], spec) if key in metrics else "" for key, _, spec in columns]
        print(f"| {name} | {' | '.join(cells)} |")
    print("\n| Task | Peer | Speedup | Relative time |\n|---|---|---:|---:|")
    for task, preset, peer in benchmark.comparisons:
        if (name := f"rbm-tf {preset}") in results and peer in results:
            speedup = results[peer][task] / results[name][task]
            print(f"| {task_labels[task]}, {name} | {peer} | {speedup:.2f} | {1 / speedup:.2f} |")


def plot_results(results: Results, k: int, path: str) -> None:
    """Plots the nDCG@`k` and the RMSE of `results` against fit time, in the image `path`."""
    from matplotlib.figure import Figure

    labels = {"nDCG": f"nDCG@{k} (higher is better)", "RMSE": "RMSE (lower is better)"}
    keys = [key for key in labels if any(key in metrics for metrics in results.values())]
    figure = Figure((4.5 * len(keys), 3.6), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        for name, metrics in results.items():
            if key in metrics:
                point = metrics["fit"], metrics[key]
                axes.scatter(*point, color="#0b6bcb" if name.startswith("rbm") else "#777777")
                axes.annotate(name, point, (6, 0), textcoords="offset points", va="center")
        axes.set(xlabel="Seconds to fit", ylabel=labels[key])
        axes.set_xlim(0, 1.4 * axes.get_xlim()[1])  # leaves space for the labels
    figure.savefig(path, dpi=110)


def main(flags: FlagValues) -> None:
    """Runs the benchmark that `flags` describe."""
    benchmark, data = build_benchmark(flags), load(flags.data).interactions
    if flags.peers == "ratings" and data.feedback != "ratings":
        raise InputError(f"these rows are {data.feedback}. Pass --peers wide or --peers sequences.")
    if flags.test:
        test = read_test(flags.test, ReadOptions(feedback=data.feedback))
        split = Split("file", data, data, test)
    else:
        split = split_interactions(data, *benchmark.split, seed=0)
    import_tensorflow_quietly()
    logging.getLogger("rbm_tf").setLevel(logging.WARNING)
    targets = Targets(split, FeedbackScale.from_interactions(split.training).like_threshold)
    models = {
        name: fit
        for name, fit in benchmark.models.items()
        if {name, *name.replace(",", "").split()}.isdisjoint(flags.skip)
    }
    # Interleaved rounds spread the machine's load variation over all models. `replace` copies the
    # rows without the properties that a previous fit has cached.
    rounds = [
        {
            name: measure_model(fit(replace(split.training)), targets, benchmark.k)
            for name, fit in models.items()
        }
        for _ in range(flags.repeats)
    ]
    results = {
        name: {key: median(trial[name][key] for trial in rounds) for key in metrics}
        for name, metrics in rounds[0].items()
    }
    print_tables(results, benchmark)
    if flags.plot:
        plot_results(results, benchmark.k, flags.plot)


if __name__ == "__main__":
    command.run(main)
