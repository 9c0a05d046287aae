"""Define `Table`, the interface to X that all later stages use, and its NumPy implementations.

`containers.as_table(X)` wraps the user's container. Whatever differs between containers is a
member of `Table`, so no later stage needs to check which one it has.

- `ArrayTable` wraps a 2D NumPy array of any dtype.
- `frame.FrameTable` wraps an eager data frame (pandas, polars, pyarrow, ...) through narwhals.
- `sparse.SparseTable` wraps a SciPy sparse matrix or array.
- `EncodedTable` wraps the numeric matrix that the default model is trained on.

A table offers two views of its data:

- The *native* view is for the user's estimator. It has the container type, dtypes and column names
  of X. `native` may be X itself, whereas `copy_data`, `stack_replacements` and `rotate_columns`
  return new containers, which an estimator may modify.
- The *encoded* view is for permsel's own computations. Numbers keep their values, other values
  become ordinal codes, and missing values become NaN. `encoding` holds this view, with shape
  `(n_rows, n_columns)`. `get_encoded_columns` returns a part of it as dense float64, *transposed*.

Conventions:

- `rows` and `columns` are arrays of integer positions, never labels or masks.
- No method modifies the data. Derived tables may share memory with it.
- The encoding is computed on first use, from the values that the table contains. A table from
  `take` therefore numbers its categories anew, and codes of different tables are not comparable.
  An `EncodedTable` keeps its codes, and `map_columns` converts to the codes of a fitted model.
- A pickled table contains its data, but no cached properties.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from permsel._data.tables.encoding import (
    EncodedColumns,
    ValueMapping,
    ValueMappings,
    encode_columns,
    exceeds_float_precision,
)
from permsel._data.tables.string_columns import (
    ParsedStringColumn,
    apply_parsed_columns,
    parse_string_columns,
)


class ColumnReplacement(NamedTuple):
    """A copy of `rows` in which `columns` take their values from `source_rows`."""

    rows: np.ndarray
    columns: np.ndarray
    source_rows: np.ndarray  # One for each of `rows`.


def make_default_names(n_columns: int) -> list[Hashable]:
    """Return the names x0, x1, ... that scikit-learn gives to the columns of an array."""
    return [f"x{j}" for j in range(n_columns)]


def rotate_rows(rows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return `np.roll(rows, -shift)` for all `shifts`, with shape `(len(shifts), len(rows))`."""
    return sliding_window_view(np.tile(rows, 2), len(rows))[shifts % len(rows)]


