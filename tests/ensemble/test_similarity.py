import numpy as np

from tests.model_helpers import find_similar_items
from tests.synthetic import CLUSTER_COUNT, COMMON_ITEM_COUNT, RARE_ITEMS


def test_similar_items_are_in_same_cluster(model):
    for item in range(0, COMMON_ITEM_COUNT // 2, 9):
        neighbors = find_similar_items(model, item, 5)
        assert item not in neighbors
        assert (neighbors % CLUSTER_COUNT).tolist() == [item % CLUSTER_COUNT] * 5


def test_neighbors_of_rare_item_do_not_leak_history_of_its_user(model):
    data = model.interactions
    for item, user in zip(RARE_ITEMS, (1, 2), strict=True):
        assert np.isin(find_similar_items(model, item), data.item[data.user == user]).sum() <= 4
