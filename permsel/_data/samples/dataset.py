"""Validate X, y, `sample_weight` and `groups`, and hold them together in a `Dataset`."""

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from permsel._data.samples.fit_inputs import find_column_index
from permsel._data.tables.base import ArrayTable, Table
from permsel._data.targets.target import (
    CLASSIFICATION,
    Target,
    as_class_labels,
    as_vector,
    is_categorical,
)
from permsel._data.targets.task import make_target

ALL_WEIGHTS_ZERO_MESSAGE = "Every sample_weight is zero: at least one must be non-zero."
MISSING_GROUPS_MESSAGE = (
    "groups must hold one label per row, with none missing. Remove the rows without a label, or "
    "give them sample_weight 0."
)

# With a smaller effective sample size, a few rows determine the result of each fold. A small table
# is exempt if its design effect, n_rows / effective sample size, is within the second bound.
_MIN_EFFECTIVE_ROWS = 30
_MAX_DESIGN_EFFECT = 10

_PER_ROW_FIELDS = (
    "sample_weight",
    "groups",
    "input_indices",
    "segments",
    "duplicate_ids",
    "time_ranks",
    "series_ids",
)


class Dataset(NamedTuple):
    """The validated rows of a fit, without those whose `sample_weight` is 0.

    All arrays except `segment_labels` have shape (n_rows,).
    """

    table: Table
    target: Target
    sample_weight: np.ndarray | None  # normalized to mean 1; None if all weights are equal
    groups: np.ndarray | None  # integer codes, in order of first appearance
    input_indices: np.ndarray  # index of each row in the user's X
    n_input_rows: int  # number of rows of the user's X
    segments: np.ndarray | None = None  # indices into `segment_labels`
    segment_labels: np.ndarray | None = None
    duplicate_ids: np.ndarray | None = None  # codes shared by duplicates that `groups` separates
    time_ranks: np.ndarray | None = None  # dense ranks of `time`; the rows are sorted by them
    series_ids: np.ndarray | None = None  # codes of the user's `groups` if `time` is passed too
    has_blocks: bool = False  # whether `groups` was inferred from the test sets of the user's `cv`

    def take(self, rows: np.ndarray) -> Dataset:
        """Select the rows with the indices `rows`."""
        fields: dict[str, Any] = {"table": self.table.take(rows), "target": self.target.take(rows)}
        for name in _PER_ROW_FIELDS:
            values = getattr(self, name)
            if values is not None:
                fields[name] = values[rows]
        return self._replace(**fields)

    def take_sample(
        self, input_indices: np.ndarray, sample_weight: Any, groups_are_series: bool
    ) -> Dataset:
        """Select the rows at `input_indices` of the user's X, as if there had been no others.

        The user's `sample_weight` is normalized again, so that even its rounding is the same.
        """
        sample = self.take(np.flatnonzero(np.isin(self.input_indices, input_indices)))
        if sample.sample_weight is not None:
            weights = as_vector(sample_weight)[sample.input_indices].astype(np.float64)
            sample = sample._replace(sample_weight=_normalize_weights(weights))
        if sample.groups is None:
            return sample
        groups, _ = pd.factorize(sample.groups, sort=groups_are_series)
        queries = None if sample.target.queries is None else groups
        return sample._replace(groups=groups, target=sample.target._replace(queries=queries))

    def select_output(self, output: int) -> Dataset:
        """Select one output of the target, and the rows in which it is observed.

        The table of the result is a placeholder, which avoids a copy of X.
        """
        single_output = self._replace(
            table=ArrayTable(self.input_indices[:, None]), target=self.target.select_output(output)
        )
        return single_output.take(np.flatnonzero(self.target.get_observed_mask(output)))


def make_dataset(
    table: Table,
    y: Any,
    sample_weight: Any,
    groups: Any,
    task: str | None,
    known_classes: Any = None,
    unlabeled_marker: int | None = None,
    groups_are_series: bool = False,
) -> Dataset:
    """Validate the per-sample arguments of `fit`, and drop the rows of weight 0.

    If `task` is None, it is inferred from `y`. `known_classes` are the classes of a prefitted
    estimator, and `unlabeled_marker` is the value of `y` that a semi-supervised estimator reads as
    unlabeled. `groups_are_series` is true if `groups` identifies the time series of a panel.
    """
    if y is None:
        raise ValueError("permsel requires y to be passed, but the target y is None.")
    y_values = y
    if task in (None, CLASSIFICATION) and is_categorical(y):
        y_values = as_class_labels(as_vector(y))
        task = CLASSIFICATION
    n_input_rows = table.n_rows
    y_values = check_per_sample_array(y_values, "y", n_input_rows)

    input_indices = np.arange(n_input_rows)
    if sample_weight is not None:
        sample_weight = check_sample_weight(sample_weight, n_input_rows)
        input_indices = np.flatnonzero(sample_weight)
        sample_weight = _normalize_weights(sample_weight[input_indices])
    if sample_weight is not None:
        _check_effective_sample_size(sample_weight, input_indices)
    if len(input_indices) < 2:
        raise ValueError(
            "Permutation requires at least 2 rows, but X has 1 sample with a non-zero weight."
        )
    if len(input_indices) < n_input_rows:
        table = table.take(input_indices)
        y_values = y_values[input_indices]

    if groups is not None:
        groups = check_per_sample_array(groups, "groups", n_input_rows)
        groups = _encode_groups(groups[input_indices], groups_are_series)
    target = make_target(y_values, groups, task, known_classes, unlabeled_marker)
    return Dataset(
        table=table,
        target=_attach_frame_metadata(target, y, input_indices),
        sample_weight=sample_weight,
        groups=groups,
        input_indices=input_indices,
        n_input_rows=n_input_rows,
    )


