import pyarrow as pa
import pytest

from rbm_tf.data.options import ReadOptions
from rbm_tf.data.sources import load, read_test
from rbm_tf.errors import InputError

CONTENT = "user,sku,price,paid,time\n007,10,2.5,true,2025-01-01\n7,010,10,false,2024-01-01\n"


def test_columns_are_typed_and_ids_stay_text(load_content, to_tuples):
    query = "SELECT user, sku FROM data WHERE (price < 3 AND paid) OR year(time) = 2024"
    assert to_tuples(load_content(CONTENT, query=query)) == [("007", "10", 1), ("7", "010", 1)]


def test_query_sees_all_shards(write_file, to_tuples):
    write_file("user,item\na,x\nb,y\n", "part-1.csv")
    directory = write_file("item,user\nx,a\n", "part-2.csv").parent
    options = ReadOptions(query="SELECT user, item, count(*) AS plays FROM data GROUP BY ALL")
    assert to_tuples(load(directory, options=options)) == [("a", "x", 2), ("b", "y", 1)]


def test_columns_without_a_header_keep_their_positional_roles(load_content, to_tuples):
    dataset = load_content("1,7,5\n2,8,3\n2,9,1\n", query="FROM data WHERE column3 > 1")
    assert to_tuples(dataset) == [("1", "7", 5), ("2", "8", 3)]


def test_nested_values_are_structs_and_lists(to_tuples):
    table = pa.table(
        {"user": ["a", "b"], "lines": [[{"sku": "x", "n": 2}], [{"sku": "y", "n": 3}]]}
    )
    query = (
        "SELECT user, line.sku, line.n AS quantity FROM (SELECT user, unnest(lines) line FROM data)"
    )
    assert to_tuples(load(table, options=ReadOptions(query=query))) == [
        ("a", "x", 2),
        ("b", "y", 3),
    ]


@pytest.mark.parametrize(
    ("query", "message"),
    {
        "SELECT * FROM read_csv('{path}')": "only the table data",
        "SELECT * FROM '{path}'": "only the table data",
        "FROM glob('{path}*')": "only the table data",
        "COPY data TO '{path}'": "one SELECT",
        "SET enable_external_access = true; SELECT * FROM data": "one SELECT",
        "SELECT * FROM data WHERE missing": '"missing".*columns user, sku, price',
        "SELECT * FROM": "syntax error",
        "FROM data WHERE false": "no rows",
    }.items(),
)
def test_query_is_one_select_without_file_access(query, message, load_content, write_file):
    path = write_file("user,item\nc,z\nd,w\n", "other.csv")
    with pytest.raises(InputError, match=message):
        load_content(CONTENT, query=query.format(path=path))
    assert path.read_text() == "user,item\nc,z\nd,w\n"


def test_stored_query_is_checked_before_it_runs_on_test_rows(load_content, write_file):
    state = load_content(CONTENT, query="SELECT user, sku FROM data").ingestion_state
    state.options["query"] = "FROM data; FROM data"
    with pytest.raises(InputError, match="one SELECT"):
        read_test(write_file(CONTENT), state=state)


def test_quotes_in_names_and_flags_stay_text(load_content, to_tuples):
    content = '"it\'s ""a"" value",item,rating\no\'x,x,4\nb,y,it\'s value\nc,x,5\n'
    options = {
        "columns": "user=1",
        "guest_id": "o'x",
        "unrated": "it's value",
        "query": "FROM data",
    }
    assert [row[0] for row in to_tuples(load_content(content, **options))] == ["b", "c"]
