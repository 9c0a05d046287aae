"""The input and the output of measuring importance on one fold."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from permsel._data.features.grouping import FeatureGrouping
from permsel._data.splits.holdout import Holdout, SufficientStatistics
from permsel._metrics.base import BoundMetric, Metric
from permsel._metrics.losses import Loss
from permsel._metrics.multioutput import get_output_losses

EXACT = "exact"
SAMPLED = "sampled"


class ImportanceConfig(NamedTuple):
    """What to measure, with the user's parameters resolved against the data."""

    metric: Metric
    features: FeatureGrouping
    method: str
    n_repeats: int
    n_categories: np.ndarray  # per feature: the maximum over its categorical columns, in all of X
    conditional: bool = False
    extra_metrics: tuple[Metric, ...] = ()  # measured in the same pass
    low_variance_features: tuple[int, ...] = ()  # those that barely vary within a fold


class FoldImportances(NamedTuple):
    """The importance of each feature to one model on one holdout.

    The significance test uses a per-row loss. That is the metric's own loss, or a surrogate for it.
    """

    test_statistics: SufficientStatistics  # of the clusters' increases in the tested loss
    cluster_weights: np.ndarray
    # The same for the metric's own loss; or for the score decrease, over jackknife blocks.
    metric_statistics: SufficientStatistics
    metric_weights: np.ndarray
    has_surrogate: bool  # whether the two statistics differ
    score_decrease: np.ndarray
    method: str
    model_df: np.ndarray  # the degrees of freedom with which the model fits each feature
    baseline_score: float
    segment_statistics: SufficientStatistics  # shape (n_features, n_segments)
    segment_weights: list[np.ndarray]
    uses_jackknife_blocks: bool
    low_variance_features: tuple[int, ...] = ()
    output_statistics: tuple[SufficientStatistics, ...] = ()  # per output, if there are several
    fallback_reason: str | None = None  # why a supported kind of model could not be parsed


class ImportanceAccumulator:
    """The statistics of one metric, which a pass over the features fills in.

    `metric_losses` holds the tested loss first and the metric's own loss last; they may be one.
    The attribute `losses` has the loss of each output before them.
    """

    def __init__(
        self, bound_metric: BoundMetric, metric_losses: list[Loss], n_features: int, n_segments: int
    ) -> None:
        output_losses = get_output_losses(metric_losses[0])
        self.bound_metric = bound_metric
        self.response_method = bound_metric.metric.response_method
        self.has_surrogate = len(metric_losses) > 1
        self.n_output_losses = len(output_losses)
        self.losses = [*output_losses, *metric_losses]
        # Per loss. Column 0 is for all rows, and the others are for the segments.
        self.statistics = [
            SufficientStatistics.zeros(n_features, 1 + n_segments) for _ in self.losses
        ]
        self.block_statistics = SufficientStatistics.zeros(n_features)  # if non-decomposable
        self.baseline_loss: float | None = None


def finalize_importances(
    accumulator: ImportanceAccumulator,
    holdout: Holdout,
    method: str,
    model_df: np.ndarray,
    low_variance_features: tuple[int, ...],
) -> FoldImportances:
    """Convert a filled accumulator to importances. Raises if they are not finite."""
    bound_metric = accumulator.bound_metric
    baseline_loss = accumulator.baseline_loss
    assert baseline_loss is not None
    tested = accumulator.statistics[accumulator.n_output_losses]
    n_blocks = bound_metric.n_jackknife_blocks
    if n_blocks:
        metric_statistics = accumulator.block_statistics
        metric_weights = np.full(n_blocks, 1 / n_blocks)
        segmented = tested
    else:
        segmented = accumulator.statistics[-1]
        metric_statistics = segmented.get_column(0)
        metric_weights = holdout.cluster_weights
    score_decrease = bound_metric.compute_score_decreases(baseline_loss, metric_statistics.total)
    bound_metric.check_finite(*tested, *metric_statistics, score_decrease)

    output_statistics = accumulator.statistics[: accumulator.n_output_losses]
    return FoldImportances(
        test_statistics=tested.get_column(0),
        cluster_weights=holdout.cluster_weights,
        metric_statistics=metric_statistics,
        metric_weights=metric_weights,
        has_surrogate=accumulator.has_surrogate or n_blocks > 0,
        score_decrease=score_decrease,
        method=method,
        model_df=model_df,
        baseline_score=bound_metric.compute_score(baseline_loss),
        segment_statistics=segmented.get_column(slice(1, None)),
        segment_weights=holdout.segment_weights,
        uses_jackknife_blocks=n_blocks > 0,
        low_variance_features=low_variance_features,
        output_statistics=tuple(statistics.get_column(0) for statistics in output_statistics),
    )


def merge_feature_shards(shards: list[FoldImportances]) -> FoldImportances:
    """Combine the results for disjoint subsets of the features."""
    statistics_by_output = zip(*(shard.output_statistics for shard in shards), strict=True)
    return shards[0]._replace(
        test_statistics=sum_statistics(shard.test_statistics for shard in shards),
        metric_statistics=sum_statistics(shard.metric_statistics for shard in shards),
        segment_statistics=sum_statistics(shard.segment_statistics for shard in shards),
        output_statistics=tuple(map(sum_statistics, statistics_by_output)),
        score_decrease=np.sum([shard.score_decrease for shard in shards], axis=0),
    )


def sum_statistics(statistics: Iterable[SufficientStatistics]) -> SufficientStatistics:
    return reduce(SufficientStatistics.add, statistics)
