"""The query methods and their flags, against a stub that records its calls."""

import json
import math
import random
from datetime import date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from rbm_tf.cli import query_flags
from rbm_tf.cli.command import Command
from rbm_tf.cli.query_flags import define_query_flags, parse_history, parse_ids
from rbm_tf.client.padding import pad_histories, to_events
from rbm_tf.client.queries import Match, Prediction, QueryInterface
from rbm_tf.client.status import ServingError
from rbm_tf.errors import InputError
from rbm_tf.limits import MAX_HISTORY_LENGTH, MAX_ID_LENGTH, MAX_K

WITH_OPTIONS = "recommend_with_options"


class RecordingModel(QueryInterface):
    def __init__(self):
        self.calls = []

    def call(self, signature, inputs):
        self.calls.append((signature, {name: array.tolist() for name, array in inputs.items()}))
        row = {
            "items": np.array([b"7", b""], object),
            "titles": np.array(["Seven", ""], object),
            "scores": np.float32([0.5, 0]),
            "predicted_ratings": np.float32([4, 0]),
            "probabilities": np.float32([[0.25, 0.75], [0, 0]]),
            "levels": np.float32([0.1, 5]),
            "count": np.int32(1),
        }
        row_count = len(next(iter(inputs.values())))
        return {name: np.stack([value] * row_count) for name, value in row.items()}


def run_query(*arguments, history=None):
    command, model = Command("test", ""), RecordingModel()
    define_query_flags(command)
    command.flags(["test", *arguments])
    return query_flags.run_query(model, command.flags, history), *model.calls[0]


@pytest.mark.parametrize(
    "history",
    [
        {1: 5, "007": 3},
        [("1", 5.0), ["007", np.float32(3)]],
        iter([(np.int64(1), 5), ("007", 3)]),
        pd.Series({"1": 5, "007": 3}),
    ],
)
def test_all_history_forms_pad_identically(history):
    padded = pad_histories([history, []])
    assert padded["items"].tolist() == [["1", "007"], ["", ""]]
    assert padded["ratings"].tolist() == [[5, 3], [0, 0]]
    assert padded["length"].tolist() == [2, 0]


def test_bare_ids_have_nan_rating_and_min_width_is_one():
    assert np.isnan(pad_histories([["ab", 3]])["ratings"]).tolist() == [[True, True]]
    assert pad_histories([[]])["items"].tolist() == [[""]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"history": "123"}, "Pass a list"),
        ({"history": [1.0]}, "not an id"),
        ({"history": [True]}, "not an id"),
        ({"history": [(1, 5, 9, 9)]}, "not an id"),
        ({"history": [(1, 5, "Tuesday")]}, "seconds since 1970"),
        ({"history": [(1, 5, 1_700_000_000_000)]}, "seconds since 1970"),
        ({"seen": "yes"}, "exclude, include, only"),
        ({"diversity": math.nan}, "from 0 to 1"),
        ({"allow": range(MAX_HISTORY_LENGTH + 1)}, "at most"),
        ({"history": ["\udcff"]}, "UTF-8"),
        ({"history": {1: "five"}}, "finite number"),
        ({"history": {1: math.inf}}, "finite number"),
        ({"history": ["x" * (MAX_ID_LENGTH + 1)]}, "too long"),
        ({"history": range(MAX_HISTORY_LENGTH + 1)}, "at most"),
        ({"genres": "Comedy"}, "Pass a list"),
        ({"k": 0}, "from 1"),
        ({"k": 2.5}, "integer"),
        ({"k": MAX_K + 1}, "from 1"),
    ],
)
def test_invalid_query_is_rejected(arguments, cause):
    with pytest.raises(InputError, match=cause):
        RecordingModel().recommend(**{"history": []} | arguments)


def test_large_batch_is_split_with_filters_in_every_row():
    model = RecordingModel()
    assert len(model.recommend_batch([[1]] * 70, deny=iter([2, 3]))) == 70
    assert [inputs["deny"] for _, inputs in model.calls] == [[["2", "3"]] * 64, [["2", "3"]] * 6]
    assert model.recommend_batch([]) == []


@pytest.mark.parametrize(
    "time",
    [
        86_400,
        "1970-01-02",
        "1970-01-02T01:00+01:00",
        date(1970, 1, 2),
        datetime(1970, 1, 2),
        datetime(1970, 1, 1, 19, tzinfo=timezone(timedelta(hours=-5))),
        np.datetime64("1970-01-02", "ns"),
        pd.Timestamp("1970-01-02"),
    ],
)
def test_all_time_forms_convert_to_utc_seconds(time):
    assert to_events([(1, 5, time)]) == [("1", 5, 86_400)]


