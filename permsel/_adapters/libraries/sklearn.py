"""Adapt scikit-learn's estimators, whose parameters have no aliases and are unchanged by `fit`."""

from collections.abc import Callable, Mapping
from typing import Any

from permsel._adapters.column_remapping import ColumnRemapper, ParameterRemapper
from permsel._adapters.libraries.base import (
    LibraryAdapter,
    ObjectiveInfo,
    make_level_loss,
    make_tweedie_loss,
)
from permsel._metrics.registry import (
    ABSOLUTE_ERROR,
    GAMMA_DEVIANCE,
    PINBALL_NAME,
    POISSON_DEVIANCE,
    SQUARED_ERROR,
    MetricSpec,
)


def _make_quantile_loss(model: Any) -> MetricSpec:
    # GradientBoostingRegressor calls its quantile `alpha`.
    return make_level_loss(PINBALL_NAME, getattr(model, "quantile", None) or model.alpha)


# The loss of each objective, as a constant or a function of the model. The name of an objective is
# the value of the parameter in `_OBJECTIVE_PARAM_BY_CLASS`, or else the name of the class.
_OBJECTIVES: dict[str, MetricSpec | Callable[[Any], MetricSpec]] = {
    "absolute_error": ABSOLUTE_ERROR,
    "poisson": POISSON_DEVIANCE,
    "gamma": GAMMA_DEVIANCE,
    "quantile": _make_quantile_loss,
    "PoissonRegressor": POISSON_DEVIANCE,
    "GammaRegressor": GAMMA_DEVIANCE,
    "QuantileRegressor": _make_quantile_loss,
    "TweedieRegressor": lambda model: make_tweedie_loss(model.power),
}
# RANSACRegressor and AdaBoostRegressor are omitted, because their `loss` only weights the rows.
_OBJECTIVE_PARAM_BY_CLASS = {
    "GradientBoostingRegressor": "loss",
    "HistGradientBoostingRegressor": "loss",
    "MLPRegressor": "loss",
    "DecisionTreeRegressor": "criterion",
    "ExtraTreeRegressor": "criterion",
    "ExtraTreesRegressor": "criterion",
    "RandomForestRegressor": "criterion",
}
_ENSEMBLE_CLASSES = {"BaggingRegressor", "VotingRegressor", "MultiOutputRegressor"}
_SEMI_SUPERVISED_CLASSES = {"SelfTrainingClassifier", "LabelPropagation", "LabelSpreading"}

_PARAMETER_REMAPPERS: dict[str, ParameterRemapper] = {
    "categorical_features": ColumnRemapper.remap_columns,
    "monotonic_cst": ColumnRemapper.remap_values,
    "interaction_cst": ColumnRemapper.remap_column_groups,
    "categories": ColumnRemapper.remap_values,
}
# The parameter of each class that must not exceed the number of columns.
_COUNT_PARAM_BY_CLASS = {
    "PCA": "n_components",
    "IncrementalPCA": "n_components",
    "TruncatedSVD": "n_components",
    "PLSRegression": "n_components",
    "PLSCanonical": "n_components",
    "CCA": "n_components",
    "LinearDiscriminantAnalysis": "n_components",
    "NeighborhoodComponentsAnalysis": "n_components",
    "BaggingRegressor": "max_features",
    "BaggingClassifier": "max_features",
    "OrthogonalMatchingPursuit": "n_nonzero_coefs",
}


class ScikitLearnAdapter(LibraryAdapter):
    """The adapter of scikit-learn's estimators and of their subclasses."""

    package_name = "sklearn"

    def get_objective(self, model: Any) -> ObjectiveInfo:
        name = _get_sklearn_class_name(model)
        if name in _OBJECTIVE_PARAM_BY_CLASS:
            name = str(getattr(model, _OBJECTIVE_PARAM_BY_CLASS[name], None))
        loss = _OBJECTIVES.get(name, SQUARED_ERROR)
        return ObjectiveInfo(loss=loss if isinstance(loss, MetricSpec) else loss(model))

    def get_member_estimators(self, model: Any) -> list[Any]:
        if _get_sklearn_class_name(model) not in _ENSEMBLE_CLASSES:
            return []
        if hasattr(model, "estimators_"):
            return model.estimators_
        named_members = getattr(model, "estimators", None) or [("", model.estimator)]
        return [member for _, member in named_members if member != "drop"]

    def get_unlabeled_marker(self, model: Any) -> int | None:
        return -1 if _get_sklearn_class_name(model) in _SEMI_SUPERVISED_CLASSES else None

    def get_parameter_remappers(self, model: Any) -> Mapping[str, ParameterRemapper]:
        class_name = _get_sklearn_class_name(model)
        if class_name == "ColumnTransformer":
            return {"transformers": _remap_transformers}
        if class_name in _COUNT_PARAM_BY_CLASS:
            return {_COUNT_PARAM_BY_CLASS[class_name]: ColumnRemapper.clip_count}
        # The parameters of a third-party estimator may have the same names but other meanings.
        is_third_party = class_name == "BaseEstimator" or class_name.endswith("Mixin")
        return {} if is_third_party else _PARAMETER_REMAPPERS


def _get_sklearn_class_name(model: Any) -> str:
    """Return the name of the first scikit-learn class in the model's MRO."""
    mro = type(model).__mro__
    return next(cls.__name__ for cls in mro if cls.__module__.startswith("sklearn."))


def _remap_transformers(remapper: ColumnRemapper, transformers: Any) -> list[tuple[str, Any, Any]]:
    """Remap the `transformers` parameter of a `ColumnTransformer`."""
    return [
        (name, transformer, remapper.remap_specifier(columns))
        for name, transformer, columns in transformers
    ]