class Table(ABC):
    """A read-only 2D table in any supported container.

    The default implementations of the methods assume that `data` is indexed like a NumPy array.
    """

    is_sparse = False  # Whether zeros may be implicit.

    def __init__(self, data: Any) -> None:
        self.data = data
        self.n_rows, self.n_columns = data.shape

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.data,)

    # Metadata

    @property
    def names(self) -> list[Hashable] | None:
        """The column names, or None if the container has none."""
        return None

    @property
    def categorical_dtype_columns(self) -> list[int]:
        """The indices of the columns that have a categorical dtype."""
        return []

    @property
    def dtype_kind(self) -> str | None:
        """NumPy's `dtype.kind`, or None if the container has a dtype per column."""
        return self.data.dtype.kind

    @property
    def elements_per_row(self) -> float:
        """The mean storage size of a row, in array elements."""
        return self.n_columns

    @property
    def elements_per_column(self) -> float:
        """The mean storage size of a column, in array elements."""
        return self.elements_per_row * self.n_rows / self.n_columns

    # The native view

    @property
    def native(self) -> Any:
        """The data in the user's container type, which is not necessarily a copy."""
        return self.data

    def copy_data(self) -> Any:
        """Return a copy of `native` for an estimator, which may modify it in place."""
        return copy(self.native)

    @abstractmethod
    def stack_replacements(self, replacements: Sequence[ColumnReplacement]) -> Any:
        """Return the rows of all `replacements`, stacked vertically in one native container."""

    @abstractmethod
    def rotate_columns(self, rows: np.ndarray, shifts: np.ndarray) -> Any:
        """Return `rows` in a native container, with column j rolled by `-shifts[j]` among them."""

    def convert_for_output(self, library: str) -> Any:
        """Return a container that `set_output` converts to a frame of `library` without loss."""
        return self.native

    # Derived tables

    def take(self, rows: np.ndarray) -> Table:
        """Return a table with a copy of `rows`."""
        return self._wrap_data(self.data[rows])

    def select_columns(self, columns: np.ndarray) -> Table:
        """Return a table with only `columns`."""
        return self._wrap_data(self.data[:, columns])

    def rename_columns(self, names: Sequence[Hashable]) -> Table:
        """Return a table with the column `names`, if the container supports names."""
        return self

    @abstractmethod
    def fill_with_typical_values(self, columns: np.ndarray) -> Table:
        """Return a table in which each of `columns` is constant: its median, or else its mode."""

    def consolidate_storage(self) -> Table:
        """Return an equal table whose rows are fast to take many times."""
        return self

    def to_canonical_format(self) -> Table:
        """Return a table that stores each element at most once."""
        return self

    def convert_for_boosters(self) -> Table:
        """Return a table with a container type and dtypes that LightGBM and XGBoost accept."""
        return self

    def to_encoded_table(self) -> Table:
        """Return the numeric table that the default model is trained on.

        In addition to `encoding`, strings that represent numbers or dates are parsed, and the
        missing values of a categorical column become a category.
        """
        encoding = apply_parsed_columns(self.encoding, self.parsed_string_columns)
        return EncodedTable(encoding.encode_missing_as_category())

    def drop_encoding(self) -> Table:
        """Return a table of the same data, without any metadata that the container lacks."""
        return self

    def _wrap_data(self, data: Any) -> Table:
        """Wrap `data` in a table of the same type as this one."""
        return type(self)(data)

    # The encoded view

    @property
    @abstractmethod
    def encoding(self) -> EncodedColumns:
        """All columns as numbers, with the categories that their codes refer to."""

    @cached_property
    def parsed_string_columns(self) -> dict[int, ParsedStringColumn]:
        """The string columns that represent numbers, dates or integer codes, by column index."""
        return parse_string_columns(self.encoding)

    def get_encoded_columns(self, columns: np.ndarray) -> np.ndarray:
        """Return the encoded `columns` as a new float64 array of shape `(len(columns), n_rows)`.

        The encoded values of a column sort and compare like its original values.
        """
        return np.asarray(self.encoding.values.T[columns], dtype=np.float64)

    def get_stored_elements(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the encoded `columns` as the CSC arrays `(data, indices, indptr)`.

        A dense table stores every row, and leaves `indices` empty.
        """
        indptr = np.arange(len(columns) + 1) * self.n_rows
        return self.get_encoded_columns(columns).ravel(), np.empty(0, np.intp), indptr

    def map_columns(self, columns: np.ndarray, mappings: ValueMappings) -> np.ndarray:
        """Return `columns` as a fitted model encodes them, with shape `(len(columns), n_rows)`.

        A column in `mappings` is mapped accordingly. Any other keeps its original values, which
        must be numeric.
        """
        values = self.get_encoded_columns(columns)
        categories = self.encoding.categories
        if not categories and not mappings:
            return values

        for i in np.flatnonzero(np.isin(columns, [*categories, *mappings])):
            column = columns[i]
            is_present = ~np.isnan(values[i])
            labels = values[i, is_present]
            if column in categories:
                labels = categories[column][labels.astype(np.intp)]

            mapping = mappings.get(column)
            if mapping is None:
                values[i, is_present] = labels
            elif isinstance(mapping, ValueMapping):
                values[i] = mapping.numbers[-1]
                values[i, is_present] = mapping.numbers[mapping.labels.get_indexer(labels)]
            else:
                codes = mapping.get_indexer(labels)
                values[i, is_present] = np.where(codes < 0, np.nan, codes)
        return values

    def apply_mappings(self, mappings: ValueMappings) -> Table:
        """Return all columns as `map_columns` encodes them, or this table without `mappings`."""
        if not mappings:
            return self
        return ArrayTable(self.map_columns(np.arange(self.n_columns), mappings).T)

    def multiply_by(self, coefficients: np.ndarray) -> np.ndarray:
        """Return `coefficients @ encoding.values.T`, with shape `(n_outputs, n_rows)`."""
        # einsum casts without a full copy, and its sums do not depend on the number of threads.
        return np.einsum("kj,ij->ki", coefficients, self.encoding.values)

    def _find_typical_rows(self, columns: np.ndarray) -> np.ndarray:
        """Return for each of `columns` a row that has its median, or its mode if categorical."""
        values = self.get_encoded_columns(columns)
        median_ranks = np.count_nonzero(~np.isnan(values), axis=1) // 2
        rows = np.argsort(values, axis=1)[np.arange(len(values)), median_ranks]
        for i in np.flatnonzero(np.isin(columns, self.encoding.categorical_columns)):
            _, first_rows, counts = np.unique(values[i], return_index=True, return_counts=True)
            rows[i] = first_rows[counts.argmax()]
        return rows


class ArrayTable(Table):
    """A table backed by a 2D NumPy array of any dtype."""

    @cached_property
    def encoding(self) -> EncodedColumns:
        kind = self.data.dtype.kind
        if kind in "fb" or (kind in "iu" and not exceeds_float_precision(self.data)):
            return EncodedColumns(self.data, categories={}, categorical_columns=[])
        return encode_columns(
            np.empty(self.data.shape), dict(enumerate(self.data.T)), categorical_dtype_columns=[]
        )

    def stack_replacements(self, replacements: Sequence[ColumnReplacement]) -> np.ndarray:
        stacked = self.data[np.concatenate([replacement.rows for replacement in replacements])]
        start = 0
        for rows, columns, source_rows in replacements:
            stop = start + len(rows)
            stacked[start:stop, columns] = self.data[source_rows[:, None], columns]
            start = stop
        return stacked

    def rotate_columns(self, rows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        windows = sliding_window_view(self.data[np.tile(rows, 2)].T, len(rows), axis=1)
        return np.ascontiguousarray(windows[np.arange(self.n_columns), shifts % len(rows)].T)

    def fill_with_typical_values(self, columns: np.ndarray) -> Table:
        data = self.data.copy()
        data[:, columns] = data[self._find_typical_rows(columns), columns]
        return ArrayTable(data)


class EncodedTable(ArrayTable):
    """A table of encoded values, whose row and column subsets keep the codes and categories."""

    def __init__(self, encoding: EncodedColumns) -> None:
        super().__init__(encoding.values)
        self.encoding = encoding

    def __reduce__(self) -> tuple[object, ...]:
        return EncodedTable, (self.encoding,)

    def take(self, rows: np.ndarray) -> Table:
        return EncodedTable(self.encoding._replace(values=self.data[rows]))

    def select_columns(self, columns: np.ndarray) -> Table:
        return EncodedTable(self.encoding.select(columns))

    def drop_encoding(self) -> Table:
        return ArrayTable(self.data)
