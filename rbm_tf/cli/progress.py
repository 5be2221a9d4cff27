"""Terminal output of training: a progress bar, per-epoch metrics and the final summary."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from rbm_tf.training.summary import Summary

type _Logs = Mapping[str, Any]  # the argument of a Keras callback

_EPOCH_METRIC_FORMATS = {
    "val_ndcg": "nDCG {:.4f}",
    "val_sequence_ndcg": "sequence nDCG {:.4f}",
    "val_rmse": "RMSE {:.4f}",
    "val_item_rmse": "item-based RMSE {:.4f}",
    "reconstruction_error": "reconstruction error {:.3f}",
    "free_energy_gap": "free energy difference {:+.3f}",
    "seconds": "{:.1f} s",
}
_METRIC_LABELS = {"ndcg": "nDCG@10", "rmse": "RMSE", "coverage": "coverage"}
MIN_REPORTED_REPEAT_FRACTION = 0.1


class ProgressBar(keras.callbacks.Callback):
    """Shows the estimated remaining time, and prints a line of metrics per epoch."""

    has_started, uses_step_loss = False, False

    def on_train_begin(self, logs: _Logs) -> None:
        self.has_started = True
        console = Console(stderr=True, highlight=False, soft_wrap=True)
        self.bar = Progress(
            TextColumn("epoch {task.completed:.1f} of about {task.total}"),
            BarColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not console.is_terminal,
        )
        self.task = self.bar.add_task("", completed=len(logs["log"]), visible=False)
        self.bar.start()

    def on_epoch_begin(self, epoch: int, logs: _Logs | None = None) -> None:
        self.bar.update(self.task, total=self.params["epochs"], visible=True)

    def on_train_batch_end(self, batch: int, logs: _Logs) -> None:
        self.bar.update(self.task, completed=logs["epochs"])

    def on_epoch_end(self, epoch: int, logs: _Logs) -> None:
        metrics = "  ".join(
            template.format(logs[name])
            for name, template in _EPOCH_METRIC_FORMATS.items()
            if name in logs
        )
        stage = "all rows" if logs["rows"] == "all" else "validation"
        self.bar.console.print(f"epoch {epoch + 1:>2}  {stage}  {metrics}")

    def on_train_end(self, logs: _Logs | None = None) -> None:
        if not self.bar.disable:
            self.bar.stop()


def format_outcome(summary: Summary, model_dir: str) -> Iterator[str]:
    """Yields the lines that report the `summary` of the model saved in `model_dir`."""
    yield from _format_validation_table(summary)
    repeat_fraction = summary["duplicates"] / summary["events"]
    if repeat_fraction >= MIN_REPORTED_REPEAT_FRACTION and summary["feedback"] != "ratings":
        yield (
            f"{repeat_fraction:.0%} of the events repeat a user-item pair. Recommendations exclude "
            "seen items, unless you pass --seen include to recommend, query or evaluate."
        )
    if summary.get("refresh"):
        yield _format_comparison(summary)
    yield (
        f"Trained on {summary['ratings']:,} user-item pairs of {summary['users']:,} users and "
        f"{summary['items']:,} items in {summary['fit_seconds']:.1f} s. "
        f"The model is in {model_dir}."
    )


def _format_validation_table(summary: Summary) -> Iterator[str]:
    """Yields the base models' metrics and marginal gains, if any rows were held out."""
    metrics = [name for name in ("ndcg", "rmse") if f"val_rbms_{name}" in summary]
    if not metrics:
        return

    def format_cells(values: Mapping[str, object], prefix: str = "") -> Iterator[str]:
        for metric in metrics:
            for key, format_spec in ((prefix + metric, ".4f"), (f"adds_{metric}", "+z.4f")):
                yield format(values[key], format_spec) if key in values else ""

    header = [label for metric in metrics for label in (_METRIC_LABELS[metric], "gain")]
    rows = [["Validation", *header, "used"]]
    for name, report in summary["components"].items():
        rows.append([f"  {name}", *format_cells(report), "yes" if report["used"] else "no"])
    rows.append(["  RBMs alone", *format_cells(summary, "val_rbms_")])
    rows.append(["  ensemble", *format_cells(summary, "val_")])
    name_width = max(len(row[0]) for row in rows)
    for name, *cells in rows:
        yield (name.ljust(name_width) + "".join(cell.rjust(9) for cell in cells)).rstrip()


def _format_comparison(summary: Summary) -> str:
    refresh = summary["refresh"]
    new, previous = refresh["new"], refresh["earlier"]
    if not (new and previous):
        return "No new rows could be held out to compare this model with the previous one."
    metrics = ", ".join(
        f"{_METRIC_LABELS[name]} {value:.4f} (was {previous[name]:.4f})"
        for name, value in new.items()
    )
    return f"On the new rows of {refresh['users']:,} users, unseen by both models: {metrics}."
