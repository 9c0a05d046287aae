"""Flag columns whose importance is suspicious: target leakage, row IDs and drift."""

import re
from collections.abc import Hashable, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np

from permsel._cross_validation.context import FitContext
from permsel._data.features.grouping import FeatureGrouping
from permsel._data.splits.folds import FoldDependence
from permsel._data.tables.base import Table
from permsel._importance.aggregation import Importances
from permsel._importance.inference import (
    DEFAULT_ALPHA,
    MeanEstimate,
    estimate_loss_increase,
    find_default_discoveries,
)
from permsel._importance.statistics import FoldImportances, sum_statistics
from permsel._reporting.diagnostics.leakage import N_PREVIEW_ROWS, find_leaking_columns

CHECK_NAMES = ("leakage", "row_id", "drift")  # part of the saved format

_MAX_LEAKAGE_CANDIDATES = 10  # the most important features, each with all of its columns

_ID_NAME_PATTERN = re.compile(r"(?i:(^|[^a-z])id)$|[a-z]I[Dd]$")  # "order_id", "userId"; not "GRID"
_MAX_TIE_FRACTION = 0.05
_MIN_MONOTONIC_FRACTION = 0.9  # of the steps from one row to the next
# Random integers with this many pairs at distance 1 are expected to have half as many ties. They
# have none with a probability of about 1 in 20,000.
_MIN_CONSECUTIVE_PAIRS = 20

_MIN_DRIFT_IMPORTANCE_FRACTION = 0.1  # of the total importance in the same folds
_MAX_DRIFT_IMPORTANCE_RATIO = 0.25  # of the lower importance to the higher one
_DRIFT_ALPHA = 0.001


class Suspicion(StrEnum):
    """A sign that a column's importance may not generalize.

    Saved selectors store the values, so changing one requires a new saved format. The text for
    users is in `permsel._reporting.explanations`.
    """

    LEAKAGE = auto()
    ROW_ID = auto()
    IMPORTANCE_DECLINE = auto()
    EFFECT_REVERSAL = auto()
    IMPORTANCE_RISE = auto()


class Diagnostics(NamedTuple):
    """The outcome of the checks for suspicious columns."""

    suspicions: dict[int, Suspicion]  # at most one per column index
    checked_counts: dict[str, int]  # the number of columns examined, for each of `CHECK_NAMES`


def run_diagnostics(
    context: FitContext,
    importances: Importances,
    fold_importances: Sequence[FoldImportances],
    fold_dependence: FoldDependence,
) -> Diagnostics:
    """Check the significant columns for leakage and row IDs, and all columns for drift.

    Drift is checked only if the folds are ordered in time, and row IDs only if they are not.
    """
    features = context.config.features
    is_ordered = context.folds[0].is_ordered
    significant_columns = rank_significant_columns(importances, features)
    candidates = _select_leakage_candidates(significant_columns, features)
    leaking_columns = find_leaking_columns(context.data, candidates, is_ordered)
    leaks = dict.fromkeys(leaking_columns, Suspicion.LEAKAGE)

    checked_counts = dict.fromkeys(CHECK_NAMES, 0) | {"leakage": len(candidates)}
    if not is_ordered:
        id_columns = _find_id_columns(context.data.table, context.column_names, significant_columns)
        checked_counts["row_id"] = len(significant_columns)
        return Diagnostics(leaks | dict.fromkeys(id_columns, Suspicion.ROW_ID), checked_counts)

    time_order = np.argsort([fold.test.mean() for fold in context.folds], kind="stable")
    drift_by_feature = detect_drift(
        [fold_importances[k] for k in time_order], fold_dependence._replace(n_test_appearances=1)
    )
    drift_by_column = {
        j: drift_by_feature[feature]
        for j, feature in enumerate(features.feature_of_column.tolist())
        if feature in drift_by_feature
    }
    if len(context.folds) > 1:
        checked_counts["drift"] = len(features.feature_of_column)
    return Diagnostics(drift_by_column | leaks, checked_counts)


