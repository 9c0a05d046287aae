"""Maximize a surrogate's R² within budgets, with features that each add a minimum to the others.

A subset of the at most 63 features is a bit mask, and so is the set of features that require a
source. The regression is held as a swept matrix: after sweeping the shape functions of a subset,
its last column has their coefficients, and for all others the covariance with the residual. Adding
or removing a feature is then a few rank-one updates, and its gain is read from its own block.
"""

from typing import NamedTuple

import numpy as np

from permsel._utils.jit import jit_kernel

_N_TRIED_FEATURES = 6  # per round of the local search: by their gain, and again by gain per cost
_MIN_MOVE_GAIN = 1e-3  # of the total R²; smaller differences are noise of the surrogate
_MIN_PIVOT = 1e-12


class SearchProblem(NamedTuple):
    """The objective and the budgets. n is the number of features."""

    # (n_components, 2 * n + 1, 2 * n + 1): of two shape functions per feature, and the target.
    covariances: np.ndarray
    interactions: np.ndarray  # (n,)
    # (n,): the gain that a feature must exceed. Infinity excludes it; below 0 it is a bonus.
    min_gains: np.ndarray
    fixed: int  # the mask of the features that must stay
    source_masks: np.ndarray  # (n_sources,)
    source_prices: np.ndarray  # (n_sources, 2): as fractions of the size and cost limits
    limits: np.ndarray  # (2,): 1, or 0 for a budget that is spent


@jit_kernel
def search_subset(problem: SearchProblem) -> int:
    """Fill the budgets greedily, then force single features in while that improves the result."""
    matrix = problem.covariances.copy()
    subset = _toggle_features(matrix, np.int64(0), problem.fixed)
    subset = _refine_greedily(problem, matrix, subset)
    value = _compute_objective(problem, matrix, subset)
    is_improved = True
    while is_improved:
        is_improved = False
        for feature in _list_trial_features(problem, matrix, subset):
            trial_matrix = matrix.copy()
            trial = _force_feature(problem, trial_matrix, subset, feature)
            trial = _refine_greedily(problem, trial_matrix, trial)
            trial_value = _compute_objective(problem, trial_matrix, trial)
            if trial_value > value + _MIN_MOVE_GAIN * max(1 - value, _MIN_MOVE_GAIN):
                matrix = trial_matrix
                subset = trial
                value = trial_value
                is_improved = True
                break
    return subset


@jit_kernel
def rank_by_gain(problem: SearchProblem) -> tuple[np.ndarray, np.ndarray]:
    """Run a forward selection from the fixed features, without budgets.

    Return the other features in the order in which they enter, and the gain of each at that point.
    It stops when no gain exceeds its minimum.
    """
    matrix = problem.covariances.copy()
    subset = _toggle_features(matrix, np.int64(0), problem.fixed)
    order = np.empty(len(problem.min_gains), np.int64)
    entry_gains = np.empty(len(order))
    for count in range(len(order)):
        gains = _compute_net_gains(problem, matrix, subset)
        for j in range(len(gains)):
            if subset >> j & 1:
                gains[j] = -np.inf
        best = gains.argmax()
        if not gains[best] > 0:
            return order[:count], entry_gains[:count]
        order[count] = best
        entry_gains[count] = gains[best] + problem.min_gains[best]
        subset = _toggle_features(matrix, subset, 1 << best)
    return order, entry_gains


@jit_kernel
def compute_gains(problem: SearchProblem) -> np.ndarray:
    """Return what each feature adds to the other fixed features, minus its minimum."""
    matrix = problem.covariances.copy()
    subset = _toggle_features(matrix, np.int64(0), problem.fixed)
    return _compute_net_gains(problem, matrix, subset)


