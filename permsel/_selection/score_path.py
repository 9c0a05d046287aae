"""Score the selections under other budgets, for `rescue_path_` and the effects of data sources."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from permsel._selection.constraints import SelectionConstraints, SelectionMasks
from permsel._selection.evaluation import SubsetScore
from permsel._selection.runs import PathPoint, SelectionRuns

# Each cost limit and each source requires one fit per fold.
_N_COST_LIMITS = 5
_MAX_SCORED_SOURCES = 8

_PATH_SCORE_FIELDS = ("score", "standard_error", "difference", "low", "high")


def add_sizes_to_path(
    runs: SelectionRuns,
    masks: SelectionMasks,
    constraints: SelectionConstraints,
    sizes: Iterable[int],
) -> None:
    """Score the selection with `min_features = max_features = size` for each feasible size."""
    n_forced_columns = constraints.count_columns(masks.is_forced)
    n_columns = constraints.size_budget.prices.sum()
    for size in sorted(set(map(int, sizes))):
        if n_forced_columns <= size < n_columns:
            size_constraints = constraints.replace_max_columns(size)._replace(min_columns=size)
            support = runs.select_on_all_rows(masks, size_constraints)
            if support.any():
                runs.score_selection(support, runs.select_per_fold(masks, size_constraints))


def add_cost_limits_to_path(
    runs: SelectionRuns, masks: SelectionMasks, constraints: SelectionConstraints
) -> None:
    """Score evenly spaced `max_cost` values, from the cost of `keep` to that of all selected."""
    budget = constraints.cost_budget
    if budget is None:
        return
    min_cost = budget.compute_cost(masks.is_forced)
    max_cost = budget.compute_cost(masks.is_selected)
    for limit in np.unique(np.linspace(min_cost, max_cost, _N_COST_LIMITS)).tolist():
        cost_constraints = constraints._replace(cost_budget=budget._replace(limit=limit))
        alternative = runs.evaluate_alternative(masks, cost_constraints)
        if alternative is not None and alternative[0].n_columns > 0:
            runs.path_scores.setdefault(*alternative)


def make_rescue_path(
    path_scores: dict[PathPoint, SubsetScore],
    constraints: SelectionConstraints,
    support: np.ndarray,
    selection_score: SubsetScore | None,
) -> dict[str, np.ndarray]:
    """Make the `rescue_path_` attribute, sorted by decreasing size and cost.

    `support` and `selection_score` describe the returned selection. The arrays are empty if there
    is only one point, which is the full model.
    """
    chosen_point = None
    if selection_score is not None:
        chosen_point = PathPoint.from_support(support, constraints)
        path_scores = path_scores | {chosen_point: selection_score}
    points = sorted(path_scores, reverse=True) if len(path_scores) > 1 else []

    path = {
        field: np.array([getattr(path_scores[point], field) for point in points])
        for field in _PATH_SCORE_FIELDS
    }
    path["size"] = np.array([point.n_columns for point in points], dtype=np.intp)
    path["chosen"] = np.array([point == chosen_point for point in points], dtype=bool)
    if constraints.cost_budget is not None:
        path["cost"] = np.array([point.cost for point in points])
    return path


def score_sources(
    runs: SelectionRuns,
    masks: SelectionMasks,
    constraints: SelectionConstraints,
    source_names: list[Hashable],
    support: np.ndarray,
    selection_score: SubsetScore | None,
) -> list[dict[str, Any]]:
    """Select again without each paid source, and with each other one for free.

    Paid sources come first, and then the most expensive ones. The keys of each entry are part of
    the JSON format. Its "adds" is the change in score, or None if the scorer lacks a refit.
    """
    budget = constraints.cost_budget
    if budget is None or not support.any():
        return []
    is_paid = budget.find_paid_sources(support)
    entries = []
    for source in np.lexsort((-budget.prices, ~is_paid))[:_MAX_SCORED_SOURCES].tolist():
        if is_paid[source]:
            changed = constraints._replace(is_excluded=budget.find_dependent_features(source))
        else:
            prices = np.where(np.arange(len(is_paid)) == source, 0, budget.prices)
            changed = constraints._replace(cost_budget=budget._replace(prices=prices))
        alternative = runs.evaluate_alternative(masks, changed)
        added_score = None
        if selection_score is not None and alternative is not None:
            sign = 1 if is_paid[source] else -1
            added_score = sign * (selection_score.score - alternative[1].score)
        entries.append(
            {
                "name": source_names[source],
                "price": float(budget.prices[source]),
                "paid": bool(is_paid[source]),
                "adds": added_score,
            }
        )
    return entries
