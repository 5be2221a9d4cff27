"""Decodes a text file to UTF-8, and detects its separator and header."""

import csv
import io
import math
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from rbm_tf.errors import InputError

SEPARATORS = {
    "::": '"::"',
    "\t": "tabs",
    ";": "semicolons",
    ",": "commas",
    "|": "pipes",
    " ": "spaces",
}
MAX_LINE_BYTES = 2_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of precedence
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")
_DIGIT = re.compile(r"\d")
_ID_HEADING = re.compile(r"\d+:")
_MIN_ROW_COUNT = 20

type RoleCounter = Callable[[Sequence[str]], int]  # counts the known column names in a row
Record = tuple[int, list[str]]  # the line on which a row starts, and its cells


def write_utf8(label: str, raw: bytes, encoding: str | None, target: Path) -> str:
    """Writes `raw` to `target` as UTF-8 with Unix line ends. Returns the source encoding.

    `label` and `encoding` are as in `open_decoded`.
    """
    with (
        open_decoded(label, raw, encoding) as source,
        target.open("w", encoding="utf-8", newline="\n") as output,
    ):
        output.write(source.read(1).lstrip("\ufeff"))
        shutil.copyfileobj(source, output)
        return source.encoding


@contextmanager
def open_decoded(label: str, raw: bytes, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """Opens `raw` as text in `encoding`, which is detected if None. Errors cite `label`."""
    if not encoding:
        # The detector's own ranking corrupts titles, even in UTF-8, so it only tests validity.
        matches = charset_normalizer.from_bytes(
            raw, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
        )
        if not matches:
            raise InputError(
                f"{label}: not text in UTF-8, UTF-16 or Windows-1252. "
                "Save it as CSV or Parquet, or pass --encoding."
            )
        encoding = min((match.encoding for match in matches), key=_ENCODINGS.index)
    try:
        yield io.TextIOWrapper(io.BytesIO(raw), encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{label}: cannot be read as {encoding} ({error}). Correct --encoding."
        ) from None


def iter_records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    """Yields non-blank rows of `lines` split at `separator`. Slow: for sniffing and errors only."""
    if separator == "::":  # the csv module requires a one-character delimiter
        lines, separator = (line.replace("::", "\x1f") for line in lines), "\x1f"
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    reader, start_line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield start_line, cells
        start_line = reader.line_num + 1


@dataclass(frozen=True)
class CsvDialect:
    """The separator, header and column count of a delimited file."""

    separator: str
    line: int  # line number of the header, or else of the first row
    header: list[str] | None
    column_count: int
    is_ragged: bool = False  # without a header, and with rows of many lengths

    @property
    def skip_count(self) -> int:
        """The number of lines before the first row."""
        return self.line if self.header else self.line - 1


def sniff_dialect(label: str, head: Sequence[str], count_roles: RoleCounter) -> CsvDialect:
    """Detects the dialect of file `label` from its `head` lines, using `count_roles`."""
    parsed = {separator: list(iter_records(head, separator)) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda key: _score_split(key, parsed[key], count_roles))
    rows = [(line, row) for line, row in parsed[separator] if not _is_caption(row)]
    if not any(row[1:] for _, row in rows):
        raise InputError(
            f"{label}, line 1: found no columns. "
            "Separate them with commas, tabs, semicolons, pipes, spaces or ::."
        )
    line, cells = max(rows[:30], key=lambda row: _is_text(row[1]) and min(count_roles(row[1]), 2))
    if count_roles(cells) < 2:
        line, cells = rows[0]
    if separator == " " and cells[0] == "#":  # a header written as a comment
        cells = cells[1:]
    if count_roles(cells) > 1 or _is_header(cells, [row for _, row in rows[1:]], count_roles):
        return CsvDialect(separator, line, _strip_row(cells), len(_strip_row(cells)))
    for heading_line, row in parsed[separator]:
        if _ID_HEADING.fullmatch("".join(row)):
            raise InputError(
                f"{label}, line {heading_line}: an id heads the rows below it, which lack it. "
                "Write the user and the item on every row."
            )
    if _is_range_header(cells, [row for _, row in rows[1:]]):
        line = rows[1][0]
    lengths = Counter(len(row) for _, row in rows)
    is_ragged = len(lengths) > 3 and max(lengths.values()) < 0.75 * len(rows)
    # Use the largest frequent width, because the last column may be empty in most rows.
    widths = Counter(len(_strip_row(cells)) for _, cells in rows)
    width = max((size for size, n in widths.items() if n * 4 >= len(rows)), default=max(widths))
    return CsvDialect(separator, line, None, max(width, 2), is_ragged)


def _score_split(separator: str, rows: list[Record], count_roles: RoleCounter) -> tuple[float, ...]:
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    width, modal_count = widths.most_common(1)[0] if widths else (0, 0)
    splits_most_rows = widths.total() * 2 > len(rows)
    full_rows = (cells for _, cells in rows[:30] if len(cells) >= max(width, 2))
    has_header = separator != " " and any(count_roles(cells) > 1 for cells in full_rows)
    # Titles often contain spaces and punctuation, but rarely tabs or "::".
    prior = (separator != " ") + (separator in ("::", "\t") and width > 2)
    return has_header, splits_most_rows, prior, modal_count, width


def _is_header(first_row: list[str], body: list[list[str]], count_roles: RoleCounter) -> bool:
    """Returns whether `first_row` is a header of unknown names: text above numeric columns."""
    if count_roles(first_row[:1]) or not first_row[0]:
        return True
    names = [
        cell
        for i, cell in enumerate(first_row)
        if body and all(NUMBER.fullmatch(row[i]) for row in body if row[i:] and row[i])
    ]
    if any(names) and _is_text(first_row):
        return True
    # A role's name may also be a value, such as "like", but then it recurs.
    values = {cell for row in body for cell in row}
    unique_cells = [cell for cell in first_row if cell not in values]
    if len(body) > 2 and _is_text(first_row) and count_roles(unique_cells):
        return True
    # Ids such as a1 are not numeric, but contain digits, which column names do not.
    id_count = sum(all(map(_DIGIT.search, column)) for column in zip(*body, strict=False))
    has_digits = _DIGIT.search("".join(first_row))
    return not has_digits and id_count > (len(body) < _MIN_ROW_COUNT) and len(body) > 1


def _is_range_header(first_row: list[str], body: list[list[str]]) -> bool:
    """Returns whether `first_row` is pandas' default header 0,1,2 rather than a data row."""
    if first_row != [str(i) for i in range(len(first_row))] or len(body) < _MIN_ROW_COUNT:
        return False
    # In a data row, the user and the rating would recur in the sample; the item need not.
    columns = enumerate(zip(*body, strict=False))
    return any(str(i) not in column for i, column in columns if i != 1)


def _is_caption(cells: list[str]) -> bool:
    return not any(cells[1:]) and _is_text(cells)


def _is_text(cells: Sequence[str]) -> bool:
    return not any(map(NUMBER.fullmatch, cells))


def _strip_row(cells: list[str]) -> list[str]:
    """Drops the empty cells that trailing separators produce."""
    return cells[: max(i for i, cell in enumerate(cells) if cell) + 1]
