"""Detect duplicate rows, such as those that oversampling or a faulty join creates.

A model that was trained on a duplicate of a test row can recall its target through any column, so
noise features appear important. Two kinds of equal rows are independent nevertheless, and are not
reported: rows that match by chance, and rows with separate outcomes, such as the sales of one
product.

y only determines whether the table has duplicates. Which rows are grouped depends on X alone;
otherwise a fold would train on the negative rows of a product to predict its positive rows.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from permsel._data.hashing import (
    find_ties,
    hash_elements,
    hash_non_feature_columns,
    hash_rows_until_distinct,
)
from permsel._data.samples.dataset import Dataset
from permsel._data.tables.base import Table

# Fewer duplicates than this fraction of the rows, or than this number, do not affect the test.
_MIN_DUPLICATE_FRACTION = 0.01
_MIN_DUPLICATES = 2
# How often duplicates may differ in y, relative to how often two arbitrary rows do.
_MAX_DISAGREEMENT_RATIO = 0.1
# A row that makes up a larger fraction of the table is a blank or default record. As one group it
# would fill a fold.
_MAX_GROUP_FRACTION = 0.25
# Fraction of the rows by which merging duplicates into `groups` may enlarge the largest group.
_MAX_GROUP_GROWTH = 0.1
# Repeated rows must exceed the matches expected from independent columns by this factor.
_MIN_EXCESS_OVER_CHANCE = 3


def find_duplicate_rows(dataset: Dataset) -> np.ndarray | None:
    """Return one code per row that its duplicates share, or None if duplicates are negligible."""
    n_rows = dataset.table.n_rows
    min_duplicates = max(_MIN_DUPLICATES, _MIN_DUPLICATE_FRACTION * n_rows)
    target_hashes = hash_non_feature_columns(dataset.target.y_encoded)
    row_hashes = hash_rows_until_distinct(
        dataset.table,
        target_hashes,
        min_tied_rows=max(2 * _MIN_DUPLICATES, min_duplicates),
        is_excluded=_is_row_identifier,
    )
    if not row_hashes.has_ties:
        return None

    feature_hashes = row_hashes.hashes - target_hashes
    codes, _ = pd.factorize(feature_hashes)
    counts = np.bincount(codes)
    # The most frequent row is not counted, because a blank or default record is often repeated.
    n_duplicates = n_rows - len(counts) - (counts.max() - 1)
    if n_duplicates < min_duplicates or not _has_consistent_targets(codes, target_hashes):
        return None
    if _is_explained_by_chance(dataset.table, row_hashes.column_chunks, feature_hashes):
        return None

    is_too_frequent = counts[codes] > _MAX_GROUP_FRACTION * n_rows
    singleton_codes = -1 - np.arange(n_rows)
    duplicate_ids, _ = pd.factorize(np.where(is_too_frequent, singleton_codes, codes))
    return duplicate_ids


def merge_groups(duplicate_ids: np.ndarray, groups: np.ndarray | None) -> np.ndarray | None:
    """Return the finest grouping that splits neither a set of duplicates nor one of `groups`.

    Return None if duplicates link so many groups that the largest one grows too much.
    """
    if groups is None:
        return duplicate_ids
    # The graph is bipartite: each row is an edge between its duplicate ID and its group.
    n_rows = len(groups)
    edges = (duplicate_ids, n_rows + groups)
    graph = sparse.coo_array((np.ones(n_rows), edges), shape=(2 * n_rows, 2 * n_rows))
    _, component_of_node = connected_components(graph, directed=False)
    merged_groups, _ = pd.factorize(component_of_node[duplicate_ids])

    max_size_before = max(np.bincount(duplicate_ids).max(), np.bincount(groups).max())
    if np.bincount(merged_groups).max() > max_size_before + _MAX_GROUP_GROWTH * n_rows:
        return None
    return merged_groups


def _is_row_identifier(values: np.ndarray) -> bool:
    """Check whether a column is a row number or ID, which may have been added after duplication."""
    # The first and third conditions are shortcuts for continuous and for sparse columns.
    return bool(
        values[0] == np.round(values[0])
        and (values == np.round(values)).all()
        and np.count_nonzero(values) >= len(values) - 1
        and pd.Index(values).is_unique
    )


def _has_consistent_targets(row_codes: np.ndarray, target_hashes: np.ndarray) -> bool:
    """Check whether rows with equal `row_codes` nearly always have the same y.

    Each set of equal rows has the same weight, whatever its size.
    """
    target_codes, _ = pd.factorize(target_hashes)
    joint_codes, _ = pd.factorize(row_codes * len(row_codes) + target_codes)
    n_agreeing_rows = np.bincount(joint_codes)[joint_codes] - 1
    n_agreeing_pairs = np.bincount(row_codes, weights=n_agreeing_rows)
    counts = np.bincount(row_codes)
    n_pairs = counts * (counts - 1)
    is_repeated = counts > 1

    disagreement = 1 - (n_agreeing_pairs[is_repeated] / n_pairs[is_repeated]).mean()
    overall_disagreement = 1 - _compute_match_probability(target_codes)
    return bool(disagreement <= _MAX_DISAGREEMENT_RATIO * overall_disagreement)


def _is_explained_by_chance(
    table: Table, column_chunks: list[np.ndarray], row_hashes: np.ndarray
) -> bool:
    """Check whether equal rows are expected from the distribution of the columns alone.

    That is the case if independent columns would produce a comparable number of matches. It is also
    the case if isolated rows, which differ from every other row in at least two columns, are rarely
    repeated: chance matches concentrate in dense regions, whereas duplication affects any row.
    """
    unique_hashes, first_rows, counts = np.unique(row_hashes, return_index=True, return_counts=True)
    is_isolated = np.ones(len(unique_hashes), dtype=bool)
    match_probability = 1.0
    for column_indices in column_chunks:
        values = table.get_encoded_columns(column_indices)[:, first_rows]
        for column_hashes in hash_elements(values, column_indices):
            match_probability *= _compute_match_probability(column_hashes)
            is_isolated &= ~find_ties(unique_hashes - column_hashes)

    is_repeated = counts > 1
    max_chance_matches = _MIN_EXCESS_OVER_CHANCE * match_probability * len(row_hashes) ** 2 / 2
    if is_repeated.sum() <= max_chance_matches:
        return True
    if is_repeated[is_isolated].sum() < _MIN_DUPLICATES:
        return True
    return bool(is_repeated[is_isolated].mean() < is_repeated.mean() / 2)


def _compute_match_probability(values: np.ndarray) -> float:
    """Compute the probability that two rows, drawn without replacement, have equal `values`."""
    codes, _ = pd.factorize(values)
    counts = np.bincount(codes)
    n_pairs = max(len(values) * (len(values) - 1), 1)
    return float(counts @ (counts - 1) / n_pairs)
