"""Translate reasons and suspicions into the text that users see.

All other code works with the enum members.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from permsel._data.features.duplicates import CONSTANT_COLUMN
from permsel._reporting.diagnostics.checks import Suspicion
from permsel._reporting.drop_causes import CauseKind, find_drop_causes
from permsel._reporting.fit_statistics import ColumnDiagnostics
from permsel._reporting.formatting import format_count
from permsel._reporting.names import format_names
from permsel._reporting.result import Result
from permsel._selection.decision import Decision
from permsel._selection.reasons import Reason

# Users filter `report()["reason"]` by these values, or by the part before the colon.
_REASON_TEMPLATES = {
    Reason.FORCED: "listed in keep",
    Reason.SIGNIFICANT: "significant",
    Reason.ABOVE_THRESHOLD: "not below the threshold",
    Reason.PREFERRED: "preferred: there is no clear evidence against it",
    Reason.RESCUED: "rescued: the model may be worse without it",
    Reason.PROXY: "proxy: not significant, but it adds the most within {budget}",
    Reason.MIN_FEATURES: "needed to reach min_features",
    Reason.OVER_BUDGET: "cut by {budget}",
    Reason.NOT_WORTH_COST: "it has a cost, and is not shown to add to the selected features",
    Reason.NEAR_DUPLICATE: "nearly a copy of a better feature",
    Reason.BELOW_THRESHOLD: "below the threshold",
    Reason.REDUNDANT_WITH_PREFERRED: "it adds too little to the preferred features",
    Reason.NOT_SIGNIFICANT: "not significant",
    Reason.NO_SIGNAL: "no signal in the data",
}
_CAUSE_TEMPLATES = {
    CauseKind.COVERED: ": covered by {name}",
    CauseKind.UNRELATED: ": unrelated to the target",
    CauseKind.UNCERTAIN: ": too few rows to tell",
}

# The singular and the plural that follow a number of selected features.
_REASON_COUNT_LABELS = {
    Reason.FORCED: ("listed in keep", "listed in keep"),
    Reason.SIGNIFICANT: ("significant", "significant"),
    Reason.ABOVE_THRESHOLD: ("not below the threshold", "not below the threshold"),
    Reason.PREFERRED: ("preferred", "preferred"),
    Reason.RESCUED: ("rescued", "rescued"),
    Reason.PROXY: ("proxy", "proxies"),
    Reason.MIN_FEATURES: ("needed to reach min_features", "needed to reach min_features"),
}
# The summary prints these after a list of features, so they fit any number of features.
_SUSPICION_TEXTS = {
    Suspicion.LEAKAGE: "possible leakage: near-perfect univariate prediction of y",
    Suspicion.ROW_ID: "row number or ID that predicts y: the rows are probably sorted",
    Suspicion.IMPORTANCE_DECLINE: "drift: importance declines in the later folds",
    Suspicion.EFFECT_REVERSAL: "drift: the effect reverses in the later folds",
    Suspicion.IMPORTANCE_RISE: "drift: importance rises in the later folds",
}


def format_reasons(result: Result) -> list[str]:
    """Return the `reason` of each column of X.

    For a dropped column, being constant, unusable or a duplicate is more informative than the rule
    that dropped it, and is reported instead.
    """
    decision = result.decision
    columns = result.columns
    budget = " or ".join(decision.binding_constraints) or "costs"
    text_by_reason = {
        reason: template.format(budget=budget) for reason, template in _REASON_TEMPLATES.items()
    }
    texts = [text_by_reason[reason] for reason in decision.reasons]
    causes = find_drop_causes(result)
    is_covered = any(cause.kind is CauseKind.COVERED for cause in causes.values())
    names = format_names(columns.labels, shorten=False) if is_covered else [""]
    for j, cause in causes.items():
        texts[j] += _CAUSE_TEMPLATES[cause.kind].format(name=names[cause.covering_column])
    for j, description in describe_dropped_columns(columns, decision).items():
        texts[j] = description
    return texts


def format_reason_counts(reasons: Iterable[Reason]) -> str:
    """Count the `reasons` of selected features, as in "4 significant, 2 proxies"."""
    return ", ".join(
        format_count(count, *_REASON_COUNT_LABELS[reason])
        for reason, count in Counter(reasons).items()
    )


def format_suspicion(suspicion: Suspicion | None) -> str:
    return "" if suspicion is None else _SUSPICION_TEXTS[suspicion]


def describe_dropped_columns(columns: ColumnDiagnostics, decision: Decision) -> dict[int, str]:
    """Describe the dropped columns that are unusable, constant, or duplicate a selected one.

    If several descriptions apply to a column, the one that is assigned last is the most specific.
    """
    support = decision.support_
    first_selected = {columns.duplicate_of[j]: j for j in np.flatnonzero(support)[::-1]}
    is_duplicate = ~support & np.isin(columns.duplicate_of, list(first_selected))
    is_near_duplicate = ~support & columns.is_near_duplicate & support[columns.closest_correlate]
    is_constant = ~support & (columns.duplicate_of == CONSTANT_COLUMN)

    replacements = {
        j: columns.closest_correlate[j] for j in np.flatnonzero(is_near_duplicate).tolist()
    }
    replacements |= decision.replacements

    descriptions = {}
    if replacements or is_duplicate.any():  # formatting all names is slow for a wide X
        names = format_names(columns.labels, shorten=False)
        for j, replacement in replacements.items():
            descriptions[j] = f"nearly a copy of {names[replacement]}"
        for j in np.flatnonzero(is_duplicate).tolist():
            descriptions[j] = f"a copy of {names[first_selected[columns.duplicate_of[j]]]}"
    descriptions |= dict.fromkeys(np.flatnonzero(is_constant).tolist(), "constant")
    descriptions |= {j: text for j, text in columns.unusable.items() if not support[j]}
    return descriptions
