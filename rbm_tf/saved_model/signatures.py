"""The exported signatures, from raw ids to raw ids. `Recommender` runs the same functions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.ensemble.explanations import MAX_EXPLANATION_CANDIDATES, explain_item
from rbm_tf.ensemble.mmr import MAX_MMR_CANDIDATES, rerank_mmr
from rbm_tf.ensemble.scorer import EXTRA_CANDIDATE_COUNT, Scorer
from rbm_tf.limits import MAX_HISTORY_LENGTH, MAX_K
from rbm_tf.ops.history_batch import HistoryBatch
from rbm_tf.ops.sparse import EXCLUDED_LOGIT, SparseBatch, to_column
from rbm_tf.ops.top_k import Ranking
from rbm_tf.saved_model.genres import GenreFilter
from rbm_tf.saved_model.request_chunking import MemoryEstimator, check_request_size, map_row_chunks
from rbm_tf.saved_model.request_parsing import (
    Vocabulary,
    build_length_mask,
    parse_diversity,
    parse_events,
    parse_seen,
    validate_rows,
)
from rbm_tf.saved_model.returns import apply_returns
from rbm_tf.training.trained_model import TrainedModel

Tensors = dict[str, Tensor]

_HISTORY = ("items", "ratings", "length")
_FILTERS = ("allow", "allow_length", "deny", "deny_length", "genres", "genres_length")
_OPTIONS = (*_FILTERS, "seen", "diversity")
_ID_LISTS = ("items", "candidates", "allow", "deny", "genres")
_FLOAT_DTYPES = {"ratings": tf.float32, "times": tf.float64, "diversity": tf.float32}
_RANKING_DTYPES = (tf.int32, tf.float32, tf.bool, tf.float32)


class SignatureSpec(NamedTuple):
    """TF Serving has no optional inputs, so one `function` is exported with several `inputs`."""

    function: Callable[[Tensors], Tensors]
    inputs: tuple[str, ...]


def trace_signature(spec: SignatureSpec) -> tf.types.experimental.ConcreteFunction:
    """Traces `spec` into a function that takes its inputs as keyword arguments."""
    input_specs = {name: _get_tensor_spec(name) for name in spec.inputs}

    def run_signature(**inputs: Tensor) -> Tensors:
        # TF Serving checks no shapes, and a wrong rank could broadcast into wrong results.
        inputs = {
            name: tf.ensure_shape(inputs[name], input_specs[name].shape) for name in spec.inputs
        }
        if "seen" not in inputs and "times" not in inputs:
            return spec.function(inputs)
        # An assertion would fail every request of a batch, so an invalid row gets no results.
        error = validate_rows(inputs)
        k = tf.where(tf.equal(error, ""), inputs["k"], 0)
        return spec.function(inputs | {"k": k}) | {"error": error}

    return tf.function(run_signature, autograph=False).get_concrete_function(**input_specs)


class ServingModule(tf.Module):
    """Wraps `scorer` with the catalog of `model`. Holds no user id and no history."""

    def __init__(self, model: TrainedModel, scorer: Scorer) -> None:
        super().__init__()
        catalog = model.interactions.items
        self.scorer, self.scale = scorer, model.scale
        self.vocabulary, self.genre_filter = Vocabulary(catalog.ids), GenreFilter(catalog.genres)
        self.has_quantities = bool(model.ingestion_state.has_quantities)
        self.memory = MemoryEstimator(scorer, self.genre_filter.entry_count)
        # The extra entry pads the results.
        self.ids = tf.Variable(np.append(catalog.ids, ""), trainable=False)
        self.titles = tf.Variable(np.append(catalog.titles, ""), trainable=False)

    def get_signature_specs(self) -> dict[str, SignatureSpec]:
        """Returns the signatures by name."""
        specs = {
            "recommend": SignatureSpec(self._recommend, (*_HISTORY, "k")),
            "recommend_filtered": SignatureSpec(self._recommend, (*_HISTORY, "k", *_FILTERS)),
            "recommend_with_options": SignatureSpec(
                self._recommend, (*_HISTORY, "times", "k", *_OPTIONS)
            ),
            "similar_items": SignatureSpec(self._find_similar_items, ("item", "k")),
            "similar_items_with_options": SignatureSpec(
                self._find_similar_items, ("item", "k", *_FILTERS, "diversity")
            ),
            "explain": SignatureSpec(self._explain, (*_HISTORY, "item", "k")),
            "explain_with_times": SignatureSpec(self._explain, (*_HISTORY, "times", "item", "k")),
        }
        if self.scorer.predicts_ratings:
            inputs = (*_HISTORY, "candidates", "candidates_length")
            specs["predict_ratings"] = SignatureSpec(self._predict_ratings, inputs)
        return specs

    def recommend_items(
        self, inputs: Tensors, get_events: Callable[[Tensors], HistoryBatch], max_length: Tensor
    ) -> Tensors:
        """Returns the outputs of a `recommend` signature for `inputs`.

        `get_events` returns the histories of a chunk, which have at most `max_length` events.
        """

        def rank_chunk(chunk: Tensors) -> Ranking:
            seen = parse_seen(chunk["seen"]) if "seen" in chunk else None
            diversity = parse_diversity(chunk["diversity"]) if "diversity" in chunk else None
            scores = self.scorer.score_histories(get_events(chunk).merge_repeats(self.scale), seen)
            return scores.get_top_k(chunk["k"], self._build_filter_mask(chunk), diversity)

        ranking = self._rank_in_chunks(
            rank_chunk, inputs, lambda k: self.memory.estimate_ranking_bytes(max_length + k)
        )
        ratings = tf.where(ranking.is_valid, ranking.ratings, 0.0)
        return self._to_outputs(ranking) | {"predicted_ratings": ratings}

    def _recommend(self, inputs: Tensors) -> Tensors:
        return self.recommend_items(inputs, self._parse_events, _get_width(inputs["items"]))

    def _find_similar_items(self, inputs: Tensors) -> Tensors:
        def rank_chunk(chunk: Tensors) -> Ranking:
            item, k = self.vocabulary.table.lookup(chunk["item"]), chunk["k"]
            similarity, is_allowed = self.scorer.similarity, self._build_filter_mask(chunk)
            if "diversity" not in chunk:
                return similarity.find_similar(item, k, is_allowed)
            candidate_count = tf.maximum(k + EXTRA_CANDIDATE_COUNT, MAX_MMR_CANDIDATES)
            neighbors = similarity.find_similar(item, candidate_count, is_allowed)
            # At diversity 1, similarity to `item` and to a selected result have equal weight.
            cosines = tf.where(neighbors.is_valid, neighbors.scores, EXCLUDED_LOGIT)
            diversity = parse_diversity(chunk["diversity"])
            order = rerank_mmr(cosines, neighbors.items, k, diversity, similarity)
            items = tf.gather(neighbors.items, order.items, batch_dims=1)
            return Ranking(items, order.scores, order.is_valid)

        ranking = self._rank_in_chunks(rank_chunk, inputs, self.memory.estimate_ranking_bytes)
        return self._to_outputs(ranking)

    def _explain(self, inputs: Tensors) -> Tensors:
        def rank_chunk(chunk: Tensors) -> Ranking:
            item = self.vocabulary.table.lookup(chunk["item"])
            histories = self._parse_events(chunk).merge_repeats(self.scale)
            max_event_count = self.memory.max_rescored_event_count
            return explain_item(self.scorer, histories, item, chunk["k"], max_event_count)

        row_bytes = self.memory.estimate_explanation_bytes(_get_width(inputs["items"]))
        inputs = inputs | {"k": tf.minimum(inputs["k"], MAX_EXPLANATION_CANDIDATES)}
        return self._to_outputs(self._rank_in_chunks(rank_chunk, inputs, lambda _: row_bytes))

    def _predict_ratings(self, inputs: Tensors) -> Tensors:
        """Splits long rows of candidates into segments, and scores those as separate rows."""
        width, lengths = _get_width(inputs["candidates"]), inputs["candidates_length"]
        levels = list(self.scale.levels)
        row_count = check_request_size(tf.size(lengths), _count_ids_per_row(inputs), width)
        lengths = tf.clip_by_value(lengths, 0, tf.minimum(width, MAX_HISTORY_LENGTH))
        segment_length = tf.clip_by_value(width, 1, self.memory.max_segment_length)
        segments_per_row = tf.maximum(-(-width // segment_length), 1)

        def rate_chunk(chunk: Tensors) -> list[Tensor]:
            row = chunk["segment"] // segments_per_row
            start = chunk["segment"] % segments_per_row * segment_length
            is_candidate = build_length_mask(tf.gather(lengths, row) - start, segment_length)
            coordinates = tf.cast(tf.where(is_candidate), tf.int32)
            segment, offset = tf.unstack(coordinates, 2, axis=1)
            input_coordinates = [tf.gather(row, segment), tf.gather(start, segment) + offset]
            ids = tf.gather_nd(inputs["candidates"], tf.stack(input_coordinates, axis=1))
            events = self._parse_events({name: tf.gather(inputs[name], row) for name in _HISTORY})
            candidates = SparseBatch(
                segment, self.vocabulary.table.lookup(ids), events.user_count, self.vocabulary.size
            )
            scores = self.scorer.score_histories(events.merge_repeats(self.scale))
            probabilities = tf.transpose(scores.predict_rating_probabilities(candidates))
            shape = [events.user_count, segment_length, len(levels)]
            dense = tf.scatter_nd(coordinates, probabilities, shape)
            return [tf.reshape(dense, [events.user_count, segment_length * len(levels)])]

        segment_count = row_count * segments_per_row
        entry_count = _get_width(inputs["items"]) + segment_length
        (probabilities,) = map_row_chunks(
            rate_chunk,
            {"segment": tf.range(segment_count)},
            [tf.float32],
            row_count=segment_count,
            output_width=segment_length * len(levels),
            row_bytes=self.memory.estimate_rating_bytes(entry_count),
        )
        padded_shape = [row_count, segments_per_row * segment_length, len(levels)]
        probabilities = tf.reshape(probabilities, padded_shape)[:, :width]
        return {
            "predicted_ratings": tf.reduce_sum(probabilities * levels, axis=2),
            "probabilities": probabilities,
            "levels": tf.tile([levels], [row_count, 1]),
            "count": lengths,
        }

    def _rank_in_chunks(
        self,
        rank_chunk: Callable[[Tensors], Ranking],
        inputs: Tensors,
        estimate_row_bytes: Callable[[Tensor], Tensor],
    ) -> Ranking:
        """`estimate_row_bytes` receives the largest `k` of the request."""

        def compute_ranking_fields(chunk: Tensors) -> list[Tensor]:
            items, scores, is_valid, ratings = rank_chunk(chunk)
            return [items, scores, is_valid, tf.zeros_like(scores) if ratings is None else ratings]

        k = tf.clip_by_value(inputs["k"], 0, min(MAX_K, self.vocabulary.size))
        max_k = tf.maximum(tf.reduce_max(k), 1)
        row_bytes = estimate_row_bytes(max_k)
        if "genres" in inputs:
            row_bytes += self.genre_filter.estimate_row_bytes(inputs["genres"])
        fields = map_row_chunks(
            compute_ranking_fields,
            inputs | {"k": k},
            _RANKING_DTYPES,
            row_count=check_request_size(tf.size(k), _count_ids_per_row(inputs), max_k),
            output_width=max_k,
            row_bytes=row_bytes,
        )
        return Ranking(*fields)

    def _parse_events(self, chunk: Tensors) -> HistoryBatch:
        items, ratings, length = (chunk[name] for name in _HISTORY)
        events = parse_events(self.vocabulary, items, ratings, length, chunk.get("times"))
        return apply_returns(events, self.scale) if self.has_quantities else events

    def _build_filter_mask(self, chunk: Tensors) -> Tensor | None:
        """Returns `[rows, items]`, or None without filters. A filter of length 0 is disabled."""
        if "allow" not in chunk:
            return None
        is_allowed = self.vocabulary.encode_multi_hot(chunk["allow"], chunk["allow_length"])
        is_denied = self.vocabulary.encode_multi_hot(chunk["deny"], chunk["deny_length"])
        has_genre = self.genre_filter.build_mask(chunk["genres"], chunk["genres_length"])
        is_allowed |= to_column(chunk["allow_length"]) <= 0
        has_genre |= to_column(chunk["genres_length"]) <= 0
        return is_allowed & has_genre & ~is_denied

    def _to_outputs(self, ranking: Ranking) -> Tensors:
        items = tf.where(ranking.is_valid, ranking.items, self.vocabulary.size)
        return {
            "items": tf.gather(self.ids, items),
            "titles": tf.gather(self.titles, items),
            "scores": tf.where(ranking.is_valid, ranking.scores, 0.0),
            "count": ranking.lengths,
        }


class KnownUsersModule(tf.Module):
    """The training histories of `model`, which `serving_module` scores by user id."""

    def __init__(self, model: TrainedModel, serving_module: ServingModule) -> None:
        super().__init__()
        data = model.interactions
        self.serving_module, self.vocabulary = serving_module, Vocabulary(data.user_ids)
        # Index 0 is an empty history for unknown ids.
        self.end_offsets = tf.Variable(data.offsets, trainable=False)
        self.lengths = tf.Variable(np.append(0, data.lengths.clip(max=MAX_HISTORY_LENGTH)), False)
        self.item, self.value = tf.Variable(data.item, False), tf.Variable(data.value, False)
        self.time = None if data.time is None else tf.Variable(data.time, False)

    def get_signature_specs(self) -> dict[str, SignatureSpec]:
        """Returns the signatures by name."""
        return {
            "recommend_for_user": SignatureSpec(self._recommend, ("user", "k")),
            "recommend_for_user_with_options": SignatureSpec(
                self._recommend, ("user", "k", *_OPTIONS)
            ),
        }

    def _recommend(self, inputs: Tensors) -> Tensors:
        user = self.vocabulary.table.lookup(inputs["user"]) + 1
        lengths = tf.pad(tf.gather(self.lengths, user), [[0, 1]])  # a request may have no rows
        max_length = tf.cast(tf.reduce_max(lengths), tf.int32)
        inputs = inputs | {"user": user}
        return self.serving_module.recommend_items(inputs, self._gather_events, max_length)

    def _gather_events(self, chunk: Tensors) -> HistoryBatch:
        end_offsets = tf.gather(self.end_offsets, chunk["user"])
        lengths = tf.gather(self.lengths, chunk["user"])
        indices = tf.ragged.range(end_offsets - lengths, end_offsets).values
        item, value = tf.gather(self.item, indices), tf.gather(self.value, indices)
        time = None if self.time is None else tf.gather(self.time, indices)
        item_count = self.serving_module.vocabulary.size
        return HistoryBatch.from_lengths(tf.cast(lengths, tf.int32), item, value, item_count, time)


def _get_tensor_spec(name: str) -> tf.TensorSpec:
    is_count = name == "k" or name.endswith("length")
    dtype = tf.int32 if is_count else _FLOAT_DTYPES.get(name, tf.string)
    rank = 2 if name in (*_ID_LISTS, "ratings", "times") else 1
    return tf.TensorSpec([None] * rank, dtype, name)


def _get_width(matrix: Tensor) -> Tensor:
    return tf.shape(matrix)[1]


def _count_ids_per_row(inputs: Tensors) -> Tensor:
    """Includes the padding."""
    widths = [_get_width(inputs[name]) for name in _ID_LISTS if name in inputs]
    return tf.reduce_sum(tf.cast(tf.stack(widths), tf.float32)) if widths else 0.0
