"""Choose the values at which a column's partial dependence is computed."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from permsel._cross_validation.context import FitContext
from permsel._data.samples.segments import convert_to_builtin
from permsel._data.tables.base import Table
from permsel._data.tables.frame import FrameTable, convert_to_pandas_series

GRID_SIZE = 20
_MAX_ROWS = 10_000  # from which the quantiles are taken


class Grid(NamedTuple):
    """Values of one column, each of which occurs in the data."""

    column: int
    rows: np.ndarray  # of the dataset, which hold the values
    values: np.ndarray  # as the user knows them
    is_ordered: bool


def make_grids(context: FitContext, columns: np.ndarray) -> list[Grid]:
    """Return the quantiles or the most frequent categories of each column that has any values."""
    if len(columns) == 0:
        return []
    data = context.data
    n_rows = len(data.input_indices)
    sample_rows = np.arange(n_rows)
    if n_rows > _MAX_ROWS:
        sample_rows = np.random.default_rng(0).choice(n_rows, _MAX_ROWS, replace=False)
    assert context.input_table is not None
    input_table = context.input_table.select_columns(columns).take(data.input_indices[sample_rows])
    encoded_table = input_table.to_encoded_table()
    all_values = encoded_table.get_encoded_columns(np.arange(len(columns)))
    is_present = np.isfinite(all_values + input_table.get_encoded_columns(np.arange(len(columns))))

    grids = []
    for i, column in enumerate(columns.tolist()):
        is_categorical = i in encoded_table.encoding.categorical_columns
        rows = np.flatnonzero(is_present[i])
        rows = rows[_choose_values(all_values[i, rows], is_categorical)]
        values = all_values[i, rows]
        is_ordered = not is_categorical
        if i in encoded_table.encoding.categories:
            is_parsed_date = not is_categorical and i in input_table.parsed_string_columns
            labels = _get_labels(encoded_table if is_parsed_date else input_table, i, rows)
            if isinstance(labels, pd.CategoricalIndex):
                is_ordered = labels.ordered
                rows = rows[labels.argsort()]
                labels = labels.sort_values()
            values = _convert_to_plain_array(labels)
        if len(rows) > 0:
            grids.append(Grid(column, sample_rows[rows], values, is_ordered))
    return grids


def _choose_values(values: np.ndarray, is_categorical: bool) -> np.ndarray:
    """Return the indices of up to `GRID_SIZE` distinct `values`, in ascending order of those."""
    order = np.argsort(values)  # `np.unique` needs a stable sort for indices, which is far slower
    starts = np.flatnonzero(values[order] != np.r_[np.nan, values[order[:-1]]])
    first_indices = order[starts]
    counts = np.diff(starts, append=len(values))
    if is_categorical or len(counts) <= GRID_SIZE:
        return first_indices[np.sort(np.argsort(-counts, kind="stable")[:GRID_SIZE])]
    ranks = (np.arange(GRID_SIZE) + 0.5) / GRID_SIZE * len(values)
    return first_indices[np.unique(counts.cumsum().searchsorted(ranks))]


def _get_labels(table: Table, column: int, rows: np.ndarray) -> pd.Index:
    """Return the original values of an encoded column."""
    if isinstance(table, FrameTable):
        return pd.Index(convert_to_pandas_series(table.data[:, column][rows]), tupleize_cols=False)
    codes = table.get_encoded_columns(np.array([column]))[0, rows]
    return table.encoding.categories[column][codes.astype(np.intp)]


def _convert_to_plain_array(labels: pd.Index) -> np.ndarray:
    """Convert `labels` to NumPy's or built-in types. A time in a zone becomes its local time."""
    if labels.inferred_type.startswith("date"):
        return pd.DatetimeIndex(labels).tz_localize(None).to_numpy()
    values = np.asarray(labels)
    if values.dtype != object:
        return values
    return np.fromiter(map(convert_to_builtin, values), object)
