"""Which models `export` lets follow the newest version."""

import json
from dataclasses import replace

import numpy as np
import pytest

from rbm_tf import Recommender, RefusedError
from rbm_tf.data.catalog import Catalog
from rbm_tf.data.sample import generate
from rbm_tf.saved_model import census


def replace_rows(recommender, rows, is_warm_started=False):
    """The guard reads no weight."""
    state = replace(recommender.model.training_state, is_warm_started=is_warm_started)
    return replace(recommender.model, interactions=rows, training_state=state)


def remove_titles(rows):
    return replace(rows, items=Catalog.from_ids(rows.items.ids))


def select_first_users(rows, fraction):
    return rows.select(rows.user < fraction * len(rows.user_ids))


@pytest.fixture(params=["current", "0.2.0"])
def version(request, export_dir, tmp_path):
    """A version directory. Release 0.2.0 wrote no titles into the census."""
    if request.param == "current":
        return export_dir / "1"
    content = json.loads((export_dir / "1" / census.CENSUS_FILE).read_text())
    (path := tmp_path / census.CENSUS_FILE).parent.mkdir()
    path.write_text(
        json.dumps({key: content[key] for key in ("users", "pairs", "span", "users_of")})
    )
    return tmp_path


@pytest.mark.parametrize("change", [lambda rows: rows, remove_titles], ids=["titled", "untitled"])
def test_a_model_of_a_cut_off_file_is_refused(recommender, version, change):
    rows = change(select_first_users(recommender.model.interactions, 0.1))
    with pytest.raises(RefusedError, match=r"120 users.* of 1,200 users.*--force"):
        census.check_export(replace_rows(recommender, rows), version)


def test_a_warm_start_on_a_few_rows_is_refused(recommender, version):
    rows = remove_titles(recommender.model.interactions.select(slice(3)))
    with pytest.raises(RefusedError):
        census.check_export(replace_rows(recommender, rows, is_warm_started=True), version)


def test_a_window_or_other_data_with_the_same_numbers_may_follow(recommender, version):
    rows = recommender.model.interactions
    window = rows.select(rows.time > np.quantile(rows.time, 0.2))
    other = generate(users=150, items=800, ratings=6_000, seed=5).interactions
    for next_rows in (window, other, remove_titles(other)):
        assert census.check_export(replace_rows(recommender, next_rows), version) is None


def test_export_asks_the_guard_unless_forced(recommender, export_dir, tmp_path):
    (tmp_path / "1").symlink_to(export_dir / "1")
    rows = select_first_users(recommender.model.interactions, 0.1)
    shrunken = Recommender(replace_rows(recommender, rows))
    with pytest.raises(RefusedError):
        shrunken.export(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["1"]
    assert shrunken.export(tmp_path, force=True).name == "2"
