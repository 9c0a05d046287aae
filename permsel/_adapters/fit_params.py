"""Validate, index and route the parameters of an estimator's `fit`, with weights and groups."""

from collections.abc import Mapping
from contextlib import suppress
from inspect import Parameter, signature
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import has_fit_parameter

from permsel._adapters.introspection import get_last_step, list_estimators, strip_step_prefix
from permsel._adapters.routing import get_routing

_OFFSET_PARAMS = {"init_score", "base_margin", "baseline", "offset"}
_VALIDATION_SET_PARAMS = {"eval_set", "eval_X", "eval_y", "X_val", "y_val"}
_QUERY_PARAMS = {"group", "qid", "group_id"}
# These are never indexed by row, even if their length happens to equal the number of rows.
_NON_SAMPLE_PARAMS = {
    "callbacks",
    "cat_features",
    "categorical_feature",
    "coef_init",
    "eval_metric",
    "feature_name",
    "feature_weights",
    "intercept_init",
}


def check_fit_params(fit_params: Mapping[str, Any]) -> None:
    """Raise `ValueError` for a fit parameter that would invalidate the cross-validated scores."""
    for name in fit_params:
        base_name = strip_step_prefix(name)
        if base_name in _OFFSET_PARAMS:
            raise ValueError(
                f"The fit parameter {name} is not supported: it is an offset, which predict omits, "
                "so the scores would be wrong. For counts with an exposure, fit the rate "
                "y = count / exposure with sample_weight=exposure."
            )
        if base_name in _VALIDATION_SET_PARAMS:
            raise ValueError(
                f"Leave out {name}: it could contain test rows of a fold. A booster with early "
                "stopping receives a validation set that is split from each training fold."
            )
        if base_name in _QUERY_PARAMS:
            raise ValueError(
                f"Leave out {name}, and pass each row's query as groups. The ranker's query "
                "parameter is derived from groups in each fold."
            )
        if name.endswith("__sample_weight"):
            raise ValueError(
                f"Pass sample_weight instead of {name}, so that the scores are weighted too."
            )


def index_fit_params(
    fit_params: Mapping[str, Any], rows: np.ndarray, n_rows: int
) -> dict[str, Any]:
    """Select `rows` of each parameter that has `n_rows` elements, keeping its container type."""
    return {
        name: _safe_indexing(value, rows) if _is_per_sample(name, value, n_rows) else value
        for name, value in fit_params.items()
    }


def _is_per_sample(name: str, value: Any, n_rows: int) -> bool:
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return shape[:1] == (n_rows,) and strip_step_prefix(name) not in _NON_SAMPLE_PARAMS


def supports_sample_weight(model: Any) -> bool:
    """Return whether it is safe to fit `model` with weights that the user did not pass."""
    has_resampler = any(hasattr(estimator, "fit_resample") for estimator in list_estimators(model))
    return has_fit_parameter(get_last_step(model), "sample_weight") and not has_resampler


def route_fit_params(
    model: Any,
    fit_params: dict[str, Any],
    sample_weight: np.ndarray | None,
    groups: np.ndarray | None,
    *,
    has_user_weights: bool,
) -> tuple[dict[str, Any], bool]:
    """Return all keyword arguments of `model.fit`, and whether that call needs metadata routing.

    With routing enabled, the model receives the metadata that it requests. If it has not set its
    requests, or does not support routing, the arguments are those that it receives without routing.
    The same holds for weights that only undo permsel's oversampling, which nobody requested.
    """
    # CatBoost cannot request metadata, so routing would not pass it the weights.
    can_route = sample_weight is None or (
        has_user_weights and get_routing(get_last_step(model)) is not None
    )
    if get_config()["enable_metadata_routing"] and can_route:
        with suppress(UnsetMetadataPassedError, NotImplementedError):
            return _route_by_requests(model, fit_params, sample_weight, groups), True

    fit_params = dict(fit_params)
    if sample_weight is not None:
        fit_params[_get_sample_weight_param(model)] = sample_weight
    if groups is not None and (groups_param := _get_groups_param(model)):
        fit_params[groups_param] = groups
    return fit_params, False


def _route_by_requests(
    model: Any,
    fit_params: dict[str, Any],
    sample_weight: np.ndarray | None,
    groups: np.ndarray | None,
) -> dict[str, Any]:
    """Return the metadata that `model` requests, and the `fit_params` that it does not request."""
    metadata = dict(fit_params)
    if sample_weight is not None:
        metadata["sample_weight"] = sample_weight
    if groups is not None:
        metadata["groups"] = groups
    mapping = MethodMapping().add(caller="fit", callee="fit")
    router = MetadataRouter("PermutationSelector").add(model=model, method_mapping=mapping)
    routed_params = router.route_params(caller="fit", params=metadata).model.fit
    consumed_names = router.consumes("fit", fit_params)
    other_params = {name: value for name, value in fit_params.items() if name not in consumed_names}
    return other_params | dict(routed_params)


def _get_sample_weight_param(model: Any) -> str:
    """Return the name under which `model.fit` takes sample weights without routing."""
    if isinstance(model, Pipeline):
        step_name, step = model.steps[-1]
        return f"{step_name}__{_get_sample_weight_param(step)}"
    if has_fit_parameter(model, "sample_weight") or isinstance(model, FrozenEstimator):
        return "sample_weight"
    parameters = signature(model.fit).parameters.values()
    if not any(parameter.kind == Parameter.VAR_KEYWORD for parameter in parameters):
        raise ValueError(
            f"`sample_weight` was passed, but {type(model).__name__}.fit takes none. Omit "
            "`sample_weight`, or use an estimator that supports it."
        )
    # A meta-estimator forwards its keyword arguments to the estimator that it wraps.
    inner_model = model.regressor if isinstance(model, TransformedTargetRegressor) else None
    inner_model = getattr(model, "estimator", inner_model)
    return "sample_weight" if inner_model is None else _get_sample_weight_param(inner_model)


def _get_groups_param(model: Any) -> str | None:
    """Return the name under which `model.fit` takes groups, or None unless its `cv` uses them."""
    if isinstance(model, Pipeline):
        step_name, step = model.steps[-1]
        param_name = _get_groups_param(step)
        return None if param_name is None else f"{step_name}__{param_name}"
    routing = get_routing(getattr(model, "cv", None))
    if routing is not None and routing.consumes("split", ["groups"]):
        return "groups"
    return None
