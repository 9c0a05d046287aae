"""Test the construction of folds, inner folds and validation sets."""

import numpy as np
import pytest
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

from permsel._data.samples.dataset import make_dataset
from permsel._data.splits.folds import (
    FoldDependence,
    compute_fold_dependence,
    make_all_rows_fold,
    make_cross_fitting_splits,
    make_folds,
    make_inner_folds,
    make_validation_mask,
)
from permsel._data.splits.splitters import materialize_splits
from permsel._data.tables.containers import as_table


def make_range_dataset(n_rows=120, sample_weight=None):
    table = as_table(np.arange(n_rows)[:, None])
    return make_dataset(table, np.arange(n_rows) + 0.5, sample_weight, groups=None, task=None)


def test_make_folds_time_series_blocks():
    dataset = make_range_dataset(n_rows=500)
    splits = list(TimeSeriesSplit(2, test_size=200).split(range(500)))
    folds = make_folds(splits, dataset, seed=0)
    assert folds[0].is_ordered
    # 400 test rows give blocks of 2 * sqrt(400) rows.
    np.testing.assert_array_equal(folds[1].cluster_ids, np.repeat(range(300, 500, 40), 40))
    assert compute_fold_dependence(folds, has_fold_models=True) == FoldDependence(
        n_test_appearances=1, shares_train_rows=True, has_adjacent_blocks=False
    )

    inner_folds = make_inner_folds(dataset, folds)[0]
    bounds = [(len(fold.train), fold.test[0], fold.test[-1]) for fold in inner_folds]
    assert bounds == [(25, 25, 49), (50, 50, 74), (75, 75, 99)]


def test_fold_dependence_overlapping_test_sets():
    first, second, train = np.split(np.arange(120), 3)
    splits = [(train, first), (train, np.concatenate([first, second]))]
    folds = make_folds(splits, make_range_dataset(), seed=0)
    assert compute_fold_dependence(folds, has_fold_models=True) == FoldDependence(
        n_test_appearances=5 / 3, shares_train_rows=True, has_adjacent_blocks=False
    )
    assert not compute_fold_dependence(folds, has_fold_models=False).shares_train_rows
    assert not compute_fold_dependence(folds[:1], has_fold_models=True).shares_train_rows


def test_make_all_rows_fold_excludes_unused_rows():
    test, _, train = np.split(np.arange(120), 3)
    folds = make_folds([(train, test)], make_range_dataset(), seed=0)
    np.testing.assert_array_equal(make_all_rows_fold(folds).train, np.concatenate([test, train]))


def test_make_folds_skips_split_with_too_few_rows():
    splits = list(KFold(3).split(range(120)))
    folds = make_folds(splits, make_range_dataset(sample_weight=np.arange(120) >= 39), seed=0)
    sizes = [(fold.split_index, len(fold.train), len(fold.test)) for fold in folds]
    assert sizes == [(1, 41, 40), (2, 41, 40)]


def test_make_folds_no_split_left_error():
    splits = list(KFold(3).split(range(120)))
    with pytest.raises(ValueError, match="leave no split"):
        make_folds(splits, make_range_dataset(sample_weight=np.arange(120) < 40), seed=0)


@pytest.mark.parametrize(("n_folds", "expected_inner_folds"), [(2, 3), (3, 2), (7, 6), (8, 3)])
def test_make_inner_folds_count(n_folds, expected_inner_folds):
    dataset = make_range_dataset()
    folds = make_folds(n_folds, dataset, seed=0)
    for fold, inner_folds in zip(folds, make_inner_folds(dataset, folds), strict=True):
        assert len(inner_folds) == expected_inner_folds
        inner_test_rows = np.concatenate([inner_fold.test for inner_fold in inner_folds])
        assert sorted(inner_test_rows) == sorted(fold.train)


@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        pytest.param(2, None, id="2_folds"),
        pytest.param(5, None, id="5_folds"),
        pytest.param(10, None, id="10_folds"),
        pytest.param(ShuffleSplit(2), None, id="shuffle_split"),
        pytest.param(TimeSeriesSplit(), None, id="time_series"),
        pytest.param(2, np.arange(300) // 5, id="2_folds-groups"),
        pytest.param(5, np.arange(300) // 5, id="5_folds-groups"),
        pytest.param(10, np.arange(300) // 5, id="10_folds-groups"),
        pytest.param(TimeSeriesSplit(), np.arange(300) // 5, id="time_series-groups"),
    ],
)
def test_make_inner_folds_within_training_rows(regression_data, cv, groups):
    X, y = regression_data
    dataset = make_dataset(as_table(X), y, sample_weight=None, groups=groups, task=None)
    if not isinstance(cv, int):
        cv = materialize_splits(cv, X, y, groups, dataset, 0)
    folds = make_folds(cv, dataset, seed=0)
    cluster_ids = np.arange(300) if groups is None else groups
    for fold, inner_folds in zip(folds, make_inner_folds(dataset, folds), strict=True):
        assert len(inner_folds) >= 3
        for inner in inner_folds:
            assert np.isin(np.concatenate([inner.train, inner.test]), fold.train).all()
            assert not np.isin(cluster_ids[inner.test], cluster_ids[inner.train]).any()
            if fold.is_ordered:
                assert inner.train.max() < inner.test.min()


def test_validation_mask_ordered_rows():
    mask = make_validation_mask(np.arange(70), labels=None, is_ordered=True, seed=0)
    assert mask.tolist() == [False] * 60 + [True] * 10


def test_validation_mask_keeps_every_class_in_training():
    labels = np.array([0] * 69 + [1])
    mask = make_validation_mask(np.arange(70), labels=labels, is_ordered=True, seed=0)
    assert np.flatnonzero(mask).tolist() == list(range(60, 69))


def test_validation_mask_single_cluster():
    assert not make_validation_mask(np.zeros(70), labels=None, is_ordered=False, seed=0).any()


def test_validation_mask_size():
    assert make_validation_mask(np.arange(70), labels=None, is_ordered=False, seed=0).sum() == 10


def test_cross_fitting_splits_without_training_rows():
    (fold,) = make_folds(None, make_range_dataset(), seed=0)
    splits = make_cross_fitting_splits(fold)
    sizes = [(len(train), len(test), len({*train, *test})) for train, test in splits]
    assert sizes == [(96, 24, 120)] * 5
