"""Detect splits that are not a random sample of the rows, such as runs, regions or periods.

Under such splits, a noise feature can appear significant only if its values are clustered, so the
tests look at the columns of X. Each element is reduced to its sign relative to the median of its
column. The tests use Bernstein's inequality, which also holds for rare values, so the false alarm
rate on random splits is at most `_ALPHA`.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from permsel._data.features.grouping import factorize_rows
from permsel._data.samples.dataset import Dataset
from permsel._data.splits.folds import Fold
from permsel._data.tables.base import Table
from permsel._utils.chunking import split_into_chunks

_ALPHA = 1e-3  # family-wise, over all columns

# The tests read a sample of the rows that fits into one chunk, within these bounds.
_MAX_ELEMENTS_PER_CHUNK = 4_000_000
_MIN_SAMPLE_ROWS = 2_000
_MAX_SAMPLE_ROWS = 20_000
_MAX_ADJACENT_PAIRS = 2_000

# If the test sets have a smaller fraction of a column's variance, permuting within a test set
# underestimates its importance by more than 20%.
_MIN_VARIANCE_RATIO = 0.8
_MIN_BLOCKS = 5  # a t-test over fewer clusters has almost no power
# A test set is contiguous if it has over this fraction of the rows between its first and its last.
_MIN_CONTIGUOUS_FRACTION = 0.8
# Test rows count as seen, or as unseen, in training if this fraction of them is.
_MAJORITY_FRACTION = 0.9
# y depends on the date if its correlation within dates exceeds both bounds.
_MIN_WITHIN_DATE_CORRELATION = 0.1
_MIN_WITHIN_DATE_Z_SCORE = 5


class FoldShiftStatistics(NamedTuple):
    """A comparison of the test sets with all rows of their folds; shapes are (n_columns,)."""

    mean_shift: np.ndarray  # test statistic minus its critical value: positive if significant
    variance_ratio: np.ndarray  # variance in the test sets / in the folds; NaN if that is 0


def find_blocks(
    table: Table, folds: Sequence[Fold], shift: FoldShiftStatistics
) -> np.ndarray | None:
    """Return a block code for each row if the splits are not random, and otherwise None.

    A block is a set of rows that are always in the same test sets. If the blocks are too few for a
    significance test, each is subdivided. A row that is in no test set is a block by itself.
    """
    mean_shift = shift.mean_shift
    if mean_shift.max() <= 0 and not _has_autocorrelated_column(table, folds):
        return None

    blocks = np.zeros(table.n_rows, dtype=np.intp)  # 0 remains for rows that are in no test set
    for fold in folds:
        codes, _ = pd.factorize(blocks[fold.test])
        blocks[fold.test] = blocks.max() + 1 + codes
    test_rows = np.flatnonzero(blocks)
    test_blocks = blocks[test_rows]

    # Subdivide contiguous test sets by row index, and others by the column that shifts the most.
    if all(len(fold.test) > _MIN_CONTIGUOUS_FRACTION * np.ptp(fold.test) for fold in folds):
        coordinates = test_rows
    else:
        coordinates = _get_encoded_column(table, int(mean_shift.argmax()))[test_rows]
    quantiles = pd.Series(coordinates).groupby(test_blocks).rank(pct=True, na_option="bottom")
    n_parts = math.ceil(_MIN_BLOCKS / len(np.unique(test_blocks)))
    parts = np.ceil(quantiles.to_numpy() * n_parts)

    labels = -1 - np.arange(table.n_rows)
    labels[test_rows] = factorize_rows(np.array([test_blocks, parts]))
    block_codes, _ = pd.factorize(labels)
    return block_codes


def find_low_fold_variance_columns(
    table: Table, folds: Sequence[Fold], shift: FoldShiftStatistics
) -> np.ndarray:
    """Return the mask of the columns that vary much less within a test set than within its fold.

    A categorical column is excluded if its test values are unseen in training. A
    model memorizes the training categories, so substituting one of them would look like a signal.
    """
    is_constant = shift.variance_ratio == 0
    is_shifted = (shift.variance_ratio < _MIN_VARIANCE_RATIO) & (shift.mean_shift > 0)
    has_low_variance = is_constant | is_shifted
    for j in table.encoding.categorical_columns:
        if has_low_variance[j]:
            values = _get_encoded_column(table, j)
            has_low_variance[j] = _compute_seen_fraction(values, folds) > 1 - _MAJORITY_FRACTION
    return has_low_variance


def find_leaking_date_column(
    dataset: Dataset, folds: Sequence[Fold], date_columns: Sequence[int]
) -> int | None:
    """Return the first of `date_columns` whose test dates also occur in training, or None.

    The result is None if the folds are chronological in any of `date_columns`. Unless the folds are
    ordered, a column counts only if y is correlated within a date: dates of birth repeat too.
    """
    all_dates = dataset.table.get_encoded_columns(np.array(date_columns, dtype=np.intp))
    if any(_is_chronological(dates, folds) for dates in all_dates):
        return None
    for column, dates in zip(date_columns, all_dates, strict=True):
        is_seen = _compute_seen_fraction(dates, folds) > _MAJORITY_FRACTION
        if is_seen and (folds[0].is_ordered or _is_target_correlated_within_dates(dataset, dates)):
            return column
    return None


def compute_fold_shift(table: Table, folds: Sequence[Fold]) -> FoldShiftStatistics:
    """Compare the mean and variance of each column's signs between test sets and whole folds."""
    n_folds = len(folds)
    n_sample_rows = int(
        np.clip(_MAX_ELEMENTS_PER_CHUNK // table.n_columns, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS)
    )
    rows = np.sort(np.random.default_rng(0).permutation(table.n_rows)[:n_sample_rows])
    in_test = np.zeros((len(rows), n_folds), dtype=np.float32)
    in_fold = np.zeros_like(in_test)
    for k, fold in enumerate(folds):
        in_test[:, k] = np.isin(rows, fold.test, kind="table")
        in_fold[:, k] = in_test[:, k] + np.isin(rows, fold.train, kind="table")
    test_sizes = in_test.sum(axis=0).clip(min=1)
    fold_sizes = in_fold.sum(axis=0).clip(min=1)

    # The exponents of a column sum to about half a chi-squared variable with `n_folds` degrees of
    # freedom. This is the Laurent-Massart bound on its upper quantile.
    log_level = np.log(table.n_columns / _ALPHA)
    critical_value = log_level + (n_folds / 2 + np.sqrt(n_folds * log_level))

    mean_shifts = []
    variance_ratios = []
    for signs in _iter_median_signs(table, rows):
        test_mean, test_variance = _compute_sign_moments(signs, in_test, test_sizes)
        fold_mean, fold_variance = _compute_sign_moments(signs, in_fold, fold_sizes)
        exponents = _compute_bernstein_exponent(
            total=test_sizes * (test_mean - fold_mean),
            variance=np.minimum(test_sizes, fold_sizes - test_sizes) * fold_variance,
            max_term=1 + np.abs(fold_mean),
        )
        mean_shifts.append(exponents.sum(axis=1) - critical_value)
        unbiased_test_variance = test_variance * test_sizes / np.maximum(test_sizes - 1, 1)
        with np.errstate(invalid="ignore"):
            variance_ratios.append(unbiased_test_variance.sum(axis=1) / fold_variance.sum(axis=1))
    return FoldShiftStatistics(
        mean_shift=np.concatenate(mean_shifts), variance_ratio=np.concatenate(variance_ratios)
    )


def _compute_sign_moments(
    signs: np.ndarray, masks: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the mean and variance of `signs` over each fold's rows, as (n_columns, n_folds).

    `masks` has shape (n_rows, n_folds), and `sizes` holds its column sums.
    """
    mean = signs @ masks / sizes
    mean_square = np.abs(signs) @ masks / sizes
    return mean, mean_square - mean**2


def _has_autocorrelated_column(table: Table, folds: Sequence[Fold]) -> bool:
    """Check whether the test sets are runs of rows, and a column has positive autocorrelation.

    This detects short-range dependence, which does not shift the means of the test sets.
    """
    # A pair of adjacent rows in one test set is represented by its first row.
    sorted_tests = [np.sort(fold.test) for fold in folds]
    pair_starts = np.concatenate([test[:-1][np.diff(test) == 1] for test in sorted_tests])
    test_sizes = [len(test) for test in sorted_tests]
    # The fraction of test rows that start a pair is about `random_fraction` in random splits and 1
    # in contiguous ones. The threshold is their midpoint.
    random_fraction = np.mean(test_sizes) / table.n_rows
    if len(pair_starts) < (1 + random_fraction) / 2 * sum(test_sizes):
        return False

    pair_starts = np.unique(pair_starts)
    pair_starts = pair_starts[pair_starts % 2 == 0]  # so that the pairs are disjoint
    pair_starts = np.random.default_rng(0).permutation(pair_starts)[:_MAX_ADJACENT_PAIRS]
    if len(pair_starts) == 0:
        return False
    for signs in _iter_median_signs(table, np.concatenate([pair_starts, pair_starts + 1])):
        mean = signs.mean(axis=1)
        first, second = np.split(signs - mean[:, None], 2, axis=1)
        exponents = _compute_bernstein_exponent(
            total=np.einsum("ji,ji->j", first, second).clip(min=0),
            variance=len(pair_starts) * signs.var(axis=1) ** 2,
            max_term=(1 + np.abs(mean)) ** 2,
        )
        if exponents.max() > np.log(table.n_columns / _ALPHA):
            return True
    return False


def _iter_median_signs(table: Table, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the signs of the elements relative to their column's median, for chunks of columns.

    Each chunk has shape (chunk size, len(rows)). A missing value counts as the largest value.
    """
    sample = table.take(rows)
    middle = len(rows) // 2
    chunk_size = max(1, _MAX_ELEMENTS_PER_CHUNK // len(rows))
    for columns in split_into_chunks(np.arange(table.n_columns), chunk_size):
        values = sample.get_encoded_columns(columns)
        values[np.isnan(values)] = np.inf
        medians = np.partition(values, middle, axis=1)[:, [middle]]
        yield (values > medians).astype(np.float32) - (values < medians)


def _compute_bernstein_exponent(
    total: np.ndarray, variance: np.ndarray, max_term: np.ndarray
) -> np.ndarray:
    """Compute -log of Bernstein's bound on the probability of a sum as large as `total`.

    The sum has this `variance`, and its terms are centered and at most `max_term` in magnitude.
    """
    return total**2 / np.maximum(2 * variance + 2 / 3 * max_term * np.abs(total), 1e-9)


def _get_encoded_column(table: Table, column: int) -> np.ndarray:
    return table.get_encoded_columns(np.array([column]))[0]


def _compute_seen_fraction(values: np.ndarray, folds: Sequence[Fold]) -> float:
    """Compute the fraction of non-missing test `values` that occur in their fold's training set."""
    codes, _ = pd.factorize(values)
    n_seen = 0
    n_present = 0
    for fold in folds:
        test_codes = codes[fold.test]
        test_codes = test_codes[test_codes >= 0]
        n_seen += int(np.isin(test_codes, codes[fold.train]).sum())
        n_present += len(test_codes)
    return n_seen / max(1, n_present)


def _is_chronological(dates: np.ndarray, folds: Sequence[Fold]) -> bool:
    return all(dates[fold.train].max() <= dates[fold.test].min() for fold in folds)


def _is_target_correlated_within_dates(dataset: Dataset, dates: np.ndarray) -> bool:
    """Test the rank correlation of the first output between random pairs of rows of one date."""
    order = np.random.default_rng(0).permutation(len(dates))
    order = order[np.argsort(dates[order], kind="stable")]
    ranks = rankdata(np.nan_to_num(dataset.target.y_encoded[0]))[order]
    ranks -= ranks.mean()
    variance = ranks.var()
    if variance == 0:
        return False
    is_same_date = np.diff(dates[order]) == 0
    products = (ranks[1:] * ranks[:-1])[is_same_date] / variance
    significance_bound = _MIN_WITHIN_DATE_Z_SCORE / np.sqrt(len(products))
    return bool(products.mean() > max(_MIN_WITHIN_DATE_CORRELATION, significance_bound))
