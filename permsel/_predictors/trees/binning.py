"""Map the test rows to bins, and the splits of a forest to conditions on those bins.

Only the columns that the forest splits on are binned. The bins of a numeric column are the
intervals between its thresholds that contain a row. The bins of a categorical column are the
categories that occur in the rows. Every column has one more bin, the last, for NaN.

Bins are numbered from 0 within each column. Bin `b` of column `c` also has the *global bin index*
`bin_starts[c] + b`.

A *condition* is a set of bins that go left, and is identified by an integer:

- The numeric condition `2 * g + m` holds the bins of a column whose global index is below `g`, and
  also its NaN bin if `m` is 1.
- The categorical condition `2 * n_global_bins + i` holds the bins
  `left_bins[left_bin_starts[i] : left_bin_starts[i + 1]]`.
"""

from typing import NamedTuple

import numpy as np

from permsel._data.tables.base import Table
from permsel._predictors.base import UnsupportedModelError
from permsel._predictors.trees.forest import Forest
from permsel._utils.chunking import split_into_chunks
from permsel._utils.jit import jit_kernel

_MAX_ELEMENTS_PER_CHUNK = 2**22  # bounds the memory of the dense copy of the columns


class ColumnBins(NamedTuple):
    """Hold the arrays that the kernels need to evaluate conditions."""

    row_bins: np.ndarray  # (n_columns, n_rows): the bin of each row
    bin_starts: np.ndarray  # (n_columns + 1,)
    categorical_starts: np.ndarray  # (n_columns + 1,): each column's first categorical condition
    left_bin_starts: np.ndarray  # (n_categorical_conditions + 1,)
    left_bins: np.ndarray


class BinnedTestSet(NamedTuple):
    """Hold the result of `bin_test_rows`."""

    bins: ColumnBins
    columns: np.ndarray  # (n_columns,): the table column of each binned column
    bin_probability: np.ndarray  # (n_global_bins,): the total weight of the bin's rows
    representative_rows: np.ndarray  # (n_global_bins,): one row in each bin
    node_conditions: np.ndarray  # (n_nodes,)


class _BinEdges(NamedTuple):
    """Hold the bin edges of all columns, sorted by column and then by value."""

    values: np.ndarray
    starts: np.ndarray  # (n_columns + 1,)


class _BinningOutput(NamedTuple):
    """Hold the arrays that `_bin_columns` fills, one chunk of columns at a time."""

    row_bins: np.ndarray
    bin_starts: np.ndarray
    bin_probability: np.ndarray
    representative_rows: np.ndarray
    bin_above_edge: np.ndarray  # for each edge, the global index of the first bin above it


def bin_test_rows(forest: Forest, table: Table, weights: np.ndarray) -> BinnedTestSet:
    """Bin the rows of `table`, whose probabilities of being a source row are `weights`."""
    is_split = forest.left_child >= 0
    is_used_column = np.bincount(forest.column[is_split], minlength=table.n_columns) > 0
    columns = np.flatnonzero(is_used_column)
    binned_index_of_column = np.cumsum(is_used_column) - 1

    categorical_nodes = np.array(
        sorted(forest.left_categories, key=forest.column.__getitem__), dtype=np.intp
    )
    is_numeric_split = is_split.copy()
    is_numeric_split[categorical_nodes] = False
    numeric_nodes = np.flatnonzero(is_numeric_split)
    categorical_columns = np.unique(forest.column[categorical_nodes])
    categories_by_column = _find_categories(forest, table, categorical_columns)

    # An edge at every category puts each category in a separate bin.
    edge_values = np.concatenate([forest.threshold[numeric_nodes], *categories_by_column.values()])
    edge_columns = np.concatenate(
        [
            forest.column[numeric_nodes],
            *(np.full(len(values), column) for column, values in categories_by_column.items()),
        ]
    )
    edges, edge_order = _sort_edges(edge_values, binned_index_of_column[edge_columns], len(columns))

    output = _allocate_output(table.n_rows, len(columns), len(edge_values))
    for chunk in _split_columns(np.arange(len(columns)), table.n_rows):
        values = _get_model_inputs(forest, table, columns[chunk], categorical_columns)
        _bin_columns(values, chunk[0], edges, weights, output)
    n_global_bins = output.bin_starts[-1]

    bin_above_edge = np.empty_like(output.bin_above_edge)
    bin_above_edge[edge_order] = output.bin_above_edge
    node_conditions = np.zeros(len(is_split), dtype=np.intp)
    node_conditions[numeric_nodes] = (
        2 * bin_above_edge[: len(numeric_nodes)] + forest.missing_goes_left[numeric_nodes]
    )
    node_conditions[categorical_nodes] = 2 * n_global_bins + np.arange(len(categorical_nodes))

    categorical_starts = np.searchsorted(
        binned_index_of_column[forest.column[categorical_nodes]], np.arange(len(columns) + 1)
    )
    left_bin_starts, left_bins = _list_left_bins(forest, categorical_nodes, categories_by_column)
    return BinnedTestSet(
        bins=ColumnBins(
            row_bins=output.row_bins,
            bin_starts=output.bin_starts,
            categorical_starts=categorical_starts,
            left_bin_starts=left_bin_starts,
            left_bins=left_bins,
        ),
        columns=columns,
        bin_probability=output.bin_probability[:n_global_bins],
        representative_rows=output.representative_rows[:n_global_bins],
        node_conditions=node_conditions,
    )


