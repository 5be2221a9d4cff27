"""Keras callbacks that record the metrics of every epoch."""

import csv
import io
from importlib.util import find_spec
from pathlib import Path

import keras
import tensorflow as tf

from rbm_tf.archive import open_atomic
from rbm_tf.errors import InputError
from rbm_tf.rbm.early_stopping import EpochRecord, LogRow


class CSVLog(keras.callbacks.Callback):
    """Rewrites the training log in `path` after every epoch, so resuming duplicates no row."""

    uses_step_loss = False

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    def on_train_begin(self, logs: dict[str, list[EpochRecord]]) -> None:
        """Keeps the list in `logs` to which the training loop appends."""
        self._records = logs["log"]

    def on_epoch_end(self, epoch: int, logs: LogRow) -> None:
        """Writes all records, which already include `epoch` and its `logs`."""
        rows = [record.to_row() for record in self._records]
        columns = dict.fromkeys(column for row in rows for column in row)
        text = io.StringIO()
        writer = csv.DictWriter(text, list(columns))
        writer.writeheader()
        writer.writerows(rows)
        with open_atomic(self.path) as file:
            file.write(text.getvalue().encode())


class TensorBoard(keras.callbacks.Callback):
    """Writes scalars to `log_directory`. Unlike Keras', it fails early without TensorBoard."""

    uses_step_loss = False

    def __init__(self, log_directory: str | Path) -> None:
        super().__init__()
        if find_spec("tensorboard") is None:
            raise InputError("--tensorboard_dir needs TensorBoard. Run: pip install tensorboard")
        self.log_directory = str(log_directory)

    def on_train_begin(self, logs: object = None) -> None:
        """Opens the event file. `logs` is unused."""
        self._writer = tf.summary.create_file_writer(self.log_directory)

    def on_epoch_end(self, epoch: int, logs: LogRow) -> None:
        """Writes the metrics in `logs` for the zero-based `epoch`."""
        with self._writer.as_default(step=epoch + 1):
            for name, value in logs.items():
                if name not in ("epoch", "rows"):
                    tf.summary.scalar(name, value)
        self._writer.flush()
