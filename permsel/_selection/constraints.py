"""Apply `keep`, `min_features`, `max_features` and `max_cost` to a selection."""

from typing import NamedTuple, Self

import numpy as np

from permsel._selection.budget import Budget, fill_budgets, is_within_budgets
from permsel._selection.scorer import SubsetScorer
from permsel._selection.subset_search import (
    ForwardSelection,
    compute_added_r2,
    search_within_budgets,
    select_forward,
)
from permsel._selection.surrogate import AdditiveSurrogate

# A feature that the test has selected must add this fraction of its own importance to the others.
# With less, they cover it.
_MIN_UNIQUE_FRACTION = 0.02
# A preferred feature gives way only to one that adds this much more to the surrogate's R².
_PREFERENCE_BONUS = 0.01


class SelectionMasks(NamedTuple):
    """The outcome of each selection stage before any budget applies, as masks over the features."""

    is_forced: np.ndarray  # listed in `keep`
    is_above_threshold: np.ndarray  # not below `threshold`
    is_significant: np.ndarray  # above the threshold, and significant unless `alpha` is None
    is_confirmed: np.ndarray  # significant also at a family-wise level, as a purchase requires
    is_rescued: np.ndarray  # its critical tolerance exceeds `tolerance`
    is_restored: np.ndarray  # added because a refit without it was too much worse
    is_preferred: np.ndarray  # listed in `prefer`, and not significantly unimportant
    is_near_duplicate: np.ndarray  # of a better feature, which overrides the test and the rescue

    @property
    def is_selected(self) -> np.ndarray:
        """The mask of the features that any stage selects."""
        has_evidence = (self.is_significant | self.is_rescued) & ~self.is_near_duplicate
        return self.is_forced | self.is_preferred | has_evidence | self.is_restored

    def sort_by_priority(self, order: np.ndarray) -> np.ndarray:
        """Sort the feature indices in `order` by the stage that selects them, stably."""
        is_distinct = ~self.is_near_duplicate
        tiers = [
            self.is_forced,
            self.is_preferred,
            self.is_significant & is_distinct,
            self.is_rescued & is_distinct,
            self.is_restored,
            self.is_above_threshold & is_distinct,
            self.is_above_threshold,
        ]
        tier_of_feature = np.select(tiers, range(len(tiers)), default=len(tiers))
        return order[np.argsort(tier_of_feature[order], kind="stable")]


class SelectionConstraints(NamedTuple):
    """The selection parameters that refer to columns, resolved against the features of X."""

    is_forced: np.ndarray  # (n_features,): listed in `keep`
    is_in_prefer: np.ndarray  # (n_features,): listed in `prefer`
    min_columns: int
    size_budget: Budget
    cost_budget: Budget | None  # None without `costs`
    is_excluded: np.ndarray  # (n_features,): of a source whose value is being measured

    @property
    def finite_budgets(self) -> list[Budget]:
        """The budgets that have a limit."""
        budgets = (self.size_budget, self.cost_budget)
        return [budget for budget in budgets if budget is not None and budget.limit < np.inf]

    def count_columns(self, support: np.ndarray) -> int:
        """Count the columns of the features in the mask `support`."""
        return int(self.size_budget.prices @ support)

    def replace_max_columns(self, max_columns: float) -> Self:
        """Return a copy whose size budget has the limit `max_columns`."""
        return self._replace(size_budget=self.size_budget._replace(limit=max_columns))

    def remove_limits(self) -> Self:
        """Return a copy that allows any number of columns at any cost."""
        return self.replace_max_columns(np.inf)._replace(min_columns=0, cost_budget=None)


