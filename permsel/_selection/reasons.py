"""Determine which selection rule keeps or drops each feature."""

from enum import StrEnum, auto

import numpy as np

from permsel._selection.constraints import SelectionMasks
from permsel._selection.params import SelectionParams


class Reason(StrEnum):
    """The selection rule that decides whether a feature is selected.

    Saved selectors store the values, so changing one requires a new saved format. The text for
    users is in `permsel._reporting.explanations`.
    """

    # Selected features.
    FORCED = auto()  # listed in `keep`
    SIGNIFICANT = auto()
    ABOVE_THRESHOLD = auto()  # replaces SIGNIFICANT if `alpha` is None
    PREFERRED = auto()  # listed in `prefer`
    RESCUED = auto()
    PROXY = auto()  # chosen by the subset search under a binding budget
    MIN_FEATURES = auto()

    # Dropped features.
    OVER_BUDGET = auto()  # excluded by `max_features` or `max_cost`
    NOT_WORTH_COST = auto()  # affordable, but not shown to add to the selected features
    NEAR_DUPLICATE = auto()  # would be selected if no better feature were nearly identical
    BELOW_THRESHOLD = auto()
    REDUNDANT_WITH_PREFERRED = auto()  # would be selected without `prefer`
    NOT_SIGNIFICANT = auto()
    NO_SIGNAL = auto()  # replaces NOT_SIGNIFICANT if the model does not beat the dummy baseline


def assign_reasons(
    masks: SelectionMasks,
    support: np.ndarray,
    is_filler: np.ndarray,
    masks_without_prefer: SelectionMasks,
    binding_constraints: tuple[str, ...],
    params: SelectionParams,
    has_signal: bool,
) -> list[Reason]:
    """Return the first reason that applies to each feature.

    `masks` and `masks_without_prefer` describe the selection before the size and cost constraints,
    and `support` is the mask of the features that are selected after them. Those in `is_filler`
    are selected only to reach `min_features`.
    """
    passing_reason = Reason.ABOVE_THRESHOLD if params.alpha is None else Reason.SIGNIFICANT
    default_reason = Reason.NOT_SIGNIFICANT if has_signal else Reason.NO_SIGNAL
    has_binding_budget = bool(binding_constraints)
    conditions = {
        Reason.FORCED: masks.is_forced,
        passing_reason: support & masks_without_prefer.is_significant,
        Reason.PREFERRED: support & masks.is_preferred,
        Reason.RESCUED: support & masks.is_selected,
        Reason.PROXY: support & ~is_filler,
        Reason.MIN_FEATURES: support,
        Reason.OVER_BUDGET: masks.is_selected & has_binding_budget,
        Reason.NOT_WORTH_COST: masks.is_selected,
        Reason.NEAR_DUPLICATE: masks.is_near_duplicate & (masks.is_significant | masks.is_rescued),
        Reason.BELOW_THRESHOLD: ~masks.is_above_threshold,
        Reason.REDUNDANT_WITH_PREFERRED: masks_without_prefer.is_selected,
        default_reason: np.ones_like(support),
    }
    reasons = list(conditions)
    first_matches = np.argmax(list(conditions.values()), axis=0)
    return [reasons[index] for index in first_matches.tolist()]
