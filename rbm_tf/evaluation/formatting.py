"""Formats evaluation results as sentences and tables, for both the terminal and the report."""

from rbm_tf.data.splits import SPLITS
from rbm_tf.evaluation.schema import (
    AGAINST,
    MODEL,
    RBMS_ALONE,
    WITHOUT_DIVERSITY,
    Estimate,
    EvaluationResults,
)

type Table = list[dict[str, str]]

MODEL_LABELS = {
    MODEL: "rbm-tf",
    WITHOUT_DIVERSITY: "Without diversity",
    RBMS_ALONE: "RBMs alone",
    AGAINST: "Reference",
    "popularity": "Popularity",
    "recent_popularity": "Recent popularity",
    "ease": "EASE",
    "favourites": "User favorites",
    "biases": "Biases",
}
RANKING_LABELS = {"ndcg": "nDCG", "recall": "recall", "precision": "precision", "map": "MAP"}
RATING_LABELS = {"rmse": "RMSE", "mae": "MAE"}
PRIMARY_METRICS = ("ndcg", "rmse")
SEEN_MODE_MESSAGES = {
    "exclude": "Lists exclude the items of the user's history.",
    "include": "Lists may contain items of the user's history, and a repeat counts as a hit.",
    "only": "Lists contain only items of the user's history, and only repeats are tested.",
}
REFERENCE_COUNT_MESSAGES = {
    "missing_users": "Ranked users without a list, who score zero: {:,}.",
    "short_lists": "Lists shorter than --k: {:,}.",
    "dropped_rows": "List entries excluded by --seen: {:,}.",
    "trained_on_rows": "Warning: it was trained on {:,} test pairs, which inflates its metrics.",
}
BASE_MODEL_COLUMNS = {  # the header and the format, by key
    "ndcg": ("nDCG@10 alone", ".4f"),
    "adds_ndcg": ("nDCG@10 gain", "+.4f"),
    "rmse": ("RMSE alone", ".4f"),
    "adds_rmse": ("RMSE reduction", "+.4f"),
}


def format_metric_name(metric: str, k: int) -> str:
    """Returns the label of `metric`, with the cutoff `k` if it is a ranking metric."""
    return RATING_LABELS.get(metric) or f"{RANKING_LABELS.get(metric, metric.upper())}@{k}"


def describe_setup(results: EvaluationResults) -> list[str]:
    """Returns sentences on the data, the protocol and the skipped baselines of `results`."""
    lines = [
        "Data: {data}. Trained on {training_rows:,} rows of {training_users:,} users and "
        "{training_items:,} items{cutoff}. Tested on {test}: {test_rows:,} user-item pairs of "
        "{test_users:,} users.",
        "Ranked users, with a history and a test item{threshold}: {ranked_users:,}. Cold users: "
        "{cold_users:,}. Cold items: {cold_items:,}. Pairs with either: {cold_rows:,}.",
    ]
    fields = results["counts"] | {
        "data": results["data"],
        "cutoff": f", up to {results['cut']}" if results["cut"] else "",
        "test": SPLITS.get(results["split"]) or results["test"],
        "threshold": "" if results["liked"] is None else f" rated {results['liked']:g} or more",
    }
    lines = [*(line.format_map(fields) for line in lines), SEEN_MODE_MESSAGES[results["seen"]]]
    if reference := results["against"]:
        sentences = [f"The reference is {reference['name']}."]
        for key, message in REFERENCE_COUNT_MESSAGES.items():
            if count := reference.get(key):
                sentences.append(message.format(count))
        lines.append(" ".join(sentences))
    for name, reason in results["skipped"].items():
        lines.append(f"{MODEL_LABELS[name]} was skipped: {reason}.")
    return lines


