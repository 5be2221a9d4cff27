"""The state of reading one source: the flags, the schema so far, and the skipped rows."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from rbm_tf.data.ingestion_state import IngestionState
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.options import OptionValues, ReadOptions
from rbm_tf.data.read_schema import ReadSchema
from rbm_tf.readers.columns import RoleSpec, build_events_spec

Purpose = Literal["training", "append", "test", "pairs"]
_LAYOUT_OPTIONS, _VALUE_OPTIONS = ("columns", "query"), ("events", "guest_id", "unrated")


@dataclass
class ReadContext:
    """The reader fills in the undecided fields of `schema` as it goes."""

    options: ReadOptions
    purpose: Purpose = "training"
    schema: ReadSchema = field(default_factory=ReadSchema)
    previous: Interactions | None = None  # the rows that an append extends
    rating_range: tuple[float, float] | None = None  # inferred; a rating outside it is invalid
    layout_options: OptionValues = field(default_factory=dict)  # for tables like the model's

    @classmethod
    def from_state(cls, options: ReadOptions, state: IngestionState) -> Self:
        """Returns a context for test rows or histories, under `state` and then `options`."""
        stored = state.options
        values = {name: stored[name] for name in _VALUE_OPTIONS if name in stored}
        layout = {name: stored[name] for name in _LAYOUT_OPTIONS if name in stored}
        options = ReadOptions(**values | options.overrides)
        return cls(options, "test", deepcopy(state.schema), layout_options=layout)

    @property
    def role_spec(self) -> RoleSpec:
        excluded_roles = ("rating", "time", "event") if self.purpose == "pairs" else ()
        return build_events_spec(self.options.columns, self.schema.roles, excluded_roles)

    def match_layout(self, column_names: list[str]) -> None:
        """Applies the model's `--columns` and `--query` if `column_names` are like its log's."""
        self.schema.source_columns = self.schema.source_columns or column_names
        if set(self.schema.source_columns) <= set(column_names):
            self.options = replace(self.options, **self.layout_options | self.options.overrides)

    def is_in_query(self, column_name: str) -> bool:
        """Returns whether `--query` mentions `column_name`, which exempts it from the checks."""
        return column_name.rpartition(".")[2].casefold() in (self.options.query or "").casefold()
