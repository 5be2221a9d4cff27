"""The flags of every command that reads a table."""

from dataclasses import fields

from absl.flags import DEFINE_bool, DEFINE_enum, DEFINE_string, FlagValues

from rbm_tf.cli.command import Command
from rbm_tf.data.options import ReadOptions, get_choices

_STRING_FLAGS = {
    "columns": "Column roles, by name or position, where the header does not identify them: "
    "user=who,item=2,rating=stars,time=when,event=action,title=label,genres=tags. "
    "`time=` means none, and item=a.b is a path into objects and arrays.",
    "item_columns": "As --columns, for the --items table alone: item=id,title=label,genres=tags.",
    "query": "One SELECT over the table data, in DuckDB's SQL. It runs before --columns, and again "
    "on appended files.",
    "guest_id": 'The user id that means a guest, such as 0, or "" if only a blank does.',
    "encoding": "The encoding of text that is not UTF-8, UTF-16 or Windows-1252, such as cp1251.",
    "unrated": 'The rating that means "seen, not rated", such as 0, or "" for an empty cell.',
    "scale": "The minimum and maximum rating, as in 1,5. A rating outside them is a bad row.",
    "events": "The weights of the event types, as in view=1,cart=3,purchase=5,dislike=-1. "
    "A negative weight is negative feedback, and 0 drops the event.",
}
_ENUM_FLAGS = {
    "feedback": "Whether a row is a rating, a number of events such as plays, or one event.",
    "date_order": "Whether 01/02/03 has the day, the month or the year first.",
    "decimal": "The decimal mark: 1,234 is over a thousand with point, and under 2 with comma.",
}


def define_reading_flags(command: Command) -> None:
    """Adds a flag per `ReadOptions` field to `command`."""
    for name, description in _STRING_FLAGS.items():
        command.define_flag(DEFINE_string, name, None, description)
    command.define_flag(DEFINE_bool, "skip_bad_rows", False, "Count and skip invalid rows.")
    for name, description in _ENUM_FLAGS.items():
        command.define_flag(DEFINE_enum, name, "auto", get_choices(name), description)


def get_read_options(flags: FlagValues) -> ReadOptions:
    """Returns the reading `flags` as `ReadOptions`."""
    return ReadOptions(**{field.name: getattr(flags, field.name) for field in fields(ReadOptions)})
