"""Implement `Table` for eager data frames."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.dtypes import DType

from permsel._data.tables.base import ColumnReplacement, Table, rotate_rows
from permsel._data.tables.encoding import (
    INT128_DTYPES,
    EncodedColumns,
    encode_columns,
    exceeds_float_precision,
    series_to_numpy,
)
from permsel._data.tables.string_columns import apply_parsed_columns

_MAX_ROWS_TO_CONSOLIDATE = 10_000  # in a longer column, the overhead of its block is negligible


class FrameTable(Table):
    """A table backed by any eager frame that narwhals supports. `data` is the `nw.DataFrame`."""

    def __reduce__(self) -> tuple[object, ...]:
        return _wrap_native_frame, (self.native,)

    @cached_property
    def names(self) -> list[Hashable]:
        return self.data.columns

    @cached_property
    def dtypes(self) -> list[DType]:
        """The narwhals dtype of each column."""
        return list(self.data.schema.values())

    @cached_property
    def categorical_dtype_columns(self) -> list[int]:
        return [j for j, dtype in enumerate(self.dtypes) if dtype in (nw.Categorical, nw.Enum)]

    @property
    def dtype_kind(self) -> None:
        return None

    @property
    def is_pandas(self) -> bool:
        return self.data.implementation.is_pandas()

    @property
    def native(self) -> Any:
        return self.data.to_native()

    def copy_data(self) -> Any:
        return self.data.clone().to_native()

    def stack_replacements(self, replacements: Sequence[ColumnReplacement]) -> Any:
        rows = np.concatenate([replacement.rows for replacement in replacements])
        source_rows_by_column: dict[int, np.ndarray] = defaultdict(rows.copy)
        start = 0
        for replacement in replacements:
            stop = start + len(replacement.rows)
            for j in replacement.columns.tolist():
                source_rows_by_column[j][start:stop] = replacement.source_rows
            start = stop
        return self.take(rows)._replace_columns(self, source_rows_by_column).to_native()

    def rotate_columns(self, rows: np.ndarray, shifts: np.ndarray) -> Any:
        source_rows = rotate_rows(rows, shifts)
        if not self.is_pandas:
            return self.take(rows)._replace_columns(self, dict(enumerate(source_rows))).to_native()
        frame = self.native
        rotated = _take_along_pandas_columns(frame, source_rows)
        rotated.index = frame.index[rows]
        rotated.columns = frame.columns
        return rotated

    def convert_for_output(self, library: str) -> Any:
        # scikit-learn converts between libraries through one array, which loses the column dtypes.
        if library == "polars" and not self.data.implementation.is_polars():
            return self.data.to_polars()
        if library != "pandas" or self.is_pandas:
            return self.native
        return convert_to_pandas(self.data)

    def take(self, rows: np.ndarray) -> FrameTable:
        subset = self.data[rows, :]
        # For all rows in order, pandas returns a view, which an estimator could modify.
        table = FrameTable(subset.clone() if len(rows) == self.n_rows else subset)
        table.dtypes = self.dtypes
        return table

    def consolidate_storage(self) -> Table:
        # `read_csv` gives each column a block of its own, and a copy merges those of one dtype.
        if self.is_pandas and self.n_rows <= _MAX_ROWS_TO_CONSOLIDATE:
            return FrameTable(self.data.clone())
        return self

    def select_columns(self, columns: np.ndarray) -> Table:
        return FrameTable(self.data[:, columns.tolist()])

    def rename_columns(self, names: Sequence[Hashable]) -> Table:
        if self.is_pandas:  # `rename` would map each level of a MultiIndex separately.
            index = pd.Index(names, tupleize_cols=False)
            return _wrap_native_frame(self.native.set_axis(index, axis=1))
        return FrameTable(self.data.rename(dict(zip(self.names, names, strict=True))))

    def fill_with_typical_values(self, columns: np.ndarray) -> Table:
        typical_rows = zip(columns.tolist(), self._find_typical_rows(columns), strict=True)
        source_rows_by_column = {j: np.full(self.n_rows, row) for j, row in typical_rows}
        return FrameTable(self._replace_columns(self, source_rows_by_column))

    def convert_for_boosters(self) -> Table:
        """Return this table if boosters accept it, and otherwise a converted pandas frame.

        In that frame, times are ranks, and strings are parsed or else categorical.
        """
        if self._has_booster_dtypes():
            return self

        encoding = apply_parsed_columns(self.encoding, self.parsed_string_columns)
        frame = convert_to_pandas(self.data).copy(deep=False)
        for j, dtype in enumerate(frame.dtypes):
            if j not in encoding.categorical_columns:
                if _is_unsupported_pandas_dtype(dtype) or not pd.api.types.is_numeric_dtype(dtype):
                    frame.isetitem(j, encoding.values[:, j])
                continue
            if dtype != "category":
                codes = np.nan_to_num(encoding.values[:, j], nan=-1).astype(np.intp)
                frame.isetitem(j, pd.Categorical.from_codes(codes, encoding.categories[j]))
            column = frame.iloc[:, j]
            if _is_unsupported_pandas_dtype(column.dtype):
                frame.isetitem(j, column.cat.rename_categories(range(len(column.cat.categories))))
        return _wrap_native_frame(frame)

    @cached_property
    def encoding(self) -> EncodedColumns:
        columns_by_dtype = defaultdict(list)
        for j, dtype in enumerate(self.dtypes):
            columns_by_dtype[dtype].append(j)
        has_single_dtype = len(columns_by_dtype) == 1

        # Convert the numeric columns in one block per dtype, and the remaining ones individually.
        values = np.empty(self.data.shape, order="F")
        remaining_columns = set(range(self.n_columns))
        for dtype, columns in columns_by_dtype.items():
            if not _is_numpy_numeric_dtype(dtype):
                continue
            block = (self.data if has_single_dtype else self.data[:, columns]).to_numpy()
            if block.dtype == object or (dtype.is_integer() and exceeds_float_precision(block)):
                continue
            if has_single_dtype:
                return EncodedColumns(block, categories={}, categorical_columns=[])
            values[:, columns] = block
            remaining_columns.difference_update(columns)

        arrays = {j: series_to_numpy(self.data[:, j]) for j in remaining_columns}
        return encode_columns(values, arrays, self.categorical_dtype_columns)

    def _has_booster_dtypes(self) -> bool:
        """Return whether LightGBM and XGBoost accept the dtypes of all columns."""
        other_dtypes = (nw.Boolean, nw.Categorical, nw.Enum) if self.is_pandas else (nw.Boolean,)
        if self.is_pandas and any(map(_is_unsupported_pandas_dtype, self.native.dtypes)):
            return False
        if not self.is_pandas and nw.Float16 in self.dtypes:  # LightGBM would abort the process
            return False
        return all(_is_numpy_numeric_dtype(dtype) or dtype in other_dtypes for dtype in self.dtypes)

    def _replace_columns(
        self, source: Table, source_rows_by_column: Mapping[int, np.ndarray]
    ) -> nw.DataFrame:
        """Return `data` with each column j replaced by `source[source_rows_by_column[j], j]`."""
        if self.is_pandas:  # narwhals would split the frame into all of its columns
            frame = self.native.copy(deep=False)
            for j, source_rows in source_rows_by_column.items():
                frame.isetitem(j, source.native.iloc[source_rows, j].set_axis(frame.index))
            return nw.from_native(frame, eager_only=True)
        columns = [
            nw.maybe_reset_index(source.data[:, j][source_rows])
            for j, source_rows in source_rows_by_column.items()
        ]
        return self.data.with_columns(columns) if columns else self.data


def _wrap_native_frame(frame: Any) -> FrameTable:
    return FrameTable(nw.from_native(frame, eager_only=True))


def _is_numpy_numeric_dtype(dtype: DType) -> bool:
    """Return whether `dtype` is a float or integer type that NumPy has too."""
    return (dtype.is_float() or dtype.is_integer()) and dtype not in INT128_DTYPES


def _is_unsupported_pandas_dtype(dtype: object) -> bool:
    """Return whether boosters reject `dtype`.

    They reject Arrow dtypes, and categories that they cannot serialize, such as intervals.
    """
    if isinstance(dtype, pd.CategoricalDtype):
        return dtype.categories.inferred_type not in ("string", "integer", "empty")
    return isinstance(dtype, pd.ArrowDtype)


def _take_along_pandas_columns(frame: pd.DataFrame, source_rows: np.ndarray) -> pd.DataFrame:
    """Take the rows `source_rows[j]` from each column j, into a frame with default labels.

    Columns of one numeric NumPy dtype are taken as a block. Taking them individually would double
    the time of an importance measurement.
    """
    columns_by_dtype = defaultdict(list)
    other_columns = {}
    for j, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            columns_by_dtype[dtype].append(j)
        else:
            other_columns[j] = pd.Series(frame.iloc[:, j].array.take(source_rows[j]), dtype=dtype)

    blocks = [pd.DataFrame(other_columns)] if other_columns else []
    for columns in columns_by_dtype.values():
        block = frame if len(columns) == frame.shape[1] else frame.take(columns, axis=1)
        values = np.take_along_axis(block.to_numpy(), source_rows[columns].T, axis=0)
        blocks.append(pd.DataFrame(values, columns=columns))
    return pd.concat(blocks, axis=1).sort_index(axis=1)


def convert_to_pandas(frame: nw.DataFrame) -> pd.DataFrame:
    """Convert `frame` as its library would, but never to floats that merge distinct integers.

    Each column stays a column, whatever pandas metadata the frame has.
    """
    if frame.implementation.is_pandas_like():
        return frame.to_pandas()
    columns = {series.name: convert_to_pandas_series(series) for series in frame.iter_columns()}
    return pd.DataFrame(columns, copy=False)


def convert_to_pandas_series(series: nw.Series) -> pd.Series:
    """Convert `series`, with its time zone, its categories and all digits of its integers."""
    dtype = series.dtype
    if series.implementation.is_pandas_like():
        return series.to_pandas()
    series = series.alias("values")  # polars would interpret some names as patterns
    if dtype in INT128_DTYPES:
        return pd.Series(series_to_numpy(series))
    if dtype.is_integer() and series.null_count():
        return pd.Series(series_to_numpy(series), dtype=str(dtype))  # nullable, such as "Int64"
    if dtype in (nw.Categorical, nw.Enum, nw.Datetime):
        converted = series.to_frame().to_pandas().iloc[:, 0]
        if dtype == nw.Categorical and not converted.cat.ordered:  # the order is that of first use
            return converted.cat.reorder_categories(converted.cat.categories.sort_values())
        return converted
    if dtype == nw.Decimal:  # as objects, no estimator would accept them
        return pd.Series(series.cast(nw.Float64).to_numpy())
    return pd.Series(series_to_numpy(series))
