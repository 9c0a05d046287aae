"""Measure importance on every row of a lazy table, with one sample of replacement rows.

Each batch is reduced to the total loss increase of its cells, and these totals are added up. A cell
is the set of rows of one cluster in one segment. A cluster is a time block, or a hash bucket of
groups or rows; the buckets bound the size of the totals for any number of rows.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from permsel._cross_validation.context import FitContext
from permsel._data.hashing import convert_to_uniform, find_ties, hash_values
from permsel._data.lazy.batches import concat_batches
from permsel._data.lazy.readers import BatchReader
from permsel._data.samples.dataset import Dataset
from permsel._data.samples.fit_inputs import FitInputs
from permsel._data.samples.segments import MAX_SEGMENTS, assign_segments
from permsel._data.samples.subsampling import RowBatch
from permsel._data.samples.time_index import read_times
from permsel._data.splits.holdout import Holdout
from permsel._data.tables.base import ArrayTable, Table
from permsel._data.tables.containers import as_table
from permsel._data.targets.target import REGRESSION, Target, as_vector
from permsel._data.targets.task import make_target
from permsel._importance.calculator import ImportanceCalculator
from permsel._importance.statistics import (
    EXACT,
    SAMPLED,
    FoldImportances,
    ImportanceAccumulator,
    ImportanceConfig,
    finalize_importances,
)
from permsel._metrics.base import BoundMetric, Metric
from permsel._metrics.non_decomposable import NonDecomposableMetric
from permsel._predictors.trees.parsers import parse_trees

_N_SOURCE_ROWS = 10_000  # importances are then within about 1% of those with all rows as sources
_MIN_BUCKETS = 16
_MAX_BUCKETS = 256
_TARGET_CELL_COUNT = 4_096  # many segments get fewer buckets
_MAX_TIED_FRACTION = 0.01  # fewer equal rows have no effect on a standard error
_WEIGHT_COLUMN = -1  # in `BatchStatistics.cell_totals`


class StreamedImportances(NamedTuple):
    """The importances on all rows under each metric, and the labels of their segments."""

    importances: list[FoldImportances]
    segment_labels: np.ndarray | None


class BatchStatistics(NamedTuple):
    """Weighted sums over some rows, which can be added across batches."""

    # Indexed by cluster and segment. Column `loss * n_features + feature` is that loss increase.
    cell_totals: pd.DataFrame
    null_variances: np.ndarray  # shape (n_losses, n_features)
    baseline_losses: np.ndarray  # shape (n_losses,)
    y_moments: np.ndarray  # the first two moments of y about `BatchContext.y_center`
    is_exact: np.ndarray  # shape (n_losses,)

    @classmethod
    def make_empty(cls, n_losses: int, n_features: int) -> BatchStatistics:
        index = pd.MultiIndex.from_arrays([[], []])
        return cls(
            cell_totals=pd.DataFrame(index=index, columns=[_WEIGHT_COLUMN], dtype=float),
            null_variances=np.zeros((n_losses, n_features)),
            baseline_losses=np.zeros(n_losses),
            y_moments=np.zeros(2),
            is_exact=np.ones(n_losses, bool),
        )

    def add(self, other: BatchStatistics) -> BatchStatistics:
        stacked = pd.concat([self.cell_totals, other.cell_totals])
        cell_totals = stacked.groupby(level=[0, 1], dropna=False).sum()
        if len(cell_totals) > MAX_SEGMENTS * _MAX_BUCKETS:
            raise ValueError(
                f"by has more than {MAX_SEGMENTS:,} different labels. Bin it into fewer segments."
            )
        return BatchStatistics(
            cell_totals=cell_totals,
            null_variances=self.null_variances + other.null_variances,
            baseline_losses=self.baseline_losses + other.baseline_losses,
            y_moments=self.y_moments + other.y_moments,
            is_exact=self.is_exact & other.is_exact,
        )


class BatchContext(NamedTuple):
    """The inputs that all batches share. They are sent to each Dask worker."""

    model: Any
    config: ImportanceConfig  # with one metric for each loss
    column_arguments: FitInputs  # the arguments that name columns, without X
    separates_equal_rows: bool  # False if they are duplicates, which form one cluster
    target: Target  # a few rows of the sample, in which every output is observed
    y_center: float
    X_source: Any
    source_weights: np.ndarray
    time_block_starts: pd.Index | None  # of every block but the first; None without time
    n_buckets: int
    seed: int
    n_threads: int


def supports_streaming(context: FitContext, metric: Metric) -> bool:
    """Return whether importance is a sum over rows that does not depend on the other rows."""
    is_decomposable = not (isinstance(metric, NonDecomposableMetric) or metric.is_rank_based)
    is_ranking = context.data.target.queries is not None
    return is_decomposable and not context.config.conditional and not is_ranking


def stream_importances(
    reader: BatchReader,
    inputs: FitInputs,
    context: FitContext,
    metrics: Sequence[Metric],
    n_threads: int,
) -> StreamedImportances | None:
    """Measure `metrics` on all rows, or return None if the model needs the whole table at once.

    `inputs` and `context` describe a sample of the table.
    """
    (fold,) = context.folds
    model = context.trainer.fit(fold, 1)
    config = context.config._replace(metric=metrics[0], extra_metrics=tuple(metrics[1:]))
    calculator = ImportanceCalculator(model, context.make_holdout(fold), config, parse_trees)
    accumulators = calculator.make_accumulators()
    if calculator.black_box.requires_full_table:
        return None

    loss_metrics = [
        Metric(accumulator.bound_metric.metric.name, accumulator.response_method, loss)
        for accumulator in accumulators
        for loss in accumulator.losses
    ]
    loss_config = config._replace(metric=loss_metrics[0], extra_metrics=tuple(loss_metrics[1:]))
    batch_context = _make_batch_context(
        reader, inputs, context._replace(config=loss_config), model, n_threads
    )
    statistics = reader.map_reduce(
        partial(_measure_batch, batch_context),
        BatchStatistics.add,
        reader.column_names,
        "measuring",
    )
    return _finalize_statistics(
        statistics,
        accumulators,
        has_segments=context.data.segments is not None,
        model_df=calculator.model_df,
        y_center=batch_context.y_center,
    )


def _make_batch_context(
    reader: BatchReader, inputs: FitInputs, context: FitContext, model: Any, n_threads: int
) -> BatchContext:
    data = context.data
    (fold,) = context.folds
    rng = np.random.default_rng(fold.seed)
    source_rows = rng.permutation(len(data.input_indices))[:_N_SOURCE_ROWS]
    source_weights = context.get_population_weights(source_rows)
    observed_rows = np.unique([np.flatnonzero(mask)[:2] for mask in data.target.observed_mask])
    has_equal_rows = find_ties(hash_values(as_table(inputs.X))).mean() > _MAX_TIED_FRACTION
    X_sample = nw.from_native(inputs.extract_named_columns().X, eager_only=True)
    n_segments = 1 if data.segment_labels is None else len(data.segment_labels)
    return BatchContext(
        model=model,
        config=context.config,
        column_arguments=inputs._replace(X=None),
        separates_equal_rows=has_equal_rows and data.groups is None,
        target=data.target.take(observed_rows),
        y_center=float(np.nanmean(data.target.y_encoded[0])),
        X_source=X_sample[data.input_indices[source_rows], :].to_native(),
        source_weights=source_weights / source_weights.sum(),
        time_block_starts=None if inputs.time is None else _find_time_block_starts(context, inputs),
        n_buckets=int(np.clip(_TARGET_CELL_COUNT // n_segments, _MIN_BUCKETS, _MAX_BUCKETS)),
        seed=fold.seed,
        n_threads=n_threads if reader.is_local else 1,
    )


def _find_time_block_starts(context: FitContext, inputs: FitInputs) -> pd.Index:
    times = _read_times(nw.from_native(inputs.X), inputs.time)
    if pd.api.types.is_string_dtype(times) and not getattr(times, "ordered", False):
        raise ValueError(
            f"time={inputs.time!r} names a column of a lazy table, which must hold dates or "
            "numbers, not text. Convert the column."
        )
    first_rows = np.unique(context.folds[0].cluster_ids)  # a block's ID is its first row
    return times[context.data.input_indices[first_rows[1:]]]


def _read_times(frame: nw.DataFrame, column: str) -> pd.Index:
    return read_times(frame[:, frame.columns.index(column)].to_native())


def _measure_batch(context: BatchContext, batch: nw.DataFrame, offset: int) -> BatchStatistics:
    config = context.config
    arguments = context.column_arguments
    all_inputs = arguments._replace(X=batch.to_native()).extract_named_columns()
    rows = RowBatch(all_inputs, offset, context.target.task, context.seed).rows
    if not len(rows):
        return BatchStatistics.make_empty(1 + len(config.extra_metrics), config.features.n_features)
    batch = concat_batches([batch if len(rows) == len(batch) else batch[rows, :]])
    inputs = arguments._replace(X=batch.to_native()).extract_named_columns()
    target = _make_batch_target(inputs.y, context.target)
    weights = np.ones(len(batch))
    if inputs.sample_weight is not None:
        weights = as_vector(inputs.sample_weight).astype(float)
    cluster_ids = _assign_clusters(context, batch, inputs.groups, offset + rows)
    cell_ids, cell_index = _assign_cells(cluster_ids, batch, context.column_arguments.by)

    # Each cell is passed as a segment, so the calculator returns the totals of the cells.
    stacked = concat_batches([nw.from_native(inputs.X), nw.from_native(context.X_source)])
    table = as_table(stacked.to_native())
    data = _make_dataset(table, target, weights)._replace(
        segments=cell_ids, segment_labels=np.arange(len(cell_index))
    )
    holdout = Holdout(data, cell_ids, int(cluster_ids[:100].sum()) + context.seed)
    holdout.set_source_rows(table, context.source_weights)
    calculator = ImportanceCalculator(context.model, holdout, config, parse_trees)
    results = calculator.compute_importances(None, context.n_threads)

    # The results are weighted means, which the batch's weight turns into sums.
    total_weight = weights.sum()
    increases = np.vstack([result.segment_statistics.total for result in results]).T * total_weight
    null_variances = np.array([result.metric_statistics.null_variance for result in results])
    deviations = np.nan_to_num(target.y_encoded[0] - context.y_center)
    return BatchStatistics(
        cell_totals=pd.DataFrame(
            np.c_[np.bincount(cell_ids, weights), increases],
            index=cell_index,
            columns=[_WEIGHT_COLUMN, *range(increases.shape[1])],
        ),
        null_variances=null_variances * total_weight**2,
        baseline_losses=np.array([-result.baseline_score * total_weight for result in results]),
        y_moments=np.array([weights @ deviations, weights @ deviations**2]),
        is_exact=np.array([result.method == EXACT for result in results]),
    )


def _make_batch_target(y: Any, sample_target: Target) -> Target:
    """Encode the y of a batch with the task and the classes of the sample."""
    classes = sample_target.classes
    known_classes = classes[0] if len(classes) == 1 else classes or None
    y = as_vector(y)
    # The batch alone may lack an output, which `make_target` rejects.
    extended_y = np.concatenate([y, sample_target.y]) if y.ndim == 2 else y
    target = make_target(extended_y, None, sample_target.task, known_classes)
    target = target.take(np.arange(len(y)))
    return target._replace(n_predictions_per_output=sample_target.n_predictions_per_output)


def _assign_clusters(
    context: BatchContext, batch: nw.DataFrame, groups: Any, positions: np.ndarray
) -> np.ndarray:
    if context.time_block_starts is not None:
        times = _read_times(batch, context.column_arguments.time)
        if isinstance(times, pd.CategoricalIndex):
            times = times.set_categories(context.time_block_starts.categories)
        if times.hasnans:
            raise ValueError("time is missing in some rows. Remove them, or give them weight 0.")
        return context.time_block_starts.searchsorted(times.array, "right")
    if groups is not None:
        keys = hash_values(as_table(as_vector(groups)[:, None]))
    else:
        keys = (
            positions if context.separates_equal_rows else hash_values(as_table(batch.to_native()))
        )
    return (convert_to_uniform(keys, context.seed) * context.n_buckets).astype(np.intp)


def _assign_cells(
    cluster_ids: np.ndarray, batch: nw.DataFrame, by: str | None
) -> tuple[np.ndarray, pd.MultiIndex]:
    """Return each row's cell, and each cell's cluster and segment label."""
    row_labels = (
        np.zeros_like(cluster_ids)
        if by is None
        else as_vector(batch[:, batch.columns.index(by)].to_native())
    )
    segment_ids, labels = pd.factorize(row_labels, use_na_sentinel=False)
    cell_ids, cell_keys = pd.factorize(cluster_ids * len(labels) + segment_ids)
    cell_clusters, cell_segments = np.divmod(cell_keys, len(labels))
    return cell_ids, pd.MultiIndex.from_arrays([cell_clusters, labels[cell_segments]])


def _finalize_statistics(
    statistics: BatchStatistics,
    accumulators: list[ImportanceAccumulator],
    *,
    has_segments: bool,
    model_df: np.ndarray,
    y_center: float,
) -> StreamedImportances:
    """Turn the totals into importances, by treating each cell as one weighted row."""
    cell_totals = statistics.cell_totals.sort_index(axis=1)
    cell_weights = cell_totals.pop(_WEIGHT_COLUMN).to_numpy()
    total_weight = cell_weights.sum()
    data = _make_placeholder_dataset(np.arange(len(cell_totals)), cell_weights)
    if has_segments:
        labels = cell_totals.index.get_level_values(1).to_numpy()
        data = assign_segments(data, labels, data.table, is_aggregated=True)
    holdout = Holdout(data, cell_totals.index.get_level_values(0).to_numpy(np.intp), 0)

    n_features = statistics.null_variances.shape[1]
    increases = cell_totals.to_numpy().T.reshape(-1, n_features, len(cell_totals)) / cell_weights
    null_variances = statistics.null_variances / total_weight**2
    baseline_losses = statistics.baseline_losses / total_weight
    moment_holdout = _make_moment_holdout(y_center, statistics.y_moments / total_weight)

    importances = []
    first_loss = 0
    for accumulator in accumulators:
        loss_indices = range(first_loss, first_loss + len(accumulator.losses))
        first_loss = loss_indices.stop
        accumulator.statistics = [
            holdout.summarize_cells(holdout.sum_by_cell(increases[i]), null_variances[i])
            for i in loss_indices
        ]
        metric = accumulator.bound_metric.metric
        metric = Metric(
            metric.name, metric.response_method, accumulator.losses[-1], metric.loss_to_score
        )
        accumulator.bound_metric = BoundMetric(metric, moment_holdout)
        accumulator.baseline_loss = baseline_losses[loss_indices[-1]]
        method = EXACT if statistics.is_exact[loss_indices[-1]] else SAMPLED
        importances.append(finalize_importances(accumulator, holdout, method, model_df, ()))
    return StreamedImportances(importances, data.segment_labels)


def _make_moment_holdout(y_center: float, y_moments: np.ndarray) -> Holdout:
    """Return two rows with the mean and the variance of y, which is all that R² needs."""
    mean, mean_square = y_moments
    standard_deviation = np.sqrt(max(mean_square - mean**2, 0))
    y = y_center + mean + standard_deviation * np.array([-1.0, 1.0])
    return Holdout(_make_placeholder_dataset(y, None), np.arange(2), 0)


def _make_placeholder_dataset(y: np.ndarray, sample_weight: np.ndarray | None) -> Dataset:
    target = Target(REGRESSION, y, y[None], [])
    return _make_dataset(ArrayTable(np.zeros((len(y), 1))), target, sample_weight)


def _make_dataset(table: Table, target: Target, sample_weight: np.ndarray | None) -> Dataset:
    n_rows = len(target.y)
    return Dataset(table, target, sample_weight, None, np.arange(n_rows), n_rows)
