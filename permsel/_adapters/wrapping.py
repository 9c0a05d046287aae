"""Give scikit-learn's prediction API to fitted models that do not follow it."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import is_outlier_detector
from sklearn.utils.metaestimators import available_if

from permsel._adapters.input_checks import check_fitted_columns
from permsel._adapters.introspection import (
    RESPONSE_METHODS,
    BaseResponseWrapper,
    flatten_pipeline,
    get_estimator_task,
    get_response_methods,
    unfreeze_estimator,
)
from permsel._adapters.libraries.base import ObjectiveInfo, ResponseAccessor
from permsel._adapters.objectives import get_objective
from permsel._data.tables.base import Table
from permsel._data.targets.target import CLASSIFICATION, REGRESSION, SURVIVAL, as_vector
from permsel._metrics.facade import DefaultScoreMixin
from permsel._metrics.registry import SQUARED_ERROR, get_scorer_task
from permsel._metrics.responses import DECISION_FUNCTION, PREDICT, PREDICT_PROBA

# The number of rows that are predicted to find out whether `predict` returns probabilities.
_N_PROBE_ROWS = 100


def _has_response_method(method: str, wrapper: ResponseWrapper) -> bool:
    if wrapper.classes is None:
        return False
    accessor = wrapper.objective_info.accessor
    if accessor is None:
        return method in get_response_methods(wrapper.model)
    return method == accessor.response_method


class ResponseWrapper(DefaultScoreMixin, BaseResponseWrapper):
    """A scikit-learn classifier or regressor that delegates to a fitted `model`.

    It is a regressor if `classes` is None. Otherwise the model's i-th class stands for
    `classes[i]`.
    """

    def __init__(
        self, model: Any, classes: np.ndarray | None, objective_info: ObjectiveInfo
    ) -> None:
        self.model = model
        self.classes = classes
        self.objective_info = objective_info

    def __getattr__(self, name: str) -> Any:
        """Delegate other public attributes to the model, because a scorer may read them."""
        if name == "classes_" and self.classes is not None:
            return self.classes
        if name.startswith("_") or name in (*RESPONSE_METHODS, "classes_", "model"):
            raise AttributeError(f"The model has no attribute {name!r}.")
        return getattr(self.model, name)

    def predict(self, X: Any) -> np.ndarray:
        """Return class labels, or the predictions of a regressor."""
        accessor = self.objective_info.accessor
        if self.classes is not None and (accessor is None or accessor.predicts_labels):
            model_classes = getattr(self.model, "classes_", self.classes)
            return self.classes[np.searchsorted(model_classes, self.model.predict(X))]

        assert accessor is not None
        response = _call_accessor(accessor, self.model, X)
        if response.ndim == 1 and accessor.response_method == DECISION_FUNCTION:
            response = expit(response)
        if self.classes is None:
            return response
        if response.ndim > 1:
            return self.classes[response.argmax(axis=1)]
        is_positive = response > self.objective_info.threshold
        return self.classes[is_positive.astype(np.intp)]

    @available_if(partial(_has_response_method, PREDICT_PROBA))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return class probabilities of shape (n_samples, n_classes)."""
        y_proba = self._compute_response(PREDICT_PROBA, X)
        return np.column_stack([1 - y_proba, y_proba]) if y_proba.ndim == 1 else y_proba

    @available_if(partial(_has_response_method, DECISION_FUNCTION))
    def decision_function(self, X: Any) -> np.ndarray:
        """Return raw scores of shape (n_samples,) or (n_samples, n_classes)."""
        return self._compute_response(DECISION_FUNCTION, X)

    def _compute_response(self, method: str, X: Any) -> np.ndarray:
        accessor = self.objective_info.accessor
        if accessor is None:
            return getattr(self.model, method)(X)
        return _call_accessor(accessor, self.model, X)


def wrap_estimator(model: Any, classes: np.ndarray | None, is_recoded: bool = False) -> Any:
    """Wrap a fold's fitted model if it needs a wrapper, and otherwise return it unchanged.

    `classes` are the labels of its training rows, or None for a regressor. If `is_recoded` is
    True, the model was fitted on their indices 0, 1, ... instead.
    """
    objective = get_objective(model)
    if classes is not None:
        objective = _add_classifier_accessor(model, objective)
    if objective.accessor is None and not is_recoded:
        return model
    return ResponseWrapper(model, classes, objective)


def wrap_prefitted_estimator(model: Any, table: Table, y: Any, scoring: Any) -> Any:
    """Validate a model that the user fitted on an unknown target, and wrap it if necessary."""
    model = unfreeze_estimator(model)
    check_fitted_columns(model, table)
    if hasattr(model, "__sklearn_tags__") and is_outlier_detector(model):
        return _wrap_outlier_detector(model, as_vector(y))

    task = get_estimator_task(model)
    objective = get_objective(model)
    classes = _get_model_classes(model)
    is_task_known = (
        task == REGRESSION
        or (task == CLASSIFICATION and classes is not None)
        or objective.loss != SQUARED_ERROR
    )
    if not is_task_known:
        objective = _add_classifier_accessor(model, objective)
        objective, classes = _infer_classifier(model, objective, table, as_vector(y), scoring)
    return model if objective.accessor is None else ResponseWrapper(model, classes, objective)


