"""Convert parameters and library versions to strict JSON types."""

import math
import sys
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector

from permsel._adapters.introspection import find_outermost_estimators, list_estimators
from permsel._utils.jsonable import JsonValue, to_jsonable

_CORE_DISTRIBUTIONS = ("permsel", "scikit-learn", "lightgbm", "numpy")


def params_to_jsonable(params: Mapping[str, Any]) -> dict[str, JsonValue]:
    """Convert parameters of the selector, and add the estimator's as "estimator_parameters"."""
    settings = dict(params)
    for name, value in params.items():
        if isinstance(value, float) and math.isinf(value):  # None would mean "not set"
            settings[name] = str(value)
    if isinstance(params.get("cv"), list | tuple):
        settings["cv"] = f"{len(params['cv'])} given splits"
    if params.get("estimator") is not None:
        settings["estimator_parameters"] = _expand_params(params["estimator"])
    return {name: to_jsonable(value) for name, value in settings.items()}


def get_library_versions(estimator: Any) -> dict[str, str]:
    """Return the versions of the core dependencies and of all packages that `estimator` uses."""
    packages = {
        base_class.__module__.partition(".")[0]
        for component in list_estimators(estimator, include_frozen=True)
        for base_class in type(component).__mro__
    }
    versions = {}
    for package in sorted(packages - {"sklearn"}):  # listed as "scikit-learn"
        if package_version := getattr(sys.modules.get(package), "__version__", None):
            versions[package] = str(package_version)
    return versions | _get_core_versions()


@cache
def _get_core_versions() -> dict[str, str]:
    return {name: version(name) for name in _CORE_DISTRIBUTIONS}


def _expand_params(value: Any) -> object:
    """Replace each estimator in `value` by its class name and all of its parameters.

    The repr of an estimator is not enough, because it omits defaults and abbreviates long lists.
    """
    if isinstance(value, Mapping):
        return {key: _expand_params(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return _expand_params(sorted(value, key=str))
    if isinstance(value, pd.Series | pd.DataFrame):
        return _expand_params(value.to_dict())
    if isinstance(value, np.ndarray):
        return _expand_params(value.tolist())
    if isinstance(value, list | tuple):
        return [_expand_params(item) for item in value]
    if find_outermost_estimators(value):
        return _describe_object(type(value).__name__, value.get_params(deep=False))
    if isinstance(value, make_column_selector):
        return _describe_object(type(value).__name__, vars(value))
    if hasattr(value, "dist") and hasattr(value, "kwds"):  # a SciPy distribution in a search
        return _describe_object(value.dist.name, [value.args, value.kwds])
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return str(value)
    return value


def _describe_object(class_name: str, params: object) -> dict[str, object]:
    return {"class": class_name, "parameters": _expand_params(params)}
