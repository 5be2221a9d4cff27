"""The contract of the exported signatures, checked in graph mode."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from rbm_tf import Recommender
from rbm_tf.client.padding import MAX_EPOCH_SECONDS, pad_histories, to_id_tensor, to_k_tensor
from rbm_tf.client.queries import QueryInterface
from rbm_tf.client.status import ServingError
from rbm_tf.data.sample import generate
from rbm_tf.limits import SEEN_MODES
from rbm_tf.saved_model import request_chunking
from rbm_tf.server.loader import GraphModel

MAX_INT32 = 2**31 - 1


class ExportedModel(QueryInterface):
    def __init__(self, version):
        self.graph = GraphModel(version)

    def call(self, signature, inputs):
        return self.graph.run(signature, inputs)


@pytest.fixture(scope="module")
def model():
    return Recommender.fit(generate(300, 150, 9_000), preset="accurate", epochs=6)


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    return ExportedModel(model.export(tmp_path_factory.mktemp("accurate"), with_users=True))


def get_items(results):
    return [result.item for result in results]


def generate_fuzzed_row(rng):
    """One row of every input, with invalid and extreme values."""

    def sample_ids():
        pool = [b"", b"\xff\xfe", b"unknown", b"Drama", *(b"%d" % n for n in range(1, 12))]
        return np.array(pool, object)[rng.integers(len(pool), size=(1, rng.integers(1, 9)))]

    def sample_count(typical):
        return np.int32([rng.choice([-MAX_INT32 - 1, -1, 0, 1, typical, typical, MAX_INT32])])

    row = {
        "items": sample_ids(),
        "item": sample_ids()[:, 0],
        "user": sample_ids()[:, 0],
        "k": sample_count(7),
    }
    values = [np.nan, np.inf, -np.inf, -3e38, 3e38, 0, 1, 3.3, 5]
    row["ratings"] = rng.choice(values, row["items"].shape).astype("f")
    row["times"] = rng.choice([*values, -1e308, 1e308], row["items"].shape)
    row["diversity"] = rng.choice([*values, 0.5], 1).astype("f")
    row["seen"] = np.array([rng.choice(["exclude", "include", "only", "", "what"])], object)
    for name in ("allow", "deny", "genres", "candidates"):
        row[name] = sample_ids()
    # A length past the width would read the batch's padding, as documented.
    for name in ("items", "allow", "deny", "genres", "candidates"):
        width = row[name].shape[1]
        row["length" if name == "items" else f"{name}_length"] = np.minimum(
            sample_count(width), width
        )
    return row


def make_valid(row):
    """Returns `row` with a `seen` and `times` that pass validation, so that it is scored."""
    seen = np.where(np.isin(row["seen"], SEEN_MODES), row["seen"], "exclude")
    return row | {"seen": seen, "times": row["times"].clip(-MAX_EPOCH_SECONDS, MAX_EPOCH_SECONDS)}


def merge_requests(tensors):
    """Merges as TF Serving does, padding a request with its own first element."""
    if tensors[0].ndim == 1:
        return np.concatenate(tensors)
    width = max(tensor.shape[1] for tensor in tensors)
    rows = [[*row, *[row[0]] * (width - len(row))] for (row,) in tensors]
    return np.array(rows, tensors[0].dtype)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "signature",
    [
        *("recommend", "recommend_filtered", "recommend_with_options", "predict_ratings"),
        *("recommend_for_user", "recommend_for_user_with_options", "explain", "explain_with_times"),
        *("similar_items", "similar_items_with_options"),
    ],
)
def test_batched_rows_match_single_rows(exported, signature, seed):
    rng, names = np.random.default_rng(seed), exported.graph.get_signature(signature).dtypes
    rows = [generate_fuzzed_row(rng) for _ in range(12)]
    rows += [make_valid(row) for row in rows if {"seen", "times"} & names.keys()]
    batch_outputs = exported.call(
        signature, {name: merge_requests([row[name] for row in rows]) for name in names}
    )
    assert all(
        np.isfinite(array).all() for array in batch_outputs.values() if array.dtype != object
    )
    for index, row in enumerate(rows):
        row_outputs = exported.call(signature, {name: row[name] for name in names})
        count = row_outputs.pop("count")[0]
        assert batch_outputs["count"][index] == count
        if "error" in row_outputs:
            assert batch_outputs["error"][index] == row_outputs.pop("error")[0]
        for name, expected in row_outputs.items():
            actual, expected = batch_outputs[name][index, :count], expected[0, :count]
            if expected.dtype == object:
                assert actual.tolist() == expected.tolist()
            else:
                assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


def test_huge_length_and_k_are_clamped(exported):
    inputs = {"items": np.array([["1", "2"]], object), "ratings": np.float32([[5, 4]])}
    outputs = exported.call(
        "recommend", inputs | dict.fromkeys(["length", "k"], np.int32([MAX_INT32]))
    )
    assert outputs["count"].tolist() == [148]


def test_export_matches_python_and_batch_scoring(model, exported):
    table = next(model.recommend_all(k=5))
    for user in table["user"][:25:5]:
        expected = table["item"][table["user"] == user].tolist()
        assert get_items(exported.recommend_for_user(user, 5)) == expected
        assert get_items(exported.recommend(model.history(user, times=True), 5)) == expected
        assert get_items(model.recommend_for_user(user, 5)) == expected
        predictions = exported.predict_ratings(model.history(user), expected)
        expected_ratings = [prediction.predicted_rating for prediction in predictions]
        assert_allclose(model.predict([user] * 5, expected), expected_ratings, atol=1e-4)


def test_unknown_items_are_ignored_and_latest_rating_is_used(exported):
    raw_history = [("1", 1), ("unknown", 5), ("2", 4), ("1", 5)]
    assert exported.recommend(raw_history) == exported.recommend([("1", 1), ("2", 4), ("1", 5)])
    assert exported.predict_ratings(raw_history, [3]) == exported.predict_ratings({2: 4, 1: 5}, [3])
    assert exported.predict_ratings(raw_history, [3]) != exported.predict_ratings({2: 4, 1: 1}, [3])


def test_empty_history_gets_popular_liked_items(model, exported):
    ratings = model.model.interactions
    likes = np.bincount(ratings.item, ratings.value >= 4)
    results = get_items(exported.recommend([], 3))
    assert likes[ratings.items.get_indices(np.array(results))].mean() > np.quantile(likes, 0.8)
    assert get_items(exported.recommend_for_user("unknown", 3)) == results


def test_restrictive_filters_still_fill_k(model, exported):
    worst = get_items(exported.recommend({"1": 5}, k=149))[-6:]
    results = exported.recommend({"1": 5}, k=4, allow=[*worst, "1"], deny=worst[:2])
    assert sorted(get_items(results)) == sorted(worst[2:])
    catalog = model.model.interactions.items
    genres = dict(zip(catalog.ids, catalog.genres, strict=True))
    dramas = {item for item, names in genres.items() if "Drama" in names.split("|")}
    assert set(get_items(exported.recommend([], k=150, genres=["dRAMA", "none"]))) == dramas
    assert exported.recommend([], allow=[]) == exported.recommend([], genres=["none"]) == []


def test_predicted_rating_is_expectation_of_probabilities(model, exported):
    known, unknown = exported.predict_ratings({"1": 5, "2": 1}, ["3", "unknown"])
    assert sum(known.probabilities.values()) == pytest.approx(1, abs=1e-5)
    mean = sum(level * probability for level, probability in known.probabilities.items())
    assert known.predicted_rating == pytest.approx(mean, abs=1e-4)
    high_rater, neutral = (
        exported.predict_ratings(history, ["unknown"])[0] for history in ({"1": 5, "2": 5}, [])
    )
    assert neutral.predicted_rating == pytest.approx(
        model.model.interactions.value.mean(), abs=1e-4
    )
    assert high_rater.predicted_rating > max(neutral.predicted_rating, unknown.predicted_rating)


def test_similar_items_share_a_genre(recommender):
    catalog = recommender.model.interactions.items
    genres = dict(zip(catalog.ids, catalog.genres, strict=True))
    shares_genre = [
        bool(set(genres[item].split("|")) & set(genres[match.item].split("|")))
        and match.item != item
        for item in get_items(recommender.recommend([], 10))
        for match in recommender.similar_items(item, 5)
    ]
    assert np.mean(shares_genre) > 0.8
    assert recommender.similar_items("unknown") == []


@pytest.mark.parametrize("times", [False, True])
def test_explanation_matches_leave_one_out_scores(model, exported, times):
    history = [(item, 5, *time) for item, _, *time in model.history("1", times)[:12]]
    top_result = exported.recommend(history, 1)[0]
    score_drops = {}
    for item, *_ in history:
        remaining = [entry for entry in history if entry[0] != item]
        score_drops[item] = np.log(
            top_result.score / exported.recommend(remaining, allow=[top_result.item])[0].score
        )
    explanation = exported.explain(history, top_result.item, k=3)
    assert get_items(explanation) == sorted(score_drops, key=score_drops.get, reverse=True)[:3]
    assert_allclose(
        [match.score for match in explanation],
        [score_drops[match.item] for match in explanation],
        atol=1e-3,
    )


def test_empty_request_returns_no_rows(exported):
    row = generate_fuzzed_row(np.random.default_rng(0))
    for signature in exported.graph.signature_defs.keys() - {"__saved_model_init_op"}:
        inputs = {name: row[name][:0] for name in exported.graph.get_signature(signature).dtypes}
        assert len(exported.call(signature, inputs)["count"]) == 0


def test_original_signatures_keep_their_inputs(exported):
    history = {"items", "ratings", "length"}
    filters = {name + end for name in ("allow", "deny", "genres") for end in ("", "_length")}
    expected = {
        "serving_default": {*history, "k"},
        "recommend": {*history, "k"},
        "recommend_filtered": {*history, "k", *filters},
        "recommend_for_user": {"user", "k"},
        "predict_ratings": {*history, "candidates", "candidates_length"},
        "similar_items": {"item", "k"},
        "explain": {*history, "item", "k"},
    }
    assert {name: set(exported.graph.signature_defs[name].inputs) for name in expected} == expected


def test_rating_with_latest_time_is_used(exported):
    late_first = [("1", 5, "2024-02-01"), ("2", 3, None), ("1", 1, "2024-01-01")]
    assert exported.predict_ratings(late_first, [3]) == exported.predict_ratings({2: 3, 1: 5}, [3])
    assert exported.recommend(late_first) == exported.recommend(late_first[::-1])
    assert get_items(exported.recommend(late_first, seen="only")) == ["1"]


def test_graph_rejects_too_many_rows_or_ids(exported):
    for row_count, width in [(1_001, 1), (16, 200_000)]:
        inputs = {
            "items": np.full((row_count, width), b"", object),
            "ratings": np.zeros((row_count, 1), np.float32),
        } | dict.fromkeys(["length", "k"], np.ones(row_count, np.int32))
        with pytest.raises(ServingError, match=r"^the request is too large\. .* fewer rows\.$"):
            exported.call("recommend", inputs)


def test_chunked_outputs_match_unchunked(model, exported, monkeypatch):
    monkeypatch.setattr(request_chunking, "MAX_CHUNK_BYTES", 1)
    monkeypatch.setattr(request_chunking, "MIN_SEGMENT_LENGTH", 3)
    chunked_model, rng = Recommender(model.model), np.random.default_rng(0)
    rows = [generate_fuzzed_row(rng) for _ in range(7)]
    for signature in ("recommend", "predict_ratings"):
        names = exported.graph.get_signature(signature).dtypes
        inputs = {name: merge_requests([row[name] for row in rows]) for name in names}
        actual = chunked_model.call(signature, inputs)
        for name, expected in exported.call(signature, inputs).items():
            if expected.dtype == object:
                assert actual[name].tolist() == expected.tolist()
            else:
                assert_allclose(actual[name], expected, rtol=1e-3, atol=1e-4)


def measure_peak_bytes(function):
    """Returns the result of `function`, and the peak of TensorFlow's allocations during it."""
    tf.config.experimental.reset_memory_stats("CPU:0")
    before = tf.config.experimental.get_memory_info("CPU:0")["current"]
    return function(), tf.config.experimental.get_memory_info("CPU:0")["peak"] - before


