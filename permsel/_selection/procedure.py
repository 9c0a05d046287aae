"""The entry points of feature selection: with refits in `fit`, and without them in `select`."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from permsel._cross_validation.context import FitContext
from permsel._cross_validation.runner import CrossValidationRunner
from permsel._cross_validation.scoring import FoldScore
from permsel._cross_validation.train_rows import N_SURROGATE_ROWS, TrainResponses
from permsel._data.splits.folds import Fold
from permsel._importance.aggregation import Importances
from permsel._importance.inference import MeanEstimate
from permsel._selection.decision import Decision, decide_selection
from permsel._selection.evaluation import SubsetEvaluator
from permsel._selection.near_duplicates import cluster_near_duplicates
from permsel._selection.outer_runs import (
    collect_run_statistics,
    make_refit_results,
    run_second_round,
)
from permsel._selection.params import FEWEST, SelectionParams
from permsel._selection.ranking import rank_features
from permsel._selection.refit_results import ALL_ROWS_RUN, RefitResults
from permsel._selection.refits import RefittingScorer, estimate_max_fits
from permsel._selection.scorer import SubsetScorer
from permsel._selection.surrogate import AdditiveSurrogate, fit_surrogate, has_linear_responses

# The approximate maximum number of budgets that `costs` or `max_features="fewest"` scores.
_MAX_SEARCHED_BUDGETS = 15


class Selection(NamedTuple):
    """The decision of a fit, and the results that `reselect_features` needs for another one."""

    decision: Decision
    refit_results: RefitResults | None
    surrogates: Sequence[AdditiveSurrogate] | None


def estimate_refit_count(context: FitContext, params: SelectionParams) -> int:
    """Estimate the maximum number of fits in `select_features`.

    This also validates `params` against the columns, so that errors precede the first fit.
    """
    features = context.config.features
    constraints = params.make_constraints(context.column_names, features)
    if not params.rescue:
        return 0
    n_budgets = min(len(params.sizes or ()), features.n_features)
    if params.max_features is not None:
        n_budgets += 1
    if params.max_features == FEWEST:
        n_budgets += _MAX_SEARCHED_BUDGETS
    if constraints.cost_budget is not None:
        n_budgets += _MAX_SEARCHED_BUDGETS
    return estimate_max_fits(len(context.folds), n_budgets)


def select_features(
    runner: CrossValidationRunner,
    params: SelectionParams,
    *,
    importances: Importances,
    model_signal: str,
    full_scores: list[FoldScore],
    dummy_scores: list[FoldScore],
    second_round_folds: list[Fold],
) -> Selection:
    """Select features during `fit`, refitting the estimator on subsets if `params.rescue`."""
    scorer: SubsetScorer
    if params.rescue:
        evaluator = SubsetEvaluator(full_scores, dummy_scores, runner.fold_dependence)
        scorer = _make_refitting_scorer(runner, params, evaluator, second_round_folds)
    else:
        scorer = _make_scorer_without_refits(runner, params, importances)
    column_names = runner.context.column_names
    decision = decide_selection(params, column_names, importances, model_signal, scorer)
    return Selection(decision, scorer.results, scorer.surrogates)


def reselect_features(
    params: SelectionParams,
    *,
    column_names: list[Hashable] | None,
    importances: Importances,
    model_signal: str,
    refit_results: RefitResults | None,
    surrogates: Sequence[AdditiveSurrogate] | None,
) -> Decision:
    """Select features under other `params` from the stored results, without fitting anything.

    The decision has no score if it depends on a result that the fit did not store.
    """
    scorer = SubsetScorer(refit_results, surrogates)
    return decide_selection(params, column_names, importances, model_signal, scorer)


def _make_refitting_scorer(
    runner: CrossValidationRunner,
    params: SelectionParams,
    evaluator: SubsetEvaluator,
    second_round_folds: list[Fold],
) -> RefittingScorer:
    """Compute the initial rankings, critical tolerances and surrogates of all runs."""
    features = runner.context.config.features
    runs = collect_run_statistics(runner, evaluator.tolerance_scale)
    orders = rank_features(runs)
    results = make_refit_results(runs, orders, evaluator.tolerance_scale_ratio)
    results = run_second_round(runner, second_round_folds, runs, results)
    order = orders[ALL_ROWS_RUN]
    used_features = order[runs.train_importances[ALL_ROWS_RUN, order] > 0]
    clusters = cluster_near_duplicates(runner.context.data.table, features, used_features)
    results = results._replace(near_duplicate_clusters=clusters)

    surrogates = None
    if params.requires_surrogate(features):
        surrogates = _fit_surrogates(runner, orders, runs.importances)
    return RefittingScorer(results, surrogates, runner=runner, evaluator=evaluator)


def _make_scorer_without_refits(
    runner: CrossValidationRunner, params: SelectionParams, importances: Importances
) -> SubsetScorer:
    """Make the scorer for `rescue=False`, which has at most the surrogate of the all-rows run."""
    features = runner.context.config.features
    surrogates = None
    if params.requires_surrogate(features):
        importance = importances.get_feature_estimates()
        order = np.argsort(-importance.value, kind="stable")
        surrogates = _fit_surrogates(runner, order[None], [importance])
    return SubsetScorer(results=None, surrogates=surrogates)


def _fit_surrogates(
    runner: CrossValidationRunner, orders: np.ndarray, importances: list[MeanEstimate]
) -> list[AdditiveSurrogate]:
    """Fit the surrogate of each run, or only that of the all-rows run if there is one order.

    A fold's surrogate imitates its model on a sample of its training rows. That of the all-rows run
    takes an equal quota of those rows from each fold.
    """
    table = runner.context.data.table
    features = runner.context.config.features
    fold_results, _ = runner.full_model_results
    samples = [result.train_responses for result in fold_results if result.train_responses]
    quota = N_SURROGATE_ROWS // len(samples)
    pooled_sample = TrainResponses(
        rows=np.hstack([sample.rows[:quota] for sample in samples]),
        responses=np.hstack([sample.responses[:, :quota] for sample in samples]),
    )
    is_linear = has_linear_responses(
        table.take(samples[0].rows), features, samples[0].responses, orders[0]
    )
    run_samples = [*samples, pooled_sample][-len(orders) :]
    return [
        fit_surrogate(
            table.take(rows),
            features,
            responses,
            order,
            importance,
            n_distinct_rows=len(np.unique(rows)),
            is_linear=is_linear,
        )
        for (rows, responses), order, importance in zip(
            run_samples, orders, importances, strict=True
        )
    ]
