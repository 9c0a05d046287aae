"""The work on one fold: fit a model, score it and measure importance.

Each public function that takes a `FoldFit` is the body of a task, and can run on a remote worker.
"""

from typing import Any, NamedTuple

import numpy as np

from permsel._adapters.libraries.base import ObjectiveInfo
from permsel._adapters.subsetting import ColumnSubsetWrapper
from permsel._cross_validation.context import FitContext, PreparedContext
from permsel._cross_validation.fold_model import MAX_FOLD_MODELS, FoldModel
from permsel._cross_validation.scoring import FoldScore, compute_prediction_covariance, score_model
from permsel._cross_validation.train_rows import (
    TrainResponses,
    compute_train_importances,
    predict_train_rows,
)
from permsel._data.splits.folds import Fold, make_cross_fitting_splits
from permsel._data.splits.holdout import ClusterContributions
from permsel._data.targets.target import REGRESSION
from permsel._importance.calculator import ImportanceCalculator
from permsel._importance.conditional import ConditionalDistribution
from permsel._importance.statistics import FoldImportances
from permsel._metrics.responses import PREDICT, PREDICT_PROBA, to_sklearn_layout
from permsel._training.base import FitOptions


class FoldFit(NamedTuple):
    """One pending model fit."""

    full_context: FitContext
    prepared: PreparedContext  # restricted to the columns of this fit
    fold: Fold
    options: FitOptions
    n_threads: int

    @property
    def context(self) -> FitContext:
        return self.prepared.context

    def fit_model(self) -> Any:
        return self.context.trainer.fit(self.fold, self.n_threads, **self.options)


class FullModelRequest(NamedTuple):
    """What to compute for the models on all columns, in addition to their importances."""

    results: bool = False  # a `FullModelResult` for each fold
    rescue_statistics: bool = False  # score contributions, train and marginal importances
    train_responses: bool = False
    objectives: bool = False  # read each model's objective, and check it before measuring


class FullModelResult(NamedTuple):
    """The performance of a fold's model on all columns."""

    score: FoldScore
    train_importances: np.ndarray  # per feature; empty unless rescue statistics are requested
    prediction_covariance: ClusterContributions
    predictions: np.ndarray
    model_importances: np.ndarray | None
    coarse_fit_options: FitOptions
    model: Any  # None unless a metric is pooled
    train_responses: TrainResponses | None


class FullModelOutput(NamedTuple):
    """What `evaluate_full_model` returns for one fold."""

    objective: ObjectiveInfo | None
    is_metric_valid: bool = True  # if False, the model was not evaluated
    result: FullModelResult | None = None
    importances: tuple[FoldImportances, ...] = ()
    calculator: ImportanceCalculator | None = None  # set if measuring importance is deferred
    fold_model: FoldModel | None = None  # only for the first folds


class SubsetModelResult(NamedTuple):
    """The performance of a fold's model on a subset of the columns."""

    score: FoldScore
    model: Any = None  # None unless a metric is pooled


def evaluate_full_model(
    fit: FoldFit, *, request: FullModelRequest, defers_model_calls: bool, model: Any = None
) -> FullModelOutput:
    """Fit a model on all columns, unless `model` is given, and measure its importances.

    With `defers_model_calls`, a model that must be called for every permutation is returned
    unmeasured, so that its features can be distributed over the workers.
    """
    context = fit.context
    if model is None:
        model = fit.fit_model()
    objective = context.trainer.get_fitted_objective(model) if request.objectives else None
    if objective is not None and not _is_metric_valid(context, objective):
        return FullModelOutput(objective, is_metric_valid=False)

    holdout = context.make_permutation_holdout(fit.fold, with_segments=True)
    calculator = context.make_calculator(model, holdout)
    result = _summarize_full_model(fit, calculator, request) if request.results else None
    output = FullModelOutput(objective, result=result)
    if fit.fold.split_index <= context.folds[:MAX_FOLD_MODELS][-1].split_index:
        fold_model = FoldModel(model, fit.fold)
        fold_model.analyze_model(context, calculator)
        output = output._replace(fold_model=fold_model)
    if defers_model_calls and calculator.requires_model_calls:
        return output._replace(calculator=calculator)
    importances = compute_fold_importances(
        calculator, fit.fold, context, fit.n_threads, with_marginal=request.rescue_statistics
    )
    return output._replace(importances=tuple(importances))


