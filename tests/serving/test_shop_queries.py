"""Every option of every query, on a model with times, baskets and repeats."""

import json
import random
import unicodedata
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

from rbm_tf import Client, InputError, Recommender, query, recommend
from rbm_tf.client.options import QueryOptions
from rbm_tf.client.padding import pad_events, pad_histories, to_id_tensor, to_k_tensor
from rbm_tf.data import shop_sample
from rbm_tf.data.dataset import Dataset
from rbm_tf.data.ingestion_state import IngestionState
from rbm_tf.data.sources import load
from rbm_tf.server.process import start_server

GENRE = "Café-Größe"
K = 8


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("shop")


@pytest.fixture(scope="module")
def shop(directory):
    invoices, _ = shop_sample.generate(customers=150, products=80, invoices=900)
    data = load(invoices).interactions
    assert data.has_baskets
    assert data.repeat_fraction > 0.1
    genres = [f"{GENRE}|Other" if index % 3 else "Other" for index in range(len(data.items))]
    products = pd.DataFrame({"item": data.items.ids, "title": data.items.ids, "genres": genres})
    dataset = Dataset(data, ingestion_state=IngestionState(has_quantities=True))
    return Recommender.fit(dataset, products, epochs=3, model_dir=directory / "model")


@pytest.fixture(scope="module")
def clients(shop, directory):
    with ExitStack() as stack:
        server = stack.enter_context(start_server(shop.export(directory / "export", True).parent))
        yield [
            stack.enter_context(Client(address, protocol, timeout=120))
            for protocol, address in server.addresses.items()
        ]


@pytest.fixture(scope="module")
def ids(shop):
    return shop.model.interactions.items.ids.tolist()


@pytest.fixture(scope="module")
def user(shop):
    data = shop.model.interactions
    return data.user_ids[np.argsort(data.lengths)[-30]]


@pytest.fixture(scope="module", params=["default", "only", "all"])
def options(request, ids, directory):
    (directory / "allow.txt").write_text("\n".join(["item", *ids[10:60]]))
    (directory / "deny.txt").write_text("\n".join(ids[20:25]))
    all_options = {
        "seen": "include",
        "diversity": 0.5,
        "allow": ids[:5],
        "deny": ids[30:35],
        "genres": [unicodedata.normalize("NFD", GENRE.upper())],
        "allow_file": directory / "allow.txt",
        "deny_file": directory / "deny.txt",
    }
    return {"default": {}, "only": {"seen": "only"}, "all": all_options}[request.param]


@pytest.fixture
def run_command(shop, directory, capsys, monkeypatch):
    """Runs a command with Python's keywords as its flags, and returns the items that it prints."""
    monkeypatch.setattr(Recommender, "load", lambda _: shop)  # reuses the traced functions

    def run_command(module, **keywords):
        if module is recommend:
            keywords["model_dir"] = directory / "model"
        texts = {
            name: json.dumps(value) if isinstance(value, list) else value
            for name, value in keywords.items()
        }
        module.command.run(module.main, [f"--{name}={text}" for name, text in texts.items()])
        return [json.loads(line)["item"] for line in capsys.readouterr().out.splitlines()]

    return run_command


def get_items(results):
    return [result.item for result in results]


def get_scores(results):
    return [result.score for result in results]


def concat_chunks(chunks):
    return pd.concat(map(pd.DataFrame, chunks))


def test_user_recommendations_match_across_interfaces(
    shop, clients, run_command, user, options, directory
):
    history, output = shop.history(user, times=True), directory / "all.parquet"
    run_command(recommend, all_users=True, k=K, output=output, **options)
    rows = pd.read_parquet(output).query("user == @user")
    expected = rows.item.tolist()
    assert len(expected) == K
    for model in (shop, *clients):
        for results in (
            model.recommend_for_user(user, K, **options),
            model.recommend(history, K, **options),
        ):
            assert get_items(results) == expected
            assert get_scores(results) == pytest.approx(rows.score.tolist(), rel=1e-3)
    connection = {"address": clients[0].address, "protocol": clients[0].protocol}
    for arguments in ({"user": user}, {"history": history}):
        assert run_command(recommend, k=K, **arguments, **options) == expected
        assert run_command(query, k=K, **connection, **arguments, **options) == expected


