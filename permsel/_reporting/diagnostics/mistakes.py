"""Warn of common mistakes in the input of a fit. These checks never change the selection."""

import numpy as np

from permsel._cross_validation.runner import CrossValidationRunner, MetricImportances
from permsel._cross_validation.scoring import FoldScore
from permsel._data.features.association import COLLINEARITY_THRESHOLD, compute_associations
from permsel._data.tables.base import Table, make_default_names
from permsel._importance.aggregation import Importances
from permsel._importance.inference import estimate_feature_means, estimate_loss_increase
from permsel._reporting.diagnostics.checks import rank_significant_columns
from permsel._reporting.diagnostics.dependent_rows import find_entities, find_interpolated_class
from permsel._reporting.messages import Notes

_REVERSED_SCORER_ALPHA = 1e-4
# Under squared error, permuting a feature raises the loss by twice the variance of its effect. So
# an importance of over twice the dummy loss needs an effect that varies more than y, which another
# feature must cancel. A log loss reaches more without that, hence the margin.
_MIN_CANCELLING_IMPORTANCE = 5  # in dummy losses
_MAX_CANCELLING_CANDIDATES = 200


def diagnose_measurement(importances: MetricImportances, notes: Notes) -> None:
    """Note a slow path that was not expected, and warn of a loss that is used as a score."""
    folds = importances.folds
    notes.add_unexpected_fallbacks(folds)
    if not folds[0].uses_jackknife_blocks:  # the metric is a built-in one
        return
    loss_increase = estimate_loss_increase(folds, importances.dependence)
    score_decrease = estimate_feature_means(
        folds,
        [fold.metric_statistics for fold in folds],
        [fold.metric_weights for fold in folds],
        importances.dependence,
    )
    score_increase = score_decrease._replace(value=-score_decrease.value)
    best_feature = loss_increase.value.argmax()
    pvalues = loss_increase.pvalues[best_feature], score_increase.pvalues[best_feature]
    if max(pvalues) < _REVERSED_SCORER_ALPHA:
        notes.add_reversed_scorer(importances.metric_name)


def diagnose_mistakes(
    runner: CrossValidationRunner,
    importances: Importances,
    dummy_scores: list[FoldScore],
    notes: Notes,
) -> None:
    """Warn of the mistakes that make noise features significant."""
    context = runner.context
    data = context.data
    features = context.config.features
    names = context.column_names or make_default_names(data.table.n_columns)
    significant_columns = rank_significant_columns(importances, features)
    if len(significant_columns) == 0:
        return

    if (label := find_interpolated_class(data, significant_columns)) is not None:
        notes.add_interpolated_rows(label)
    if not context.folds[0].is_ordered and data.groups is None:
        entities = find_entities(data, significant_columns)
        if entities is not None:
            notes.add_repeated_measures([names[j] for j in entities.columns], entities.n_entities)

    fold_importances = runner.full_model_results.importances[0]
    loss_increases = np.mean([fold.test_statistics.total for fold in fold_importances], axis=0)
    dummy_loss = np.mean([score.loss_contributions.values.sum() for score in dummy_scores])
    is_huge = (loss_increases > _MIN_CANCELLING_IMPORTANCE * dummy_loss) & (features.sizes == 1)
    huge_columns = significant_columns[is_huge[features.feature_of_column[significant_columns]]]
    if cancelling_columns := _find_collinear_columns(data.table, huge_columns):
        notes.add_cancelling_columns([names[j] for j in cancelling_columns])


def _find_collinear_columns(table: Table, candidates: np.ndarray) -> list[int]:
    """Return those of the `candidates` that are collinear with another one."""
    candidates = candidates[:_MAX_CANCELLING_CANDIDATES]
    if len(candidates) < 2:
        return []
    associations = compute_associations(table, candidates)
    np.fill_diagonal(associations, 0)
    return candidates[associations.max(axis=1) >= COLLINEARITY_THRESHOLD].tolist()
