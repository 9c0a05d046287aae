"""Implement `Table` for SciPy sparse matrices and arrays."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from permsel._data.tables.base import ColumnReplacement, Table
from permsel._data.tables.encoding import EncodedColumns


class SparseTable(Table):
    """A table stored as CSR, whose native containers have the user's `native_format`.

    Only the columns that a caller requests are converted to dense arrays.
    """

    is_sparse = True

    def __init__(self, data: Any, native_format: str = "csr") -> None:
        super().__init__(data)
        self.native_format = native_format

    def __reduce__(self) -> tuple[object, ...]:
        return SparseTable, (self.data, self.native_format)

    @property
    def elements_per_row(self) -> float:
        # A value and a column index for each stored element, and one row pointer.
        return 2 * self.data.nnz / self.n_rows + 1

    @property
    def native(self) -> Any:
        return self.data.asformat(self.native_format)

    def copy_data(self) -> Any:
        return self.native.copy()

    def stack_replacements(self, replacements: Sequence[ColumnReplacement]) -> Any:
        row_counts = [len(replacement.rows) for replacement in replacements]
        replacement_of_row = np.repeat(np.arange(len(replacements)), row_counts)
        # A key identifies a pair (replacement, column).
        replaced_keys = np.concatenate(
            [i * self.n_columns + replacement.columns for i, replacement in enumerate(replacements)]
        )

        def gather_elements(rows: list[np.ndarray], *, replaced: bool) -> tuple[np.ndarray, ...]:
            """Return the COO arrays of the stacked `rows`, in the replaced or the other columns."""
            elements = self.data[np.concatenate(rows)].tocoo()
            keys = replacement_of_row[elements.row] * self.n_columns + elements.col
            mask = np.isin(keys, replaced_keys, invert=not replaced)
            return elements.data[mask], elements.row[mask], elements.col[mask]

        original_rows = [replacement.rows for replacement in replacements]
        source_rows = [replacement.source_rows for replacement in replacements]
        kept_elements = gather_elements(original_rows, replaced=False)
        new_elements = gather_elements(source_rows, replaced=True)
        values, rows, columns = map(np.concatenate, zip(kept_elements, new_elements, strict=True))
        return self._build_native(values, rows, columns, n_rows=len(replacement_of_row))

    def rotate_columns(self, rows: np.ndarray, shifts: np.ndarray) -> Any:
        elements = self.data[rows].tocoo()
        index_dtype = elements.row.dtype  # Some estimators reject 64-bit indices.
        new_rows = ((elements.row - shifts[elements.col]) % len(rows)).astype(index_dtype)
        columns = elements.col.astype(index_dtype)
        return self._build_native(elements.data, new_rows, columns, n_rows=len(rows))

    def fill_with_typical_values(self, columns: np.ndarray) -> Table:
        """Return a table in which `columns` are 0, the typical value of sparse data."""
        data = self.data.copy()
        data.data[np.isin(data.indices, columns)] = 0
        data.eliminate_zeros()
        return self._wrap_data(data)

    def to_canonical_format(self) -> Table:
        data = self.data.copy()
        data.sum_duplicates()
        return self._wrap_data(data)

    def convert_for_boosters(self) -> Table:
        """Return a table of a float `csr_matrix`, because LightGBM rejects sparse arrays."""
        dtype = np.float32 if self.data.dtype == np.float32 else np.float64
        return SparseTable(sparse.csr_matrix(self.data, dtype=dtype))

    def to_encoded_table(self) -> Table:
        return self

    @cached_property
    def encoding(self) -> EncodedColumns:
        return EncodedColumns(self.data, categories={}, categorical_columns=[])

    def get_encoded_columns(self, columns: np.ndarray) -> np.ndarray:
        return self._csc_data[:, columns].T.toarray().astype(np.float64, copy=False)

    def get_stored_elements(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        subset = self._csc_data[:, columns]
        return (
            subset.data.astype(np.float64),
            subset.indices.astype(np.intp),
            subset.indptr.astype(np.intp),
        )

    def multiply_by(self, coefficients: np.ndarray) -> np.ndarray:
        return (self.data @ coefficients.T).T

    @cached_property
    def _csc_data(self) -> Any:
        return self.data.tocsc()

    def _wrap_data(self, data: Any) -> Table:
        return SparseTable(data, self.native_format)

    def _build_native(
        self, values: np.ndarray, rows: np.ndarray, columns: np.ndarray, n_rows: int
    ) -> Any:
        """Build a native container with `n_rows` rows from COO arrays."""
        csr = type(self.data)((values, (rows, columns)), shape=(n_rows, self.n_columns))
        return csr.asformat(self.native_format)
