"""Parses a column of an items table as vectors, numbers or text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rbm_tf.readers.cells import NULLS
from rbm_tf.readers.columns import split_words

_MIN_PARSED_FRACTION = 0.9  # of the non-empty cells
_CHUNK_SIZE = 1000  # cells sampled to detect lists, and cells split at a time
_MISSING = [*NULLS, "[]"]
NUMBER_PATTERN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
CURRENCY_CODE = "USD|EUR|GBP|JPY|CNY|INR|CAD|AUD|NZD|CHF|SEK|NOK|DKK|PLN|CZK|BRL|MXN|KRW|SGD|HKD"
_ELEMENT = rf"({NUMBER_PATTERN}|(?i:nan|null|none))"
# Two unbracketed numbers around a comma are one number, not a vector.
_VECTOR = rf"^[\[({{]\s*{_ELEMENT}|^{_ELEMENT}(,?\s+|;|,{_ELEMENT},){_ELEMENT}"
_GROUPED = r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"


def parse_feature(name: str, cells: pa.Array, decimal: str) -> np.ndarray:
    """Parses the `cells` of column `name`, using the `decimal` mark.

    Returns float32 `[items, dim]` or `[items]` with NaN for missing values, or else strings.
    """
    if split_words(name)[-1:] == ["id"]:  # an id such as brand_id is categorical even if numeric
        return to_strings(cells)
    is_missing = pc.is_in(pc.utf8_lower(pc.utf8_slice_codeunits(cells, 0, 20)), pa.array(_MISSING))
    present = pc.if_else(is_missing, None, cells) if is_missing.true_count else cells
    head = present.drop_null()[:_CHUNK_SIZE]
    is_list = pc.and_not(*(pc.match_substring_regex(head, p) for p in (_VECTOR, _GROUPED)))
    if 2 * is_list.true_count > len(head):
        values = _parse_vectors(present, int(np.bincount(_get_sizes(_split_lists(head))).argmax()))
    else:
        values = _to_floats(_normalize_numbers(present, decimal))
    parsed_count = np.count_nonzero(~np.isnan(values.reshape(len(cells), -1)[:, 0]))
    min_count = max(1, _MIN_PARSED_FRACTION * (len(cells) - present.null_count))
    return values if parsed_count >= min_count else to_strings(cells)


def to_strings(cells: pa.Array) -> np.ndarray:
    """Converts `cells` to an array of strings, with "" for null."""
    return cells.fill_null("").to_numpy(zero_copy_only=False)


def _to_floats(cells: pa.Array) -> np.ndarray:
    is_number = pc.match_substring_regex(cells, f"^{NUMBER_PATTERN}$")
    values = pc.if_else(is_number, cells, None).cast(pa.float32()).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.float32("nan"))


def _normalize_numbers(cells: pa.Array, decimal: str) -> pa.Array:
    """Removes currencies and thousands separators, and converts decimal commas to points."""
    codes = pc.struct_field(pc.extract_regex(cells, f"(?P<code>{CURRENCY_CODE})"), "code")
    if pc.count_distinct(codes).as_py() == 1:  # amounts in several currencies are not comparable
        cells = pc.replace_substring_regex(cells, CURRENCY_CODE, "")
    cells = pc.utf8_trim(pc.utf8_normalize(cells, "NFKC"), "$€£¥ ")
    cells = pc.replace_substring_regex(cells, r"\pZ(\d{3})\b", r"\1")
    has_decimal_commas = pc.match_substring_regex(cells, r"^[-+]?[\d.]+,\d\d?$").true_count
    if decimal == "comma" or (decimal == "auto" and has_decimal_commas):
        cells = pc.replace_substring_regex(cells, r"\.(\d{3})\b", r"\1")
        return pc.replace_substring(cells, ",", ".")
    is_grouped = pc.match_substring_regex(cells, _GROUPED)
    return pc.if_else(is_grouped, pc.replace_substring(cells, ",", ""), cells)


def _parse_vectors(cells: pa.Array, dim: int) -> np.ndarray:
    """Returns `[cells, dim]`. A cell that is not a list of `dim` numbers is all NaN."""
    vectors = np.full((len(cells), dim), np.nan, np.float32)
    for start in range(0, len(cells), _CHUNK_SIZE):
        lists = _split_lists(cells[start : start + _CHUNK_SIZE])
        valid = np.flatnonzero(_get_sizes(lists) == dim)
        vectors[start + valid] = _to_floats(lists.take(valid).flatten()).reshape(-1, dim)
    vectors[np.isnan(vectors).any(axis=1)] = np.nan
    return vectors


def _split_lists(cells: pa.Array) -> pa.Array:
    spaced = pc.replace_substring(pc.replace_substring(cells, ",", " "), ";", " ")
    return pc.ascii_split_whitespace(pc.utf8_trim(spaced, "[](){} \n"))


def _get_sizes(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()
