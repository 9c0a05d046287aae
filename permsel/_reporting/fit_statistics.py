"""Collect the statistics of a fit that do not depend on the selection parameters.

They hold no rows of X or y.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from permsel._cross_validation.context import FitContext
from permsel._cross_validation.fold_tasks import FullModelResult
from permsel._cross_validation.scoring import FoldScore, average_reference_scores
from permsel._data.features.association import are_near_duplicates, profile_columns
from permsel._data.samples.dataset import Dataset
from permsel._data.tables.base import make_default_names
from permsel._data.targets.target import SURVIVAL
from permsel._effects.relations import (
    MAX_COVER_CANDIDATES,
    Covers,
    bound_target_associations,
    find_covers,
    make_target_table,
)
from permsel._importance.aggregation import Importances
from permsel._reporting.diagnostics.checks import Diagnostics, Suspicion

# `to_dict()` exports the kind of cluster as `evidence.unit`, so these values are public.
ROW_CLUSTERS = "row"
_GROUP_CLUSTERS = "group of rows"
_QUERY_CLUSTERS = "query"
_TIME_BLOCK_CLUSTERS = "block of time"

# The name of an output of y, or None; and its class fractions, its fraction of events or its mean.
type OutputSummary = tuple[str | None, list[float]]


@dataclass(frozen=True)
class Performance:
    """The cross-validated performance of the model with all features."""

    task_: str
    classes_: Any  # as in scikit-learn: an array, a list with one per output, or None
    cv_scores_: np.ndarray
    test_indices_: list[np.ndarray]
    oof_predictions_: list[np.ndarray]
    model_importances_: np.ndarray | None
    constant_score_: float | None  # of the dummy baseline; None if saved in formats 1 to 3
    model_signal: str  # the result of `detect_signal`
    n_rows: int
    cluster_kind: str | None  # the independent unit of the test; None if saved in format 1 or 2
    reference_scores: tuple[float, float]  # R² or ROC AUC of the dummy baseline and of the model
    output_summaries: list[OutputSummary]  # empty if saved in formats 1 to 6

    @classmethod
    def from_fit(
        cls,
        context: FitContext,
        fold_results: list[FullModelResult],
        full_scores: list[FoldScore],
        dummy_scores: list[FoldScore],
        model_signal: str,
    ) -> Performance:
        data = context.data
        classes = data.target.classes
        model_importances = [fold_result.model_importances for fold_result in fold_results]
        has_model_importances = all(values is not None for values in model_importances)
        return cls(
            task_=data.target.task,
            classes_=classes[0] if len(classes) == 1 else classes or None,
            cv_scores_=np.array([score.value for score in full_scores]),
            test_indices_=[data.input_indices[fold.test] for fold in context.folds],
            oof_predictions_=[fold_result.predictions for fold_result in fold_results],
            model_importances_=np.array(model_importances) if has_model_importances else None,
            constant_score_=float(np.mean([score.value for score in dummy_scores])),
            model_signal=model_signal,
            n_rows=data.n_input_rows,
            cluster_kind=_get_cluster_kind(context),
            reference_scores=(
                average_reference_scores(dummy_scores),
                average_reference_scores(full_scores),
            ),
            output_summaries=_summarize_outputs(data),
        )


@dataclass(frozen=True)
class ColumnDiagnostics:
    """The names, groups and data quality of the columns of X.

    Arrays have shape (n_columns,), and integer keys are column indices.
    """

    n_features_in_: int
    names: list[Hashable] | None  # None if X has no column names
    feature_groups_: dict[Hashable, list[Hashable]]
    group_of_column: list[Hashable]  # None for a column outside all groups
    rows_changed: np.ndarray  # the fraction of rows whose value a permutation changes
    closest_correlate: np.ndarray  # the index of the most strongly associated column, or -1
    association: np.ndarray  # with `closest_correlate`
    is_near_duplicate: np.ndarray  # of `closest_correlate`
    # The index of the most strongly associated column with a better rank, and their association.
    collinear_pairs: dict[int, tuple[int, float]]
    duplicate_of: np.ndarray  # the result of `find_duplicate_columns`
    unusable: dict[int, str]  # why the model cannot learn from the column
    suspicions: dict[int, Suspicion]
    checked_counts: dict[str, int] | None  # see `Diagnostics`; None if saved in formats 1 to 6
    # Whether the column alone is associated with y, and an upper confidence bound of that. Both
    # are None if saved in formats 1 to 6.
    is_related: np.ndarray | None
    association_bound: np.ndarray | None
    covers: Covers

    @classmethod
    def from_fit(
        cls,
        context: FitContext,
        importances: Importances,
        ranked_columns: np.ndarray,
        diagnostics: Diagnostics,
        n_threads: int,
    ) -> ColumnDiagnostics:
        """Profile the columns. `ranked_columns` has all column indices, the best ranked first."""
        table = context.data.table
        column_keys = context.column_names or range(table.n_columns)
        groups = {name: indices.tolist() for name, indices in context.feature_groups.items()}
        group_by_column = {j: name for name, indices in groups.items() for j in indices}
        candidates = np.argsort(-importances.feature_importances_, kind="stable")[
            :MAX_COVER_CANDIDATES
        ]
        target_table = make_target_table(context.data.target)
        profile = profile_columns(table, ranked_columns, candidates, target_table, n_threads)
        is_related, association_bound = bound_target_associations(
            profile, importances.degrees_of_freedom + 1
        )
        rows_changed = profile.change_probability
        return cls(
            n_features_in_=table.n_columns,
            names=context.column_names,
            feature_groups_={
                name: [column_keys[j] for j in indices] for name, indices in groups.items()
            },
            group_of_column=[group_by_column.get(j) for j in range(table.n_columns)],
            rows_changed=rows_changed,
            closest_correlate=profile.closest_correlate,
            association=profile.association,
            is_near_duplicate=are_near_duplicates(
                profile.association, rows_changed, rows_changed[profile.closest_correlate]
            ),
            collinear_pairs=profile.collinear_pairs,
            duplicate_of=context.trainer.duplicate_of,
            unusable=context.trainer.unusable_columns,
            suspicions=diagnostics.suspicions,
            checked_counts=diagnostics.checked_counts,
            is_related=is_related,
            association_bound=association_bound,
            covers=find_covers(profile, candidates, is_related),
        )

    @property
    def labels(self) -> np.ndarray:
        """The column names as an object array, or scikit-learn's x0, x1, ... if X has none."""
        return np.fromiter(self.names or make_default_names(self.n_features_in_), dtype=object)


def _summarize_outputs(data: Dataset) -> list[OutputSummary]:
    """Summarize the observed values of each output, under the sample weights."""
    target = data.target
    summaries: list[OutputSummary] = []
    for output, (y, is_observed) in enumerate(
        zip(target.y_encoded, target.observed_mask, strict=True)
    ):
        weights = None if data.sample_weight is None else data.sample_weight[is_observed]
        y = y[is_observed]
        if target.classes:
            totals = np.bincount(y, weights, len(target.classes[output]))
            statistics = (totals / totals.sum()).tolist()
        else:
            statistics = [
                float(np.average(y > 0 if target.task == SURVIVAL else y, weights=weights))
            ]
        has_names = len(target.output_names) == len(target.y_encoded)
        name = target.output_names[output] if has_names else None
        summaries.append((None if name is None else str(name), statistics))
    return summaries


def _get_cluster_kind(context: FitContext) -> str:
    data = context.data
    if data.groups is not None and data.time_ranks is None:
        return _GROUP_CLUSTERS if data.target.queries is None else _QUERY_CLUSTERS
    return _TIME_BLOCK_CLUSTERS if context.folds[0].is_ordered else ROW_CLUSTERS
