"""Aggregate per-row values of a test set over its clusters and segments.

A cluster is an independent sampling unit (see `folds`). A cell is a cluster-segment pair: the rows
of one cluster that are in one segment. Without segments, the cells are the clusters.
"""

import math
from typing import NamedTuple

import numpy as np

from permsel._data.samples.dataset import Dataset
from permsel._data.tables.base import ColumnReplacement, Table
from permsel._data.tables.containers import as_table

# This many source rows from outside a test set estimate an importance to within a few percent.
_MIN_SOURCE_ROWS = 1_000
# The source weight of a test row that supplies no values. It is positive, so that a parsed tree
# model still has a bin for the row's value.
_NEGLIGIBLE_WEIGHT = 1e-100


class SufficientStatistics(NamedTuple):
    """The sums over the cluster totals T that a significance test needs.

    All fields have the same shape, with one entry along the first axis per tested quantity.
    """

    total: np.ndarray  # sum of T
    sum_of_squares: np.ndarray  # sum of T ** 2
    weighted_total: np.ndarray  # sum of T * cluster weight
    null_variance: np.ndarray  # variance of `total` if each row's value were one more random draw

    @classmethod
    def from_totals(cls, totals: np.ndarray, cluster_weights: np.ndarray) -> SufficientStatistics:
        """Reduce `totals` of shape (n_quantities, n_clusters); the null variance is set to 0."""
        return cls(
            total=totals.sum(axis=1),
            sum_of_squares=np.einsum("qc,qc->q", totals, totals),
            weighted_total=np.einsum("qc,c->q", totals, cluster_weights),
            null_variance=np.zeros(len(totals)),
        )

    @classmethod
    def zeros(cls, *shape: int) -> SufficientStatistics:
        return cls(*np.zeros((len(cls._fields), *shape)))

    def get_column(self, index: int | slice) -> SufficientStatistics:
        """Index the second axis of every field; the results are views."""
        return SufficientStatistics(*(field[:, index] for field in self))

    def add(self, other: SufficientStatistics) -> SufficientStatistics:
        """Combine the statistics of two disjoint sets of clusters."""
        return SufficientStatistics(*map(np.add, self, other, strict=True))

    def divide_by(self, divisor: float) -> SufficientStatistics:
        """Return the statistics of the cluster totals and weights, both divided by `divisor`."""
        return SufficientStatistics(
            total=self.total / divisor,
            sum_of_squares=self.sum_of_squares / divisor**2,
            weighted_total=self.weighted_total / divisor**2,
            null_variance=self.null_variance / divisor**2,
        )

    def set_items(self, indices: np.ndarray | slice, other: SufficientStatistics) -> None:
        """Assign `other` to `indices` along the first axis of every field, in place."""
        for field, values in zip(self, other, strict=True):
            field[indices] = values


class ClusterContributions(NamedTuple):
    """The score of a fold as a sum of approximately independent terms."""

    values: np.ndarray  # (n_terms,), which sum to the score
    weights: np.ndarray  # (n_terms,), which sum to 1

    @classmethod
    def from_total(cls, score: float) -> ClusterContributions:
        """Represent a score that cannot be decomposed as a single term."""
        return cls(values=np.array([score]), weights=np.ones(1))

    def subtract(self, other: ClusterContributions) -> ClusterContributions:
        """Subtract term by term, or subtract the totals if the numbers of terms differ."""
        if len(self.values) != len(other.values):
            return ClusterContributions.from_total(self.values.sum() - other.values.sum())
        return ClusterContributions(values=self.values - other.values, weights=self.weights)


