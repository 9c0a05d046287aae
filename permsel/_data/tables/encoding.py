"""Encode columns of any type as numbers that depend only on the values, not on the container."""

import json
from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from permsel._utils.jsonable import to_jsonable

INT128_DTYPES = (nw.Int128, nw.UInt128)  # Neither NumPy nor Arrow has them.

# Results of `pd.api.types.infer_dtype`.
_NUMERIC_KINDS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_TEMPORAL_KINDS = {"datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period"}

# Up to this magnitude, float64 represents all integers and the split points between them.
_MAX_EXACT_INTEGER = 2**52


class ValueMapping(NamedTuple):
    """A lookup table from the original values of a column to numbers."""

    labels: pd.Index
    numbers: np.ndarray  # (len(labels) + 1,); the last is for missing and unknown values.


# How a model encodes the values of each column, by column index. A `pd.Index` maps a value to its
# position, and a missing or unknown value to NaN.
type ValueMappings = Mapping[int, pd.Index | ValueMapping]


class EncodedColumns(NamedTuple):
    """The columns of a table as numbers, with NaN for every kind of missing value.

    Numbers keep their values. Categories, strings, times and integers that are too large for
    float64 are replaced by their index in `categories[j]`, the sorted distinct values of column j.
    """

    values: Any  # (n_rows, n_columns), dense or CSR
    categories: dict[int, pd.Index]
    categorical_columns: list[int]  # The columns whose codes have no meaningful order.
    categorical_dtype_columns: Sequence[int] = ()  # Those of them with a categorical dtype.
    nested_columns: Sequence[int] = ()  # Those of them that contain lists or records.
    applied_mappings: Mapping[int, ValueMapping] = {}  # See `apply_mappings`.

    @property
    def value_mappings(self) -> ValueMappings:
        """The mappings from the original values to `values`."""
        return {**self.categories, **self.applied_mappings}

    def select(self, columns: np.ndarray) -> EncodedColumns:
        """Return the encoding of `columns`, renumbered from 0."""
        new_index = {column: i for i, column in enumerate(columns.tolist())}

        def renumber_columns(indices: Sequence[int]) -> list[int]:
            return [new_index[j] for j in indices if j in new_index]

        def renumber_keys[Value](by_column: Mapping[int, Value]) -> dict[int, Value]:
            return {new_index[j]: value for j, value in by_column.items() if j in new_index}

        return EncodedColumns(
            values=self.values[:, columns],
            categories=renumber_keys(self.categories),
            categorical_columns=renumber_columns(self.categorical_columns),
            categorical_dtype_columns=renumber_columns(self.categorical_dtype_columns),
            nested_columns=renumber_columns(self.nested_columns),
            applied_mappings=renumber_keys(self.applied_mappings),
        )

    def apply_mappings(self, mappings: dict[int, ValueMapping]) -> EncodedColumns:
        """Replace the codes of column j by `mappings[j].numbers`, for each j in `mappings`.

        `mappings[j].labels` must equal `categories[j]`, which the caller updates afterwards.
        """
        values = self.values.copy(order="K") if mappings else self.values
        for j, mapping in mappings.items():
            codes = np.nan_to_num(values[:, j], nan=-1).astype(np.intp)
            values[:, j] = mapping.numbers[codes]
        return self._replace(values=values, applied_mappings={**self.applied_mappings, **mappings})

    def encode_missing_as_category(self) -> EncodedColumns:
        """Give the missing values of each categorical column a code of their own.

        LightGBM cannot distinguish NaN from rare categories.
        """
        mappings = {}
        categories = dict(self.categories)
        for j in self.categorical_columns:
            if np.isnan(self.values[:, j]).any():
                n_codes = len(self.categories[j]) + 1
                mappings[j] = ValueMapping(self.categories[j], np.arange(n_codes, dtype=np.float64))
                categories[j] = pd.RangeIndex(n_codes)
        return self.apply_mappings(mappings)._replace(categories=categories)


