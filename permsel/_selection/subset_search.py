"""Choose the features that add most to each other within budgets, according to a surrogate."""

from typing import NamedTuple

import numpy as np

from permsel._selection.budget import Budget
from permsel._selection.search_kernel import (
    SearchProblem,
    compute_gains,
    rank_by_gain,
    search_subset,
)
from permsel._selection.surrogate import AdditiveSurrogate

# A budget without a limit counts as this many times the total price, so that cheap features still
# enter first.
_UNLIMITED_BUDGET_FACTOR = 2


class ForwardSelection(NamedTuple):
    """Features in the order in which they enter a regression."""

    features: np.ndarray
    gains: np.ndarray  # the R² that each adds to those before it


def search_within_budgets(
    surrogate: AdditiveSurrogate,
    budgets: tuple[Budget, Budget | None],
    is_fixed: np.ndarray,
    min_gains: np.ndarray,
) -> np.ndarray:
    """Return the indices of the best features of `surrogate` within the size and cost `budgets`.

    A feature is included only if it adds over its `min_gains` to the R² of the others, or if it
    `is_fixed`. Both arrays have shape (n_features,). The limits hold only up to rounding.
    """
    features = surrogate.features
    source_masks = [np.empty(0, np.int64)]
    source_prices = [np.empty((0, 2))]
    limits = np.zeros(2)
    for k, budget in enumerate(budgets):
        if budget is None or (budget.limit == np.inf and k == 0):
            continue
        masks = budget.get_source_masks(features)
        prices = budget.prices * ~budget.find_paid_sources(is_fixed)
        is_relevant = (masks != 0) & (prices > 0)
        remaining = min(budget.compute_remaining(is_fixed), _UNLIMITED_BUDGET_FACTOR * prices.sum())
        source_masks.append(masks[is_relevant])
        source_prices.append(np.outer(prices[is_relevant] / (remaining or 1), np.eye(2)[k]))
        limits[k] = remaining > 0

    problem = _make_problem(surrogate, is_fixed, min_gains)._replace(
        source_masks=np.concatenate(source_masks),
        source_prices=np.concatenate(source_prices),
        limits=limits,
    )
    return features[search_subset(problem) >> np.arange(len(features)) & 1 > 0]


def select_forward(
    surrogate: AdditiveSurrogate, support: np.ndarray, min_gains: np.ndarray
) -> ForwardSelection:
    """Extend the mask `support` greedily, while a feature adds over its `min_gains` to the R²."""
    indices, gains = rank_by_gain(_make_problem(surrogate, support, min_gains))
    return ForwardSelection(surrogate.features[indices], gains)


def compute_added_r2(surrogate: AdditiveSurrogate, support: np.ndarray) -> np.ndarray:
    """Return the R² that the shape functions of each of `surrogate.features` add to `support`."""
    problem = _make_problem(surrogate, support, np.zeros(len(support)))
    gains = compute_gains(problem._replace(interactions=np.zeros_like(problem.interactions)))
    return np.where(support[surrogate.features], 0, gains)


def _make_problem(
    surrogate: AdditiveSurrogate, is_fixed: np.ndarray, min_gains: np.ndarray
) -> SearchProblem:
    """Return the problem without budgets."""
    n_components, n_shapes = surrogate.target_covariances.shape
    covariances = np.zeros((n_components, n_shapes + 1, n_shapes + 1))
    covariances[:, :-1, :-1] = surrogate.shape_covariances
    covariances[:, :-1, -1] = covariances[:, -1, :-1] = surrogate.target_covariances
    return SearchProblem(
        covariances=covariances,
        interactions=np.array(surrogate.interactions),
        min_gains=min_gains[surrogate.features],
        fixed=int((1 << np.flatnonzero(is_fixed[surrogate.features])).sum()),
        source_masks=np.empty(0, np.int64),
        source_prices=np.empty((0, 2)),
        limits=np.zeros(2),
    )