def test_explaining_64_long_histories_needs_under_1_gb(exported):
    inputs = pad_histories([[(1 + n % 149, 5) for n in range(1_000)]] * 64)
    inputs |= {"item": to_id_tensor(150).repeat(64), "k": to_k_tensor(3, 64)}
    outputs, peak_bytes = measure_peak_bytes(lambda: exported.call("explain", inputs))
    assert 0 < peak_bytes < 1e9
    assert outputs["items"].tolist() == [outputs["items"][0].tolist()] * 64


def test_1000_rows_on_50000_items_succeed_unless_k_is_10000(small_dataset):
    catalog = pd.DataFrame({"item": range(1, 50_001), "title": "A title"})
    large_model = Recommender.fit(small_dataset, catalog, preset="fast", epochs=1)
    inputs = pad_histories([{1: 5}] * 1_000) | {"k": to_k_tensor(10, 1_000)}
    outputs, peak_bytes = measure_peak_bytes(lambda: large_model.call("recommend", inputs))
    assert outputs["count"].tolist() == [10] * 1_000
    assert 0 < peak_bytes < request_chunking.MAX_CHUNK_BYTES
    inputs["k"][0] = 10_000
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        large_model.call("recommend", inputs)
    assert len(large_model.recommend({1: 5}, 10_000)) == 10_000
