"""Encodes each column of the catalog as one sparse block of features."""

from collections.abc import Iterator
from itertools import combinations, islice
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array, hstack
from sklearn.feature_extraction.text import TfidfVectorizer

from rbm_tf.data.catalog import Catalog
from rbm_tf.data.interactions import concatenate_ranges

WORD_PATTERN = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+"  # or a character of a script without spaces
TAG_PATTERN = r"[^|]+"
MAX_VOCABULARY_SIZE, MAX_TEXT_LENGTH = 50_000, 4_000
MAX_CATEGORY_LENGTH, MIN_ITEMS_PER_CATEGORY = 60, 3  # on average
KNOT_COUNTS = (1, 4, 16)
MAX_VECTOR_CELLS, MIN_VECTOR_DIM, MAX_VECTOR_DIM, PCA_SAMPLE_SIZE = 32_000_000, 16, 128, 10_000
# Only narrow, sparse blocks are crossed.
MAX_CROSSED_DIM, MAX_CROSSED_CELLS_PER_ITEM, MAX_CROSS_COUNT = 64, 6, 3
_CACHE: WeakKeyDictionary[Catalog, list[csr_array]] = WeakKeyDictionary()


def build_feature_blocks(catalog: Catalog) -> list[csr_array]:
    """Returns blocks `[items, dim]` for `catalog`, with rows of mean squared norm 1, or empty.

    A column that relates no two items, or all of them alike, has no block.
    """
    if catalog not in _CACHE:  # a fit calls this several times, and tokenizing is slow
        encoded = (csr_array(block, dtype=np.float32) for block in _encode_columns(catalog))
        blocks = [_normalize_block(block) for block in encoded if _has_variance(block)]
        max_cells = MAX_CROSSED_CELLS_PER_ITEM * len(catalog)
        narrow = [b for b in blocks if b.shape[1] <= MAX_CROSSED_DIM and b.nnz <= max_cells]
        pairs = islice(combinations(narrow, 2), MAX_CROSS_COUNT)
        crosses = (_cross_blocks(*pair) for pair in pairs)
        _CACHE[catalog] = blocks + [cross for cross in crosses if cross.nnz]
    return _CACHE[catalog]


def _encode_columns(catalog: Catalog) -> Iterator[csr_array]:
    yield _encode_tfidf(catalog.titles, WORD_PATTERN)
    yield _encode_tfidf(catalog.genres, TAG_PATTERN)
    for column in catalog.features.values():
        if column.dtype != object:
            yield _encode_splines(column) if column.ndim == 1 else _encode_vectors(column)
        elif _is_categorical(column):
            yield hstack([_encode_tfidf(column, TAG_PATTERN), _encode_tfidf(column, WORD_PATTERN)])
        else:
            yield _encode_tfidf(column, WORD_PATTERN)


def _is_categorical(texts: np.ndarray) -> bool:
    distinct = set(texts.tolist())
    is_short = sum(map(len, distinct)) <= MAX_CATEGORY_LENGTH * len(distinct)
    return is_short and len(distinct) * MIN_ITEMS_PER_CATEGORY <= len(texts)


def _encode_tfidf(texts: np.ndarray, token_pattern: str) -> csr_array:
    if np.count_nonzero(texts != "") < 2:
        return csr_array((len(texts), 0))
    vectorizer = TfidfVectorizer(
        token_pattern=token_pattern,
        min_df=2,
        max_features=MAX_VOCABULARY_SIZE,
        sublinear_tf=True,
        dtype=np.float32,
    )
    try:
        return vectorizer.fit_transform(text[:MAX_TEXT_LENGTH] for text in texts.tolist())
    except ValueError:  # no term occurs twice
        return csr_array((len(texts), 0))


def _encode_splines(values: np.ndarray) -> csr_array:
    """Returns linear B-splines over the ranks of `values`, so units and outliers do not matter."""
    rows = np.flatnonzero(~np.isnan(values))
    _, inverse, counts = np.unique(values[rows], return_inverse=True, return_counts=True)
    quantiles = (counts.cumsum() - counts / 2)[inverse] / max(len(rows), 1)
    blocks = []
    for knot_count in KNOT_COUNTS:
        fraction, knot = np.modf(quantiles * knot_count)
        cells = np.tile(rows, 2), np.concatenate([knot, knot + 1]).astype(np.int32)
        shape = len(values), knot_count + 1
        blocks.append(csr_array((np.append(1 - fraction, fraction), cells), shape))
    return hstack(blocks)


def _encode_vectors(vectors: np.ndarray) -> csr_array:
    """Centers `vectors`, and projects them on their principal axes if they are too large."""
    rows = np.flatnonzero(~np.isnan(vectors).any(axis=1))
    if not len(rows):
        return csr_array((len(vectors), 0))
    sample = vectors[rows[:: 1 + len(rows) // PCA_SAMPLE_SIZE]].astype(float)
    mean = sample.mean(axis=0).astype(np.float32)
    dim = np.clip(MAX_VECTOR_CELLS // len(vectors), MIN_VECTOR_DIM, MAX_VECTOR_DIM)
    if dim >= len(mean):
        return csr_array(np.nan_to_num(vectors - mean))
    axes = np.linalg.eigh(np.cov(sample.T, ddof=0))[1][:, -dim:].astype(np.float32)
    return csr_array(np.nan_to_num(vectors @ axes - mean @ axes))


def _cross_blocks(left: csr_array, right: csr_array) -> csr_array:
    """Returns the row-wise Kronecker product, so a 1930s comedy differs from a 1990s one."""
    cells = left.tocoo()
    sizes = np.diff(right.indptr)[cells.row]
    left_index = np.arange(left.nnz).repeat(sizes)
    right_index = concatenate_ranges(right.indptr[cells.row], sizes)
    columns = cells.col[left_index] * right.shape[1] + right.indices[right_index]
    values = cells.data[left_index] * right.data[right_index]
    shape = left.shape[0], left.shape[1] * right.shape[1]
    return csr_array((values, (cells.row[left_index], columns)), shape)


def _has_variance(block: csr_array) -> bool:
    return block.count_nonzero() > 0 and (block.max(axis=0) - block.min(axis=0)).max() > 0


def _normalize_block(block: csr_array) -> csr_array:
    squared_norm = np.square(block.data, dtype=float).sum()
    return block * np.float32(np.sqrt(np.count_nonzero(np.diff(block.indptr)) / squared_norm))
