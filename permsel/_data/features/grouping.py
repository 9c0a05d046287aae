"""Map columns to features, and resolve column names and positions.

A *feature* is what permsel permutes, tests and selects: one column or a group of columns.
"""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from numbers import Integral

import numpy as np
import pandas as pd

from permsel._data.tables.base import Table, make_default_names
from permsel._utils.jsonable import to_jsonable


class FeatureGrouping:
    """A partition of columns into features.

    `feature_of_column` has the feature index of each column, and `sizes` the number of columns of
    each feature. If `min_features` exceeds the largest index, the last features have no columns.
    """

    def __init__(self, feature_of_column: np.ndarray, min_features: int = 0) -> None:
        self.feature_of_column = feature_of_column
        self.sizes = np.bincount(feature_of_column, minlength=min_features)
        self.n_features = len(self.sizes)
        # The columns sorted by feature, and the offset at which each feature starts among them.
        self._sorted_columns = np.argsort(feature_of_column, kind="stable")
        self._offsets = np.cumsum(self.sizes) - self.sizes

    @classmethod
    def from_groups(cls, groups: Mapping[Hashable, np.ndarray], n_columns: int) -> FeatureGrouping:
        """Make one feature per group and per ungrouped column, ordered by their first column."""
        first_columns = np.arange(n_columns)
        for columns in groups.values():
            first_columns[columns] = columns.min()
        _, feature_of_column = np.unique(first_columns, return_inverse=True)
        return cls(feature_of_column)

    @property
    def first_column_indices(self) -> np.ndarray:
        """The first column of every feature."""
        return self._sorted_columns[self._offsets]

    def get_columns(self, feature: int | np.integer) -> np.ndarray:
        """Return the columns of `feature`, in ascending order."""
        start = self._offsets[feature]
        return self._sorted_columns[start : start + self.sizes[feature]]

    def get_first_columns(self, features: np.ndarray) -> np.ndarray:
        """Return the first column of each of `features`."""
        return self._sorted_columns[self._offsets[features]]

    def count_categories(self, table: Table) -> np.ndarray:
        """Return for each feature the largest cardinality of its categorical columns, or 0."""
        columns = table.encoding.categorical_columns
        cardinalities = [len(table.encoding.categories[j]) for j in columns]
        max_cardinalities = np.zeros(self.n_features, dtype=np.intp)
        np.maximum.at(max_cardinalities, self.feature_of_column[columns], cardinalities)
        return max_cardinalities

    def encode_features(self, table: Table, features: np.ndarray) -> np.ndarray:
        """Encode `features` as sortable numbers, with shape `(len(features), n_rows)`.

        Two rows get the same number only if they are equal in all columns of the feature.
        """
        values = table.get_encoded_columns(self.get_first_columns(features))
        for i in np.flatnonzero(self.sizes[features] > 1):
            values[i] = factorize_rows(table.get_encoded_columns(self.get_columns(features[i])))
        return values


def factorize_rows(columns: np.ndarray) -> np.ndarray:
    """Return the dense lexicographic rank of each row of `columns`, shape `(n_columns, n_rows)`.

    NaN equals NaN and sorts last. `np.unique(axis=...)` treats rows with NaN as distinct, and takes
    3 to 11 times as long. pandas' `ngroup` takes half as long for 20,000 rows with many ties, but 6
    to 8 times as long for continuous or short columns.
    """
    order = np.argsort(columns[0])
    has_ties = not is_different(columns[0, order[1:]], columns[0, order[:-1]]).all()
    if has_ties:
        order = np.lexsort(columns[::-1])
    sorted_columns = columns[:, order]
    is_new_row = is_different(sorted_columns[:, 1:], sorted_columns[:, :-1]).any(axis=0)
    ranks = np.zeros(len(order), dtype=np.intp)
    ranks[order[1:]] = np.cumsum(is_new_row)
    return ranks


def is_different(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compute `a != b` elementwise, with NaN equal to NaN."""
    return (a != b) & ~(np.isnan(a) & np.isnan(b))


class ColumnResolver:
    """Convert the names and positions in a parameter to column indices."""

    def __init__(self, column_names: list[Hashable] | None, n_columns: int) -> None:
        self._names = pd.Index(column_names or [], dtype=object, tupleize_cols=False)
        self._n_columns = n_columns

    def resolve_columns(self, columns: object, param_name: str) -> np.ndarray:
        """Return the sorted, unique indices of the one or more `columns` in `param_name`."""
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            columns = [columns]
        indices = {self._resolve_column(column, param_name) for column in columns}
        return np.array(sorted(indices), dtype=np.intp)

    @cached_property
    def _indices_by_exported_name(self) -> dict[str, list[int]]:
        """The columns by the name that `to_dict()` gives them, such as "x0" or a date's text."""
        indices = defaultdict(list)
        for j, name in enumerate(self._names.tolist() or make_default_names(self._n_columns)):
            indices[json.dumps(to_jsonable(name))].append(j)
        return indices

    def _resolve_column(self, column: object, param_name: str) -> int:
        """Convert a column name, or a position that may be negative, to a column index."""
        n_columns = self._n_columns
        is_name = isinstance(column, Hashable) and column in self._names
        is_bool = isinstance(column, bool | np.bool_)
        if is_bool and not (
            is_name and pd.api.types.is_bool(self._names[self._names.get_loc(column)])
        ):
            raise ValueError(
                f"{param_name} takes column names or positions, not a mask, but it contains "
                f"{column}. Convert a boolean mask with np.flatnonzero."
            )
        matches = {self._names.get_loc(column)} if is_name else set()
        # `prefer` takes the names that `to_dict()` stored, so there a name overrides a position.
        is_resolved = is_name and (is_bool or param_name == "prefer")
        if (
            isinstance(column, Integral)
            and not is_resolved
            and -n_columns <= int(column) < n_columns
        ):
            matches.add(int(column) % n_columns)
        if not matches:
            matches = set(self._indices_by_exported_name.get(json.dumps(to_jsonable(column)), ()))
        if not matches:
            raise ValueError(
                f"{param_name} names {column!r}, which is not a column of X. Use a column name, or "
                f"a position below {n_columns}."
            )
        if len(matches) > 1:
            raise ValueError(
                f"{column!r} in {param_name} is ambiguous: it is the name of one column and the "
                "position of another. Convert the column names of X to strings."
            )
        return matches.pop()


def resolve_group_columns(
    feature_groups: Mapping[Hashable, object], table: Table
) -> dict[Hashable, np.ndarray]:
    """Return the column indices of each group, and check that groups are non-empty and disjoint."""
    columns_by_group = {}
    group_of_column: dict[int, Hashable] = {}
    resolver = ColumnResolver(table.names, table.n_columns)
    for group, members in feature_groups.items():
        param_name = f"feature_groups[{group!r}]"
        columns = resolver.resolve_columns(members, param_name)
        if len(columns) == 0:
            raise ValueError(f"{param_name} is empty. List its columns, or remove the group.")
        for j in columns.tolist():
            if j in group_of_column:
                column_name = table.names[j] if table.names else j
                raise ValueError(
                    f"feature_groups {group_of_column[j]!r} and {group!r} overlap: both contain "
                    f"column {column_name!r}. Assign each column to at most one group."
                )
            group_of_column[j] = group
        columns_by_group[group] = columns
    return columns_by_group