def detect_drift(
    folds: Sequence[FoldImportances], fold_dependence: FoldDependence
) -> dict[int, Suspicion]:
    """Find the features that are much more important in the early folds or in the late ones.

    `folds` must be in time order. Every boundary between them is tried as the change point.
    """
    drift_by_feature: dict[int, Suspicion] = {}
    for boundary in range(1, len(folds)):
        late_folds = folds[boundary:]
        early = estimate_loss_increase(folds[:boundary], fold_dependence)
        late = estimate_loss_increase(late_folds, fold_dependence)
        # Only the last fold or two can have learned a recent effect, and they have too few time
        # blocks for a test. So this direction uses the permutation variance of the rows.
        null_variance = sum_statistics(fold.test_statistics for fold in late_folds).null_variance
        late_by_row = MeanEstimate(late.value, np.sqrt(null_variance) / len(late_folds), np.inf)
        for feature in _find_more_important_features(late_by_row, early):
            # Collinear features trade importance, whereas a new effect adds to the total.
            rises = late.value - early.value
            if rises.sum() > rises[feature] / 2:
                drift_by_feature.setdefault(feature, Suspicion.IMPORTANCE_RISE)
        for feature in _find_more_important_features(early, late):
            # A clearly negative importance means that permuting the feature improves the model.
            min_late_importance = min(fold.test_statistics.total[feature] for fold in late_folds)
            if min_late_importance < -_MAX_DRIFT_IMPORTANCE_RATIO * early.value[feature]:
                drift_by_feature[feature] = Suspicion.EFFECT_REVERSAL
            else:
                drift_by_feature[feature] = Suspicion.IMPORTANCE_DECLINE
    return drift_by_feature


def rank_significant_columns(importances: Importances, features: FeatureGrouping) -> np.ndarray:
    """Return the indices of the significant columns, by decreasing importance."""
    is_significant = find_default_discoveries(importances.pvalues_[features.first_column_indices])
    columns = np.flatnonzero(is_significant[features.feature_of_column])
    return columns[np.argsort(-importances.feature_importances_[columns], kind="stable")]


def _find_more_important_features(importance: MeanEstimate, other: MeanEstimate) -> list[int]:
    """Return the features whose `importance` is large, and far above that in `other`."""
    difference = MeanEstimate(
        value=importance.value - other.value,
        standard_error=np.hypot(importance.standard_error, other.standard_error),
        degrees_of_freedom=importance.degrees_of_freedom + other.degrees_of_freedom,
    )
    total_importance = importance.value.clip(0).sum()
    is_important = importance.value > _MIN_DRIFT_IMPORTANCE_FRACTION * total_importance
    is_significant = (importance.pvalues < DEFAULT_ALPHA) & (difference.pvalues < _DRIFT_ALPHA)
    is_large = other.value < _MAX_DRIFT_IMPORTANCE_RATIO * importance.value
    return np.flatnonzero(is_important & is_significant & is_large).tolist()


def _select_leakage_candidates(ranked_columns: np.ndarray, features: FeatureGrouping) -> np.ndarray:
    ranked_features = features.feature_of_column[ranked_columns]
    top_features = list(dict.fromkeys(ranked_features))[:_MAX_LEAKAGE_CANDIDATES]
    return ranked_columns[np.isin(ranked_features, top_features)]


def _find_id_columns(
    table: Table, column_names: list[Hashable] | None, candidates: np.ndarray
) -> list[int]:
    """Return those of the `candidates` that look like a row number or an ID."""
    preview_rows = np.arange(min(table.n_rows, N_PREVIEW_ROWS))
    preview = table.take(preview_rows).get_encoded_columns(candidates)
    integer_columns = candidates[(preview == preview.round()).all(axis=1)].tolist()
    return [
        j
        for j in integer_columns
        if _is_id_column(table, j, str(column_names[j]) if column_names else "")
    ]


def _is_id_column(table: Table, column_index: int, name: str) -> bool:
    """Check for nearly distinct integers or times that are sorted, tie-free, or named as an ID."""
    if column_index in table.encoding.categorical_columns:
        return False
    (values,) = table.get_encoded_columns(np.array([column_index]))
    if not np.isfinite(values).all():
        return False
    gaps = np.diff(np.sort(values))
    if (gaps % 1).any() or np.mean(gaps == 0) > _MAX_TIE_FRACTION:
        return False

    steps = np.diff(values)
    is_sorted = max(np.mean(steps > 0), np.mean(steps < 0)) > _MIN_MONOTONIC_FRACTION
    is_rank_encoded = column_index in table.encoding.categories  # ranks are always consecutive
    avoids_ties = (
        not is_rank_encoded and gaps.min() > 0 and np.sum(gaps == 1) >= _MIN_CONSECUTIVE_PAIRS
    )
    return bool(is_sorted or avoids_ties or _ID_NAME_PATTERN.search(name))
