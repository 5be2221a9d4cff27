"""The training flags, shared by `train` and `evaluate`."""

from collections.abc import Callable
from typing import cast

from absl.flags import (
    DEFINE_bool,
    DEFINE_enum,
    DEFINE_float,
    DEFINE_integer,
    DEFINE_string,
    FlagValues,
)

from rbm_tf.cli.command import Command
from rbm_tf.settings import OPTIMIZERS, PRESET_NAMES, SETTING_NAMES, SettingKeywords, build_settings

_PRESET_HELP = (
    "default ranks and predicts ratings; accurate does both better; fast only ranks; "
    "ratings is fastest for ratings; softmax and binary are the textbook RBMs."
)
_FLAGS: dict[str, tuple[Callable[..., object], str]] = {
    "seed": (DEFINE_integer, "On a CPU, the same seed and replica count give the same model."),
    "epochs": (DEFINE_integer, "Train for exactly this many epochs, without early stopping."),
    "liked": (DEFINE_float, "The minimum rating of a like. By default, the scale's top quarter."),
    "tune": (DEFINE_float, "Search hyperparameters for this many seconds first. Needs Optuna."),
    "memory_limit": (
        DEFINE_float,
        "Reduce the models to fit in this many GB. By default, the machine's or container's.",
    ),
    "hidden_units": (DEFINE_integer, "Hidden units per RBM. By default, from the preset."),
    "batch_size": (DEFINE_integer, "The mean number of users per step, over all replicas."),
    "penalty": (DEFINE_float, "The L2 penalty, relative to the summed log-likelihood."),
    "learning_rate": (DEFINE_float, "By default, from the preset and the optimizer."),
    "learning_rate_decay": (DEFINE_float, "Multiplies the learning rate after every epoch."),
    "cd_steps": (DEFINE_string, "The k of CD-k, or a schedule: 1,3@10 uses 3 from epoch 10."),
    "persistent": (DEFINE_bool, "Use persistent CD, with one Gibbs chain per user."),
    "negatives": (
        DEFINE_integer,
        "Sample this many negative items per step, and update weights sparsely. 0 disables "
        "sampling. By default it is enabled for large catalogs.",
    ),
    "links": (DEFINE_integer, "Limit EASE to this many items. 0 disables item-to-item weights."),
    "horizon": (
        DEFINE_integer,
        "The number of future events to predict. By default, a tenth of a typical history.",
    ),
}


def define_training_flags(command: Command) -> None:
    """Adds a flag per training setting to `command`."""
    command.define_flag(DEFINE_enum, "preset", "default", PRESET_NAMES, _PRESET_HELP)
    command.define_flag(DEFINE_enum, "optimizer", "adam", list(OPTIMIZERS), "The Keras optimizer.")
    for name, (define, description) in _FLAGS.items():
        command.define_flag(define, name, None, description)


def get_training_settings(flags: FlagValues) -> SettingKeywords:
    """Returns the `flags` that were passed, as validated keywords for `Recommender.fit`."""
    settings = {name: getattr(flags, name) for name in SETTING_NAMES if flags[name].present}
    build_settings(**settings)
    return cast(SettingKeywords, settings)
