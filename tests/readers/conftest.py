import pytest

from rbm_tf.data.options import ReadOptions
from rbm_tf.data.sources import load


@pytest.fixture
def load_content(write_file):
    """Returns a function that loads a file with `content`, and an items table with `items`."""

    def load_content(content, items=None, **options):
        return load(
            write_file(content), items and write_file(items, "titles.csv"), ReadOptions(**options)
        )

    return load_content
