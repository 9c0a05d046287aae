"""Determine the input table of each estimator that is nested in a meta-estimator.

Finding the input of a pipeline step requires fitting the preceding steps, so inputs are lazy and
are computed only for the estimators that have a parameter to remap.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from copy import deepcopy
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline

from permsel._adapters.column_remapping import resolve_column_specifier
from permsel._adapters.introspection import (
    find_outermost_estimators,
    get_library_class,
    get_mutable_params,
    is_estimator,
    list_estimators,
)
from permsel._adapters.libraries import get_package_name
from permsel._adapters.transformers import trace_source_columns
from permsel._data.tables.base import Table
from permsel._data.tables.containers import as_table
from permsel._data.targets.target import Target

# The parameters of scikit-learn's meta-estimators whose estimators receive X unchanged.
_SAME_INPUT_PARAMS = ("estimator", "estimators", "regressor", "transformer_list")
# The exceptions: these meta-estimators pass on a subset of the columns, or additional columns.
_COLUMN_CHANGING_CLASS_PATTERN = re.compile(r"Bagging|RFE|Select|Chain")


class StepInput(NamedTuple):
    """The table that a nested estimator is fitted on."""

    table: Table
    source_columns: np.ndarray  # For each column of `table`, the index of its source column in X.
    target: Target


# The step names and member indices that identify a nested estimator in every clone.
type StepPath = tuple[Hashable, ...]
# Raises `LookupError` if the input cannot be determined.
type LazyStepInput = Callable[[], StepInput]


def iter_step_inputs(
    estimator: Any, get_input: LazyStepInput, path: StepPath = ()
) -> Iterator[tuple[Any, StepPath, LazyStepInput]]:
    """Yield `estimator` and the estimators nested in it, each with its path and its lazy input.

    Estimators inside a meta-estimator whose handling of X is unknown are omitted.
    """
    if not is_estimator(estimator):  # None, "passthrough" or "drop".
        return
    yield estimator, path, get_input
    if isinstance(estimator, Pipeline):
        for name, step in estimator.steps:
            yield from iter_step_inputs(step, get_input, (*path, name))
            # Copy the step before the caller remaps its parameters.
            get_input = cache(partial(_compute_step_output, deepcopy(step), get_input))
    elif isinstance(estimator, ColumnTransformer):
        for name, transformer, specifier in estimator.transformers:
            get_branch_input = partial(_select_input_columns, specifier, get_input)
            yield from iter_step_inputs(transformer, get_branch_input, (*path, name))
    else:
        for index, member in enumerate(_list_same_input_estimators(estimator)):
            yield from iter_step_inputs(member, get_input, (*path, index))


def _list_same_input_estimators(estimator: Any) -> list[Any]:
    """List the estimators to which a scikit-learn meta-estimator passes X unchanged."""
    library_class = get_library_class(estimator)
    if get_package_name(library_class) != "sklearn":
        return []
    if _COLUMN_CHANGING_CLASS_PATTERN.search(library_class.__name__):
        return []
    params = get_mutable_params(estimator)
    return find_outermost_estimators(
        [value for name, value in params.items() if name in _SAME_INPUT_PARAMS]
    )


def _compute_step_output(step: Any, get_input: LazyStepInput) -> StepInput:
    """Fit `step` on all rows, only to find the names and the sources of its output columns."""
    step_input = get_input()
    if not is_estimator(step) or hasattr(step, "fit_resample"):
        return step_input
    step_name = type(step).__name__
    if any(isinstance(estimator, SelectorMixin) for estimator in list_estimators(step)):
        raise LookupError(f"{step_name} may select other features from a subset of the columns.")
    try:
        output = as_table(
            step.fit_transform(step_input.table.copy_data(), step_input.target.to_native())
        )
    except Exception as error:  # For example, the step requires fit parameters.
        raise LookupError(f"{step_name} cannot be fitted outside its pipeline.") from error
    source_columns = trace_source_columns([step], step_input.source_columns)
    if source_columns is None or len(source_columns) != output.n_columns:
        raise LookupError(f"An output column of {step_name} may depend on several input columns.")
    return StepInput(output, source_columns, step_input.target)


def _select_input_columns(specifier: Any, get_input: LazyStepInput) -> StepInput:
    """Return the input of the `ColumnTransformer` branch that has this column specifier."""
    table, source_columns, target = get_input()
    if callable(specifier):
        specifier = specifier(table.native)
    indices = resolve_column_specifier(specifier, table.names, table.n_columns)
    return StepInput(table.select_columns(indices), source_columns[indices], target)
