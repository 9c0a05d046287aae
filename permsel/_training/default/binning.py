"""Quantile bins, which are the only view of X that the default model has.

The bins depend on the order of a column's values and not on their scale, and they do not use y.

Column j has the *global* bins from `bin_starts[j]` to `bin_starts[j + 1] - 1`. The last of them is
for missing values. A *code* is the index of a bin within its column.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from permsel._data.tables.base import Table
from permsel._utils.chunking import split_into_chunks
from permsel._utils.jit import jit_kernel

N_QUANTILE_BINS = 31
# A frequent value closes the bin before it early, which can double the number of bins.
MAX_ORDERED_BINS = 2 * N_QUANTILE_BINS + 1
_ELEMENTS_PER_CHUNK = 2**22


class Bins(NamedTuple):
    """The bins of some columns of a table. Each category has a bin of its own."""

    columns: np.ndarray  # (n_columns,): indices into the table
    is_categorical: np.ndarray  # (n_columns,)
    zero_codes: np.ndarray  # (n_columns,): the code of the value 0
    bin_starts: np.ndarray  # (n_columns + 1,)
    max_values: np.ndarray  # (n_global_bins,): the largest value in the bin; NaN for missing values

    @property
    def column_of_bin(self) -> np.ndarray:
        """For each global bin, the index of its column within `columns`."""
        return np.repeat(np.arange(len(self.columns)), np.diff(self.bin_starts))

    def select_columns(self, is_selected: np.ndarray) -> Bins:
        n_bins = np.diff(self.bin_starts)
        return Bins(
            columns=self.columns[is_selected],
            is_categorical=self.is_categorical[is_selected],
            zero_codes=self.zero_codes[is_selected],
            bin_starts=np.cumulative_sum(n_bins[is_selected], include_initial=True),
            max_values=self.max_values[np.repeat(is_selected, n_bins)],
        )


class BinnedColumns(NamedTuple):
    """The codes of a table, in compressed sparse column layout. Implicit zeros have no code."""

    bins: Bins
    codes: np.ndarray
    rows: np.ndarray  # the row of each code; empty for a dense table
    column_starts: np.ndarray  # (n_columns + 1,)
    n_rows: int

    def to_float_matrix(self) -> np.ndarray | sparse.csc_matrix:
        """Return the codes minus the code of 0, so that zeros stay zeros, or NaN where missing."""
        values = _convert_to_floats(self)
        shape = (self.n_rows, len(self.bins.columns))
        if len(values) == shape[0] * shape[1] and len(self.rows) == 0:
            return values.reshape(shape, order="F")
        return sparse.csc_matrix((values, self.rows, self.column_starts), shape)


def compute_min_bin_size(n_rows: int) -> int:
    """Return the number of rows below which infrequent values share a bin."""
    return 1 if n_rows < 200 else 3


def find_bins(table: Table, columns: np.ndarray) -> Bins:
    """Find the bins of `columns`, from all rows of `table`."""
    is_categorical = np.isin(columns, table.encoding.categorical_columns)
    min_bin_size = compute_min_bin_size(table.n_rows)
    max_values = [np.empty(0)]
    for chunk in _split_columns(table, len(columns)):
        values, _, starts = table.get_stored_elements(columns[chunk])
        if table.is_sparse:
            values = values[np.lexsort((values, np.repeat(chunk, np.diff(starts))))]
        else:
            values = np.sort(values.reshape(len(chunk), -1)).ravel()
        max_values.append(
            _find_max_values(values, starts, is_categorical[chunk], table.n_rows, min_bin_size)
        )

    all_max_values = np.concatenate(max_values)
    bin_starts = np.r_[0, 1 + np.flatnonzero(np.isnan(all_max_values))]
    n_negative = np.diff(np.cumulative_sum(all_max_values < 0, include_initial=True)[bin_starts])
    zero_codes = np.minimum(n_negative, np.diff(bin_starts) - 2)
    return Bins(columns, is_categorical, zero_codes, bin_starts, all_max_values)


def apply_bins(table: Table, bins: Bins) -> BinnedColumns:
    """Encode the columns of `bins`. A value above the last bin belongs to that bin."""
    dtype = np.uint8 if np.diff(bins.bin_starts).max(initial=0) <= 256 else np.uint32
    codes = [np.empty(0, dtype)]
    rows = [np.empty(0, np.intp)]
    column_sizes = [np.zeros(1, np.intp)]
    for chunk in _split_columns(table, len(bins.columns)):
        values, chunk_rows, starts = table.get_stored_elements(bins.columns[chunk])
        codes.append(np.empty(len(values), dtype))
        _search_bins(values, starts, bins.bin_starts[chunk[0] :], bins.max_values, codes[-1])
        rows.append(chunk_rows)
        column_sizes.append(np.diff(starts))
    column_starts = np.cumsum(np.concatenate(column_sizes))
    return BinnedColumns(
        bins, np.concatenate(codes), np.concatenate(rows), column_starts, table.n_rows
    )


def _split_columns(table: Table, n_columns: int) -> list[np.ndarray]:
    if n_columns == 0:
        return []
    chunk_size = max(1, int(_ELEMENTS_PER_CHUNK / max(table.elements_per_column, 1)))
    return split_into_chunks(np.arange(n_columns), chunk_size)


@jit_kernel
def _find_max_values(
    sorted_values: np.ndarray,
    column_starts: np.ndarray,
    is_categorical: np.ndarray,
    n_rows: int,
    min_bin_size: int,
) -> np.ndarray:
    """Return `Bins.max_values`. A value that would fill a quantile bin gets a bin of its own."""
    max_values = np.empty(len(sorted_values) + 2 * len(is_categorical))
    distinct = np.empty(n_rows + 1)
    counts = np.empty(n_rows + 1, np.intp)
    n_bins = 0
    for j in range(len(is_categorical)):
        values = sorted_values[column_starts[j] : column_starts[j + 1]]
        n_distinct = _count_distinct(values, n_rows - len(values), distinct, counts)

        frequent_count = counts[:n_distinct].sum() / N_QUANTILE_BINS
        n_other_rows = 0
        n_other_bins = N_QUANTILE_BINS
        for count in counts[:n_distinct]:
            if count >= frequent_count:
                n_other_bins -= 1
            else:
                n_other_rows += count
        bin_size = max(n_other_rows / max(n_other_bins, 1), min_bin_size)
        if is_categorical[j] or n_distinct <= N_QUANTILE_BINS:
            bin_size = 0

        n_pending_rows = 0
        for i in range(n_distinct - 1):
            n_pending_rows += counts[i]
            if n_pending_rows >= bin_size or max(counts[i], counts[i + 1]) >= frequent_count:
                max_values[n_bins] = distinct[i]
                n_bins += 1
                n_pending_rows = 0
        max_values[n_bins] = distinct[n_distinct - 1] if n_distinct else 0
        max_values[n_bins + 1] = np.nan
        n_bins += 2
    return max_values[:n_bins].copy()


@jit_kernel
def _count_distinct(
    sorted_values: np.ndarray, n_implicit_zeros: int, distinct: np.ndarray, counts: np.ndarray
) -> int:
    """Write the distinct values other than NaN and their counts, and return their number."""
    n_distinct = 0
    for i in range(len(sorted_values) + 1):
        value = sorted_values[i] if i < len(sorted_values) else np.nan
        if n_implicit_zeros and not value < 0:
            distinct[n_distinct] = 0
            counts[n_distinct] = n_implicit_zeros
            n_distinct += 1
            n_implicit_zeros = 0
        if np.isnan(value):
            break
        if n_distinct and value == distinct[n_distinct - 1]:
            counts[n_distinct - 1] += 1
        else:
            distinct[n_distinct] = value
            counts[n_distinct] = 1
            n_distinct += 1
    return n_distinct


@jit_kernel
def _search_bins(
    values: np.ndarray,
    column_starts: np.ndarray,
    bin_starts: np.ndarray,
    max_values: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Write the code of each value into `codes`."""
    for j in range(len(column_starts) - 1):
        column_values = values[column_starts[j] : column_starts[j + 1]]
        column_codes = codes[column_starts[j] : column_starts[j + 1]]
        edges = max_values[bin_starts[j] : bin_starts[j + 1] - 2]
        for i in range(len(column_values)):
            value = column_values[i]
            code = 0
            if np.isnan(value):
                code = len(edges) + 1
            elif len(edges) > MAX_ORDERED_BINS:
                code = int(np.searchsorted(edges, value))
            else:  # this loop is vectorized, and takes an eighth of the time of a binary search
                for k in range(len(edges)):
                    code += edges[k] < value
            column_codes[i] = code


