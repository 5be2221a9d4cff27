"""The flags that describe a single query, shared by `recommend` and `query`."""

import json
import re
import reprlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, cast

from absl.flags import DEFINE_enum, DEFINE_float, DEFINE_integer, DEFINE_string, FlagValues

from rbm_tf.cli.command import Command
from rbm_tf.client.options import QueryKeywords, QueryOptions
from rbm_tf.client.padding import Event, History, to_events, to_ids, to_k_tensor
from rbm_tf.client.queries import Match, QueryInterface
from rbm_tf.errors import InputError
from rbm_tf.limits import SEEN_MODES

type ResultRow = dict[str, object]

_STRING_FLAGS = {
    "history": "Items, oldest first, as ITEM, ITEM:VALUE or ITEM:VALUE:TIME, for example"
    " 1:5,17,260::2024-03-01T09:30. A value is a rating or a count, and a time is a date or seconds"
    " since 1970. If an id contains a comma or a colon, pass this or any other list as JSON:"
    ' [["a,b", 5], "c:d"].',
    "user": "Recommend for this user of the training data.",
    "allow": "Recommend only among these items: 1,2,3.",
    "deny": "Never recommend these items.",
    "allow_file": "Adds the items of this file, one per line, to --allow.",
    "deny_file": "Adds the items of this file, one per line, to --deny.",
    "genres": "Recommend only items that have one of these genres: Comedy,Drama.",
    "similar_to": "List the items most similar to this one.",
    "explain": "List the history items that contribute most to this item's score.",
    "rate": "Predict the ratings of these items.",
}
_SEEN_HELP = "Whether to exclude history items (the default), include them, or list only them."
_DIVERSITY_HELP = "From 0 (the default) to 1. Higher values list less similar items."
_EPOCH_SECONDS = re.compile(r"-?\d+(\.\d*)?")
_LIST_FLAGS = ("allow", "deny", "genres")
_OPTION_FLAGS = (*_LIST_FLAGS, "allow_file", "deny_file", "seen", "diversity")
_SINGLE_QUERY_FLAGS = ("history", "user", "similar_to", "explain", "rate")
_CONFLICTING_FLAGS = {
    "similar_to": ("explain", "rate"),
    "explain": ("rate", *_OPTION_FLAGS),
    "rate": _OPTION_FLAGS,
    "user": ("history",),
    "all_users": ("users", "histories", *_SINGLE_QUERY_FLAGS),
    "users": ("histories", *_SINGLE_QUERY_FLAGS),
    "histories": _SINGLE_QUERY_FLAGS,
}


def define_query_flags(command: Command) -> None:
    """Adds the query flags to `command`."""
    for name, description in _STRING_FLAGS.items():
        command.define_flag(DEFINE_string, name, None, description)
    command.define_flag(DEFINE_integer, "k", 10, "The number of items to list.")
    command.define_flag(DEFINE_enum, "seen", None, SEEN_MODES, _SEEN_HELP)
    command.define_flag(DEFINE_float, "diversity", None, _DIVERSITY_HELP)


def validate_query_flags(flags: FlagValues) -> None:
    """Raises `InputError` for conflicting or out-of-range `flags`. It needs no model."""
    for name, conflicts in _CONFLICTING_FLAGS.items():
        if _is_set(flags, name) and (conflict := _find_set_flag(flags, *conflicts)):
            raise InputError(f"--{name} and --{conflict} are mutually exclusive. Drop one of them.")
    if _is_set(flags, "explain") and not _find_set_flag(flags, "history", "user"):
        raise InputError("--explain needs a history. Add --history.")
    to_k_tensor(flags.k)
    QueryOptions.from_kwargs(diversity=flags.diversity or 0.0)


