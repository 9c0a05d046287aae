"""Two ways to predict rows with replaced values: call the model, or evaluate its parsed form.

`source_rows` always has shape (n_features, n_repeats, n_rows), and the responses of
`predict_replaced` have shape (n_responses, n_features, n_repeats, n_rows).
"""

from collections.abc import Iterable
from functools import cache, cached_property, partial
from itertools import pairwise
from math import ceil
from typing import Any, Protocol

import numpy as np

from permsel._adapters.objectives import get_objective
from permsel._data.features.grouping import FeatureGrouping, is_different
from permsel._data.tables.base import ColumnReplacement, Table
from permsel._data.targets.target import Target, encode_labels
from permsel._metrics.responses import (
    DECISION_FUNCTION,
    PREDICT,
    PREDICT_PROBA,
    UNSEEN_CLASS_MARGIN,
    Responses,
    align_classes,
    to_response_layout,
)
from permsel._predictors.base import UnsupportedModelError
from permsel._predictors.first_layer import FirstLayerPredictor, LinearPredictor
from permsel._predictors.trees.oblivious import ObliviousTreePredictor
from permsel._predictors.trees.predictor import TreeEnsemblePredictor

type RawPredictor = TreeEnsemblePredictor | ObliviousTreePredictor | FirstLayerPredictor

TIED_CLASSES_REASON = "its own rounding decides between tied classes"

_ELEMENTS_PER_CALL = 2**22
_N_DUPLICATED_PROBE_ROWS = 8  # stacked replacements repeat rows and their index labels too
_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
_FLOAT64_EPSILON = float(np.finfo(np.float64).eps)
# Tolerances relative to the range of the responses, since importance depends on their differences.
_FLOAT32_TOLERANCE = 1e-4
_ROUNDING_TOLERANCE = 1e-13  # of the response itself, which matters if it is nearly constant
_FLOAT64_TOLERANCE = 1e-9
_TIE_TOLERANCE = 1e-13


class Predictor(Protocol):
    """The responses of a model for the rows of a table. `_predictors` describes the methods."""

    features: FeatureGrouping
    used_features: np.ndarray
    calls_model: bool  # whether a prediction runs a model's own code on X

    def predict_baseline(self, rows: np.ndarray) -> Responses: ...

    def predict_rotated(self, rows: np.ndarray, shifts: np.ndarray) -> Responses: ...

    def predict_replaced(
        self, rows: np.ndarray, features: np.ndarray, source_rows: np.ndarray
    ) -> Responses: ...


