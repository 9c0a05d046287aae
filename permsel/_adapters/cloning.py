"""Make unfitted copies of an estimator, which can be modified without affecting the original."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from sklearn.base import clone

from permsel._adapters.introspection import list_estimators
from permsel._adapters.libraries import get_adapter

type Patch = Callable[[Any], None]


def clone_estimator(estimator: Any) -> Any:
    """Clone `estimator`, including nested models on which `sklearn.base.clone` fails."""
    if _list_unclonable_estimators(estimator):
        estimator = deepcopy(estimator)
        for nested in _list_unclonable_estimators(estimator):
            patch_estimator(nested)
    return clone(estimator)


def list_unshared_estimators(cloned: Any, original: Any) -> list[Any]:
    """List the estimators in `cloned` that are not also in `original`, as a frozen one is."""
    shared_ids = {id(estimator) for estimator in list_estimators(original)}
    return [estimator for estimator in list_estimators(cloned) if id(estimator) not in shared_ids]


def clone_with_seed(estimator: Any, seed: int) -> Any:
    """Clone `estimator`, and seed each nested estimator and splitter that has no seed."""
    cloned = clone_estimator(estimator)
    for nested in list_unshared_estimators(cloned, estimator):
        params = nested.get_params(deep=False)
        has_seed = params.get("random_state") is not None or "seed" in params
        if "random_state" in params and not has_seed:
            nested.set_params(random_state=seed)
        cv = params.get("cv")
        if hasattr(cv, "random_state") and cv.random_state is None:
            nested.cv.random_state = seed
    return cloned


def patch_estimator(estimator: Any, patch: Patch | None = None) -> None:
    """Apply `patch` to `estimator` and to every clone that a meta-estimator later makes of it.

    Even without a `patch`, those clones are made by the adapter's `clone_model`.
    """
    if patch is not None:
        patch(estimator)
    estimator.__sklearn_clone__ = partial(_clone_with_patch, estimator, patch)


def _clone_with_patch(estimator: Any, patch: Patch | None) -> Any:
    cloned = get_adapter(estimator).clone_model(estimator)
    patch_estimator(cloned, patch)
    return cloned


def _list_unclonable_estimators(estimator: Any) -> list[Any]:
    return [
        nested
        for nested in list_estimators(estimator)
        if not get_adapter(nested).supports_sklearn_clone
    ]
