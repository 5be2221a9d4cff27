"""The item catalog: ids and metadata."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from rbm_tf.errors import InputError


@dataclass(frozen=True, eq=False)
class Catalog:
    """Item metadata, indexed like `ids`. An item need not have an event."""

    ids: np.ndarray  # [items] distinct str objects
    titles: np.ndarray  # [items] str objects, "" if unknown
    genres: np.ndarray  # [items] str objects joined by "|", "" if none
    # The other columns of --items, by name. Text is [items] str objects, "" if missing. Numbers
    # are [items] float32 and vectors are [items, dim] float32, NaN if missing.
    features: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_ids(cls, ids: np.ndarray) -> Self:
        """Returns a catalog of `ids` with no metadata."""
        return cls(ids, np.full(len(ids), "", object), np.full(len(ids), "", object))

    def __len__(self) -> int:
        return len(self.ids)

    def get_indices(self, ids: np.ndarray) -> np.ndarray:
        """Returns the item indices of `ids`, with -1 for an unknown id."""
        return lookup_indices(ids, self.ids)

    def get_columns(self) -> list[np.ndarray]:
        """Returns the metadata columns: titles, genres, then the features sorted by name."""
        return [self.titles, self.genres, *(self.features[name] for name in sorted(self.features))]

    def reindex(self, ids: np.ndarray) -> Self:
        """Returns the catalog of `ids`, with missing values for the unknown ones."""
        indices = self.get_indices(ids)
        catalog = self.select(indices)
        for column in catalog.get_columns():
            column[indices < 0] = "" if column.dtype == object else np.nan
        return type(self)(ids, catalog.titles, catalog.genres, catalog.features)

    def select(self, items: np.ndarray) -> Self:
        """Returns a copy that holds only `items`, a mask or indices."""
        features = {name: column[items] for name, column in self.features.items()}
        return type(self)(self.ids[items], self.titles[items], self.genres[items], features)


def lookup_indices(ids: np.ndarray, vocabulary: np.ndarray) -> np.ndarray:
    """Returns the indices of `ids` in `vocabulary`, with -1 for an unknown id."""
    index_by_id = {id_: index for index, id_ in enumerate(vocabulary.tolist())}
    return np.fromiter((index_by_id.get(id_, -1) for id_ in ids.tolist()), np.int32, len(ids))


def has_value(column: np.ndarray) -> np.ndarray:
    """Returns the mask `[items]` of the entries of `column` that are not missing."""
    if column.dtype == object:
        return column != ""
    return ~np.isnan(column.reshape(len(column), -1)).all(axis=1)


def merge_catalogs(old: Catalog, new: Catalog) -> Catalog:
    """Returns `new` with its missing values filled from `old`, which has the same ids."""
    features = old.features | {
        name: _merge_columns(name, old.features[name], column) if name in old.features else column
        for name, column in new.features.items()
    }
    titles = _merge_columns("titles", old.titles, new.titles)
    return Catalog(new.ids, titles, _merge_columns("genres", old.genres, new.genres), features)


def are_catalogs_equal(left: Catalog, right: Catalog) -> bool:
    """Returns whether `left` and `right` have the same ids and metadata."""
    if left.features.keys() != right.features.keys() or not np.array_equal(left.ids, right.ids):
        return False
    return all(
        a.dtype == b.dtype and np.array_equal(a, b, equal_nan=a.dtype != object)
        for a, b in zip(left.get_columns(), right.get_columns(), strict=True)
    )


def _merge_columns(name: str, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    is_updated = has_value(new)
    old_type, new_type = _describe_type(old), _describe_type(new)
    if old_type != new_type:
        if 2 * (is_updated & has_value(old)).sum() > has_value(old).sum():
            return new  # the column's type has changed for the whole catalog
        if (old_type, new_type) != ("text", "numbers"):
            raise InputError(
                f'--items: "{name}" holds {new_type}, and in the model it holds {old_type}. '
                "Fix the column, or provide it for every item."
            )
        # A small update of a text column may consist of digits only.
        new = np.array([f"{number:.7g}" for number in new], object)
    merged = old.copy()
    merged[is_updated] = new[is_updated]
    return merged


def _describe_type(column: np.ndarray) -> str:
    if column.ndim == 2:
        return f"vectors of {column.shape[1]}"
    return "text" if column.dtype == object else "numbers"
