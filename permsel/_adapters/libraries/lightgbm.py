"""Adapt LightGBM's scikit-learn wrappers and the `Booster` that `lightgbm.train` returns."""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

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
from permsel._metrics.registry import (
    ABSOLUTE_ERROR,
    GAMMA_DEVIANCE,
    NDCG,
    PINBALL_NAME,
    POISSON_DEVIANCE,
    RELATIVE_ERROR,
)
from permsel._metrics.responses import DECISION_FUNCTION, PREDICT_PROBA

_PROBABILITY = ResponseAccessor(PREDICT_PROBA, call_predict)
_RAW_SCORE = ResponseAccessor(DECISION_FUNCTION, partial(call_predict, raw_score=True))

# Aliases occur only in the parameters of an unfitted wrapper. A fitted model stores the main name.
_OBJECTIVES: ObjectiveTable = {
    "regression_l1|l1|mae|mean_absolute_error": ObjectiveEntry(ABSOLUTE_ERROR),
    "mape|mean_absolute_percentage_error": ObjectiveEntry(RELATIVE_ERROR),
    "poisson": ObjectiveEntry(POISSON_DEVIANCE),
    "gamma": ObjectiveEntry(GAMMA_DEVIANCE),
    "tweedie": ObjectiveEntry(
        lambda params: make_tweedie_loss(float(params.get("tweedie_variance_power", 1.5)))
    ),
    "quantile": ObjectiveEntry(
        lambda params: make_level_loss(PINBALL_NAME, float(params.get("alpha", 0.9)))
    ),
    "lambdarank|rank_xendcg|xendcg|xe_ndcg|xe_ndcg_mart|xendcg_mart": ObjectiveEntry(NDCG),
    "binary|multiclass|multiclassova": ObjectiveEntry(native=_PROBABILITY),
    # `predict` returns an intensity instead of a probability.
    "cross_entropy_lambda|xentlambda": ObjectiveEntry(native=_RAW_SCORE, wrapper=_RAW_SCORE),
    # `predict_proba` returns raw scores.
    "custom": ObjectiveEntry(classifier=_RAW_SCORE),
}

# These lists of parameter names include LightGBM's aliases.
_OBJECTIVE_PARAMS = ("objective", "objective_type", "app", "application", "loss")
_EARLY_STOPPING_PARAMS = (
    "early_stopping_round",
    "early_stopping_rounds",
    "early_stopping",
    "n_iter_no_change",
)
_PER_COLUMN_PARAMS = (
    *("monotone_constraints", "monotone_constraint", "monotonic_cst", "mc"),
    *("feature_contri", "feature_contrib", "feature_penalty", "fc", "fp"),
    "cegb_penalty_feature_lazy",
    "cegb_penalty_feature_coupled",
    "max_bin_by_feature",
    "feature_name",
)
_CATEGORICAL_PARAMS = (
    "categorical_feature",
    "categorical_features",
    "categorical_column",
    "cat_feature",
    "cat_column",
)
_PARAMETER_REMAPPERS: dict[str, ParameterRemapper] = {
    **dict.fromkeys(_PER_COLUMN_PARAMS, ColumnRemapper.remap_values),
    **dict.fromkeys(_CATEGORICAL_PARAMS, ColumnRemapper.remap_columns),
    "interaction_constraints": ColumnRemapper.remap_column_groups,
}

_SAVED_PARAM_PATTERN = re.compile(
    r"^\[(objective|alpha|tweedie_variance_power): (.+)\]$", re.MULTILINE
)
_INVALID_NAME_PATTERN = re.compile(r'[\[\]{}":,\n\r\t]|^$')


class LightGBMAdapter(BoosterAdapter):
    """The adapter of LightGBM's models."""

    package_name = "lightgbm"
    objectives = _OBJECTIVES
    uses_openmp = True
    supports_all_dtypes = False

    def get_objective(self, model: Any) -> ObjectiveInfo:
        booster = _get_booster(model)
        if booster is None:
            params = model.get_params()
            name = _infer_objective_name(params)
        else:
            # `booster.params` may be empty or use aliases, so read the model's text format.
            params = dict(_SAVED_PARAM_PATTERN.findall(booster.model_to_string(num_iteration=1)))
            name = params.get("objective", "custom")
        return self.resolve_objective(model, name, params, is_native=booster is model)

    def get_fitted_columns(self, model: Any) -> FittedColumns:
        names = _get_booster(model).feature_name()
        has_default_names = names[0] == "Column_0"
        return FittedColumns(len(names), None if has_default_names else names)

    def normalize_column_name(self, name: Hashable) -> str:
        return str(name).replace(" ", "_")

    def rejects_column_names(self, names: Sequence[Hashable]) -> bool:
        # LightGBM would interpret the integer name of a categorical column as its index.
        if not all(isinstance(name, str) for name in names):
            return True
        stored_names = set(map(self.normalize_column_name, names))
        has_duplicates = len(stored_names) < len(names)
        return has_duplicates or any(map(_INVALID_NAME_PATTERN.search, stored_names))

    def get_parameter_remappers(self, model: Any) -> Mapping[str, ParameterRemapper]:
        return _PARAMETER_REMAPPERS

    def get_feature_importances(self, model: Any) -> np.ndarray:
        return _get_booster(model).feature_importance("gain")

    def uses_early_stopping(self, params: Mapping[str, Any]) -> bool:
        has_rounds = any((params.get(name) or 0) > 0 for name in _EARLY_STOPPING_PARAMS)
        return has_rounds or has_early_stopping_callback(params)

    def make_fit_params(
        self, model: Any, fit_params: Mapping[str, Any], train: FitData, validation: FitData | None
    ) -> dict[str, Any]:
        extra_params: dict[str, Any] = {}
        if train.query_ids is not None:
            extra_params["group"] = train.query_sizes
        if validation is None:
            return extra_params

        if validation.query_ids is not None:
            extra_params["eval_group"] = [validation.query_sizes]
        sample_weight = validation.sample_weight
        extra_params["eval_sample_weight"] = None if sample_weight is None else [sample_weight]
        if not has_fit_parameter(model, "eval_X"):  # A subclass overrides `fit`.
            return extra_params | {"eval_set": [(validation.X, validation.y)]}
        eval_y = validation.y
        if hasattr(model, PREDICT_PROBA):  # LGBMClassifier does not encode the labels in `eval_y`.
            eval_y = np.unique(train.y).searchsorted(eval_y)
        return extra_params | {"eval_X": validation.X, "eval_y": eval_y}


def _get_booster(model: Any) -> Any:
    """Return the native `Booster` of `model`, or None for an unfitted wrapper."""
    return getattr(model, "booster_", None) if hasattr(model, "fit") else model


def _infer_objective_name(params: Mapping[str, Any]) -> str:
    """Return the objective in an unfitted wrapper's `params`, or "" if it has the default."""
    objective = next((params[name] for name in _OBJECTIVE_PARAMS if params.get(name)), "")
    return "custom" if callable(objective) else objective.lower()