def compute_fold_importances(
    calculator: ImportanceCalculator,
    fold: Fold,
    context: FitContext,
    n_threads: int,
    *,
    with_marginal: bool = False,
    shard: slice = slice(None),
) -> list[FoldImportances]:
    """Return the importances under each metric, for the features in `shard`.

    `with_marginal` appends marginal importances to conditional ones, so they are always last.
    """
    if not context.config.conditional:
        return calculator.compute_importances(None, n_threads, shard)
    distribution = ConditionalDistribution(
        context.data.table, context.config.features, make_cross_fitting_splits(fold)
    )
    importances = calculator.compute_importances(distribution, n_threads, shard)
    if with_marginal:
        importances.append(calculator.compute_marginal_importances(n_threads, shard))
    return importances


def measure_loss_importances(fit: FoldFit, *, test_folds: list[Fold]) -> list[FoldImportances]:
    """Measure marginal importance in the loss, on folds that share the fit's training rows."""
    context = fit.context
    model = fit.fit_model()
    metric = context.config.metric.as_loss_metric()
    importances = []
    previous = None
    for fold in test_folds:
        calculator = context.make_calculator(model, context.make_permutation_holdout(fold), metric)
        if previous is not None:
            calculator.reuse_parsed_model(previous)
        importances.append(calculator.compute_marginal_importances(fit.n_threads))
        previous = calculator
    return importances


def measure_inner_fold(fit: FoldFit, *, test_folds: list[Fold]) -> list[FoldImportances]:
    """Like `measure_loss_importances`, but return nothing if the training rows are too few."""
    try:
        return measure_loss_importances(fit, test_folds=test_folds)
    except ValueError:  # such as n_neighbors > n_samples; the other inner folds give the ranking
        return []


def evaluate_subset_model(fit: FoldFit) -> SubsetModelResult:
    """Fit a model on a subset of the columns, and score it."""
    context = fit.context
    model = fit.fit_model()

    table_columns = fit.prepared.table_columns
    if table_columns is not None and (context.config.metric.may_read_X or context.pooled_metrics):
        context = fit.full_context
        model = ColumnSubsetWrapper(model, table_columns)
    calculator = context.make_calculator(model, context.make_holdout(fit.fold))
    score = score_model(calculator, with_contributions=True)
    return SubsetModelResult(score, model if context.pooled_metrics else None)


def _is_metric_valid(context: FitContext, objective: ObjectiveInfo) -> bool:
    """Return whether the metric that was chosen before the fit suits the fitted objective."""
    if context.data.target.task == REGRESSION and objective.loss != context.objective.loss:
        return False
    return context.config.metric.response_method in objective.response_methods


def _summarize_full_model(
    fit: FoldFit, calculator: ImportanceCalculator, request: FullModelRequest
) -> FullModelResult:
    context = fit.context
    holdout = calculator.holdout
    target = holdout.target
    model = calculator.black_box.model
    score = score_model(calculator, with_contributions=request.rescue_statistics)

    get_response = calculator.black_box.predict_baseline(holdout.rows)
    has_proba = bool(target.classes) and PREDICT_PROBA in context.objective.response_methods
    prediction_method = PREDICT_PROBA if has_proba else PREDICT
    response = get_response(prediction_method)
    if has_proba and len(target.classes) > 1:
        predictions = response.T
    else:
        predictions = to_sklearn_layout(response, prediction_method, target)

    train_importances = np.empty(0)
    if request.rescue_statistics:
        train_importances = compute_train_importances(context, model, fit.fold, fit.n_threads)
    train_responses = None
    if request.train_responses:
        train_responses = predict_train_rows(context, model, fit.fold, prediction_method)

    metric_method = context.config.metric.response_method
    return FullModelResult(
        score=score,
        train_importances=train_importances,
        prediction_covariance=compute_prediction_covariance(
            get_response(metric_method), metric_method, holdout
        ),
        predictions=predictions,
        model_importances=context.trainer.get_model_importances(model),
        coarse_fit_options=context.trainer.make_coarse_options(fit.options),
        model=model if context.pooled_metrics else None,
        train_responses=train_responses,
    )
