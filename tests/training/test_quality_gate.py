import numpy as np
import pytest

from rbm_tf import Recommender, RefusedError
from rbm_tf.storage.model_directory import load_model
from tests.training.previous_models import copy_custom_model, copy_shop_model, read_files
from tests.training.shop_logs import get_shop_log, split_custom_log


@pytest.fixture
def shop_dir(tmp_path_factory):
    return copy_shop_model(tmp_path_factory)


def test_excessive_learning_rate_is_refused_and_the_previous_model_is_kept(shop_dir):
    expected_files = read_files(shop_dir)
    with pytest.raises(RefusedError, match="clearly worse"):
        Recommender.fit(get_shop_log(), warm_start=shop_dir, model_dir=shop_dir, learning_rate=30)
    assert read_files(shop_dir) == expected_files


def test_large_increment_with_shuffled_items_is_refused(shop_dir):
    rows = get_shop_log()[-3_000:]
    increment = rows.assign(
        date=rows.date.str.replace("2024", "2025"),
        product=np.random.default_rng(0).permutation(rows["product"]),
    )
    with pytest.raises(RefusedError, match="nDCG"):
        Recommender.fit(increment, warm_start=shop_dir, append=True)


def test_force_saves_a_worse_model_and_records_the_failure(shop_dir):
    settings = {"learning_rate": 1e6, "epochs": 1}
    Recommender.fit(get_shop_log(), warm_start=shop_dir, model_dir=shop_dir, force=True, **settings)
    assert "nDCG" in load_model(shop_dir).summary["refresh"]["worse"]


def test_increment_of_new_items_and_new_users_passes(tmp_path_factory):
    rows, previous_dir = split_custom_log()[1], copy_custom_model(tmp_path_factory)
    increment = rows.assign(what="P9" + rows.what.str[-1], who="N" + rows.who)
    recommender = Recommender.fit(increment, warm_start=previous_dir, append=True)
    assert recommender.summary["refresh"]["worse"] is None
    assert "P91" in recommender.model.interactions.items.ids
