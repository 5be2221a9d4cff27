"""Scans a table's valid rows in batches. An invalid row raises, unless --skip_bad_rows is set."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from rbm_tf.errors import InputError
from rbm_tf.readers.cells import ColumnParser
from rbm_tf.readers.tables import Table, quote_text

_BATCH_SIZE = 500_000
_VALUE_REFERENCE = re.compile(r"\bvalue\b(?=[^']*(?:'[^']*'[^']*)*$)")  # outside any literal
_ABSENT_MARKER = "absent"  # stored in `error` for a row without the optional role


@dataclass
class Scanner:
    """Scans tables, and counts the rows that it skips."""

    skip_bad_rows: bool
    optional_role: str | None = None  # a row without this id is left out, and is not an error
    absent_row_count: int = 0  # of those rows
    reasons: Counter[str] = field(default_factory=Counter)
    first_skipped: str = ""

    @property
    def skipped_row_count(self) -> int:
        return self.reasons.total()

    def scan_rows(self, table: Table, parsers: dict[str, ColumnParser]) -> Iterator[pa.RecordBatch]:
        """Yields batches of the valid rows of `table`, with one column per entry of `parsers`."""
        offset = 0
        sql = _build_sql(parsers, self.optional_role, table.is_reshaped)
        for batch in table.query(sql).to_arrow_reader(_BATCH_SIZE):
            row_count = len(batch)
            rows = batch["source_row"] if table.is_reshaped else range(offset, offset + row_count)
            if batch["ambiguity"].null_count < row_count:
                raise InputError(": ".join(_locate_error(table, rows, batch["ambiguity"])) + ".")
            if batch["error"].null_count < row_count:
                is_absent = pc.equal(batch["error"], _ABSENT_MARKER)
                self.absent_row_count += is_absent.true_count
                if is_absent.false_count:
                    errors = pc.if_else(is_absent, None, batch["error"])
                    self._skip_rows(table, rows, errors, parsers)
                batch = batch.filter(batch["error"].is_null())
            offset += row_count
            yield batch.select(list(parsers))

    def read_rows(self, table: Table, parsers: dict[str, ColumnParser]) -> pa.Table:
        """Returns the batches of `scan_rows` for `table` and `parsers` as one table."""
        return pa.Table.from_batches(self.scan_rows(table, parsers))

    def format_reasons(self) -> str:
        return "; ".join(f"{n:,} where {reason}" for reason, n in self.reasons.most_common())

    def get_notes(self) -> list[str]:
        """Returns notes on the rows that were left out."""
        notes = []
        if self.absent_row_count:
            absent = "of guests, with no user" if self.optional_role == "user" else "with no item"
            notes.append(f"Rows {absent}, left out: {self.absent_row_count:,}.")
        if self.reasons:
            skipped = f"{self.skipped_row_count:,} ({self.format_reasons()})"
            notes.append(f"Bad rows skipped: {skipped}. The first: {self.first_skipped}.")
        return notes

    def _skip_rows(
        self, table: Table, rows: Sequence[int], errors: pa.Array, parsers: dict[str, ColumnParser]
    ) -> None:
        if not self.first_skipped:
            location, error = _locate_error(table, rows, errors)
            self.first_skipped = f"{location}: {error}"
            if not self.skip_bad_rows:
                parser = parsers.get(error.removeprefix("the ").partition(" ")[0])
                hint = parser.hint if parser else ""
                if not errors.null_count:
                    hint += " If the column is the wrong one, see --columns."
                if 2 * self.absent_row_count > int(rows[-1]) + 1:
                    hint += " But most rows have no user: choose another with --columns user=."
                raise InputError(
                    f"{self.first_skipped}. Fix the row, or pass --skip_bad_rows.{hint}"
                )
        reasons = pc.replace_substring_regex(errors.drop_null(), r'(?s)^(\w+) ".*" ', r"the \1 ")
        for entry in pc.value_counts(reasons).to_pylist():
            self.reasons[entry["values"]] += entry["counts"]


def _build_sql(
    parsers: dict[str, ColumnParser], optional_role: str | None, is_reshaped: bool
) -> str:
    values, errors = [], ["WHEN bad_format IS NOT NULL THEN bad_format"]
    ambiguities = ["WHEN false THEN ''"]
    if optional_role in parsers:
        errors.append(f"""WHEN "{optional_role}" IS NULL THEN '{_ABSENT_MARKER}'""")
    for role, parser in parsers.items():
        values.append(f'{parser.value} AS "{role}"')
        excerpt = f"replace(left({parser.cell}, 40), chr(10), ' ')"
        subject = f"""coalesce('{role} "' || {excerpt} || '" ', 'the {role} ')"""
        for cases, rules in ((errors, parser.rules), (ambiguities, parser.ambiguities)):
            for condition, reason in rules.items():
                condition = _VALUE_REFERENCE.sub(f'"{role}"', condition)
                cases.append(f"WHEN {condition} THEN {subject} || {quote_text(reason)}")
    names = ", ".join(f'"{role}"' for role in parsers) + ", source_row" * is_reshaped
    return f"""
        SELECT {names}, CASE {" ".join(errors)} END AS error,
            CASE {" ".join(ambiguities)} END AS ambiguity
        FROM (SELECT *, {", ".join(values)} FROM cells)"""


def _locate_error(table: Table, rows: Sequence[int], reasons: pa.Array) -> tuple[str, str]:
    """Returns the location and the reason of the first row whose entry in `reasons` is not null."""
    row = pc.index(reasons.is_valid(), True).as_py()
    return table.locate_row(int(rows[row])), reasons[row].as_py()
