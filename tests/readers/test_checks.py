import pytest

from rbm_tf.errors import InputError


def build_csv(build_row, header="", row_count=120):
    return header + "".join(",".join(map(str, build_row(n))) + "\n" for n in range(row_count))


def test_summary_shows_sample_values_per_role(load_content):
    assert (
        "user = column 1 (B01, B02), item = column 2 (A7, A8)"
        in load_content("B01,A7\nB02,A8\n").notes[0]
    )


def test_dates_as_item_ids_raise(load_content):
    content = build_csv(lambda n: (n % 9, f"2021-08-01T03:{n % 60:02}:00Z", 214500000 + n % 7, "S"))
    with pytest.raises(InputError, match=r"are dates.*--columns"):
        load_content(content)
    events = load_content(content, columns="user=1,item=3,time=2").interactions
    assert (events.feedback, len(events.items), events.has_timestamps) == ("clicks", 7, True)


def test_row_numbers_as_user_ids_raise(load_content):
    with pytest.raises(InputError, match=r"column 1 was read as the user.*row numbers"):
        load_content(build_csv(lambda n: (n, n % 9, n % 7)))


def test_star_ratings_as_item_ids_raise(load_content):
    content = build_csv(lambda n: (n % 31, n % 5 + 1, "2021-01-18"))
    with pytest.raises(InputError, match="as ratings do"):
        load_content(content)
    assert len(load_content(content, columns="item=2").interactions.items) == 5


def test_one_item_per_user_warns(load_content):
    assert (
        "no user has two items"
        in load_content(build_csv(lambda n: (n, n % 9), "user,item\n")).notes[-1]
    )


def test_nonstandard_rating_column_is_detected_or_raises(load_content):
    def build_content(name):
        return build_csv(lambda n: (n % 11, n % 13, n % 5 + 1), f"user,item,{name}\n")

    assert load_content(build_content("rating_val")).interactions.feedback == "ratings"
    assert load_content(build_content("position")).interactions.feedback == "clicks"
    with pytest.raises(InputError, match="--columns rating=3 to read it, or --columns rating= to"):
        load_content(build_content("Note"))
    assert load_content(build_content("Note"), columns="rating=3").interactions.value.max() == 5
    assert load_content(build_content("Note"), columns="rating=").interactions.feedback == "clicks"


def test_item_level_rating_column_is_not_feedback(load_content):
    content = build_csv(lambda n: (n % 11, n % 5, n % 5 + 1), "user,item,imdb_rating\n")
    assert load_content(content).interactions.feedback == "clicks"


def test_stars_of_the_item_are_not_ratings(load_content):
    content = build_csv(lambda n: (n % 11, n % 8, n % 8 // 2 + 2), "user,item,stars\n")
    assert load_content(content).interactions.feedback == "clicks"
    for options in ({"columns": "rating=stars"}, {"feedback": "ratings"}, {"scale": "1,5"}):
        assert load_content(content, **options).interactions.value.max() == 5


def test_users_score_is_read_beside_the_stars_of_the_item(load_content):
    content = build_csv(lambda n: (n % 11, n % 4, n % 4 + 2, n % 7 + 4), "user,item,stars,score\n")
    rows = load_content(content).interactions
    assert (rows.feedback, rows.value.min(), rows.value.max()) == ("ratings", 4, 10)


@pytest.mark.parametrize(
    "rows",
    ["a,x,5\nb,x,5\nc,y,3\n" * 20, build_csv(lambda n: (n, n % 4, 5)) + "0,z,2\n"],
    ids=["few users", "nearly constant"],
)
def test_stars_that_may_agree_by_chance_are_ratings(rows, load_content):
    assert load_content("user,item,stars\n" + rows).interactions.feedback == "ratings"


def test_guest_majority_requires_explicit_user_column(load_content):
    content = build_csv(lambda n: (n % 9, "" if n % 4 else n % 7, n % 5), "cookie,user_id,item\n")
    with pytest.raises(InputError, match=r'empty in 90 of 120 rows.*"cookie".*user=2'):
        load_content(content, skip_bad_rows=True)
    assert len(load_content(content, columns="user=cookie").interactions) == 120
    assert load_content(content, columns="user=2").guest_row_count == 90


def test_skipped_rows_are_counted_by_reason_and_limited_to_half(load_content):
    valid, invalid = "user,item,rating\n" + "a,x,1\nb,y,2\n" * 2, "a,,1\na,x,?\nb,x,!\n"
    note = load_content(valid + invalid, skip_bad_rows=True).notes[1]
    assert "2 where the rating is not a number; 1 where the item is missing" in note
    with pytest.raises(InputError, match="most rows are bad"):
        load_content(valid + invalid * 2, skip_bad_rows=True)


def test_null_token_is_missing_user_only_when_most_frequent(load_content):
    def build_content(null_interval):
        return build_csv(lambda n: (n % 29 if n % null_interval else "NULL", n % 7), "user,item\n")

    assert load_content(build_content(4)).guest_row_count == 30
    assert "NULL" in load_content(build_content(40)).interactions.user_ids
