"""Trace each output column of a fitted transformer to the single input column it depends on."""

from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from permsel._adapters.column_remapping import resolve_column_specifier
from permsel._adapters.introspection import get_library_class, list_estimators

_ONE_TO_ONE_TRANSFORMERS = (
    preprocessing.Binarizer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.OrdinalEncoder,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


def runs_user_code(model: Any) -> bool:
    """Return whether `model` contains a user-defined estimator or calls a user's function on X."""
    return any(
        get_library_class(estimator) is object or calls_user_function(estimator)
        for estimator in list_estimators(model)
    )


def calls_user_function(estimator: Any) -> bool:
    """Return whether `estimator` is a `FunctionTransformer` that may not be elementwise."""
    if not isinstance(estimator, preprocessing.FunctionTransformer):
        return False
    return estimator.func is not None and not isinstance(estimator.func, np.ufunc)


def trace_source_columns(steps: list[Any], source_columns: np.ndarray) -> np.ndarray | None:
    """Return the source of each output column of the fitted `steps`, applied in sequence.

    `source_columns` has the source of each input column of the first step. Return None if an
    output column may depend on several input columns.
    """
    for step in steps:
        input_indices = _trace_step(step, len(source_columns))
        if input_indices is None:
            return None
        source_columns = source_columns[input_indices]
    return source_columns


def _trace_step(step: Any, n_columns: int) -> np.ndarray | None:
    """Return the index of the input column of each output column, or None if that is unknown."""
    library_class = get_library_class(step)
    indices = np.arange(n_columns)
    if step in (None, "passthrough") or library_class in _ONE_TO_ONE_TRANSFORMERS:
        return indices
    if library_class is preprocessing.FunctionTransformer:
        return None if calls_user_function(step) else indices
    if library_class is preprocessing.TargetEncoder:  # One output per class of a multiclass y.
        return np.repeat(indices, len(step.encodings_) // n_columns)
    if library_class is preprocessing.OneHotEncoder:
        return np.repeat(indices, _count_one_hot_columns(step))
    if library_class is preprocessing.SplineTransformer:
        return np.repeat(indices, step.n_features_out_ // n_columns)
    if library_class is preprocessing.KBinsDiscretizer:
        return indices if step.encode == "ordinal" else np.repeat(indices, step.n_bins_)
    if library_class is SimpleImputer:
        return _trace_imputer(step, indices)
    if library_class is Pipeline:
        return trace_source_columns([inner_step for _, inner_step in step.steps], indices)
    if library_class is ColumnTransformer:
        return _trace_column_transformer(step, n_columns)
    # skrub is an optional dependency, so its classes are identified by name.
    if library_class.__name__ == "SquashingScaler":
        return indices
    if library_class.__name__ == "TableVectorizer":
        input_names = [step.output_to_input_[name] for name in step.all_outputs_]
        return resolve_column_specifier(input_names, step.feature_names_in_, n_columns)
    if issubclass(library_class, SelectorMixin):
        return indices[step.get_support()]
    return None


def _count_one_hot_columns(encoder: preprocessing.OneHotEncoder) -> np.ndarray:
    """Return the number of output columns for each input column."""
    counts = np.array([len(categories) for categories in encoder.categories_])
    # The attribute exists only if `min_frequency` or `max_categories` is set.
    for index, infrequent in enumerate(getattr(encoder, "infrequent_categories_", ())):
        if infrequent is not None:  # These categories share one column.
            counts[index] -= len(infrequent) - 1
    if encoder.drop_idx_ is not None:
        counts -= [dropped is not None for dropped in encoder.drop_idx_]
    return counts


def _trace_imputer(imputer: SimpleImputer, indices: np.ndarray) -> np.ndarray:
    """Return the input indices of the imputed columns, followed by those of the indicators."""
    # An empty column has a NaN statistic. `np.isnan` does not support the object dtype.
    has_statistic = imputer.statistics_ == imputer.statistics_
    imputed_indices = indices[imputer.keep_empty_features | has_statistic]
    if not imputer.add_indicator:
        return imputed_indices
    return np.concatenate([imputed_indices, imputer.indicator_.features_])


def _trace_column_transformer(transformer: ColumnTransformer, n_columns: int) -> np.ndarray | None:
    """Concatenate the input indices of the output columns of all branches."""
    input_names = getattr(transformer, "feature_names_in_", None)
    branch_sources = []
    for name, step, specifier in transformer.transformers_:
        output_slice = transformer.output_indices_[name]
        n_outputs = output_slice.stop - output_slice.start
        if n_outputs == 0:
            continue
        input_indices = resolve_column_specifier(specifier, input_names, n_columns)
        source_columns = trace_source_columns([step], input_indices)
        if source_columns is None and len(input_indices) == 1:
            # All outputs of any transformer depend on its only input column.
            source_columns = np.repeat(input_indices, n_outputs)
        if source_columns is None or len(source_columns) != n_outputs:
            return None
        branch_sources.append(source_columns)
    return np.concatenate(branch_sources)
