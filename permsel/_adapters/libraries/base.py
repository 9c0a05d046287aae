"""Define the interface of a library adapter and the description of a model's objective."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from permsel._adapters.column_remapping import ParameterRemapper
from permsel._data.tables.base import Table
from permsel._data.targets.target import Target
from permsel._metrics.registry import SQUARED_ERROR, TWEEDIE_NAME, MetricSpec


class ResponseAccessor(NamedTuple):
    """The call that yields a model's response when its methods do not follow scikit-learn's API.

    `call(model, X)` returns what the scikit-learn method named `response_method` would return.
    `predicts_labels` is True if the model's own `predict` nevertheless returns class labels.
    """

    response_method: str
    call: Callable[..., ArrayLike]
    predicts_labels: bool = False


class ObjectiveInfo(NamedTuple):
    """The objective that a model is trained for, and the meaning of its predictions.

    `loss` and `response_methods` determine the metric, which all fold models share. The other
    fields describe how to read the predictions of one model.
    """

    # NDCG for every ranker, and CONCORDANCE for every survival model.
    loss: MetricSpec = SQUARED_ERROR
    # None if the model's methods follow scikit-learn's API.
    accessor: ResponseAccessor | None = None
    # True if a survival model predicts times instead of risk scores.
    predicts_times: bool = False
    # The probability above which a binary classifier predicts the second class.
    threshold: float = 0.5
    # The methods available through `accessor`, or else on the outermost meta-estimator. An adapter
    # sees only the final estimator, so `objectives.get_objective` sets this field.
    response_methods: frozenset[str] = frozenset()


class FittedColumns(NamedTuple):
    """The columns that a model was fitted on."""

    n_columns: int | None
    # None if they had no names, or if the model validates the names itself.
    names: list[str] | None


class LibraryAdapter:
    """The library-specific behavior of a model. The defaults suit scikit-learn's conventions."""

    package_name = ""
    # OpenMP uses all cores unless `n_jobs` is set, and its threads spin after each call.
    uses_openmp = False
    # If False, columns of strings, datetimes and similar dtypes must be converted for the model.
    supports_all_dtypes = True
    # If True, the model accepts the columns of a data frame in any order.
    matches_columns_by_name = False
    # If False, `sklearn.base.clone` can fail on the model, and `clone_model` replaces it.
    supports_sklearn_clone = True

    def clone_model(self, model: Any) -> Any:
        """Return an unfitted copy, ignoring any `__sklearn_clone__` set on the instance."""
        return type(model).__sklearn_clone__(model)

    def get_objective(self, model: Any) -> ObjectiveInfo:
        """Read a fitted model's objective, or infer an unfitted model's from its parameters."""
        return ObjectiveInfo()

    def get_member_estimators(self, model: Any) -> list[Any]:
        """Return the estimators whose predictions `model` only averages or passes through."""
        return []

    def get_fitted_columns(self, model: Any) -> FittedColumns:
        """Return the number and the stored names of the columns that `model` was fitted on."""
        return FittedColumns(getattr(model, "n_features_in_", None), names=None)

    def normalize_column_name(self, name: Hashable) -> str:
        """Return a column name in the form in which the library stores it."""
        return str(name)

    def rejects_column_names(self, names: Sequence[Hashable]) -> bool:
        """Return whether the library rejects or misinterprets any of the column names."""
        return False

    def is_label_encoding_error(self, error: ValueError) -> bool:
        """Return whether `error` reports that the class labels must be 0, 1, 2 and so on."""
        return False

    def get_unlabeled_marker(self, model: Any) -> int | None:
        """Return the label of unlabeled rows if `model` is semi-supervised, and otherwise None."""
        return None

    def format_target(self, model: Any, target: Target) -> np.ndarray:
        """Return y in the format that `model.fit` requires."""
        return target.y

    def convert_for_prediction(self, model: Any, table: Table) -> Table:
        """Convert `table` to dtypes for which a fitted model predicts the same values faster."""
        return table

    def get_parameter_remappers(self, model: Any) -> Mapping[str, ParameterRemapper]:
        """Return a remapper for each parameter or fit parameter that refers to columns."""
        return {}

    def get_feature_importances(self, model: Any) -> Any:
        """Return the built-in feature importances of a fitted model, or None if it has none."""
        try:
            return model.feature_importances_
        except AttributeError, NotImplementedError:  # RandomSurvivalForest raises the latter.
            return None


def make_level_loss(name: str, levels: ArrayLike) -> MetricSpec:
    """Return the quantile or expectile loss `name` at `levels`; squared error without levels."""
    alphas = tuple(float(level) for level in np.ravel(levels))
    if not alphas:
        return SQUARED_ERROR
    return MetricSpec(name, {"alpha": alphas[0] if len(alphas) == 1 else alphas})


def make_tweedie_loss(power: float) -> MetricSpec:
    """Return the Tweedie deviance for `power` >= 1, and otherwise squared error."""
    if power >= 1:
        return MetricSpec(TWEEDIE_NAME, {"power": float(power)})
    return SQUARED_ERROR
