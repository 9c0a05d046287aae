"""Build the per-column table that `report()` returns."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from permsel._importance.inference import DEFAULT_ALPHA
from permsel._reporting.explanations import format_reasons, format_suspicion
from permsel._reporting.result import Result

_MIN_ALPHA = 1e-15  # keeps the t quantile finite
_MAX_ALPHA = 0.5  # a larger one would swap the bounds


def build_report(result: Result) -> pd.DataFrame:
    """Return one row per column of X, in the order of `get_report_order`."""
    return build_unsorted_report(result).iloc[get_report_order(result)]


def build_unsorted_report(result: Result) -> pd.DataFrame:
    """Return one row per column of X, in the order of X."""
    columns = result.columns
    decision = result.decision
    labels = columns.labels
    frequency = decision.selection_frequency_
    low, high = compute_confidence_intervals(result)
    index = pd.Index(labels, dtype=object, tupleize_cols=False, name="feature")
    correlates = np.where(columns.closest_correlate >= 0, labels[columns.closest_correlate], None)
    # pandas hides the middle columns in a narrow terminal, so the main ones are first and last.
    return pd.DataFrame(
        {
            "kept": decision.support_,
            "importance": result.importances.feature_importances_,
            "low": low,
            "high": high,
            "direction": [result.effects.directions.get(j, "") for j in range(len(labels))],
            "selection_frequency": np.nan if frequency is None else frequency,
            "rows_changed": columns.rows_changed,
            "closest_correlate": pd.Series(correlates, index, dtype=object),
            "correlation": columns.association,
            **({"group": columns.group_of_column} if columns.feature_groups_ else {}),
            "pvalue": result.importances.pvalues_,
            "adjusted_pvalue": decision.adjusted_pvalues_,
            "suspicion": [format_suspicion(columns.suspicions.get(j)) for j in range(len(labels))],
            "reason": format_reasons(result),
        },
        index=index,
    )


def get_report_order(result: Result) -> np.ndarray:
    """Return the column indices sorted by `ranking_`, then by decreasing importance."""
    return np.lexsort((-result.importances.feature_importances_, result.decision.ranking_))


def get_confidence_level(result: Result) -> float:
    """Return the level of the importance intervals, whose bounds are one-sided at `alpha`."""
    return 1 - 2 * _get_alpha(result)


def compute_confidence_intervals(result: Result) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bounds of the importances, each of shape (n_columns,)."""
    importances = result.importances
    t_quantile = -stdtrit(importances.degrees_of_freedom, max(_get_alpha(result), _MIN_ALPHA))
    margins = t_quantile * importances.standard_errors_
    return importances.feature_importances_ - margins, importances.feature_importances_ + margins


def _get_alpha(result: Result) -> float:
    return min(result.selection_params.alpha or DEFAULT_ALPHA, _MAX_ALPHA)
