"""MovieLens through tensorflow-datasets."""

import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rbm_tf.errors import InputError

_HINT = "Download the ratings yourself and pass --data PATH, or try --data sample."
_COLUMNS = ("user_id", "movie_id", "user_rating", "timestamp", "movie_title")


def is_dataset_name(source: object) -> bool:
    """Returns whether `source` is a TFDS MovieLens name and not an existing path."""
    match = isinstance(source, str) and re.fullmatch(r"movielens/[\w-]+", source)
    return bool(match) and not Path(str(source)).exists()


def download_ratings(name: str) -> pa.Table:
    """Returns the ratings of data set `name`, with titles and genres. TFDS caches the download."""
    import tensorflow as tf

    builder = _prepare_builder(name)
    features = builder.info.features
    spec = {column: tf.io.FixedLenFeature([], features[column].tf_dtype) for column in _COLUMNS}
    spec["movie_genres"] = tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int32)
    genre_names = pa.array(features["movie_genres"].feature.names)
    # Batch parsing is much faster than `as_dataset`, which parses one record at a time.
    shards = [str(path) for path in builder.info.splits["train"].filepaths]
    tables = []
    for records in tf.data.TFRecordDataset(shards).batch(100_000):
        batch = tf.io.parse_example(records, spec)
        genre_ids = batch.pop("movie_genres")
        names = genre_names.take(genre_ids.values.numpy())
        genres = pc.binary_join(pa.ListArray.from_arrays(genre_ids.row_splits.numpy(), names), "|")
        columns = {column: tensor.numpy() for column, tensor in batch.items()}
        tables.append(pa.table(columns | {"genres": genres}))
    return pa.concat_tables(tables)


def _prepare_builder(name: str) -> Any:
    import requests
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError
    from tensorflow_datasets.core.download.extractor import ExtractError

    configs = tfds.builder_cls("movielens").builder_configs
    names = [f"movielens/{config}" for config in configs if config.endswith("-ratings")]
    if name not in names:
        raise InputError(f"{name}: no such file or data set. Use a path or {', '.join(names)}.")
    builder = tfds.builder(name, file_format="tfrecord")
    if not builder.is_prepared():
        url = builder.builder_config.download_url
        try:
            # TFDS has no timeout, and would hang on an unresponsive network.
            requests.head(url, timeout=4).raise_for_status()
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
        except (requests.RequestException, tfds.download.DownloadError) as error:
            cause = type(error).__name__
            raise InputError(f"{name}: cannot download {url} ({cause}). {_HINT}") from error
        except (NonMatchingChecksumError, ExtractError) as error:
            raise InputError(
                f"{name}: what came from {url} is not the archive that tensorflow-datasets "
                f"expects ({type(error).__name__}). {_HINT}"
            ) from error
    return builder
