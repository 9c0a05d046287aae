"""Reproduce the stages of the all-rows selection in an outer-fold run."""

import numpy as np

from permsel._selection.constraints import SelectionConstraints, SelectionMasks
from permsel._selection.near_duplicates import find_representatives, mark_near_duplicates
from permsel._selection.numerics import move_to_front
from permsel._selection.refit_results import RefitResults
from permsel._selection.subset_search import select_forward
from permsel._selection.surrogate import AdditiveSurrogate


def make_fold_masks(
    masks: SelectionMasks,
    results: RefitResults,
    constraints: SelectionConstraints,
    fold_index: int,
    order: np.ndarray,
    surrogate: AdditiveSurrogate | None,
) -> SelectionMasks:
    """Return the masks of an outer-fold run that correspond to the all-rows `masks`.

    Each stage takes the same number of features as in `masks`, but takes them from the fold's
    rankings. Forced and preferred features are the same in every fold. `order` is the fold's
    ranking, best first.
    """
    all_features = np.ones_like(masks.is_forced)
    is_fixed = masks.is_forced | masks.is_preferred
    is_above_threshold = _select_top(
        results.order_by_importance[fold_index], all_features, masks.is_above_threshold.sum()
    )

    order_by_pvalue = results.order_by_pvalue[fold_index]
    if masks.is_preferred.any() and surrogate is not None:
        is_significant = _select_top(
            _sort_by_gain(surrogate, is_fixed, order_by_pvalue),
            is_above_threshold & ~is_fixed,
            (masks.is_significant & ~is_fixed).sum(),
        )
    else:
        is_significant = _select_top(
            order_by_pvalue, is_above_threshold, masks.is_significant.sum()
        )

    is_fixed_or_significant = is_fixed | is_significant
    n_after_rescue = (is_fixed | masks.is_significant | masks.is_rescued).sum()
    is_rescued = _select_top(
        results.order_by_tolerance[fold_index],
        is_above_threshold & ~is_fixed_or_significant,
        n_after_rescue - is_fixed_or_significant.sum(),
    )

    fold_masks = masks._replace(
        is_above_threshold=is_above_threshold,
        is_significant=is_significant,
        is_confirmed=_select_top(order_by_pvalue, is_above_threshold, masks.is_confirmed.sum()),
        is_rescued=is_rescued,
        is_restored=np.zeros_like(is_fixed),
        is_near_duplicate=np.zeros_like(is_fixed),
    )
    clusters = results.near_duplicate_clusters
    if clusters is not None and masks.is_near_duplicate.any():
        representatives = find_representatives(clusters, fold_masks, constraints, order)
        fold_masks = mark_near_duplicates(fold_masks, representatives)
    # Truncate or extend the selection to the size that it has in the all-rows run.
    is_selected = _select_top(
        fold_masks.sort_by_priority(order), all_features, masks.is_selected.sum()
    )
    return fold_masks._replace(
        is_significant=is_significant & is_selected,
        is_rescued=is_rescued & is_selected,
        is_restored=is_selected,
    )


def _select_top(order: np.ndarray, is_candidate: np.ndarray, count: int) -> np.ndarray:
    """Return the mask of the first `count` candidates in `order`."""
    candidates = order[is_candidate[order]]
    mask = np.zeros_like(is_candidate)
    mask[candidates[: max(count, 0)]] = True
    return mask


def _sort_by_gain(
    surrogate: AdditiveSurrogate, support: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Move the features that add to the surrogate R² of `support` to the front of `order`."""
    entering = select_forward(surrogate, support, np.zeros(len(support))).features
    return move_to_front(order, entering)
