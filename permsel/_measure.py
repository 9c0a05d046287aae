"""`measure_importance`: permutation importance of models that are already fitted."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from permsel._cross_validation.context import FitContext
from permsel._cross_validation.fold_tasks import FullModelRequest
from permsel._cross_validation.runner import CrossValidationRunner, MetricImportances
from permsel._cross_validation.streaming import stream_importances, supports_streaming
from permsel._data.lazy.readers import BatchReader, make_batch_reader
from permsel._data.samples.fit_inputs import FitInputs
from permsel._data.tables.base import make_default_names
from permsel._effects.effects import compute_curves
from permsel._fit_context import make_fit_context
from permsel._importance.aggregation import aggregate_importances
from permsel._inputs import exclude_unmodeled_columns, sample_lazy_frame
from permsel._params import ImportanceParams
from permsel._reporting.diagnostics.mistakes import diagnose_measurement
from permsel._reporting.diagnostics.outliers import find_dominant_outliers, has_outliers
from permsel._reporting.messages import Notes
from permsel._utils.threads import get_thread_count
from permsel._utils.validation import check_model, check_param, draw_seed, has_splits, is_count


def measure_importance(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = None,
    scoring: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    by: Any = None,
    time: Any = None,
    feature_groups: Mapping[Any, Any] | str | None = None,
    conditional: bool = False,
    method: str = "auto",
    n_repeats: int = 4,
    max_samples: float | None = None,
    n_jobs: int | None = None,
    random_state: int | np.random.RandomState | None = 0,
    verbose: bool = False,
) -> Bunch | dict[str, Bunch]:
    """Measure the permutation importance of a fitted model, on rows that it has not seen.

    Parameters
    ----------
    estimator : fitted model, Pipeline or native booster; or with `cv`, a list of them
        It is not changed.
    X : array, sparse matrix or frame of shape (n_rows, n_columns)
        Or a lazy table, of which every row is used if the metric is a mean of per-row losses.
        With a frame, the other arguments that have a value per row may name its columns.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        The target.
    cv : list of index pairs or seeded splitter, default=None
        The splits on which the models were fitted. Each is measured on its held-out rows.
        With None, all rows form one fold.
    scoring : str or callable; or a list of names, or a dict of scorers, default=None
        As in `PermutationSelector`. Several are measured in one pass.
    sample_weight : array-like of shape (n_rows,), default=None
        Weights the score and the distribution of the replacement values. Rows of weight 0 are
        removed.
    groups : array-like of shape (n_rows,), default=None
        Labels of dependent rows. Each group is one independent observation in the test. For
        ranking, the queries.
    by : array-like of shape (n_rows,) or column name, default=None
        Labels of segments, such as classes, regions or periods, to get importance for each.
    time : array-like of shape (n_rows,) or column name, default=None
        Dates, periods or numbers. Each time block, across all series, is then one observation in
        the test, and a splitter in `cv` splits the distinct times.
    feature_groups, conditional, method, n_repeats, max_samples, n_jobs, random_state : optional
        As in `PermutationSelector`.
    verbose : bool, default=False
        Show a progress bar for each pass over a lazy table.

    Returns
    -------
    Bunch, or for several scorers a dict of them
        `importances_mean`, the decrease in score; its `standard_errors`; and one-sided, uncorrected
        `pvalues`, each with one entry per column. `method` is "exact" or "sampled".
        `feature_names` names the columns, and `scoring` the baseline `score`. `notes`
        says what was assumed about the input, as the selector's `notes_` does. With
        `by` there are also `segments`, their `segment_weights`, and `segment_importances` and
        `segment_errors` of shape (n_segments, n_columns). With several outputs there are
        `output_names`, `output_importances` and `output_errors`. `partial_dependence` has curves
        like the selector's `partial_dependence_`, for up to 20 significant columns.

    See Also
    --------
    PermutationSelector : Fits the models, and selects. On the same splits the two agree.
    sklearn.inspection.permutation_importance : The same quantity, from random permutations.

    Notes
    -----
    On the rows that a model was trained on, every column that it has memorized looks important.

    The default score is the model's loss, not its `score` method as in scikit-learn.

    Examples
    --------
    >>> from lightgbm import LGBMRegressor
    >>> from sklearn.datasets import make_friedman1
    >>> from permsel import measure_importance
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = LGBMRegressor(verbose=-1).fit(X[:800], y[:800])
    >>> result = measure_importance(model, X[800:], y[800:])
    >>> result.method, (result.pvalues < 0.001).nonzero()[0]
    ('exact', array([0, 1, 2, 3, 4]))
    """
    scorers = _check_multimetric_scoring(scoring)
    models = _check_fold_models(estimator, cv)
    params = ImportanceParams(
        cv=cv,
        scorings=list(scorers.values()) if scorers else [scoring],
        feature_groups=feature_groups,
        conditional=conditional,
        method=method,
        n_repeats=n_repeats,
        max_samples=max_samples,
        n_jobs=n_jobs,
        seed=draw_seed(random_state),
        verbose=verbose,
    )
    inputs = FitInputs(X=X, y=y, groups=groups, sample_weight=sample_weight, by=by, time=time)
    notes = Notes()
    results = _measure_metrics(models, params, inputs, notes)
    for warning in notes.warnings:
        warnings.warn(warning, stacklevel=2)
    return dict(zip(scorers, results, strict=True)) if scorers else results[0]


def _measure_metrics(
    models: list[Any], params: ImportanceParams, inputs: FitInputs, notes: Notes
) -> list[Bunch]:
    """Return the result of each scorer. Of a lazy table, all rows are used where possible."""
    reader = make_batch_reader(inputs.X, params.verbose)
    inputs = exclude_unmodeled_columns(models, inputs, reader)
    sample = sample_lazy_frame(models, params, inputs, reader) if reader else None
    context = make_fit_context(models, params, inputs, {}, sample, notes)

    checks_outliers = has_outliers(context.data.target)
    request = FullModelRequest(results=checks_outliers)
    runner = CrossValidationRunner(context, request, n_jobs=params.n_jobs)
    if checks_outliers:
        outlier_rows = find_dominant_outliers(context, runner.full_model_results.results)
        notes.add_dominant_outliers(context.data, outlier_rows)

    for i in range(len(params.scorings)):
        diagnose_measurement(runner.get_fold_importances(i), notes)

    results: dict[int, Bunch] = {}
    if reader and sample and not sample.is_complete and params.max_samples is None:
        sample_inputs = inputs._replace(X=sample.frame)
        results = _stream_metrics(runner, reader, sample_inputs, params.n_jobs, notes)
    for i in range(len(params.scorings)):
        if i not in results:
            importances = runner.get_fold_importances(i)
            segment_labels = context.data.segment_labels
            results[i] = _make_result(context, importances, segment_labels, notes.messages)
    curves = compute_curves(
        context, runner.analyze_fold_models(), results[0].importances_mean, results[0].pvalues
    )
    for result in results.values():
        result.partial_dependence = {result.feature_names[j]: curves[j] for j in curves}
    return [results[i] for i in sorted(results)]


def _stream_metrics(
    runner: CrossValidationRunner,
    reader: BatchReader,
    sample_inputs: FitInputs,
    n_jobs: int | None,
    notes: Notes,
) -> dict[int, Bunch]:
    """Return, by scorer index, the results that can be computed batch by batch."""
    context = runner.context
    metrics = {
        i: metric
        for i, metric in enumerate(context.requested_metrics)
        if supports_streaming(context, metric)
    }
    if not metrics:
        return {}
    streamed = stream_importances(
        reader, sample_inputs, context, list(metrics.values()), get_thread_count(n_jobs)
    )
    if streamed is None:
        return {}
    return {
        i: _make_result(
            context,
            MetricImportances(metric.name, [importances], runner.fold_dependence),
            streamed.segment_labels,
            notes.messages_without_subsampling,
        )
        for (i, metric), importances in zip(metrics.items(), streamed.importances, strict=True)
    }


def _make_result(
    context: FitContext,
    metric_importances: MetricImportances,
    segment_labels: np.ndarray | None,
    notes: list[str],
) -> Bunch:
    importances = aggregate_importances(
        *metric_importances,
        feature_of_column=context.config.features.feature_of_column,
        segment_labels=segment_labels,
        output_names=context.data.target.output_names,
    )
    return Bunch(
        importances_mean=importances.feature_importances_,
        standard_errors=importances.standard_errors_,
        pvalues=importances.pvalues_,
        method=importances.method_,
        feature_names=context.column_names or make_default_names(context.data.table.n_columns),
        scoring=importances.scoring_,
        score=float(np.mean([fold.baseline_score for fold in metric_importances.folds])),
        notes=list(notes),
        **importances.get_breakdown("segment"),
        **importances.get_breakdown("output"),
    )


def _check_multimetric_scoring(scoring: Any) -> dict[str, Any] | None:
    """Return the scorers by name, or None if `scoring` is a single scorer."""
    if not isinstance(scoring, Mapping | list | tuple | set):
        return None
    has_names = len(scoring) > 0 and all(isinstance(name, str) for name in scoring)
    check_param(has_names, "scoring", scoring, "one scorer, a list of names, or a dict by name")
    return dict(scoring) if isinstance(scoring, Mapping) else {name: name for name in scoring}


def _check_fold_models(estimator: Any, cv: Any) -> list[Any]:
    """Return one model, or with `cv` one model for each split."""
    models = getattr(estimator, "boosters", estimator)  # the CVBooster of `lightgbm.cv`
    is_list = isinstance(models, list | tuple)
    if cv is None and is_list:
        raise ValueError("Several models need cv: pass the splits on which they were fitted.")
    if cv is not None:
        # Splits that are drawn at random here cannot be those on which the models were fitted.
        is_seeded = is_count(getattr(cv, "random_state", 0), 0)
        is_reproducible = has_splits(cv) and (is_seeded or not getattr(cv, "shuffle", True))
        check_param(
            is_reproducible, "cv", cv, "the models' own splits, or a splitter that repeats them"
        )
        check_param(
            is_list and len(models) > 0,
            "estimator",
            models,
            "a list of models, one for each split of cv",
        )
    models = list(models) if is_list else [models]
    for model in models:
        check_model(model)
    return models
