"""The steps of `PermutationSelector.fit`, from a `FitContext` to a `Result`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.callback import CallbackSupportMixin, with_callbacks

from permsel._adapters.introspection import rejects_missing_values, unfreeze_estimator
from permsel._cross_validation.context import FitContext
from permsel._cross_validation.fold_tasks import FullModelRequest
from permsel._cross_validation.runner import CrossValidationRunner
from permsel._cross_validation.scoring import calibrate_fold_scores
from permsel._data.splits.folds import Fold, make_folds
from permsel._effects.effects import compute_effects
from permsel._fit_context import apply_fitted_objectives, depends_on_objective, may_need_calibration
from permsel._importance.aggregation import aggregate_importances
from permsel._params import ImportanceParams
from permsel._reporting.diagnostics.checks import run_diagnostics
from permsel._reporting.diagnostics.mistakes import diagnose_measurement, diagnose_mistakes
from permsel._reporting.diagnostics.outliers import find_dominant_outliers
from permsel._reporting.fit_statistics import ColumnDiagnostics, Performance
from permsel._reporting.jsonable import get_library_versions, params_to_jsonable
from permsel._reporting.messages import Notes
from permsel._reporting.result import Result
from permsel._selection.decision import Decision
from permsel._selection.params import SelectionParams
from permsel._selection.procedure import estimate_refit_count, select_features
from permsel._selection.signal import SIGNAL_PRESENT, detect_signal
from permsel._training.estimator import EstimatorTrainer
from permsel._utils.progress import track_progress
from permsel._utils.threads import get_thread_count
from permsel._utils.validation import is_count


@with_callbacks
def fit_selection(
    callback_source: CallbackSupportMixin,
    context: FitContext,
    params: ImportanceParams,
    selection_params: SelectionParams,
    constructor_params: dict[str, Any],
    notes: Notes,
) -> Result:
    """Measure importance, select features and run the diagnostics.

    `constructor_params` are only recorded in the result. Further findings are added to `notes`.
    The scikit-learn callbacks of `callback_source` are told of each model fit.
    """
    n_fits = len(context.folds) + estimate_refit_count(context, selection_params)
    with track_progress(n_fits, params.verbose, callback_source) as on_fit:
        runner = _fit_full_models(context, params, selection_params, notes, on_fit)
        context = runner.context
        results = runner.full_model_results.results
        importances = aggregate_importances(
            *runner.get_fold_importances(),
            feature_of_column=context.config.features.feature_of_column,
            segment_labels=context.data.segment_labels,
            output_names=context.data.target.output_names,
        )
        full_scores = runner.get_fold_scores(results)
        dummy_scores = runner.score_dummy()
        model_signal = detect_signal(context, results, dummy_scores, runner.fold_dependence)
        selection = select_features(
            runner,
            selection_params,
            importances=importances,
            model_signal=model_signal,
            full_scores=full_scores,
            dummy_scores=dummy_scores,
            second_round_folds=_redraw_folds(context, params) if selection_params.rescue else [],
        )

    decision = selection.decision
    outlier_rows = find_dominant_outliers(context, results, decision.signal == SIGNAL_PRESENT)
    notes.add_dominant_outliers(context.data, outlier_rows)
    if selection_params.rescue:
        _note_modified_refits(runner, decision, notes)
    diagnostics = run_diagnostics(
        context, importances, runner.full_model_results.importances[0], runner.fold_dependence
    )
    diagnose_measurement(runner.get_fold_importances(), notes)
    diagnose_mistakes(runner, importances, dummy_scores, notes)
    column_order = np.lexsort((decision.elimination_order_, decision.ranking_))
    estimator = constructor_params["estimator"]
    return Result(
        columns=ColumnDiagnostics.from_fit(
            context, importances, column_order, diagnostics, get_thread_count(params.n_jobs)
        ),
        importances=importances,
        performance=Performance.from_fit(context, results, full_scores, dummy_scores, model_signal),
        selection_params=selection_params,
        decision=decision,
        effects=compute_effects(
            context, runner.analyze_fold_models(), importances, decision.support_
        ),
        refit_results=selection.refit_results,
        surrogates=selection.surrogates,
        settings=params_to_jsonable(constructor_params | vars(selection_params)),
        versions=get_library_versions(estimator),
        requires_finite=rejects_missing_values(unfreeze_estimator(estimator)),
        is_sparse=context.input_table is not None and issparse(context.input_table.native),
        step_columns=context.trainer.find_step_columns(),
        notes_=notes.messages,
    )


def _fit_full_models(
    context: FitContext,
    params: ImportanceParams,
    selection_params: SelectionParams,
    notes: Notes,
    on_fit: Callable[[], object],
) -> CrossValidationRunner:
    """Return a runner whose metric suits the objective and the calibration of its fitted models."""

    make_runner = partial(
        CrossValidationRunner, n_jobs=params.n_jobs, memory=params.memory, on_fit=on_fit
    )
    (scoring,) = params.scorings
    requires_surrogate = selection_params.requires_surrogate(context.config.features)
    request = FullModelRequest(
        results=True,
        rescue_statistics=bool(selection_params.rescue),
        # Cached results must serve any selection parameters.
        train_responses=requires_surrogate or params.memory is not None,
        objectives=depends_on_objective(context, scoring),
    )
    runner = make_runner(context, request)
    try:
        objectives = runner.find_unexpected_objectives()
    except (TypeError, ValueError) as error:
        _check_time_column(context, error)
        raise
    request = request._replace(objectives=False)
    if objectives:
        context = apply_fitted_objectives(context, scoring, objectives, notes)
        runner = make_runner(context, request)

    if may_need_calibration(context, scoring):
        scores = [result.score for result in runner.full_model_results.results]
        calibration = calibrate_fold_scores(context, scores)
        if calibration.is_needed:
            notes.add_calibration()
            models = [fold_model.model for fold_model in runner.fold_models]
            context = context.with_metric(calibration.metric)
            runner = make_runner(context, request, fitted_models=models)
    return runner


def _check_time_column(context: FitContext, error: Exception) -> None:
    """Name the `time` column as the cause of `error` if a fit without that column succeeds."""
    table = context.data.table
    column = context.time_column
    if (
        column is None
        or column not in table.encoding.categories
        or not isinstance(context.trainer, EstimatorTrainer)
    ):
        return
    other_columns = np.delete(np.arange(table.n_columns), column)
    try:
        context.trainer.fit(context.folds[0], 1)
        return
    except TypeError, ValueError:
        trainer, _ = context.trainer.subset_columns(other_columns, fill_dropped=False)
    try:
        trainer.fit(context.folds[0], 1)
    except TypeError, ValueError:
        return
    name = (context.column_names or [])[column]
    raise ValueError(
        f"time={name!r} names a column of X, which stays a feature, but the estimator cannot take "
        "its values. Convert the column to numbers; or start the estimator with "
        f"make_column_transformer(('drop', [{name!r}]), remainder='passthrough'); or, if X is in "
        "memory, remove the column and pass its values as time."
    ) from error


def _redraw_folds(context: FitContext, params: ImportanceParams) -> list[Fold]:
    """Return another random split of the rows, unless the user's `cv` or `time` fixes the folds."""
    if is_count(params.cv, 2) and context.data.time_ranks is None:
        return make_folds(params.cv, context.data, context.folds[0].seed)
    return context.folds


def _note_modified_refits(runner: CrossValidationRunner, decision: Decision, notes: Notes) -> None:
    kept_columns = np.flatnonzero(decision.support_)
    if 0 < len(kept_columns) < len(decision.support_):
        clipped_params = runner.context.trainer.get_clipped_params(kept_columns)
        notes.add_modified_refits(len(kept_columns), clipped_params, runner.first_failure)
