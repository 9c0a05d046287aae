"""Adapt CatBoost's scikit-learn wrappers and their base class, which `catboost.train` returns."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from permsel._adapters.column_remapping import ColumnRemapper, ParameterRemapper
from permsel._adapters.libraries.base import (
    FittedColumns,
    ObjectiveInfo,
    ResponseAccessor,
    make_level_loss,
    make_tweedie_loss,
)
from permsel._adapters.libraries.booster import (
    BoosterAdapter,
    FitData,
    ObjectiveEntry,
    ObjectiveTable,
    call_predict,
)
from permsel._data.tables.base import Table
from permsel._data.tables.containers import as_table
from permsel._data.targets.survival import split_events_and_times
from permsel._data.targets.target import SURVIVAL, Target
from permsel._metrics.registry import (
    ABSOLUTE_ERROR,
    CONCORDANCE,
    EXPECTILE_NAME,
    NDCG,
    NORMAL_LOG_LOSS,
    PINBALL_NAME,
    POISSON_DEVIANCE,
    RELATIVE_ERROR,
    SQUARED_RELATIVE_ERROR,
    MetricSpec,
)
from permsel._metrics.responses import PREDICT, PREDICT_PROBA


def _make_level_loss(name: str, params: Mapping[str, str]) -> MetricSpec:
    return make_level_loss(name, params.get("alpha", "0.5").split(","))


def _predict_positive_class(model: Any, X: Any) -> np.ndarray:
    return model.predict(X, prediction_type="Probability")[:, 1]


_PROBABILITY = ResponseAccessor(PREDICT_PROBA, partial(call_predict, prediction_type="Probability"))
_EXPONENT = ResponseAccessor(PREDICT, partial(call_predict, prediction_type="Exponent"))
_MEAN_AND_VARIANCE = ResponseAccessor(
    PREDICT, partial(call_predict, prediction_type="RMSEWithUncertainty")
)

_OBJECTIVES: ObjectiveTable = {
    "MAE": ObjectiveEntry(ABSOLUTE_ERROR),
    "MAPE": ObjectiveEntry(RELATIVE_ERROR),
    "RMSPE": ObjectiveEntry(SQUARED_RELATIVE_ERROR),
    "Quantile|MultiQuantile": ObjectiveEntry(partial(_make_level_loss, PINBALL_NAME)),
    "Expectile": ObjectiveEntry(partial(_make_level_loss, EXPECTILE_NAME)),
    "RMSEWithUncertainty": ObjectiveEntry(NORMAL_LOG_LOSS, native=_MEAN_AND_VARIANCE),
    # These three have a log link. Only CatBoostRegressor inverts it, and only for the first two.
    "Poisson": ObjectiveEntry(POISSON_DEVIANCE, native=_EXPONENT),
    "Tweedie": ObjectiveEntry(
        lambda params: make_tweedie_loss(float(params.get("variance_power", 0))), native=_EXPONENT
    ),
    "LogLinQuantile": ObjectiveEntry(
        partial(_make_level_loss, PINBALL_NAME), native=_EXPONENT, wrapper=_EXPONENT
    ),
    "Logloss|CrossEntropy|Focal": ObjectiveEntry(
        native=ResponseAccessor(PREDICT_PROBA, _predict_positive_class)
    ),
    "Multi(Class|ClassOneVsAll|Logloss|CrossEntropy)": ObjectiveEntry(native=_PROBABILITY),
    "(Pair|Yeti|Query|Group|Stochastic|Lambda).*": ObjectiveEntry(NDCG),
    "Cox": ObjectiveEntry(CONCORDANCE),
    "SurvivalAft": ObjectiveEntry(CONCORDANCE, predicts_times=True),
}

_EARLY_STOPPING_PARAMS = ("use_best_model", "early_stopping_rounds", "od_wait", "od_pval")
_NON_NUMERIC_COLUMN_PARAMS = ("cat_features", "text_features", "embedding_features")
_PARAMETER_REMAPPERS: dict[str, ParameterRemapper] = {
    **dict.fromkeys(_NON_NUMERIC_COLUMN_PARAMS, ColumnRemapper.remap_columns),
    "ignored_features": ColumnRemapper.remap_columns,
    "monotone_constraints": ColumnRemapper.remap_values,
    "feature_weights": ColumnRemapper.remap_values,
    "first_feature_use_penalties": ColumnRemapper.remap_values,
    "per_object_feature_penalties": ColumnRemapper.remap_values,
}


class CatBoostAdapter(BoosterAdapter):
    """The adapter of CatBoost's models."""

    package_name = "catboost"
    objectives = _OBJECTIVES
    matches_columns_by_name = True
    supports_sklearn_clone = False  # `clone` fails on a model with a list-valued parameter.

    def clone_model(self, model: Any) -> Any:
        params = model.get_params()
        return type(model)(params) if _is_native(model) else type(model)(**params)

    def get_objective(self, model: Any) -> ObjectiveInfo:
        name, params = get_loss_function(model)
        objective = self.resolve_objective(model, name, params, is_native=_is_native(model))
        metadata = model.get_metadata() if model.is_fitted() else {}
        threshold = metadata.get("binclass_probability_threshold", objective.threshold)
        return objective._replace(threshold=float(threshold))

    def get_fitted_columns(self, model: Any) -> FittedColumns:
        names = model.feature_names_
        has_default_names = names == [str(index) for index in range(len(names))]
        return FittedColumns(len(names), None if has_default_names else names)

    def format_target(self, model: Any, target: Target) -> np.ndarray:
        if target.task != SURVIVAL:
            return target.y
        name, _ = get_loss_function(model)
        if name == "SurvivalAft":
            # The lower and upper bound of each time. An upper bound of -1 means censored.
            events, times = split_events_and_times(target.y)
            return np.column_stack([times, np.where(events, times, -1)])
        return target.y_encoded[0] if name == "Cox" and target.y.dtype.names else target.y

    def convert_for_prediction(self, model: Any, table: Table) -> Table:
        # CatBoost hashes every element of a string column, but each category of a dtype only once.
        categorical_indices = model.get_cat_feature_indices()
        if not categorical_indices:
            return table
        frame = pd.DataFrame(table.native) if table.names is None else table.data.to_pandas()
        dtypes = dict.fromkeys(frame.columns[categorical_indices], "category")
        return as_table(frame.infer_objects().astype(dtypes))

    def get_parameter_remappers(self, model: Any) -> Mapping[str, ParameterRemapper]:
        return _PARAMETER_REMAPPERS

    def uses_early_stopping(self, params: Mapping[str, Any]) -> bool:
        return any(map(params.get, _EARLY_STOPPING_PARAMS)) or params.get("od_type") == "Iter"

    def make_fit_params(
        self, model: Any, fit_params: Mapping[str, Any], train: FitData, validation: FitData | None
    ) -> dict[str, Any]:
        extra_params: dict[str, Any] = {}
        if train.query_ids is not None:
            extra_params |= _make_query_params(train)
            extra_params["sample_weight"] = None
        if validation is not None:
            extra_params["eval_set"] = _make_validation_pool(model, fit_params, validation)
        return extra_params


