import random

import numpy as np
import pytest

from rbm_tf.data.catalog import Catalog
from rbm_tf.data.interactions import Interactions
from rbm_tf.data.returns import cancel_returns
from rbm_tf.data.sources import load


def test_shop_export_needs_no_flags(write_file, to_tuples):
    lines = "a,x,6,1\na,x,2,2\na,x,-3,3\nb,y,1,4\nb,y,-1,5\nb,x,-9,6\nb,x,2,7\n,x,1,8"
    dataset = load(write_file("customer,product,quantity,time\n" + lines))
    assert to_tuples(dataset) == [("a", "x", 5, 1), ("b", "y", -1, 5), ("b", "x", 2, 7)]
    assert (dataset.guest_row_count, dataset.skipped_row_count) == (1, 0)


def test_untimed_return_may_precede_its_purchase(write_file, to_tuples):
    dataset = load(write_file("user,item,quantity\na,x,-1\na,x,3\nb,y,0.1\nb,y,0.2\nb,y,-0.3\n"))
    assert to_tuples(dataset) == [("a", "x", 2), ("b", "y", -1)]


@pytest.mark.parametrize("seed", range(10))
def test_returns_match_a_lifo_reference(seed):
    rng = random.Random(seed)
    item = [rng.randrange(8) for _ in range(50)]
    quantity = [rng.choice([-4, -1, 1, 2, 3]) for _ in item]
    expected = np.zeros(50)
    for current_item in set(item):
        item_rows, stack = [row for row in range(50) if item[row] == current_item], []
        for row in item_rows:
            stack = stack + [row] * quantity[row] if quantity[row] > 0 else stack[: quantity[row]]
        np.add.at(expected, stack or item_rows[-1:], 1 if stack else -1)
    ids, time = np.array(list("abcdefgh"), object), np.arange(50.0)
    columns = np.zeros(50, np.int32), np.int32(item), np.float32(quantity)
    result = cancel_returns(Interactions(ids[:1], Catalog.from_ids(ids), *columns, time, "counts"))
    assert result.time.tolist() == np.flatnonzero(expected).tolist()
    assert result.value.tolist() == expected[expected != 0].tolist()
    assert cancel_returns(result).value.tolist() == result.value.tolist()


def test_event_type_may_mark_a_return(write_file, to_tuples):
    content = "user,item,type,quantity\na,x,Sale,2\na,x,Return,1\nb,y,Sale,1\nb,y,Return,1\n"
    assert to_tuples(load(write_file(content))) == [("a", "x", 1), ("b", "y", -1)]
