"""Tell apart the causes of an insignificant importance."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from permsel._reporting.result import Result
from permsel._selection.reasons import Reason

_MIN_COVERED_FRACTION = 0.5  # of a column's association with y, which the selection must imply
# A column counts as unrelated if the upper confidence bounds are below these: of its association
# with y, and of its importance as a fraction of the total.
_MAX_UNRELATED_ASSOCIATION = 0.2
_MAX_UNRELATED_IMPORTANCE = 0.05
_N_STANDARD_ERRORS = 1.645


class CauseKind(Enum):
    COVERED = auto()
    UNRELATED = auto()
    UNCERTAIN = auto()


class DropCause(NamedTuple):
    """Why a column has no significant importance."""

    kind: CauseKind
    covering_column: int = -1


def find_drop_causes(result: Result) -> dict[int, DropCause]:
    """Return the cause for each column that was dropped as not significant."""
    columns = result.columns
    if columns.is_related is None or columns.association_bound is None:
        return {}
    importances = result.importances
    total_importance = importances.get_feature_estimates().value.clip(0).sum()
    upper_bounds = (
        importances.feature_importances_ + _N_STANDARD_ERRORS * importances.standard_errors_
    )
    is_unrelated = (
        ~columns.is_related
        & (columns.association_bound < _MAX_UNRELATED_ASSOCIATION)
        & (upper_bounds < _MAX_UNRELATED_IMPORTANCE * total_importance)
    )
    causes = {}
    for j, reason in enumerate(result.decision.reasons):
        if reason is Reason.NOT_SIGNIFICANT:
            covering_column = find_covering_column(result, j)
            if covering_column is not None:
                causes[j] = DropCause(CauseKind.COVERED, covering_column)
            else:
                causes[j] = DropCause(
                    CauseKind.UNRELATED if is_unrelated[j] else CauseKind.UNCERTAIN
                )
    return causes


def find_covering_column(result: Result, column: int) -> int | None:
    """Return the selected column that best accounts for `column`, if the selection does so."""
    support = result.decision.support_
    covers = [cover for cover in result.columns.covers.get(column, ()) if support[cover[0]]]
    if covers and np.linalg.norm([fraction for _, fraction in covers]) >= _MIN_COVERED_FRACTION:
        return covers[0][0]
    return None
