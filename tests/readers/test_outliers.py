import numpy as np
import pytest

from rbm_tf.errors import InputError

rng = np.random.default_rng(0)
STARS = rng.integers(1, 6, 2000).tolist()
HIGH_RATINGS = rng.integers(5, 11, 2000).tolist()


def build_csv(values):
    lines = (f"{n % 97},{n // 97 + n % 5 * 100},{value}\n" for n, value in enumerate(values))
    return "user,item,rating\n" + "".join(lines)


@pytest.mark.parametrize("typo", [55, 11, 6, -3, 4444])
def test_out_of_scale_typo_is_an_invalid_row(typo, load_content):
    content = build_csv([*STARS, typo])
    with pytest.raises(InputError, match=f'line 2002: rating "{typo}" is off the scale'):
        load_content(content)
    dataset = load_content(content, skip_bad_rows=True)
    assert sorted(dataset.interactions.value) == sorted(STARS)
    assert dataset.skipped_row_count == 1


SENTINEL_CASES = {
    "above": (rng.uniform(-10, 10, 500).round(2).tolist(), 99, 1500),
    "a spike at zero": (rng.binomial(9, 0.6, 2000) + 1, 0, 500),
    "past the last step": (STARS, 9, 300),
    "many zeros": (STARS, 0, 1000),
    "mostly zero": (STARS, 0, 5000),
    "below a gap": (HIGH_RATINGS, -1, 100),
}


@pytest.mark.parametrize("case", SENTINEL_CASES)
def test_sentinel_rating_requires_unrated_or_scale(case, load_content):
    ratings, sentinel, sentinel_count = SENTINEL_CASES[case]
    content = build_csv([*ratings, *[sentinel] * sentinel_count])
    with pytest.raises(InputError, match=f"--unrated {sentinel} .* --scale"):
        load_content(content, skip_bad_rows=True)
    value = load_content(content, unrated=sentinel).interactions.value
    assert np.isnan(value).sum() == sentinel_count and np.nanmax(value) == np.float32(max(ratings))
    dataset = load_content(content, scale=(-10, 99))
    assert dataset.scale == (-10, 99) and sentinel in dataset.interactions.value


VALID_SCALES = {
    "a rare zero": [*rng.integers(1, 11, 2000), 0],
    "from zero": rng.integers(0, 6, 2000),
    "thumbs": rng.random(2000) < 0.1,
    "signed": rng.integers(-2, 3, 2000),
    "percent": rng.normal(65, 15, 2000).clip(0, 100).round(),
    "tens": rng.choice([10, 20, 30, 40, 50], 2000),
    "one low rating": [*rng.integers(8, 11, 2000), 1],
    "four rows": [1, 2, 5, 5],
}


@pytest.mark.parametrize("case", VALID_SCALES)
def test_valid_scales_are_accepted(case, load_content):
    events = load_content(build_csv(VALID_SCALES[case])).interactions
    assert (events.feedback, len(events)) == ("ratings", len(VALID_SCALES[case]))


def test_multiple_typos_are_not_detected_as_counts(load_content):
    dataset = load_content(
        build_csv([*HIGH_RATINGS, 1, 2, 3, 4, 55, 66, 77, 88, 99, 100]), skip_bad_rows=True
    )
    assert (dataset.interactions.feedback, dataset.skipped_row_count) == ("ratings", 6)


def test_rating_outside_declared_scale_is_an_invalid_row(load_content):
    with pytest.raises(InputError, match=r'line 4: rating "6" is off the scale, 0.1 to 4.7'):
        load_content(build_csv([0.1, 4.7, 6]), scale="0.1,4.7")


@pytest.mark.parametrize("sentinel", ["", "?", "it's"])
def test_unrated_accepts_text(sentinel, load_content):
    value = load_content(build_csv([4, sentinel, 5]), unrated=sentinel).interactions.value
    np.testing.assert_equal(value, [4, np.nan, 5])


def test_unrated_cells_of_melted_matrix_are_dropped(load_content):
    lines = [f"{user},{item},{(user + item) % 4 or 99}" for user in range(12) for item in range(12)]
    value = load_content("\n".join(["user,item,rating", *lines]), unrated=99).interactions.value
    assert len(value) == 108 and value.max() == 3