def resolve_prefitted_task(model: Any, y: Any, task: str | None) -> str | None:
    """Return `task`, or a task other than classification if the model has no `classes_`.

    `model` is the result of `wrap_prefitted_estimator`. Inferring its task from `y` could give
    classes that the model does not predict.
    """
    if task is None and getattr(model, "classes_", None) is None:
        return SURVIVAL if as_vector(y).dtype.names else REGRESSION
    return task


def _wrap_outlier_detector(model: Any, y: np.ndarray) -> ResponseWrapper:
    """Wrap an outlier detector as a binary classifier with the classes -1 and 1."""
    invalid_labels = set(y.tolist()) - {-1, 1}
    if invalid_labels:
        raise ValueError(
            "For an outlier detector, `y` must be -1 for outliers and 1 for inliers, but it "
            f"contains {min(invalid_labels, key=repr)!r}. Recode its labels."
        )
    accessor = _make_method_accessor(DECISION_FUNCTION)._replace(predicts_labels=True)
    return ResponseWrapper(model, np.array([-1, 1]), ObjectiveInfo(accessor=accessor))


def _infer_classifier(
    model: Any, objective: ObjectiveInfo, table: Table, y: np.ndarray, scoring: Any
) -> tuple[ObjectiveInfo, np.ndarray | None]:
    """Infer from `y`, `scoring` and some predictions whether `model` is a classifier.

    Return its objective and its classes. The classes are None if the model is a regressor, or if
    its `predict` returns labels, so that it needs no wrapper.
    """
    model_classes = _get_model_classes(model)
    scorer_task = get_scorer_task(scoring)
    declares_task = get_estimator_task(model) is not None
    has_accessor = objective.accessor is not None
    if y.ndim != 1 or (not has_accessor and (model_classes is not None or declares_task)):
        return objective, None

    accessor = objective.accessor or _make_method_accessor(PREDICT)
    X_probe = table.take(np.arange(min(table.n_rows, _N_PROBE_ROWS))).copy_data()
    response = _call_accessor(accessor, model, X_probe)
    if accessor.response_method == PREDICT:
        is_probability = scorer_task == CLASSIFICATION and (
            has_accessor or _has_fractions(response)
        )
        if response.ndim == 1 and not is_probability:
            return objective, None
        accessor = accessor._replace(response_method=PREDICT_PROBA)
    elif response.ndim == 1 and not declares_task:
        is_continuous_target = _has_fractions(y) or scorer_task == REGRESSION
        if is_continuous_target:  # The probability is then the prediction of a regressor.
            return objective, None

    if model_classes is None:
        n_classes = max(response.size // len(response), 2)
        model_classes = _infer_classes(y, n_classes)
    return objective._replace(accessor=accessor), model_classes


def _infer_classes(y: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the labels of `n_classes` probability columns: 0, 1, ..., or else those of `y`."""
    labels = np.unique(y[~pd.isna(y)])
    if set(labels.tolist()) <= set(range(n_classes)):
        return np.arange(n_classes)
    if len(labels) != n_classes:
        raise ValueError(
            f"The model predicts the probabilities of {n_classes} classes, but `y` has "
            f"{len(labels)} labels. Encode `y` as the model's class indices, 0 to {n_classes - 1}."
        )
    return labels


def _add_classifier_accessor(model: Any, objective: ObjectiveInfo) -> ObjectiveInfo:
    """Add an accessor for a classifier without `classes_`, so that a wrapper supplies them."""
    if objective.accessor is not None or hasattr(model, "classes_"):
        return objective
    for method in (PREDICT_PROBA, DECISION_FUNCTION):
        if hasattr(model, method):
            return objective._replace(accessor=_make_method_accessor(method))
    return objective


def _call_accessor(accessor: ResponseAccessor, model: Any, X: Any) -> np.ndarray:
    """Transform X, and return the final estimator's response. A single column becomes 1D."""
    *transformers, final_estimator = flatten_pipeline(model)
    for transformer in transformers:
        X = transformer.transform(X)
    response = np.asarray(accessor.call(final_estimator, X))
    return response[:, 0] if response.shape[1:] == (1,) else response


def _make_method_accessor(method: str) -> ResponseAccessor:
    return ResponseAccessor(method, partial(_call_method, method))


def _call_method(method: str, model: Any, X: Any) -> ArrayLike:
    return getattr(model, method)(X)


def _get_model_classes(model: Any) -> np.ndarray | None:
    """Return `model.classes_`, or None if it is missing or empty."""
    classes = getattr(model, "classes_", None)
    return classes if classes is not None and len(classes) else None


def _has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((values % 1 > 0).any())
