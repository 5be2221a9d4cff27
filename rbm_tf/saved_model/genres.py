"""The genre filter in the graph, with the case folding of `client.options.fold_genre`."""

import sys
import unicodedata
from functools import cache

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from rbm_tf.client.options import DOTTED_I, fold_characters, fold_genre
from rbm_tf.ops.sparse import expand_row_indices
from rbm_tf.saved_model.request_parsing import Vocabulary

_SEPARATOR = "|"
_UNMATCHED = "A"  # occurs in no folded name
_BLOCK_SIZE = 1_024  # code points
_MAX_CHARACTER_BYTES = 6  # that fold to one character: a styled "i" and a combining dot
_DECODED_BYTES = 64  # of memory per decoded byte


class GenreFilter(tf.Module):
    """Stores the items' `genres` as sparse (item, genre) pairs, to scale to thousands of tags."""

    def __init__(self, genres: np.ndarray) -> None:
        super().__init__()
        tags = {text: list(filter(None, text.split(_SEPARATOR))) for text in dict.fromkeys(genres)}
        # The table may not be empty, so it starts with a name that no item has.
        names = {_SEPARATOR: _SEPARATOR} | {
            tag: fold_genre(tag) for row in tags.values() for tag in row
        }
        indices = {name: index for index, name in enumerate(dict.fromkeys(names.values()))}
        # The graph cannot reorder combining marks, so every common order is a key.
        keys = {
            "".join(map(fold_characters, spelling)).replace(DOTTED_I, "i"): indices[name]
            for tag, name in names.items()
            for spelling in (tag, name, unicodedata.normalize("NFD", name))
        }
        self.vocabulary = Vocabulary([key.encode() for key in keys], list(keys.values()))
        self.character_table = _build_character_table({*"".join(keys), *DOTTED_I})
        self.max_name_bytes = _MAX_CHARACTER_BYTES * max(map(len, keys))
        pairs = [
            (item, indices[names[tag]]) for item, text in enumerate(genres) for tag in tags[text]
        ]
        item, genre = np.array(pairs, np.int32).reshape(-1, 2).T
        self.item, self.genre = tf.Variable(item, False), tf.Variable(genre, False)
        self.item_count = len(genres)
        self.entry_count = len(pairs) + self.vocabulary.size

    def build_mask(self, genres: Tensor, length: Tensor) -> Tensor:
        """Returns which items have any of the `genres` within `length`, `[rows, items]`."""
        is_requested = self.vocabulary.encode_multi_hot(self._fold_names(genres), length)
        pair_matches = tf.gather(tf.cast(tf.transpose(is_requested), tf.int32), self.genre)
        match_counts = tf.math.unsorted_segment_sum(pair_matches, self.item, self.item_count)
        return tf.transpose(match_counts) > 0

    def estimate_row_bytes(self, genres: Tensor) -> Tensor:
        """Returns an upper bound on the memory needed to case-fold one row of `genres`."""
        return tf.cast(tf.shape(genres)[1], tf.float32) * (self.max_name_bytes * _DECODED_BYTES)

    def _fold_names(self, genres: Tensor) -> Tensor:
        """Case-folds by table lookup, as TensorFlow has no Unicode normalization."""
        # A truncated name is still too long to match.
        names = tf.strings.substr(tf.reshape(genres, [-1]), 0, self.max_name_bytes + 1)
        offsets, code_points = tf.raw_ops.UnicodeDecode(
            input=names, input_encoding="UTF-8", Tsplits=tf.int32
        )
        names = tf.strings.unsorted_segment_join(
            self.character_table.lookup(code_points),
            expand_row_indices(offsets[1:] - offsets[:-1]),
            tf.size(names),
        )
        return tf.reshape(tf.strings.regex_replace(names, DOTTED_I, "i"), tf.shape(genres))


def _build_character_table(alphabet: set[str]) -> tf.lookup.StaticHashTable:
    """Maps the code points that fold to characters of `alphabet` to those characters."""
    foldings = {ord(character): character for character in sorted(alphabet)} | {
        code_point: folding
        for code_point, folding in _compute_foldings().items()
        if alphabet.issuperset(folding)
    }
    initializer = tf.lookup.KeyValueTensorInitializer(
        list(foldings), list(foldings.values()), tf.int32, tf.string
    )
    return tf.lookup.StaticHashTable(initializer, _UNMATCHED)


@cache
def _compute_foldings() -> dict[int, str]:
    """Returns the result of `fold_characters` for the code points that it changes."""
    code_points = np.arange(sys.maxunicode + 1, dtype="<u4")
    characters = code_points.tobytes().decode("utf-32-le", "surrogatepass")
    blocks = (
        characters[start : start + _BLOCK_SIZE] for start in range(0, len(characters), _BLOCK_SIZE)
    )
    return {
        ord(character): folding
        for block in blocks
        if fold_characters(block) != block
        for character in block
        if (folding := fold_characters(character)) != character
    }