def get_loss_function(model: Any) -> tuple[str, dict[str, str]]:
    """Return the name and the parameters of a loss function such as "Quantile:alpha=0.8"."""
    model_params = model.get_all_params() if model.is_fitted() else model.get_params()
    description = model_params.get("objective") or model_params.get("loss_function")
    if not isinstance(description, str):  # The default, or a user-defined objective.
        description = ""
    name, _, assignments = description.partition(":")
    loss_params = {}
    for assignment in assignments.split(";"):
        key, _, value = assignment.partition("=")
        loss_params[key] = value
    return name, loss_params


def _is_native(model: Any) -> bool:
    """Return whether `model` derives from `CatBoost` directly, and not through a wrapper."""
    library_class = next(cls for cls in type(model).__mro__ if cls.__module__ == "catboost.core")
    return library_class.__name__ == "CatBoost"


def _make_query_params(data: FitData) -> dict[str, np.ndarray | None]:
    """Return the query ID and the query weight of each row, under CatBoost's parameter names."""
    weights = data.query_weights
    if weights is not None:
        weights = np.repeat(weights, data.query_sizes)
    return {"group_id": data.query_ids, "group_weight": weights}


def _make_validation_pool(model: Any, fit_params: Mapping[str, Any], validation: FitData) -> Any:
    """Return the validation set as a `Pool` with the column types of the training set."""
    from catboost import Pool

    params = model.get_params()
    params = params | {name: value for name, value in fit_params.items() if value is not None}
    pool_params = {name: params.get(name) for name in _NON_NUMERIC_COLUMN_PARAMS}
    if validation.query_ids is None:
        pool_params["weight"] = validation.sample_weight
    else:
        pool_params |= _make_query_params(validation)
    return Pool(validation.X, validation.y, **pool_params)
