"""Check a fast predictor against the model's own responses."""

from math import ceil

import numpy as np

from permsel._importance.predictors import BlackBoxPredictor, Predictor

_N_VALIDATION_ROWS = 128


class PredictorValidator:
    """Compare a predictor with the model.

    In the validation rows, each feature comes from a different source row, so that a feature that
    is misparsed or attributed to the wrong columns shows. Baseline responses are compared on all
    rows, if the model has already computed them.
    """

    def __init__(self, black_box: BlackBoxPredictor, methods: set[str]) -> None:
        self._black_box = black_box
        self.methods = methods
        n_rows = black_box.table.n_rows
        evenly_spaced_rows = np.arange(0, n_rows, ceil(n_rows / _N_VALIDATION_ROWS))
        self._rows = np.resize(evenly_spaced_rows, _N_VALIDATION_ROWS - 1)
        shifts = np.random.default_rng(0).permutation(len(self._rows))
        self._shifts = np.resize(shifts, black_box.features.n_features)
        self._expected: dict[str, np.ndarray] = {}

    def predict_expected(self) -> dict[str, np.ndarray]:
        """Return the model's responses on the validation rows, calling it only once."""
        if not self._expected:
            get_response = self._black_box.predict_rotated(self._rows, self._shifts)
            self._expected = {method: get_response(method) for method in self.methods}
        return self._expected

    def include_all_rows(self) -> None:
        for method in self.methods:
            self._black_box.predict_all_rows(method)

    def matches_model(self, predictor: Predictor) -> bool:
        black_box = self._black_box
        get_response = predictor.predict_rotated(self._rows, self._shifts)
        pairs = [
            (get_response(method), expected) for method, expected in self.predict_expected().items()
        ]
        for method in self.methods & black_box.baseline_responses.keys():
            baseline = predictor.predict_baseline(np.arange(black_box.test_table.n_rows))
            pairs.append((baseline(method), black_box.baseline_responses[method]))
        return all(black_box.is_close(actual, expected) for actual, expected in pairs)

    def is_row_independent(self, predictor: Predictor) -> bool:
        """Return whether some rows alone get the responses that they have in the whole table."""
        rows = self._rows[: len(self._rows) // 3]
        alone = predictor.predict_rotated(rows, np.zeros_like(self._shifts))
        together = predictor.predict_baseline(np.arange(self._black_box.table.n_rows))
        return all(
            self._black_box.is_close(alone(method), together(method), rows)
            for method in self.methods
        )
