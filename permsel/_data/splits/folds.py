"""Build cross-validation folds, and assign their test rows to clusters.

A cluster is an independent sampling unit of the significance test: a row, a group or a block of
consecutive times. All indices refer to the rows of a `Dataset`.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from permsel._data.samples.dataset import Dataset
from permsel._data.samples.strata import (
    find_cluster_strata,
    rank_classes_by_frequency,
    rank_labels_by_frequency,
)
from permsel._data.splits.splitters import (
    MIN_SPLIT_ROWS,
    Split,
    check_split_count,
    check_split_size,
    has_enough_rows,
    map_splits_to_dataset,
)

_N_VALIDATION_PARTS = 7  # early stopping uses one of these parts of the training set
_N_CROSS_FITTING_SPLITS = 5
_N_INNER_FOLDS = 3
# k folds share k * (k - 1) / 2 inner models. Beyond this k, separate inner folds need fewer fits.
_MAX_FOLDS_WITH_SHARED_MODELS = 2 * _N_INNER_FOLDS + 1
_MIN_TIME_BLOCKS = 8  # over all folds; a t-test over fewer clusters has little power
# With a smaller fraction of its training rows, a fold's model is not representative.
_MIN_RETAINED_TRAIN_FRACTION = 0.25


class Fold(NamedTuple):
    """A train-test split, with the clusters of its test rows."""

    train: np.ndarray
    test: np.ndarray
    cluster_ids: np.ndarray  # per test row: its index, its group, or its time block's first row
    is_ordered: bool  # whether the rows form a time series
    seed: int
    split_index: int = 0  # index among the splits of `cv`, of which some may have been skipped


class FoldDependence(NamedTuple):
    """The properties of the folds that make their results correlated."""

    n_test_appearances: float  # mean number of test sets that contain the cluster of a test row
    shares_train_rows: bool  # whether a training row of one fold's model is in another fold too
    has_adjacent_blocks: bool = False  # whether clusters may border on each other, as regions do


def make_folds(cv: int | list[Split] | None, dataset: Dataset, seed: int) -> list[Fold]:
    """Build the folds of `dataset`.

    An integer `cv` gives that many shuffled, stratified folds. A list holds splits of the user's X.
    None gives a single fold that has no training rows and tests on every labeled row.
    """
    has_time = dataset.time_ranks is not None
    if cv is None:
        rows = dataset.target.filter_labeled_rows(np.arange(len(dataset.input_indices)))
        (cluster_ids,) = _assign_test_clusters(dataset, [rows], has_time)
        return [
            Fold(train=rows[:0], test=rows, cluster_ids=cluster_ids, is_ordered=has_time, seed=seed)
        ]

    rng = np.random.default_rng(seed)
    if isinstance(cv, list):
        splits = map_splits_to_dataset(cv, dataset)
    else:
        splits = dict(enumerate(_make_shuffled_splits(int(cv), dataset, rng)))
    if not has_time:
        _check_no_group_leakage(dataset.groups, splits.values())

    is_ordered = has_time or all(train.max() < test.min() for train, test in splits.values())
    clusters = _assign_test_clusters(dataset, [test for _, test in splits.values()], is_ordered)
    return [
        Fold(
            train=train,
            test=test,
            cluster_ids=cluster_ids,
            is_ordered=is_ordered,
            seed=int(rng.integers(2**31)),
            split_index=split_index,
        )
        for (split_index, (train, test)), cluster_ids in zip(splits.items(), clusters, strict=True)
    ]


def make_all_rows_fold(folds: list[Fold]) -> Fold:
    """Build a fold that trains on every row of `folds` and has no test rows."""
    rows = np.flatnonzero(_count_row_occurrences(folds))
    return folds[0]._replace(train=rows, test=rows[:0], cluster_ids=rows[:0])


def make_inner_folds(dataset: Dataset, folds: list[Fold]) -> list[list[Fold]]:
    """Split the training rows of each fold into inner folds of the same kind.

    If `folds` partition the rows, the inner test sets of a fold are the test sets of the others.
    Folds i and j then have an inner fold with the same training rows and seed, and share its model.
    """
    if not (3 <= len(folds) <= _MAX_FOLDS_WITH_SHARED_MODELS and _is_partition(folds)):
        return [_split_training_rows(dataset, fold) for fold in folds]
    return [
        [
            other._replace(
                train=np.intersect1d(fold.train, other.train), seed=fold.seed ^ other.seed
            )
            for other in folds
            if other is not fold
        ]
        for fold in folds
    ]


def make_validation_mask(
    cluster_ids: np.ndarray, labels: np.ndarray | None, is_ordered: bool, seed: int
) -> np.ndarray:
    """Select whole clusters of training rows for early stopping; the selection may be empty.

    `cluster_ids` and the class codes `labels` have one entry per training row. If `is_ordered` is
    true, the last rows are selected, and otherwise a stratified random sample.
    """
    n_rows = len(cluster_ids)
    if is_ordered:
        n_validation_rows = max(1, n_rows // _N_VALIDATION_PARTS)
        is_validation = np.isin(cluster_ids, cluster_ids[-n_validation_rows:])
    else:
        class_ranks = rank_labels_by_frequency(labels, n_rows)
        rng = np.random.default_rng(seed)
        parts = assign_stratified_folds(cluster_ids, class_ranks, _N_VALIDATION_PARTS, rng)
        is_validation = parts == 0
    if labels is not None:  # a model cannot be scored on a class that it was not trained on
        has_unseen_class = ~np.isin(labels, labels[~is_validation])
        is_validation &= ~np.isin(cluster_ids, cluster_ids[has_unseen_class])
    if is_validation.all():
        return np.zeros(n_rows, dtype=bool)
    return is_validation


def make_cross_fitting_splits(fold: Fold) -> list[Split]:
    """Return the splits on which the conditional sampler is fitted and applied.

    That is the fold itself. If it has no training rows, it is a 5-fold split of its test rows.
    """
    if len(fold.train) > 0:
        return [(fold.train, fold.test)]
    parts = np.random.default_rng(fold.seed).permutation(fold.test) % _N_CROSS_FITTING_SPLITS
    return [(fold.test[parts != k], fold.test[parts == k]) for k in np.unique(parts)]


def get_cluster_ids(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Return the labels that a split must not divide: times, else groups, else the `rows`."""
    if dataset.time_ranks is not None:
        return dataset.time_ranks[rows]
    if dataset.groups is not None:
        return dataset.groups[rows]
    return rows


