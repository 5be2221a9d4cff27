import csv
import gzip
import io
import random

import pytest

from rbm_tf.errors import InputError

PLAIN = "user,item,rating\n007,é,3.5\nNA,2,4\n"
BODY = PLAIN.partition("\n")[2]
FORMATS = {
    "plain": PLAIN,
    "no header": BODY,
    "tabs": PLAIN.replace(",", "\t"),
    "colons": BODY.replace(",", "::"),
    "pipes": BODY.replace(",", "|"),
    "spaces": PLAIN.replace(",", " "),
    "commented header": "# " + PLAIN.replace(",", " "),
    "aligned": "  007   é 3.5\n   NA   2   4 \n",
    "decimal comma": PLAIN.replace(",", ";").replace(".", ","),
    "decimal comma, no header": BODY.replace(",", ";").replace(".", ","),
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "cp1252": PLAIN.encode("cp1252"),
    "gzip": gzip.compress(PLAIN.encode()),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "mixed line ends": PLAIN.replace("\n", "\r\n", 2),
    "no last line end": PLAIN.strip(),
    "title": 'Ratings, by user\n\nExported,"2024"\n' + PLAIN,
    "title, no header": "Ratings\n\n" + BODY,
    "excel's hint": "sep=,\n" + PLAIN,
    "blank rows": PLAIN.replace("\n", "\n\n,,,\n \t \n"),
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "padded": PLAIN.replace(",", " , "),
    "quoted and padded": '"user", "item", "rating"\n"007",  "é" , "3.5"\n"NA", "2", "4"\n',
    "other names and order": "Stars,note,Product,User-ID\n3.5,x,é,007\n4,,2,NA\n",
    "lower-priority alias": "session_id,user,item,rating\nx,007,é,3.5\ny,NA,2,4\n",
    "pandas index": ",user,item,rating\n0,007,é,3.5\n1,NA,2,4\n",
    "one unusual name": PLAIN.replace("item", "dish"),
    "json lines": '{"user":"007","item":"é","rating":3.5}\n\n{"rating":"4","item":2,"user":"NA"}',
}


@pytest.mark.parametrize("file_format", FORMATS)
def test_all_formats_parse_to_same_rows(file_format, load_content, to_tuples):
    assert to_tuples(load_content(FORMATS[file_format])) == [("007", "é", 3.5), ("NA", "2", 4)]


EXPECTED_ERRORS = {
    "": "there are no rows",
    "user,item,rating\n": "there are no rows",
    "just\nwords\n": "line 1: found no columns",
    PLAIN + "\n3,3,five\n": 'line 5: rating "five" is not a number. Fix the row, or pass --skip',
    PLAIN + "3,3,NaN\n": 'line 4: rating "NaN" is not a number',
    PLAIN + "3,3,1e99\n": 'line 4: rating "1e99" is not a number',
    PLAIN + "3,3\n": "line 4: the rating is missing",
    PLAIN + "3,,3\n": "line 4: the item is missing",
    PLAIN + "3,(not set),3\n": "line 4: item .* stands for a missing id",
    "kunde,artikel\na1,b10\na2,b11\n": 'among "kunde", "artikel"',
    "7:\n101,3,2021-01-18\n102,4,2021-07-14\n": "line 1: an id heads the rows",
    "0 1 2\n1 3 4 5\n2 1 2 3 4\n3 5 6 7 8 9\n": "lines differ in length",
    PLAIN + "3,3,3,5\n": "line 4: the row has more than 3 cells",
    PLAIN + '3,"3,3\n4,4",4\n': "line 4: item .* runs over several lines",
    PLAIN + "x" * 1001 + ",3,3\n": "line 4: user .* is longer than 1,000 characters",
    "user,item\na,b\nuser,item\nc,d\n": "line 3: the header is repeated",
    'Title\nuser,item,rating,note\n1,1,1,"a\nb"\n2,2,?,c\n': "line 5: rating",
    "1,1,five\n2,2,4\n": 'line 1: rating "five"',
    "1\n1,1,3\n2,2,4\n": "line 1: the item is missing",
    "user,Up,Heat,Jaws\n1,5,,3\n2,4,1,\n": "line 1: found no item column.*wide matrix",
    "user,10,20\n1,5,3\n2,4,1\n": "wide matrix",
    ",10,20,30\n1,5,2,3\n2,4,1,1\n": "wide matrix",
    "5,0,3,1,0\n0,4,0,2,2\n": "wide matrix",
    "5,0,3,1\n0,4,0,2\n1,1,0,5\n": "wide matrix",
    "who,what,how\n1,2,3\n2,3,4\n": 'among "who", "what", "how".*--columns',
    "user,item,rating,Rating\n1,2,3,4\n": "two columns are named",
    "1,1,5\n1,2,4\n": "every row has the same user",
    "1,1,5\n2,1,4\n": "every row has the same item",
    '{"user":1,"item":1}\n\n{"user":2,\n{"user":2,"item":2}\n': "line 3: .* not valid JSON",
    '// exported\n{"user":1,"item":1}\n': "line 1: .* not valid JSON",
    "user,item,value\n1,1,EMI\n": "If the column is the wrong one, see --columns",
    '[{"user":1,"item":1}]': "not JSON Lines",
    gzip.compress(PLAIN.encode(), mtime=0)[:-9]: "cannot be read",
    b"PAR1 and no more": "cannot be read",
}


