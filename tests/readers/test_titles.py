import pytest

from rbm_tf.errors import InputError

RATINGS = "user,item,rating\n1,1,5\n2,2,4\n2,3,1\n"
QUOTED, COMMA = '"Weird Al" Yankovic', "Misérables, Les"
FORMATS = {
    "csv": f'movieId,title,genres\n1,"""Weird Al"" Yankovic",A|B\n2,"{COMMA}",\n',
    "stray quotes": f'id,name,genre\n1,{QUOTED},A|B\n2,"{COMMA}",(no genres listed)\n',
    "backslashes": (
        f'"id";"title";"genres"\n"1";"\\"Weird Al\\" Yankovic";"A, B"\n"2";"{COMMA}";""\n'
    ),
    "spaced pipes": f"id\ttitle\tgenres\n1\t{QUOTED}\tA | B |\n2\t{COMMA}\t\n",
    "recbole": (
        f"item_id:token\ttitle:token_seq\tclass:token_seq\n1\t{QUOTED}\tA B\n2\t{COMMA}\t\n"
    ),
    "tabs": f"genres\tTitle\tid\nA|B\t{QUOTED}\t1\n\t{COMMA}\t2\n",
    "colons": f"2::{COMMA}::\n1::{QUOTED}::A|B\n".encode("cp1252"),
    "decomposed accent": f"2::Mise\u0301rables,\xa0Les::\n1::{QUOTED}::A|B\n",
    "json lines": (
        '{"id":1,"title":"\\"Weird Al\\" Yankovic","genres":["A","B"]}\n'
        '{"id":2,"title":"Mis\\u00e9rables, Les"}\n'
    ),
}


@pytest.mark.parametrize("file_format", FORMATS)
def test_titles_and_genres_parse_in_all_formats(file_format, load_content):
    catalog = load_content(RATINGS, FORMATS[file_format]).interactions.items
    assert catalog.titles.tolist() == [QUOTED, COMMA, ""]
    assert catalog.genres.tolist() == ["A|B", "", ""]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("title", ["Amélie", "KiraÇ", "8½", "“Hi” €5"])
def test_encoding_is_detected_from_one_non_ascii_title(title, encoding, load_content):
    assert (
        load_content(RATINGS, f"id,title\n1,{title}\n".encode(encoding)).interactions.items.titles[
            0
        ]
        == title
    )


def test_valid_utf8_takes_precedence(load_content):
    titles = ["Fl\u0451ur", "Rengô kantai shirei chôkan: Yamamoto Isoroku (2011)"]
    catalog = load_content(RATINGS, "id,title\n1,{}\n2,{}\n".format(*titles)).interactions.items
    assert catalog.titles[:2].tolist() == titles


def test_movielens_100k_flags_map_to_genres(load_content):
    line = "{}|Film|01-Jan-1995||url|0|1|0|0|1" + "|0" * 13 + "|1\n"
    genres = load_content(RATINGS, line.format(1) + line.format(2)).interactions.items.genres
    assert genres[0] == "Action|Children's|Western"


def test_inline_titles_are_read(load_content):
    dataset = load_content("user,item,title\n1,b,Up\n2,a,Heat\n2,b,Up\n")
    assert dataset.interactions.items.titles.tolist() == ["Heat", "Up"]


def test_modal_short_description_is_the_title(load_content):
    lines = ["1,a,Mug"] * 9 + ["2,b,Bag"] * 9 + ["3,a,damaged", "3,b,"]
    assert load_content(
        "\n".join(["user,item,Description", *lines])
    ).interactions.items.titles.tolist() == ["Mug", "Bag"]


def test_review_headlines_are_not_titles(load_content):
    lines = [f"{n},{n % 3},Headline {n % 7}" for n in range(40)]
    content = "\n".join(["user,item,title", *lines])
    assert not load_content(content).interactions.items.titles.any()
    assert load_content(content, columns="title=title").interactions.items.titles.all()


def test_year_column_is_not_the_title(load_content):
    items = load_content(RATINGS, "1,1995,Heat\n2,2009,Up\n3,NULL,Jaws\n").interactions.items
    assert items.titles.tolist() == ["Heat", "Up", "Jaws"]
    assert not items.genres.any()


def test_join_uses_matching_id_column(load_content):
    books = "id,book_id,title\n1,3,A\n2,70,B\n3,80,C\n"
    assert load_content(RATINGS, books).interactions.items.titles.tolist() == ["A", "B", "C"]
    assert "only 1 of the 3" in " ".join(load_content(RATINGS, "id,title\n1,A\n").notes)


def test_genres_are_nfc_normalized(load_content):
    items = load_content(RATINGS, "id,title,genres\n1,A,Come\u0301die\n").interactions.items
    assert items.genres[0] == "Com\xe9die"


def test_items_table_without_matching_ids_raises(load_content):
    with pytest.raises(InputError, match=r"no id in .* belongs to a rated item"):
        load_content(RATINGS, "id,title\n001,Up\n")


def test_unquoted_comma_in_title_raises(load_content):
    with pytest.raises(InputError, match="line 2: the row has more than 3 cells"):
        load_content(RATINGS, f"id,title,genres\n1,{COMMA},Drama\n")
