"""Extract the final estimator of a Pipeline or search, so that X is transformed only once.

This is valid if each output column of the preprocessing depends on one input column. Permuting an
input column is then equivalent to permuting its output columns jointly.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from permsel._adapters.column_remapping import resolve_column_specifier
from permsel._adapters.input_checks import get_fitted_column_order
from permsel._adapters.introspection import (
    get_library_class,
    get_transformer_steps,
    get_wrapped_estimator,
)
from permsel._adapters.libraries import get_adapter
from permsel._adapters.transformers import trace_source_columns
from permsel._data.features.grouping import FeatureGrouping
from permsel._data.tables.base import Table
from permsel._data.tables.containers import as_table


class UnwrappedEstimator(NamedTuple):
    """Hold an inner estimator and the column-wise transformers that precede it."""

    model: Any
    steps: list[Any]
    source_columns: np.ndarray  # for each input column of `model`, the column of X it derives from

    def transform_input(
        self, table: Table, features: FeatureGrouping
    ) -> tuple[Table, FeatureGrouping]:
        """Return the input of `model`, and the feature that each of its columns belongs to."""
        if self.steps:
            X = table.copy_data()
            for step in self.steps:
                X = step.transform(X)
            table = as_table(X)

        column_order = get_fitted_column_order(self.model, table)
        if column_order is None and not self.steps:
            return table, features

        source_columns = self.source_columns
        if column_order is not None:
            table = table.select_columns(column_order)
            source_columns = source_columns[column_order]
        feature_of_column = features.feature_of_column[source_columns]
        return table, FeatureGrouping(feature_of_column, features.n_features)


def unwrap_estimator(model: Any, table: Table) -> UnwrappedEstimator:
    """Remove wrappers and leading Pipeline steps as long as they are known to be column-wise."""
    unwrapped = UnwrappedEstimator(model, steps=[], source_columns=np.arange(table.n_columns))
    while (inner := _unwrap_once(unwrapped, table)) is not None:
        unwrapped = inner
    return unwrapped


def get_model_importances(model: Any, table: Table) -> np.ndarray | None:
    """Return the model's built-in importance for each column of X, or None if it has none.

    For LightGBM, this is the split gain.
    """
    unwrapped = unwrap_estimator(model, table)
    source_columns = unwrapped.source_columns
    if not unwrapped.steps:
        column_order = get_fitted_column_order(unwrapped.model, table)
        if column_order is not None:
            source_columns = column_order

    importances = get_adapter(unwrapped.model).get_feature_importances(unwrapped.model)
    if np.shape(importances) != source_columns.shape:
        return None
    return np.bincount(source_columns, weights=importances, minlength=table.n_columns)


def _unwrap_once(outer: UnwrappedEstimator, table: Table) -> UnwrappedEstimator | None:
    """Remove one wrapper or Pipeline from `outer.model`, or return None if that is impossible."""
    wrapped_model = get_wrapped_estimator(outer.model)
    if wrapped_model is not None:
        return outer._replace(model=wrapped_model)
    if issubclass(get_library_class(outer.model), Pipeline):
        return _unwrap_pipeline(outer, table)
    return None


def _unwrap_pipeline(outer: UnwrappedEstimator, table: Table) -> UnwrappedEstimator | None:
    """Split the Pipeline `outer.model` before its first step that may combine columns.

    Return None if that is the first step.
    """
    pipeline = outer.model
    steps = get_transformer_steps(pipeline)
    source_columns = outer.source_columns
    fitted_names = getattr(pipeline, "feature_names_in_", None)
    if steps and not outer.steps and table.names is not None and fitted_names is not None:
        # The columns of X may be in another order than during `fit`.
        source_columns = resolve_column_specifier(fitted_names, table.names, table.n_columns)

    for step_index, step in enumerate(steps):
        traced_columns = trace_source_columns([step], source_columns)
        if traced_columns is None:
            if step_index == 0:
                return None
            remaining_steps = [*steps[step_index:], pipeline[-1]]
            model = Pipeline([(str(i), estimator) for i, estimator in enumerate(remaining_steps)])
            return UnwrappedEstimator(model, outer.steps + steps[:step_index], source_columns)
        source_columns = traced_columns
    return UnwrappedEstimator(pipeline[-1], outer.steps + steps, source_columns)