def encode_columns(
    out: np.ndarray, columns: Mapping[int, np.ndarray], categorical_dtype_columns: Sequence[int]
) -> EncodedColumns:
    """Encode each `columns[j]` into `out[:, j]`. The other columns of `out` must be filled."""
    categories = {}
    categorical_columns = []
    nested_columns = []
    for j, values in sorted(columns.items()):
        has_categorical_dtype = j in categorical_dtype_columns
        if not has_categorical_dtype:
            values = unify_object_types(values)
        try:
            codes, uniques = pd.factorize(values, sort=True)
        except TypeError:  # The values are not hashable or not comparable.
            strings = np.array([json.dumps(to_jsonable(value)) for value in values], dtype=object)
            codes, uniques = pd.factorize(np.where(pd.isna(values), np.nan, strings), sort=True)
            if any(isinstance(value, list | dict | set | np.ndarray) for value in values):
                nested_columns.append(j)

        kind = "categorical" if has_categorical_dtype else pd.api.types.infer_dtype(uniques)
        if kind == "complex":
            raise ValueError(
                f"Complex data not supported: column {j} of X has complex values. Pass the real "
                "and imaginary parts as separate columns."
            )
        has_large_integers = kind == "integer" and exceeds_float_precision(uniques)
        if kind in _NUMERIC_KINDS and not has_large_integers:
            out[:, j] = np.append(uniques.astype(np.float64), np.nan)[codes]
            continue
        out[:, j] = np.where(codes < 0, np.nan, codes)
        categories[j] = pd.Index(uniques, tupleize_cols=False)
        if kind not in _TEMPORAL_KINDS | _NUMERIC_KINDS:
            categorical_columns.append(j)

    return EncodedColumns(
        values=out,
        categories=categories,
        categorical_columns=categorical_columns,
        categorical_dtype_columns=categorical_dtype_columns,
        nested_columns=nested_columns,
    )


def exceeds_float_precision(integers: np.ndarray) -> bool:
    """Return whether float64 could merge two `integers`, or lack a split point between them."""
    if (integers > _MAX_EXACT_INTEGER).any():
        return True
    return integers.dtype.kind != "u" and bool((integers < -_MAX_EXACT_INTEGER).any())


def unify_object_types(values: np.ndarray) -> np.ndarray:
    """Convert a 1D object array that mixes numeric types, or datetime types, to a single type."""
    if values.dtype != object:
        return values
    missing_mask = pd.isna(values)
    value_types = set(map(type, values[~missing_mask]))
    if len(value_types) <= 1:
        return values

    if all(issubclass(value_type, Integral | np.bool_) for value_type in value_types):
        # Python integers, because float64 could merge large values.
        pairs = zip(values, missing_mask, strict=True)
        integers = [None if is_missing else int(value) for value, is_missing in pairs]
        return np.array(integers, dtype=object)
    if all(issubclass(value_type, Real | Decimal | np.bool_) for value_type in value_types):
        return np.where(missing_mask, np.nan, values).astype(np.float64)
    if all(issubclass(value_type, date | np.datetime64) for value_type in value_types):
        return pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()
    return values


def series_to_numpy(series: nw.Series) -> np.ndarray:
    """Convert `series` to a 1D array, of objects wherever `to_numpy` would lose information."""
    series = series.alias("values")  # polars would interpret some names as patterns
    dtype = series.dtype
    if dtype.is_integer() and (series.null_count() or dtype in INT128_DTYPES):
        # `to_numpy` converts to float64, which could merge large values.
        return np.array(series.to_list(), dtype=object)
    if dtype in (nw.Categorical, nw.Enum) and series.null_count():
        # `to_numpy` replaces pyarrow's nulls by a category, and converts integers to floats.
        return np.where(
            series.is_null().to_numpy(), np.array(None), np.fromiter(series.to_list(), object)
        )
    if dtype in (nw.List, nw.Array, nw.Struct):
        # `to_numpy` returns a 2D array for some of these.
        return np.fromiter(series.to_list(), dtype=object, count=len(series))
    return series.to_numpy()


def convert_to_array(values: Any) -> np.ndarray:
    """Call `np.asarray`, but keep the numbers and NaN in a list that also contains strings."""
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        return np.array(values, dtype=object)
    return array