@jit_kernel
def _convert_to_floats(binned: BinnedColumns) -> np.ndarray:
    bins = binned.bins
    values = np.empty(len(binned.codes), np.float32)
    for j in range(len(bins.columns)):
        missing_code = bins.bin_starts[j + 1] - bins.bin_starts[j] - 1
        for i in range(binned.column_starts[j], binned.column_starts[j + 1]):
            code = np.intp(binned.codes[i])
            values[i] = np.nan if code == missing_code else code - bins.zero_codes[j]
    return values


@jit_kernel
def build_histogram(
    binned: BinnedColumns,
    column: int,
    row_statistics: np.ndarray,
    totals: tuple[float, float],
    histogram: np.ndarray,
) -> None:
    """Sum `row_statistics`, of shape (n_rows, 2) with the column sums `totals`, by code."""
    codes = binned.codes[binned.column_starts[column] : binned.column_starts[column + 1]]
    rows = binned.rows[binned.column_starts[column] : binned.column_starts[column + 1]]
    for code in range(len(histogram)):
        histogram[code, 0] = 0
        histogram[code, 1] = 0
    if len(binned.rows) == 0:
        for i in range(len(codes)):
            histogram[codes[i], 0] += row_statistics[i, 0]
            histogram[codes[i], 1] += row_statistics[i, 1]
    for i in range(len(rows)):
        histogram[codes[i], 0] += row_statistics[np.uintp(rows[i]), 0]
        histogram[codes[i], 1] += row_statistics[np.uintp(rows[i]), 1]
    if len(codes) < binned.n_rows:
        first_remainder, second_remainder = totals
        for code in range(len(histogram)):
            first_remainder -= histogram[code, 0]
            second_remainder -= histogram[code, 1]
        histogram[binned.bins.zero_codes[column], 0] += first_remainder
        histogram[binned.bins.zero_codes[column], 1] += second_remainder


