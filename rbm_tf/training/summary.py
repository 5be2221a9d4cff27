"""The schema of `summary.json`. It is a report for users, and no code decides anything from it."""

from typing import NotRequired, TypedDict

from rbm_tf.config_schema import Parameters


class ModelReport(TypedDict, total=False):
    """One base model's validation metrics, and its marginal gain in the ensemble."""

    ndcg: float
    adds_ndcg: float
    rmse: float
    adds_rmse: float
    used: bool
    chosen: Parameters  # by coordinate search or `--tune`


class EnsembleRows(TypedDict):
    """The rows on which the ensemble weights were fitted."""

    events: int
    until: float | None


class GateReport(TypedDict):
    """The quality gate's metrics on held-out new rows, and its first failure."""

    users: int
    earlier: dict[str, float] | None
    new: dict[str, float] | None
    worse: str | None


class ValidationMetrics(TypedDict, total=False):
    """Absent where no rows were held out, or no model has the metric."""

    val_ndcg: float
    val_rmse: float
    val_rbms_ndcg: float
    val_rbms_rmse: float
    val_sequence_ndcg: float
    val_item_rmse: float


class Summary(ValidationMetrics):
    """A model from format 1 has only the metrics, some of the counts and `fit_seconds`."""

    users: int
    items: int
    new_items: int
    ratings: int  # distinct user-item pairs
    events: int
    duplicates: int
    skipped: int
    guests: int
    feedback: str
    preset: str
    horizon: int | None
    replicas: int
    devices: list[str]
    epochs: int
    stacked_on: EnsembleRows | None
    components: dict[str, ModelReport]
    economies: list[str]  # what the resource budget reduced
    refresh: NotRequired[GateReport]
    fit_seconds: NotRequired[float]  # set last
