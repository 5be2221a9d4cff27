"""Bootstrap intervals and paired comparisons. Users are resampled, as their rows are correlated."""

import numpy as np

from rbm_tf.evaluation.schema import MODEL, Comparison, Estimate

RESAMPLE_COUNT = 1_000
MIN_USER_COUNT = 10  # with fewer, the bootstrap understates the variance too much to name a winner
ERROR_METRICS = ("rmse", "mae")  # lower is better

type MetricArrays = dict[tuple[str, str], np.ndarray]  # by (model, metric)


def bootstrap_means(totals: MetricArrays, term_counts: np.ndarray, seed: int) -> MetricArrays:
    """Returns every metric's observed mean, followed by its means over shared resamples.

    `totals` and `term_counts` `[users]` are a user's sum and number of terms. `seed` fixes the
    resamples.
    """
    rng, user_count = np.random.default_rng(seed), len(term_counts)
    table = np.stack([*totals.values(), term_counts]).astype(float)
    sums = [table.sum(axis=1)]
    for _ in range(RESAMPLE_COUNT):
        draw_counts = np.bincount(rng.integers(user_count, size=user_count), minlength=user_count)
        sums.append(table @ draw_counts)
    *numerators, denominator = np.transpose(sums)
    return {key: total / denominator for key, total in zip(totals, numerators, strict=True)}


def compute_interval(means: np.ndarray) -> Estimate:
    """Returns the observed value `means[0]` with the 95% percentile interval of the rest."""
    low, high = np.quantile(means[1:], [0.025, 0.975]).tolist()
    return {"value": float(means[0]), "low": low, "high": high}


def compute_lift(means: MetricArrays, reference: str) -> dict[str, Estimate | None]:
    """Returns the relative gain over `reference` by metric, or None where its `means` include 0."""
    return {
        metric: compute_interval(means[MODEL, metric] / values - 1) if values.all() else None
        for (name, metric), values in means.items()
        if name == reference
    }


def compare_models(means: MetricArrays, user_count: int) -> list[Comparison]:
    """Returns paired differences of `means`. A winner needs a large enough `user_count`."""
    comparisons: list[Comparison] = []
    for (name, metric), values in means.items():
        if name == MODEL or (MODEL, metric) not in means:
            continue
        difference, winner = compute_interval(means[MODEL, metric] - values), None
        if user_count >= MIN_USER_COUNT and (difference["low"] > 0 or difference["high"] < 0):
            is_model_higher = difference["low"] > 0
            winner = MODEL if is_model_higher != (metric in ERROR_METRICS) else name
        comparisons.append({"baseline": name, "metric": metric, "winner": winner, **difference})
    return comparisons
