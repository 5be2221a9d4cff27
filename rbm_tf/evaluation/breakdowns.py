"""Results beyond the means: accuracy by history length, new items, calibration, sample lists."""

from dataclasses import replace

import numpy as np

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.evaluation import schema
from rbm_tf.evaluation.targets import RankFunction, RankingResult, Targets
from rbm_tf.ops.metrics import compute_rmse

MAX_SHORT_HISTORY_LENGTH = 5
LONG_HISTORY_GROUP_COUNT = 4
CALIBRATION_BIN_COUNT, MIN_CALIBRATION_BIN_SIZE = 10, 20
SAMPLE_QUANTILES, MAX_SAMPLE_LENGTH = (0.1, 0.5, 0.9), 10


def group_by_history_length(
    targets: Targets, ndcg: dict[str, np.ndarray], errors: dict[str, np.ndarray]
) -> list[schema.HistoryLengthGroup]:
    """Groups the users of `targets`: short histories, then the rest in groups of similar size.

    `ndcg` `[ranked users]` and `errors` `[rated pairs]` are keyed by model.
    """
    user_lengths = targets.histories.lengths[targets.users]
    pair_lengths = np.append(targets.histories.lengths, 0)[targets.user[targets.is_rated]]
    long_lengths = np.sort(user_lengths[user_lengths > MAX_SHORT_HISTORY_LENGTH])
    quantiles = np.array_split(long_lengths, LONG_HISTORY_GROUP_COUNT)
    starts = np.unique([quantile[0] for quantile in quantiles if len(quantile)])
    ends = [*starts[1:] - 1, *long_lengths[-1:]]
    groups = []
    for shortest, longest in [(1, MAX_SHORT_HISTORY_LENGTH), *zip(starts, ends, strict=True)]:
        user_mask = (shortest <= user_lengths) & (user_lengths <= longest)
        pair_mask = (shortest <= pair_lengths) & (pair_lengths <= longest)
        if not user_mask.any():
            continue
        group_errors = errors if pair_mask.any() else {}
        group = schema.HistoryLengthGroup(
            shortest=int(shortest),
            longest=int(longest),
            users=int(user_mask.sum()),
            ndcg={name: float(values[user_mask].mean()) for name, values in ndcg.items()},
            rmse={name: compute_rmse(values[pair_mask]) for name, values in group_errors.items()},
        )
        groups.append(group)
    return groups


def evaluate_new_items(
    targets: Targets, rankings: dict[str, RankingResult], rank_new_items: RankFunction, k: int
) -> schema.NewItemResults | None:
    """Evaluates the items of `targets` that have no training event, if there are any.

    `rankings` holds every model's ordinary top `k`. `rank_new_items` ranks new items only.
    """
    relevant_items, is_new = targets.relevant.item, targets.is_new_item
    relevant_count = int(np.append(is_new, True)[relevant_items].sum())
    if not relevant_count and not is_new.any():
        return None

    def compute_exposure(ranking: RankingResult) -> schema.NewItemExposure:
        counts = ranking.recommendation_counts
        # An item that only this ranker knows is new too.
        mask = np.pad(is_new, (0, len(counts) - len(is_new)), constant_values=True)
        hit_count = ranking.hit_counts[mask].sum()
        return {
            "exposure": float(counts[mask].sum() / max(counts.sum(), 1)),
            "shown": int(np.count_nonzero(counts[mask])),
            "recall": float(hit_count / relevant_count) if relevant_count else None,
        }

    test = targets.split.test
    test_items = targets.histories.items.get_indices(test.items.ids)[test.item]
    new_split = replace(targets.split, test=test.select(np.append(is_new, False)[test_items]))
    new_targets, ndcg = Targets(new_split, targets.like_threshold, targets.seen), None
    if len(users := new_targets.users):
        ndcg = float(new_targets.evaluate_ranker(rank_new_items, users, k).metrics["ndcg"].mean())
    return {
        "in_catalogue": int(is_new.sum()),
        "relevant_rows": relevant_count,
        "relevant_share": relevant_count / len(relevant_items),
        "unlisted_rows": int(np.count_nonzero(relevant_items < 0)),
        "ndcg_among_new": ndcg,
        "in_lists": {name: compute_exposure(ranking) for name, ranking in rankings.items()},
    }


def compute_calibration(
    probabilities: np.ndarray, ratings: np.ndarray, scale: FeedbackScale
) -> schema.Calibration:
    """Compares `probabilities` `[pairs, levels]` with `ratings`, by level of `scale` and by bin."""
    true_levels, bin_count = scale.get_level(ratings), CALIBRATION_BIN_COUNT
    levels, bin_sums = [], np.zeros((3, bin_count))
    for level, rating in enumerate(scale.levels):
        predicted, observed = probabilities[:, level].astype(float), true_levels == level
        frequencies = {"predicted": float(predicted.mean()), "observed": float(observed.mean())}
        levels.append({"rating": rating} | frequencies)
        indices = np.clip(predicted * bin_count, 0, bin_count - 1).astype(int)
        bin_sums += [np.bincount(indices, term, bin_count) for term in (None, predicted, observed)]
    bins = [
        {"count": int(count), "predicted": predicted_sum / count, "observed": observed_sum / count}
        for count, predicted_sum, observed_sum in bin_sums.T.tolist()
        if count >= MIN_CALIBRATION_BIN_SIZE
    ]
    return {"levels": levels, "bins": bins}


def sample_users(rank: RankFunction, targets: Targets, k: int) -> list[schema.SampleUser]:
    """Returns the top `k` of `rank` for users of `targets` chosen by history length alone."""
    histories, catalog = targets.histories, targets.histories.items
    sorted_users = targets.users[np.argsort(histories.lengths[targets.users], kind="stable")]
    users = sorted_users[np.unique(np.multiply(SAMPLE_QUANTILES, len(sorted_users)).astype(int))]
    top_items = rank(histories, users, k)[:, :MAX_SAMPLE_LENGTH]

    def describe_event(row: int) -> schema.SampleItem:
        item, value = histories.item[row], histories.value[row]
        json_value = None if np.isnan(value) else float(value)  # JSON has no NaN
        return {"item": catalog.ids[item], "title": catalog.titles[item], "value": json_value}

    return [
        {
            "user": histories.user_ids[user],
            "history_length": int(histories.lengths[user]),
            "relevant": int(targets.relevant.lengths[user]),
            "history": [
                describe_event(row)
                for row in range(*histories.offsets[user : user + 2])[-MAX_SAMPLE_LENGTH:]
            ],
            "picks": [
                {"item": catalog.ids[item], "title": catalog.titles[item], "hit": is_hit}
                for item, is_hit in zip(items, hits.tolist(), strict=True)
                if item >= 0
            ],
        }
        for user, items, hits in zip(
            users, top_items, targets.find_hits(users, top_items), strict=True
        )
    ]