@jit_kernel
def _toggle_features(matrix: np.ndarray, subset: int, features: int) -> int:
    """Sweep `features` into or out of the regression in place, and return the new subset."""
    size = matrix.shape[1]
    for k in range(size - 1):
        if not features >> (k // 2) & 1:
            continue
        sign = -1.0 if subset >> (k // 2) & 1 else 1.0
        for component in matrix:
            pivot = sign * max(sign * component[k, k], _MIN_PIVOT)
            row = component[k].copy()
            for i in range(size):
                factor = row[i] / pivot
                for j in range(size):
                    component[i, j] -= factor * row[j]
            for i in range(size):
                component[i, k] = component[k, i] = sign * row[i] / pivot
            component[k, k] = -1 / pivot
    return subset ^ features


@jit_kernel
def _compute_net_gains(problem: SearchProblem, matrix: np.ndarray, subset: int) -> np.ndarray:
    """Return what each feature adds to the other members of `subset`, minus its minimum."""
    included_interactions = _sum_members(problem.interactions, subset)
    gains = np.empty(len(problem.min_gains))
    for j in range(len(gains)):
        gains[j] = -problem.min_gains[j]
        k = 2 * j
        for component in matrix:
            first_pivot = max(abs(component[k, k]), _MIN_PIVOT)
            slope = component[k, k + 1] / first_pivot * np.sign(component[k, k])
            second_pivot = abs(component[k + 1, k + 1] - slope * component[k, k + 1])
            residual = component[k + 1, -1] - slope * component[k, -1]
            gains[j] += component[k, -1] ** 2 / first_pivot
            gains[j] += residual**2 / max(second_pivot, _MIN_PIVOT)
        interaction = problem.interactions[j]
        other_interactions = included_interactions - interaction * (subset >> j & 1)
        # A feature adds interactions only to the extent that it is not collinear with the others.
        variance = matrix[0, k, k]
        if subset >> j & 1:  # the block is the negative inverse of the residual covariances
            variance = 1 / (matrix[0, k, k + 1] ** 2 / matrix[0, k + 1, k + 1] - variance)
        interaction *= min(variance, 1)
        gains[j] += interaction * (interaction + 2 * other_interactions)
    return gains


@jit_kernel
def _compute_objective(problem: SearchProblem, matrix: np.ndarray, subset: int) -> float:
    additive_r2 = 0.0
    for component in matrix:
        additive_r2 -= component[-1, -1]
    bonus = -_sum_members(np.minimum(problem.min_gains, 0), subset)
    return additive_r2 + _sum_members(problem.interactions, subset) ** 2 + bonus


@jit_kernel
def _sum_members(values: np.ndarray, subset: int) -> float:
    total = 0.0
    for j in range(len(values)):
        if subset >> j & 1:
            total += values[j]
    return total


@jit_kernel
def _compute_costs(problem: SearchProblem, subset: int) -> tuple[float, float, int]:
    """Return the cost of `subset`, its excess over the limits, and the features that are free."""
    size = 0.0
    price = 0.0
    unpaid = 0
    for source, mask in enumerate(problem.source_masks):
        if mask & subset:
            size += problem.source_prices[source, 0]
            price += problem.source_prices[source, 1]
        else:
            unpaid |= mask
    excess = max(size - problem.limits[0], 0) + max(price - problem.limits[1], 0)
    return size + price, excess, ~unpaid


@jit_kernel
def _refine_greedily(problem: SearchProblem, matrix: np.ndarray, subset: int) -> int:
    """Add the affordable feature of most gain per cost, and drop any that no longer adds enough."""
    dropped = 0  # these are not added again, which ensures termination
    while True:
        gains = _compute_net_gains(problem, matrix, subset)
        cost, _, _ = _compute_costs(problem, subset)
        best = -1
        best_ratio = 0.0
        worst = -1
        worst_gain = 0.0
        for j in range(len(gains)):
            if subset >> j & 1:
                if gains[j] < worst_gain and not problem.fixed >> j & 1:
                    worst = j
                    worst_gain = gains[j]
            elif gains[j] > 0 and not dropped >> j & 1:
                new_cost, excess, _ = _compute_costs(problem, subset | 1 << j)
                ratio = gains[j] / max(new_cost - cost, _MIN_PIVOT)
                if excess == 0 and ratio > best_ratio:
                    best = j
                    best_ratio = ratio
        if worst >= 0:
            dropped |= 1 << worst
            best = worst
        if best < 0:
            return subset
        subset = _toggle_features(matrix, subset, 1 << best)


@jit_kernel
def _list_trial_features(problem: SearchProblem, matrix: np.ndarray, subset: int) -> list[int]:
    """List the features that would add most, with the others that their sources include."""
    gains = _compute_net_gains(problem, matrix, subset)
    cost, _, _ = _compute_costs(problem, subset)
    for j in range(len(gains)):
        _, excess, _ = _compute_costs(problem, problem.fixed | 1 << j)
        if subset >> j & 1 or excess > 0:
            gains[j] = -np.inf

    priorities = np.full((2, len(gains)), -np.inf)
    positive_gains = np.maximum(gains, 0)
    for j in range(len(gains)):
        if gains[j] == -np.inf:
            continue
        new_cost, _, included = _compute_costs(problem, subset | 1 << j)
        priorities[0, j] = gains[j] + _sum_members(positive_gains, included & ~(1 << j))
        priorities[1, j] = priorities[0, j] / max(new_cost - cost, _MIN_PIVOT)

    features = []
    for k in range(2 * _N_TRIED_FEATURES):
        best = priorities[k % 2].argmax()
        if priorities[0, best] > -np.inf:
            features.append(best)
            priorities[0, best] = priorities[1, best] = -np.inf
    return features


@jit_kernel
def _force_feature(problem: SearchProblem, matrix: np.ndarray, subset: int, feature: int) -> int:
    """Add `feature` and the useful ones that it makes free, then drop others to fit the budgets."""
    protected = problem.fixed | 1 << feature
    subset = _toggle_features(matrix, subset, 1 << feature)
    _, _, free = _compute_costs(problem, subset)
    for j in range(len(problem.min_gains)):
        if (free & ~subset) >> j & 1 and _compute_net_gains(problem, matrix, subset)[j] > 0:
            subset = _toggle_features(matrix, subset, 1 << j)

    while True:
        _, excess, _ = _compute_costs(problem, subset)
        if excess == 0:
            return subset
        gains = _compute_net_gains(problem, matrix, subset)
        best_members = subset & ~protected
        best_ratio = np.inf
        # Each candidate is a feature, alone or with the other members of one of its sources.
        for j in range(len(gains)):
            if not (subset & ~protected) >> j & 1:
                continue
            for members in (1 << j, _find_cheapest_release(problem, gains, subset, protected, j)):
                saving = excess - _compute_costs(problem, subset & ~members)[1]
                ratio = _sum_members(gains, members) / saving
                if saving > 0 and ratio < best_ratio:
                    best_members = members
                    best_ratio = ratio
        subset = _toggle_features(matrix, subset, best_members)


@jit_kernel
def _find_cheapest_release(
    problem: SearchProblem, gains: np.ndarray, subset: int, protected: int, feature: int
) -> int:
    """Return the members of the shared source of `feature` that has the least gain per price."""
    best_members = 1 << feature
    best_ratio = np.inf
    for source, mask in enumerate(problem.source_masks):
        members = mask & subset
        if members >> feature & 1 and members != 1 << feature and not mask & protected:
            ratio = _sum_members(gains, members) / problem.source_prices[source, 1]
            if ratio < best_ratio:
                best_members = members
                best_ratio = ratio
    return best_members