class Holdout:
    """The test rows of a fold, with their weights, clusters and segments.

    `table` holds the test `rows`, whose `weights` sum to 1. Replacement values are drawn from its
    `source_rows`, with `source_weights` (one per row of `table`). These are the test rows
    themselves, unless `set_source_rows` appends other rows below them.

    Cells are sorted by cluster and then by segment: cell i starts at `cell_order[cell_starts[i]]`,
    and cluster k at cell `first_cell_indices[k]`. If every cluster is a single row, the cells and
    clusters are in row order instead.
    """

    def __init__(self, dataset: Dataset, cluster_ids: np.ndarray, seed: int) -> None:
        """`dataset` holds only the test rows, and `cluster_ids` has one entry for each."""
        n_rows = len(cluster_ids)
        self.table = dataset.table
        self.target = dataset.target
        self.sample_weight = dataset.sample_weight
        self.input_indices = dataset.input_indices
        self.cluster_ids = cluster_ids
        self.seed = seed
        self.n_segments = 0 if dataset.segment_labels is None else len(dataset.segment_labels)

        weights = np.ones(n_rows) if dataset.sample_weight is None else dataset.sample_weight
        self.rows = np.arange(n_rows)
        self.weights = weights / weights.sum()
        self.source_rows = self.rows
        self.source_weights = self.weights

        segments = np.zeros_like(cluster_ids) if dataset.segments is None else dataset.segments
        cell_ids = cluster_ids * max(1, self.n_segments) + segments
        self.cell_order = np.argsort(cell_ids, kind="stable")
        self.cell_starts = _find_run_starts(cell_ids[self.cell_order])
        first_row_of_cell = self.cell_order[self.cell_starts]
        self.first_cell_indices = _find_run_starts(cluster_ids[first_row_of_cell])
        self._has_singleton_clusters = len(self.first_cell_indices) == n_rows
        if self._has_singleton_clusters:
            self.cell_order = self.rows
            first_row_of_cell = self.rows

        self._cell_segments = segments[first_row_of_cell]
        self._cell_weights = self.sum_by_cell(np.ones(n_rows))
        self.cluster_weights = _sum_runs(self._cell_weights, self.first_cell_indices)

    @property
    def segment_weights(self) -> list[np.ndarray]:
        """The weights of the cells of each segment."""
        cells_by_segment = _group_indices(self._cell_segments)
        no_cells = np.empty(0, dtype=np.intp)
        return [
            self._cell_weights[cells_by_segment.get(segment, no_cells)]
            for segment in range(self.n_segments)
        ]

    def sample_source_rows(
        self, table: Table, test_rows: np.ndarray, pool_weights: np.ndarray, columns: np.ndarray
    ) -> None:
        """Draw the replacement values of `columns` from a larger pool than the test rows.

        `table` has all rows of the dataset, and `test_rows` indexes this holdout's rows in it.
        `pool_weights` has one weight per row of `table`, 0 outside the pool. The source rows are
        copies of the test rows in which only `columns` are replaced, so that the distribution of
        every other column is unchanged.
        """
        n_pool_rows = int(np.count_nonzero(pool_weights))
        n_copies = math.ceil(min(n_pool_rows, _MIN_SOURCE_ROWS) / len(test_rows))
        n_draws = n_copies * len(test_rows)

        # Stratified sampling: one draw from each of `n_draws` equal intervals of the total weight.
        offsets = np.random.default_rng(self.seed).random(n_draws)
        points = (offsets + np.arange(n_draws)) / n_draws * pool_weights.sum()
        drawn_rows = np.cumsum(pool_weights)[:-1].searchsorted(points, "right")

        unchanged = ColumnReplacement(test_rows, columns, test_rows)
        replaced = ColumnReplacement(np.tile(test_rows, n_copies), columns, drawn_rows)
        stacked_table = as_table(table.stack_replacements([unchanged, replaced]))
        self.set_source_rows(stacked_table, np.tile(self.weights / n_copies, n_copies))

    def set_source_rows(self, table: Table, weights: np.ndarray) -> None:
        """Use a `table` that has the test rows, followed by source rows with these `weights`."""
        self.table = table
        self.source_rows = len(self.rows) + np.arange(len(weights))
        self.source_weights = np.concatenate([_NEGLIGIBLE_WEIGHT * self.weights, weights])

    def sum_by_cell(self, values: np.ndarray) -> np.ndarray:
        """Reduce `values` of shape (..., n_rows) to weighted sums of shape (..., n_cells)."""
        weighted_values = values * self.weights
        if self._has_singleton_clusters:
            return weighted_values
        return _sum_runs(weighted_values[..., self.cell_order], self.cell_starts)

    def sum_by_cluster(self, values: np.ndarray) -> np.ndarray:
        """Reduce `values` of shape (..., n_rows) to weighted sums of shape (..., n_clusters)."""
        return _sum_runs(self.sum_by_cell(values), self.first_cell_indices)

    def summarize_rows(
        self, loss_increases: np.ndarray, loss_variances: np.ndarray
    ) -> SufficientStatistics:
        """Summarize the mean and variance, over the source rows, of each row's loss increase.

        Both arguments have shape (n_quantities, n_rows). The result is that of `summarize_cells`.
        """
        null_variance = np.einsum("qi,i->q", loss_variances, self.weights**2)
        return self.summarize_cells(self.sum_by_cell(loss_increases), null_variance)

    def summarize_cells(
        self, cell_totals: np.ndarray, null_variance: np.ndarray, clusters: slice = slice(0, None)
    ) -> SufficientStatistics:
        """Summarize `cell_totals`, of shape (n_quantities, number of cells in `clusters`).

        The fields of the result have shape (n_quantities, 1 + n_segments). Column 0 sums over the
        clusters, and column 1 + k over the cells of segment k. Only column 0 has a null variance,
        because the rows of a segment are not a random sample of the source rows.
        """
        statistics = SufficientStatistics.zeros(len(cell_totals), 1 + self.n_segments)
        first_cells = self.first_cell_indices[clusters]
        cell_offset = first_cells[0]
        cluster_totals = _sum_runs(cell_totals, first_cells - cell_offset)
        overall = SufficientStatistics.from_totals(cluster_totals, self.cluster_weights[clusters])
        overall = overall._replace(null_variance=null_variance)
        statistics.get_column(0).set_items(slice(None), overall)
        if self.n_segments == 0:
            return statistics

        cell_range = slice(cell_offset, cell_offset + cell_totals.shape[1])
        cell_weights = self._cell_weights[cell_range]
        for segment, cells in _group_indices(self._cell_segments[cell_range]).items():
            segment_statistics = SufficientStatistics.from_totals(
                cell_totals.take(cells, axis=1), cell_weights[cells]
            )
            statistics.get_column(1 + segment).set_items(slice(None), segment_statistics)
        return statistics


def _find_run_starts(sorted_codes: np.ndarray) -> np.ndarray:
    """Return the index of the first occurrence of each of the non-negative `sorted_codes`."""
    return np.flatnonzero(np.diff(sorted_codes, prepend=-1))


def _sum_runs(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Sum the runs that begin at `starts` along the last axis of `values`."""
    if len(starts) == values.shape[-1]:
        return values
    return np.add.reduceat(values, starts, axis=-1)


def _group_indices(codes: np.ndarray) -> dict[int, np.ndarray]:
    """Map each value of the non-negative `codes` to the indices at which it occurs."""
    order = np.argsort(codes, kind="stable")
    starts = _find_run_starts(codes[order])
    return dict(zip(codes[order[starts]].tolist(), np.split(order, starts[1:]), strict=True))
