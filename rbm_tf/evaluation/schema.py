"""The structure of an evaluation's JSON file. Its keys are public: see docs/evaluation.md."""

from typing import NotRequired, TypedDict

from rbm_tf.config_schema import Parameters
from rbm_tf.training.summary import ModelReport

# The keys of the evaluated models that are not baselines.
MODEL, RBMS_ALONE, WITHOUT_DIVERSITY, AGAINST = "rbm", "rbms_alone", "without_diversity", "against"


class Estimate(TypedDict):
    """A metric and its 95% confidence interval. Coverage has no interval."""

    value: float
    low: NotRequired[float]
    high: NotRequired[float]


class Comparison(Estimate):
    """The model's `metric` minus that of `baseline`."""

    baseline: str
    metric: str
    winner: str | None


class ReferenceCounts(TypedDict, total=False):
    trained_on_rows: int
    missing_users: int
    short_lists: int
    dropped_rows: int


class ReferenceResults(ReferenceCounts):
    name: str
    lift: dict[str, Estimate | None]


class HistoryLengthGroup(TypedDict):
    shortest: int
    longest: int
    users: int
    ndcg: dict[str, float]  # by model, as is `rmse`
    rmse: dict[str, float]


class NewItemExposure(TypedDict):
    exposure: float
    shown: int
    recall: float | None


class NewItemResults(TypedDict):
    in_catalogue: int
    relevant_rows: int
    relevant_share: float
    unlisted_rows: int
    ndcg_among_new: float | None
    in_lists: dict[str, NewItemExposure]


class Calibration(TypedDict):
    levels: list[dict[str, float]]  # rating, predicted, observed
    bins: list[dict[str, float]]  # count, predicted, observed


class SampleItem(TypedDict):
    item: str
    title: str
    value: NotRequired[float | None]  # in a history
    hit: NotRequired[bool]  # in a recommendation list


class SampleUser(TypedDict):
    user: str
    history_length: int
    relevant: int
    history: list[SampleItem]
    picks: list[SampleItem]


class InputDescription(TypedDict):
    data: str
    test: str | None
    warnings: list[str]


class EvaluationResults(InputDescription):
    split: str
    cut: str | None
    k: int
    seen: str
    diversity: float
    seed: int
    preset: str
    liked: float | None
    counts: dict[str, int]
    metrics: dict[str, dict[str, Estimate]]  # by model, then by metric
    comparisons: list[Comparison]
    against: ReferenceResults | None
    components: dict[str, ModelReport]
    baseline_settings: dict[str, Parameters]
    skipped: dict[str, str]
    by_history_length: list[HistoryLengthGroup]
    new_items: NewItemResults | None
    calibration: Calibration | None
    samples: list[SampleUser]
    log: list[dict[str, float]]
