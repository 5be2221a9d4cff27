import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rbm_tf import Experiment, InputError, ReadOptions
from rbm_tf.data.overlap import reindex_items
from rbm_tf.data.sources import read_test
from rbm_tf.data.splits import Split
from rbm_tf.evaluation.against import load_reference
from rbm_tf.evaluation.targets import Targets
from rbm_tf.readers.saved_lists import read_lists


def parse_pairs(text):
    """Reads "ax by" as user a with item x, and user b with item y."""
    return pd.DataFrame(map(tuple, text.split()), columns=["user", "item"])


@pytest.fixture
def targets():
    training, test = read_test(parse_pairs("ax by cx cz")), read_test(parse_pairs("ay bq cy"))
    return Targets(Split("file", training, training, test), 0)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("user,item\na,z\nb,x\na,y\na,z\n", None),
        ("user,item,rank,score\na,y,10,0.9\nb,x,1,0.5\na,z,9,0.1\n", None),
        ("Position;StockCode;CustomerID\n1;y;a\n0;x;b\n0;z;a\n", None),
        ("user_id,item_id,score\na,y,2\nb,x,1\na,z,7\n", None),
        ("a,y,2\nb,x,1\na,z,1\n", None),
        ("a,y,0.2\nb,x,0.1\na,z,0.7\n", None),
        ("user,item\na,z\nb,x\na,y\n", "user=who,item=what"),
        ("what,who,rank\ny,a,2\nx,b,1\nz,a,1\n", "user=who,item=what,rating=stars"),
    ],
)
def test_lists_are_ordered_by_rank_score_or_file_order(text, columns, tmp_path):
    (tmp_path / "lists.csv").write_text(text)
    lists = read_lists(tmp_path / "lists.csv", ReadOptions(columns))
    assert list(lists.user_ids[lists.user] + lists.items.ids[lists.item]) == ["az", "ay", "bx"]


def test_non_numeric_rank_is_rejected_with_its_line_number(tmp_path):
    (tmp_path / "lists.csv").write_text("user,item,rank\na,y,1\na,z,second\n")
    with pytest.raises(InputError, match='line 3: rank "second" is not a number'):
        read_lists(tmp_path / "lists.csv", ReadOptions())


def test_lists_skip_seen_items_hit_cold_items_and_score_zero_for_missing_users(targets):
    reference = load_reference(parse_pairs("ax ay bw bq dx"), "lists", targets, 2, ReadOptions())
    model = reference.model
    assert list(model.targets.evaluate_ranker(model.rank, targets.users, 2).metrics["mrr"]) == [
        1,
        1 / 2,
        0,
    ]
    assert reference.counts == {"missing_users": 1, "short_lists": 1, "dropped_rows": 1}


def test_lists_without_any_test_user_are_rejected(targets):
    with pytest.raises(InputError, match='no list for any test user, such as "a"'):
        load_reference(parse_pairs("Ax By"), "lists", targets, 2, ReadOptions())


def test_reference_model_trained_on_the_test_rows_is_rejected(model_dir):
    with pytest.raises(InputError, match=r"was trained on ([\d,]+) of the \1 test user-item pairs"):
        Experiment("sample", against=model_dir)


def test_reference_model_item_indices_are_mapped_to_the_targets(recommender):
    data = recommender.model.interactions
    reversed_data = reindex_items(data, data.items.select(np.arange(len(data.items))[::-1]))
    user = data.user_ids[0]
    third_item = next(recommender.recommend_all(3))["item"][2]
    rows = pd.DataFrame({"user": [user], "item": [third_item], "rating": [5]})
    test = read_test(rows, ReadOptions(feedback="ratings"))
    targets = Targets(Split("file", reversed_data, reversed_data, test), 4)
    model = load_reference(recommender, "other", targets, 10, ReadOptions()).model
    assert model.targets.evaluate_ranker(model.rank, targets.users, 10).metrics["mrr"] == [1 / 3]
    expected = recommender.predict([user], [third_item]) - 5
    assert model.targets.compute_errors(model.predict) == pytest.approx(expected, abs=1e-5)


def test_arrays_of_scored_items_are_lists():
    recommendations = [[{"item": "x", "rating": 0.1}, {"item": "y", "rating": 0.9}]]
    lists = read_lists(pa.table({"user": ["a"], "recommendations": recommendations}), ReadOptions())
    assert lists.items.ids[lists.item].tolist() == ["y", "x"]


def test_unknown_numeric_column_of_lists_is_refused():
    table = pa.table({"user": ["a", "a"], "item": ["x", "y"], "affinity": [0.1, 0.9]})
    with pytest.raises(InputError, match='"affinity" may order the lists'):
        read_lists(table, ReadOptions())
