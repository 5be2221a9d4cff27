"""Exports a model as the next SavedModel version for TF Serving, and prints its path."""

from absl.flags import DEFINE_bool, DEFINE_string, FlagValues

from rbm_tf.cli.command import Command
from rbm_tf.cli.models import define_model_dir, load_recommender
from rbm_tf.paths import to_local_path

command = Command("export", __doc__)
define_model_dir(command)
command.define_flag(DEFINE_string, "export_dir", "artifacts/export", "The directory of versions.")
command.define_flag(
    DEFINE_bool, "with_users", False, "Include every user's id and history, for recommend_for_user."
)
command.define_flag(
    DEFINE_bool, "force", False, "Export even with much less data than the newest version."
)


def main(flags: FlagValues) -> None:
    """Exports `flags.model_dir` to `flags.export_dir`."""
    export_dir = to_local_path(flags.export_dir, "--export_dir")  # fails before the slow imports
    print(load_recommender(flags).export(export_dir, flags.with_users, flags.force))


if __name__ == "__main__":
    command.run(main)