class BlackBoxPredictor:
    """Call `model` on stacked copies of the rows that a replacement changes.

    If `requires_full_table` is set, each call gets one replacement of all rows, in their order.
    """

    calls_model = True
    requires_full_table = False

    def __init__(self, model: Any, table: Table, features: FeatureGrouping, target: Target) -> None:
        self.model = model
        self.table = table
        self.features = features
        self.target = target
        self.used_features = np.flatnonzero(features.sizes)
        n_test_rows = len(target.y)  # any further rows of the table are only source rows
        self.test_table = (
            table.take(np.arange(n_test_rows)) if table.n_rows > n_test_rows else table
        )
        self.baseline_responses: dict[str, np.ndarray] = {}  # by method, for all test rows
        self.has_float32_member = False  # of a meta-estimator
        self.response_epsilons: dict[str, float] = {}

    def predict_all_rows(self, method: str) -> np.ndarray:
        if method not in self.baseline_responses:
            self.baseline_responses[method] = self._call_model(self.test_table.copy_data(), method)
        return self.baseline_responses[method]

    def predict_baseline(self, rows: np.ndarray) -> Responses:
        return lambda method: self.predict_all_rows(method)[:, rows]

    def predict_rotated(self, rows: np.ndarray, shifts: np.ndarray) -> Responses:
        """Predict `rows`, with each feature rotated among them by its own shift."""
        column_shifts = shifts[self.features.feature_of_column]
        return lambda method: self._call_model(
            self.table.rotate_columns(rows, column_shifts), method
        )

    def predict_replaced(
        self, rows: np.ndarray, features: np.ndarray, source_rows: np.ndarray
    ) -> Responses:
        feature_values = self.features.encode_features(self.table, features)
        is_changed = np.array(
            [
                is_different(values[sources], values[rows])
                for values, sources in zip(feature_values, source_rows, strict=True)
            ]
        )
        if self.requires_full_table:
            is_changed |= is_changed.any(axis=-1, keepdims=True)
        replacements = [
            ColumnReplacement(rows[mask], self.features.get_columns(feature), sources[mask])
            for feature, masks, repeats in zip(features, is_changed, source_rows, strict=True)
            for mask, sources in zip(masks, repeats, strict=True)
            if mask.any()
        ]

        @cache
        def get_response(method: str) -> np.ndarray:
            baseline = self.predict_all_rows(method)[:, None, None, rows]
            response = np.broadcast_to(baseline, (len(baseline), *source_rows.shape)).copy()
            if replacements:
                response[:, is_changed] = self.predict_replacements(replacements, method)
            return remove_rounding_noise(response, baseline)

        return get_response

    def predict_replacements(
        self, replacements: list[ColumnReplacement], method: str
    ) -> np.ndarray:
        """Return the concatenated responses of `replacements`, in calls of bounded size."""
        cumulative_rows = np.cumsum([len(replacement.rows) for replacement in replacements])
        call_ids = cumulative_rows
        if not self.requires_full_table:
            call_ids = cumulative_rows * self.table.elements_per_row // _ELEMENTS_PER_CALL
        _, starts = np.unique(call_ids, return_index=True)
        return np.hstack(
            [
                self._call_model(self.table.stack_replacements(replacements[start:stop]), method)
                for start, stop in pairwise([*starts.tolist(), len(replacements)])
            ]
        )

    def get_response_epsilon(self, method: str) -> float:
        """Return the machine epsilon of the dtype that the model returns from `method`."""
        if method not in self.response_epsilons:
            self.predict_all_rows(method)
        return self.response_epsilons[method]

    def uses_float32(self, method: str) -> bool:
        """Return whether the responses of `method` have only the precision of float32."""
        return self._computes_in_float32 or self.get_response_epsilon(method) == _FLOAT32_EPSILON

    @property
    def _computes_in_float32(self) -> bool:
        """Whether a member or the input has that dtype, whatever the dtype of the responses."""
        return self.has_float32_member or self.table.encoding.values.dtype == np.float32

    def is_row_independent(self, methods: Iterable[str]) -> bool:
        """Return whether a row's response stays the same among shuffled, fewer and repeated rows.

        That is false for models with lags, running means or ranks within the table.
        """
        order = np.random.default_rng(0).permutation(self.test_table.n_rows)
        first_third, remainder = np.split(order, [ceil(len(order) / 3)])
        with_duplicates = np.r_[first_third, first_third[:_N_DUPLICATED_PROBE_ROWS]]
        baselines = {method: self.predict_all_rows(method) for method in methods}
        try:
            return all(
                self.is_close(
                    self._call_model(self.test_table.take(rows).native, method), baseline, rows
                )
                for rows in (with_duplicates, remainder)
                for method, baseline in baselines.items()
            )
        except Exception:  # the model accepts the full table, so it requires that
            return False

    def is_close(
        self, actual: np.ndarray, expected: np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> bool:
        """Return whether `actual` matches `rows` of the model's response `expected`."""
        finite = np.where(expected == UNSEEN_CLASS_MARGIN, 0, expected)
        is_float32 = self._computes_in_float32 or _infer_epsilon(finite) == _FLOAT32_EPSILON
        relative_tolerance = _FLOAT32_TOLERANCE if is_float32 else _FLOAT64_TOLERANCE
        tolerance = relative_tolerance * np.ptp(finite, axis=1, keepdims=True)
        tolerance = tolerance + _ROUNDING_TOLERANCE * np.abs(finite[:, rows])
        expected = expected[:, rows]
        if actual.shape != expected.shape:
            return False
        return bool((np.abs(actual - expected) <= tolerance).all())

    def _call_model(self, X: Any, method: str) -> np.ndarray:
        """Call `method`, which may modify `X`, and convert its result to the response layout."""
        result = getattr(self.model, method)(X)
        first_output = result[0] if isinstance(result, list) else result
        is_float32 = getattr(first_output, "dtype", None) == np.float32
        self.response_epsilons[method] = _FLOAT32_EPSILON if is_float32 else _FLOAT64_EPSILON
        return to_response_layout(result, self.model, method, self.target)


class ParsedModelPredictor:
    """Convert the raw predictions of a parsed model to the responses that `model` would give."""

    calls_model = False

    def __init__(
        self, raw: RawPredictor, model: Any, features: FeatureGrouping, target: Target
    ) -> None:
        self.raw = raw
        self.features = features
        self.used_features = raw.used_features
        self._model = model
        self._target = target
        self._classes = model.classes_ if target.classes else None
        self._has_proba = hasattr(model, PREDICT_PROBA)

    @property
    def has_exact_form(self) -> bool:
        """Whether the model is a tree ensemble or linear."""
        raw = self.raw
        return isinstance(raw, LinearPredictor) or not isinstance(raw, FirstLayerPredictor)

    def predict_baseline(self, rows: np.ndarray) -> Responses:
        return self._make_responses(self.raw.predict_baseline(rows))

    def predict_rotated(self, rows: np.ndarray, shifts: np.ndarray) -> Responses:
        return self._make_responses(self.raw.predict_rotated(rows, shifts))

    def predict_replaced(
        self, rows: np.ndarray, features: np.ndarray, source_rows: np.ndarray
    ) -> Responses:
        return self._make_responses(self.raw.predict_replaced(rows, features, source_rows))

    def convert_to_response(self, raw_predictions: np.ndarray, method: str) -> np.ndarray:
        if self._classes is None or len(self._target.classes) > 1:
            return self.raw.link(raw_predictions)
        uses_proba = method != DECISION_FUNCTION and self._has_proba
        scores = self.raw.link(raw_predictions) if uses_proba else raw_predictions
        if method != PREDICT:
            return align_classes(scores, self._classes, method, self._target)

        threshold = self._threshold if uses_proba else 0
        if not self.raw.reproduces_ties and has_tied_classes(scores, threshold):
            raise UnsupportedModelError(TIED_CLASSES_REASON)
        if len(scores) == 1:
            class_indices = (scores > threshold) * (len(self._classes) - 1)
        else:
            class_indices = scores.argmax(axis=0)[None]
        class_codes = encode_labels(self._classes, self._target.classes[0])
        return class_codes.astype(np.float64)[class_indices]

    @cached_property
    def _threshold(self) -> float:
        return get_objective(self._model).threshold

    def _make_responses(self, raw_predictions: np.ndarray) -> Responses:
        return cache(partial(self.convert_to_response, raw_predictions))


def has_tied_classes(scores: np.ndarray, threshold: float) -> bool:
    """Return whether two classes tie for the best score, or a single score is at `threshold`."""
    if len(scores) == 1:
        return bool((np.abs(scores - threshold) < _TIE_TOLERANCE).any())
    n_best_classes = (np.abs(scores - scores.max(axis=0)) < _TIE_TOLERANCE).sum(axis=0)
    return bool((n_best_classes > 1).any())


def remove_rounding_noise(response: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Reset responses that differ from the baseline only by rounding.

    Rounding depends on a row's position in a batch, and the test would take it for a signal.
    """
    spread = baseline.std(axis=-1, keepdims=True)
    rounding_error = 16 * _infer_epsilon(baseline) * (np.abs(baseline) + spread)
    tolerance = np.minimum(rounding_error, _FLOAT32_TOLERANCE * spread)
    return np.where(np.abs(response - baseline) <= tolerance, baseline, response)


def _infer_epsilon(response: np.ndarray) -> float:
    """Return the machine epsilon of the narrowest float type that holds all values exactly."""
    with np.errstate(over="ignore"):
        is_float32 = (response.astype(np.float32) == response).all()
    return _FLOAT32_EPSILON if is_float32 else _FLOAT64_EPSILON
