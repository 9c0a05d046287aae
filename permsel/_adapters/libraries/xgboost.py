"""Adapt XGBoost's scikit-learn wrappers and the `Booster` that `xgboost.train` returns."""

import json
import re
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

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
    has_early_stopping_callback,
)
from permsel._data.targets.target import SURVIVAL, Target
from permsel._metrics.registry import (
    ABSOLUTE_ERROR,
    CONCORDANCE,
    EXPECTILE_NAME,
    GAMMA_DEVIANCE,
    NDCG,
    PINBALL_NAME,
    POISSON_DEVIANCE,
    SQUARED_LOG_ERROR,
)
from permsel._metrics.responses import DECISION_FUNCTION, PREDICT, PREDICT_PROBA


def _predict_native(
    booster: Any, X: Any, *, is_linear: bool, output_margin: bool = False
) -> np.ndarray:
    """Predict with all trees of a `Booster`, as its `predict` does, ignoring `best_iteration`."""
    if not is_linear:
        return booster.inplace_predict(X, predict_type="margin" if output_margin else "value")
    from xgboost import DMatrix

    return booster.predict(DMatrix(X), output_margin=output_margin, validate_features=False)


def _predict_native_softmax(booster: Any, X: Any, *, is_linear: bool) -> np.ndarray:
    return softmax(_predict_native(booster, X, is_linear=is_linear, output_margin=True), axis=1)


def _predict_native_mean(booster: Any, X: Any, *, is_linear: bool) -> np.ndarray:
    return _predict_native(booster, X, is_linear=is_linear)[:, 0]


def _predict_mean(model: Any, X: Any) -> np.ndarray:
    return model.predict(X)[:, 0]


_NATIVE_MARGIN = ResponseAccessor(DECISION_FUNCTION, partial(_predict_native, output_margin=True))
_WRAPPER_MARGIN = ResponseAccessor(DECISION_FUNCTION, partial(call_predict, output_margin=True))
_CLASSIFIER_MARGIN = _WRAPPER_MARGIN._replace(predicts_labels=True)

# `XGBoostAdapter.get_objective` binds the argument `is_linear` of the native accessors.
_OBJECTIVES: ObjectiveTable = {
    "reg:absoluteerror": ObjectiveEntry(ABSOLUTE_ERROR),
    "reg:squaredlogerror|reg:squaredlog1perror": ObjectiveEntry(SQUARED_LOG_ERROR),
    "count:poisson": ObjectiveEntry(POISSON_DEVIANCE),
    "reg:gamma": ObjectiveEntry(GAMMA_DEVIANCE),
    "reg:tweedie": ObjectiveEntry(
        lambda params: make_tweedie_loss(float(params.get("tweedie_variance_power", 1.5)))
    ),
    "reg:quantileerror": ObjectiveEntry(
        lambda params: make_level_loss(PINBALL_NAME, params.get("quantile_alpha", ()))
    ),
    "reg:expectileerror": ObjectiveEntry(
        lambda params: make_level_loss(EXPECTILE_NAME, params.get("expectile_alpha", ()))
    ),
    # `predict` returns two columns: the mean and the logarithm of the variance.
    "reg:normal": ObjectiveEntry(
        native=ResponseAccessor(PREDICT, _predict_native_mean),
        wrapper=ResponseAccessor(PREDICT, _predict_mean),
    ),
    "binary:logistic|multi:softprob": ObjectiveEntry(
        native=ResponseAccessor(PREDICT_PROBA, _predict_native)
    ),
    # `Booster.predict` returns labels.
    "multi:softmax": ObjectiveEntry(
        native=ResponseAccessor(PREDICT_PROBA, _predict_native_softmax)
    ),
    "binary:logitraw": ObjectiveEntry(
        native=_NATIVE_MARGIN, wrapper=_WRAPPER_MARGIN, classifier=_CLASSIFIER_MARGIN
    ),
    "binary:hinge": ObjectiveEntry(native=_NATIVE_MARGIN, classifier=_CLASSIFIER_MARGIN),
    "rank:.*": ObjectiveEntry(NDCG),
    "survival:cox": ObjectiveEntry(CONCORDANCE),
    "survival:aft": ObjectiveEntry(CONCORDANCE, predicts_times=True),
}

