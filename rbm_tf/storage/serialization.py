"""Converts a trained model to a JSON header and named arrays, and back."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import cast

import numpy as np

from rbm_tf.archive import Header, StoredEntries, read_group
from rbm_tf.config_schema import dump_config, load_config
from rbm_tf.data.catalog import Catalog
from rbm_tf.data.ingestion_state import IngestionState
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.read_schema import ReadSchema
from rbm_tf.data.scale import FeedbackScale
from rbm_tf.ensemble.ivf_index import IVFIndex
from rbm_tf.ensemble.weights import EnsembleWeights
from rbm_tf.errors import InputError
from rbm_tf.models.base import Configs
from rbm_tf.models.registry import BASE_MODEL_TYPES
from rbm_tf.settings import build_settings
from rbm_tf.storage.schema import FORMAT_VERSION, VERSION_KEY, ModelHeader, RowsHeader
from rbm_tf.training.summary import Summary
from rbm_tf.training.trained_model import TrainedModel, TrainingState

# The names of array groups. An array is stored as `<group>/<key>`.
ROWS, RAW_ROWS, ITEMS, IVF_INDEX = "histories", "as_read", "items", "clusters"
MODEL_WEIGHTS, WARM_WEIGHTS = "components", "warm"  # each has one subgroup for each model
SUPPORT_KEY = "shared"
IVF_KEYS = IVFIndex(
    members="members", centroids="centres", variances="spreads", probe_counts="probes"
)


def to_header(model: TrainedModel) -> Header:
    """Returns the JSON part of `model`."""
    data, items, state = model.interactions, model.interactions.items, model.ingestion_state
    fields = {
        "scale": vars(model.scale),
        "user_ids": data.user_ids.tolist(),
        "item_ids": items.ids.tolist(),
        "titles": items.titles.tolist(),
        "genres": items.genres.tolist(),
        "item_features": [
            (name, column.tolist() if column.dtype == object else None)
            for name, column in items.features.items()
        ],
        "model_names": list(model.base_models),
        "configs": {name: dump_config(config) for name, config in model.configs.items()},
        "ensemble": vars(model.ensemble),
        "rbm_ensemble": vars(model.rbm_ensemble),
        "settings": asdict(model.settings),
        "training_state": vars(model.training_state),
        "ingestion_state": vars(state) | {"read_schema": vars(state.schema)},
        "log": model.log,
        "summary": model.summary,
    }
    return ModelHeader.model_validate(fields).model_dump() | {VERSION_KEY: FORMAT_VERSION}


def to_arrays(model: TrainedModel) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the arrays of `model` with their names."""
    items, raw_rows = model.interactions.items, model.ingestion_state.raw_rows
    features = enumerate(items.features.values())
    numeric_features = {str(index): column for index, column in features if column.dtype != object}
    groups = {
        ROWS: _get_columns(model.interactions, items),
        RAW_ROWS: _get_columns(raw_rows, items) if raw_rows else {},
        ITEMS: {SUPPORT_KEY: model.has_min_support} | numeric_features,
        IVF_INDEX: dict(zip(IVF_KEYS, model.ivf_index, strict=True)) if model.ivf_index else {},
        **{f"{MODEL_WEIGHTS}/{name}": m.weights for name, m in model.base_models.items()},
        **{f"{WARM_WEIGHTS}/{name}": weights for name, weights in model.warm_weights.items()},
    }
    for group, arrays in groups.items():
        yield from ((f"{group}/{key}", np.asarray(array)) for key, array in arrays.items())


def read_model(header: ModelHeader, arrays: Mapping[str, np.ndarray]) -> TrainedModel:
    """Builds the model of `header` and `arrays`, which are in the current format."""
    if unknown := sorted(set(header.model_names) - BASE_MODEL_TYPES.keys()):
        raise InputError(f"the model needs the base model {unknown[0]!r}. Upgrade rbm-tf.")
    scale = FeedbackScale(**dict(header.scale))
    stored_configs = StoredEntries(header.configs)  # reports a base model without a config
    configs: Configs = {
        name: load_config(BASE_MODEL_TYPES[name].config_type, stored_configs[name])
        for name in dict.fromkeys([*header.configs, *header.model_names])
        if name in BASE_MODEL_TYPES
    }
    weights = {name: read_group(arrays, f"{MODEL_WEIGHTS}/{name}") for name in header.model_names}
    warm_weights = {name: read_group(arrays, f"{WARM_WEIGHTS}/{name}") for name in configs}
    ivf_arrays = read_group(arrays, IVF_INDEX)
    raw_rows = read_rows(header, arrays, RAW_ROWS) if has_raw_rows(arrays) else None
    ingestion_fields = dict(header.ingestion_state)
    schema = ReadSchema(**dict(ingestion_fields.pop("read_schema")))
    return TrainedModel(
        interactions=read_rows(header, arrays),
        scale=scale,
        has_min_support=arrays[f"{ITEMS}/{SUPPORT_KEY}"],
        base_models={n: BASE_MODEL_TYPES[n](configs[n], weights[n], scale) for n in weights},
        ensemble=EnsembleWeights(**dict(header.ensemble)),
        rbm_ensemble=EnsembleWeights(**dict(header.rbm_ensemble)),
        ivf_index=IVFIndex(*(ivf_arrays[key] for key in IVF_KEYS)) if ivf_arrays else None,
        warm_weights={name: group for name, group in warm_weights.items() if group},
        configs=configs,
        settings=build_settings(**header.settings),
        training_state=TrainingState(**dict(header.training_state)),
        log=header.log,
        summary=cast(Summary, header.summary),
        ingestion_state=IngestionState(**ingestion_fields, schema=schema, raw_rows=raw_rows),
    )


def has_raw_rows(arrays: Mapping[str, np.ndarray]) -> bool:
    """Returns whether `arrays` hold the rows from before returns were canceled."""
    return f"{RAW_ROWS}/item" in arrays


def read_rows(
    header: RowsHeader, arrays: Mapping[str, np.ndarray], group: str = ROWS
) -> Interactions:
    """Returns the rows in the `group` of `arrays`, with the ids and the catalog of `header`."""
    features = {
        name: arrays[f"{ITEMS}/{index}"] if texts is None else np.array(texts, object)
        for index, (name, texts) in enumerate(header.item_features)
    }
    user_ids, item_ids = np.array(header.user_ids, object), np.array(header.item_ids, object)
    titles, genres = np.array(header.titles, object), np.array(header.genres, object)
    items, columns = Catalog(item_ids, titles, genres, features), read_group(arrays, group)
    user = np.arange(len(user_ids), dtype=np.int32).repeat(columns["lengths"])
    item, value, time = columns["item"], columns["value"], columns.get("time")
    return Interactions(user_ids, items, user, item, value, time, header.scale.feedback)


def _get_columns(rows: Interactions, items: Catalog) -> dict[str, np.ndarray]:
    item = rows.item if rows.items is items else items.get_indices(rows.items.ids)[rows.item]
    columns = {"lengths": rows.lengths, "item": item, "value": rows.value}
    return columns if rows.time is None else columns | {"time": rows.time}
