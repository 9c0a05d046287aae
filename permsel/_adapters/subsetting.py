"""Adapt an estimator whose parameters refer to columns to a column subset, or to new names."""

import re
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import partial, wraps
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer

from permsel._adapters.cloning import clone_estimator
from permsel._adapters.column_remapping import ColumnRemapper
from permsel._adapters.introspection import (
    get_final_estimator,
    get_library_class,
    get_mutable_params,
    list_estimators,
    strip_step_prefix,
)
from permsel._adapters.libraries import get_adapter, get_package_name
from permsel._adapters.step_inputs import StepInput, StepPath, iter_step_inputs
from permsel._adapters.transformers import calls_user_function
from permsel._data.samples.dataset import Dataset
from permsel._data.tables.containers import wrap_container

# Matches the names of parameters that probably list columns or have one value per column.
_COLUMN_PARAM_PATTERN = re.compile(
    r"^cat(_|egor)|monoton|interaction_c|feature_(contri|penalt|name|type|weight)|_features?$"
    r"|col(umn)?s$|^variables$|^forced|^per_.*feature"
)
# Matches string values that select an option, such as "auto" or "from_dtype".
_OPTION_VALUE_PATTERN = re.compile(r"[a-zA-Z_-]*|log2")
_GRID_PARAMS = ("param_grid", "param_distributions")
_PREDICTION_METHOD_PREFIXES = ("predict", "decision_function", "score")


class SubsetEstimator(NamedTuple):
    """An unfitted estimator and its fit parameters, remapped to a subset of the columns."""

    estimator: Any
    fit_params: dict[str, Any]
    # The new values of the parameters that exceeded the number of columns.
    clipped_params: dict[str, int]


class _Parameter(NamedTuple):
    """A parameter, a fit parameter or a candidate value in a search grid."""

    owner: Any  # The estimator that it configures.
    name: str
    value: Any
    set_value: Callable[[Any], None]


# The column names and source columns of the input of each step that has a parameter to remap.
type StepColumns = dict[StepPath, tuple[list[Hashable] | None, np.ndarray]]


class EstimatorSubsetter:
    """A factory of column subsets of an estimator that is to be fitted on `data`.

    `step_columns` are the same for every subset, and computing them may require a fit. They are
    therefore cached, and without `data` only those that are passed in are known.
    """

    def __init__(
        self,
        estimator: Any,
        fit_params: dict[str, Any],
        column_names: list[Hashable] | None,
        data: Dataset | None = None,
        step_columns: StepColumns | None = None,
    ) -> None:
        self._estimator = estimator
        self._fit_params = fit_params
        self._column_names = set(column_names or ())
        self._data = data
        self._step_columns = step_columns or {}

    def find_step_columns(self) -> StepColumns:
        """Return all that a subsetter without data needs."""
        self(np.zeros(1, np.intp))  # the smallest subset makes every count exceed its columns
        return self._step_columns

    def __call__(
        self, kept_columns: np.ndarray, renames: Mapping[Hashable, Hashable] | None = None
    ) -> SubsetEstimator | None:
        """Return a clone for the column indices `kept_columns`, or None if it needs all columns.

        `renames` maps old to new column names.
        """
        estimator = clone_estimator(self._estimator)
        fit_params = dict(self._fit_params)
        steps = iter_step_inputs(estimator, self._get_root_input)
        inputs_by_id = {id(step): (path, get_input) for step, path, get_input in steps}

        def make_remapper(step: Any) -> ColumnRemapper:
            path, get_input = inputs_by_id[id(step)]
            if path not in self._step_columns:
                step_input = get_input()
                self._step_columns[path] = (step_input.table.names, step_input.source_columns)
            names, source_columns = self._step_columns[path]
            # A name that a step generates, such as "x3", may change with the subset.
            has_stable_names = not renames and self._column_names.issuperset(names or ())
            is_kept = np.isin(source_columns, kept_columns)
            return ColumnRemapper(names, is_kept, renames or {}, has_stable_names)

        try:
            parameters = _iter_parameters(estimator, fit_params)
            clipped_params = _remap_parameters(parameters, make_remapper, len(kept_columns))
        except LookupError:
            return None
        if any(map(calls_user_function, list_estimators(estimator))):
            return None  # The function may refer to any column.
        return SubsetEstimator(estimator, fit_params, clipped_params)

    def _get_root_input(self) -> StepInput:
        if self._data is None:
            raise LookupError("The input of a step is unknown without data.")
        table = self._data.table
        return StepInput(table, np.arange(table.n_columns), self._data.target)


