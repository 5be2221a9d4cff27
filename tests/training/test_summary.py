import json

import pytest
from pydantic import TypeAdapter

from rbm_tf import Recommender
from rbm_tf.storage.model_directory import SUMMARY_FILE
from rbm_tf.training.summary import Summary
from tests.training.previous_models import copy_shop_model
from tests.training.shop_logs import get_last_increment


def assert_matches_schema(text):
    validated = TypeAdapter(Summary).validate_json(text, strict=True, extra="forbid")
    assert json.loads(json.dumps(validated)) == json.loads(text)


@pytest.mark.parametrize("fixture_name", ["film_model", "shop_model"])
def test_summary_of_a_fit_matches_its_schema(request, fixture_name):
    assert_matches_schema(json.dumps(request.getfixturevalue(fixture_name).summary))


def test_stored_summary_of_a_warm_start_matches_its_schema(tmp_path_factory):
    model_dir = copy_shop_model(tmp_path_factory)
    increment = get_last_increment()
    Recommender.fit(increment, warm_start=model_dir, model_dir=model_dir, append=True, epochs=2)
    text = (model_dir / SUMMARY_FILE).read_text()
    assert json.loads(text)["refresh"]["new"]
    assert_matches_schema(text)
