"""Encode columns of any type as centered vectors whose inner products measure association.

An ordered column is one vector of standardized ranks, with 0 for missing values. A categorical
column has one indicator vector per frequent category. These are scaled so that their squared mean
products with the vectors of another categorical column sum to χ² / n_rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from permsel._data.tables.base import Table

# The categories beyond the most frequent ones, and those with few rows, are pooled into one.
MAX_CATEGORIES = 32
_MIN_CATEGORY_COUNT = 5
_MIN_STD = 1e-12  # Scores with a smaller standard deviation belong to a constant column.


class RankEncoding(NamedTuple):
    """A compact form of `RankDesignMatrix`, with category codes instead of indicator vectors."""

    scores: np.ndarray  # (n_columns, n_rows); 0 for a categorical column
    is_present: np.ndarray  # (n_columns, n_rows); True for a categorical column
    category_codes: dict[int, np.ndarray]  # The pooled codes (n_rows,) of each categorical column.
    degrees_of_freedom: np.ndarray  # (n_columns,); the matrix rank of the column's vectors
    change_probability: np.ndarray  # (n_columns,); the probability that two random rows differ


class RankDesignMatrix(NamedTuple):
    """The vectors of some columns, in column order."""

    vectors: np.ndarray  # (n_vectors, n_rows)
    column_of_vector: np.ndarray  # (n_vectors,); indices into the encoded columns


def rank_columns(table: Table, columns: np.ndarray, normal: bool = False) -> RankEncoding:
    """Encode `columns` by their ranks, or by the normal scores of the ranks if `normal` is set."""
    values = table.get_encoded_columns(columns)
    is_present = ~np.isnan(values)
    n_present = np.maximum(is_present.sum(axis=1, keepdims=True), 1)
    midranks, tie_probability = _compute_midranks(values, is_present)
    change_probability = 1 - tie_probability - np.square(1 - is_present.mean(axis=1))

    scores = np.where(is_present, midranks / n_present - 0.5, 0)
    if normal:
        scores = ndtri(scores + 0.5)
        scores -= is_present * scores.sum(axis=1, keepdims=True) / n_present
    std = np.sqrt(np.square(scores).sum(axis=1, keepdims=True) / n_present)
    scores /= np.where(std > _MIN_STD, std, np.inf)

    degrees_of_freedom = (std[:, 0] > _MIN_STD).astype(np.intp)
    category_codes = {}
    for i in np.flatnonzero(np.isin(columns, table.encoding.categorical_columns)).tolist():
        category_codes[i] = _pool_rare_categories(values[i])
        scores[i] = 0
        is_present[i] = True
        degrees_of_freedom[i] = category_codes[i].max()
    return RankEncoding(
        scores=scores,
        is_present=is_present,
        category_codes=category_codes,
        degrees_of_freedom=degrees_of_freedom,
        change_probability=np.maximum(change_probability, 0),
    )


def make_rank_design_matrix(
    table: Table, columns: np.ndarray, normal: bool = False
) -> RankDesignMatrix:
    """Encode `columns` as vectors.

    If `normal` is set, an ordered column uses normal scores, and gets a second vector that
    indicates its missing values if it has any.
    """
    encoding = rank_columns(table, columns, normal)
    blocks = {i: _make_indicators(codes) for i, codes in encoding.category_codes.items()}
    if normal:
        for i in np.flatnonzero(~encoding.is_present.all(axis=1)).tolist():
            indicators = _make_indicators(_pool_rare_categories(encoding.is_present[i]))
            blocks[i] = np.vstack([encoding.scores[i], indicators[:1]])

    vectors = encoding.scores
    vector_counts = np.ones(len(columns), dtype=np.intp)
    if blocks:
        vector_counts[list(blocks)] = [len(block) for block in blocks.values()]
        vectors = np.vstack([blocks.get(i, scores) for i, scores in enumerate(encoding.scores)])
    return RankDesignMatrix(vectors, np.repeat(np.arange(len(columns)), vector_counts))


def _compute_midranks(values: np.ndarray, is_present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank each column of `values`, shape `(n_columns, n_rows)`, with averaged ties and NaN last.

    Return the ranks, which start at 0.5, and for each column the probability that two random rows
    have the same non-missing value.

    One sort yields both. `scipy.stats.rankdata` with a count of the ties takes 1.3 to 1.4 times as
    long for continuous columns and 2.3 times for discrete ones, though 0.7 times with NaN.
    """
    n_rows = values.shape[1]
    order = np.argsort(values, axis=1)
    sorted_values = np.take_along_axis(values, order, axis=1)

    # Find the runs of equal values in the flattened array. Each NaN is a run of length 1.
    is_run_start = np.ones(values.shape, dtype=bool)
    is_run_start[:, 1:] = sorted_values[:, 1:] != sorted_values[:, :-1]
    run_starts = np.flatnonzero(is_run_start)
    run_lengths = np.diff(run_starts, append=values.size)

    sorted_ranks = np.repeat(run_starts % n_rows + run_lengths / 2, run_lengths)
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, sorted_ranks.reshape(values.shape), axis=1)
    n_tied_pairs = np.bincount(run_starts // n_rows, run_lengths**2.0) - (~is_present).sum(axis=1)
    return ranks, n_tied_pairs / n_rows**2


def _pool_rare_categories(values: np.ndarray) -> np.ndarray:
    """Number the distinct `values` by decreasing frequency, with one last code for rare ones."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    frequency_ranks = np.argsort(np.argsort(-counts, kind="stable"))
    pooled_code = min(MAX_CATEGORIES, int(np.sum(counts >= _MIN_CATEGORY_COUNT)))
    return np.minimum(frequency_ranks, pooled_code).astype(np.uint8)[codes]


def _make_indicators(codes: np.ndarray) -> np.ndarray:
    """Return centered, scaled indicator vectors of `codes`, with shape `(n_categories, n_rows)`."""
    frequencies = (np.bincount(codes) / len(codes))[:, None]
    indicator_values = (np.eye(len(frequencies)) - frequencies) / np.sqrt(frequencies)
    return indicator_values.take(codes, axis=1)
