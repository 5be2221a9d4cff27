"""The filters and reranking options of every query that returns a list of items."""

import os
import reprlib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Self, TypedDict

import numpy as np

from rbm_tf.client.padding import Id, Tensors, pad_lists, to_id, to_list
from rbm_tf.data.catalog import Catalog
from rbm_tf.errors import InputError
from rbm_tf.limits import SEEN_MODES

Ids = Iterable[Id]
File = str | os.PathLike[str]

DOTTED_I = "i\N{COMBINING DOT ABOVE}"  # the case folding of the Turkish capital of "i"
_DOTLESS_I = "\N{LATIN SMALL LETTER DOTLESS I}"


class QueryKeywords(TypedDict, total=False):
    """The arguments of `QueryOptions.from_kwargs`."""

    seen: str
    diversity: float
    allow: Ids | None
    deny: Ids | None
    genres: Iterable[str] | None
    allow_file: File | None
    deny_file: File | None


@dataclass(frozen=True)
class QueryOptions:
    """Validated options. `allow` is None if every item is allowed, and `genres` are case-folded."""

    seen: str
    diversity: float
    allow: list[str] | None
    deny: list[str]
    genres: list[str]

    @classmethod
    def from_kwargs(
        cls,
        *,
        seen: str = "exclude",
        diversity: float = 0.0,
        allow: Ids | None = None,
        deny: Ids | None = None,
        genres: Iterable[str] | None = None,
        allow_file: File | None = None,
        deny_file: File | None = None,
    ) -> Self:
        """Validates `seen`, `diversity`, `allow`, `deny` and `genres`.

        The ids in `allow_file` and `deny_file` are appended to `allow` and `deny`.
        """
        if not isinstance(seen, str) or seen.lower() not in SEEN_MODES:
            raise InputError(f"seen is {reprlib.repr(seen)}. Use one of {', '.join(SEEN_MODES)}.")
        if not isinstance(diversity, Real) or not 0 <= diversity <= 1:
            raise InputError(f"diversity is {reprlib.repr(diversity)}. Pass a number from 0 to 1.")
        return cls(
            seen.lower(),
            float(diversity),
            _collect_ids("allow", allow, allow_file),
            _collect_ids("deny", deny, deny_file) or [],
            [fold_genre(genre) for genre in _collect_ids("genres", genres) or []],
        )

    @property
    def has_filters(self) -> bool:
        """Whether `allow`, `deny` or `genres` is set."""
        return self.allow is not None or bool(self.deny or self.genres)

    @property
    def has_ranking_options(self) -> bool:
        """Whether `seen` or `diversity` differs from its default."""
        return self.seen != "exclude" or self.diversity > 0

    def to_filter_tensors(self) -> Tensors:
        """Returns one row of the inputs `allow`, `deny` and `genres`."""
        allow = [] if self.allow is None else self.allow or [""]  # a length of 0 would allow all
        return (
            pad_lists("allow", [allow])
            | pad_lists("deny", [self.deny])
            | pad_lists("genres", [self.genres])
        )

    def to_tensors(self, include_seen: bool = True) -> Tensors:
        """Returns one row of the filters and `diversity`, and of `seen` if `include_seen`."""
        tensors = self.to_filter_tensors() | {"diversity": np.array([self.diversity], np.float32)}
        if include_seen:
            tensors["seen"] = np.array([self.seen], object)
        return tensors

    def build_item_mask(self, items: Catalog) -> np.ndarray:
        """Returns the mask of the `items` that pass the filters, `[items]`."""
        allow = None if self.allow is None else set(self.allow)
        deny, genres = set(self.deny), set(self.genres)
        matching_tags = {
            tags for tags in set(items.genres) if not genres or genres & parse_genres(tags)
        }
        is_allowed = (
            (allow is None or item in allow) and item not in deny and tags in matching_tags
            for item, tags in zip(items.ids, items.genres, strict=True)
        )
        return np.fromiter(is_allowed, bool, len(items))


def fold_genre(genre: str) -> str:
    """Returns the canonical form of `genre` across letter cases and Unicode forms."""
    return unicodedata.normalize("NFC", fold_characters(genre).replace(DOTTED_I, "i"))


def fold_characters(text: str) -> str:
    """Returns `text` decomposed and case-folded. The graph applies this per character.

    The dotless i becomes "i", because both have the capital "I".
    """
    lowercase = unicodedata.normalize("NFKD", text).casefold()
    return unicodedata.normalize("NFKD", lowercase).replace(_DOTLESS_I, "i")


def parse_genres(text: str) -> set[str]:
    """Returns the case-folded genres in the "|"-separated `text`."""
    return {fold_genre(genre) for genre in text.split("|") if genre}


def _collect_ids(name: str, values: Ids | None, file: File | None = None) -> list[str] | None:
    ids = None if values is None else [to_id(value) for value in to_list(name, values)]
    if file is None:
        return ids
    from rbm_tf.data.sources import read_ids  # imports DuckDB and Arrow
    from rbm_tf.paths import to_local_path

    return (ids or []) + read_ids(to_local_path(file, f"--{name}_file"), "item")