_INVALID_NAME_PATTERN = re.compile(r"[\[\]<]")


class XGBoostAdapter(BoosterAdapter):
    """The adapter of XGBoost's models."""

    package_name = "xgboost"
    objectives = _OBJECTIVES
    default_native_accessor = ResponseAccessor(PREDICT, _predict_native)
    uses_openmp = True
    supports_all_dtypes = False

    def get_objective(self, model: Any) -> ObjectiveInfo:
        booster = _get_booster(model)
        params = model.get_params() if booster is None else _read_saved_params(booster)
        is_native = booster is model
        name = str(params["objective"])
        objective = self.resolve_objective(model, name, params, is_native=is_native)
        if not is_native:
            return objective
        accessor = objective.accessor
        assert accessor is not None
        call = partial(accessor.call, is_linear=params["booster"] == "gblinear")
        return objective._replace(accessor=accessor._replace(call=call))

    def get_fitted_columns(self, model: Any) -> FittedColumns:
        booster = _get_booster(model)
        return FittedColumns(booster.num_features(), booster.feature_names)

    def normalize_column_name(self, name: Hashable) -> str:
        return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)

    def rejects_column_names(self, names: Sequence[Hashable]) -> bool:
        return any(
            not isinstance(name, str) or _INVALID_NAME_PATTERN.search(name) for name in names
        )

    def is_label_encoding_error(self, error: ValueError) -> bool:
        # A search raises its own ValueError, which quotes this message.
        return "Invalid classes inferred" in str(error)

    def format_target(self, model: Any, target: Target) -> np.ndarray:
        is_cox = target.task == SURVIVAL and self.get_objective(model).loss == CONCORDANCE
        return target.y_encoded[0] if is_cox and target.y.dtype.names else target.y

    def get_parameter_remappers(self, model: Any) -> Mapping[str, ParameterRemapper]:
        return {
            "monotone_constraints": ColumnRemapper.remap_values,
            "feature_weights": ColumnRemapper.remap_values,
            "feature_types": ColumnRemapper.remap_values,
            "interaction_constraints": _remap_interaction_constraints,
        }

    def uses_early_stopping(self, params: Mapping[str, Any]) -> bool:
        return bool(params.get("early_stopping_rounds")) or has_early_stopping_callback(params)

    def make_fit_params(
        self, model: Any, fit_params: Mapping[str, Any], train: FitData, validation: FitData | None
    ) -> dict[str, Any]:
        # A ranker takes one weight per query instead of one per row.
        extra_params: dict[str, Any] = {}
        if train.query_ids is not None:
            extra_params["group"] = train.query_sizes
            extra_params["sample_weight"] = train.query_weights
        if validation is None:
            return extra_params

        weights = validation.sample_weight
        if validation.query_ids is not None:
            extra_params["eval_group"] = [validation.query_sizes]
            weights = validation.query_weights
        extra_params["sample_weight_eval_set"] = None if weights is None else [weights]
        return extra_params | {"eval_set": [(validation.X, validation.y)], "verbose": False}


def _get_booster(model: Any) -> Any:
    """Return the native `Booster` of `model`, or None for an unfitted wrapper."""
    if not hasattr(model, "fit"):
        return model
    return model.get_booster() if model.__sklearn_is_fitted__() else None


def _read_saved_params(booster: Any) -> dict[str, Any]:
    """Return the objective, its parameters and the booster type from a `Booster`'s config."""
    learner_config = json.loads(booster.save_config())["learner"]
    objective_config = learner_config["objective"]
    params: dict[str, Any] = {}
    for section in objective_config.values():
        if isinstance(section, dict):
            params |= section
    for name in params.keys() & {"quantile_alpha", "expectile_alpha"}:
        params[name] = json.loads(params[name])  # A list of levels inside a string.
    params["objective"] = objective_config["name"]
    params["booster"] = learner_config["gradient_booster"]["name"]
    return params


def _remap_interaction_constraints(remapper: ColumnRemapper, groups: Any) -> str | list[list[Any]]:
    """Remap column groups, keeping a string as one: XGBoost accepts indices only in that form."""
    remapped_groups = remapper.remap_column_groups(groups)
    return json.dumps(remapped_groups) if isinstance(groups, str) else remapped_groups
