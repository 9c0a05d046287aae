"""Hash rows by their values.

The hash of a row is the sum, modulo 2**64, of the hashes of its elements. Columns can therefore be
added one chunk at a time, and subtracted again. Changing it changes seeded results: which rows are
sampled, and the order of rows with equal `time`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from permsel._data.tables.base import Table
from permsel._utils.chunking import split_into_chunks
from permsel._utils.jit import jit_kernel

_MAX_ELEMENTS_PER_CHUNK = 2**20
_COLUMN_SALT_OFFSET = 2**40
_NAN_BITS = np.uint64(0x7FF8000000000000)
_MANTISSA_BITS = 53  # float64 represents integers of this width exactly


class RowHashes(NamedTuple):
    """Row hashes, and the columns that they cover."""

    hashes: np.ndarray  # (n_rows,) uint64
    column_chunks: list[np.ndarray]  # indices of the hashed columns, one array per chunk
    has_ties: bool  # whether at least `min_tied_rows` rows still share a hash after all columns


def hash_elements(values: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
    """Hash each element of float64 `values`, of shape (n_columns, n_rows), with its column."""
    salts = pd.util.hash_array(column_indices.astype(np.int64) + _COLUMN_SALT_OFFSET)
    return _mix_bits(np.require(values, np.float64, ["C", "W"]), salts)


def hash_values(table: Table) -> np.ndarray:
    """Hash each row, independently of the container, the dtypes and the other rows."""
    hashes = np.zeros(table.n_rows, np.uint64)
    if table.is_sparse:
        values, rows, starts = table.get_stored_elements(np.arange(table.n_columns))
        columns = np.arange(table.n_columns).repeat(np.diff(starts))
        np.add.at(hashes, rows, hash_elements(values[:, None], columns)[:, 0])
        return hashes

    encoding = table.encoding
    chunk_size = _MAX_ELEMENTS_PER_CHUNK // table.n_rows + 1
    for columns in split_into_chunks(np.arange(table.n_columns), chunk_size):
        values = table.get_encoded_columns(columns)
        for i, j in enumerate(columns.tolist()):
            if j in encoding.nested_columns:  # each engine has its own types for these
                values[i] = np.nan
            elif j in encoding.categories:
                codes = np.nan_to_num(values[i], nan=-1).astype(np.intp)
                values[i] = np.append(_convert_to_floats(encoding.categories[j]), np.nan)[codes]
        hashes += hash_elements(values, columns).sum(axis=0)
    return hashes


def convert_to_uniform(integers: np.ndarray, seed: int) -> np.ndarray:
    """Map 64-bit `integers`, such as hashes, to seeded pseudo-random numbers in [0, 1)."""
    salt = pd.util.hash_array(np.array([seed + 1], np.uint64))
    return (
        _truncate_to_mantissa(pd.util.hash_array(integers.view(np.uint64) + salt))
        / 2**_MANTISSA_BITS
    )


def hash_non_feature_columns(values: np.ndarray) -> np.ndarray:
    """Compute the additive row hashes of columns outside X, of shape (n_columns, n_rows).

    Negative column indices keep their salts distinct from those of the columns of X.
    """
    column_indices = -1 - np.arange(len(values))
    return hash_elements(np.asarray(values, dtype=np.float64), column_indices).sum(axis=0)


def hash_rows_until_distinct(
    table: Table,
    initial_hashes: np.ndarray,
    min_tied_rows: float = 2,
    is_excluded: Callable[[np.ndarray], bool] | None = None,
) -> RowHashes:
    """Add columns to `initial_hashes` until fewer than `min_tied_rows` rows share a hash.

    Most tables have no ties left after a few columns, so the first chunk has 2 columns and the
    chunk size then doubles. Columns for whose encoded values `is_excluded` is true are skipped.
    """
    hashes = initial_hashes.copy()
    tied_rows = np.arange(table.n_rows)
    max_chunk_size = _MAX_ELEMENTS_PER_CHUNK // table.n_rows + 1
    column_chunks: list[np.ndarray] = []
    start = 0
    while True:
        tied_rows = tied_rows[find_ties(hashes[tied_rows])]
        has_ties = len(tied_rows) >= min_tied_rows
        if not has_ties or start == table.n_columns:
            return RowHashes(hashes, column_chunks, has_ties)

        stop = min(start + min(start + 2, max_chunk_size), table.n_columns)
        column_indices = np.arange(start, stop)
        values = table.get_encoded_columns(column_indices)
        if is_excluded is not None:
            is_included = np.array([not is_excluded(column) for column in values])
            column_indices = column_indices[is_included]
            values = values[is_included]
        hashes += hash_elements(values, column_indices).sum(axis=0)
        column_chunks.append(column_indices)
        start = stop


def find_ties(hashes: np.ndarray) -> np.ndarray:
    """Return the mask of the `hashes` that occur more than once."""
    return pd.Series(hashes, copy=False).duplicated(keep=False).to_numpy()


def _convert_to_floats(categories: pd.Index) -> np.ndarray:
    """Represent distinct values as floats: a number by itself if that is exact, else by a hash."""
    kind = categories.inferred_type
    if kind.startswith("date"):
        return pd.to_datetime(categories, utc=True).as_unit("us").asi8.astype(np.float64)
    if kind.startswith("timedelta"):
        return pd.to_timedelta(categories).total_seconds().to_numpy()
    labels = categories.tolist()
    texts = np.array(list(map(str, labels)), dtype=object)
    floats = _truncate_to_mantissa(pd.util.hash_array(texts, categorize=False)).astype(np.float64)
    if kind != "string":
        for i, label in enumerate(labels):
            if isinstance(label, int | float) and float(label) == label:
                floats[i] = label
    return floats


def _truncate_to_mantissa(hashes: np.ndarray) -> np.ndarray:
    """Keep the highest bits of uint64 `hashes`, so that they convert to float64 exactly."""
    return hashes >> np.uint64(64 - _MANTISSA_BITS)


@jit_kernel
def _mix_bits(values: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """Apply the finalizer of SplitMix64, with -0.0 equal to 0.0 and all NaN equal to each other.

    In NumPy this takes 4 times as long, which would be most of a pass over a lazy table.
    """
    bits = values.view(np.uint64)
    hashes = np.empty_like(bits)
    for j in range(len(values)):
        for i in range(values.shape[1]):
            mixed = bits[j, i] if values[j, i] != 0 else np.uint64(0)
            mixed = (_NAN_BITS if np.isnan(values[j, i]) else mixed) ^ salts[j]
            mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
            hashes[j, i] = mixed ^ mixed >> np.uint64(31)
    return hashes
