"""Express a selection in scikit-learn objects that can be used without permsel."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer

from permsel._adapters.cloning import clone_estimator
from permsel._adapters.introspection import list_estimators, unfreeze_estimator
from permsel._adapters.libraries import get_package_name
from permsel._adapters.subsetting import EstimatorSubsetter
from permsel._reporting.result import Result


def make_column_transformer(result: Result, output_library: str) -> ColumnTransformer:
    """Return a fitted transformer for the selected columns. `output_library` is `set_output`'s."""
    names = result.columns.names
    columns = result.selected_indices.tolist()
    # One row of zeros tells a passthrough all that it needs: the columns and the container.
    X: Any = np.zeros((1, result.columns.n_features_in_))
    if names and all(isinstance(name, str) for name in names):
        X = pd.DataFrame(X, columns=names)
        columns = [names[j] for j in columns]
        output_library = "pandas" if output_library == "default" else output_library
    elif result.is_sparse:
        X = sparse.csr_array(X)
    transformer = ColumnTransformer(
        [("selected", "passthrough", columns)], verbose_feature_names_out=False
    )
    return transformer.set_output(transform=output_library).fit(X)


def make_subset_estimator(result: Result, estimator: Any) -> Any:
    """Return an unfitted clone of `estimator` whose parameters refer to the selected columns."""
    if estimator is None:
        raise ValueError(
            "make_estimator needs an explicit estimator: the default model is part of permsel. Use "
            "make_pipeline(selector.to_sklearn(), your_model), or fit a selector with your model."
        )
    estimator = unfreeze_estimator(estimator)
    if any(get_package_name(type(step)) == "permsel" for step in list_estimators(estimator)):
        raise ValueError(
            "The estimator contains a PermutationSelector, so its clone would need permsel. "
            "Replace that step with its to_sklearn()."
        )
    if result.decision.support_.all():
        return clone_estimator(estimator)
    subsetter = EstimatorSubsetter(
        estimator, {}, result.columns.names, step_columns=result.step_columns
    )
    subset = subsetter(result.selected_indices)
    if subset is None:
        raise ValueError(
            f"{type(estimator).__name__} cannot be remapped to the kept columns. It has a step "
            "that calls a function or lists columns of unknown origin, or it was frozen, or the "
            "selector was fitted before version 0.6.0. Build the estimator for the columns in "
            "get_feature_names_out(), and select them with to_sklearn()."
        )
    return subset.estimator
