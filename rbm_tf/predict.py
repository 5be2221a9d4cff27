"""Predicts the ratings of the user-item pairs in a file, from the users' training histories."""

from absl.flags import DEFINE_string, FlagValues

from rbm_tf.cli.command import Command
from rbm_tf.cli.models import define_model_dir, load_recommender, validate_output_path, write_output
from rbm_tf.cli.reading import define_reading_flags, get_read_options
from rbm_tf.errors import InputError

command = Command("predict", __doc__)
define_model_dir(command)
command.define_flag(DEFINE_string, "pairs", None, "A file with user and item columns.")
command.define_flag(DEFINE_string, "output", "artifacts/predictions.csv", "A CSV or Parquet file.")
define_reading_flags(command)


def main(flags: FlagValues) -> None:
    """Writes the predictions for `flags.pairs` to `flags.output`."""
    if flags.pairs is None:
        raise InputError("--pairs is required. Pass a file with user and item columns.")
    path = validate_output_path(flags.output, flags, "pairs")
    from rbm_tf.data.sources import read_pairs

    user_ids, item_ids = read_pairs(flags.pairs, get_read_options(flags))
    predictions = load_recommender(flags).predict(user_ids, item_ids)
    write_output(path, [{"user": user_ids, "item": item_ids, "prediction": predictions}])


if __name__ == "__main__":
    command.run(main)
