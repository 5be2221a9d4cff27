import pandas as pd
import pytest

from rbm_tf import Client, Recommender
from rbm_tf.server.loader import GraphModel, read_warmup
from rbm_tf.server.process import start_server

TITLES = ["Misérables, Les", '"Weird Al" Yankovic', "<script>", "=1+1"]


@pytest.fixture(scope="module")
def model():
    users = [f"secret-{number}" for number in range(8)]
    items = ["007", "NA", "東京", "1" * 20]
    rows = [
        (user, items[(index + step) % 4], 1 + index)
        for index, user in enumerate(users)
        for step in (0, 1)
    ]
    titles = pd.DataFrame({"item": items, "title": TITLES})
    return Recommender.fit(pd.DataFrame(rows, columns=["user", "item", "plays"]), titles, epochs=1)


@pytest.fixture(scope="module")
def version(model, tmp_path_factory):
    base_path = tmp_path_factory.mktemp("versions")
    for name in ("3", "7.bad", ".rbm-tf.partial"):
        (base_path / name).mkdir()
    return model.export(base_path)


def test_version_number_is_never_reused(version):
    assert {path.name for path in version.parent.iterdir() if path.is_dir()} == {"3", "7.bad", "8"}


def test_export_has_no_user_ids_by_default(version):
    assert not any(b"secret" in path.read_bytes() for path in version.rglob("*") if path.is_file())


def test_every_signature_has_warm_up_request(export_dir):
    signatures = GraphModel(export_dir / "1").signature_defs.keys() - {"__saved_model_init_op"}
    assert {name for name, _ in read_warmup(export_dir / "1")} == signatures
    assert len(signatures) == 11


def test_ids_and_titles_reach_client_unchanged(model, version):
    expected_items = [result.item for result in model.recommend([])]
    with start_server(version.parent) as server:
        for protocol, address in server.addresses.items():
            with Client(address, protocol) as client:
                results = client.recommend([])
                assert {result.title for result in results} == set(TITLES)
                assert [result.item for result in results] == expected_items


def test_repeated_events_are_summed(model):
    assert model.recommend([("007", 2), ("007", 3)]) == model.recommend({"007": 5})
    assert model.recommend({"007": 2}) != model.recommend({"007": 5})


def test_version_that_fails_warm_up_is_not_published(model, tmp_path, monkeypatch):
    def raise_error(self):
        raise RuntimeError("broken")

    monkeypatch.setattr(GraphModel, "warm_up", raise_error)
    with pytest.raises(RuntimeError, match="broken"):
        model.export(tmp_path)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]