@pytest.mark.parametrize("content", EXPECTED_ERRORS, ids=range(len(EXPECTED_ERRORS)))
def test_invalid_input_raises_single_line_error(content, load_content):
    with pytest.raises(InputError, match=rf"^\S*table.csv[^\n]*{EXPECTED_ERRORS[content]}[^\n]*$"):
        load_content(content)


def test_skipped_rows_are_counted(load_content, to_tuples):
    dataset = load_content(PLAIN + "3,3,five\n4,4,4,4\n5,5,5\n", skip_bad_rows=True)
    assert [row[0] for row in to_tuples(dataset)] == ["007", "5", "NA"]
    assert dataset.skipped_row_count == 2
    assert "line 4" in dataset.notes[1]


@pytest.mark.parametrize("separator", ["\t", ",", ";", "::"])
@pytest.mark.parametrize("closing_review", ['I own the 12"', "none"])
@pytest.mark.parametrize("gap_row_count", [0, 3])
def test_stray_quote_does_not_merge_rows(separator, closing_review, gap_row_count, load_content):
    reviews = ['"Great album', *["ok then"] * gap_row_count, closing_review, "fine"]
    lines = [("user", "item", "rating", "review")]
    lines += [(f"u{n}", f"i{n}", "4", review) for n, review in enumerate(reviews)]
    assert len(load_content("\n".join(map(separator.join, lines))).interactions) == len(reviews)


def test_quoted_cell_can_span_lines(load_content, to_tuples):
    content = 'user,review,item,rating\na,"Good,\nlong, odd, sad, and\nfun, too",x,5\nb,ok,y,4\n'
    assert to_tuples(load_content(content)) == [("a", "x", 5), ("b", "y", 4)]


def test_pandas_range_header_is_skipped(load_content):
    body = "".join(f"{n % 7 + 1},{n % 9},{n % 5 + 1}\n" for n in range(30))
    assert len(load_content("0,1,2\n" + body).interactions) == 30
    assert len(load_content("0,1,2\n0,2,3\n" + body).interactions) == 32


def test_oversized_row_raises(load_content):
    with pytest.raises(InputError, match="longer than 2,000,000 bytes"):
        load_content(PLAIN + "x" * 3_000_000 + ",3,3\n")


def test_ids_can_contain_other_separators(load_content, to_tuples):
    assert to_tuples(load_content("a::1,b|c,3\nd::2,e|f,4\n"))[0] == ("a::1", "b|c", 3)


