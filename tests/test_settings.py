from typing import get_type_hints

import numpy as np
import pytest

from rbm_tf import InputError
from rbm_tf.settings import SettingKeywords, Settings, build_settings


@pytest.mark.parametrize(
    ("name", "value"),
    [("epochs", 0), ("cd_steps", "2@5"), ("preset", "x"), ("epoch", 3), ("penalty", np.nan)],
)
def test_invalid_setting_is_named_in_input_error(name, value):
    with pytest.raises(InputError, match=name):
        build_settings(**{name: value})


def test_cd_steps_follow_the_schedule():
    settings = build_settings(cd_steps="1,3@10,5@20")
    assert [settings.get_cd_steps(epoch) for epoch in (1, 9, 10, 19, 20)] == [1, 1, 3, 3, 5]


def test_setting_keywords_are_the_fields_of_settings_made_optional():
    expected = {name: hint | None for name, hint in get_type_hints(Settings).items()}
    assert get_type_hints(SettingKeywords) == expected
