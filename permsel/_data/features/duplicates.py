"""Find constant columns and duplicate columns by hashing their ranks.

Two ordered columns are duplicates if they sort the rows in the same or in reverse order. Two
categorical columns are duplicates if they partition the rows in the same way.
"""

import math

import numpy as np
import pandas as pd
from scipy import sparse

from permsel._data.tables.base import Table
from permsel._utils.chunking import split_into_chunks

CONSTANT_COLUMN = -1
_CONSTANT_HASH = 0
_MAX_SAMPLE_ROWS = 48  # Enough to distinguish most columns in a first pass.
_MAX_ELEMENTS_PER_CHUNK = 2**21  # 16 MiB for each float64 temporary.
# It separates the hashes of multi-category columns from those of ordered columns. An odd factor
# causes no collisions modulo 2**64.
_CATEGORICAL_HASH_FACTOR = np.uint64(3)


def find_duplicate_columns(table: Table) -> np.ndarray:
    """Return for each column its first duplicate, which may be itself, or `CONSTANT_COLUMN`."""
    columns = np.arange(table.n_columns)
    sample_rows = slice(None, None, math.ceil(table.n_rows / _MAX_SAMPLE_ROWS))
    sample_hashes = _hash_columns(table, columns, sample_rows)
    has_collision = pd.Index(sample_hashes).duplicated(keep=False)
    candidates = columns[has_collision | (sample_hashes == _CONSTANT_HASH)]

    duplicate_of = columns.copy()
    if len(candidates):
        hashes = _hash_columns(table, candidates, slice(None))
        _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        first_duplicates = candidates[first_indices][inverse]
        is_constant = hashes == _CONSTANT_HASH
        duplicate_of[candidates] = np.where(is_constant, CONSTANT_COLUMN, first_duplicates)
    return duplicate_of


def _hash_columns(table: Table, columns: np.ndarray, rows: slice) -> np.ndarray:
    """Hash `rows` of `columns` to uint64 values that are equal for duplicate columns."""
    encoding = table.encoding
    n_categories = np.zeros(table.n_columns, dtype=np.uint64)
    n_categories[encoding.categorical_columns] = [
        len(encoding.categories[j]) for j in encoding.categorical_columns
    ]
    # A column with two categories is hashed like an ordered one: relabeling only reverses it.
    is_multi_category = n_categories > 2
    # Any two columns of unique strings partition the rows in the same way, so columns with under
    # two rows per category must also have the same order.
    is_label_invariant = is_multi_category & (2 * n_categories <= table.n_rows)

    values = encoding.values[rows]
    n_rows = values.shape[0]
    row_salts = np.random.default_rng(0).integers(2**64, size=n_rows, dtype=np.uint64)
    max_columns = _MAX_ELEMENTS_PER_CHUNK / n_rows / table.elements_per_row * table.n_columns
    hashes = []
    for chunk in split_into_chunks(columns, int(max_columns) + 1):
        chunk_values = values[:, chunk].astype(np.float64)
        for i in np.flatnonzero(is_label_invariant[chunk]):
            codes, _ = pd.factorize(chunk_values[:, i])  # In order of first appearance.
            chunk_values[:, i] = np.where(codes < 0, np.nan, codes)
        hashes.append(_hash_ranks(sparse.csc_array(chunk_values), row_salts))
    factors = np.where(is_multi_category[columns], _CATEGORICAL_HASH_FACTOR, np.uint64(1))
    return np.concatenate(hashes) * factors


def _hash_ranks(matrix: sparse.csc_array, row_salts: np.ndarray) -> np.ndarray:
    """Hash each column as ±Σ salt × centered dense rank, plus a term for its missing rows.

    The arithmetic is modulo 2**64. Reversing the order of a column only changes the sign of the
    sum, which is discarded. A constant or entirely missing column hashes to 0.
    """
    columns, values, salts = _list_salted_elements(matrix, row_salts)
    order = np.lexsort((values, columns))
    columns = columns[order]
    values = values[order]
    salts = salts[order]

    column_starts = np.flatnonzero(np.diff(columns, prepend=-1))
    is_present = ~np.isnan(values)
    ranks = np.cumsum(np.r_[False, values[1:] != values[:-1]] & is_present)
    min_ranks = ranks[column_starts]
    max_ranks = np.maximum.reduceat(ranks, column_starts)
    centered_ranks = (2 * ranks - (min_ranks + max_ranks)[columns]) * is_present
    rank_sums = np.add.reduceat(salts * centered_ranks.astype(np.uint64), column_starts)

    # This polynomial is 0 if no row or every row is missing.
    missing_sums = np.add.reduceat(salts * ~is_present, column_starts)
    total_salt = row_salts.sum(keepdims=True)
    missing_terms = missing_sums * (missing_sums - total_salt) * (2 * missing_sums + 1)
    return np.minimum(rank_sums, -rank_sums) + missing_terms


def _list_salted_elements(
    matrix: sparse.csc_array, row_salts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the column, value and salt of each element, and remove explicit zeros from `matrix`.

    All zeros of a column form one element with the sum of their salts, so the cost is proportional
    to the number of nonzero elements.
    """
    matrix.eliminate_zeros()
    nonzero_counts = np.diff(matrix.indptr)
    nonzero_salts = row_salts[matrix.indices]
    cumulative_salts = np.r_[np.uint64(0), np.cumsum(nonzero_salts)]
    zero_salts = row_salts.sum(keepdims=True) - np.diff(cumulative_salts[matrix.indptr])
    columns_with_zeros = np.flatnonzero(nonzero_counts < len(row_salts))

    columns = np.r_[np.repeat(np.arange(len(nonzero_counts)), nonzero_counts), columns_with_zeros]
    values = np.r_[matrix.data, np.zeros(len(columns_with_zeros))]
    salts = np.r_[nonzero_salts, zero_salts[columns_with_zeros]]
    return columns, values, salts
