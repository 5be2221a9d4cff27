"""Encodes ids as indices, and detects null tokens and malformed ids."""

import shlex
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rbm_tf.errors import InputError
from rbm_tf.readers.cells import NULLS
from rbm_tf.readers.context import ReadContext

_MIN_NULL_COUNT = 10
NULL_TOKEN = "|".join(NULLS)
_PLACEHOLDER = r"[-0.]+|-1(\.0+)?|-?9{3,}|(guest|anon|walk.?in|cash|default|unknown|not.?logged)\D*"


def encode_ids(arrays: Sequence[pa.DictionaryArray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ids in `arrays`, sorted to be independent of row order, and each row's index."""
    chunks = pa.chunked_array(arrays).unify_dictionaries().chunks
    ids = chunks[0].dictionary
    rank = pc.rank(ids).to_numpy().astype(np.int32) - 1
    indices = np.concatenate([rank[chunk.indices.to_numpy()] for chunk in chunks])
    return ids.sort().to_numpy(zero_copy_only=False), indices


def infer_null_tokens(
    names: dict[str, np.ndarray], columns: dict[str, np.ndarray], context: ReadContext
) -> bool:
    """Adds the roles in which a token such as NULL dominates the ids to the schema of `context`.

    The ids of a role are `names[role][columns[role]]`. Returns whether a role was added.
    """
    roles = []
    for role in ("user", "item"):
        if _find_dominant_id(NULL_TOKEN, role, names[role], columns[role], context):
            roles.append(role)
    context.schema.null_token_roles += roles
    return bool(roles)


def check_guest_placeholder(
    label: str, ids: np.ndarray, user: np.ndarray, context: ReadContext
) -> None:
    """Raises if an id such as 0 dominates `ids[user]` in the table `label`, given `context`."""
    is_settled = context.options.guest_id is not None
    if not is_settled and (guest_id := _find_dominant_id(_PLACEHOLDER, "user", ids, user, context)):
        raise InputError(
            f'{label}: the user "{guest_id}" has far more rows than any other. If that id means a '
            f'guest, pass --guest_id={shlex.quote(guest_id)}. If it is a user, pass --guest_id "".'
        )


def _find_dominant_id(
    pattern: str, role: str, ids: np.ndarray, indices: np.ndarray, context: ReadContext
) -> str | None:
    """Returns an id that matches `pattern`, and has twice the rows of any that does not."""
    if not match_ids(ids, pattern).any():
        return None
    counts: np.ndarray = np.bincount(indices, minlength=len(ids))
    if previous := context.previous:  # an increment is judged with the rows before it
        old_ids = previous.user_ids if role == "user" else previous.items.ids
        old_counts = previous.lengths if role == "user" else previous.counts
        ids, inverse = np.unique(np.append(ids, old_ids), return_inverse=True)
        counts = np.bincount(inverse, np.append(counts, old_counts))
    is_match = match_ids(ids, pattern)
    min_count = max(_MIN_NULL_COUNT, 2 * counts[~is_match].max(initial=0))
    return ids[np.argmax(counts * is_match)] if counts[is_match].max() >= min_count else None


def match_ids(ids: np.ndarray, pattern: str) -> np.ndarray:
    """Returns the mask of the `ids` that match `pattern` in full, in any letter case."""
    strings = pa.array(ids, pa.string())
    return np.asarray(pc.match_substring_regex(strings, f"^({pattern})$", ignore_case=True))


def check_ids(role: str, names: np.ndarray) -> list[str]:
    """Returns warnings about `names` of `role` that look malformed, as ids are never normalized."""
    ids = pa.array(names, pa.string())
    floats = ids.filter(pc.match_substring_regex(ids, r"^\d+\.0+$|^\d\.\d+[eE]\+\d+$"))
    problems = [f'look like floats, as "{example}" does' for example in floats[:1]]
    folded = pc.utf8_ltrim(pc.utf8_trim(pc.utf8_lower(pc.utf8_normalize(ids, "NFKC")), "."), "0")
    counts = pc.value_counts(folded)
    for key in counts.field("values").filter(pc.greater(counts.field("counts"), 1))[:1]:
        first_id, second_id = ids.filter(pc.equal(folded, key))[:2]
        problems.append(f'nearly match, as "{first_id}" and "{second_id}" do')
    return [f"Warning: some {role} ids {problem}. They are not modified." for problem in problems]