@pytest.mark.parametrize("time", [None, math.nan, pd.NaT, np.datetime64("NaT", "s")])
def test_missing_time_uses_basic_signature(time):
    model = RecordingModel()
    model.recommend([(1, 5, time)])
    assert model.calls[0][0] == "recommend"


def test_rejected_batch_is_halved():
    class LimitedModel(RecordingModel):
        max_row_count = 5

        def call(self, signature, inputs):
            if (row_count := len(inputs["k"])) > self.max_row_count:
                raise ServingError(
                    f"Task size {row_count} is larger than maximum input batch size 5"
                )
            return super().call(signature, inputs)

    model = LimitedModel()
    assert len(model.recommend_batch([item] for item in range(20))) == 20
    assert [row[0] for _, inputs in model.calls for row in inputs["items"]] == list(
        map(str, range(20))
    )
    model.max_row_count = 0
    with pytest.raises(ServingError, match="size 1 is larger"):
        model.recommend_batch([[1], [2]])


def test_results_are_unpadded_and_typed():
    assert (
        RecordingModel().similar_items(1)
        == RecordingModel().explain([2], 1)
        == [Match("7", "Seven", 0.5)]
    )
    assert RecordingModel().predict_ratings([], [9]) == [
        Prediction("9", 4.0, {0.1: 0.25, 5.0: 0.75})
    ]


@pytest.mark.parametrize(
    ("flags", "signature", "expected_inputs"),
    [
        ([], "recommend", {"length": [0], "k": [10]}),
        (["--history=1:5, 260:4.5"], "recommend", {"items": [["1", "260"]], "ratings": [[5, 4.5]]}),
        (["--user=007", "--k=3"], "recommend_for_user", {"user": ["007"], "k": [3]}),
        (["--allow="], "recommend_filtered", {"allow": [[""]], "allow_length": [1]}),
        (["--genres=A,B"], "recommend_filtered", {"genres": [["a", "b"]], "allow_length": [0]}),
        (["--history=a@b:2:60,c::1970-01-02T00:01"], WITH_OPTIONS, {"times": [[60, 86_460]]}),
        (["--seen=only"], WITH_OPTIONS, {"seen": ["only"], "diversity": [0]}),
        (["--seen=exclude", "--diversity=0"], "recommend", {}),
        (["--user=1", "--deny=2"], "recommend_for_user_with_options", {"deny": [["2"]]}),
        (["--similar_to=1", "--history=2"], "similar_items_with_options", {"deny": [["2"]]}),
        (["--history=1:5:60", "--explain=2"], "explain_with_times", {"times": [[60]]}),
        (["--similar_to=a,b"], "similar_items", {"item": ["a,b"]}),
        (["--history=1", "--explain=2"], "explain", {"items": [["1"]], "item": ["2"]}),
        (["--rate=a:b"], "predict_ratings", {"candidates": [["a:b"]]}),
    ],
)
def test_flags_select_signature(flags, signature, expected_inputs):
    _, actual_signature, inputs = run_query(*flags)
    assert (actual_signature, {name: inputs[name] for name in expected_inputs}) == (
        signature,
        expected_inputs,
    )


def test_known_user_history_is_used_for_rating_query():
    rows, _, inputs = run_query("--user=1", "--rate=9", history={4: 2})
    assert inputs["items"] == [["4"]]
    assert rows == [{"item": "9", "predicted_rating": 4.0, "p(0.1)": 0.25, "p(5)": 0.75}]


@pytest.mark.parametrize(
    "flags",
    [
        "--user=1 --history=2",
        "--similar_to=1 --user=2",
        "--explain=1 --history=2 --seen=only",
        "--history=1:",
        "--history=1:5:",
        "--rate=1 --explain=2 --history=3",
        "--rate=1 --genres=Drama",
        "--explain=1",
        "--history=1:five",
        "--history=:5",
        "--history=[1,",
    ],
)
def test_conflicting_or_malformed_flags_are_rejected_by_name(flags):
    with pytest.raises(InputError, match=flags.partition("=")[0]):
        run_query(*flags.split())


def test_json_ids_round_trip_and_parser_raises_only_input_error():
    rng = random.Random(0)
    for _ in range(500):
        ids = ["".join(rng.choices('1a,: "[]\\é\n.e-', k=rng.randint(1, 6))) for _ in range(3)]
        pairs = [(item, rng.randint(1, 10) / 2) for item in ids]
        assert [event[:2] for event in parse_history(json.dumps(pairs))] == pairs
        assert parse_ids("allow", json.dumps(ids)) == ids
        try:
            parse_history(ids[0])
        except InputError as error:
            assert "\n" not in str(error)
