"""Validation queries: histories, and the held-out events that a model should predict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ops.metrics import compute_ranking_metrics, find_hits

NDCG_CUTOFF = 10


@dataclass(frozen=True, eq=False)
class ValidationQueries:
    """A query is one user of `histories` and of `targets`. Hidden timestamps are NaN."""

    histories: Interactions
    targets: Interactions
    scale: FeedbackScale

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Returns the queries of `parts`, in order."""
        histories = _concatenate_users([part.histories for part in parts])
        return cls(histories, _concatenate_users([part.targets for part in parts]), parts[0].scale)

    def __len__(self) -> int:
        return len(self.histories.user_ids)

    @cached_property
    def has_timestamps(self) -> np.ndarray:
        """`[queries]`"""
        if self.histories.time is None:
            return np.zeros(len(self), bool)
        return np.bincount(self.histories.user, ~np.isnan(self.histories.time), len(self)) > 0

    def get_relevant_items(self, include_seen: bool) -> Interactions:
        """Returns the liked targets. Those in the history count only if `include_seen`."""
        targets, histories = self.targets.merged, self.histories
        is_relevant = self.scale.is_like(targets.value) & (histories.lengths[targets.user] > 0)
        if not include_seen:
            is_seen = find_hits(targets.user, targets.item[:, None], histories.user, histories.item)
            is_relevant &= ~is_seen[:, 0]
        return targets.select(is_relevant)

    def take(self, indices: np.ndarray) -> Self:
        """Returns the queries at `indices`."""

        def take_users(rows: Interactions) -> Interactions:
            query = np.arange(len(indices)).repeat(rows.lengths[indices])
            return rows.regroup(rows.get_user_rows(indices), query, len(indices))

        return type(self)(take_users(self.histories), take_users(self.targets), self.scale)

    def hide_timestamps(self) -> Self:
        """Returns the same queries with untimed histories."""
        if self.histories.time is None:
            return self
        return replace(self, histories=replace(self.histories, time=self.histories.time * np.nan))


def compute_ndcg(top_items: np.ndarray, queries: np.ndarray, relevant: Interactions) -> np.ndarray:
    """Returns the nDCG of `top_items` `[queries, k]` for `queries` that have `relevant` items."""
    hits = find_hits(queries, top_items, relevant.user, relevant.item)
    return compute_ranking_metrics(hits, relevant.lengths[queries])["ndcg"]


def _concatenate_users(parts: Sequence[Interactions]) -> Interactions:
    offsets = np.cumsum([0, *(len(part.user_ids) for part in parts[:-1])])
    users = [part.user + offset for part, offset in zip(parts, offsets, strict=True)]
    times = [part.time for part in parts if part.time is not None]
    return replace(
        parts[0],
        user_ids=np.concatenate([part.user_ids for part in parts]),
        user=np.concatenate(users).astype(np.int32),
        item=np.concatenate([part.item for part in parts]),
        value=np.concatenate([part.value for part in parts]),
        time=np.concatenate(times) if times else None,
    )
