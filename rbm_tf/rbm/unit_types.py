"""The kinds of visible units, by `RBMConfig.kind`."""

from rbm_tf.rbm.choice_units import BinaryUnits, ChoiceUnits
from rbm_tf.rbm.rating_units import OrdinalUnits, SoftmaxUnits
from rbm_tf.rbm.sequence_units import SequenceUnits
from rbm_tf.rbm.units import Units

UNIT_TYPES: dict[str, type[Units]] = {
    "softmax": SoftmaxUnits,
    "ordinal": OrdinalUnits,
    "binary": BinaryUnits,
    "choice": ChoiceUnits,
    "sequence": SequenceUnits,
}
