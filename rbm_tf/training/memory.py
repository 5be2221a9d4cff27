"""Estimates the peak memory of a fit from the sizes of the data and of the base models."""

from rbm_tf.data.interactions import Interactions
from rbm_tf.models.base import Config, Configs
from rbm_tf.models.baskets import BasketEase
from rbm_tf.models.ease import BLOCK_SIZE, EaseConfig
from rbm_tf.models.rating_rbms import ItemRBM
from rbm_tf.models.repeats import Repeats
from rbm_tf.ops.chunking import THREAD_COUNT
from rbm_tf.rbm.config import RBMConfig

# For measured peaks, see "Memory" in docs/benchmarks.md.
PROCESS_BYTES, THREAD_BYTES = 1_200_000_000, 300_000_000
EVENT_BYTES, ID_BYTES = 160, 300  # an event is in the merged, training and transposed views too
# Of an RBM's weights: the optimizer's slots, the gradients, the averages and the scorer's table.
RBM_COPY_COUNT = 10
TABLE_COPY_COUNT = 3  # of a closed-form model: the validated, the refitted, and a temporary one
# Of one validation user's score features. With repeats, there are two seen modes and more features.
QUERY_BYTES, REPEAT_QUERY_BYTES, MAX_QUERY_COUNT = 60_000, 250_000, 6_000
FLOAT_BYTES = 4


def estimate_peak_bytes(configs: Configs, data: Interactions) -> int:
    """Returns the estimated peak for fitting the base models of `configs` on `data`."""
    id_count = len(data.user_ids) + len(data.items)
    value_count = sum(_count_values(name, config, data) for name, config in configs.items())
    data_bytes = EVENT_BYTES * len(data) + ID_BYTES * id_count
    query_bytes = REPEAT_QUERY_BYTES if Repeats.name in configs else QUERY_BYTES
    data_bytes += query_bytes * min(len(data.user_ids), MAX_QUERY_COUNT)
    return PROCESS_BYTES + THREAD_COUNT * THREAD_BYTES + data_bytes + FLOAT_BYTES * value_count


def _count_values(name: str, config: Config, data: Interactions) -> int:
    """Returns the number of 32-bit values that the model `name` holds at its peak."""
    user_count, item_count = len(data.user_ids), len(data.items)
    if isinstance(config, RBMConfig):
        return _count_rbm_values(config, user_count if name == ItemRBM.name else item_count, data)
    if isinstance(config, EaseConfig):
        row_count = int(data.starts_basket.sum()) if name == BasketEase.name else user_count
        return _count_ease_values(config, row_count, data)
    sparse_count = 2 * getattr(config, "target_count", 0) * item_count
    factor_count = getattr(config, "rank", 0) * (user_count + 2 * item_count)
    return TABLE_COPY_COUNT * (sparse_count + factor_count)


def _count_rbm_values(config: RBMConfig, visible_count: int, data: Interactions) -> int:
    if config.kind == "sequence":
        return RBM_COPY_COUNT * visible_count * config.embedding_dim
    table_count = {"softmax": 12, "binary": 1}.get(config.kind, 1 + (data.feedback != "clicks"))
    logit_count = round(config.batch_size * (config.negatives or visible_count))
    chain_count = config.persistent * round(config.batch_size * config.steps_per_epoch)
    weight_count = (
        RBM_COPY_COUNT * table_count * visible_count + chain_count
    ) * config.hidden_units
    return weight_count + 3 * logit_count


def _count_ease_values(config: EaseConfig, row_count: int, data: Interactions) -> int:
    if config.is_factored:
        return 2 * TABLE_COPY_COUNT * len(data.items) * row_count
    covered_count = config.max_item_count or int(data.has_min_support.sum())
    table_count = (
        2 * config.target_count * len(data.items) if config.target_count else covered_count**2
    )
    solver_count = covered_count * (2 * min(row_count, covered_count) + 4 * BLOCK_SIZE)
    return TABLE_COPY_COUNT * table_count + solver_count
