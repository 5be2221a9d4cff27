# ruff: noqa: RUF001
"""The graph, the client and batch_matches scoring match genres by one case folding."""

import random
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from rbm_tf.client.options import QueryOptions
from rbm_tf.data.catalog import Catalog
from rbm_tf.saved_model.genres import GenreFilter
from tests import synthetic

TAGS = ["ılık", "İçecek", "GRÖSSE", "οδός", "Sci-Fi", "한국", "Việt", "ｱﾆﾒ", "ILIK|Sci-Fi", ""]
ITEMS = replace(Catalog.from_ids(synthetic.generate_ids(len(TAGS))), genres=np.array(TAGS, object))


@pytest.fixture(scope="module")
def genre_filter():
    return GenreFilter(ITEMS.genres)


def match_in_graph(genre_filter, name):
    return np.flatnonzero(
        genre_filter.build_mask(tf.constant([[name]]), tf.constant([1]))[0]
    ).tolist()


def match_on_every_path(genre_filter, name):
    options = QueryOptions.from_kwargs(genres=[name])
    batch_matches = np.flatnonzero(options.build_item_mask(ITEMS)).tolist()
    return [
        match_in_graph(genre_filter, name),
        match_in_graph(genre_filter, options.genres[0]),
        batch_matches,
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ILIK", [0, 8]),
        ("ılık", [0, 8]),
        ("içecek", [1]),
        ("İÇECEK", [1]),
        ("Größe", [2]),
        ("ΟΔΌΣ", [3]),
        ("οδόσ", [3]),
        ("Ｓｃｉ-ﬁ", [4, 8]),
        ("アニメ", [7]),
        ("Grosse", []),
        ("Sci-Fi?", []),
        ("Sci-Fi" * 100, []),
        ("|", []),
        ("", []),
    ],
)
def test_every_path_matches_expected_items(genre_filter, name, expected):
    assert match_on_every_path(genre_filter, name) == [expected] * 3


@pytest.mark.parametrize("index", range(8))
def test_mixed_cases_and_unicode_forms_match(genre_filter, index):
    rng, expected = random.Random(index), match_in_graph(genre_filter, TAGS[index])
    assert index in expected
    for _ in range(10):
        name = "".join(
            unicodedata.normalize(
                rng.choice(["NFC", "NFD", "NFKC"]), rng.choice([str.upper, str.lower])(character)
            )
            for character in TAGS[index]
        )
        assert match_on_every_path(genre_filter, name) == [expected] * 3


def test_invalid_utf8_matches_nothing(genre_filter):
    assert match_in_graph(genre_filter, b"Sci-Fi\xff") == []
