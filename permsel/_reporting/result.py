"""Define the result of a fit, which is the source of everything that a fitted selector reports.

In `Result` and in its components, a field whose name ends in an underscore becomes the selector's
fitted attribute of that name. The components hold only arrays, built-in values and enum members,
apart from the values that the user passed as selection parameters.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from permsel._adapters.subsetting import StepColumns
from permsel._effects.effects import Effects
from permsel._importance.aggregation import Importances
from permsel._reporting.fit_statistics import ColumnDiagnostics, Performance
from permsel._reporting.jsonable import params_to_jsonable
from permsel._selection.decision import Decision
from permsel._selection.params import SelectionParams
from permsel._selection.procedure import reselect_features
from permsel._selection.refit_results import RefitResults
from permsel._selection.surrogate import AdditiveSurrogate
from permsel._utils.jsonable import JsonValue


@dataclass(frozen=True)
class Result:
    """The fitted state of a selector."""

    columns: ColumnDiagnostics
    importances: Importances
    performance: Performance
    selection_params: SelectionParams
    decision: Decision
    effects: Effects
    refit_results: RefitResults | None  # None if `rescue` is False
    surrogates: Sequence[AdditiveSurrogate] | None  # None if no parameter of the fit required them
    settings: dict[str, JsonValue]  # all parameters of the selector at the time of the fit
    versions: dict[str, str] | None  # by library; None if saved in format 1 or 2
    requires_finite: bool  # whether `transform` rejects NaN and infinity, as the estimator does
    is_sparse: bool  # whether X was a sparse matrix in `fit`
    step_columns: StepColumns
    notes_: list[str]

    @property
    def selected_indices(self) -> np.ndarray:
        return np.flatnonzero(self.decision.support_)

    def get_fitted_attributes(self) -> dict[str, object]:
        """Return the selector's public fitted attributes by name.

        As in scikit-learn, `classes_` and `feature_names_in_` are absent if they do not apply.
        """
        components = [self.columns, self.importances, self.performance, self.decision, self]
        attributes = {
            name: value
            for component in components
            for name, value in vars(component).items()
            if name.endswith("_")
        }
        if attributes["classes_"] is None:
            del attributes["classes_"]
        column_names = self.columns.names
        if column_names and all(isinstance(name, str) for name in column_names):
            attributes["feature_names_in_"] = self.columns.labels
        return attributes

    def apply_selection_params(self, changed_params: dict[str, Any]) -> Result:
        """Return a deep copy with the decision under the changed selection parameters."""
        selection_params = SelectionParams.from_params(vars(self.selection_params) | changed_params)
        result = deepcopy(self)
        if not changed_params:
            return result
        decision = reselect_features(
            selection_params,
            column_names=result.columns.names,
            importances=result.importances,
            model_signal=result.performance.model_signal,
            refit_results=result.refit_results,
            surrogates=result.surrogates,
        )
        return replace(
            result,
            selection_params=selection_params,
            decision=decision,
            settings=result.settings | params_to_jsonable(changed_params),
        )


def get_result(selector: BaseEstimator) -> Result:
    """Return the result of a `PermutationSelector`, or raise `NotFittedError`."""
    check_is_fitted(selector)
    return selector._result
