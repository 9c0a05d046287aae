"""Inspect an estimator: its task, its response methods and the estimators nested in it."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from permsel._adapters.libraries import ADAPTERS, get_package_name
from permsel._adapters.libraries.base import ObjectiveInfo
from permsel._data.targets.target import CLASSIFICATION, REGRESSION
from permsel._metrics.facade import EstimatorFacade
from permsel._metrics.responses import DECISION_FUNCTION, PREDICT, PREDICT_PROBA

RESPONSE_METHODS = (PREDICT, PREDICT_PROBA, DECISION_FUNCTION)
_OUTPUT_METHODS = (*RESPONSE_METHODS, "transform")
_KNOWN_PACKAGES = {*ADAPTERS, "imblearn", "skrub"}


class BaseResponseWrapper(EstimatorFacade):
    """The base of `wrapping.ResponseWrapper`, defined here to avoid an import cycle."""

    model: Any
    objective_info: ObjectiveInfo


def get_library_class(model: Any) -> type:
    """Return the library class that determines the model's output, or `object` if user code does.

    User code does if the instance or a subclass overrides a response method or `transform`.
    """
    for owner in (model, *type(model).__mro__):
        if isinstance(owner, type) and get_package_name(owner) in _KNOWN_PACKAGES:
            return owner
        if any(name in getattr(owner, "__dict__", ()) for name in _OUTPUT_METHODS):
            break
    return object


def unfreeze_estimator(model: Any) -> Any:
    """Return the estimator inside a `FrozenEstimator`, or any other `model` unchanged."""
    return model.estimator if isinstance(model, FrozenEstimator) else model


def get_wrapped_estimator(model: Any) -> Any:
    """Return the estimator in a search, a `FrozenEstimator` or a response wrapper, or else None."""
    if isinstance(model, BaseResponseWrapper):
        return model.model
    library_class = get_library_class(model)
    if library_class is FrozenEstimator:
        return model.estimator
    if library_class.__name__.endswith("SearchCV"):
        return getattr(model, "best_estimator_", model.estimator)
    return None


def flatten_pipeline(model: Any) -> list[Any]:
    """List the transformers and then the final estimator, through all pipelines and wrappers."""
    if isinstance(model, Pipeline):
        return [*get_transformer_steps(model), *flatten_pipeline(model[-1])]
    wrapped_estimator = get_wrapped_estimator(model)
    return [model] if wrapped_estimator is None else flatten_pipeline(wrapped_estimator)


def get_transformer_steps(pipeline: Pipeline) -> list[Any]:
    """Return the steps that transform X in `predict`. Resamplers act only in `fit`."""
    steps = [step for _, step in pipeline.steps[:-1] if step not in (None, "passthrough")]
    return [step for step in steps if not hasattr(step, "fit_resample")]


def get_final_estimator(model: Any) -> Any:
    """Return the estimator that makes the predictions, inside all pipelines and wrappers."""
    return flatten_pipeline(model)[-1]


def get_last_step(model: Any) -> Any:
    """Return the last step of nested pipelines, without unwrapping searches or other wrappers."""
    return get_last_step(model[-1]) if isinstance(model, Pipeline) else model


def list_estimators(model: Any, include_frozen: bool = False) -> list[Any]:
    """List `model` and all estimators in its parameters, including search grids, depth first.

    `model` may also be a dict, list or tuple that contains estimators. A `FrozenEstimator` is
    always listed, but the estimators inside it only if `include_frozen` is True.
    """
    estimators = []
    for estimator in find_outermost_estimators(model):
        estimators.append(estimator)
        if include_frozen or not isinstance(estimator, FrozenEstimator):
            estimators += list_estimators(estimator.get_params(deep=False), include_frozen)
    return estimators


def find_outermost_estimators(value: Any) -> list[Any]:
    """List the estimators in nested dicts, lists and tuples, without descending into estimators."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [estimator for item in items for estimator in find_outermost_estimators(item)]
    return [value] if is_estimator(value) else []


def is_estimator(value: Any) -> bool:
    """Return whether `value` is an estimator instance."""
    return hasattr(value, "get_params") and not isinstance(value, type)


def get_mutable_params(estimator: Any) -> dict[str, Any]:
    """Return the estimator's top-level parameters. A `FrozenEstimator` has none that may change."""
    return {} if isinstance(estimator, FrozenEstimator) else estimator.get_params(deep=False)


def strip_step_prefix(param_name: str) -> str:
    """Return the last component of a nested parameter name such as "step__alpha"."""
    return param_name.rpartition("__")[2]


def get_estimator_task(model: Any) -> str | None:
    """Return `CLASSIFICATION` or `REGRESSION`, or None if the model does not declare its task."""
    if hasattr(model, "__sklearn_tags__"):
        estimator_type = get_tags(model).estimator_type
    else:  # A third-party model without tags.
        estimator_type = getattr(model, "_estimator_type", None)
    if estimator_type == "regressor":
        return REGRESSION
    if estimator_type == "classifier" or hasattr(model, PREDICT_PROBA):
        return CLASSIFICATION
    return None


def rejects_missing_values(model: Any) -> bool:
    """Return whether `model` is known to reject NaN in X.

    Only the tag of a scikit-learn estimator without nested estimators is reliable. For example,
    the tag of a `Pipeline` ignores its imputers.
    """
    if get_package_name(get_library_class(model)) != "sklearn" or len(list_estimators(model)) != 1:
        return False
    return not get_tags(model).input_tags.allow_nan


def get_response_methods(model: Any) -> frozenset[str]:
    """Return the names of the response methods of `model` that a metric can use."""
    # An unfitted stacking estimator with the default final estimator hides all of its methods.
    owner = model if hasattr(model, PREDICT) else type(model)
    methods = {name for name in RESPONSE_METHODS if hasattr(owner, name)}
    if getattr(get_final_estimator(model), "decision_function_shape", None) == "ovo":
        methods.discard(DECISION_FUNCTION)  # It returns one column per pair of classes.
    return frozenset(methods)
