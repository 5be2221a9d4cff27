import numpy as np
import tensorflow as tf

from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.input_pipeline import build_batch_dataset
from tests.synthetic import build_interactions


def read_batches(data, config, first_epoch=1, epoch_count=1):
    """Returns the batches of the first of two workers, followed by those of the second."""
    contexts = [tf.distribute.InputContext(2, worker_index, 2) for worker_index in range(2)]
    streams = [build_batch_dataset(data, config, 0, first_epoch, context) for context in contexts]
    step_count = epoch_count * config.steps_per_epoch
    return [batch for stream in streams for batch in stream.take(step_count)]


def test_workers_partition_users_by_cost():
    user = np.arange(120).repeat([2_000] + [16] * 119)
    config = RBMConfig("choice", 8, steps_per_epoch=5)
    batches = read_batches(build_interactions(user, 0 * user), config)
    assert sorted(np.concatenate([batch.users for batch in batches])) == list(range(120))
    largest, second_largest, *_ = sorted(batches, key=lambda batch: -len(batch.item))
    assert 0 in largest.users.numpy()
    assert len(second_largest.item) < 2 * len(user) / 10


def test_resumed_stream_matches_uninterrupted_stream():
    data = build_interactions(np.arange(60), np.arange(60))
    config = RBMConfig("choice", 8, steps_per_epoch=3)

    def read_items(**options):
        return [batch.item.numpy().tolist() for batch in read_batches(data, config, **options)]

    uninterrupted, resumed = read_items(epoch_count=2), read_items(first_epoch=2)
    assert uninterrupted[3:6] == resumed[:3] != uninterrupted[:3]


def test_blocks_cover_all_events_in_time_order_and_shuffle_only_ties():
    """An event's item is its row index, and three consecutive events share a time."""
    row = np.arange(240)
    data = build_interactions(row // 12, row, time=row // 3)
    config = RBMConfig("sequence", 8, steps_per_epoch=5, block_size=8, block_count=6)
    batches = read_batches(data, config)
    assert sorted(np.concatenate([batch.item for batch in batches])) == row.tolist()
    histories = [
        rows for batch in batches for rows in np.split(batch.item, np.cumsum(batch.lengths)[:-1])
    ]
    assert all(np.ptp(rows // 12) == 0 and (np.diff(rows // 3) >= 0).all() for rows in histories)
    assert any((np.diff(rows) < 0).any() for rows in histories)