@jit_kernel
def build_all_histograms(binned: BinnedColumns, row_statistics: np.ndarray) -> np.ndarray:
    """Sum `row_statistics`, of shape (n_rows, 2), by global bin."""
    bin_starts = binned.bins.bin_starts
    histograms = np.empty((bin_starts[-1], 2))
    totals = row_statistics[:, 0].sum(), row_statistics[:, 1].sum()
    for j in range(len(bin_starts) - 1):
        histogram = histograms[bin_starts[j] : bin_starts[j + 1]]
        build_histogram(binned, j, row_statistics, totals, histogram)
    return histograms


@jit_kernel
def sum_bin_values(binned: BinnedColumns, bin_values: np.ndarray) -> np.ndarray:
    """Sum `bin_values`, of shape (n_outputs, n_global_bins), over the bins of each row."""
    bins = binned.bins
    sums = np.zeros((len(bin_values), binned.n_rows))
    for output in range(len(bin_values)):
        zero_sum = 0.0
        for j in range(len(bins.columns)):
            values = bin_values[output, bins.bin_starts[j] : bins.bin_starts[j + 1]]
            zero_value = values[bins.zero_codes[j]]
            zero_sum += zero_value
            start = binned.column_starts[j]
            for i in range(start, binned.column_starts[j + 1]):
                row = binned.rows[i] if len(binned.rows) else i - start
                sums[output, row] += values[binned.codes[i]] - zero_value
        for row in range(binned.n_rows):
            sums[output, row] += zero_sum
    return sums
