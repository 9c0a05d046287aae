"""Adjust the size of a selection until its cross-validated degradation is within `tolerance`."""

import numpy as np

from permsel._selection.constraints import (
    SelectionConstraints,
    SelectionMasks,
    rank_selected_by_gain,
)
from permsel._selection.evaluation import SubsetScore
from permsel._selection.refit_results import ALL_ROWS_RUN
from permsel._selection.rescue import DEFAULT_TOLERANCE
from permsel._selection.runs import SelectionRuns

# A selection that fails the check grows by this fraction. Larger steps need fewer refits, but make
# the size less stable.
_RESTORED_FRACTION = 0.25
# The fraction of the gain that a selection may lose, however wide its confidence interval is.
_MAX_LOST_GAIN = 0.5
# A degradation beyond `tolerance` counts from this fraction of the confidence interval's
# half-width, or 1.5 standard errors, because the score is slightly optimistic.
_WORSE_MARGIN_RATIO = 0.75


def enforce_tolerance(
    runs: SelectionRuns,
    masks: SelectionMasks,
    constraints: SelectionConstraints,
    tolerance: float,
) -> SelectionMasks:
    """Restore dropped features until the refitted selection is within `tolerance`.

    The first iteration restores the near duplicates, and each other one the best of the dropped
    features. The size and cost limits are ignored.
    """
    order = runs.order
    no_limits = constraints.remove_limits()
    while True:
        is_restorable = masks.is_above_threshold & ~masks.is_selected
        if not is_restorable.any():
            return masks
        if not _exceeds_tolerance(runs, masks, no_limits, tolerance):
            return masks
        if masks.is_near_duplicate.any():
            masks = masks._replace(is_near_duplicate=np.zeros_like(is_restorable))
            continue
        n_restored = max(1, int(_RESTORED_FRACTION * masks.is_selected.sum()))
        is_restored = masks.is_restored.copy()
        is_restored[order[is_restorable[order]][:n_restored]] = True
        masks = masks._replace(is_restored=is_restored)


def _exceeds_tolerance(
    runs: SelectionRuns,
    masks: SelectionMasks,
    constraints: SelectionConstraints,
    tolerance: float,
) -> bool:
    """Return whether the selection is known to be worse than `tolerance` allows."""
    if not masks.is_selected.any():  # an empty selection loses the entire gain
        return tolerance < 1
    fold_subsets = runs.select_per_fold(masks, constraints)
    score = runs.score_selection(masks.is_selected, fold_subsets, is_required=True)
    if score is None:
        return False
    # A larger `tolerance` trades score for fewer features, and `prefer` for a stable selection.
    allows_significant_loss = tolerance > DEFAULT_TOLERANCE or constraints.is_in_prefer.any()
    is_worse = score.high < 0 or (_is_clearly_worse(score) and score.degradation > tolerance)
    return (
        score.degradation_low > tolerance
        or 1 - score.gain_retained > max(_MAX_LOST_GAIN, tolerance)
        or (is_worse and not allows_significant_loss)
    )


def resolve_fewest_columns(
    runs: SelectionRuns,
    masks: SelectionMasks,
    constraints: SelectionConstraints,
    tolerance: float,
    tolerance_scale_ratio: float,
) -> SelectionConstraints:
    """Return `constraints` with the size limit that `max_features="fewest"` resolves to.

    Each run's surrogate gives the first size at which a forward selection is within `tolerance`.
    Their mean is far more stable than the best of many noisy refits, which only check it.
    """
    max_size = constraints.count_columns(runs.select_on_all_rows(masks, constraints))
    size = max(constraints.min_columns, constraints.count_columns(masks.is_forced), 1)
    if runs.scorer.get_surrogate(ALL_ROWS_RUN) is not None:
        needed_sizes = []
        for surrogate in runs.scorer.surrogates or ():
            entering, gains = rank_selected_by_gain(surrogate, masks)
            is_needed = np.cumsum(gains[::-1])[::-1] > tolerance * tolerance_scale_ratio
            support = masks.is_forced.copy()
            support[entering[is_needed]] = True
            needed_sizes.append(constraints.count_columns(support))
        size = max(size, round(np.mean(needed_sizes)))

    # Where the surrogate sees nothing more to add, the ranking supplies the further columns.
    size_constraints = constraints.replace_max_columns(size)
    while size < max_size:
        support = runs.select_on_all_rows(masks, size_constraints)
        if constraints.count_columns(support) >= max(size_constraints.min_columns, 1):
            fold_subsets = runs.select_per_fold(masks, size_constraints)
            score = runs.score_selection(support, fold_subsets, is_required=True)
            if score is None or not (
                _is_clearly_worse(score) and score.gain_retained < 1 - tolerance
            ):
                return size_constraints
        size += max(1, int(_RESTORED_FRACTION * size))
        size_constraints = constraints.replace_max_columns(size)._replace(min_columns=size)
    return constraints


def _is_clearly_worse(score: SubsetScore) -> bool:
    """Return whether the score is lower than with all features, and hardly by chance."""
    return score.difference + _WORSE_MARGIN_RATIO * (score.high - score.difference) < 0
