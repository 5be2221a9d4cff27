"""Appends and warm starts that are refused before training, and similar ones that pass."""

import numpy as np
import pytest

from rbm_tf import Recommender, RefusedError, train
from rbm_tf.data.sample import generate
from rbm_tf.storage.model_directory import load_model
from tests.training.previous_models import (
    copy_custom_model,
    copy_model,
    copy_shop_model,
    read_files,
)
from tests.training.shop_logs import get_shop_log, split_custom_log, to_standard_columns


@pytest.fixture
def shop_dir(tmp_path_factory):
    return copy_shop_model(tmp_path_factory)


@pytest.fixture(scope="module")
def increments():
    return split_custom_log()[1:]


@pytest.fixture(scope="module")
def previous_dir(tmp_path_factory):
    return copy_custom_model(tmp_path_factory)


@pytest.fixture(scope="module")
def appended_dir(previous_dir, increments, tmp_path_factory):
    path = tmp_path_factory.mktemp("appended")
    Recommender.fit(increments[0], warm_start=previous_dir, append=True, model_dir=path)
    return path


def shuffle_item_column(log):
    return log.assign(product=np.random.default_rng(0).permutation(log["product"]))


def permute_item_ids(log):
    ids = log["product"].unique()
    new_ids = np.random.default_rng(0).permutation(ids)
    return log.replace({"product": dict(zip(ids, new_ids, strict=True))})


@pytest.mark.parametrize("rows", [slice(-100, None), slice(2_000)], ids=["increment", "truncated"])
def test_warm_start_on_much_less_data_is_refused(shop_dir, rows, tmp_path, capsys):
    path, expected_files = tmp_path / "rows.csv", read_files(shop_dir)
    get_shop_log()[rows].to_csv(path, index=False)
    flags = [f"--data={path}", f"--warm_start={shop_dir}", f"--model_dir={shop_dir}/../model"]
    with pytest.raises(SystemExit) as raised:
        train.command.run(train.main, flags)
    stderr = capsys.readouterr().err
    assert raised.value.code == 3
    assert read_files(shop_dir) == expected_files
    assert "--append" in stderr
    assert "--force" in stderr
    assert "epoch" not in stderr


def test_warm_start_on_a_sliding_window_passes(shop_dir):
    log = get_shop_log()
    window = log[log.date >= "2024-06-01"]
    Recommender.fit(window, warm_start=shop_dir, model_dir=shop_dir)
    assert load_model(shop_dir).summary["users"] == window.customer.nunique()


@pytest.mark.parametrize("corrupt_log", [shuffle_item_column, permute_item_ids])
def test_warm_start_with_rewritten_histories_is_refused(shop_dir, corrupt_log):
    expected_files = read_files(shop_dir)
    with pytest.raises(RefusedError, match=r"scrambled|changed meaning"):
        Recommender.fit(corrupt_log(get_shop_log()), warm_start=shop_dir, model_dir=shop_dir)
    assert read_files(shop_dir) == expected_files


@pytest.mark.parametrize(
    ("corrupt_rows", "message"),
    [
        (lambda rows: rows.assign(who=rows.what, what=rows.who), "columns seem to be swapped"),
        (lambda rows: rows.assign(what="SKU-" + rows.what), 'unknown item id such as "SKU-P0'),
        (lambda rows: rows.assign(what=rows.what.str.lower()), '"p0009" looks like "P0009"'),
    ],
    ids=["swapped", "prefixed", "lowercase"],
)
def test_append_with_corrupt_ids_is_refused(previous_dir, increments, corrupt_rows, message):
    rows, expected_files = corrupt_rows(increments[0]), read_files(previous_dir)
    with pytest.raises(RefusedError, match=message):
        Recommender.fit(rows, warm_start=previous_dir, model_dir=previous_dir, append=True)
    assert read_files(previous_dir) == expected_files


def test_second_append_from_the_same_model_is_refused(previous_dir, appended_dir, increments):
    expected_files = read_files(appended_dir)
    with pytest.raises(RefusedError, match=f"appended rows.*--warm_start {appended_dir}"):
        Recommender.fit(increments[1], warm_start=previous_dir, append=True, model_dir=appended_dir)
    assert read_files(appended_dir) == expected_files


def test_repeating_an_append_into_another_directory_passes(
    previous_dir, appended_dir, increments, tmp_path_factory
):
    model_dir = copy_model(appended_dir, tmp_path_factory)
    Recommender.fit(increments[0], warm_start=previous_dir, append=True, model_dir=model_dir)
    assert load_model(model_dir).summary["events"] == load_model(appended_dir).summary["events"]


def test_fit_without_warm_start_replaces_appended_rows_only_with_unrelated_data(
    appended_dir, increments, tmp_path_factory
):
    model_dir = copy_model(appended_dir, tmp_path_factory)
    rows, expected_files = to_standard_columns(increments[1][:50]), read_files(model_dir)
    with pytest.raises(RefusedError, match=r"--append.*--force"):
        Recommender.fit(rows, model_dir=model_dir)
    assert read_files(model_dir) == expected_files

    unrelated_data = generate(users=40, items=30, ratings=300, seed=1)
    Recommender.fit(unrelated_data, model_dir=model_dir, preset="fast", epochs=1)
    assert load_model(model_dir).summary["feedback"] == "ratings"