def test_similar_items_match_across_interfaces(shop, clients, run_command, ids, options):
    arguments = {"k": K, "history": ids[40:55]} | options
    expected = get_items(shop.similar_items(ids[1], **arguments))
    assert len(expected) == K
    for client in clients:
        assert get_items(client.similar_items(ids[1], **arguments)) == expected
    assert run_command(recommend, similar_to=ids[1], **arguments) == expected


def test_results_are_exactly_the_filtered_items(shop, ids, options):
    history = ids[40:55]
    expected = set(history) if options == {"seen": "only"} else set(ids) - set(history)
    if "genres" in options:
        allowed_indices = {*range(5), *range(10, 60)} - {*range(20, 25), *range(30, 35)}
        expected = {ids[index] for index in allowed_indices if index % 3}
    assert set(get_items(shop.recommend(history, 100, **options))) == expected
    similar = set(get_items(shop.similar_items(ids[1], 100, history=history, **options)))
    assert similar <= expected - {ids[1]}
    assert len(similar) > 0.8 * len(expected)


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("case", [str, str.upper, str.lower])
def test_graph_case_folds_raw_genres(clients, ids, form, case):
    inputs = (
        pad_histories([[]])
        | {"k": to_k_tensor(100)}
        | QueryOptions.from_kwargs(genres=["x"]).to_filter_tensors()
    )
    inputs["genres"][0, 0] = unicodedata.normalize(form, case(GENRE))
    count = clients[0].call("recommend_filtered", inputs)["count"][0]
    assert count == sum(index % 3 > 0 for index in range(len(ids)))


def test_returns_cancel_purchases_through_every_interface(
    shop, clients, run_command, ids, directory
):
    quantities = [(0, 1), (1, 3), (2, -1), (3, 1), (0, -1), (1, -1), (2, 1), (3, -1), (3, 2)]
    raw = [(ids[item], value, 1.7e9 + 99 * step) for step, (item, value) in enumerate(quantities)]
    stored = [(ids[1], 2, raw[1][2]), raw[4], raw[6], raw[8]]
    expected = shop.recommend(stored, seen="only")
    assert sorted(get_items(expected)) == ids[1:4]
    for model in (shop, *clients):
        results = model.recommend(raw, seen="only")
        assert get_items(results) == get_items(expected)
        assert get_scores(results) == pytest.approx(get_scores(expected), rel=1e-3)
    table = pd.DataFrame(raw, columns=["item", "quantity", "time"]).assign(user="new")
    table.to_csv(directory / "returns.csv", index=False)
    run_command(
        recommend,
        histories=directory / "returns.csv",
        seen="only",
        output=directory / "out.parquet",
    )
    assert pd.read_parquet(directory / "out.parquet").item.tolist() == get_items(expected)


def test_seen_ignores_case_and_unknown_values_fail_only_their_row(shop, clients, user):
    names = ["Include", "ONLY", "exclude", "included", "none"]
    inputs = {
        "user": to_id_tensor(user),
        "k": to_k_tensor(K),
    } | QueryOptions.from_kwargs().to_tensors()
    inputs = {name: row.repeat(len(names), axis=0) for name, row in inputs.items()}
    inputs["seen"] = np.array(names, object)
    expected = [
        get_items(shop.recommend_for_user(user, K, seen=name.lower())) for name in names[:3]
    ]
    assert get_items(shop.recommend_for_user(user, K, seen="Include")) == expected[0]
    for client in clients:
        outputs = client.call("recommend_for_user_with_options", inputs)
        assert outputs["items"][:3].astype(str).tolist() == expected
        assert outputs["count"].tolist() == [K, K, K, 0, 0]
        errors = outputs["error"].astype(str).tolist()
        assert errors[:3] == [""] * 3
        assert all("exclude, include, only" in error for error in errors[3:])


