"""Provide one adapter per model library.

An adapter imports its library only when it is called with one of that library's models, so all
of the libraries remain optional dependencies.
"""

from functools import lru_cache
from typing import Any

from permsel._adapters.libraries.base import LibraryAdapter
from permsel._adapters.libraries.catboost import CatBoostAdapter
from permsel._adapters.libraries.lightgbm import LightGBMAdapter
from permsel._adapters.libraries.sklearn import ScikitLearnAdapter
from permsel._adapters.libraries.sksurv import ScikitSurvivalAdapter
from permsel._adapters.libraries.xgboost import XGBoostAdapter

ADAPTERS = {
    adapter.package_name: adapter
    for adapter in (
        ScikitLearnAdapter(),
        LightGBMAdapter(),
        XGBoostAdapter(),
        CatBoostAdapter(),
        ScikitSurvivalAdapter(),
    )
}
_DEFAULT_ADAPTER = LibraryAdapter()


def get_adapter(model: Any) -> LibraryAdapter:
    """Return the adapter of the first class in the model's MRO whose library has one."""
    model_class: type = type(model)
    return _get_class_adapter(model_class)


def get_package_name(cls: type) -> str:
    """Return the name of the top-level package that defines `cls`."""
    return cls.__module__.partition(".")[0]


@lru_cache
def _get_class_adapter(model_class: type) -> LibraryAdapter:
    for package_name in map(get_package_name, model_class.__mro__):
        if package_name in ADAPTERS:
            return ADAPTERS[package_name]
    return _DEFAULT_ADAPTER