def apply_constraints(
    constraints: SelectionConstraints,
    masks: SelectionMasks,
    order: np.ndarray,
    scorer: SubsetScorer,
    run_index: int,
) -> np.ndarray:
    """Return the mask of the features that a run keeps under `constraints`.

    `order` holds all features, best first. The result has fewer than `constraints.min_columns`
    columns only if no other feature fits the budgets.
    """
    budgets = constraints.finite_budgets
    order = masks.sort_by_priority(order)
    order = order[~constraints.is_excluded[order]]
    is_forced = masks.is_forced & ~constraints.is_excluded
    queue = order[masks.is_selected[order]]
    is_paid = np.zeros_like(is_forced)
    if constraints.cost_budget is not None:
        is_paid = constraints.cost_budget.compute_marginal_costs(is_forced) > 0

    needs_search = constraints.cost_budget is not None or not is_within_budgets(
        budgets, masks.is_selected
    )
    if needs_search and (surrogate := scorer.get_surrogate(run_index)) is not None:
        min_gains = _compute_min_gains(surrogate, masks, is_paid)
        min_gains[constraints.is_excluded] = np.inf
        chosen = search_within_budgets(
            surrogate, (constraints.size_budget, constraints.cost_budget), is_forced, min_gains
        )
        # The features that the surrogate does not cover follow, on the evidence of the test alone.
        is_eligible = masks.is_confirmed | masks.is_preferred | ~is_paid
        is_eligible[surrogate.features] = False
        is_eligible[chosen] = True
        queue = np.concatenate([order[np.isin(order, chosen)], queue[is_eligible[queue]]])

    support = fill_budgets(budgets, is_forced, queue)
    return _extend_to_min_columns(constraints, support, order)


def rank_selected_by_gain(surrogate: AdditiveSurrogate, masks: SelectionMasks) -> ForwardSelection:
    """Run a forward selection under the same requirement of evidence as a size limit."""
    min_gains = _compute_min_gains(surrogate, masks, np.zeros_like(masks.is_forced))
    return select_forward(surrogate, masks.is_forced, min_gains)


def _compute_min_gains(
    surrogate: AdditiveSurrogate, masks: SelectionMasks, is_paid: np.ndarray
) -> np.ndarray:
    """Return the R² that each feature must add to the others as evidence that it helps.

    That is more than chance could give. Less suffices for a selected feature that costs nothing,
    or that the test has confirmed. Any unselected feature can only be a proxy: the test has found
    no evidence for what it adds to the whole selection, so that part does not count.
    """
    importance_fractions = np.zeros(len(is_paid))
    importance_fractions[surrogate.features] = surrogate.importance_fractions
    has_evidence = masks.is_selected & (masks.is_confirmed | ~is_paid)
    unique_gains = np.minimum(_MIN_UNIQUE_FRACTION * importance_fractions, surrogate.noise_gain)
    min_gains = np.where(has_evidence, unique_gains, surrogate.noise_gain)
    min_gains[surrogate.features] += compute_added_r2(surrogate, masks.is_selected)
    min_gains[masks.is_preferred] = -_PREFERENCE_BONUS
    return np.where(masks.is_above_threshold, min_gains, np.inf)


def _extend_to_min_columns(
    constraints: SelectionConstraints, support: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Add affordable features to a copy of `support`, until it has `min_columns`.

    Nothing shows that they help, so the cheapest come first, and among those the first in `order`.
    """
    support = support.copy()
    budgets = constraints.finite_budgets
    n_columns = constraints.count_columns(support)
    if n_columns < constraints.min_columns and constraints.cost_budget is not None:
        costs = constraints.cost_budget.compute_marginal_costs(support)
        order = order[np.argsort(costs[order], kind="stable")]
    for feature in order[~support[order]]:
        if n_columns >= constraints.min_columns:
            break
        support[feature] = True
        if is_within_budgets(budgets, support):
            n_columns += int(constraints.size_budget.prices[feature])
        else:
            support[feature] = False
    return support


def find_binding_constraints(
    constraints: SelectionConstraints, masks: SelectionMasks
) -> tuple[str, ...]:
    """Return the names of the parameters whose budgets `masks.is_selected` exceeds."""
    budgets = {"max_features": constraints.size_budget, "max_cost": constraints.cost_budget}
    return tuple(
        name
        for name, budget in budgets.items()
        if budget is not None and not is_within_budgets([budget], masks.is_selected)
    )


def check_min_columns(constraints: SelectionConstraints, support: np.ndarray) -> None:
    """Raise a ValueError if the budgets left fewer than `min_features` columns in `support`."""
    n_columns = constraints.count_columns(support)
    if n_columns >= constraints.min_columns:
        return
    cost_budget = constraints.cost_budget
    if cost_budget is not None and cost_budget.limit < np.inf:
        raise ValueError(
            f"max_cost={cost_budget.limit} pays for {n_columns} column(s), which is fewer than "
            f"min_features={constraints.min_columns}. Increase max_cost or decrease min_features."
        )
    raise ValueError(
        "Taking entire feature_groups in ranking order gives no selection between "
        f"min_features={constraints.min_columns} and max_features={constraints.size_budget.limit} "
        "columns. Decrease min_features, increase max_features or use smaller groups."
    )
