from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

from rbm_tf.data.catalog import Catalog
from rbm_tf.models.feature_ridge import predict_out_of_fold
from rbm_tf.models.item_features import build_feature_blocks
from tests.synthetic import ITEM_COUNT, NEW_ITEMS, generate_ids


def test_feature_cross_makes_equality_of_two_columns_linear():
    items = np.arange(ITEM_COUNT)
    categories = np.array(["a", "b"], object)
    features = {"first": categories[items % 2], "second": categories[items // 2 % 2]}
    catalog = replace(Catalog.from_ids(generate_ids(ITEM_COUNT)), features=features)
    targets = np.float32(features["first"] == features["second"])[:, None]
    is_labeled = ~np.isin(items, NEW_ITEMS)[:, None]

    predicted, _ = predict_out_of_fold(build_feature_blocks(catalog), targets, is_labeled)

    assert_allclose(predicted[NEW_ITEMS], targets[NEW_ITEMS], atol=0.1)
