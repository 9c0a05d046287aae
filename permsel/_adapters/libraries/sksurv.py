"""Adapt scikit-survival's estimators."""

from typing import Any

from permsel._adapters.libraries.base import LibraryAdapter, ObjectiveInfo
from permsel._metrics.registry import CONCORDANCE


class ScikitSurvivalAdapter(LibraryAdapter):
    """The adapter of scikit-survival's estimators."""

    package_name = "sksurv"

    def get_objective(self, model: Any) -> ObjectiveInfo:
        # The model's `score` reads this attribute. Boosting models have it only after `fit`.
        predicts_risk = getattr(model, "_predict_risk_score", True)
        return ObjectiveInfo(loss=CONCORDANCE, predicts_times=not predicts_risk)

    def get_member_estimators(self, model: Any) -> list[Any]:
        # Wrappers such as `as_concordance_index_ipcw_scorer` only override `score`.
        if type(model).__module__ == "sksurv.metrics":
            return [getattr(model, "estimator_", model.estimator)]
        return []
