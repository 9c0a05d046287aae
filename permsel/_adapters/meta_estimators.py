"""Replace the fitted members of a meta-estimator that only combines their responses."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from sklearn import ensemble, multiclass, multioutput
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from permsel._adapters.introspection import get_library_class

# The attribute that leads to the members: an estimator, or a list. A calibrated classifier is an
# intermediate object.
_MEMBER_ATTRIBUTES: dict[type | tuple[type, ...], str] = {
    (
        ensemble.AdaBoostClassifier,
        ensemble.AdaBoostRegressor,
        ensemble.BaggingClassifier,
        ensemble.BaggingRegressor,
        ensemble.StackingClassifier,
        ensemble.StackingRegressor,
        ensemble.VotingClassifier,
        ensemble.VotingRegressor,
        multiclass.OneVsOneClassifier,
        multiclass.OneVsRestClassifier,
        multioutput.MultiOutputClassifier,
        multioutput.MultiOutputRegressor,
    ): "estimators_",
    (FixedThresholdClassifier, TunedThresholdClassifierCV): "estimator_",
    CalibratedClassifierCV: "calibrated_classifiers_",
    TransformedTargetRegressor: "regressor_",
}


def combines_members(model: Any) -> bool:
    """Return whether the responses of `model` depend on X only through those of its members."""
    return _get_member_attribute(model) in vars(model) and not getattr(model, "passthrough", False)


def replace_members(model: Any, make_replacement: Callable[[int, Any], Any]) -> Any:
    """Return a shallow copy of `model`, with `make_replacement(index, member)` for each member."""
    attribute = _get_member_attribute(model)
    members = getattr(model, attribute)
    if isinstance(model, CalibratedClassifierCV):
        replacements = [
            _copy_with(calibrated, estimator=make_replacement(i, calibrated.estimator))
            for i, calibrated in enumerate(members)
        ]
    elif isinstance(members, list | tuple):
        replacements = [make_replacement(i, member) for i, member in enumerate(members)]
    else:
        replacements = make_replacement(0, members)
    return _copy_with(model, **{attribute: replacements}, n_jobs=1)


def get_member_columns(model: Any, index: int, n_columns: int) -> np.ndarray:
    """Return the indices of the columns of X that the member at `index` receives."""
    if "estimators_features_" in vars(model):
        return model.estimators_features_[index]
    return np.arange(n_columns)


def accept_single_column(model: Any) -> Any:
    """Return a shallow copy of `model` that takes a placeholder X of one unnamed column."""
    model = _copy_with(model, n_features_in_=1)
    vars(model).pop("feature_names_in_", None)
    if "estimators_features_" in vars(model):
        model.estimators_features_ = [slice(None)] * len(model.estimators_)
    return model


def _get_member_attribute(model: Any) -> str:
    """Return the name of the attribute, or "" if `model` is not a known meta-estimator."""
    library_class = get_library_class(model)
    attributes = _MEMBER_ATTRIBUTES.items()
    return next((name for classes, name in attributes if issubclass(library_class, classes)), "")


def _copy_with(value: Any, **attributes: Any) -> Any:
    """Return a shallow copy of `value`, in which those of `attributes` that it has are changed."""
    result = copy(value)
    vars(result).update({name: attributes[name] for name in attributes.keys() & vars(value)})
    return result
