"""Parse scikit-learn's models that store training rows: kernel machines and nearest neighbors.

Each stored row, or *point*, becomes one hidden unit of a `FirstLayerParams`.
"""

from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from permsel._metrics.losses import sigmoid
from permsel._predictors.activations import (
    Activation,
    apply_cube,
    apply_exponential_decay,
    apply_power,
    apply_tanh,
)
from permsel._predictors.base import (
    Link,
    UnsupportedModelError,
    add_intercepts,
    identity_link,
    to_dense_float64,
)
from permsel._predictors.first_layer import FirstLayerParams

# With more than this many points times 2**n_columns, scikit-learn's k-d tree is faster.
_MAX_POINTS_PER_ORTHANT = 1000
# A squared distance below this fraction of the largest is dominated by rounding error.
_MIN_RELATIVE_SQUARED_DISTANCE = 1e-8


def parse_svm(model: Any, requires_labels: bool) -> FirstLayerParams:
    """Parse an `SVR`, `NuSVR`, `SVC` or `NuSVC`."""
    n_classes = len(getattr(model, "classes_", ()))
    output_weights = to_dense_float64(model.dual_coef_)
    head: Link = partial(add_intercepts, model.intercept_)
    if n_classes > 2:
        if requires_labels and not model.break_ties:
            raise UnsupportedModelError(
                "with break_ties=False, only the model can break ties between one-vs-one votes"
            )
        class_pairs = np.array(list(combinations(range(n_classes), 2)))
        output_weights = _expand_one_vs_one_weights(output_weights, model.n_support_, class_pairs)
        class_indicators = np.eye(n_classes)[class_pairs.T]
        head = partial(_compute_one_vs_rest_scores, class_indicators, model.intercept_)

    points = to_dense_float64(model.support_vectors_)
    params = _parse_kernel(model, model._gamma, points, output_weights)
    return params._replace(head=head, link=sigmoid if n_classes else identity_link)


def parse_kernel_ridge(model: Any) -> FirstLayerParams:
    output_weights = model.dual_coef_.reshape(len(model.dual_coef_), -1).T
    gamma = 1 / model.n_features_in_ if model.gamma is None else model.gamma
    return _parse_kernel(model, gamma, to_dense_float64(model.X_fit_), output_weights)


def parse_gaussian_process(model: Any) -> FirstLayerParams:
    """Parse a regressor whose kernel is `[ConstantKernel *] RBF [+ WhiteKernel]`."""
    # Types are compared by name, which excludes subclasses such as Matern.
    kernel = model.kernel_
    amplitude = 1.0
    if type(kernel).__name__ == "Sum" and type(kernel.k2).__name__ == "WhiteKernel":
        kernel = kernel.k1
    if type(kernel).__name__ == "Product" and type(kernel.k1).__name__ == "ConstantKernel":
        amplitude = kernel.k1.constant_value
        kernel = kernel.k2
    if type(kernel).__name__ != "RBF":
        raise UnsupportedModelError(f"kernel={model.kernel_} is not a single RBF kernel")

    points = to_dense_float64(model.X_train_)
    dual_coefficients = model.alpha_.reshape(len(points), -1) * model._y_train_std
    return FirstLayerParams(
        weights=points,
        activation=apply_exponential_decay,
        output_weights=amplitude * dual_coefficients.T,
        head=partial(add_intercepts, np.ravel(model._y_train_mean)),
        distance_power=2,
        column_scales=np.ones(points.shape[1]) / np.sqrt(2) / kernel.length_scale,
    )


