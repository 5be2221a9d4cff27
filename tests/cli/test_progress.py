from rbm_tf.cli.progress import format_outcome


def test_outcome_lists_the_gain_of_every_base_model():
    summary = {"val_ndcg": 0.3, "val_rbms_ndcg": 0.25, "events": 10, "duplicates": 0}
    summary |= {"feedback": "clicks", "ratings": 10, "users": 2, "items": 5, "fit_seconds": 1}
    summary["components"] = {
        "choice_rbm": {"ndcg": 0.24, "adds_ndcg": 0.05, "used": True},
        "svd": {"ndcg": 0.1, "adds_ndcg": -1e-9, "used": False},
    }
    *table, last_line = format_outcome(summary, "model")
    assert [line.split() for line in table] == [
        ["Validation", "nDCG@10", "gain", "used"],
        ["choice_rbm", "0.2400", "+0.0500", "yes"],
        ["svd", "0.1000", "+0.0000", "no"],
        ["RBMs", "alone", "0.2500"],
        ["ensemble", "0.3000"],
    ]
    assert last_line.startswith("Trained on 10 user-item pairs of 2 users and 5 items")