@pytest.mark.parametrize("signature", ["recommend_with_options", "explain_with_times"])
@pytest.mark.parametrize("units_per_second", [1e3, 1e6, 1e9])
def test_subsecond_time_units_fail_only_their_row(shop, clients, user, signature, units_per_second):
    history = shop.history(user, times=True)
    scaled = [(item, value, time * units_per_second) for item, value, time in history]
    inputs = {"k": to_k_tensor(K)}
    if signature == "explain_with_times":
        inputs["item"] = to_id_tensor(item := shop.recommend(history, 1)[0].item)
        expected = get_items(shop.explain(history[:-1], item, K))
    else:
        inputs |= QueryOptions.from_kwargs().to_tensors()
        expected = get_items(shop.recommend(history[:-1], K))
    inputs = {name: row.repeat(2, axis=0) for name, row in inputs.items()}
    inputs |= pad_events([scaled, history[:-1]], include_times=True)
    inputs["times"][1, -1] = inputs["times"][0, 0]  # TF Serving pads with the first element
    for client in clients:
        outputs = client.call(signature, inputs)
        assert outputs["count"].tolist() == [0, len(expected)]
        assert outputs["items"][1, : len(expected)].astype(str).tolist() == expected
        first_error, second_error = outputs["error"].astype(str)
        assert "seconds since 1970" in first_error
        assert second_error == ""
    for model in (shop, *clients):
        with pytest.raises(InputError, match="seconds since 1970"):
            model.recommend(scaled)


def test_diversity_keeps_top_item_and_lowers_similarity(shop, user, ids):
    def sum_similarities(results):
        items = get_items(results)
        return sum(match.score for item in items for match in shop.similar_items(item, allow=items))

    for run_query in (
        lambda **options: shop.recommend_for_user(user, K, **options),
        lambda **options: shop.similar_items(ids[1], K, **options),
    ):
        baseline, diverse = run_query(), run_query(diversity=1)
        assert diverse[0].item == baseline[0].item
        assert sum_similarities(diverse) < sum_similarities(baseline)


def test_timestamps_order_events_and_baskets_are_unordered(shop, user):
    history = shop.history(user, times=True)
    shuffled = random.Random(0).sample(history, len(history))
    expected, actual = (shop.recommend(events, K, seen="include") for events in (history, shuffled))
    assert get_items(actual) == get_items(expected)
    assert get_scores(actual) == pytest.approx(get_scores(expected), rel=1e-3)
    assert shop.history(user) == [event[:2] for event in history]
    assert shop.recommend(shop.history(user), K, seen="include") != expected


@pytest.mark.parametrize("times", [False, True])
def test_histories_file_matches_single_queries(shop, run_command, user, directory, times):
    history = [(item, 1, *time) for item, _, *time in shop.history(user, times)]
    unknown_event = ("no such item", 1, 1.7e9)[: 2 + times]
    rows = [("new", *event) for event in [*history, unknown_event]] + [
        ("unknown-only", *unknown_event)
    ]
    table = pd.DataFrame(rows, columns=["user", "item", "quantity", "time"][: 3 + times])
    table.to_csv(directory / "histories.csv", index=False)
    run_command(
        recommend, histories=directory / "histories.csv", k=K, output=directory / "out.parquet"
    )
    output = pd.read_parquet(directory / "out.parquet")
    assert output.columns[:4].tolist() == ["user", "item", "rank", "score"]
    expected = {
        "new": get_items(shop.recommend(history, K)),
        "unknown-only": get_items(shop.recommend([], K)),
    }
    assert output.groupby("user").item.agg(list).to_dict() == expected
    assert (
        concat_chunks(shop.recommend_all(K, histories=table)).item.tolist() == output.item.tolist()
    )


def test_users_file_keeps_order_and_unknown_users(shop, run_command, user, directory):
    (directory / "users.txt").write_text(f"user\nunknown\n{user}\n")
    run_command(recommend, users=directory / "users.txt", k=K, output=directory / "out.parquet")
    output = pd.read_parquet(directory / "out.parquet")
    assert output.user.tolist() == ["unknown"] * K + [user] * K
    assert output.item.tolist() == get_items(
        shop.recommend([], K) + shop.recommend_for_user(user, K)
    )
    assert (
        concat_chunks(shop.recommend_all(K, users=["unknown", user])).item.tolist()
        == output.item.tolist()
    )
    with pytest.raises(InputError, match="nobody"):
        shop.recommend_all(users=[])


def test_batch_of_64_with_35000_allowed_ids_succeeds(shop, clients, ids):
    allow = [*ids[:20], *(f"unknown-item-{index}" for index in range(35_000))]
    histories = [[item] for item in ids[:64]]
    expected = [get_items(results) for results in shop.recommend_batch(histories, allow=ids[:20])]
    for client in clients:
        assert list(map(get_items, client.recommend_batch(histories, allow=allow))) == expected
