import pytest

from rbm_tf.models.registry import BASE_MODEL_TYPES, RBM_TYPES
from rbm_tf.settings import PRESET_NAMES
from rbm_tf.training.presets import PRESETS


def test_presets_are_exactly_the_preset_names():
    assert tuple(PRESETS) == PRESET_NAMES


@pytest.mark.parametrize("name", PRESETS)
def test_preset_names_only_registered_base_models(name):
    preset = PRESETS[name]
    assert preset.rbm_configs.keys() <= RBM_TYPES.keys()
    assert set(preset.other_models) <= BASE_MODEL_TYPES.keys() - RBM_TYPES.keys()
