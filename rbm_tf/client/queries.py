"""The typed query methods that `Recommender` and `Client` share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Unpack

from rbm_tf.client.options import Ids, QueryKeywords, QueryOptions
from rbm_tf.client.padding import (
    Event,
    History,
    Id,
    Tensors,
    has_times,
    pad_events,
    pad_lists,
    to_events,
    to_id_tensor,
    to_ids,
    to_k_tensor,
)
from rbm_tf.client.status import ServingError

# Well under a server's limit of 32 MiB, since JSON may take three times the bytes of UTF-8.
# An id costs at least _ID_OVERHEAD_BYTES, so this also enforces MAX_REQUEST_IDS.
_MAX_BATCH_BYTES = 8 * 2**20
_ID_OVERHEAD_BYTES = 4  # quotes and a separator
_EVENT_OVERHEAD_BYTES = _ID_OVERHEAD_BYTES + 40  # with a value and a time


@dataclass(frozen=True)
class Match:
    """An `item` with its `title` and `score`. A higher score is better."""

    item: str
    title: str
    score: float


@dataclass(frozen=True)
class Pick(Match):
    """A recommendation. `predicted_rating` is 0 if the model predicts no ratings."""

    predicted_rating: float


@dataclass(frozen=True)
class Prediction:
    """The `predicted_rating` of `item`, and the `probabilities` of the rating levels."""

    item: str
    predicted_rating: float
    probabilities: dict[float, float]


class QueryInterface(ABC):
    """Typed calls on top of the exported signatures.

    A history is ordered oldest first. It is a mapping of id to value, or a sequence of ids, of
    (id, value) or of (id, value, time). A value is a rating, a count or an event's weight. The ids
    1 and "1" are the same.

    Results are in `allow` or `allow_file`, in neither `deny` nor `deny_file`, and have any of
    `genres`. `seen` says whether to "exclude" the history's own items, "include" them, or return
    "only" them. `diversity`, from 0 to 1, reranks the results by maximal marginal relevance.

    A query uses the signature with the fewest inputs that supports it, which is the fastest.
    """

    rows_per_call = 64  # TF Serving rejects more than max_batch_size in serving/batching.config

    @abstractmethod
    def call(self, signature: str, inputs: Tensors) -> Tensors:
        """Runs `signature` on `inputs`. String outputs are object arrays of bytes or str."""

    def recommend(
        self, history: History, k: int = 10, **options: Unpack[QueryKeywords]
    ) -> list[Pick]:
        """Returns the top `k` items for a user with `history`, subject to `options`."""
        return self.recommend_batch([history], k, **options)[0]

    def recommend_batch(
        self, histories: Iterable[History], k: int = 10, **options: Unpack[QueryKeywords]
    ) -> list[list[Pick]]:
        """Returns the result of `recommend` for all `histories`, with one `k` and `options`."""
        query_options = QueryOptions.from_kwargs(**options)
        rows = [to_events(history) for history in histories]
        signature, common_inputs = "recommend", {"k": to_k_tensor(k)}
        include_times = query_options.has_ranking_options or any(map(has_times, rows))
        if include_times:
            signature = "recommend_with_options"
            common_inputs |= query_options.to_tensors()
        elif query_options.has_filters:
            signature = "recommend_filtered"
            common_inputs |= query_options.to_filter_tensors()

        results: list[list[Pick]] = []
        max_row_count = self.rows_per_call
        while (start := len(results)) < len(rows):
            batch = _truncate_batch(rows[start : start + max_row_count], common_inputs)
            inputs = pad_events(batch, include_times)
            inputs |= {name: row.repeat(len(batch), axis=0) for name, row in common_inputs.items()}
            try:
                results += _to_recommendations(self.call(signature, inputs))
            except ServingError as error:
                if not error.is_too_large or len(batch) == 1:
                    raise
                max_row_count = len(batch) // 2  # the server's limits are lower than the client's
        return results

    def recommend_for_user(
        self, user: Id, k: int = 10, **options: Unpack[QueryKeywords]
    ) -> list[Pick]:
        """Returns the top `k` items for the training history of `user`, subject to `options`."""
        query_options = QueryOptions.from_kwargs(**options)
        signature, inputs = "recommend_for_user", {"user": to_id_tensor(user), "k": to_k_tensor(k)}
        if query_options.has_filters or query_options.has_ranking_options:
            signature = "recommend_for_user_with_options"
            inputs |= query_options.to_tensors()
        return _to_recommendations(self.call(signature, inputs))[0]

    def predict_ratings(self, history: History, items: Ids) -> list[Prediction]:
        """Predicts the ratings of `items`, in their order, for a user with `history`."""
        ids = to_ids("items", items)
        inputs = pad_events([_sort_by_time(to_events(history))]) | pad_lists("candidates", [ids])
        outputs = self.call("predict_ratings", inputs)
        # Through str, so that the level 0.1 has the key 0.1, not the nearest float32.
        levels = outputs["levels"][0].astype(str).astype(float).tolist()
        (rows,) = _unpad_outputs(outputs, "predicted_ratings", "probabilities")
        return [
            Prediction(item, rating, dict(zip(levels, probabilities, strict=True)))
            for item, (rating, probabilities) in zip(ids, rows, strict=True)
        ]

    def similar_items(
        self, item: Id, k: int = 10, *, history: History = (), **options: Unpack[QueryKeywords]
    ) -> list[Match]:
        """Returns the `k` nearest neighbors of `item`, or none if it is unknown.

        `seen` in `options` refers to the items of `history`.
        """
        query_options = _merge_seen_filter(QueryOptions.from_kwargs(**options), to_events(history))
        signature, inputs = "similar_items", {"item": to_id_tensor(item), "k": to_k_tensor(k)}
        if query_options.has_filters or query_options.diversity:
            signature = "similar_items_with_options"
            inputs |= query_options.to_tensors(include_seen=False)
        return _to_matches(self.call(signature, inputs))

    def explain(self, history: History, item: Id, k: int = 5) -> list[Match]:
        """Returns the `k` items of `history` whose removal lowers the log score of `item` most."""
        events = to_events(history)
        is_timed = has_times(events)
        inputs = pad_events([events], is_timed) | {"item": to_id_tensor(item), "k": to_k_tensor(k)}
        return _to_matches(self.call("explain_with_times" if is_timed else "explain", inputs))


def _truncate_batch(rows: list[list[Event]], common_inputs: Tensors) -> list[list[Event]]:
    """Returns the longest prefix of `rows` that fits in one request, and at least one row."""
    if len(rows) == 1:
        return rows
    string_inputs = [array for array in common_inputs.values() if array.dtype == object]
    common_bytes = sum(
        len(text.encode()) + _ID_OVERHEAD_BYTES for array in string_inputs for text in array.flat
    )
    id_bytes = max_length = 0
    for row_count, row in enumerate(rows, 1):
        id_bytes += sum(len(item.encode()) for item, _, _ in row)
        max_length = max(max_length, len(row))
        row_bytes = common_bytes + max_length * _EVENT_OVERHEAD_BYTES
        if id_bytes + row_count * row_bytes > _MAX_BATCH_BYTES:
            return rows[: max(row_count - 1, 1)]
    return rows


def _sort_by_time(events: list[Event]) -> list[Event]:
    """Rating prediction needs only the order. An event without a time keeps its index."""
    timed_events = iter(
        sorted((event for event in events if has_times([event])), key=itemgetter(2))
    )
    return [next(timed_events) if has_times([event]) else event for event in events]


def _merge_seen_filter(options: QueryOptions, events: list[Event]) -> QueryOptions:
    """Expresses `options.seen` through `allow` and `deny`."""
    seen = {item for item, _, _ in events}
    if options.seen == "only":
        allow = seen if options.allow is None else seen.intersection(options.allow)
        return replace(options, allow=sorted(allow))
    return replace(options, deny=[*options.deny, *seen]) if options.seen == "exclude" else options


def _to_recommendations(outputs: Tensors) -> list[list[Pick]]:
    rows = _unpad_outputs(outputs, "items", "titles", "scores", "predicted_ratings")
    return [[Pick(*fields) for fields in row] for row in rows]


def _to_matches(outputs: Tensors) -> list[Match]:
    (row,) = _unpad_outputs(outputs, "items", "titles", "scores")
    return [Match(*fields) for fields in row]


def _unpad_outputs(outputs: Tensors, *names: str) -> list[Iterable[tuple[Any, ...]]]:
    """Returns the first `count` results per row, as tuples of the outputs `names`."""
    return [
        zip(*(_decode_strings(outputs[name][row, :count].tolist()) for name in names), strict=True)
        for row, count in enumerate(outputs["count"].tolist())
    ]


def _decode_strings(values: list[object]) -> list[object]:
    return [value.decode() if isinstance(value, bytes) else value for value in values]
