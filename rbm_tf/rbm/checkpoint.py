"""Checkpoints, from which the same command resumes an interrupted training run."""

from pathlib import Path
from time import monotonic

import tensorflow as tf

from rbm_tf.archive import read_archive, write_archive
from rbm_tf.rbm.early_stopping import EpochRecord

MIN_WRITE_INTERVAL_RATIO = (
    20  # the minimum interval between writes, as a multiple of a write's duration
)


class Checkpoint:
    """Stores `variables` in `path`. `fingerprint` identifies the data, settings and replicas."""

    def __init__(self, path: Path, fingerprint: str, variables: list[tf.Variable]) -> None:
        self.path, self.fingerprint, self.variables = path, fingerprint, variables
        self._next_write_time = 0.0

    def restore(self) -> list[EpochRecord] | None:
        """Assigns the variables and returns the records, or None if the fingerprint differs."""
        with read_archive(self.path, "Delete it to train from the start.") as (header, arrays):
            if header["fingerprint"] != self.fingerprint:
                return None
            for index, variable in enumerate(self.variables):
                variable.assign(arrays[str(index)])
            return [EpochRecord.from_row(row) for row in header["progress"]["log"]]

    def save_if_due(self, records: list[EpochRecord]) -> None:
        """Writes the variables and `records`, unless the previous write is too recent."""
        start_time = monotonic()
        if start_time < self._next_write_time:
            return
        progress = {"log": [record.to_row() for record in records]}
        arrays = ((str(index), variable.numpy()) for index, variable in enumerate(self.variables))
        write_archive(self.path, {"fingerprint": self.fingerprint, "progress": progress}, arrays)
        self._next_write_time = start_time + MIN_WRITE_INTERVAL_RATIO * (monotonic() - start_time)
