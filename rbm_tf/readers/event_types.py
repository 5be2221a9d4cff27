"""Maps event types, such as view, purchase and dislike, to feedback weights."""

from typing import NamedTuple

import numpy as np

from rbm_tf.errors import InputError
from rbm_tf.readers.columns import ITEM_NOUNS, split_words
from rbm_tf.readers.context import ReadContext
from rbm_tf.readers.query import quote_argument

_VIEW_WEIGHT, _CART_WEIGHT, PURCHASE_WEIGHT, _RETURN_WEIGHT = 1.0, 3.0, 5.0, -10.0
# The first entry that matches a word of the name applies, so "remove_from_cart" is not "cart".
# A return outweighs the view, the cart and the purchase that led to it.
_DEFAULT_WEIGHTS = (
    (_RETURN_WEIGHT, "return refund chargeback"),
    (-5.0, "dislike downvote thumbsdown down hate hide block notinterested cancel cancelled"),
    (-3.0, "remove removefromcart unlike unfavorite unfavourite unfollow unsave unsubscribe"),
    (-1.0, "skip skipped dismiss"),
    (0.0, "impression"),
    (_VIEW_WEIGHT, "view pv pageview detail"),
    (_CART_WEIGHT, "cart addtocart basket bag checkout wishlist save bookmark share comment"),
    (_CART_WEIGHT, "follow like fav favorite favourite love star starred upvote up thumbsup"),
    (_CART_WEIGHT, "collect download"),
    (PURCHASE_WEIGHT, "purchase buy bought order transaction sale subscribe paid complete"),
    (PURCHASE_WEIGHT, "delivered shipped"),
    (_VIEW_WEIGHT, "click select open visit read play watch listen stream search"),
)
_MATCHES = {
    word + suffix: (priority, weight)
    for priority, (weight, words) in reversed([*enumerate(_DEFAULT_WEIGHTS)])
    for word in words.split()
    for suffix in ("", "s", "d", "ed")
}
# Words that leave the meaning of the others unchanged.
_NEUTRAL_WORDS = {*ITEM_NOUNS.split(), "items", "products", "post", "content", "event", "user"}
_NEUTRAL_WORDS |= {"add", "added", "to", "from", "begin", "start", "started", "placed", "now"}
_NEUTRAL_WORDS |= {"thumb", "thumbs", "vote", "swipe", "online", "store", "success", "ecommerce"}
_NEGATIONS = {"not", "no", "non", "un", "undo", "failed", "delete", "deleted"}
_MAX_RETURN_FRACTION = 0.5  # of the purchases; above it, the items are probably on loan
_MAX_LISTED_TYPES = 12  # in an error message


class EventMatch(NamedTuple):
    """`is_partial` if the name's other words could change the meaning that gives `weight`."""

    weight: float
    is_partial: bool


def match_event_name(name: str) -> EventMatch | None:
    """Returns the default weight of the event type `name`, if one of its words has one."""
    words = split_words(name)
    if match := _MATCHES.get("".join(words)):
        return EventMatch(match[1], is_partial=False)
    matches = sorted(_MATCHES[word] for word in words if word in _MATCHES)
    if not matches or _NEGATIONS & {*words}:
        return None
    weight, has_unknown_word = matches[0][1], bool({*words} - _MATCHES.keys() - _NEUTRAL_WORDS)
    is_contradictory = weight < 0 and ("to" in words or any(w == _VIEW_WEIGHT for _, w in matches))
    is_view = weight in (0, _VIEW_WEIGHT)  # any kind of view or impression is still one
    return EventMatch(weight, not is_view and (has_unknown_word or is_contradictory))


def assign_weights(
    label: str, names: np.ndarray, counts: np.ndarray, has_quantity: bool, context: ReadContext
) -> np.ndarray:
    """Returns the weights of the types `names`, which have `counts` rows in the table `label`.

    It stores them in the schema of `context`. In a log of only sales and returns that
    `has_quantity`, the weights are signs, so that the quantities can cancel.
    """
    schema, overrides = context.schema, context.options.weights
    for name, weight in overrides.items() if context.purpose == "append" else ():
        if schema.event_weights.get(name, weight) != weight:
            raise InputError(
                f'--events: "{name}" has the weight {schema.event_weights[name]:g} in the model\'s '
                "rows. Drop it from the flag, or train on the whole log without --append."
            )
    known = schema.event_weights | overrides
    matches = {name: match_event_name(name) for name in names if name.lower() not in known}
    defaults = {name: m.weight for name, m in matches.items() if m and not m.is_partial}
    if len(names) == 1 and not known and not defaults:
        defaults = {names[0]: _VIEW_WEIGHT}
    signs = {name: np.sign(w) for name, w in defaults.items() if _is_sale_or_reversal(name, w)}
    if schema.has_signed_events is None:
        schema.has_signed_events = has_quantity and not known and len(signs) == len(names)
    new_weights = signs if schema.has_signed_events else defaults
    if unknown := [name for name in matches if name not in new_weights]:
        entries = [f"{name}=WEIGHT" for name in unknown[:_MAX_LISTED_TYPES]]
        scale = "a view is 1, a purchase is 5, a negative weight is negative feedback"
        scale = "a sale is 1, a return is -1" if schema.has_signed_events else scale
        raise InputError(
            f'{label}: the event type "{unknown[0]}" has no weight. Pass '
            f"{_format_events_flag(context, *entries)}, where {scale} and 0 drops the event. "
            "--columns event= ignores the types."
        )
    schema.event_weights = known | {name.lower(): float(w) for name, w in new_weights.items()}
    weights = np.array([schema.event_weights[name.lower()] for name in names], np.float32)

    is_return = np.array([defaults.get(name) == _RETURN_WEIGHT for name in names])
    is_purchase = weights >= np.clip(weights.max(), _VIEW_WEIGHT, _CART_WEIGHT)
    purchase_count = counts[is_purchase].sum() + len(context.previous or ())
    is_loan_log = counts[is_return].sum() > _MAX_RETURN_FRACTION * purchase_count > 10
    if is_loan_log and context.purpose != "test":
        name = names[is_return][0]
        raise InputError(
            f'{label}: the event type "{name}" follows most events, as when items are on loan. To '
            f"leave it out, pass {_format_events_flag(context, f'{name}=0')}. If it is negative "
            f"feedback, pass {_format_events_flag(context, f'{name}={_RETURN_WEIGHT:g}')}."
        )
    return weights


def describe_weights(names: np.ndarray, counts: np.ndarray, weights: np.ndarray) -> str:
    """Returns a note on the event types `names`, with their `counts` and `weights`."""
    entries = []
    for index in np.argsort(-counts, kind="stable"):
        effect = f"weight {weights[index]:g}" + ", negative feedback" * bool(weights[index] < 0)
        effect = effect if weights[index] else "dropped"
        entries.append(f"{names[index]} {counts[index]:,} ({effect})")
    return f"Event types: {'; '.join(entries)}. --events changes the weights."


def _is_sale_or_reversal(name: str, weight: float) -> bool:
    return weight in (PURCHASE_WEIGHT, _RETURN_WEIGHT) or "cancel" in name.lower()


def _format_events_flag(context: ReadContext, *entries: str) -> str:
    overrides = [f"{name}={weight:g}" for name, weight in context.options.weights.items()]
    return f"--events {quote_argument(','.join([*overrides, *entries]))}"
