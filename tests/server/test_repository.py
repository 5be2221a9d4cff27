import shutil
import weakref

import numpy as np
import pytest
from tensorflow_serving.apis.model_pb2 import ModelSpec

from rbm_tf.client.status import ServingError
from rbm_tf.limits import MAX_REQUEST_IDS, MAX_ROWS
from rbm_tf.server.loader import write_warmup
from rbm_tf.server.repository import Repository

SPEC = ModelSpec(name="rbm")
CORRUPTIONS = {
    "no index": lambda path: (path / "variables/variables.index").unlink(),
    "no weights": lambda path: next(path.glob("variables/*.data-*")).write_bytes(b""),
    "corrupt graph": lambda path: (path / "saved_model.pb").write_bytes(b"garbage"),
    "failing warm-up": lambda path: write_warmup(path, [("unknown", {})]),
}


@pytest.fixture
def repository(publish_version, tmp_path):
    publish_version(9)
    repository = Repository("rbm", tmp_path)
    repository.refresh()
    return repository


def get_weight(version):
    return version.predict("scale", {"x": np.float32([1])})["y"].item()


def refresh_and_query(repository):
    repository.refresh()
    version = repository.resolve_version(SPEC)
    return version.number, get_weight(version)


def test_highest_version_is_served_and_its_removal_rolls_back(repository, publish_version):
    publish_version("11.partial")
    newest = publish_version(10, weight=24)
    assert refresh_and_query(repository) == (10, 24)
    shutil.rmtree(newest)
    assert refresh_and_query(repository) == (9, 12)


def test_retired_version_is_freed_with_its_last_request(repository, publish_version):
    old_version = repository.resolve_version(SPEC)
    publish_version(10, weight=24)
    assert (refresh_and_query(repository), get_weight(old_version)) == ((10, 24), 12)
    session = weakref.ref(old_version.model._session)
    del old_version
    assert session() is None


def test_graph_in_use_during_swap_is_freed_by_next_refresh(repository, publish_version):
    old_version = repository.resolve_version(SPEC)
    graph = weakref.ref(old_version.model._session.graph)
    publish_version(10)
    repository.refresh()
    del old_version
    repository.refresh()
    assert graph() is None


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_version_keeps_previous_one_serving(
    repository, publish_version, corruption, caplog
):
    CORRUPTIONS[corruption](publish_version(10, weight=24))
    assert refresh_and_query(repository) == refresh_and_query(repository) == (9, 12)
    assert caplog.text.count("Version 10 does not load") == 1
    statuses = repository.get_status(SPEC).model_version_status
    assert [(status.version, status.State.Name(status.state)) for status in statuses] == [
        (10, "END"),
        (9, "AVAILABLE"),
    ]


def test_partial_copy_is_served_once_complete(repository, toy_versions, tmp_path):
    (tmp_path / "10").mkdir()
    assert refresh_and_query(repository) == (9, 12)
    shutil.copytree(toy_versions[24], tmp_path / "10", dirs_exist_ok=True)
    assert refresh_and_query(repository) == (10, 24)


def test_deleted_base_path_keeps_model_serving(repository, tmp_path):
    shutil.rmtree(tmp_path)
    assert refresh_and_query(repository) == (9, 12)


def test_too_many_rows_are_rejected(repository):
    with pytest.raises(ServingError, match="at most 1,000"):
        repository.resolve_version(SPEC).predict("scale", {"x": np.zeros(MAX_ROWS + 1, np.float32)})


def test_too_many_ids_are_rejected(repository):
    items = np.full((2, MAX_REQUEST_IDS // 2 + 1), b"1", object)
    with pytest.raises(ServingError, match="at most 3,000,000") as caught:
        repository.resolve_version(SPEC).predict("recommend", {"items": items})
    assert caught.value.is_too_large
