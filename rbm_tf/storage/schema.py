"""The schema of `header.json` in `model.npz`, at the current format version.

An alias is a stored key, and a field name is the Python attribute that it fills. Changing a key or
its meaning needs a new `FORMAT_VERSION` and a migration.
"""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue, PlainSerializer, PlainValidator

from rbm_tf.config_schema import Parameters
from rbm_tf.data.interactions import Feedback
from rbm_tf.data.read_schema import TimeUnit

FORMAT_VERSION = 3
VERSION_KEY = "rbm_tf_format"


def _to_array(values: object) -> np.ndarray:
    array = np.asarray(values)
    if not np.issubdtype(array.dtype, np.number):
        raise ValueError("expected an array of numbers")
    return array.astype(float)


type Array = Annotated[np.ndarray, PlainValidator(_to_array), PlainSerializer(np.ndarray.tolist)]


class Record(BaseModel):
    """Is built from field names or stored keys, and serializes to stored keys."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class ScaleRecord(Record):
    """Stores a `FeedbackScale`."""

    feedback: Feedback
    low: float
    high: float
    mean: float
    deviation: float
    like_threshold: float = Field(alias="liked")
    levels: list[float]
    edges: list[float]
    negative_feedback_weight: float = Field(-0.5, alias="against")
    item_units: list[float] = []


class ReadSchemaRecord(Record):
    """Stores a `ReadSchema`."""

    source_columns: list[str] = []
    filled_columns: list[str] = []
    query_types: dict[str, str] = {}
    columns: list[str] = []
    roles: dict[str, str] = {}
    attribute_columns: list[str] = []
    null_token_roles: list[str] = []
    time_unit: TimeUnit | None = None
    date_order: str | None = None
    decimal: str | None = None
    event_weights: dict[str, float] = {}
    has_signed_events: bool | None = None
    constant_value: float | None = None
    title_column: str | None = None


class IngestionRecord(Record):
    """Stores an `IngestionState`, whose raw rows are among the arrays."""

    options: dict[str, object] = {}  # by reading flag
    read_schema: ReadSchemaRecord
    has_quantities: bool | None = Field(False, alias="quantities")
    batch_fingerprints: tuple[str, ...] = Field((), alias="batches")
    merged_until: float | None = None
    has_appended_rows: bool = False


class EnsembleRecord(Record):
    """Stores an `EnsembleWeights`."""

    ranking: dict[str, Array]
    offset: Array
    like: Array
    rating: dict[str, Array]
    intercept: Array
    likes_only: Array | None
    similarity: tuple[str, ...]
    length_knots: tuple[int, ...] = Field(alias="lengths")
    like_slope: float
    rating_floor: float = Field(alias="floor")
    rating_floor_slope: float = Field(alias="floor_slope")
    min_candidate_count: int = Field(alias="shortlist")
    duplicate_penalty: float = Field(alias="twin_penalty")
    centered_diversity: bool
    norm_shrinkage: float
    mixture: dict[str, float] | None
    mixture_scale: float


class TrainingStateRecord(Record):
    """Stores a `TrainingState`."""

    horizon: int | None
    is_warm_started: bool
    has_held_out_weights: bool
    tuned_parameters: dict[str, Parameters]
    ensemble_metrics: dict[str, float]
    rbm_metrics: dict[str, float]
    ensemble_event_count: int | None
    ensemble_end_time: float | None


class RowsHeader(Record):
    """The part of the header that describes the stored rows. It is the same in every format."""

    scale: ScaleRecord
    user_ids: list[str]
    item_ids: list[str]
    titles: list[str]
    genres: list[str]
    # A text column's values, or None for a numeric one, whose array is `items/<index>`.
    item_features: list[tuple[str, list[str] | None]] = Field([], alias="features")


class ModelHeader(RowsHeader):
    """The whole header."""

    model_names: list[str] = Field(alias="components")  # those with arrays in `components/`
    configs: dict[str, Parameters]  # by model name; see `config_schema`
    ensemble: EnsembleRecord = Field(alias="stack")
    rbm_ensemble: EnsembleRecord = Field(alias="rbms_alone")
    settings: dict[str, object]  # by flag name
    training_state: TrainingStateRecord
    ingestion_state: IngestionRecord = Field(alias="ledger")
    log: list[dict[str, JsonValue]]  # the rows of `training_log.csv`
    summary: dict[str, JsonValue]  # a `Summary`
