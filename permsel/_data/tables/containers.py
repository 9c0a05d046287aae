"""Detect the container type of X, and wrap it in the matching `Table`."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from permsel._data.tables.base import ArrayTable, Table
from permsel._data.tables.encoding import convert_to_array
from permsel._data.tables.frame import FrameTable
from permsel._data.tables.sparse import SparseTable


def as_table(X: Any) -> Table:
    """Wrap a non-empty `X` in a table in canonical format, without modifying `X`."""
    table = wrap_container(X).to_canonical_format()
    shape = table.data.shape
    if 0 in shape:
        # scikit-learn's estimator checks match this wording.
        axis_name = "feature" if table.n_rows else "sample"
        raise ValueError(
            f"X has 0 {axis_name}(s) (shape={shape}) while a minimum of 1 is required."
        )
    return table


def wrap_container(X: Any) -> Table:
    """Wrap an eager 2D `X` in a table. Unlike `as_table`, allow empty and non-canonical data."""
    frame = as_frame(X)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            f"X is a lazy frame ({type(X).__name__}), but this call requires data in memory. "
            "Collect it first."
        )
    if frame is not None:
        return FrameTable(frame)
    if sparse.issparse(X):
        _check_real_matrix(X)
        return SparseTable(X.tocsr(), X.format)

    array = convert_to_array(X)
    if np.ma.is_masked(X):
        array = np.where(X.mask, np.nan, array)
    _check_real_matrix(array)
    return ArrayTable(array)


def as_frame(X: Any) -> nw.DataFrame | nw.LazyFrame | None:
    """Return a narwhals view of `X` that keeps a pandas index, or None if `X` is not a frame."""
    if isinstance(X, np.ndarray):  # narwhals takes long to rule out every library
        return None
    names = _get_possibly_duplicate_names(X)
    if names is not None and len(set(names)) < len(names):
        duplicates = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"X has duplicate column names: {duplicates}. Rename or remove them.")

    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.DataFrame | nw.LazyFrame):
        return frame
    is_record_batch = hasattr(type(X), "column_names") and hasattr(X, "__arrow_c_stream__")
    return nw.from_arrow(X, backend="pyarrow") if is_record_batch else None


def is_arrow_dataset(X: Any) -> bool:
    """Return whether `X` is a `pyarrow.dataset.Dataset`, without importing pyarrow."""
    return hasattr(type(X), "get_fragments")


def _get_possibly_duplicate_names(X: Any) -> Any:
    """Return the column names as the library compares them, if it allows duplicates."""
    if nw.dependencies.is_duckdb_relation(X):
        return [name.lower() for name in X.columns]
    if is_arrow_dataset(X):
        return X.schema.names
    if isinstance(X, pd.DataFrame) or type(X).__module__.startswith("dask.dataframe"):
        return getattr(X, "columns", None)
    return X.column_names if hasattr(type(X), "column_names") else None


def project_duckdb_relation(relation: Any, names: dict[int, Hashable]) -> Any:
    """Select and name columns by position, because DuckDB interprets a name such as "*"."""
    quoted_names = {j: str(name).replace('"', '""') for j, name in names.items()}
    return relation.project(", ".join(f'#{j + 1} AS "{name}"' for j, name in quoted_names.items()))


def _check_real_matrix(X: Any) -> None:
    """Check that a dense or sparse array is 2D and not complex, in scikit-learn's wording."""
    if X.ndim != 2:
        raise ValueError(
            f"X must be a 2D table, but it has {X.ndim} dimension(s). Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if X.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: X has dtype {X.dtype}. Pass the real and imaginary "
            "parts as separate columns."
        )