def test_error_after_first_batch_reports_line_number(load_content):
    with pytest.raises(InputError, match="line 600002:"):
        load_content("user,item,rating\n" + "1,2,3\n" * 600_000 + "1,2,x\n")


def test_encoding_option_overrides_detection(load_content, to_tuples):
    content = "Иван,1,5\nЮля,2,4\n".encode("cp1251")
    assert to_tuples(load_content(content, encoding="cp1251"))[0] == ("Иван", "1", 5)
    with pytest.raises(InputError, match="--encoding"):
        load_content(content, encoding="utf-8")


def test_columns_option_accepts_positions_and_sql_metacharacters(load_content, to_tuples):
    content = "n,it's \"; --,who,date\n5,a,u,never\n4,b,v,never\n"
    columns = "user=WHO,item=it's \"; --,rating=1,time="
    assert to_tuples(load_content(content, columns=columns)) == [("u", "a", 5), ("v", "b", 4)]
    with pytest.raises(InputError, match='no column "whom"'):
        load_content(content, columns="user=whom")


def test_large_json_integers_keep_precision(load_content):
    dataset = load_content(
        '{"user":123456789012345678901,"item":1}\n{"user":2,"item":"1 "}\n' * 2
        + '{"user":2,"item":3}'
    )
    assert dataset.interactions.user_ids.tolist() == ["123456789012345678901", "2"]
    assert dataset.interactions.items.ids.tolist() == ["1", "3"]


def test_float_like_ids_are_preserved_with_warning(load_content):
    dataset = load_content("user,item\n1.0,a\n2.0,b\n")
    assert dataset.interactions.user_ids.tolist() == ["1.0", "2.0"]
    assert "look like floats" in dataset.notes[1]


@pytest.mark.parametrize("variant", ["ANN", "ann.", "\uff41nn", "0ann"])
def test_near_duplicate_ids_stay_distinct_with_warning(variant, load_content):
    dataset = load_content(f"user,item\nann,a\n{variant},b\n")
    assert set(dataset.interactions.user_ids) == {"ann", variant}
    assert "nearly match" in dataset.notes[1]


TOKENS = [*"ab07,;|\t\"'\\ #=é中😀\x1b", "::", "NA", "null", "Жук"]


@pytest.mark.parametrize("seed", range(25))
def test_random_csv_round_trips(seed, load_content, to_tuples):
    rng = random.Random(seed)

    def generate_word():
        return "".join(rng.choices(TOKENS, k=rng.randint(1, 5))).strip() or "x"

    expected = {
        (f"{n % 3}{generate_word()}", f"{generate_word()}{n}"): rng.randint(-9, 9) / 2
        for n in range(12)
    }
    names = rng.sample(["user", "item", "rating", "note"], 4)
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    file = io.StringIO()
    writer = csv.DictWriter(file, names, delimiter=rng.choice(",;|\t"), quoting=quoting)
    writer.writeheader()
    for (user, item), rating in expected.items():
        writer.writerow(
            {
                "user": user,
                "item": item,
                "rating": rating,
                "note": f"{generate_word()}\n{generate_word()}",
            }
        )
    dataset = load_content(file.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
    assert sorted(to_tuples(dataset)) == sorted(
        (*pair, rating) for pair, rating in expected.items()
    )


@pytest.mark.parametrize("seed", range(20))
def test_corrupted_file_parses_or_raises_input_error(seed, load_content):
    rng = random.Random(seed)
    content = FORMATS[rng.choice(list(FORMATS))]
    content = bytearray(content.encode() if isinstance(content, str) else content)
    for _ in range(3):
        content[rng.randrange(len(content))] = rng.choice(b'",\n\0\xff{:1 ')
    try:
        assert len(load_content(bytes(content)).interactions) >= 2
    except InputError as error:
        assert "table.csv" in str(error) and "\n" not in str(error)
