"""Model directories to warm-start from. Each model is fitted once, and each test gets a copy."""

import shutil
from functools import cache

from rbm_tf import ReadOptions, Recommender
from tests.training.shop_logs import get_last_increment, get_shop_log, split_custom_log


def copy_shop_model(tmp_path_factory):
    """Returns the directory of a model of the shop log without its last increment."""
    return copy_model(_fit_shop_model(tmp_path_factory.getbasetemp()), tmp_path_factory)


def copy_custom_model(tmp_path_factory):
    """Returns the directory of a model of the custom log's initial rows."""
    return copy_model(_fit_custom_model(tmp_path_factory.getbasetemp()), tmp_path_factory)


def copy_model(model_dir, tmp_path_factory):
    return shutil.copytree(model_dir, tmp_path_factory.mktemp("copy") / "model")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@cache
def _fit_shop_model(parent_dir):
    path = parent_dir / "previous_shop_model"
    rows = get_shop_log().drop(get_last_increment().index)
    Recommender.fit(rows, model_dir=path, preset="fast", hidden_units=16, seed=3)
    return path


@cache
def _fit_custom_model(parent_dir):
    path = parent_dir / "previous_custom_model"
    rows = split_custom_log()[0]
    options = ReadOptions(columns="user=who,item=what,rating=quantity,time=date")
    Recommender.fit(rows, model_dir=path, preset="fast", hidden_units=16, options=options)
    return path
