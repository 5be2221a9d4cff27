"""Interactions together with the results of reading them."""

from dataclasses import dataclass, field

from rbm_tf.data.ingestion_state import IngestionState
from rbm_tf.data.interactions import Interactions


@dataclass(frozen=True, eq=False)
class Dataset:
    """What `sources.load` returns."""

    interactions: Interactions
    notes: list[str] = field(default_factory=list)  # log messages for the user
    skipped_row_count: int = 0  # of invalid rows
    guest_row_count: int = 0  # of rows without a user, which are not errors
    scale: tuple[float, float] | None = None  # the minimum and maximum rating, if declared
    ingestion_state: IngestionState = field(default_factory=IngestionState)
