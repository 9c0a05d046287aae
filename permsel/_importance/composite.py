"""Predict with a meta-estimator, by combining the predictors of its members.

Each member has a predictor of its own, which may be parsed, called or composite. All receive the
same replacements. The meta-estimator's own code then combines their responses: it runs on a copy
whose members return those responses, so no formula of scikit-learn is repeated here.
"""

import threading
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.multioutput import MultiOutputRegressor

from permsel._adapters.introspection import get_estimator_task, get_response_methods
from permsel._adapters.meta_estimators import (
    accept_single_column,
    get_member_columns,
    replace_members,
)
from permsel._data.features.grouping import FeatureGrouping
from permsel._data.tables.containers import as_table
from permsel._data.targets.target import CLASSIFICATION, REGRESSION, Target, encode_labels
from permsel._importance.predictors import (
    TIED_CLASSES_REASON,
    BlackBoxPredictor,
    Predictor,
    has_tied_classes,
    remove_rounding_noise,
)
from permsel._metrics.precomputed import PrecomputedEstimator
from permsel._metrics.responses import (
    PREDICT,
    PREDICT_PROBA,
    Responses,
    to_response_layout,
    to_sklearn_layout,
)
from permsel._predictors.base import UnsupportedModelError


class MemberCall(NamedTuple):
    """A method that the meta-estimator calls on the member at `member_index`."""

    member_index: int
    method: str


# Returns the predictor of a member, which is given as a black box on the input that it receives.
type MemberBinder = Callable[[MemberCall, BlackBoxPredictor], Predictor]


class CompositePredictor:
    """Predict like `black_box`, whose model is a meta-estimator, for the response `methods`.

    `outer_model` is that model or a wrapper of it, which may give its classes other labels.
    """

    def __init__(
        self,
        black_box: BlackBoxPredictor,
        outer_model: Any,
        methods: Iterable[str],
        bind_member: MemberBinder,
    ) -> None:
        self._outer_model = outer_model
        self.features = black_box.features
        self.members: dict[MemberCall, Predictor] = {}
        self._black_box = black_box
        # A final estimator or a user's function may not be thread-safe.
        self._lock = threading.Lock()
        self._member_targets: dict[int, Target] = {}
        self._member_methods: dict[int, frozenset[str]] = {}

        self._methods = set(methods)
        if PREDICT in self._methods and hasattr(black_box.model, PREDICT_PROBA):
            self._methods.add(PREDICT_PROBA)  # to detect ties
        # One call on the table shows which methods the members run, and on which input.
        recorder = replace_members(black_box.model, partial(self._make_recorder, bind_member))
        self._baselines = {
            method: self._call_model(recorder, method, black_box.table.copy_data())
            for method in sorted(self._methods)
        }
        members = self.members.values()
        self.used_features = np.unique(np.concatenate([member.used_features for member in members]))
        self.calls_model = any(member.calls_model for member in members)

    def predict_baseline(self, rows: np.ndarray) -> Responses:
        return self._check_ties(lambda method: self._baselines[method][:, rows])

    def predict_rotated(self, rows: np.ndarray, shifts: np.ndarray) -> Responses:
        responses = {
            call: member.predict_rotated(rows, shifts) for call, member in self.members.items()
        }
        return self._check_ties(partial(self._combine_responses, responses, len(rows)))

    def predict_replaced(
        self, rows: np.ndarray, features: np.ndarray, source_rows: np.ndarray
    ) -> Responses:
        responses = {
            call: _predict_member(member, rows, features, source_rows)
            for call, member in self.members.items()
        }

        @cache
        def get_response(method: str) -> np.ndarray:
            response = self._combine_responses(responses, source_rows.size, method)
            baseline = self._baselines[method][:, None, None, rows]
            return remove_rounding_noise(response.reshape(-1, *source_rows.shape), baseline)

        return self._check_ties(get_response)

    def _make_recorder(self, bind_member: MemberBinder, index: int, member: Any) -> _MemberProxy:
        """Return a proxy that binds `member` to its input when a method is first called."""
        black_box = self._black_box
        target = self._member_targets[index] = _make_member_target(black_box, member)
        self._member_methods[index] = get_response_methods(member)
        columns = get_member_columns(black_box.model, index, black_box.table.n_columns)
        features = FeatureGrouping(
            self.features.feature_of_column[columns], self.features.n_features
        )

        def predict_table(method: str, X: Any) -> np.ndarray:
            call = MemberCall(index, method)
            if call not in self.members:
                member_black_box = BlackBoxPredictor(member, as_table(X), features, target)
                self.members[call] = bind_member(call, member_black_box)
            return self.members[call].predict_baseline(np.arange(len(target.y)))(method)

        return _MemberProxy(predict_table, target, self._member_methods[index])

    def _combine_responses(
        self, responses: dict[MemberCall, Responses], n_rows: int, method: str
    ) -> np.ndarray:
        """Call the meta-estimator's `method`, with members that return `responses`."""

        def make_proxy(index: int, _: Any) -> _MemberProxy:
            def get_response(member_method: str, _: Any) -> np.ndarray:
                response = responses[MemberCall(index, member_method)](member_method)
                return response.reshape(-1, n_rows)

            target = self._member_targets[index]
            return _MemberProxy(get_response, target, self._member_methods[index])

        model = accept_single_column(replace_members(self._black_box.model, make_proxy))
        with self._lock:
            return self._call_model(model, method, np.zeros((n_rows, 1)))

    def _call_model(self, model: Any, method: str, X: Any) -> np.ndarray:
        target = self._black_box.target
        result = getattr(model, method)(X)
        if method == PREDICT and len(target.classes) == 1:
            result = self._outer_model.classes_[encode_labels(result, model.classes_)]
        return to_response_layout(result, self._outer_model, method, target)

    def _check_ties(self, responses: Responses) -> Responses:
        """Reject labels where classes tie, because the members round in another order here."""

        def get_response(method: str) -> np.ndarray:
            has_labels_and_proba = method == PREDICT and PREDICT_PROBA in self._methods
            if has_labels_and_proba and has_tied_classes(responses(PREDICT_PROBA), threshold=0.5):
                raise UnsupportedModelError(TIED_CLASSES_REASON)
            return responses(method)

        return get_response


