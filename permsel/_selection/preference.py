"""Apply `prefer`, which makes a selection stable from one fit to the next.

All features are compared with one importance cutoff. A feature in `prefer` is dropped only if it
is significantly below the cutoff, and any other feature is selected only if it is significantly
above it. Sampling noise alone therefore rarely changes the selection.
"""

import numpy as np

from permsel._importance.inference import MeanEstimate
from permsel._selection.constraints import SelectionMasks
from permsel._selection.subset_search import select_forward
from permsel._selection.surrogate import AdditiveSurrogate

_CUTOFF_PER_TOLERANCE = 0.5  # the cutoff is a fraction of the total importance
_N_STANDARD_ERRORS = 2  # half-width of the confidence interval of an importance
# A weak feature counts as collinear with the selected ones unless it adds at least this fraction
# of its importance to the surrogate R².
_MIN_UNIQUE_FRACTION = 0.25


def apply_preference(
    masks: SelectionMasks,
    is_in_prefer: np.ndarray,
    importance: MeanEstimate,
    *,
    tolerance: float,
    tolerance_scale_ratio: float,
    surrogate: AdditiveSurrogate | None,
) -> SelectionMasks:
    """Return `masks` with the preferred features selected, and with no rescued features.

    `SubsetEvaluator` defines `tolerance_scale_ratio`.
    """
    total_importance = importance.value.clip(0).sum() or 1
    margin = _N_STANDARD_ERRORS * importance.standard_error
    lower_bound = (importance.value - margin) / total_importance
    upper_bound = (importance.value + margin) / total_importance
    cutoff = _CUTOFF_PER_TOLERANCE * tolerance
    scaled_cutoff = cutoff * tolerance_scale_ratio

    is_eligible = is_in_prefer & masks.is_above_threshold
    is_preferred = is_eligible & (masks.is_selected | (upper_bound > scaled_cutoff))
    is_entering = masks.is_significant & ~is_in_prefer & (lower_bound > scaled_cutoff)
    if surrogate is not None:
        # Among correlated features, credit the surrogate R² to those in `prefer` first.
        is_preferred |= _run_forward_selection(
            surrogate,
            support=masks.is_forced | is_preferred,
            is_candidate=is_eligible,
            min_gains=np.full(len(is_eligible), cutoff),
        )
        is_informative = _run_forward_selection(
            surrogate,
            support=masks.is_forced | is_preferred,
            is_candidate=is_entering,
            min_gains=np.minimum(cutoff, _MIN_UNIQUE_FRACTION * lower_bound),
        )
        is_in_surrogate = np.isin(np.arange(len(is_entering)), surrogate.features)
        is_entering &= is_informative | ~is_in_surrogate
    return masks._replace(
        is_significant=is_entering | (masks.is_significant & is_preferred),
        is_rescued=np.zeros_like(is_preferred),
        is_preferred=is_preferred,
    )


def _run_forward_selection(
    surrogate: AdditiveSurrogate,
    support: np.ndarray,
    is_candidate: np.ndarray,
    min_gains: np.ndarray,
) -> np.ndarray:
    """Greedily extend `support` by candidates whose gain in surrogate R² exceeds `min_gains`.

    Return the mask of the added features. All arrays have shape (n_features,).
    """
    is_added = np.zeros_like(support)
    is_added[
        select_forward(surrogate, support, np.where(is_candidate, min_gains, np.inf)).features
    ] = True
    return is_added