def describe_main_results(results: EvaluationResults) -> list[str]:
    """Returns sentences on the primary metrics, diversity, lift and new items of `results`."""
    metrics, k, lines = results["metrics"], results["k"], []
    for metric in PRIMARY_METRICS:
        if metric in metrics[MODEL] and metric in metrics[RBMS_ALONE]:
            lines.append(
                f"{format_metric_name(metric, k)}: rbm-tf {metrics[MODEL][metric]['value']:.4f}, "
                f"its RBMs alone {metrics[RBMS_ALONE][metric]['value']:.4f}."
            )
    deltas = {row["baseline"]: row for row in results["comparisons"] if row["metric"] == "ndcg"}
    if results["diversity"]:
        change = _format_interval(deltas[WITHOUT_DIVERSITY])
        lines.append(f"--diversity {results['diversity']:g} changes nDCG@{k} by {change}.")
    if reference := results["against"]:
        lift = reference["lift"]["ndcg"]
        change = _format_interval(lift, "+.1%") if lift else _format_interval(deltas[AGAINST])
        lines.append(f"Lift in nDCG@{k} over {reference['name']}: {change}.")
    if (new_items := results["new_items"]) and new_items["in_catalogue"]:
        lines.append(
            f"New items, with no training event, are {new_items['relevant_share']:.1%} of the "
            f"relevant test pairs and {new_items['in_lists'][MODEL]['exposure']:.1%} of rbm-tf's "
            "recommendations."
        )
    return lines


def describe_verdicts(results: EvaluationResults) -> list[tuple[str, str]]:
    """Returns (outcome, sentence) for the comparisons of `results`: losses, ties, then wins.

    A loss is reported on any metric, and a tie or a win only on the primary metrics.
    """
    verdicts: dict[str, list[str]] = {"loss": [], "tie": [], "win": []}
    for comparison in results["comparisons"]:
        metric, name, winner = comparison["metric"], comparison["baseline"], comparison["winner"]
        if name in (RBMS_ALONE, WITHOUT_DIVERSITY):  # `describe_main_results` covers these
            continue
        value, other_value = (
            f"{results['metrics'][model][metric]['value']:.4f}" for model in (MODEL, name)
        )
        label, reference = format_metric_name(metric, results["k"]), results["against"]
        other = reference["name"] if reference and name == AGAINST else MODEL_LABELS[name]
        if winner == name:
            verdicts["loss"].append(f"{other} beats rbm-tf on {label}: {other_value} to {value}.")
        elif metric in PRIMARY_METRICS and winner:
            verdicts["win"].append(f"rbm-tf beats {other} on {label}: {value} to {other_value}.")
        elif metric in PRIMARY_METRICS:
            values = f"rbm-tf {value}, {other} {other_value}"
            verdicts["tie"].append(f"No significant difference in {label}: {values}.")
    return [(outcome, line) for outcome, lines in verdicts.items() for line in lines]


def build_metric_tables(results: EvaluationResults) -> dict[str, Table]:
    """Returns the ranking and rating tables of `results` by title, omitting an empty one."""
    ranking_columns = RANKING_LABELS | {"coverage": "coverage"}
    columns_by_title = {f"Ranking, top {results['k']}": ranking_columns, "Ratings": RATING_LABELS}
    tables: dict[str, Table] = {}
    for title, columns in columns_by_title.items():
        for name, metrics in results["metrics"].items():
            if columns.keys() <= metrics.keys():
                cells = {header: _format_cell(metrics[key]) for key, header in columns.items()}
                tables.setdefault(title, []).append({"model": MODEL_LABELS[name]} | cells)
    return tables


def build_base_model_table(results: EvaluationResults) -> Table:
    """Returns the validation metrics of the base models of `results`."""
    base_models, table = results["components"], []
    for name, metrics in base_models.items():
        row = {"base model": name, "in the ensemble": "yes" if metrics.get("used") else "no"}
        for key, (header, spec) in BASE_MODEL_COLUMNS.items():
            if any(key in other_metrics for other_metrics in base_models.values()):
                row[header] = "" if (value := metrics.get(key)) is None else format(value, spec)
        table.append(row)
    return table


def _format_cell(estimate: Estimate) -> str:
    """± is half the width of the interval. Coverage, which has none, is a percentage."""
    if "low" not in estimate:
        return f"{estimate['value']:.1%}"
    return f"{estimate['value']:.4f} ±{(estimate['high'] - estimate['low']) / 2:.3f}"


def _format_interval(estimate: Estimate, spec: str = "+.4f") -> str:
    value, low, high = estimate["value"], estimate["low"], estimate["high"]
    return f"{value:{spec}} (95% interval {low:{spec}} to {high:{spec}})"
