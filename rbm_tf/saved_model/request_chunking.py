"""Bounds a request's memory and time inside the graph, since TF Serving runs nothing else.

A request over the limits is rejected before scoring. Any other is scored in chunks of rows.
"""

from collections.abc import Callable, Mapping, Sequence
from math import prod

import tensorflow as tf
from tensorflow import Tensor
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from rbm_tf.ensemble.explanations import MAX_EXPLANATION_CANDIDATES, MAX_RESCORED_EVENTS
from rbm_tf.ensemble.mmr import MAX_MMR_CANDIDATES
from rbm_tf.ensemble.scorer import EXTRA_CANDIDATE_COUNT, Scorer
from rbm_tf.limits import MAX_REQUEST_IDS, MAX_RESULTS, MAX_ROWS, REQUEST_TOO_LARGE_MESSAGE

MAX_CHUNK_BYTES = 400_000_000
MAX_CHUNK_COUNT = 256  # bounds the time
MIN_SEGMENT_LENGTH = 1_000  # in candidates, so that one row never exceeds MAX_CHUNK_COUNT

_FLOAT_BYTES = 4
_MASK_BYTES = 24  # per item: the filters, the seen items, the summed score and its ranking
_WEIGHT_COPY_COUNT = 3  # the gathered item weights, the user's vector, and their product
_MIN_ENTRY_BYTES = 1_000
_RESCORING_FACTOR = 2  # an explanation computes the score features separately
_LIMIT_ERROR = (
    f"{REQUEST_TOO_LARGE_MESSAGE}. With its padding it may hold {MAX_ROWS:,} rows, "
    f"{MAX_REQUEST_IDS:,} ids and {MAX_RESULTS:,} results, and over {MAX_CHUNK_COUNT} rows only "
    "if they are short. Send fewer rows."
)


class MemoryEstimator:
    """Upper bounds on one row's bytes, from `scorer`'s weights and `genre_entry_count`.

    An entry is an event, a result or a candidate.
    """

    def __init__(self, scorer: Scorer, genre_entry_count: int) -> None:
        shapes = [weight.shape for group in scorer.weights.values() for weight in group.values()]
        item_dim = sum(prod(shape[1:]) for shape in shapes if shape[:1] == [scorer.item_count])
        self._entry_bytes = max(_FLOAT_BYTES * _WEIGHT_COPY_COUNT * item_dim, _MIN_ENTRY_BYTES)
        self._score_bytes = scorer.item_count * (_FLOAT_BYTES * len(scorer.weights) + _MASK_BYTES)
        self._score_bytes += _FLOAT_BYTES * 2 * genre_entry_count
        self._score_bytes += _FLOAT_BYTES * scorer.searched_item_count * item_dim
        candidate_count = (
            max(scorer.ensemble.min_candidate_count, MAX_MMR_CANDIDATES) + EXTRA_CANDIDATE_COUNT
        )
        self._reranking_bytes = candidate_count * self._entry_bytes
        self._rescored_event_bytes = _RESCORING_FACTOR * self._entry_bytes
        self.max_segment_length = max(MAX_CHUNK_BYTES // 2 // self._entry_bytes, MIN_SEGMENT_LENGTH)
        self.max_rescored_event_count = min(
            MAX_CHUNK_BYTES // self._rescored_event_bytes + 1, MAX_RESCORED_EVENTS
        )

    def estimate_ranking_bytes(self, entry_count: Tensor) -> Tensor:
        """Returns the bytes to rank one row with `entry_count` events and results."""
        fixed_bytes = self._score_bytes + self._reranking_bytes
        return _to_float(entry_count) * self._entry_bytes + fixed_bytes

    def estimate_rating_bytes(self, entry_count: Tensor) -> Tensor:
        """Returns the bytes to rate one row with `entry_count` events and candidates."""
        return (_to_float(entry_count) + 1) * self._entry_bytes

    def estimate_explanation_bytes(self, event_count: Tensor) -> Tensor:
        """Returns the bytes to explain one row with `event_count` events."""
        event_count = _to_float(event_count)
        variant_count = tf.minimum(event_count, MAX_EXPLANATION_CANDIDATES) + 1
        rescored_count = tf.minimum(
            variant_count * event_count, self.max_rescored_event_count + 2 * event_count
        )
        return variant_count * self._score_bytes + rescored_count * self._rescored_event_bytes


def check_request_size(row_count: Tensor, ids_per_row: Tensor, results_per_row: Tensor) -> Tensor:
    """Returns `row_count`, once it passes the limits with `ids_per_row` and `results_per_row`."""
    row_sizes = tf.stack([1.0, ids_per_row, _to_float(results_per_row)])
    sizes = _to_float(tf.maximum(row_count, 1)) * row_sizes
    return _assert_limit(
        row_count, tf.reduce_all(sizes <= [MAX_ROWS, MAX_REQUEST_IDS, MAX_RESULTS])
    )


def map_row_chunks(
    function: Callable[[dict[str, Tensor]], Sequence[Tensor]],
    inputs: Mapping[str, Tensor],
    dtypes: Sequence[tf.DType],
    *,
    row_count: Tensor,
    output_width: Tensor,
    row_bytes: Tensor,
) -> list[Tensor]:
    """Applies `function` to chunks of the rows of `inputs`, sized by `row_bytes`.

    Returns its outputs, which have `dtypes`, zero-padded to `[row_count, output_width]`.
    """
    chunk_size = tf.cast(tf.maximum(MAX_CHUNK_BYTES / row_bytes, 1.0), tf.int32)
    chunk_size = _assert_limit(chunk_size, row_count <= chunk_size * MAX_CHUNK_COUNT)

    def append_chunk(start: Tensor, *accumulated: Tensor) -> list[Tensor]:
        end = start + chunk_size
        outputs = function({name: tensor[start:end] for name, tensor in inputs.items()})
        _disable_control_flow_lowering()
        padding = (output_width - tf.shape(outputs[0])[1]) * [[0, 0], [0, 1]]
        padded = (tf.pad(output, padding) for output in outputs)
        return [end, *(tf.concat(pair, axis=0) for pair in zip(accumulated, padded, strict=True))]

    _, *outputs = tf.while_loop(
        lambda start, *_: start < row_count,
        append_chunk,
        [0, *(tf.zeros([0, output_width], dtype) for dtype in dtypes)],
        shape_invariants=[tf.TensorShape([]), *(tf.TensorShape([None, None]) for _ in dtypes)],
        parallel_iterations=1,
    )
    _disable_control_flow_lowering()
    return outputs


def _disable_control_flow_lowering() -> None:
    """Makes the loops and branches of the graph being traced run as function calls.

    TensorFlow would lower them to switches and frames, which slow down every op of the graph.
    """
    for op in tf.compat.v1.get_default_graph().get_operations():
        if op.type in ("While", "StatelessWhile", "If", "StatelessIf"):
            op._set_attr("_lower_using_switch_merge", AttrValue(b=False))


def _assert_limit(value: Tensor, is_within_limit: Tensor) -> Tensor:
    with tf.control_dependencies([tf.Assert(is_within_limit, [_LIMIT_ERROR])]):
        return tf.identity(value)


def _to_float(count: Tensor) -> Tensor:
    """Products of int32 counts could overflow."""
    return tf.cast(count, tf.float32)
