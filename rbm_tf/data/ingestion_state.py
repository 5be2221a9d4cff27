"""The reader's state, which a model stores so that rows can be appended later."""

from dataclasses import dataclass, field

from rbm_tf.data.interactions import Interactions
from rbm_tf.data.options import OptionValues
from rbm_tf.data.read_schema import ReadSchema


@dataclass(frozen=True, eq=False)
class IngestionState:
    """What was inferred from the full log. An increment is too small to infer it again."""

    options: OptionValues = field(default_factory=dict)  # the reading flags that were set
    schema: ReadSchema = field(default_factory=ReadSchema)
    has_quantities: bool | None = False  # whether a negative count is a return; None if unknown
    batch_fingerprints: tuple[str, ...] = ()  # one per file of a log without timestamps
    merged_until: float | None = None  # up to this time, a row aggregates its pair's events
    has_appended_rows: bool = False  # if so, the model may hold the only copy of the full log
    raw_rows: Interactions | None = None  # the rows before returns were canceled, if they differ
