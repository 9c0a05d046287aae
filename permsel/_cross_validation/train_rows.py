"""Statistics of a fold's model on its own training rows, for selections that avoid test rows."""

from typing import Any, NamedTuple

import numpy as np

from permsel._adapters.transformers import runs_user_code
from permsel._cross_validation.context import FitContext
from permsel._data.splits.folds import Fold
from permsel._data.splits.holdout import Holdout
from permsel._importance.predictors import BlackBoxPredictor
from permsel._metrics.base import Metric
from permsel._metrics.losses import squared_error

N_SURROGATE_ROWS = 2_000
_N_IMPORTANCE_ROWS = 256  # these importances only order features that test rows cannot separate


class TrainResponses(NamedTuple):
    """A model's responses on a sample of its training rows, to fit a surrogate model to."""

    rows: np.ndarray
    responses: np.ndarray  # shape (n_responses, n_rows)


def compute_train_importances(
    context: FitContext, model: Any, fold: Fold, n_threads: int
) -> np.ndarray:
    """Return how much the model uses each feature on its training rows.

    Unlike a permutation of test rows, this detects a column that is constant among the test rows,
    or whose test values all lie outside of the training range.
    """
    features = context.config.features
    column_importances = context.trainer.get_train_importances(model)
    if column_importances is not None:
        return np.bincount(features.feature_of_column, column_importances, features.n_features)

    metric = context.config.metric
    _, holdout = _sample_train_rows(context, model, fold, _N_IMPORTANCE_ROWS)
    if metric.is_rank_based:
        # The training rows may be ranked perfectly, so measure any change of the responses.
        predictor = _make_black_box(context, model, holdout)
        responses = predictor.predict_baseline(holdout.rows)(metric.response_method)
        holdout.target = holdout.target._replace(y_encoded=responses, queries=None)
        metric = Metric(metric.name, metric.response_method, squared_error)
    calculator = context.make_calculator(model, holdout, metric.as_loss_metric())
    return np.abs(calculator.compute_marginal_importances(n_threads).test_statistics.total)


def predict_train_rows(
    context: FitContext, model: Any, fold: Fold, response_method: str
) -> TrainResponses:
    """Predict a sample of the training rows. Several outputs are scaled to equal variance of y."""
    rows, holdout = _sample_train_rows(context, model, fold, N_SURROGATE_ROWS)
    responses = _make_black_box(context, model, holdout).predict_all_rows(response_method)
    y_encoded = context.data.target.y_encoded
    if len(y_encoded) == len(responses) > 1:
        responses = responses / np.nanstd(y_encoded, axis=1, keepdims=True).clip(1e-300)
    return TrainResponses(rows, responses)


def _sample_train_rows(
    context: FitContext, model: Any, fold: Fold, n_rows: int
) -> tuple[np.ndarray, Holdout]:
    """Draw random training rows; or the last ones, in order, if predictions use other rows."""
    train_rows = context.data.target.filter_labeled_rows(fold.train)
    if runs_user_code(model):
        rows = np.sort(train_rows)[-n_rows:]
        holdout = context.make_holdout(fold._replace(test=rows, cluster_ids=rows))
        predictor = _make_black_box(context, model, holdout)
        if not predictor.is_row_independent([context.config.metric.response_method]):
            return rows, holdout
    rows = np.random.default_rng(fold.seed).permutation(train_rows)[:n_rows]
    return rows, context.make_holdout(fold._replace(test=rows, cluster_ids=rows))


def _make_black_box(context: FitContext, model: Any, holdout: Holdout) -> BlackBoxPredictor:
    return BlackBoxPredictor(model, holdout.table, context.config.features, holdout.target)