class ColumnSubsetWrapper:
    """A model fitted on `columns` that accepts all columns, for a scorer that reads the others."""

    def __init__(self, model: Any, columns: np.ndarray) -> None:
        self.model = model
        self._columns = columns

    def __getattr__(self, name: str) -> Any:
        # Pickle looks up special methods before `model` is set, which would recurse forever.
        if name.startswith("__") and name != "__sklearn_tags__":
            raise AttributeError(name)
        attribute = getattr(self.model, name)
        if not (name.startswith(_PREDICTION_METHOD_PREFIXES) and callable(attribute)):
            return attribute

        @wraps(attribute)
        def call_on_subset(X: Any, *args: Any, **kwargs: Any) -> Any:
            X_subset = wrap_container(X).select_columns(self._columns).native
            return attribute(X_subset, *args, **kwargs)

        return call_on_subset


def reads_column_names(model: Any) -> bool:
    """Return whether a step of `model` may select or transform columns by their names."""
    return any(
        isinstance(estimator, ColumnTransformer)
        or get_package_name(get_library_class(estimator)) == "skrub"
        for estimator in list_estimators(model)
    )


def _remap_parameters(
    parameters: Iterator[_Parameter],
    make_remapper: Callable[[Any], ColumnRemapper],
    n_kept_columns: int,
) -> dict[str, int]:
    """Update the parameters that refer to columns, and return the values that were clipped.

    Raise `LookupError` if a parameter may refer to columns but cannot be remapped.
    """
    clipped_params = {}
    for owner, name, value, set_value in parameters:
        remap = get_adapter(owner).get_parameter_remappers(owner).get(name)
        if remap is ColumnRemapper.clip_count:
            if not isinstance(value, Integral) or int(value) <= n_kept_columns:
                continue
            try:
                count = make_remapper(owner).clip_count(int(value))
            except LookupError:
                continue  # The input of this step is unknown, and may have enough columns.
            if count < int(value):
                set_value(count)
                clipped_params[name] = count
        elif _may_list_columns(value):
            if remap is not None:
                set_value(remap(make_remapper(owner), value))
            elif _COLUMN_PARAM_PATTERN.search(name):
                raise LookupError(f"No adapter remaps {name!r} of {type(owner).__name__}.")
    return clipped_params


def _may_list_columns(value: Any) -> bool:
    if isinstance(value, str):
        return not _OPTION_VALUE_PATTERN.fullmatch(value)
    return isinstance(value, Collection)


def _iter_parameters(model: Any, fit_params: dict[str, Any]) -> Iterator[_Parameter]:
    """Yield the fit parameters, and then the parameters and grid candidates of each estimator."""
    for key, value in fit_params.items():
        yield _Parameter(
            owner=get_final_estimator(model),
            name=strip_step_prefix(key),
            value=value,
            set_value=partial(fit_params.__setitem__, key),
        )
    for estimator in list_estimators(model):
        for name, value in get_mutable_params(estimator).items():
            yield _Parameter(estimator, name, value, partial(_set_param, estimator, name))
            if name in _GRID_PARAMS:
                grids = [value] if isinstance(value, dict) else value
                for grid in grids:
                    yield from _iter_grid_candidates(grid, estimator.estimator)


def _iter_grid_candidates(grid: dict[str, Any], model: Any) -> Iterator[_Parameter]:
    """Yield each candidate value in the `grid` of a search over `model`."""
    for key, candidates in list(grid.items()):
        if not isinstance(candidates, Collection):  # A distribution.
            continue
        owner_path, _, name = key.rpartition("__")
        owner = model.get_params().get(owner_path) if owner_path else model
        grid[key] = list(candidates)  # A tuple or an array could not hold the remapped values.
        for index, candidate in enumerate(grid[key]):
            yield _Parameter(owner, name, candidate, partial(grid[key].__setitem__, index))


def _set_param(estimator: Any, name: str, value: Any) -> None:
    estimator.set_params(**{name: value})