def assign_stratified_folds(
    cluster_ids: np.ndarray, class_ranks: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the fold index of each row, keeping clusters whole.

    Clusters are sorted by their rarest class, then size, then randomly, and assigned round-robin.
    Unlike `StratifiedKFold` and `StratifiedGroupKFold`, this accepts classes of any size.
    """
    _, cluster_codes, sizes = np.unique(cluster_ids, return_inverse=True, return_counts=True)
    n_clusters = len(sizes)
    strata = find_cluster_strata(cluster_codes, class_ranks)
    ranks = np.empty(n_clusters, dtype=np.intp)
    ranks[np.lexsort((rng.permutation(n_clusters), sizes, strata))] = np.arange(n_clusters)
    return ranks[cluster_codes] % n_folds


def has_group_leakage(labels: np.ndarray, splits: Iterable[Split | Fold]) -> bool:
    """Check whether any split has one of `labels` in both its training set and its test set."""
    for split in splits:
        train, test = (split.train, split.test) if isinstance(split, Fold) else split
        if np.isin(labels[test], labels[train]).any():
            return True
    return False


def compute_fold_dependence(folds: list[Fold], has_fold_models: bool) -> FoldDependence:
    """Measure how `folds` overlap; `has_fold_models` is false if one fitted model serves all."""
    # Time blocks are formed per fold, so in a time series the rows are counted instead.
    tested_ids = [
        fold.test if fold.is_ordered else np.flatnonzero(np.bincount(fold.cluster_ids))
        for fold in folds
    ]
    test_counts = np.bincount(np.concatenate(tested_ids))
    occurrences = _count_row_occurrences(folds)
    has_reused_train_rows = any((occurrences[fold.train] > 1).any() for fold in folds)
    return FoldDependence(
        n_test_appearances=float((test_counts**2).sum() / test_counts.sum()),
        shares_train_rows=has_fold_models and has_reused_train_rows,
    )


def _make_shuffled_splits(n_folds: int, dataset: Dataset, rng: np.random.Generator) -> list[Split]:
    """Partition the rows into `n_folds` shuffled, stratified test sets of whole groups."""
    check_split_count(n_folds)
    n_rows = len(dataset.input_indices)
    if n_rows < MIN_SPLIT_ROWS * n_folds:
        raise ValueError(
            f"cv={n_folds} requires at least {MIN_SPLIT_ROWS * n_folds} rows, 2 to permute in each "
            f"fold, but n_samples={n_rows}. Use fewer folds."
        )
    cluster_ids = np.arange(n_rows) if dataset.groups is None else dataset.groups
    n_clusters = cluster_ids.max() + 1
    if n_clusters < n_folds:
        raise ValueError(
            f"cv={n_folds} requires at least {n_folds} groups, but groups has {n_clusters} "
            "distinct labels. Use fewer folds."
        )

    class_ranks = rank_classes_by_frequency(dataset.target)
    fold_indices = assign_stratified_folds(cluster_ids, class_ranks, n_folds, rng)
    splits = []
    for k in range(n_folds):
        train = np.flatnonzero(fold_indices != k)
        test = dataset.target.filter_labeled_rows(np.flatnonzero(fold_indices == k))
        check_split_size(train, test)
        splits.append((_drop_test_duplicates(dataset, train, test), test))
    return splits


def _check_no_group_leakage(groups: np.ndarray | None, splits: Iterable[Split]) -> None:
    if groups is not None and has_group_leakage(groups, splits):
        raise ValueError(
            "cv puts a group on both sides of a split. With groups, use an integer cv or a "
            "splitter that keeps groups whole, such as GroupKFold. If the groups are the series of "
            "a panel, pass each row's date as time: they may then be on both sides."
        )


def _drop_test_duplicates(dataset: Dataset, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Remove the duplicates of test rows from `train`, unless too few rows would remain."""
    if dataset.duplicate_ids is None:
        return train
    retained = train[~np.isin(dataset.duplicate_ids[train], dataset.duplicate_ids[test])]
    min_rows = max(MIN_SPLIT_ROWS, _MIN_RETAINED_TRAIN_FRACTION * len(train))
    return retained if len(retained) >= min_rows else train


def _count_row_occurrences(folds: list[Fold]) -> np.ndarray:
    """Count the training and test sets that contain each row."""
    return np.bincount(np.concatenate([rows for fold in folds for rows in (fold.train, fold.test)]))


def _is_partition(folds: list[Fold]) -> bool:
    """Check whether the test sets are disjoint, and each fold trains on those of all others."""
    test_rows = np.concatenate([fold.test for fold in folds])
    if len(np.unique(test_rows)) < len(test_rows):
        return False
    return all(
        np.isin(test_rows, fold.train).sum() == len(test_rows) - len(fold.test) for fold in folds
    )


def _split_training_rows(dataset: Dataset, fold: Fold) -> list[Fold]:
    """Build inner folds: expanding windows if `fold` is ordered, and otherwise stratified folds."""
    rows = np.sort(fold.train)
    cluster_ids = get_cluster_ids(dataset, rows)
    if fold.is_ordered:
        # The first row of a cluster determines the part of all its rows.
        _, first_rows, codes = np.unique(cluster_ids, return_index=True, return_inverse=True)
        parts = first_rows[codes] * (_N_INNER_FOLDS + 1) // len(rows)
        candidates = [(rows[parts <= k], rows[parts == k + 1]) for k in range(_N_INNER_FOLDS)]
    else:
        class_ranks = rank_classes_by_frequency(dataset.target)[rows]
        rng = np.random.default_rng(fold.seed)
        parts = assign_stratified_folds(cluster_ids, class_ranks, _N_INNER_FOLDS, rng)
        candidates = [(rows[parts != k], rows[parts == k]) for k in range(_N_INNER_FOLDS)]

    splits = [(train, dataset.target.filter_labeled_rows(test)) for train, test in candidates]
    splits = [(train, test) for train, test in splits if has_enough_rows(train, test)]
    if not splits:
        return []
    clusters = _assign_test_clusters(dataset, [test for _, test in splits], fold.is_ordered)
    return [
        fold._replace(
            train=_drop_test_duplicates(dataset, train, test), test=test, cluster_ids=test_clusters
        )
        for (train, test), test_clusters in zip(splits, clusters, strict=True)
    ]


def _assign_test_clusters(
    dataset: Dataset, test_sets: list[np.ndarray], is_ordered: bool
) -> list[np.ndarray]:
    """Return the cluster IDs of the rows of each test set.

    Ordered rows without groups form blocks of consecutive times, or of consecutive rows if `time`
    was not passed. With n distinct times in all test sets, a block has about 2 * sqrt(n).
    """
    labels = [get_cluster_ids(dataset, test) for test in test_sets]
    is_grouped = dataset.groups is not None and dataset.time_ranks is None
    if not is_ordered or is_grouped:
        return labels
    block_length = 2 * np.sqrt(len(np.unique(np.concatenate(labels))))
    min_blocks = math.ceil(_MIN_TIME_BLOCKS / len(test_sets))
    return [
        _assign_time_blocks(test, times, block_length, min_blocks)
        for test, times in zip(test_sets, labels, strict=True)
    ]


def _assign_time_blocks(
    rows: np.ndarray, times: np.ndarray, block_length: float, min_blocks: int
) -> np.ndarray:
    """Divide the distinct `times` into equal blocks; return the first row of each row's block."""
    _, first_indices, time_codes = np.unique(times, return_index=True, return_inverse=True)
    n_times = len(first_indices)
    n_blocks = max(min_blocks, round(n_times / block_length))
    block_of_time = np.arange(n_times) * n_blocks // n_times
    first_time_in_block = block_of_time.searchsorted(block_of_time)
    return rows[first_indices[first_time_in_block]][time_codes]
