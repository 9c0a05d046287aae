"""Parse scikit-learn's first-layer models, and select the predictor for them.

This module parses linear models, multilayer perceptrons and Pipelines of affine transformers. The
models that store training rows are parsed in `parse_instance_based`.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from permsel._adapters.introspection import get_library_class, get_transformer_steps
from permsel._adapters.libraries import get_package_name
from permsel._data.features.grouping import FeatureGrouping
from permsel._data.tables.base import Table
from permsel._data.tables.containers import as_table
from permsel._metrics.losses import sigmoid, softmax
from permsel._predictors.activations import Activation, apply_relu, apply_tanh
from permsel._predictors.base import (
    Link,
    UnsupportedModelError,
    add_intercepts,
    identity_link,
    to_dense_float64,
)
from permsel._predictors.distance_kernel import DistanceKernelPredictor
from permsel._predictors.first_layer import FirstLayerParams, FirstLayerPredictor, LinearPredictor
from permsel._predictors.neighbors import NeighborsPredictor
from permsel._predictors.parse_instance_based import (
    parse_gaussian_process,
    parse_kernel_ridge,
    parse_neighbors,
    parse_svm,
)

_OTHER_LINEAR_MODELS = {"LinearSVC", "LinearSVR", "LinearDiscriminantAnalysis"}
_PLS_MODELS = {"PLSRegression", "PLSCanonical", "CCA"}
_AFFINE_TRANSFORMERS = _PLS_MODELS | {
    "FactorAnalysis",
    "FastICA",
    "GaussianRandomProjection",
    "IncrementalPCA",
    "LinearDiscriminantAnalysis",
    "PCA",
    "StandardScaler",
    "TruncatedSVD",
}
_MLP_ACTIVATIONS: dict[str, Activation] = {
    "exp": np.exp,
    "identity": identity_link,
    "logistic": sigmoid,
    "relu": apply_relu,
    "softmax": softmax,
    "tanh": apply_tanh,
}
# A finite-difference step has the magnitude of its column, which limits the rounding error. The
# magnitude is estimated from the first rows.
_N_ROWS_FOR_STEP_SIZE = 100
_MIN_STEP_SIZE = 1e-3
_MAX_ELEMENTS_PER_TRANSFORM = 2**22


def make_first_layer_predictor(
    params: FirstLayerParams, table: Table, features: FeatureGrouping
) -> FirstLayerPredictor:
    """Bind `params` to `table`, with the predictor class that matches the type of model."""
    if table.encoding.categories:
        raise UnsupportedModelError("the input of the model has non-numeric columns")
    if params.n_neighbors:
        return NeighborsPredictor(params, table, features)
    if params.distance_power:
        return DistanceKernelPredictor(params, table, features)
    if params.activation is not None:
        return FirstLayerPredictor(params, table, features)
    return LinearPredictor(params, table, features)


def parse_first_layer(model: Any, table: Table, requires_labels: bool) -> FirstLayerParams | None:
    """Extract the parameters of `model`, or return None if it is not a first-layer model.

    `requires_labels` is True if a metric uses the model's `predict` method.
    """
    model_class = get_library_class(model)
    if issubclass(model_class, Pipeline):
        return _parse_affine_pipeline(model, table, requires_labels)
    if get_package_name(model_class) not in ("sklearn", "imblearn"):
        return None

    class_name = model_class.__name__
    is_in_linear_module = model_class.__module__.startswith("sklearn.linear_model")
    if (is_in_linear_module or class_name in _OTHER_LINEAR_MODELS) and hasattr(model, "coef_"):
        return _parse_linear_model(model)
    if class_name in _PLS_MODELS:
        return _parse_pls(model, table)
    match class_name:
        case "MultiOutputRegressor":
            return _parse_multioutput_regressor(model, table, requires_labels)
        case "MLPRegressor" | "MLPClassifier":
            return _parse_mlp(model)
        case "SVR" | "NuSVR" | "SVC" | "NuSVC":
            return parse_svm(model, requires_labels)
        case "KNeighborsRegressor" | "KNeighborsClassifier":
            return parse_neighbors(model)
        case "KernelRidge":
            return parse_kernel_ridge(model)
        case "GaussianProcessRegressor":
            return parse_gaussian_process(model)
    return None


def _parse_linear_model(model: Any) -> FirstLayerParams:
    weights = np.atleast_2d(to_dense_float64(model.coef_))
    return FirstLayerParams(
        weights=weights,
        intercepts=np.reshape(model.intercept_, (-1, 1)),
        link=_get_linear_model_link(model, n_outputs=len(weights)),
    )


def _get_linear_model_link(model: Any, n_outputs: int) -> Link:
    if is_classifier(model):
        return sigmoid if n_outputs == 1 else softmax
    class_name = get_library_class(model).__name__
    if class_name == "TweedieRegressor":
        has_log_link = model.link == "log" or (model.link == "auto" and model.power > 0)
    else:
        has_log_link = class_name in ("PoissonRegressor", "GammaRegressor")
    return np.exp if has_log_link else identity_link


def _parse_pls(model: Any, table: Table) -> FirstLayerParams:
    """Parse a PLS model. Its mean of X is private, so one prediction determines the intercepts."""
    weights = model.coef_.astype(np.float64)
    first_row = table.take(np.arange(1))
    prediction = np.reshape(model.predict(first_row.native), (-1, 1))
    return FirstLayerParams(weights=weights, intercepts=prediction - first_row.multiply_by(weights))


def _parse_multioutput_regressor(
    model: Any, table: Table, requires_labels: bool
) -> FirstLayerParams | None:
    """Stack the models of all outputs, or return None unless all are linear with the same link."""
    output_params = []
    for estimator in model.estimators_:
        params = parse_first_layer(estimator, table, requires_labels)
        if params is None or params.activation is not None:
            return None
        output_params.append(params)

    link = output_params[0].link
    if any(params.link is not link for params in output_params):
        return None
    return FirstLayerParams(
        weights=np.vstack([params.weights for params in output_params]),
        intercepts=np.vstack([params.intercepts for params in output_params]),
        link=link,
    )


def _parse_mlp(model: Any) -> FirstLayerParams:
    weights = [np.ascontiguousarray(matrix.T, dtype=np.float64) for matrix in model.coefs_]
    intercepts = [vector.astype(np.float64) for vector in model.intercepts_]
    activation = _MLP_ACTIVATIONS[model.activation]
    first_layer = FirstLayerParams(
        weights=weights[0],
        intercepts=intercepts[0][:, None],
        link=_MLP_ACTIVATIONS[model.out_activation_],
    )
    if len(weights) == 1:
        return first_layer

    def apply_remaining_layers(values: np.ndarray) -> np.ndarray:
        """Complete the forward pass from the second layer's product, which lacks its intercepts."""
        for layer in range(2, len(weights)):
            activations = activation(add_intercepts(intercepts[layer - 1], values))
            values = np.tensordot(weights[layer], activations, axes=1)
        return add_intercepts(intercepts[-1], values)

    return first_layer._replace(
        activation=activation, output_weights=weights[1], head=apply_remaining_layers
    )


