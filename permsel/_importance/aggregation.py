"""Aggregate the folds' statistics into the importances that both public entry points return."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from permsel._data.features.grouping import FeatureGrouping
from permsel._data.splits.folds import FoldDependence
from permsel._importance.inference import (
    MeanEstimate,
    compute_pvalues,
    estimate_feature_means,
    estimate_output_increases,
    estimate_score_per_loss,
)
from permsel._importance.statistics import EXACT, SAMPLED, FoldImportances


@dataclass(frozen=True)
class Importances:
    """Importances and their inference. A field that ends in `_` is an attribute of the selector.

    The last axis of each array is the columns; the columns of a group have the same values.
    """

    scoring_: str
    method_: str
    feature_of_column: np.ndarray
    fold_importances_: np.ndarray
    feature_importances_: np.ndarray
    standard_errors_: np.ndarray
    degrees_of_freedom: float
    pvalues_: np.ndarray
    segments_: np.ndarray | None
    segment_importances_: np.ndarray | None = None  # NaN for a segment without test rows
    segment_errors_: np.ndarray | None = None  # also NaN for a segment with a single cluster
    segment_weights_: np.ndarray | None = None  # their weighted mean is the overall importance
    output_names: list[Hashable] | None = None
    output_importances_: np.ndarray | None = None
    output_errors_: np.ndarray | None = None

    def get_feature_estimates(self) -> MeanEstimate:
        """Return the importances with one entry per feature instead of per column."""
        columns = FeatureGrouping(self.feature_of_column).first_column_indices
        return MeanEstimate(
            self.feature_importances_[columns],
            self.standard_errors_[columns],
            self.degrees_of_freedom,
        )

    def get_breakdown(self, kind: Literal["segment", "output"]) -> dict[str, Any]:
        """Return the fields per segment or per output that are set, without their trailing `_`."""
        return {
            name.rstrip("_"): value
            for name, value in vars(self).items()
            if name.startswith(kind) and value is not None
        }


def aggregate_importances(
    metric_name: str,
    folds: Sequence[FoldImportances],
    dependence: FoldDependence,
    *,
    feature_of_column: np.ndarray,
    segment_labels: np.ndarray | None,
    output_names: Sequence[Hashable],
) -> Importances:
    """Average the importances over the folds, test them, and expand features to columns."""
    mean, pvalues = compute_pvalues(folds, dependence)
    importances = Importances(
        scoring_=metric_name,
        method_=EXACT if all(fold.method == EXACT for fold in folds) else SAMPLED,
        feature_of_column=feature_of_column,
        fold_importances_=np.array([fold.score_decrease[feature_of_column] for fold in folds]),
        feature_importances_=mean.value[feature_of_column],
        standard_errors_=mean.standard_error[feature_of_column],
        degrees_of_freedom=float(mean.degrees_of_freedom),
        pvalues_=pvalues[feature_of_column],
        segments_=segment_labels,
    )
    if segment_labels is not None:
        values, errors, weights = _estimate_segment_importances(folds, dependence)
        importances = replace(
            importances,
            segment_importances_=values[:, feature_of_column],
            segment_errors_=errors[:, feature_of_column],
            segment_weights_=weights,
        )
    if outputs := estimate_output_increases(folds, dependence):
        names = output_names or [f"y{i}" for i in range(len(outputs))]
        importances = replace(
            importances,
            output_names=[name if type(name) in (str, int) else str(name) for name in names],
            output_importances_=np.array([output.value[feature_of_column] for output in outputs]),
            output_errors_=np.array(
                [output.standard_error[feature_of_column] for output in outputs]
            ),
        )
    return importances


def _estimate_segment_importances(
    folds: Sequence[FoldImportances], dependence: FoldDependence
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return importances and errors of shape (n_segments, n_features), and the segments' weights.

    The rows' loss increases are averaged within each segment. A segment's deviation from the
    overall loss increase is then converted to the units of the score.
    """
    score_decreases = np.array([fold.score_decrease for fold in folds])
    loss_increases = np.array([fold.segment_statistics.total.sum(axis=1) for fold in folds])
    # A non-decomposable score is too noisy for a separate factor per feature.
    axis = None if folds[0].uses_jackknife_blocks else 0
    score_per_loss = estimate_score_per_loss(score_decreases, loss_increases, axis)

    n_segments = len(folds[0].segment_weights)
    values = np.full((n_segments, score_decreases.shape[1]), np.nan)
    errors = values.copy()
    segment_weights = np.zeros(n_segments)
    for segment in range(n_segments):
        cell_weights = [fold.segment_weights[segment] for fold in folds]
        weight = np.mean([weights.sum() for weights in cell_weights])
        segment_weights[segment] = weight
        if weight == 0:
            continue
        mean = estimate_feature_means(
            folds,
            [fold.segment_statistics.get_column(segment).divide_by(weight) for fold in folds],
            [weights / weight for weights in cell_weights],
            dependence,
        )
        deviation = mean.value - loss_increases.mean(axis=0)
        values[segment] = score_decreases.mean(axis=0) + score_per_loss * deviation
        if sum(map(len, cell_weights)) > dependence.n_test_appearances:
            errors[segment] = score_per_loss * mean.standard_error
    return values, errors, segment_weights
