"""Migrates format 2 to format 3. The arrays are the same, and the header gains keys."""

from collections.abc import Mapping

import numpy as np

from rbm_tf.archive import Header
from rbm_tf.storage.schema import RowsHeader
from rbm_tf.storage.serialization import read_rows

ENSEMBLE_DEFAULTS = {"centered_diversity": False, "likes_only": None}


def migrate_header(header: Header, arrays: Mapping[str, np.ndarray]) -> Header:
    """Derives the state that format 2 kept only in the summary of `header`, and in `arrays`."""
    summary, rows = header["summary"], read_rows(RowsHeader.model_validate(header), arrays)
    is_validated, is_warm_started = "val_rbms_ndcg" in summary, "refresh" in summary
    ensemble_rows = summary.get("stacked_on") or {}

    def get_metrics(prefix: str) -> dict[str, float]:
        keys = {name: prefix + name for name in ("ndcg", "rmse") if is_validated}
        return {name: summary[key] for name, key in keys.items() if key in summary}

    # Format 2 drew its random validation rows differently if a user-item pair repeats.
    has_same_split = rows.has_timestamps or not rows.repeat_fraction
    training_state = {
        "horizon": summary.get("horizon"),
        "is_warm_started": is_warm_started,
        "has_held_out_weights": is_validated and has_same_split,
        "tuned_parameters": {
            name: report["chosen"]
            for name, report in summary.get("components", {}).items()
            if "chosen" in report
        },
        "ensemble_metrics": get_metrics("val_"),
        "rbm_metrics": get_metrics("val_rbms_"),
        "ensemble_event_count": ensemble_rows.get("events"),
        "ensemble_end_time": ensemble_rows.get("until"),
    }
    ledger = header["ledger"]
    read_schema = {
        "null_token_roles": ledger.get("null_words", []),
        "has_signed_events": ledger.get("quantities"),
    }
    return header | {
        "training_state": training_state,
        # Format 2 does not record whether a warm start appended its rows.
        "ledger": ledger | {"has_appended_rows": is_warm_started, "read_schema": read_schema},
        "stack": header["stack"] | ENSEMBLE_DEFAULTS,
        "rbms_alone": header["rbms_alone"] | ENSEMBLE_DEFAULTS,
    }
