"""Apply a scorer to precomputed responses, without the model or X."""

from typing import Any

import numpy as np

from permsel._data.targets.target import Target
from permsel._metrics.facade import EstimatorFacade
from permsel._metrics.responses import (
    DECISION_FUNCTION,
    PREDICT,
    PREDICT_PROBA,
    Responses,
    to_sklearn_layout,
)


class ScorerRequiresXError(Exception):
    """Raised if a scorer uses X for anything but passing it to the model unchanged."""


class PlaceholderX:
    """A substitute for X that exposes only its number of rows."""

    def __init__(self, n_samples: int) -> None:
        self._n_samples = n_samples

    def __len__(self) -> int:
        return self._n_samples

    def __array__(self, dtype: object = None, copy: bool | None = None) -> np.ndarray:
        raise ScorerRequiresXError


class PrecomputedEstimator(EstimatorFacade):
    """An estimator that returns stored responses, and has only the methods in `response_methods`.

    Subclasses override `get_response` to compute the responses differently.
    """

    def __init__(
        self, responses: Responses, target: Target, response_methods: frozenset[str]
    ) -> None:
        self.responses = responses
        self.target = target
        self.response_methods = response_methods

    def __getattr__(self, name: str) -> Any:
        if name == "classes_" and self.target.classes:
            return self.target.classes[0]
        is_response_method = name in (PREDICT, PREDICT_PROBA, DECISION_FUNCTION)
        if not is_response_method or name not in self.response_methods:
            raise AttributeError(f"The model has no attribute {name!r}.")

        def call_method(X: Any) -> np.ndarray:
            return self.get_response(name, X)

        call_method.__name__ = name  # scikit-learn's scorers dispatch on the method's name
        return call_method

    def get_response(self, method: str, X: Any) -> np.ndarray:
        """Return a copy of the stored response of `method`, in scikit-learn's layout."""
        if not isinstance(X, PlaceholderX):
            raise ScorerRequiresXError
        return to_sklearn_layout(self.responses(method), method, self.target).copy()


def is_sklearn_scorer(scorer: Any) -> bool:
    """Return whether `scorer` comes from `make_scorer`, and so uses only the model's responses."""
    is_defined_in_sklearn = type(scorer).__module__.startswith("sklearn.metrics")
    return is_defined_in_sklearn and repr(scorer).startswith("make_scorer(")


def score_responses(
    scorer: Any,
    responses: Responses,
    target: Target,
    score_params: dict[str, Any],
    available_methods: frozenset[str],
) -> float:
    """Return the score of a model that has `available_methods` and returns `responses`."""
    estimator = PrecomputedEstimator(responses, target, available_methods)
    X = PlaceholderX(len(target.y))
    return float(scorer(estimator, X, target.to_native(), **score_params))
