"""Checks the training steps against TensorFlow's kernel registry, which needs no GPU."""

from dataclasses import replace

import pytest
import tensorflow as tf
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

from rbm_tf.data.scale import FeedbackScale
from rbm_tf.rbm.config import RBMConfig
from rbm_tf.rbm.distribution import DistributionContext
from rbm_tf.rbm.input_pipeline import build_batch_dataset
from rbm_tf.rbm.trainer import RBMTrainer
from rbm_tf.settings import Settings
from tests import synthetic

CHOICE = RBMConfig("choice", 8)
SEQUENCE = RBMConfig("sequence", 8, decay_scales=(1, 5), negatives=9, block_size=8, block_count=2)


def has_gpu_kernel(op):
    """A kernel must also accept the op's types."""
    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(
            op.node_def.attr[constraint.name].type in constraint.allowed_values.list.type
            for constraint in kernel.constraint
            if constraint.allowed_values.list.type
        )
        for kernel in get_registered_kernels_for_op(op.type).kernel
    )


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="TensorFlow has no CUDA kernels")
@pytest.mark.parametrize(
    "config",
    [
        *(RBMConfig(kind, 8) for kind in ("choice", "binary", "softmax", "ordinal")),
        replace(CHOICE, negatives=9, rowwise=True),
        SEQUENCE,
    ],
    ids=lambda config: f"{config.kind}-{config.negatives}",
)
def test_every_op_of_a_training_step_has_a_gpu_kernel(config):
    data = synthetic.generate_ratings(30)
    scale = FeedbackScale.from_interactions(data)
    rbm = RBMTrainer(config, Settings(), data, scale, DistributionContext()).rbm
    batch_spec = build_batch_dataset(data, config, 0, 1, tf.distribute.InputContext()).element_spec
    graph = tf.function(rbm.train_step, autograph=False).get_concrete_function(batch_spec).graph
    operations = [op for op in graph.get_operations() if op.type != "Placeholder"]
    assert len(operations) > 100
    assert {op.type for op in operations if not has_gpu_kernel(op)} == set()