class _MemberProxy(PrecomputedEstimator):
    """A fitted member whose methods return `predict(method, X)`, which has permsel's layout."""

    # The checks of whether a meta-estimator is fitted require these attributes.
    fit = None
    n_features_in_ = 1

    def __init__(
        self,
        predict: Callable[[str, Any], np.ndarray],
        target: Target,
        response_methods: frozenset[str],
    ) -> None:
        self._predict = predict
        self.target = target
        self.response_methods = response_methods

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def get_response(self, method: str, X: Any) -> np.ndarray:
        response = to_sklearn_layout(self._predict(method, X), method, self.target)
        return response.copy(order="K")  # the meta-estimator may modify it


def _make_member_target(black_box: BlackBoxPredictor, member: Any) -> Target:
    """Return a target with the classes or the number of outputs of `member`, and no real labels."""
    target = black_box.target
    y = np.zeros(black_box.table.n_rows)
    task = get_estimator_task(member)
    if task == REGRESSION:
        has_one_output = target.classes or isinstance(black_box.model, MultiOutputRegressor)
        n_outputs = 1 if has_one_output else len(target.y_encoded) * target.n_predictions_per_output
        return Target(REGRESSION, y, y[None], [], n_predictions_per_output=n_outputs)
    classes = getattr(member, "classes_", None)
    if not isinstance(classes, np.ndarray) or classes.ndim != 1 or len(classes) < 2:
        raise UnsupportedModelError(
            f"its member {type(member).__name__} is neither a regressor nor a classifier of one "
            "output with several classes"
        )
    return Target(CLASSIFICATION, y, y[None], [classes])


def _predict_member(
    member: Predictor, rows: np.ndarray, features: np.ndarray, source_rows: np.ndarray
) -> Responses:
    """Like `member.predict_replaced`, but also for `features` that `member` does not use."""
    is_used = np.isin(features, member.used_features)
    if is_used.all():
        return member.predict_replaced(rows, features, source_rows)
    baseline = member.predict_baseline(rows)
    if is_used.any():
        replaced = member.predict_replaced(rows, features[is_used], source_rows[is_used])

    def get_response(method: str) -> np.ndarray:
        response = baseline(method)[:, None, None]
        response = np.broadcast_to(response, (len(response), *source_rows.shape))
        if is_used.any():
            response = response.copy()
            response[:, is_used] = replaced(method)
        return response

    return get_response
