"""Extract the selected columns from X, for `transform` and `inverse_transform`.

Columns are matched by name if X has names both now and at fit time, and by position otherwise.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import validate_data

from permsel._data.tables.containers import (
    as_frame,
    is_arrow_dataset,
    project_duckdb_relation,
    wrap_container,
)
from permsel._data.tables.frame import FrameTable
from permsel._reporting.fit_statistics import ColumnDiagnostics
from permsel._reporting.formatting import format_count, format_list

_MAX_LISTED_COLUMNS = 10  # in an error message


class ColumnSelector:
    """Select columns from any supported container.

    `selected_indices` refer to the `columns` that `selector` was fitted on.
    """

    def __init__(
        self, selector: BaseEstimator, columns: ColumnDiagnostics, selected_indices: np.ndarray
    ) -> None:
        self._selector = selector
        self._n_fitted_columns = columns.n_features_in_
        self._fitted_names = columns.names
        self._selected_indices = selected_indices
        self._selected_names = columns.labels[selected_indices].tolist()

    def transform(self, X: Any, output_library: str, ensure_all_finite: bool) -> Any:
        """Return the selected columns. `output_library` is the value from `set_output`."""
        frame = as_frame(X)
        if isinstance(frame, nw.LazyFrame):
            _check_lazy_output(output_library)
            return self._select_from_lazy_frame(frame)
        if is_arrow_dataset(X):
            _check_lazy_output(output_library)
            return self._select_from_arrow_dataset(X)

        table = wrap_container(X) if frame is None else FrameTable(frame)
        selected = table.select_columns(self._locate_selected(table.names, table.n_columns))
        if self._fitted_names is None:
            selected = selected.rename_columns(self._selected_names)
        if ensure_all_finite and table.dtype_kind == "f":
            assert_all_finite(table.data, input_name="X")  # as in SelectFromModel
        return selected.convert_for_output(output_library)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return an array with the columns of X at their fitted positions, and zeros elsewhere."""
        table = wrap_container(X)
        n_selected = len(self._selected_indices)
        if table.n_columns != n_selected:
            raise ValueError(
                "X has a different shape than during fitting: it has "
                f"{format_count(table.n_columns, 'column')}, but transform returns {n_selected:,}."
            )
        if self._fitted_names and set(table.names or ()) == set(self._selected_names):
            table = table.select_columns(self._locate_selected(table.names, table.n_columns))
        values = np.asarray(table.native)
        dtype = values.dtype if values.dtype.kind in "biuf" else object
        restored = np.zeros((len(values), self._n_fitted_columns), dtype=dtype)
        restored[:, self._selected_indices] = values
        return restored

    def _select_from_arrow_dataset(self, dataset: Any) -> Any:
        schema = dataset.schema
        indices = self._locate_selected(schema.names, len(schema)).tolist()
        selected_schema = schema.empty_table().select(indices).schema.remove_metadata()
        selected = dataset.replace_schema(selected_schema)
        try:
            selected.scanner()
        except ValueError as error:
            raise ValueError(
                "The filter of X uses a column that is not selected, and a pyarrow Dataset cannot "
                "hide such a column. Use X.scanner(columns=list(selector.get_feature_names_out()))."
            ) from error
        return selected

    def _select_from_lazy_frame(self, frame: nw.LazyFrame) -> Any:
        column_names = frame.collect_schema().names()
        indices = self._locate_selected(column_names, len(column_names)).tolist()
        input_names = [column_names[j] for j in indices]
        if frame.implementation.is_duckdb() and indices:
            names = dict(zip(indices, self._selected_names, strict=True))
            return project_duckdb_relation(frame.to_native(), names)
        if frame.implementation.is_dask():  # narwhals can select only names that are strings
            selected = nw.from_native(frame.to_native()[input_names])
        elif indices:  # by position, because polars interprets some names as patterns
            selected = frame.select(nw.nth(indices))
        else:
            selected = frame.drop(column_names)
        if self._fitted_names is None:
            selected = selected.rename(dict(zip(input_names, self._selected_names, strict=True)))
        return selected.to_native()

    def _locate_selected(self, names: Sequence[Hashable] | None, n_columns: int) -> np.ndarray:
        """Return the indices of the selected columns in a table with the column `names`."""
        if names is None or self._fitted_names is None:
            # An empty array is enough for scikit-learn's checks of the column count and names.
            X_empty = np.empty((0, n_columns))
            validate_data(self._selector, X_empty, reset=False, skip_check_array=True)
            return self._selected_indices

        are_positions = _is_default_range(names) and _is_default_range(self._fitted_names)
        if are_positions and names not in (self._fitted_names, self._selected_names):
            raise ValueError(
                f"X has the columns 0 to {n_columns - 1}, but had the columns 0 to "
                f"{self._n_fitted_columns - 1} at fit. These names may be positions that have "
                "shifted. Give the columns names."
            )
        index_by_name = {name: j for j, name in enumerate(names)}
        missing = [repr(name) for name in self._selected_names if name not in index_by_name]
        if missing:
            subject = format_count(len(missing), "selected column is", "selected columns are")
            raise ValueError(
                f"{subject} missing from X: {format_list(missing, _MAX_LISTED_COLUMNS)}."
            )
        return np.array([index_by_name[name] for name in self._selected_names], dtype=np.intp)


def _is_default_range(names: Sequence[Hashable]) -> bool:
    """Return whether `names` are 0, 1, 2, ..., which pandas assigns to unnamed columns."""
    return names == list(range(len(names)))


def _check_lazy_output(output_library: str) -> None:
    if output_library != "default":
        raise ValueError(
            f"X is a lazy frame, but set_output(transform={output_library!r}) requests an eager "
            "one. Collect X first, or use set_output(transform='default')."
        )
