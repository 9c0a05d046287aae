"""Resolve references to columns, and remap them after columns are dropped or renamed."""

from ast import literal_eval
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np


class ColumnRemapper:
    """A converter of parameter values from all input columns of an estimator to the kept ones.

    `names` and the mask `is_kept` have one element per input column. `renames` maps old to new
    column names. With `has_stable_names`, a column specifier that lists names keeps them. Each
    method raises `LookupError` for a value that it cannot remap.
    """

    def __init__(
        self,
        names: Sequence[Hashable] | None,
        is_kept: np.ndarray,
        renames: Mapping[Hashable, Hashable],
        has_stable_names: bool = False,
    ) -> None:
        self._has_stable_names = has_stable_names
        self._names = names
        self._is_kept = is_kept
        # Names are compared as strings, because a parameter may be a string that contains them.
        self._renames = {str(old_name): new_name for old_name, new_name in renames.items()}
        self._index_by_name = _map_names_to_indices(map(str, names or ()))
        self._new_indices = (np.cumsum(is_kept) - 1).tolist()

    def remap_columns(self, columns: Any) -> list[Any]:
        """Remap a list of column names, a list of column indices or a mask."""
        columns = list(_parse_parameter(columns))
        if columns and all(isinstance(column, bool | np.bool_) for column in columns):
            return self.remap_values(columns)
        return [self._remap_column(column) for column in columns if self._is_column_kept(column)]

    def remap_values(self, values: Any) -> Any:
        """Remap a sequence with one value per column, or a dict keyed by column name or index."""
        values = _parse_parameter(values)
        if isinstance(values, Mapping):
            return {
                self._remap_column(column): value
                for column, value in values.items()
                if self._is_column_kept(column)
            }
        kept_values = list(compress(values, self._is_kept))
        if isinstance(values, np.ndarray):
            return np.array(kept_values)
        return type(values)(kept_values)

    def remap_column_groups(self, groups: Any) -> list[list[Any]]:
        """Remap several lists of columns, and omit those that become empty."""
        groups = _parse_parameter(groups)
        if all(isinstance(group, Integral) for group in groups):  # A single group of indices.
            groups = [groups]
        remapped_groups = [self.remap_columns(group) for group in groups]
        return [group for group in remapped_groups if group]

    def remap_specifier(self, specifier: Any) -> Any:
        """Remap any column specifier that a `ColumnTransformer` accepts."""
        if callable(specifier):
            return specifier
        indices = resolve_column_specifier(specifier, self._names, len(self._is_kept))
        is_by_name = self._has_stable_names and all(
            isinstance(column, str) for column in np.atleast_1d(specifier)
        )
        columns = self.remap_columns((np.atleast_1d(specifier) if is_by_name else indices).tolist())
        # A scalar specifier passes a 1D array to the transformer, so it must remain a scalar.
        return columns[0] if np.isscalar(specifier) and columns else columns

    def clip_count(self, count: int) -> int:
        """Clip a parameter such as `n_components` to the number of kept columns (at least 1)."""
        return min(count, max(1, int(self._is_kept.sum())))

    def _is_column_kept(self, column: Hashable) -> bool:
        index = int(column) if isinstance(column, Integral) else self._index_by_name[str(column)]
        return bool(self._is_kept[index])

    def _remap_column(self, column: Hashable) -> Hashable:
        if isinstance(column, Integral):
            return self._new_indices[int(column)]
        return self._renames.get(str(column), column)


# Converts the value of one parameter to its value for the kept columns.
type ParameterRemapper = Callable[[ColumnRemapper, Any], Any]


def resolve_column_specifier(
    specifier: Any, names: Iterable[Hashable] | None, n_columns: int
) -> np.ndarray:
    """Return the column indices that names, indices, a slice or a mask specify.

    As in a `ColumnTransformer`, only strings are names, and a slice of names includes its stop.
    An unknown name or an index out of range raises `LookupError`.
    """
    index_by_name = _map_names_to_indices(() if names is None else names)
    all_indices = np.arange(n_columns)
    if isinstance(specifier, slice):
        start = specifier.start
        if isinstance(start, str):
            start = index_by_name[start]
        stop = specifier.stop
        if isinstance(stop, str):
            stop = index_by_name[stop] + 1
        return all_indices[start : stop : specifier.step]
    indices_or_mask = [
        index_by_name[column] if isinstance(column, str) else column
        for column in np.atleast_1d(specifier).tolist()
    ]
    return all_indices[indices_or_mask]


def _map_names_to_indices(names: Iterable[Hashable]) -> dict[Hashable, int]:
    return {name: index for index, name in enumerate(names)}


def _parse_parameter(value: Any) -> Any:
    """Return a parameter value as a mapping, tuple, array or list.

    The boosters also accept strings: "(1,0,-1)", "[0,1],[2]", "name:a,b" or "0:1,age:-1".
    """
    if isinstance(value, Mapping | tuple | np.ndarray):
        return value
    if not isinstance(value, str):
        return list(value)
    if value.startswith("name:"):
        return value.removeprefix("name:").split(",")
    try:
        if ":" in value:
            return dict(map(_parse_column_and_value, value.split(",")))
        literal = literal_eval(value)
    except (SyntaxError, ValueError) as error:
        raise LookupError(f"Cannot parse the column parameter {value!r}.") from error
    return literal if isinstance(literal, list | tuple) else [literal]


def _parse_column_and_value(pair: str) -> tuple[int | str, Any]:
    """Parse "0:1" or "age:-1" into a column index or name and its value."""
    column, _, value = pair.rpartition(":")
    return int(column) if column.isdecimal() else column, literal_eval(value)
