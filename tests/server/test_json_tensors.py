import json
import random

import numpy as np
import pytest

from rbm_tf.client.status import ServingError
from rbm_tf.server.json_tensors import decode_inputs, encode_response, parse_request

LEAF_VALUES = [
    0,
    -1,
    2**31,
    10**400,
    0.5,
    "a",
    "\ud800",
    None,
    True,
    {},
    {"b64": "YQ=="},
    {"b64": 1},
]


def generate_json(rng, depth=3):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(LEAF_VALUES)
    value = [generate_json(rng, depth - 1) for _ in range(rng.randint(0, 2))]
    return value if rng.random() < 0.8 else {"x": value}


@pytest.mark.parametrize("dtype", [object, np.float32, np.int32])
def test_arbitrary_json_decodes_or_raises_serving_error(dtype):
    rng, accepted_count = random.Random(0), 0
    for _ in range(2_000):
        body = json.dumps({rng.choice(["inputs", "instances"]): generate_json(rng)}).encode()
        try:
            inputs = decode_inputs(parse_request(body), {"x": np.dtype(dtype)})
        except ServingError:
            continue
        assert inputs["x"].dtype == dtype
        accepted_count += 1
    assert 100 < accepted_count < 1_900


def test_float32_round_trips_exactly():
    values = np.random.default_rng(0).integers(0, 2**32, (50, 20), np.uint32).view(np.float32)
    response = json.loads(encode_response({"y": values}, is_row_format=True))
    np.testing.assert_array_equal(np.float32(response["predictions"]), values)


@pytest.mark.parametrize("depth", [100, 100_000])
def test_deep_nesting_is_rejected(depth):
    body = b'{"inputs": ' + b"[" * depth + b"]" * depth + b"}"
    with pytest.raises(ServingError):
        decode_inputs(parse_request(body), {"x": np.dtype(np.float32)})