def parse_neighbors(model: Any) -> FirstLayerParams:
    """Parse a `KNeighborsRegressor` or `KNeighborsClassifier`."""
    n_points, n_columns = model._fit_X.shape
    if model.effective_metric_ != "euclidean" or model.metric_params:
        raise UnsupportedModelError(
            f"metric={model.effective_metric_!r} with metric_params={model.metric_params!r} is "
            "not the unweighted Euclidean distance"
        )
    if callable(model.weights):
        raise UnsupportedModelError(f"weights={model.weights!r} is not 'uniform' or 'distance'")
    if not model.n_neighbors < n_points <= _MAX_POINTS_PER_ORTHANT * 2**n_columns:
        raise UnsupportedModelError(
            f"with n_neighbors={model.n_neighbors} and training data of shape "
            f"{model._fit_X.shape}, calling the model is faster"
        )

    if is_classifier(model):
        targets = np.unique(model._y)[:, None] == model._y
    else:
        targets = model._y.reshape(n_points, -1).T
    activation: Activation = np.ones_like
    if model.weights == "distance":
        activation = _compute_inverse_distances
    return FirstLayerParams(
        weights=to_dense_float64(model._fit_X),
        activation=activation,
        output_weights=to_dense_float64(targets),
        distance_power=2,
        column_scales=np.ones(n_columns),
        n_neighbors=model.n_neighbors,
    )


def _parse_kernel(
    model: Any, gamma: float, points: np.ndarray, output_weights: np.ndarray
) -> FirstLayerParams:
    """Express `output_weights @ kernel(points, X)` as a first layer, for `model.kernel`."""
    output_weights = np.ascontiguousarray(output_weights, dtype=np.float64)
    if model.kernel in ("rbf", "laplacian"):
        distance_power = 2 if model.kernel == "rbf" else 1
        return FirstLayerParams(
            weights=points,
            activation=apply_exponential_decay,
            output_weights=output_weights,
            distance_power=distance_power,
            column_scales=np.full(points.shape[1], gamma ** (1 / distance_power)),
        )
    if model.kernel == "linear":
        # The points collapse into one hidden unit per output.
        n_outputs = len(output_weights)
        return FirstLayerParams(
            weights=output_weights @ points,
            intercepts=np.zeros((n_outputs, 1)),
            activation=identity_link,
            output_weights=np.eye(n_outputs),
        )

    activation: Activation
    if model.kernel == "sigmoid":
        activation = apply_tanh
    elif model.kernel in ("poly", "polynomial"):
        activation = apply_cube if model.degree == 3 else partial(apply_power, model.degree)
    else:
        raise UnsupportedModelError(f"kernel={model.kernel!r} is not supported")
    return FirstLayerParams(
        weights=gamma * points,
        intercepts=np.full((len(points), 1), model.coef0, dtype=np.float64),
        activation=activation,
        output_weights=output_weights,
    )


def _expand_one_vs_one_weights(
    dual_coefficients: np.ndarray, n_points_per_class: np.ndarray, class_pairs: np.ndarray
) -> np.ndarray:
    """Convert libsvm's `(n_classes - 1, n_points)` coefficients to `(n_pairs, n_points)`.

    The classifier of a pair uses only the support vectors of its two classes.
    """
    point_classes = np.repeat(np.arange(len(n_points_per_class)), n_points_per_class)
    return np.array(
        [
            dual_coefficients[second - 1] * (point_classes == first)
            + dual_coefficients[first] * (point_classes == second)
            for first, second in class_pairs
        ]
    )


def _compute_one_vs_rest_scores(
    class_indicators: np.ndarray, intercepts: np.ndarray, kernel_sums: np.ndarray
) -> np.ndarray:
    """Compute each class's votes, plus its total margin mapped into (-1/3, 1/3), as `SVC` does.

    `class_indicators` has the shape `(2, n_pairs, n_classes)`. It one-hot encodes the first and
    the second class of each pair.
    """
    is_first, is_second = class_indicators.mT
    margins = add_intercepts(intercepts, kernel_sums)
    votes = np.tensordot(is_first, margins >= 0, axes=1)
    votes += np.tensordot(is_second, margins < 0, axes=1)
    total_margins = np.tensordot(is_first - is_second, margins, axes=1)
    return votes + total_margins / (3 * np.abs(total_margins) + 3)


def _compute_inverse_distances(squared_distances: np.ndarray) -> np.ndarray:
    if squared_distances.min() <= _MIN_RELATIVE_SQUARED_DISTANCE * squared_distances.max():
        raise UnsupportedModelError(
            "with weights='distance', the weight of a neighbor at a near-zero distance depends "
            "on the model's rounding"
        )
    return squared_distances**-0.5
