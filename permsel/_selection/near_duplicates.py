"""Find the features that nearly duplicate a better one, so that only one of them is selected."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from permsel._data.features.association import find_near_duplicate_pairs
from permsel._data.features.grouping import FeatureGrouping
from permsel._data.tables.base import Table
from permsel._selection.constraints import SelectionConstraints, SelectionMasks

_MAX_CANDIDATES = 1000  # the comparison of all pairs takes quadratic time


def cluster_near_duplicates(
    table: Table, features: FeatureGrouping, candidates: np.ndarray
) -> np.ndarray:
    """Return a cluster ID for each feature. Those of several `candidates` are near duplicates.

    All pairs in a cluster are near duplicates, and no member has a near duplicate outside of it.
    That excludes a chain such as the wavelengths of a spectrum, whose small differences hold the
    signal. `candidates` is sorted best first, and a feature group has no duplicates.
    """
    candidates = candidates[features.sizes[candidates] == 1][:_MAX_CANDIDATES]
    clusters = np.arange(features.n_features)
    if len(candidates) < 2:
        return clusters
    is_pair = find_near_duplicate_pairs(table, features.get_first_columns(candidates))
    np.fill_diagonal(is_pair, True)
    _, components = connected_components(is_pair, directed=False)
    _, first_members, sizes = np.unique(components, return_index=True, return_counts=True)
    is_clique = np.bincount(components, is_pair.sum(axis=1)) == sizes**2
    clusters[candidates] = np.where(
        is_clique[components], candidates[first_members[components]], candidates
    )
    return clusters


def find_representatives(
    clusters: np.ndarray,
    masks: SelectionMasks,
    constraints: SelectionConstraints,
    order: np.ndarray,
) -> np.ndarray:
    """Return for each feature the member of its cluster that replaces it, or else itself.

    That is a selected one if possible, then the cheapest, then the first in `order`. Forced and
    preferred features are never replaced.
    """
    is_fixed = masks.is_forced | masks.is_preferred
    costs = np.zeros(len(clusters))
    if constraints.cost_budget is not None:
        costs = constraints.cost_budget.compute_marginal_costs(is_fixed)
    order = masks.sort_by_priority(order)
    order = order[np.lexsort((costs[order], ~masks.is_selected[order]))]
    cluster_ids, first_positions = np.unique(clusters[order], return_index=True)
    representatives = order[first_positions][cluster_ids.searchsorted(clusters)]
    return np.where(is_fixed, np.arange(len(clusters)), representatives)


def mark_near_duplicates(masks: SelectionMasks, representatives: np.ndarray) -> SelectionMasks:
    """Return `masks` without the features that another one represents."""
    return masks._replace(is_near_duplicate=representatives != np.arange(len(representatives)))
