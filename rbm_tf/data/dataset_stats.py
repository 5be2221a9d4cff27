"""Dataset size statistics, which detect accidental data loss between two models."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rbm_tf.data.interactions import Interactions

# Lower bounds on the fraction of users, and of user-item pairs, that a newer log retains.
MIN_RETAINED_FRACTION = 0.6
MIN_TRUNCATED_LOG_FRACTION = 0.75  # a log that ends sooner than before is already suspect
MIN_SLIDING_WINDOW_FRACTION = 0.2  # a window may be shortened on purpose
MIN_WINDOW_SHIFT_FRACTION = 0.1  # of the previous time range; a smaller shift may be chance


@dataclass(frozen=True)
class DatasetStats:
    """The numbers of active users and of distinct user-item pairs."""

    user_count: int
    pair_count: int
    time_range: tuple[float, float] | None = None  # the first and the last timestamp

    @classmethod
    def from_interactions(cls, rows: Interactions) -> Self:
        """Returns the statistics of `rows`."""
        time = rows.time if rows.has_timestamps else None
        time_range = None if time is None else (float(time.min()), float(time.max()))
        return cls(int(np.count_nonzero(rows.lengths)), len(rows.merged), time_range)

    def has_shrunk_from(self, previous: DatasetStats) -> bool:
        """Returns whether too few of the users or pairs of `previous` remain."""
        min_fraction = MIN_RETAINED_FRACTION
        if self.time_range and previous.time_range:
            (start, end), (previous_start, previous_end) = self.time_range, previous.time_range
            min_shift = MIN_WINDOW_SHIFT_FRACTION * (previous_end - previous_start)
            if end < previous_end:
                min_fraction = MIN_TRUNCATED_LOG_FRACTION
            elif previous_start + min_shift < start < previous_end < end:
                min_fraction = MIN_SLIDING_WINDOW_FRACTION
        return (
            self.user_count < min_fraction * previous.user_count
            or self.pair_count < min_fraction * previous.pair_count
        )

    def __str__(self) -> str:
        return f"{self.pair_count:,} user-item pairs of {self.user_count:,} users"
