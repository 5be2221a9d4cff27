import numpy as np
import pytest

from rbm_tf.errors import InputError
from rbm_tf.readers.event_types import match_event_name


@pytest.mark.parametrize(
    ("name", "weight"),
    {
        "view_item": 1,
        "view_cart": 1,
        "addToCart": 3,
        "Purchased": 5,
        "remove_from_cart": -3,
        "THUMBS_DOWN": -5,
        "not_interested": -5,
        "order_returned": -10,
        "did_not_buy": None,
        "poke": None,
        "Product Viewed": 1,
        "carousel_click": 1,
        "begin_checkout": 3,
        "Order Completed": 5,
        "scroll_down": None,
        "return_visit": None,
        "return_to_store": None,
        "sort_order": None,
        "sign_up": None,
    }.items(),
)
def test_default_event_weights(name, weight):
    match = match_event_name(name)
    assert (match.weight if match and not match.is_partial else None) == weight


@pytest.mark.parametrize(
    "header", ["user,item,event\n", "user,item,kind\n", "user,item,label\n", ""]
)
def test_event_types_map_to_weights(header, load_content, to_tuples):
    dataset = load_content(header + "1,7,view\n1,7,buy\n2,8,dislike\n2,7,view\n")
    assert to_tuples(dataset) == [("1", "7", 1), ("1", "7", 5), ("2", "8", -5), ("2", "7", 1)]
    assert dataset.interactions.feedback == "counts"
    assert "view 2 (weight 1); buy 1 (weight 5); dislike 1 (weight -5, negative" in dataset.notes[2]


def test_unknown_event_type_requires_weight(load_content, to_tuples):
    content = "user,item,action\na,x,view\nb,y,Poke\nb,x,ad\n"
    with pytest.raises(InputError, match='--events "Poke=WEIGHT,ad=WEIGHT"'):
        load_content(content)
    assert to_tuples(load_content(content, events="Poke=2,ad=0")) == [("a", "x", 1), ("b", "y", 2)]
    assert load_content(content, columns="event=").interactions.feedback == "clicks"
    with pytest.raises(InputError, match="--columns event="):
        load_content("user,item\na,x\nb,y\n", events={"view": 1})


def test_quantity_multiplies_event_weight(load_content):
    content = "user,item,event,quantity\na,x,view,\na,x,buy,2\nb,y,return,1\nb,x,return,-1\n"
    np.testing.assert_equal(load_content(content).interactions.value, [1, 10, -10, -10])


def test_ratings_take_precedence_over_event_types(load_content):
    events = load_content("user,item,event,rating\na,x,watch,1\nb,y,watch,5\n").interactions
    assert (events.feedback, events.value.tolist()) == ("ratings", [1, 5])
