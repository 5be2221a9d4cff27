import numpy as np
import pytest

from rbm_tf.errors import InputError
from rbm_tf.readers.feedback import detect_feedback

rng = np.random.default_rng(0)
FEEDBACK_CASES = {
    "stars": (rng.integers(1, 6, 5000), "rating", "ratings"),
    "half stars": (rng.integers(1, 11, 5000) / 2, "", "ratings"),
    "mostly zeros": (rng.integers(0, 11, 5000) * (rng.random(5000) < 0.3), "rating", "ratings"),
    "percent": (rng.integers(1, 101, 5000), "score", "ratings"),
    "continuous": (rng.uniform(-10, 10, 5000), "value", "ratings"),
    "a mistyped star": (np.append(rng.integers(1, 6, 5000), 555), "rating", "ratings"),
    "thumbs": (rng.integers(0, 2, 5000), "liked", "ratings"),
    "bought or not": (rng.integers(0, 2, 5000), "purchases", "counts"),
    "a sentinel above the scale": (rng.choice([*range(11), 99], 5000), "rating", "ratings"),
    "stars called weights": (rng.integers(1, 6, 5000), "weight", "ratings"),
    "event weights": (rng.choice([1, 1, 1, 2, 3], 5000), "weight", "counts"),
    "plays called ratings": (rng.lognormal(5, 1.5, 5000).round(), "rating", "counts"),
    "small counts": (rng.geometric(0.4, 5000), "", "counts"),
    "named counts": (rng.integers(1, 4, 5000), "Play Count", "counts"),
    "constant": (np.full(5000, 5), "rating", "clicks"),
}


@pytest.mark.parametrize("case", FEEDBACK_CASES)
def test_feedback_is_detected_from_name_and_values(case):
    values, name, expected = FEEDBACK_CASES[case]
    assert detect_feedback(values.astype(np.float32), name, lambda: 0.0)[0] == expected


DUPLICATES_CSV = "user,item,{},time\nb,y,1,30\na,z,2,20\nb,y,3,10\nb,x,4,40\na,z,5,20\n"


def test_duplicates_are_kept_and_merge_to_latest_rating(load_content):
    dataset = load_content(DUPLICATES_CSV.format("rating"))
    assert dataset.interactions.value.tolist() == [2, 5, 3, 1, 4]
    assert dataset.interactions.merged.value.tolist() == [5, 1, 4]
    assert "repeat a user and item: 2." in " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("name", "feedback", "totals"),
    [
        ("plays", "auto", [7, 4, 4]),
        ("purchase_count", "auto", [7, 4, 4]),
        ("rating", "counts", [7, 4, 4]),
        ("rating", "clicks", [2, 2, 1]),
        ("plays", "clicks", [2, 2, 1]),
        ("other", "auto", [2, 2, 1]),
    ],
)
def test_duplicate_counts_and_clicks_are_summed(name, feedback, totals, load_content):
    assert (
        load_content(
            DUPLICATES_CSV.format(name), feedback=feedback
        ).interactions.merged.value.tolist()
        == totals
    )


def test_frequent_duplicates_mark_rating_column_as_counts():
    values = rng.choice([1, 1, 1, 2, 3], 5000).astype(np.float32)
    assert detect_feedback(values, "rating", lambda: 0.2)[0] == "counts"
    assert detect_feedback(values, "rating", lambda: 0.0)[0] == "ratings"


@pytest.mark.parametrize("feedback", ["auto", "clicks"])
def test_zero_counts_are_dropped(feedback, load_content, to_tuples):
    dataset = load_content("user,item,purchases\na,x,1\na,y,0\nb,z,1\nc,x,0\n", feedback=feedback)
    assert to_tuples(dataset) == [("a", "x", 1), ("b", "z", 1)]
    assert dataset.interactions.user_ids.tolist() == ["a", "b"]
    assert dataset.interactions.items.ids.tolist() == ["x", "z"]
    assert "left out: 2." in " ".join(dataset.notes)


def test_invalid_feedback_raises(load_content):
    with pytest.raises(InputError, match="no rating column"):
        load_content("user,item\n1,1\n2,2\n", feedback="ratings")
    with pytest.raises(InputError, match="no row is positive feedback"):
        load_content("user,item,quantity\n1,1,-2\n2,2,-1\n")
    with pytest.raises(InputError, match="Use one of auto, ratings"):
        load_content("", feedback="stars")
