"""The user's settings for a fit. A value of None is derived from the preset and the data."""

from dataclasses import dataclass, fields
from math import inf
from numbers import Real
from typing import Literal, TypedDict, get_args

from rbm_tf.errors import InputError

# Each optimizer's default learning rate, as a multiple of Adam's.
OPTIMIZERS = {
    "adam": 1.0,
    "sgd": 30.0,
    "momentum": 5.0,
    "nesterov": 5.0,
    "adagrad": 15.0,
    "adadelta": 300.0,
    "rmsprop": 0.5,
}
PresetName = Literal["default", "fast", "accurate", "ratings", "softmax", "binary"]
PRESET_NAMES = get_args(PresetName)
STRATEGIES = ("default", "mirrored", "multi_worker")


@dataclass(frozen=True)
class Settings:
    """Named as the flags of `train`. `hidden_units` to `persistent` apply to every RBM."""

    preset: PresetName = "default"
    links: int | None = None  # limits EASE to this many items; 0 disables item-to-item weights
    horizon: int | None = None
    tune: float | None = None  # seconds
    memory_limit: float | None = None  # gigabytes
    seed: int = 0
    epochs: int | None = None
    liked: float | None = None
    hidden_units: int | None = None
    batch_size: int | None = None
    penalty: float | None = None
    optimizer: str = "adam"
    learning_rate: float | None = None
    learning_rate_decay: float = 1.0
    negatives: int | None = None
    cd_steps: int | str = "1"
    persistent: bool = False

    def __post_init__(self) -> None:
        if self.preset not in PRESET_NAMES:
            raise InputError(f"no preset {self.preset!r}. Choose {', '.join(PRESET_NAMES)}.")
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is None:
                continue
            if not isinstance(value, Real):
                raise InputError(f"--{name} is {value!r}. It must be a number.")
            if not low <= float(value) <= high:
                raise InputError(f"--{name} is {value}. It must be from {low:g} to {high:.10g}.")
        if self.optimizer not in OPTIMIZERS:
            raise InputError(f"no optimizer {self.optimizer!r}. Choose {', '.join(OPTIMIZERS)}.")
        self.get_cd_steps(epoch=1)

    def is_set(self, name: str) -> bool:
        """Returns whether `name` is a setting, and is not left to the data."""
        return getattr(self, name, None) is not None

    def get_cd_steps(self, epoch: int) -> int:
        """Returns the k of CD-k at `epoch`. The schedule `1,3@10` is 1, then 3 from epoch 10."""
        try:
            stages = [stage.partition("@") for stage in str(self.cd_steps).split(",")]
            schedule = {int(start or 1): int(count) for count, _, start in stages}
            if len(schedule) < len(stages) or min(schedule) != 1 or min(schedule.values()) < 1:
                raise ValueError
        except ValueError:
            raise InputError(
                f"--cd_steps is {self.cd_steps!r}. Give a number of 1 or more, or a schedule "
                "such as 1,3@10 (3 steps from epoch 10)."
            ) from None
        return schedule[max(start for start in schedule if start <= epoch)]


class SettingKeywords(TypedDict, total=False):
    """The fields of `Settings` as keyword arguments. None keeps the default."""

    preset: PresetName | None
    links: int | None
    horizon: int | None
    tune: float | None
    memory_limit: float | None
    seed: int | None
    epochs: int | None
    liked: float | None
    hidden_units: int | None
    batch_size: int | None
    penalty: float | None
    optimizer: str | None
    learning_rate: float | None
    learning_rate_decay: float | None
    negatives: int | None
    cd_steps: int | str | None
    persistent: bool | None


_RANGES = {
    "links": (0, 20_000),
    "horizon": (1, 10_000),
    "tune": (0, 1e7),
    "memory_limit": (0.001, 1e6),
    "seed": (0, 2**31 - 1),
    "epochs": (1, inf),
    "hidden_units": (1, 16_384),
    "batch_size": (1, inf),
    "penalty": (0, 1e9),
    "learning_rate": (1e-12, 1e38),
    "learning_rate_decay": (1e-3, 1),
    "negatives": (0, 1_000_000),
}
SETTING_NAMES = [setting.name for setting in fields(Settings)]


def build_settings(**values: object) -> Settings:
    """Validates `values`, of which None keeps the default."""
    if unknown := sorted(values.keys() - set(SETTING_NAMES)):
        raise InputError(f"no setting {unknown[0]!r}. There are {', '.join(SETTING_NAMES)}.")
    overrides = {name: value for name, value in values.items() if value is not None}
    return Settings(**overrides)  # type: ignore[arg-type]
