"""Converts data frames and sparse matrices to column types that DuckDB reads exactly."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from rbm_tf.errors import InputError


def convert_frame(label: str, frame: Any) -> object:
    """Returns `frame`, which errors call `label`, as a pandas or Arrow table."""
    if hasattr(frame, "tocoo"):
        matrix = frame.tocoo()
        return pa.table({"user": matrix.row, "item": matrix.col, "value": matrix.data})
    if hasattr(frame, "reset_index"):
        return _convert_pandas(frame)
    if not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(
            f"Cannot read {label}. Pass a path, a pandas, Polars or Arrow table, "
            "or a SciPy sparse matrix."
        )
    table = pa.table(frame)
    return table.cast(pa.schema(field.with_type(_widen_type(field.type)) for field in table.schema))


def _convert_pandas(frame: Any) -> object:
    if frame.ndim == 1:  # a Series, such as the sizes of groups
        frame = frame.to_frame(frame.name or "value")
    if frame.columns.nlevels > 1:  # from an aggregation, such as ("rating", "mean")
        first_level = frame.columns.get_level_values(0)
        joined = ["_".join(filter(None, map(str, name))) for name in frame.columns]
        frame = frame.set_axis(first_level if first_level.is_unique else joined, axis=1)
    levels = [name for name in frame.index.names if name and name not in frame.columns]
    frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    for index, dtype in enumerate(frame.dtypes):
        column = frame.iloc[:, index]
        dtype = getattr(dtype, "categories", column).dtype
        if str(dtype).startswith("period"):
            frame.isetitem(index, column.astype(dtype).dt.to_timestamp())
        elif str(dtype).startswith(("interval", "complex", "Sparse", "float16")):
            frame.isetitem(index, column.astype(object).map(str, na_action="ignore").astype(object))
        elif dtype == "object" and not all(isinstance(c, str) for c in column.dropna().head(1)):
            frame.isetitem(index, column.map(_format_cell, na_action="ignore").astype(object))
    return frame


def _format_cell(cell: object) -> object:
    """NumPy's own `str` rounds values, and elides the middle of a long array."""
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, list | tuple | dict | np.ndarray):
        return json.dumps(cell, ensure_ascii=False, default=_to_builtin)
    return cell


def _to_builtin(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _widen_type(dtype: pa.DataType) -> pa.DataType:
    """DuckDB has no float16."""
    if pa.types.is_float16(getattr(dtype, "value_type", dtype)):
        return pa.float32() if pa.types.is_float16(dtype) else pa.large_list(pa.float32())
    return dtype
