"""Relate each column to y on its own, and find the important features that account for that."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from permsel._data.features.association import ColumnProfile
from permsel._data.tables.base import EncodedTable, Table
from permsel._data.tables.encoding import EncodedColumns
from permsel._data.targets.target import SURVIVAL, Target
from permsel._importance.inference import DEFAULT_ALPHA, find_default_discoveries

MAX_COVER_CANDIDATES = 60
_MAX_OUTPUTS = 20
_MAX_COVERS = 5  # that are stored for a column
_MIN_COVERING_ASSOCIATION = 0.7  # a feature covers such a column even if y shows nothing

# For each column: other columns, each with the fraction of its association with y that they imply.
type Covers = dict[int, list[tuple[int, float]]]


def make_target_table(target: Target) -> Table:
    """Return the outputs as columns. Survival gives the event indicator and the time."""
    values = np.where(target.observed_mask, target.y_encoded, np.nan)[:_MAX_OUTPUTS]
    if target.task == SURVIVAL:
        values = np.vstack([values > 0, np.abs(values)])
    class_counts = map(len, target.classes[:_MAX_OUTPUTS])
    categories = {j: pd.RangeIndex(count) for j, count in enumerate(class_counts)}
    return EncodedTable(EncodedColumns(values.T, categories, list(categories)))


def bound_target_associations(
    profile: ColumnProfile, n_clusters: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of the columns associated with y, and upper bounds of the associations."""
    associations = profile.target_associations
    n_rows = np.minimum(profile.n_present_rows, n_clusters).clip(1)
    column_df = profile.degrees_of_freedom.clip(1)[:, None]
    total_df = column_df * profile.target_degrees_of_freedom
    min_df = np.minimum(column_df, profile.target_degrees_of_freedom)
    chi_squares = total_df + n_rows[:, None] * min_df * associations**2
    pvalues = chdtrc(total_df, chi_squares).min(axis=1) * 2 * associations.shape[1]
    margins = -ndtri(DEFAULT_ALPHA) * total_df.max(axis=1) ** 0.25 / np.sqrt(n_rows)
    return find_default_discoveries(pvalues.clip(0, 1)), associations.max(axis=1) + margins


def find_covers(profile: ColumnProfile, candidates: np.ndarray, is_related: np.ndarray) -> Covers:
    """Return the `candidates` that best account for each column's association with y."""
    target_associations = profile.target_associations.max(axis=1)
    associations = profile.reference_associations.copy()
    associations[candidates, np.arange(len(candidates))] = 0
    fractions = (
        associations * target_associations[candidates] / target_associations.clip(1e-9)[:, None]
    )
    fractions = np.where(is_related[:, None], fractions.clip(0, associations * 2), 0)
    fractions = np.where(associations >= _MIN_COVERING_ASSOCIATION, 1 + associations, fractions)
    return {
        j: [
            (int(candidates[k]), float(fractions[j, k]))
            for k in np.argsort(-fractions[j], kind="stable")[:_MAX_COVERS]
        ]
        for j in np.flatnonzero(fractions.any(axis=1)).tolist()
    }
