"""Measure the association between columns, to group them and to find their closest correlates.

One measure in [0, 1] covers every pair of columns: the absolute Spearman correlation for two
ordered columns, the correlation ratio of the ranks for an ordered and a categorical one, and
Cramér's V for two categorical ones. Each is corrected for its expected value under independence.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from permsel._data.features.grouping import resolve_group_columns
from permsel._data.features.rank_encoding import (
    MAX_CATEGORIES,
    RankEncoding,
    rank_columns,
)
from permsel._data.tables.base import Table
from permsel._utils.chunking import split_into_chunks
from permsel._utils.jit import jit_kernel
from permsel._utils.threads import map_in_threads

_MIN_NEAR_DUPLICATE_SIMILARITY = 0.99
COLLINEARITY_THRESHOLD = 0.9  # A pair of columns with at least this association is reported.
_MIN_GROUP_ASSOCIATION = 0.7  # Between any two columns of an automatic group.

# Limits on time and memory.
_MAX_ROWS = 2_000
_MAX_CANDIDATES = 2_000  # The columns among which the closest correlate is searched.
_MAX_PAIRWISE_COLUMNS = 10_000  # For the options that need a matrix of all pairs of columns.
_COLUMNS_PER_CHUNK = 500

# With fewer rows, an estimate cannot be distinguished from noise.
_MIN_COMPLETE_ROWS = 10  # The rows in which both columns of a pair are present.
_MAX_BIAS_CORRECTION = 0.5


class ColumnProfile(NamedTuple):
    """Statistics of columns that no model is needed for. Arrays have one row per column."""

    change_probability: np.ndarray  # The expected fraction of rows that a permutation changes.
    closest_correlate: np.ndarray  # A column index, or -1 if every association is 0.
    association: np.ndarray  # With the closest correlate.
    # For each column that is collinear with one of higher priority: the closest such column, and
    # their association.
    collinear_pairs: dict[int, tuple[int, float]]
    # With each reference column, and with each column of the target table. These also try the
    # distance from the median, which detects a U-shaped relation.
    reference_associations: np.ndarray
    target_associations: np.ndarray
    n_present_rows: np.ndarray  # among those that were sampled
    degrees_of_freedom: np.ndarray
    target_degrees_of_freedom: np.ndarray  # for each column of the target table


def resolve_feature_groups(
    feature_groups: Mapping[Hashable, object] | str | None,
    conditional: bool,
    table: Table,
    model_table: Table,
) -> dict[Hashable, np.ndarray]:
    """Convert the `feature_groups` parameter to the column indices of each group.

    `table` has the user's column names, and `model_table` the column types that the model sees.
    """
    if conditional:
        _check_column_count(table, "conditional=True")
    if isinstance(feature_groups, str):
        _check_column_count(table, "feature_groups='auto'")
        return cluster_columns(model_table)
    return resolve_group_columns(feature_groups or {}, table)


def cluster_columns(table: Table) -> dict[Hashable, np.ndarray]:
    """Return the groups of two or more associated columns, ordered by their first column.

    Complete linkage prevents a chain of pairwise associated columns from becoming one group.
    """
    if table.n_columns < 2:
        return {}
    table = _subsample_rows(table)
    columns = np.arange(table.n_columns)
    all_ranks = _rank_columns_float32(table, columns)
    distances = np.vstack(
        [
            1 - _compute_association(_rank_columns_float32(table, chunk), all_ranks)
            for chunk in split_into_chunks(columns, _COLUMNS_PER_CHUNK)
        ]
    )
    dendrogram = linkage(squareform(distances, checks=False), method="complete")
    labels = fcluster(dendrogram, 1 - _MIN_GROUP_ASSOCIATION, criterion="distance")
    _, first_columns, sizes = np.unique(labels, return_index=True, return_counts=True)
    return {
        f"group_{i}": np.flatnonzero(labels == labels[first_column])
        for i, first_column in enumerate(np.sort(first_columns[sizes > 1]))
    }


def profile_columns(
    table: Table,
    priority_order: np.ndarray,
    reference_columns: np.ndarray,
    target_table: Table,
    n_threads: int = 1,
) -> ColumnProfile:
    """Compute the `ColumnProfile` of all columns.

    `priority_order` lists all columns by decreasing priority. Correlates are searched among its
    first `_MAX_CANDIDATES` entries. Each column is also compared with the `reference_columns`, and
    with the columns of `target_table`.
    """
    table = _subsample_rows(table)
    candidates = np.sort(priority_order[:_MAX_CANDIDATES])
    candidate_ranks = _rank_columns_float32(table, candidates)
    priority_ranks = np.argsort(priority_order)
    reference_ranks = _rank_columns_float32(table, reference_columns)
    target_ranks = _rank_columns_float32(
        _subsample_rows(target_table), np.arange(target_table.n_columns)
    )

    def profile_chunk(columns: np.ndarray) -> ColumnProfile:
        if np.array_equal(columns, candidates):
            ranks = candidate_ranks
        else:
            ranks = _rank_columns_float32(table, columns)
        is_other_column = columns[:, None] != candidates
        association = _compute_association(ranks, candidate_ranks) * is_other_column
        max_association = association.max(axis=1).astype(np.float64)
        closest = np.where(max_association > 0, candidates[association.argmax(axis=1)], -1)

        collinear_pairs = {}
        for i in np.flatnonzero(max_association >= COLLINEARITY_THRESHOLD):
            has_higher_priority = priority_ranks[candidates] < priority_ranks[columns[i]]
            eligible = association[i] * has_higher_priority
            best = eligible.argmax()
            if eligible[best] >= COLLINEARITY_THRESHOLD:
                collinear_pairs[int(columns[i])] = int(candidates[best]), float(eligible[best])
        folded_ranks = _fold_at_median(ranks)
        reference_associations, target_associations = (
            np.maximum(
                _compute_association(ranks, others), _compute_association(folded_ranks, others)
            )
            for others in (reference_ranks, target_ranks)
        )
        return ColumnProfile(
            change_probability=ranks.change_probability,
            closest_correlate=closest,
            association=max_association,
            collinear_pairs=collinear_pairs,
            reference_associations=reference_associations,
            target_associations=target_associations,
            n_present_rows=ranks.is_present.sum(axis=1),
            degrees_of_freedom=ranks.degrees_of_freedom,
            target_degrees_of_freedom=target_ranks.degrees_of_freedom.clip(1),
        )

    chunks = split_into_chunks(np.arange(table.n_columns), _COLUMNS_PER_CHUNK)
    profiles = list(map_in_threads(profile_chunk, chunks, n_threads))
    arrays = {
        name: np.concatenate([getattr(profile, name) for profile in profiles])
        for name in set(ColumnProfile._fields) - {"collinear_pairs", "target_degrees_of_freedom"}
    }
    pairs = {j: pair for profile in profiles for j, pair in profile.collinear_pairs.items()}
    return profiles[0]._replace(collinear_pairs=pairs, **arrays)


def compute_associations(table: Table, columns: np.ndarray) -> np.ndarray:
    """Return the square matrix of the associations between `columns`."""
    ranks = _rank_columns_float32(_subsample_rows(table), columns)
    return _compute_association(ranks, ranks)


def find_near_duplicate_pairs(table: Table, columns: np.ndarray) -> np.ndarray:
    """Apply `are_near_duplicates` to all pairs of `columns`, and return a square mask."""
    ranks = _rank_columns_float32(_subsample_rows(table), columns)
    probabilities = ranks.change_probability
    association = _compute_association(ranks, ranks)
    return are_near_duplicates(association, probabilities[:, None], probabilities)


def are_near_duplicates(
    association: np.ndarray, change_probability: np.ndarray, other_change_probability: np.ndarray
) -> np.ndarray:
    """Return whether pairs of columns are nearly identical.

    Besides a strong association, a permutation must change about the same fraction of rows in both.
    """
    similarity = 1 - np.abs(change_probability - other_change_probability)
    return np.minimum(association, similarity) >= _MIN_NEAR_DUPLICATE_SIMILARITY


def _fold_at_median(ranks: RankEncoding) -> RankEncoding:
    """Replace the scores by their standardized magnitudes. Categorical columns become constant."""
    counts = ranks.is_present.sum(axis=1, keepdims=True, dtype=np.float32).clip(1)
    magnitudes = np.abs(ranks.scores)
    magnitudes -= magnitudes.sum(axis=1, keepdims=True) / counts * ranks.is_present
    deviations = np.sqrt(np.einsum("ji,ji->j", magnitudes, magnitudes)[:, None] / counts)
    magnitudes /= np.where(deviations > 1e-3, deviations, np.inf)  # less is rounding error
    magnitudes[list(ranks.category_codes)] = 0
    return ranks._replace(scores=magnitudes, category_codes={})


def _check_column_count(table: Table, option: str) -> None:
    if table.n_columns > _MAX_PAIRWISE_COLUMNS:
        raise ValueError(
            f"{option} takes at most {_MAX_PAIRWISE_COLUMNS:,} columns, but X has "
            f"{table.n_columns:,}. Remove this option, or reduce the number of columns first."
        )


def _subsample_rows(table: Table) -> Table:
    """Return at most `_MAX_ROWS` random rows, in their original order and with a fixed seed."""
    if table.n_rows <= _MAX_ROWS:
        return table
    rows = np.random.default_rng(0).choice(table.n_rows, _MAX_ROWS, replace=False)
    return table.take(np.sort(rows))


def _rank_columns_float32(table: Table, columns: np.ndarray) -> RankEncoding:
    """Call `rank_columns` in chunks, and store the scores as float32."""
    parts = [rank_columns(table, chunk) for chunk in split_into_chunks(columns, _COLUMNS_PER_CHUNK)]
    category_codes = {
        chunk_index * _COLUMNS_PER_CHUNK + i: codes
        for chunk_index, part in enumerate(parts)
        for i, codes in part.category_codes.items()
    }
    return RankEncoding(
        scores=np.concatenate([part.scores for part in parts], dtype=np.float32),
        is_present=np.concatenate([part.is_present for part in parts]),
        category_codes=category_codes,
        degrees_of_freedom=np.concatenate([part.degrees_of_freedom for part in parts]),
        change_probability=np.concatenate([part.change_probability for part in parts]),
    )


def _compute_association(left: RankEncoding, right: RankEncoding) -> np.ndarray:
    """Return the association of all pairs of columns, with shape `(n_left, n_right)`."""
    squared_products = _sum_squared_products(left, right)
    n_complete_rows = _count_complete_rows(left, right)
    left_df = left.degrees_of_freedom.astype(np.float32)[:, None]
    right_df = right.degrees_of_freedom.astype(np.float32)
    min_df = np.maximum(np.minimum(left_df, right_df), 1)
    # The expected squared association of independent columns.
    bias = np.minimum(left_df * right_df / min_df / n_complete_rows, _MAX_BIAS_CORRECTION)
    squared_association = (squared_products / n_complete_rows**2 / min_df - bias) / (1 - bias)
    return np.sqrt(np.clip(squared_association, 0, 1)) * (n_complete_rows >= _MIN_COMPLETE_ROWS)


def _count_complete_rows(left: RankEncoding, right: RankEncoding) -> np.ndarray | np.float32:
    """Count, for all pairs of columns, the rows in which both are present; at least 1."""
    if left.is_present.all() and right.is_present.all():
        return np.float32(left.is_present.shape[1])
    counts = left.is_present.astype(np.float32) @ right.is_present.T.astype(np.float32)
    return np.maximum(counts, 1)


def _sum_squared_products(left: RankEncoding, right: RankEncoding) -> np.ndarray:
    """Sum, for all pairs of columns, the squared inner products of their design matrix vectors.

    The result has shape `(n_left, n_right)`. It is computed from sums per category, because the
    products of the indicator vectors would take 900 times as long for 30 categories.
    """
    result = np.square(left.scores @ right.scores.T)
    _fill_mixed_pairs(left, right, out=result)
    _fill_mixed_pairs(right, left, out=result.T)
    if left.category_codes and right.category_codes:
        left_codes = np.array(list(left.category_codes.values()))
        right_codes = np.array(list(right.category_codes.values()))
        chi_squared = _compute_chi_squared(left_codes, right_codes, left is right)
        n_rows = left.scores.shape[1]
        result[np.ix_(list(left.category_codes), list(right.category_codes))] = n_rows * chi_squared
    return result


def _fill_mixed_pairs(left: RankEncoding, right: RankEncoding, out: np.ndarray) -> None:
    """Set `out[i, j]` for each categorical column i of `left` and ordered column j of `right`."""
    if not left.category_codes:
        return
    ordered_columns = np.setdiff1d(np.arange(len(right.scores)), list(right.category_codes))
    if len(ordered_columns) == 0:
        return
    scores = np.ascontiguousarray(right.scores[ordered_columns].T)
    n_rows = len(scores)
    for i, codes in left.category_codes.items():
        weights = np.sqrt(n_rows / np.bincount(codes), dtype=np.float32)[codes]
        indicators = sparse.csc_array((weights, codes, np.arange(n_rows + 1)))
        out[i, ordered_columns] = np.square(indicators @ scores).sum(axis=0)


@jit_kernel
def _compute_chi_squared(
    left_codes: np.ndarray, right_codes: np.ndarray, is_symmetric: bool
) -> np.ndarray:
    """Compute Pearson's χ² for all pairs of categorical columns, with shape `(n_left, n_right)`.

    The codes have shape `(n_columns, n_rows)`. `is_symmetric` means that both arrays are equal.
    χ² = n_rows × (Σ count² / (left count × right count) − 1), over the contingency table.
    """
    n_left, n_rows = left_codes.shape
    n_right = len(right_codes)
    n_codes = MAX_CATEGORIES + 1  # Including the code of the pooled categories.
    result = np.empty((n_left, n_right))
    inverse_right_counts = np.zeros((n_right, n_codes), np.float32)
    for j in range(n_right):
        right_counts = np.bincount(right_codes[j])
        inverse_right_counts[j, : len(right_counts)] = 1 / right_counts

    for i in range(n_left):
        left_counts = np.bincount(left_codes[i])
        contingency = np.empty((len(left_counts), n_codes), np.int32)
        totals = np.empty(n_codes)
        for j in range(i if is_symmetric else 0, n_right):
            contingency[:] = 0
            totals[:] = 0
            for row in range(n_rows):
                contingency[left_codes[i, row], right_codes[j, row]] += 1
            for left_code in range(len(left_counts)):
                weight = 1 / left_counts[left_code]
                for right_code in range(n_codes):
                    totals[right_code] += contingency[left_code, right_code] ** 2 * weight
            result[i, j] = -1
            for right_code in range(n_codes):
                result[i, j] += totals[right_code] * inverse_right_counts[j, right_code]
            if is_symmetric:
                result[j, i] = result[i, j]
    return result * n_rows
