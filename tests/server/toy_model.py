"""A SavedModel with the product's `recommend` signature, and outputs that are easy to compute.

Items are "1" to "6". Item i scores `(weight + sum of the history's ratings) / i`.
"""

from pathlib import Path

import tensorflow as tf

from rbm_tf.client.padding import pad_histories, to_k_tensor
from rbm_tf.server.loader import write_warmup

TITLES = ["Misérables, Les", '"Weird Al"', "[bold]x[/bold]", "=1+1", "七人の侍", "Six"]
FLOAT_VECTOR = tf.TensorSpec([None], tf.float32, "x")


class ToyModel(tf.Module):
    def __init__(self, weight):
        self.weight = tf.Variable(float(weight))

        # Defined here, since a tensor created on import would fix the process's device count.
        @tf.function(input_signature=[FLOAT_VECTOR, tf.TensorSpec([], tf.float32, "step")])
        def shift(x, step=tf.constant(100.0)):  # noqa: B008
            return {"y": x + step}

        self.shift = shift

    @tf.function(
        input_signature=[
            tf.TensorSpec([None, None], tf.string, "items"),
            tf.TensorSpec([None, None], tf.float32, "ratings"),
            tf.TensorSpec([None], tf.int32, "length"),
            tf.TensorSpec([None], tf.int32, "k"),
        ]
    )
    def recommend(self, items, ratings, length, k):
        items, ids = tf.ensure_shape(items, [None, None]), tf.constant(list("123456"))
        is_event = tf.sequence_mask(length, tf.shape(items)[1])
        is_seen = tf.reduce_any(is_event[..., None] & (items[..., None] == ids), axis=1)
        total = tf.reduce_sum(tf.where(is_event & tf.math.is_finite(ratings), ratings, 0), axis=1)
        scores = tf.where(is_seen, 0.0, (self.weight + total[:, None]) / tf.range(1.0, 7.0))
        scores, top_indices = tf.math.top_k(scores, tf.clip_by_value(tf.reduce_max(k), 1, 6))
        return {
            "items": tf.gather(ids, top_indices),
            "titles": tf.gather(TITLES, top_indices),
            "scores": scores,
            "predicted_ratings": tf.cast(top_indices + 1, tf.float32) / 2,
            "count": tf.minimum(k, tf.reduce_sum(tf.cast(~is_seen, tf.int32), axis=1)),
        }

    @tf.function(input_signature=[FLOAT_VECTOR])
    def scale(self, x):
        return {"y": x * self.weight}

    @tf.function(input_signature=[FLOAT_VECTOR])
    def total(self, x):
        return {"x": x, "total": tf.reduce_sum(x)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
    def echo(self, text):
        return {"text_bytes": text, "size": tf.strings.length(text)}

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.float64, "times")])
    def bits(self, times):
        return {"bits": tf.bitcast(times, tf.int32), "is_finite": tf.math.is_finite(times)}

    @tf.function(input_signature=[FLOAT_VECTOR])
    def bounded(self, x):
        size = tf.size(x)
        with tf.control_dependencies([tf.Assert(size < 3, ["'x' has", size, "rows. Send 2."])]):
            return {"x": tf.identity(x), "y": -x}


def save_toy_model(version_dir: Path, weight=12):
    model = ToyModel(weight)
    names = ("recommend", "scale", "total", "echo", "shift", "bits", "bounded")
    signatures = {name: getattr(model, name) for name in names} | {
        "serving_default": model.recommend
    }
    tf.saved_model.save(model, str(version_dir), signatures)
    write_warmup(version_dir, [("recommend", pad_histories([{1: 5}]) | {"k": to_k_tensor(2)})])
    return version_dir
