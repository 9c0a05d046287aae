"""Resolve the per-sample arguments of `fit` that name columns of X."""

from collections.abc import Hashable, Sequence
from os import PathLike
from typing import Any, NamedTuple

import narwhals as nw

from permsel._data.tables.containers import as_frame


def find_column_index(column_names: Sequence[Hashable], name: Hashable, argument_name: str) -> int:
    """Return the index of the column `name`, which the user passed as `argument_name`."""
    if name not in column_names:
        raise ValueError(
            f"{argument_name} names {name!r}, which is not a column of X. Pass the name of a "
            "column of a data frame, or an array with one value per row."
        )
    return column_names.index(name)


class NonFeatureColumns(NamedTuple):
    """Names of the columns of X that hold `y`, `groups` or `sample_weight` instead of a feature."""

    y: list[str]  # one name per output; empty if `y` is passed as values
    groups: str | None
    sample_weight: str | None

    @classmethod
    def from_arguments(
        cls, column_names: Sequence[Hashable], y: Any, groups: Any, sample_weight: Any
    ) -> NonFeatureColumns:
        """Collect the arguments that are column names, and check that these columns exist."""
        arguments = {"y": y, "groups": groups, "sample_weight": sample_weight}
        names = {key: value for key, value in arguments.items() if isinstance(value, str)}
        for argument_name, name in names.items():
            find_column_index(column_names, name, argument_name)
        return cls(
            y=_get_output_names(y, column_names),
            groups=names.get("groups"),
            sample_weight=names.get("sample_weight"),
        )

    @property
    def names(self) -> list[str]:
        """The distinct column names, in the order of the fields."""
        names = [*self.y, self.groups, self.sample_weight]
        return list(dict.fromkeys(name for name in names if name is not None))


class FitInputs(NamedTuple):
    """The per-sample arguments of `fit`, as the user passed them."""

    X: Any
    y: Any
    groups: Any
    sample_weight: Any
    by: Any
    time: Any
    unmodeled_names: tuple[str, ...] = ()  # of the `by` or `time` columns that are not features

    def find_non_feature_columns(self, column_names: Sequence[Hashable]) -> NonFeatureColumns:
        return NonFeatureColumns.from_arguments(
            column_names, self.y, self.groups, self.sample_weight
        )

    def extract_named_columns(self) -> FitInputs:
        """Move the columns that `y`, `groups` and `sample_weight` name from X into these fields.

        A column that only `by` or `time` names remains a feature unless it is in `unmodeled_names`.
        """
        if isinstance(self.X, str | PathLike):
            raise TypeError(
                f"X is the path {self.X!r}, and must be a table. Read the file first, as with "
                "pandas.read_csv or polars.scan_parquet, or use the command `permsel select`."
            )
        frame = as_frame(self.X)
        column_names = frame.columns if isinstance(frame, nw.DataFrame) else []
        non_features = self.find_non_feature_columns(column_names)
        extracted_names = {*non_features.names, *self.unmodeled_names} & set(column_names)
        if not isinstance(frame, nw.DataFrame) or not extracted_names:
            return self

        def resolve_argument(value: Any, argument_name: str) -> Any:
            if isinstance(value, str) and value in extracted_names:
                return frame[:, find_column_index(column_names, value, argument_name)].to_native()
            return value

        if len(non_features.y) > 1:
            output_indices = [find_column_index(column_names, name, "y") for name in non_features.y]
            y = frame[:, output_indices].to_native()
        else:
            y = resolve_argument(non_features.y[0] if non_features.y else self.y, "y")
        feature_indices = [j for j, name in enumerate(column_names) if name not in extracted_names]
        return FitInputs(
            X=frame[:, feature_indices].to_native(),
            y=y,
            groups=resolve_argument(self.groups, "groups"),
            sample_weight=resolve_argument(self.sample_weight, "sample_weight"),
            by=resolve_argument(self.by, "by"),
            time=resolve_argument(self.time, "time"),
        )


def _get_output_names(y: Any, column_names: Sequence[Hashable]) -> list[str]:
    """Return the column names that `y` lists, or an empty list if it holds target values.

    A list of strings is ambiguous. It holds labels unless its items are distinct column names.
    """
    if isinstance(y, str):
        return [y]
    is_name_list = (
        isinstance(y, list | tuple)
        and len(y) <= len(column_names)
        and all(isinstance(item, str) and item in column_names for item in y)
        and len(set(y)) == len(y)
    )
    return list(y) if is_name_list else []
