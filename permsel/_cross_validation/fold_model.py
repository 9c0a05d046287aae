"""A fold's fitted model, which is kept until the effects of the selected features are computed."""

from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from permsel._cross_validation.context import FitContext
from permsel._data.splits.folds import Fold
from permsel._data.tables.base import Table
from permsel._data.targets.target import Target
from permsel._importance.calculator import ImportanceCalculator
from permsel._importance.predictors import BlackBoxPredictor, ParsedModelPredictor, Predictor
from permsel._metrics.responses import DECISION_FUNCTION, PREDICT, PREDICT_PROBA

MAX_FOLD_MODELS = 10  # bounds their memory


class FoldModel:
    """A model, and what is known about predicting with it quickly. A pickle has only the model."""

    def __init__(self, model: Any, fold: Fold) -> None:
        self.model = model
        self.fold = fold
        self._is_analyzed = False
        self._rebind: Callable[[BlackBoxPredictor, np.ndarray], Predictor] | None = None
        self.is_cheap = False  # whether it is parsed into trees or coefficients
        self.requires_full_table = False

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        # The `memory` cache uses plain pickle, which rejects the lambdas that a model may hold.
        return _load_fold_model, (cloudpickle.dumps(self.model), self.fold)

    def analyze_model(
        self, context: FitContext, calculator: ImportanceCalculator | None = None
    ) -> None:
        """Choose the kind of predictor, unless that is done. `calculator` may have done so."""
        if self._is_analyzed:
            return
        calculator = calculator or context.make_calculator(
            self.model, context.make_holdout(self.fold)
        )
        selected = calculator.select_predictor_for(get_effect_method(context))
        predictor = selected.predictor
        self._rebind = selected.rebind
        self.is_cheap = isinstance(predictor, ParsedModelPredictor) and predictor.has_exact_form
        self.requires_full_table = calculator.black_box.requires_full_table
        self._is_analyzed = True

    def discard_parsed_model(self) -> None:
        """Call the model from now on."""
        self._rebind = None
        self.is_cheap = False

    def make_predictor(self, context: FitContext, table: Table, target: Target) -> Predictor:
        """Return a predictor of the first rows of `table`, which are those of `target`."""
        black_box = BlackBoxPredictor(self.model, table, context.config.features, target)
        if self._rebind is None:
            return black_box
        return self._rebind(black_box, np.full(table.n_rows, 1 / table.n_rows))


def get_effect_method(context: FitContext) -> str:
    """Return the response that scikit-learn's `partial_dependence` would average."""
    methods = context.objective.response_methods if context.data.target.classes else ()
    return next((name for name in (PREDICT_PROBA, DECISION_FUNCTION) if name in methods), PREDICT)


def _load_fold_model(serialized_model: bytes, fold: Fold) -> FoldModel:
    return FoldModel(cloudpickle.loads(serialized_model), fold)
