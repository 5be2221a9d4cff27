import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rbm_tf.data.sources import load

EVENTS = pd.DataFrame({"user": ["u", "v"], "item": ["d", "b"]})
NAN = np.nan


def test_catalog_adds_items_and_features(load_content, to_tuples):
    table = "item,title,brand,brand_id,price\nd,Dish,Acme,7,2.5\nc,Cup,,8,n/a\na,Awl,Zed,7,$10\n"
    dataset = load_content("user,item\nu,d\nv,b\n", table)
    items = dataset.interactions.items
    assert to_tuples(dataset) == [("u", "d", 1), ("v", "b", 1)]
    assert items.ids.tolist() == ["a", "b", "c", "d"]
    assert items.titles.tolist() == ["Awl", "", "Cup", "Dish"]
    expected = {
        "brand": np.array(["Zed", "", "", "Acme"], object),
        "brand_id": np.array(["7", "", "8", "7"], object),
        "price": np.float32([10, NAN, NAN, 2.5]),
    }
    np.testing.assert_equal(items.features, expected)


def test_autodetected_titles_file_adds_no_items_or_features(write_file):
    write_file("item,title,price\nd,Dish,1\nc,Cup,2\n", "items.csv")
    items = load(write_file("user,item\nu,d\nv,b\n", "ratings.csv")).interactions.items
    assert (items.titles.tolist(), items.features) == (["", "Dish"], {})


def test_catalog_without_titles_keeps_inline_titles():
    table = pd.DataFrame({"item": ["a", "b"], "price": [1, 2]})
    items = load(EVENTS.assign(title=["Dish", "Bag"]), table).interactions.items
    assert items.titles.tolist() == ["", "Bag", "Dish"]


@pytest.mark.parametrize(
    "cells", [["1,299.5", "12"], ["1.299,5", "12,0"], ["€1299.50", "1.2e1"], ["1\xa0299,50", "12"]]
)
def test_numeric_features_parse_in_any_locale(cells):
    items = load(EVENTS, pa.table({"item": ["b", "d"], "price": cells})).interactions.items
    assert items.features["price"].tolist() == [1299.5, 12]


@pytest.mark.parametrize("template", ["{} USD", "EUR {}", "{}CHF", "${} CAD"])
def test_prices_with_one_currency_code_are_numbers_and_not_titles(template):
    prices = [template.format(amount) for amount in ("1,299.50", "12")]
    items = load(EVENTS, pa.table({"item": ["b", "d"], "price": prices})).interactions.items
    assert items.features["price"].tolist() == [1299.5, 12]
    assert not items.titles.any()


def test_prices_with_several_currency_codes_are_text():
    prices = ["2 USD", "300 JPY"]
    items = load(EVENTS, pa.table({"item": ["b", "d"], "price": prices})).interactions.items
    assert items.features["price"].tolist() == prices


VECTOR_FORMATS = {
    "arrow": lambda vectors: pa.array([*vectors.tolist(), None], pa.list_(pa.float32())),
    "numpy cells": lambda vectors: [*vectors, None],
    "list cells": lambda vectors: [*map(list, vectors), None],
    "brackets": lambda vectors: [*map(str, vectors.tolist()), ""],
    "spaces": lambda vectors: [*(" ".join(map(str, row)) for row in vectors), ""],
}


@pytest.mark.parametrize("dimension", [2, 1_500])
@pytest.mark.parametrize("vector_format", VECTOR_FORMATS)
def test_vector_features_round_trip(vector_format, dimension):
    vectors = np.random.default_rng(dimension).normal(size=(2, dimension)).astype(np.float32)
    build_table = pa.table if vector_format == "arrow" else pd.DataFrame
    table = build_table(
        {"item": ["b", "d", "e"], "embedding": VECTOR_FORMATS[vector_format](vectors)}
    )
    items = load(EVENTS, table).interactions.items
    np.testing.assert_equal(items.features["embedding"], [*vectors, np.full(dimension, NAN)])
    assert not items.titles.any()


def test_variable_length_lists_are_text_features(load_content):
    table = '{"id":"b","parts":[1,2],"v":[1,2]}\n{"id":"d","parts":[1,2,3],"v":[3,4.5]}\n'
    features = load_content("user,item\nu,d\nv,b\n", table).interactions.items.features
    assert features["parts"].dtype == object
    assert features["v"].tolist() == [[1, 2], [3, 4.5]]


@pytest.mark.parametrize(
    "items",
    [
        'code,primaryTitle,kind,genres\nx,X,a,"War,Drama"\ny,Y,a,"Drama,Crime"\nz,Z,a,\\N\n',
        "item,title,genre\nx,X,War\nx,X,Drama\ny,Y,Drama\ny,Y,Crime\nz,Z,\n",
        "```csv\nitem,title,genres\nx,X,War|Drama\ny,Y,Drama|Crime\nz,Z,\nTotal,3,\n```\n",
        "item\ttitle\tgenres\nx\tX\t[{'id': 1, 'name': 'War'}, {'id': 2, 'name': 'Drama'}]\n"
        'y\tY\t[{"name": "Drama"}, {"name": "Crime"}]\nz\tZ\t[]\n',
    ],
    ids=["database dump", "row for each genre", "fence and total", "objects"],
)
def test_layouts_of_an_items_table_give_the_same_catalog(items, load_content):
    catalog = load_content("user,item\na,x\nb,y\n", items).interactions.items
    assert catalog.titles.tolist() == ["X", "Y", "Z"]
    assert catalog.genres.tolist() == ["War|Drama", "Drama|Crime", ""]


@pytest.mark.parametrize("options", [{"item_columns": "item=new"}, {"columns": "item=new"}])
def test_flag_names_the_id_of_the_items_table_alone(options, load_content):
    items = "item,new,title\ny,x,X\nx,y,Y\n"
    catalog = load_content("user,item\na,x\nb,y\n", items, **options).interactions.items
    assert catalog.titles.tolist() == ["X", "Y"]


def test_full_width_digits_are_numbers(load_content):
    items = "item,title,price\nx,X,\uff11\uff12\ny,Y,3\n"
    catalog = load_content("user,item\na,x\nb,y\n", items).interactions.items
    assert catalog.features["price"].tolist() == [12, 3]


def test_numbered_columns_are_one_vector(load_content):
    header, values = ",".join(f"e{n}" for n in range(20)), ",".join(map(str, range(20)))
    items = f"item,price,{header}\nx,1,{values}\ny,2,{values}\n"
    features = load_content("user,item\na,x\nb,y\n", items).interactions.items.features
    assert {name: column.shape for name, column in features.items()} == {
        "e*": (2, 20),
        "price": (2,),
    }
