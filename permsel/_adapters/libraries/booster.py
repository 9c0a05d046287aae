"""Define what the adapters of LightGBM, XGBoost and CatBoost have in common.

Each of these libraries has a native model, which its `train` function returns, and wrappers with
scikit-learn's API. Each adapter lists the library's objectives in one `ObjectiveTable`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing

from permsel._adapters.libraries.base import LibraryAdapter, ObjectiveInfo, ResponseAccessor
from permsel._metrics.registry import NDCG, SQUARED_ERROR, MetricSpec
from permsel._metrics.responses import PREDICT, PREDICT_PROBA


class ObjectiveEntry(NamedTuple):
    """The meaning of an objective's name, for each form of the library's models."""

    # A constant, or a function of the objective's parameters.
    loss: MetricSpec | Callable[[Mapping[str, Any]], MetricSpec] = SQUARED_ERROR
    # The accessor of a native model. None selects the adapter's `default_native_accessor`.
    native: ResponseAccessor | None = None
    # The accessor of a scikit-learn wrapper, if it needs one.
    wrapper: ResponseAccessor | None = None
    # Overrides `wrapper` for a wrapper that is a classifier.
    classifier: ResponseAccessor | None = None
    predicts_times: bool = False


# A key is a regular expression that matches the whole name of an objective and of its aliases.
# An objective that is not listed has the defaults of `ObjectiveEntry`.
type ObjectiveTable = Mapping[str, ObjectiveEntry]


class FitData(NamedTuple):
    """The training or validation rows of a booster. The rows of a query are adjacent."""

    X: Any
    y: np.ndarray
    sample_weight: np.ndarray | None
    query_ids: np.ndarray | None

    @property
    def query_sizes(self) -> np.ndarray:
        """The number of rows in each query, of shape (n_queries,)."""
        assert self.query_ids is not None
        boundaries = np.flatnonzero(np.diff(self.query_ids, prepend=-1, append=-1))
        return np.diff(boundaries)

    @property
    def query_weights(self) -> np.ndarray | None:
        """The mean sample weight of each query, of shape (n_queries,)."""
        if self.sample_weight is None:
            return None
        sizes = self.query_sizes
        starts = np.cumsum(sizes) - sizes
        return np.add.reduceat(self.sample_weight, starts) / sizes

    def take_rows(self, indices: np.ndarray) -> FitData:
        """Return the rows at `indices`."""
        return FitData._make(
            None if field is None else _safe_indexing(field, indices) for field in self
        )


def call_predict(model: Any, X: Any, **predict_params: object) -> ArrayLike:
    """Return `model.predict(X, **predict_params)`."""
    return model.predict(X, **predict_params)


class BoosterAdapter(LibraryAdapter, ABC):
    """The adapter of a boosting library, whose `fit` may need queries or a validation set."""

    objectives: ObjectiveTable
    default_native_accessor = ResponseAccessor(PREDICT, call_predict)

    @abstractmethod
    def uses_early_stopping(self, params: Mapping[str, Any]) -> bool:
        """Return whether a booster's parameters, or its fit parameters, enable early stopping."""

    @abstractmethod
    def make_fit_params(
        self, model: Any, fit_params: Mapping[str, Any], train: FitData, validation: FitData | None
    ) -> dict[str, Any]:
        """Return the additions to `fit_params` that pass the queries and the validation set."""

    def resolve_objective(
        self, model: Any, name: str, params: Mapping[str, Any], *, is_native: bool
    ) -> ObjectiveInfo:
        """Look up the objective `name`, and apply its entry to `model` and its `params`."""
        entry = self._find_entry(name)
        if _is_ranker_class(model):  # Such a wrapper needs queries, whatever its objective is.
            loss = NDCG
        elif isinstance(entry.loss, MetricSpec):
            loss = entry.loss
        else:
            loss = entry.loss(params)

        accessor = entry.wrapper
        if is_native:
            accessor = entry.native or self.default_native_accessor
        elif entry.classifier is not None and hasattr(model, PREDICT_PROBA):
            accessor = entry.classifier
        return ObjectiveInfo(loss=loss, accessor=accessor, predicts_times=entry.predicts_times)

    def _find_entry(self, name: str) -> ObjectiveEntry:
        for pattern, entry in self.objectives.items():
            if re.fullmatch(pattern, name):
                return entry
        return ObjectiveEntry()


def has_early_stopping_callback(params: Mapping[str, Any]) -> bool:
    """Return whether `params["callbacks"]` contains an early stopping callback."""
    callbacks = params.get("callbacks") or ()
    return any("EarlyStopping" in type(callback).__name__ for callback in callbacks)


def _is_ranker_class(model: Any) -> bool:
    return any(cls.__name__.endswith("Ranker") for cls in type(model).__mro__)
