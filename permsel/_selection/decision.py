"""Decide which features to keep, given the importances, the parameters and a subset scorer."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from permsel._data.features.grouping import FeatureGrouping
from permsel._importance.aggregation import Importances
from permsel._importance.inference import adjust_pvalues, find_default_discoveries
from permsel._selection.constraints import (
    SelectionConstraints,
    SelectionMasks,
    apply_constraints,
    check_min_columns,
    find_binding_constraints,
    rank_selected_by_gain,
)
from permsel._selection.evaluation import SubsetScore
from permsel._selection.near_duplicates import find_representatives, mark_near_duplicates
from permsel._selection.numerics import move_to_front
from permsel._selection.params import FEWEST, SelectionParams, resolve_threshold
from permsel._selection.preference import apply_preference
from permsel._selection.reasons import Reason, assign_reasons
from permsel._selection.refit_results import ALL_ROWS_RUN, RefitResults
from permsel._selection.runs import SelectionRuns
from permsel._selection.score_path import (
    add_cost_limits_to_path,
    add_sizes_to_path,
    make_rescue_path,
    score_sources,
)
from permsel._selection.scorer import SubsetScorer
from permsel._selection.signal import SIGNAL_ABSENT, SIGNAL_PRESENT
from permsel._selection.tolerance import enforce_tolerance, resolve_fewest_columns

_SELECTION_SCORE_FIELDS = ("score", "difference", "low", "high")


@dataclass(frozen=True)
class Decision:
    """The selected columns and their estimated score.

    A field whose name ends in an underscore is the selector's attribute of that name. The arrays
    and `reasons` have one entry per column. The field names are part of the saved format.
    """

    support_: np.ndarray
    ranking_: np.ndarray
    elimination_order_: np.ndarray
    adjusted_pvalues_: np.ndarray
    threshold_: float | None
    selection_score_: dict[str, float] | None
    selection_frequency_: np.ndarray | None
    rescue_path_: dict[str, np.ndarray]
    gain_retained: tuple[float, float, float] | None  # the fraction and its confidence bounds
    selection_reference_score: float | None  # the reference metric of the selection
    signal: str  # one of the `SIGNAL_` constants
    reasons: list[Reason]
    binding_constraints: tuple[str, ...]  # the names of the parameters that limit the selection
    cost_: float | None
    sources: list[dict[str, Any]]  # see `score_sources`
    # Maps a column that is dropped as a near duplicate to the selected column that replaces it.
    replacements: dict[int, int]

    @property
    def is_budget_futile(self) -> bool:
        """Whether the data has a signal, but nothing that the budgets allow is shown to help."""
        if self.signal != SIGNAL_PRESENT or not (
            self.binding_constraints or self.cost_ is not None
        ):
            return False
        reasons = {self.reasons[j] for j in np.flatnonzero(self.support_)}
        has_no_gain = self.gain_retained is not None and self.gain_retained[0] <= 0
        return has_no_gain or reasons <= {Reason.MIN_FEATURES}


class _ConstrainedSelection(NamedTuple):
    """The selection after all constraints. Its masks and orders index features, not columns."""

    masks: SelectionMasks  # including the restored features
    constraints: SelectionConstraints  # with `max_features="fewest"` resolved
    support: np.ndarray
    ranking: np.ndarray
    elimination_order: np.ndarray  # feature indices, best first
    score: SubsetScore | None
    frequency: np.ndarray | None
    rescue_path: dict[str, np.ndarray]
    sources: list[dict[str, Any]]
    replacements: dict[int, int]


def decide_selection(
    params: SelectionParams,
    column_names: list[Hashable] | None,
    importances: Importances,
    model_signal: str,
    scorer: SubsetScorer,
) -> Decision:
    """Run the procedure that the package docstring describes."""
    feature_of_column = importances.feature_of_column
    features = FeatureGrouping(feature_of_column)
    constraints = params.make_constraints(column_names, features)
    threshold = resolve_threshold(params.threshold, importances.feature_importances_)

    importance = importances.get_feature_estimates()
    pvalues = importances.pvalues_[features.first_column_indices]
    adjusted_pvalues = adjust_pvalues(pvalues, params.correction)
    passes_test = adjusted_pvalues <= (1 if params.alpha is None else params.alpha)
    is_discovery = passes_test
    if params.alpha is None:  # every feature passes, which is no evidence of a signal
        is_discovery = find_default_discoveries(pvalues)
    signal = SIGNAL_PRESENT if is_discovery.any() else model_signal
    has_signal = signal != SIGNAL_ABSENT

    results = scorer.results
    initial_masks = _make_initial_masks(
        is_forced=constraints.is_forced,
        is_above_threshold=importance.value >= (-np.inf if threshold is None else threshold),
        passes_test=passes_test,
        is_confirmed=adjust_pvalues(pvalues, "holm") <= (params.alpha or 1),
        critical_tolerances=results.critical_tolerances if results and has_signal else None,
        tolerance=params.tolerance,
    )
    masks = initial_masks
    if constraints.is_in_prefer.any():
        masks = apply_preference(
            masks,
            constraints.is_in_prefer,
            importance,
            tolerance=params.tolerance,
            tolerance_scale_ratio=1 if results is None else results.tolerance_scale_ratio,
            surrogate=scorer.get_surrogate(ALL_ROWS_RUN),
        )

    if results is None:
        selection = _select_by_importance(masks, constraints, importance.value, scorer)
    else:
        selection = _select_with_refits(masks, constraints, params, scorer, results, has_signal)

    binding_constraints = find_binding_constraints(selection.constraints, selection.masks)
    order = selection.elimination_order
    without_minimum = selection.constraints._replace(min_columns=0)
    is_filler = ~apply_constraints(without_minimum, selection.masks, order, scorer, ALL_ROWS_RUN)
    reasons = assign_reasons(
        selection.masks,
        selection.support,
        is_filler,
        initial_masks,
        binding_constraints,
        params,
        has_signal,
    )
    return _make_decision(
        selection,
        feature_of_column,
        adjusted_pvalues=adjusted_pvalues,
        threshold=threshold,
        signal=signal,
        reasons=reasons,
        binding_constraints=binding_constraints,
    )


def _make_initial_masks(
    *,
    is_forced: np.ndarray,
    is_above_threshold: np.ndarray,
    passes_test: np.ndarray,
    is_confirmed: np.ndarray,
    critical_tolerances: np.ndarray | None,
    tolerance: float,
) -> SelectionMasks:
    """Combine the threshold, the test and, unless `critical_tolerances` is None, the rescue."""
    no_features = np.zeros_like(is_forced)
    is_significant = is_above_threshold & passes_test
    is_rescued = no_features
    if critical_tolerances is not None:
        is_candidate = is_above_threshold & ~is_forced & ~is_significant
        is_rescued = is_candidate & (critical_tolerances > tolerance)
    return SelectionMasks(
        is_forced=is_forced,
        is_above_threshold=is_above_threshold,
        is_significant=is_significant,
        is_confirmed=is_significant & is_confirmed,
        is_rescued=is_rescued,
        is_restored=no_features,
        is_preferred=no_features,
        is_near_duplicate=no_features,
    )


def _select_by_importance(
    masks: SelectionMasks,
    constraints: SelectionConstraints,
    importance_values: np.ndarray,
    scorer: SubsetScorer,
) -> _ConstrainedSelection:
    """Apply the constraints without refits, as for `rescue=False`. The result has no score."""
    order = np.argsort(-importance_values, kind="stable")
    support = apply_constraints(constraints, masks, order, scorer, ALL_ROWS_RUN)
    check_min_columns(constraints, support)
    return _ConstrainedSelection(
        masks=masks,
        constraints=constraints,
        support=support,
        ranking=_compute_ranking(support, masks.sort_by_priority(order)),
        elimination_order=order,
        score=None,
        frequency=None,
        rescue_path=make_rescue_path({}, constraints, support, None),
        sources=[],
        replacements={},
    )


def _select_with_refits(
    masks: SelectionMasks,
    constraints: SelectionConstraints,
    params: SelectionParams,
    scorer: SubsetScorer,
    results: RefitResults,
    has_signal: bool,
) -> _ConstrainedSelection:
    """Check the selection against `tolerance`, apply the constraints, and score the result."""
    runs = SelectionRuns(scorer, results, constraints)
    representatives = np.arange(len(masks.is_forced))
    if has_signal:
        if (clusters := results.near_duplicate_clusters) is not None:
            representatives = find_representatives(clusters, masks, constraints, runs.order)
        masks = mark_near_duplicates(masks, representatives)
        masks = enforce_tolerance(runs, masks, constraints, params.tolerance)
    if params.max_features == FEWEST:
        constraints = resolve_fewest_columns(
            runs, masks, constraints, params.tolerance, results.tolerance_scale_ratio
        )
    support = runs.select_on_all_rows(masks, constraints)
    check_min_columns(constraints, support)
    order = masks._replace(is_forced=np.zeros_like(support)).sort_by_priority(runs.order)
    if params.sizes or "max_features" in find_binding_constraints(constraints, masks):
        order = _sort_by_entry(masks, order, scorer)
    ranking = _compute_ranking(support, order)

    fold_subsets = runs.select_per_fold(masks, constraints)
    score = runs.score_selection(support, fold_subsets) if support.any() else None
    if scorer.has_missing_results:  # a new fit might select other features
        score = None

    # The selection is final. The path may miss further results, which must not affect `score`.
    add_sizes_to_path(runs, masks, constraints, params.sizes or ())
    add_cost_limits_to_path(runs, masks, constraints)
    sources = score_sources(runs, masks, constraints, list(params.costs or ()), support, score)

    is_replaced = masks.is_near_duplicate & ~support & support[representatives]
    return _ConstrainedSelection(
        masks=masks,
        constraints=constraints,
        support=support,
        ranking=ranking,
        elimination_order=order,
        score=score,
        frequency=_compute_frequency(support, fold_subsets),
        rescue_path=make_rescue_path(runs.path_scores, constraints, support, score),
        sources=sources,
        replacements={j: int(representatives[j]) for j in np.flatnonzero(is_replaced).tolist()},
    )


def _sort_by_entry(masks: SelectionMasks, order: np.ndarray, scorer: SubsetScorer) -> np.ndarray:
    """Move the features that a forward selection adds to the front of `order`."""
    surrogate = scorer.get_surrogate(ALL_ROWS_RUN)
    if surrogate is None:
        return order
    entering = rank_selected_by_gain(surrogate, masks).features
    return move_to_front(order, entering)


def _compute_ranking(support: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Give rank 1 to the features in `support`, and ranks from 2 to the others, in `order`."""
    dropped = order[~support[order]]
    ranking = np.ones(len(support), dtype=np.intp)
    ranking[dropped] = 2 + np.arange(len(dropped))
    return ranking