def compute_equivalence_keys(bins: ColumnBins, column: int) -> np.ndarray:
    """Return a key for each row. Rows with equal keys satisfy the same conditions on `column`."""
    conditions = range(bins.categorical_starts[column], bins.categorical_starts[column + 1])
    if not conditions:
        return bins.row_bins[column]

    # Partition refinement: each condition moves its bins out of their classes into new ones.
    bin_keys = np.zeros(bins.bin_starts[column + 1] - bins.bin_starts[column], dtype=np.intp)
    for i in conditions:
        left_bins = bins.left_bins[bins.left_bin_starts[i] : bins.left_bin_starts[i + 1]]
        _, class_indices = np.unique(bin_keys[left_bins], return_inverse=True)
        bin_keys[left_bins] = bin_keys.max() + 1 + class_indices
    return bin_keys[bins.row_bins[column]]


def _split_columns(columns: np.ndarray, n_rows: int) -> list[np.ndarray]:
    """Split `columns` into non-empty chunks of bounded memory."""
    if not len(columns):
        return []
    return split_into_chunks(columns, max(1, _MAX_ELEMENTS_PER_CHUNK // n_rows))


def _get_model_inputs(
    forest: Forest, table: Table, columns: np.ndarray, categorical_columns: np.ndarray
) -> np.ndarray:
    """Return `columns` after the model's input conversions, of shape `(n_columns, n_rows)`."""
    try:
        values = table.map_columns(columns, forest.value_mappings)
    except (TypeError, ValueError) as error:
        raise UnsupportedModelError(
            "X has a non-numeric column for which the model stores no categories"
        ) from error
    if forest.casts_to_float32:
        with np.errstate(over="ignore"):
            values = values.astype(np.float32).astype(np.float64)

    is_categorical = np.isin(columns, categorical_columns)
    if not np.isnan(forest.missing_value):
        has_missing_value = ~is_categorical | forest.missing_value_applies_to_categories
        values[(values == forest.missing_value) & has_missing_value[:, None]] = np.nan
    values[is_categorical] = np.trunc(values[is_categorical])
    return np.ascontiguousarray(values)


def _find_categories(
    forest: Forest, table: Table, categorical_columns: np.ndarray
) -> dict[int, np.ndarray]:
    """Map each of `categorical_columns` to the sorted category codes that occur in `table`."""
    categories_by_column = {}
    for chunk in _split_columns(categorical_columns, table.n_rows):
        values = np.sort(_get_model_inputs(forest, table, chunk, categorical_columns))
        is_first_occurrence = (np.diff(values, prepend=np.nan) != 0) & ~np.isnan(values)
        for i, column in enumerate(chunk.tolist()):
            categories_by_column[column] = values[i][is_first_occurrence[i]]
    return categories_by_column


def _sort_edges(
    values: np.ndarray, columns: np.ndarray, n_columns: int
) -> tuple[_BinEdges, np.ndarray]:
    """Sort edges by column and then by value. Also return the sorting permutation."""
    # Sorting in two passes lets NumPy use its fastest algorithm for each dtype.
    order = np.argsort(values)
    narrow_columns = columns.astype(np.min_scalar_type(n_columns))
    order = order[np.argsort(narrow_columns[order], kind="stable")]
    starts = np.searchsorted(columns[order], np.arange(n_columns + 1))
    return _BinEdges(values[order], starts), order


def _allocate_output(n_rows: int, n_columns: int, n_edges: int) -> _BinningOutput:
    max_global_bins = n_edges + 2 * n_columns
    return _BinningOutput(
        row_bins=np.empty((n_columns, n_rows), dtype=np.int32),
        bin_starts=np.zeros(n_columns + 1, dtype=np.intp),
        bin_probability=np.zeros(max_global_bins),
        representative_rows=np.zeros(max_global_bins, dtype=np.intp),
        bin_above_edge=np.empty(n_edges, dtype=np.intp),
    )


def _list_left_bins(
    forest: Forest, categorical_nodes: np.ndarray, categories_by_column: dict[int, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return `left_bin_starts` and `left_bins` for the conditions of `categorical_nodes`."""
    bin_lookups = {
        column: {category: i for i, category in enumerate(categories.tolist())}
        for column, categories in categories_by_column.items()
    }
    left_bins: list[int] = []
    starts = [0]
    for node in categorical_nodes.tolist():
        bin_of_category = bin_lookups[forest.column[node]]
        left_bins += [
            bin_of_category[category]
            for category in forest.left_categories[node].tolist()
            if category in bin_of_category
        ]
        if forest.missing_goes_left[node]:
            left_bins.append(len(bin_of_category))  # the NaN bin
        starts.append(len(left_bins))
    return np.array(starts, dtype=np.intp), np.array(left_bins, dtype=np.intp)


@jit_kernel
def _bin_columns(
    values: np.ndarray,
    first_column: int,
    edges: _BinEdges,
    weights: np.ndarray,
    output: _BinningOutput,
) -> None:
    """Bin `values`, the consecutive columns from `first_column` on. Earlier ones must be binned."""
    bin_starts = output.bin_starts
    for column in range(first_column, first_column + len(values)):
        x = values[column - first_column]
        row_bins = output.row_bins[column]
        first_edge = edges.starts[column]
        column_edges = edges.values[first_edge : edges.starts[column + 1]]
        n_edges = len(column_edges)

        # Find each row's interval, by a branchless binary search that advances all rows together.
        for i in range(len(x)):
            row_bins[i] = 0
        n_remaining = n_edges
        while n_remaining > 0:
            half = (n_remaining + 1) // 2
            for i in range(len(x)):
                row_bins[i] += half * (column_edges[np.uint32(row_bins[i] + half - 1)] < x[i])
            n_remaining -= half

        nan_interval = n_edges + 1
        interval_weights = np.zeros(n_edges + 2)
        interval_rows = np.zeros(n_edges + 2, dtype=np.intp)
        for i in range(len(x)):
            interval = nan_interval if np.isnan(x[i]) else row_bins[i]
            row_bins[i] = interval
            interval_weights[interval] += weights[i]
            interval_rows[interval] = i

        # Each interval with a positive weight becomes a bin, and the NaN interval always does.
        global_bin = bin_starts[column]
        bin_of_interval = np.zeros(n_edges + 2, dtype=np.intp)
        for interval in range(n_edges + 2):
            bin_of_interval[interval] = global_bin - bin_starts[column]
            if interval_weights[interval] > 0 or interval == nan_interval:
                output.bin_probability[global_bin] = interval_weights[interval]
                output.representative_rows[global_bin] = interval_rows[interval]
                global_bin += 1
            if interval < n_edges:
                output.bin_above_edge[first_edge + interval] = global_bin
        bin_starts[column + 1] = global_bin
        for i in range(len(x)):
            row_bins[i] = bin_of_interval[np.uint32(row_bins[i])]
