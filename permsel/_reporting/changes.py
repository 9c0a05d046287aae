"""Compare two fits column by column, for `changes()`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from permsel._importance.inference import adjust_pvalues

type ExportedResult = Mapping[str, Any]  # from `to_dict()`, possibly after a JSON round trip

_REQUIRED_KEYS = frozenset({"columns", "scores", "evidence"})
_CHANGE_LABELS = ("entered", "left", "kept", "dropped")  # in the order of the table's rows


def build_changes(earlier: object, later: ExportedResult) -> pd.DataFrame:
    """Return one row per column of either fit, sorted by kind of change and then by p-value."""
    earlier = _check_comparable(earlier, later)
    before = _make_column_table(earlier)
    after = _make_column_table(later)
    all_columns = after.index.append(before.index[~before.index.isin(after.index)])
    before = before.reindex(all_columns)
    after = after.reindex(all_columns)

    # "freedom" is None if it is infinite, as it is for a selector that was saved in format 1 or 2.
    degrees_of_freedom = sum(fit["evidence"].get("freedom") or np.inf for fit in (earlier, later))
    pvalues = _test_importance_changes(before, after, degrees_of_freedom)

    # "kept" is NaN for a column that is missing from one fit.
    was_selected = before["kept"].eq(True).to_numpy()
    is_selected = after["kept"].eq(True).to_numpy()
    conditions = [is_selected & ~was_selected, was_selected & ~is_selected, is_selected]
    change_codes = np.select(conditions, range(len(conditions)), default=len(conditions))
    changes = pd.DataFrame(
        {
            "change": np.array(_CHANGE_LABELS)[change_codes],
            "earlier_importance": before["importance"],
            "importance": after["importance"],
            "adjusted_pvalue": pvalues,
        }
    )
    return changes.iloc[np.lexsort((pvalues, change_codes))]


def _check_comparable(earlier: object, later: ExportedResult) -> ExportedResult:
    """Return `earlier` if it is an exported result with the same scoring as `later`."""
    if not (isinstance(earlier, Mapping) and _REQUIRED_KEYS.issubset(earlier)):
        raise TypeError(
            "earlier must be a fitted PermutationSelector or the complete result of its to_dict(), "
            f"got an object of type {type(earlier).__name__}."
        )
    earlier_scoring = earlier["scores"]["scoring"]
    later_scoring = later["scores"]["scoring"]
    if earlier_scoring != later_scoring:
        raise ValueError(
            f"The two fits have importances in different units: earlier has scoring="
            f"{earlier_scoring!r}, and this selector has scoring={later_scoring!r}. Fit both with "
            "the same scoring."
        )
    return earlier


def _make_column_table(fit: ExportedResult) -> pd.DataFrame:
    """Return "kept", "importance" and "error", indexed by column name."""
    names = [column["name"] for column in fit["columns"]]
    names = [tuple(name) if isinstance(name, list) else name for name in names]  # JSON has no tuple
    index = pd.Index(names, dtype=object, tupleize_cols=False, name="feature")
    table = pd.DataFrame(fit["columns"], index)
    table = table.astype({"importance": float, "standard_error": float})
    return table[["kept", "importance"]].assign(error=_estimate_between_fit_errors(table))


def _estimate_between_fit_errors(table: pd.DataFrame) -> pd.Series:
    """Estimate the standard deviation of each importance over fits on independent samples.

    The standard error covers only the sampling of test rows. Another sample also gives another
    model, which adds about the same variance again. Collinear features add more, because they trade
    importance: that shows as variance between the folds which the test rows do not explain.
    """
    fold_importances = np.array(table["fold_importances"].tolist(), dtype=float)
    n_folds = fold_importances.shape[1]
    sampling_variance = table["standard_error"] ** 2
    fold_variance = fold_importances.var(axis=1) * n_folds / max(n_folds - 1, 1)
    excess_variance = (fold_variance - n_folds * sampling_variance).clip(0)
    return np.sqrt(2 * sampling_variance + excess_variance)


def _test_importance_changes(
    before: pd.DataFrame, after: pd.DataFrame, degrees_of_freedom: float
) -> np.ndarray:
    """Return Benjamini-Hochberg adjusted two-sided p-values; NaN for a column of only one fit."""
    differences = (after["importance"] - before["importance"]).to_numpy()
    errors = np.hypot(before["error"], after["error"]).to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        pvalues = 2 * stdtr(degrees_of_freedom, -np.abs(differences) / errors)
    pvalues[differences == 0] = 1
    is_tested = ~np.isnan(pvalues)
    pvalues[is_tested] = adjust_pvalues(pvalues[is_tested], "fdr_bh")
    return pvalues