def _parse_affine_pipeline(
    pipeline: Any, table: Table, requires_labels: bool
) -> FirstLayerParams | None:
    """Compose the affine transformers of `pipeline` with the first layer of its final estimator.

    The Jacobian of the transformers is measured by finite differences at the first row of `table`.
    """
    steps = get_transformer_steps(pipeline)
    is_affine = all(get_library_class(step).__name__ in _AFFINE_TRANSFORMERS for step in steps)
    if table.is_sparse or not is_affine:
        return None

    def transform_rows(X: np.ndarray) -> np.ndarray:
        transformed = X if table.names is None else pd.DataFrame(X, columns=table.names)
        for step in steps:
            transformed = step.transform(transformed)
        return np.asarray(transformed, dtype=np.float64)

    X_sample = np.asarray(table.encoding.values[:_N_ROWS_FOR_STEP_SIZE], dtype=np.float64)
    origin = X_sample[:1]
    transformed_origin = transform_rows(origin.copy())  # a step may transform in place
    params = parse_first_layer(pipeline[-1], as_table(transformed_origin), requires_labels)
    if params is None or params.distance_power:
        return None

    step_sizes = np.abs(X_sample).max(axis=0) + _MIN_STEP_SIZE
    columns = np.arange(table.n_columns)
    n_chunks = math.ceil(table.n_columns**2 / _MAX_ELEMENTS_PER_TRANSFORM)
    perturbed_chunks = [
        transform_rows(origin + step_sizes * (columns == chunk[:, None]))
        for chunk in np.array_split(columns, n_chunks)
    ]
    jacobian = ((np.vstack(perturbed_chunks) - transformed_origin) / step_sizes[:, None]).T
    weights = params.weights @ jacobian
    intercepts = params.intercepts + params.weights @ transformed_origin.T - weights @ origin.T
    return params._replace(weights=weights, intercepts=intercepts)
