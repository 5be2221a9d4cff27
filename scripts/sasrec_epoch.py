"""Prints the seconds of one epoch of RecTools' SASRec, on an .npz file of user and item indices.

bench_speed.py runs this in a separate environment, since RecTools needs pandas 2. Only the epoch
is timed: not the imports, the data preparation or the construction of the model.
"""

import sys
import time

import numpy as np
import pandas as pd
from pytorch_lightning import Callback, Trainer
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel


class EpochTimer(Callback):
    """Prints the duration of every training epoch."""

    def on_train_epoch_start(self, *_: object) -> None:
        self.start_time = time.perf_counter()

    def on_train_epoch_end(self, *_: object) -> None:
        print(time.perf_counter() - self.start_time)


def build_trainer() -> Trainer:
    """Returns a one-epoch CPU trainer whose only output is the timer's."""
    disabled = ("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing")
    return Trainer(
        accelerator="cpu", max_epochs=1, callbacks=[EpochTimer()], **dict.fromkeys(disabled, False)
    )


def main(path: str) -> None:
    """Trains on the events in `path`, which are in chronological order within a user."""
    events = np.load(path)
    timestamps = pd.to_datetime(np.arange(len(events["user"])), unit="s")
    columns = {Columns.User: events["user"], Columns.Item: events["item"]}
    frame = pd.DataFrame(columns | {Columns.Weight: 1.0, Columns.Datetime: timestamps})
    sizes = {"n_blocks": 2, "n_heads": 1, "n_factors": 64, "session_max_len": 200}
    model = SASRecModel(**sizes, loss="softmax", get_trainer_func=build_trainer)
    model.fit(Dataset.construct(frame))


if __name__ == "__main__":
    main(sys.argv[1])