def resolve_column_argument(value: Any, argument_name: str, table: Table) -> Any:
    """Return the column of `table` that `value` names, or `value` itself if it is not a name."""
    column_names = table.names or []
    is_name = isinstance(value, str) or (np.isscalar(value) and value in column_names)
    if not is_name:
        return value
    return table.data[:, find_column_index(column_names, value, argument_name)].to_native()


def check_per_sample_array(values: Any, argument_name: str, n_rows: int) -> np.ndarray:
    """Convert `values` to an array, and check that its length is `n_rows`."""
    array = as_vector(values)
    if array.shape[:1] != (n_rows,):
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows, but {argument_name} has "
            f"shape {array.shape}."
        )
    return array


def check_sample_weight(
    sample_weight: Any, n_rows: int, allow_all_zero: bool = False
) -> np.ndarray:
    """Convert a scalar or an array-like to non-negative float64 weights of shape (n_rows,)."""
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_per_sample_array(sample_weight, "sample_weight", n_rows)
    weights = np.where(pd.isna(weights), np.nan, weights).astype(np.float64)
    if weights.ndim != 1 or not np.isfinite(weights).all() or weights.min() < 0:
        raise ValueError(
            "sample_weight must hold one finite, non-negative number per row, but it has shape "
            f"{weights.shape}, minimum {weights.min():g} and maximum {weights.max():g}."
        )
    if not allow_all_zero and not weights.any():
        raise ValueError(ALL_WEIGHTS_ZERO_MESSAGE)
    return weights


def find_misaligned_arguments(X: Any, **arguments: Any) -> list[str]:
    """Return the names of the pandas `arguments` whose index is a reordering of `X.index`."""
    if not isinstance(X, pd.DataFrame):
        return []
    return [
        name
        for name, value in arguments.items()
        if isinstance(value, pd.Series | pd.DataFrame)
        and not value.index.equals(X.index)
        and set(value.index) == set(X.index)
    ]


def _normalize_weights(weights: np.ndarray) -> np.ndarray | None:
    """Scale positive `weights` to mean 1; return None if they are all equal."""
    weights = weights / weights.max()  # so that the mean cannot overflow
    return None if weights.min() == 1 else weights / weights.mean()


def _check_effective_sample_size(weights: np.ndarray, input_indices: np.ndarray) -> None:
    """Raise if a few rows hold most of the weight, as measured by Kish's effective sample size."""
    n_effective_rows = weights.sum() ** 2 / (weights @ weights)
    if n_effective_rows < min(_MIN_EFFECTIVE_ROWS, len(weights) / _MAX_DESIGN_EFFECT):
        raise ValueError(
            f"sample_weight leaves only {n_effective_rows:.1f} effective rows of {len(weights)}, "
            f"too few for feature selection. Row {input_indices[weights.argmax()]} alone has "
            f"{weights.max() / weights.sum():.0%} of the total weight. Clip the largest weights."
        )


def _encode_groups(groups: np.ndarray, groups_are_series: bool) -> np.ndarray:
    """Convert group labels to integer codes.

    Series are numbered in sorted order, so that their codes do not depend on the order of the rows.
    A single series is valid, because blocks of time are then the clusters of the test.
    """
    if groups.ndim != 1:
        raise ValueError(f"groups must hold one label per row, but it has shape {groups.shape}.")
    if pd.isna(groups).any():
        raise ValueError(MISSING_GROUPS_MESSAGE)
    codes, labels = pd.factorize(groups, sort=groups_are_series)
    if len(labels) == 1 and not groups_are_series:
        raise ValueError(
            "groups has 1 distinct label, but the test requires at least 2 groups. Pass "
            "groups=None if the rows are independent."
        )
    return codes


def _attach_frame_metadata(target: Target, y: Any, input_indices: np.ndarray) -> Target:
    """Copy the column names of a data frame `y`, and the index of a pandas `y`, to `target`."""
    if isinstance(y, pd.Series):
        y = y.to_frame(y.name)
    if isinstance(y, pd.DataFrame):
        row_index = y.index[input_indices] if len(input_indices) < len(y) else y.index
        return target._replace(row_index=row_index, output_names=list(y.columns))
    frame = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return target._replace(output_names=frame.columns)
    if isinstance(frame, nw.Series) and frame.name:
        return target._replace(output_names=[frame.name])
    return target
