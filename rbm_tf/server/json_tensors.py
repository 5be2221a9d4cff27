"""TF Serving's two JSON formats: rows ("instances") and columns ("inputs")."""

import base64
import json
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from rbm_tf.client.padding import Tensors
from rbm_tf.client.status import ServingError

_DECODER = json.JSONDecoder()
# By `dtype.kind`: the accepted JSON types, and their name in an error message.
_JSON_TYPES: dict[str, tuple[set[type], str]] = {
    "O": ({str, dict}, "strings"),
    "f": ({int, float}, "numbers"),
    "i": ({int}, "integers"),
    "b": ({bool}, "true or false"),
}


@dataclass(frozen=True)
class JsonRequest:
    """A call of `signature`. `payload` is "instances" if `is_row_format`, else "inputs"."""

    signature: str
    payload: object
    is_row_format: bool


def parse_request(body: bytes) -> JsonRequest:
    """Parses the JSON `body` of a predict request, without validating its tensors."""
    try:
        fields, _ = _DECODER.raw_decode(body.decode().lstrip())  # TF Serving ignores trailing data
    except (ValueError, RecursionError) as error:
        raise ServingError(f"the body is not valid JSON: {error}.") from None
    if not isinstance(fields, dict) or ("instances" in fields) == ("inputs" in fields):
        raise ServingError('the body must be an object with either "instances" or "inputs".')
    if not isinstance(signature := fields.get("signature_name", ""), str):
        raise ServingError('"signature_name" must be a string.')
    is_row_format = "instances" in fields
    return JsonRequest(signature, fields["instances" if is_row_format else "inputs"], is_row_format)


def decode_inputs(request: JsonRequest, dtypes: dict[str, np.dtype]) -> Tensors:
    """Returns the inputs of `request` that `dtypes` names, with those types."""
    if request.is_row_format:
        columns = _transpose_instances(request.payload, dtypes)
    else:
        columns = _to_named_values(request.payload, dtypes)
    if missing := dtypes.keys() - columns.keys():
        raise ServingError(f"the inputs {sorted(missing)} are missing. Send {list(dtypes)}.")
    return {name: _to_array(name, columns[name], dtype) for name, dtype in dtypes.items()}


def encode_response(outputs: Tensors, is_row_format: bool) -> bytes:
    """Returns `outputs` as rows if `is_row_format`, else as columns. A single one is unnamed."""
    columns = {name: _to_json(name, array) for name, array in outputs.items()}
    if is_row_format:
        batch_shapes = {array.shape[:1] for array in outputs.values()}
        if len(batch_shapes) > 1 or () in batch_shapes:
            raise ServingError(
                'the outputs do not form rows. Send "inputs" instead of "instances".'
            )
    payload: object = columns
    if len(columns) == 1:
        (payload,) = columns.values()
    elif is_row_format:
        rows = zip(*columns.values(), strict=True)
        payload = [dict(zip(columns, row, strict=True)) for row in rows]
    key = "predictions" if is_row_format else "outputs"
    return json.dumps({key: payload}, ensure_ascii=False).encode()


def _transpose_instances(instances: object, dtypes: dict[str, np.dtype]) -> dict[str, object]:
    if not isinstance(instances, list) or not instances:
        raise ServingError('"instances" must be a list with at least one row.')
    rows = [_to_named_values(instance, dtypes) for instance in instances]
    for number, row in enumerate(rows, 1):
        if row.keys() != dtypes.keys():
            raise ServingError(f"row {number} has the inputs {sorted(row)}. Send {list(dtypes)}.")
    return {name: [row[name] for row in rows] for name in dtypes}


def _to_named_values(value: object, dtypes: dict[str, np.dtype]) -> dict[str, object]:
    if isinstance(value, dict) and value.keys() != {"b64"}:
        return value
    if len(dtypes) != 1:
        raise ServingError(f"a value has no name. Send an object with {list(dtypes)}.")
    return dict.fromkeys(dtypes, value)


def _to_array(name: str, nested_lists: Any, dtype: np.dtype) -> np.ndarray:
    shape, values = [], [nested_lists]
    while list in (types := set(map(type, values))):
        if len(types) > 1 or len(set(map(len, values))) > 1:
            raise ServingError(f"input {name!r} is ragged. Pad its lists to one length.")
        shape.append(len(values[0]))
        values = list(chain.from_iterable(values))
    accepted_types, type_name = _JSON_TYPES[dtype.kind]
    if not types <= accepted_types:
        raise ServingError(f"input {name!r} has a value of the wrong type. Send {type_name}.")
    try:
        if dtype.hasobject:
            values = [
                value.encode() if type(value) is str else _decode_base64(value) for value in values
            ]
        with np.errstate(over="ignore"):  # a float overflows to infinity, as in TF Serving
            return np.array(values, dtype).reshape(shape)
    except (ValueError, OverflowError) as error:
        raise ServingError(f"input {name!r} has an invalid value: {error}.") from None


def _decode_base64(value: dict[str, object]) -> bytes:
    if value.keys() != {"b64"} or not isinstance(value["b64"], str):
        raise ValueError('an object must be {"b64": "..."}')
    return base64.b64decode(value["b64"], validate=True)


def _to_json(name: str, array: np.ndarray) -> list[object]:
    if array.dtype == np.float32:
        return array.astype(str).astype(float).tolist()  # the fewest digits that round-trip
    if array.dtype.hasobject:
        convert = _encode_base64 if name.endswith("_bytes") else bytes.decode
        return np.asarray(np.frompyfunc(convert, 1, 1)(array), object).tolist()
    return array.tolist()


def _encode_base64(value: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(value).decode()}
