import tensorflow as tf

from rbm_tf.ensemble.explanations import explain_item
from tests.model_helpers import build_history_batch
from tests.synthetic import build_histories


def test_explanation_starts_with_liked_items_of_same_cluster(film_model):
    data = build_histories(film_model.interactions, {0: 5, 4: 5, 8: 1, 12: 2, 1: 1, 2: 5})
    histories = build_history_batch(data, film_model.scale)
    scorer = film_model.build_scorer()
    ranking = explain_item(scorer, histories, item=tf.constant([16]), k=tf.constant([6]))
    items = ranking.items[ranking.is_valid].numpy().tolist()
    assert set(items[:2]) == {0, 4}
    assert set(items) <= {0, 4, 2}
