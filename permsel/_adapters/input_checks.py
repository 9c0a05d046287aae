"""Check that a model accepts the columns of a table, and convert those that it does not."""

from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from permsel._adapters.column_remapping import resolve_column_specifier
from permsel._adapters.introspection import flatten_pipeline, list_estimators, unfreeze_estimator
from permsel._adapters.libraries import get_adapter
from permsel._data.tables.base import Table

_MAX_NAMES_IN_MESSAGE = 5


def check_not_pairwise(model: Any) -> None:
    """Raise `ValueError` if `model` takes a precomputed kernel or distance matrix as X."""
    first_step = flatten_pipeline(unfreeze_estimator(model))[0]
    if isinstance(first_step, BaseEstimator) and get_tags(first_step).input_tags.pairwise:
        raise ValueError(
            f"`estimator` is not supported: {type(first_step).__name__} takes a precomputed kernel "
            "or distance matrix, whose columns are samples instead of features. Pass the features "
            "as X, and set its kernel or metric to a function instead of 'precomputed'."
        )


def check_fitted_columns(model: Any, table: Table) -> None:
    """Raise an error unless `model` is fitted, and `table` has the columns that it was fitted on.

    Some libraries match columns by position, and would accept other columns without an error.
    """
    if isinstance(model, BaseEstimator) and hasattr(model, "fit"):
        check_is_fitted(model)
    input_estimator = _get_input_estimator(model)
    adapter = get_adapter(input_estimator)
    n_fitted_columns, fitted_names = adapter.get_fitted_columns(input_estimator)
    if n_fitted_columns and n_fitted_columns != table.n_columns:
        raise ValueError(
            f"X has {table.n_columns} columns, but the model was fitted on {n_fitted_columns}. "
            "Pass the same columns as in its `fit`."
        )
    if table.names is None or fitted_names is None:
        return
    names = [adapter.normalize_column_name(name) for name in table.names]
    missing_names = sorted(set(fitted_names) - set(names))
    if missing_names:
        raise ValueError(
            f"X is missing the model's columns {missing_names[:_MAX_NAMES_IN_MESSAGE]}. Pass the "
            "same columns as in its `fit`."
        )
    if names != fitted_names and not adapter.matches_columns_by_name:
        raise ValueError(
            "X has the model's columns, but in another order. Reorder them as in its `fit`, "
            f"starting with {fitted_names[:_MAX_NAMES_IN_MESSAGE]}."
        )


def find_unmodeled_columns(
    model: Any, column_names: list[str], candidates: list[str]
) -> tuple[str, ...]:
    """Return those of the `candidates` among `column_names` that `model` was not fitted on."""
    input_estimator = _get_input_estimator(unfreeze_estimator(model))
    adapter = get_adapter(input_estimator)
    with suppress(NotFittedError):  # `check_fitted_columns` reports that
        n_fitted_columns, fitted_names = adapter.get_fitted_columns(input_estimator)
        names = {name for name in candidates if name in column_names}
        names = {
            name
            for name in names
            if adapter.normalize_column_name(name) not in (fitted_names or ())
        }
        if n_fitted_columns == len(column_names) - len(names):
            return tuple(sorted(names))
    return ()


def _get_input_estimator(model: Any) -> Any:
    """Return the estimator that knows the columns of X."""
    *transformers, final_estimator = flatten_pipeline(model)
    return model if transformers else final_estimator


def get_fitted_column_order(model: Any, table: Table) -> np.ndarray | None:
    """Return the index in `table` of each column of a fitted model that matches columns by name.

    Return None if the model matches columns by position, or if they are already in its order.
    """
    adapter = get_adapter(model)
    if not adapter.matches_columns_by_name or not table.names:
        return None
    fitted_names = adapter.get_fitted_columns(model).names
    names = [adapter.normalize_column_name(name) for name in table.names]
    if not fitted_names or fitted_names == names:
        return None
    return resolve_column_specifier(fitted_names, names, table.n_columns)


def convert_unsupported_dtypes(model: Any, table: Table) -> Table:
    """Convert the columns that a booster rejects or crashes on, unless transformers precede it."""
    estimators = list_estimators(model)
    if any(isinstance(estimator, Pipeline) and len(estimator) > 1 for estimator in estimators):
        return table
    if all(get_adapter(estimator).supports_all_dtypes for estimator in estimators):
        return table
    return table.convert_for_boosters()


def rejects_column_names(model: Any, table: Table) -> bool:
    """Return whether any estimator in `model` rejects the column names of `table`."""
    if table.names is None:
        return False
    adapters = {get_adapter(estimator) for estimator in list_estimators(model)}
    return any(adapter.rejects_column_names(table.names) for adapter in adapters)
