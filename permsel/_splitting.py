"""Choose the weights and the folds of a fit, and record each assumption about them in the notes."""

from typing import NamedTuple

import numpy as np

from permsel._cross_validation.context import FitContext
from permsel._data.samples.dataset import Dataset
from permsel._data.samples.duplicates import find_duplicate_rows, merge_groups
from permsel._data.samples.subsampling import RowSample
from permsel._data.splits.diagnostics import (
    FoldShiftStatistics,
    compute_fold_shift,
    find_blocks,
    find_leaking_date_column,
)
from permsel._data.splits.folds import Fold, has_group_leakage, make_folds
from permsel._data.splits.splitters import Split
from permsel._data.tables.base import make_default_names
from permsel._data.tables.calendar import find_datetime_columns
from permsel._reporting.messages import Notes

# A number of shuffled folds, explicit splits, or None for one fold that tests on all rows.
type ResolvedCV = int | list[Split] | None


class SplitData(NamedTuple):
    """The folds, and the dataset with the groups that are independent under those folds."""

    data: Dataset
    folds: list[Fold]
    shift: FoldShiftStatistics | None  # None if the test sets are random samples of single rows


def compute_population_weights(data: Dataset, sample: RowSample | None) -> np.ndarray | None:
    """Return the weights under which `data` represents all rows, if it oversamples a class."""
    if sample is None or sample.weights is None:
        return None
    weights = sample.weights[sample.rows.searchsorted(data.input_indices)]
    if data.sample_weight is not None:
        weights = weights * data.sample_weight
    return weights / weights.mean()


def reweight_sample(
    data: Dataset, sample: RowSample | None, notes: Notes, *, supports_weights: bool
) -> Dataset:
    """Note the effect of `max_samples`, and undo any oversampling with sample weights."""
    if sample is None or len(sample.rows) == sample.n_total_rows:
        return data
    weights = compute_population_weights(data, sample)
    is_reweighted = weights is not None and supports_weights
    notes.add_subsampling(len(sample.rows), sample.n_total_rows, is_reweighted)
    if weights is not None and not supports_weights:
        notes.add_uncorrected_oversampling()
    return data._replace(sample_weight=weights) if is_reweighted else data


def split_rows(cv: ResolvedCV, data: Dataset, seed: int, notes: Notes) -> SplitData:
    """Make the folds, and group the rows that they do not treat as independent."""
    if data.time_ranks is not None:
        data, folds = _split_time_series(cv, data, seed)
    else:
        data, folds = _split_duplicate_rows(cv, data, seed, notes)
    has_row_clusters = data.groups is None and not folds[0].is_ordered
    if cv is None or (has_row_clusters and not isinstance(cv, list)):
        return SplitData(data, folds, None)

    table = data.table.to_encoded_table()
    shift = compute_fold_shift(table, folds)
    if not has_row_clusters:
        return SplitData(data, folds, shift)
    blocks = find_blocks(table, folds, shift)
    if blocks is None:
        return SplitData(data, folds, None)
    data = data._replace(groups=blocks, has_blocks=True)
    folds = make_folds(cv, data, seed)
    notes.add_block_splits(len(np.unique(np.concatenate([fold.cluster_ids for fold in folds]))))
    return SplitData(data, folds, shift)


def check_date_leakage(context: FitContext, notes: Notes) -> None:
    """Warn if a date column shows that the folds train on the dates of their test rows."""
    table = context.data.table
    date_columns = find_datetime_columns(table.to_encoded_table().encoding)
    if not date_columns:
        return
    column = find_leaking_date_column(context.data, context.folds, date_columns)
    if column is not None:
        column_names = context.column_names or make_default_names(table.n_columns)
        notes.add_date_leakage(column_names[column])


def _split_time_series(cv: ResolvedCV, data: Dataset, seed: int) -> tuple[Dataset, list[Fold]]:
    """Use time blocks as clusters, unless the splits hold out whole series at the same times."""
    folds = make_folds(cv, data, seed)
    assert data.time_ranks is not None
    splits_by_series = (
        data.series_ids is not None
        and not has_group_leakage(data.series_ids, folds)
        and has_group_leakage(data.time_ranks, folds)
    )
    if not splits_by_series:
        return data, folds
    data = data._replace(groups=data.series_ids, series_ids=None, time_ranks=None)
    return data, make_folds(cv, data, seed)


def _split_duplicate_rows(
    cv: ResolvedCV, data: Dataset, seed: int, notes: Notes
) -> tuple[Dataset, list[Fold]]:
    """Keep duplicates of test rows out of the training rows, or warn if the splits prevent that."""
    duplicate_ids = find_duplicate_rows(data)
    if duplicate_ids is None:
        return data, make_folds(cv, data, seed)
    if not isinstance(cv, list):
        groups = merge_groups(duplicate_ids, data.groups)
        if groups is not None and groups.max() + 1 >= (cv or 2):
            data = data._replace(groups=groups)
            notes.add_duplicate_rows(duplicate_ids, are_grouped=True)
            return data, make_folds(cv, data, seed)

    data = data._replace(duplicate_ids=duplicate_ids)
    folds = make_folds(cv, data, seed)
    if has_group_leakage(duplicate_ids, folds):
        notes.add_duplicate_leakage(duplicate_ids, has_explicit_splits=isinstance(cv, list))
    elif isinstance(cv, int | np.integer):
        notes.add_duplicate_rows(duplicate_ids, are_grouped=False)
    return data, folds