def get_query_keywords(flags: FlagValues) -> QueryKeywords:
    """Returns the filter and diversity `flags` as keyword arguments of `QueryInterface`."""
    keywords = {name: getattr(flags, name) for name in _OPTION_FLAGS if _is_set(flags, name)}
    id_lists = {name: parse_ids(name, keywords[name]) for name in _LIST_FLAGS if name in keywords}
    return cast(QueryKeywords, keywords | id_lists)


def get_result_title(flags: FlagValues) -> str:
    """Returns the table title for the results of the query in `flags`."""
    if _is_set(flags, "similar_to"):
        return f"Similar to item {flags.similar_to}"
    if _is_set(flags, "explain"):
        return f"Reasons for item {flags.explain}"
    return "Predicted ratings" if _is_set(flags, "rate") else "Recommendations"


def run_query(
    model: QueryInterface, flags: FlagValues, history: History | None = None
) -> list[ResultRow]:
    """Runs the query in `flags` on `model`. `history` overrides `--history` and `--user`."""
    validate_query_flags(flags)
    keywords = get_query_keywords(flags)
    if history is None and _is_set(flags, "user"):
        if name := _find_set_flag(flags, "explain", "rate", "similar_to"):
            raise InputError(f"--{name} needs the history's items. Pass --history, not --user.")
        return _to_rows(model.recommend_for_user(flags.user, flags.k, **keywords))
    if history is None:
        history = parse_history(flags.history or "")
    if _is_set(flags, "similar_to"):
        return _to_rows(model.similar_items(flags.similar_to, flags.k, history=history, **keywords))
    if _is_set(flags, "explain"):
        return _to_rows(model.explain(history, flags.explain, flags.k))
    if _is_set(flags, "rate"):
        return [
            {"item": prediction.item, "predicted_rating": prediction.predicted_rating}
            | {f"p({level:g})": value for level, value in prediction.probabilities.items()}
            for prediction in model.predict_ratings(history, parse_ids("rate", flags.rate))
        ]
    return _to_rows(model.recommend(history, flags.k, **keywords))


def parse_history(text: str) -> list[Event]:
    """Parses `text` such as `1:5,17,260::2024-03-01`, or a JSON list."""
    entries = _parse_list("history", text)
    return to_events(entries if _is_json(text) else map(_parse_event, entries))


def parse_ids(flag_name: str, text: str) -> list[str]:
    """Parses `text`, the comma-separated or JSON list of ids in the flag `flag_name`."""
    return to_ids(flag_name, _parse_list(flag_name, text))


def _parse_list(flag_name: str, text: str) -> list[Any]:
    if not _is_json(text):
        return [entry for entry in map(str.strip, text.split(",")) if entry]
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f'--{flag_name} is not valid JSON ({error}). Write ["a", "b"].') from None


def _parse_event(text: str) -> tuple[str, float | None, float | str | None]:
    item, *fields = (field.strip() for field in text.split(":", 2))
    value, time = [*fields, "", ""][:2]
    try:
        if not item or (fields and not fields[-1]):
            raise ValueError
        timestamp = float(time) if _EPOCH_SECONDS.fullmatch(time) else time or None
        return item, float(value) if value else None, timestamp
    except ValueError:
        raise InputError(
            f"--history: {reprlib.repr(text)} is not ITEM, ITEM:RATING or ITEM:RATING:TIME."
            ' If an id contains a colon, pass JSON: [["a:b", 5]].'
        ) from None


def _is_json(text: str) -> bool:
    return text.lstrip().startswith("[")


def _is_set(flags: FlagValues, name: str) -> bool:
    return getattr(flags, name, None) not in (None, False)


def _find_set_flag(flags: FlagValues, *names: str) -> str | None:
    return next((name for name in names if _is_set(flags, name)), None)


def _to_rows(results: Sequence[Match]) -> list[ResultRow]:
    rows = [{"rank": rank, **asdict(result)} for rank, result in enumerate(results, 1)]
    if not any(row.get("predicted_rating") for row in rows):  # the model predicts no ratings
        for row in rows:
            row.pop("predicted_rating", None)
    return rows
