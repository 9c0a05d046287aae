"""The models of all folds as one estimator, for metrics that are pooled over their test rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from permsel._data.features.grouping import FeatureGrouping
from permsel._data.tables.base import ColumnReplacement, Table
from permsel._data.tables.containers import as_table
from permsel._data.targets.target import Target
from permsel._importance.predictors import BlackBoxPredictor
from permsel._metrics.precomputed import PrecomputedEstimator
from permsel._metrics.responses import to_response_layout, to_sklearn_layout


class OutOfFoldEstimator(PrecomputedEstimator):
    """Predict the concatenated test rows of all folds, each with the model of its fold."""

    def __init__(
        self,
        models: Sequence[Any],
        fold_of_row: np.ndarray,
        target: Target,
        response_methods: frozenset[str],
    ) -> None:
        self.models = models
        self.fold_of_row = fold_of_row
        self.target = target
        self.response_methods = response_methods

    def iter_folds(self) -> Iterator[tuple[Any, np.ndarray]]:
        """Yield each model and the indices of its test rows."""
        for i, model in enumerate(self.models):
            yield model, np.flatnonzero(self.fold_of_row == i)

    def get_response(self, method: str, X: Any) -> np.ndarray:
        table = as_table(X)
        if table.n_rows != len(self.fold_of_row):
            raise ValueError(
                f"A scorer that is pooled over the folds must pass all {len(self.fold_of_row)} "
                f"test rows to the estimator at once, not {table.n_rows}."
            )
        responses = []
        for model, rows in self.iter_folds():
            result = getattr(model, method)(table.take(rows).native)
            responses.append(to_response_layout(result, model, method, self.target))
        return to_sklearn_layout(np.hstack(responses), method, self.target)


class OutOfFoldPredictor(BlackBoxPredictor):
    """Call each model of an `OutOfFoldEstimator` on the replacements of its own test rows."""

    model: OutOfFoldEstimator

    def is_row_independent(self, methods: Iterable[str]) -> bool:
        return all(
            self._make_fold_predictor(model, self.test_table.take(rows)).is_row_independent(methods)
            for model, rows in self.model.iter_folds()
        )

    def predict_replacements(
        self, replacements: list[ColumnReplacement], method: str
    ) -> np.ndarray:
        fold_ids = [self.model.fold_of_row[replacement.rows] for replacement in replacements]
        responses = []
        for i, model in enumerate(self.model.models):
            masks = (ids == i for ids in fold_ids)
            fold_replacements = [
                replacement._replace(
                    rows=replacement.rows[mask], source_rows=replacement.source_rows[mask]
                )
                for replacement, mask in zip(replacements, masks, strict=True)
                if mask.any()
            ]
            if fold_replacements:
                predictor = self._make_fold_predictor(model, self.table)
                responses.append(predictor.predict_replacements(fold_replacements, method))
        order_by_fold = np.argsort(np.hstack(fold_ids), kind="stable")
        return np.hstack(responses)[:, np.argsort(order_by_fold)]

    def _make_fold_predictor(self, model: Any, table: Table) -> BlackBoxPredictor:
        predictor = BlackBoxPredictor(model, table, self.features, self.target)
        predictor.requires_full_table = self.requires_full_table
        return predictor


def make_black_box_predictor(
    model: Any, table: Table, features: FeatureGrouping, target: Target
) -> BlackBoxPredictor:
    if isinstance(model, OutOfFoldEstimator):
        return OutOfFoldPredictor(model, table, features, target)
    return BlackBoxPredictor(model, table, features, target)
