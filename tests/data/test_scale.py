import numpy as np
import pytest

from rbm_tf import InputError
from rbm_tf.data.scale import MAX_LEVEL_COUNT, FeedbackScale
from tests.synthetic import build_interactions


def build_scale(values, like_threshold=None, feedback="ratings", rating_range=None):
    indices = np.arange(len(values))
    return FeedbackScale.from_interactions(
        build_interactions(indices, indices, values, None, feedback), like_threshold, rating_range
    )


@pytest.mark.parametrize(
    ("values", "expected_threshold"),
    [(range(1, 6), 4), (np.arange(1, 11) / 2, 4), (range(11), 8), ([-1, 1], 1), ([0, 1], 1)],
)
def test_coarse_scale_keeps_its_levels(values, expected_threshold):
    scale = build_scale(values)
    assert (scale.levels, scale.like_threshold) == (list(values), expected_threshold)


@pytest.mark.parametrize("seed", range(10))
def test_fine_scale_is_binned_without_mixing_likes_and_dislikes(seed):
    rng = np.random.default_rng(seed)
    values = np.float32(rng.normal(-3, 20, 500).round(seed % 3))
    scale = build_scale(values, like_threshold=float(rng.normal(0, 10)))
    levels = np.array(scale.levels)[scale.get_level(values)]
    assert 8 <= len(scale.levels) <= MAX_LEVEL_COUNT
    assert levels.mean() == pytest.approx(values.mean(), abs=1e-3)
    assert np.array_equal(scale.is_like(levels), scale.is_like(values))


def test_counts_are_log_scaled_and_all_liked():
    scale = build_scale([0, 99], feedback="counts")
    assert (scale.low, scale.high) == (0, pytest.approx(np.log(100)))
    assert scale.is_like(np.array([0, 99])).all()


def test_unreachable_like_threshold_is_rejected():
    with pytest.raises(InputError, match="from 1 to 5"):
        build_scale([1, 5], like_threshold=8)


def test_unrated_rows_and_negative_feedback_do_not_affect_the_scale():
    assert build_scale([1, np.nan, 3, 5]) == build_scale([1, 3, 5])
    assert build_scale([1, -1, 3], feedback="counts") == build_scale([1, 3], feedback="counts")
    assert build_scale([1, 5]).is_like(np.array([np.nan, 1])).tolist() == [True, False]
    with pytest.raises(InputError, match="no row is a rating"):
        build_scale([np.nan, np.nan])


def test_declared_range_determines_the_like_threshold():
    assert build_scale([6, 7, 8, 9, 10]).like_threshold == 9
    assert build_scale([6, 7, 8, 9, 10], rating_range=(0, 10)).like_threshold == 8
