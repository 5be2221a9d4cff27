"""Local SGD with stubbed peers."""

from types import SimpleNamespace

import pytest
import tensorflow as tf

from rbm_tf.rbm.local_sgd import LocalSGDSynchronizer


class SynchronizerWithStubPeers(LocalSGDSynchronizer):
    def _sum_deltas(self, deltas):
        return deltas + tf.constant([0.0, 2.0, 4.0], tf.float16)


def test_synchronization_divides_summed_deltas_by_square_root_of_worker_count():
    table, bias = tf.Variable([[1.0, 1.0]]), tf.Variable([10.0])
    distribution = SimpleNamespace(worker_count=4, broadcast_from_chief=lambda value: value)
    synchronizer = SynchronizerWithStubPeers([table, bias], distribution)
    synchronizer.begin_epoch()
    table.assign_add([[1.0, 1.0]])
    assert not synchronizer.synchronize_if_due(is_last_step=False)
    assert table.numpy().tolist() == [[2, 2]]
    assert synchronizer.synchronize_if_due(is_last_step=False)
    assert [*table.numpy()[0], *bias.numpy()] == pytest.approx([1.5, 2.5, 12])
    assert synchronizer.synchronize_if_due(is_last_step=True)  # an epoch ends with equal weights