def _compute_frequency(support: np.ndarray, fold_subsets: list[np.ndarray]) -> np.ndarray | None:
    """Return the fraction of the per-fold selections that contain each feature."""
    if not fold_subsets:  # old saved formats have no outer-fold runs
        return None
    if not support.any():  # the folds select at least one feature even then
        return np.zeros(len(support))
    return np.bincount(np.concatenate(fold_subsets), minlength=len(support)) / len(fold_subsets)


def _make_decision(
    selection: _ConstrainedSelection,
    feature_of_column: np.ndarray,
    *,
    adjusted_pvalues: np.ndarray,
    threshold: float | None,
    signal: str,
    reasons: list[Reason],
    binding_constraints: tuple[str, ...],
) -> Decision:
    """Expand the per-feature results to columns, and convert the score to built-in values."""
    score = selection.score
    selection_score = None
    gain_retained = None
    reference_score = None
    if score is not None:
        selection_score = {field: getattr(score, field) for field in _SELECTION_SCORE_FIELDS}
        gain_retained = (score.gain_retained, score.gain_retained_low, score.gain_retained_high)
        reference_score = score.reference_score
    frequency = selection.frequency
    first_columns = FeatureGrouping(feature_of_column).first_column_indices
    cost_budget = selection.constraints.cost_budget
    return Decision(
        support_=selection.support[feature_of_column],
        ranking_=selection.ranking[feature_of_column],
        elimination_order_=1 + np.argsort(selection.elimination_order)[feature_of_column],
        adjusted_pvalues_=adjusted_pvalues[feature_of_column],
        threshold_=threshold,
        selection_score_=selection_score,
        selection_frequency_=None if frequency is None else frequency[feature_of_column],
        rescue_path_=selection.rescue_path,
        gain_retained=gain_retained,
        selection_reference_score=reference_score,
        signal=signal,
        reasons=[reasons[feature] for feature in feature_of_column.tolist()],
        binding_constraints=binding_constraints,
        cost_=None if cost_budget is None else cost_budget.compute_cost(selection.support),
        sources=selection.sources,
        replacements={
            int(first_columns[feature]): int(first_columns[other])
            for feature, other in selection.replacements.items()
        },
    )
