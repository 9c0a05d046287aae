"""Tests for subset scores and signal detection, with SciPy's t-test as the reference."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from permsel._cross_validation.scoring import FoldScore
from permsel._data.splits.folds import FoldDependence
from permsel._data.splits.holdout import ClusterContributions
from permsel._importance.inference import MeanEstimate, estimate_mean
from permsel._selection.evaluation import SubsetEvaluator, compute_gain_retained
from permsel._selection.signal import (
    SIGNAL_ABSENT,
    SIGNAL_INCONCLUSIVE,
    SIGNAL_PRESENT,
    detect_signal,
)

N_FOLDS = 3
FOLD_SIZE = 50
DEGREES_OF_FREEDOM = N_FOLDS * FOLD_SIZE - 1
INDEPENDENT_FOLDS = FoldDependence(n_test_appearances=1, shares_train_rows=False)


def make_noise(seed):
    """Return normal noise of shape (N_FOLDS, FOLD_SIZE) with a mean of exactly 0."""
    values = np.random.default_rng(seed).normal(size=(N_FOLDS, FOLD_SIZE))
    return values - values.mean()


def make_contributions(row_values):
    return ClusterContributions(row_values / FOLD_SIZE, np.full(FOLD_SIZE, 1 / FOLD_SIZE))


def make_fold_scores(losses, scale=1):
    """Make the fold scores of a metric that is `-scale` times the mean of the row `losses`."""
    return [
        FoldScore(
            value=-scale * fold_losses.mean(),
            contributions=make_contributions(-scale * fold_losses),
            loss_contributions=make_contributions(fold_losses),
        )
        for fold_losses in losses
    ]


def test_estimate_mean_matches_t_test():
    values = 0.1 + make_noise(0)
    folds = [make_contributions(fold_values) for fold_values in values]
    standard_error = stats.sem(values, axis=None)

    single = estimate_mean(folds, INDEPENDENT_FOLDS)
    repeated = estimate_mean(folds * 2, INDEPENDENT_FOLDS._replace(n_test_appearances=2))
    for estimate in (single, repeated):
        assert estimate.value == pytest.approx(0.1)
        assert estimate.standard_error == pytest.approx(standard_error)
        assert estimate.degrees_of_freedom == pytest.approx(DEGREES_OF_FREEDOM)
    assert single.pvalues == pytest.approx(stats.ttest_1samp(values.ravel(), 0).pvalue / 2)

    dependent_folds = INDEPENDENT_FOLDS._replace(shares_train_rows=True)
    inflated = estimate_mean(folds, dependent_folds)
    assert inflated.standard_error == pytest.approx(standard_error * 2**0.5)
    one_fold = estimate_mean(folds[:1], dependent_folds)
    assert one_fold.standard_error == pytest.approx(stats.sem(values[0]))


@pytest.mark.parametrize(
    ("full_loss", "expected_scale", "expected_ratio"),
    [(8, 2, 1), (3, 3, 3 / 7), (0.1, 1, 1 / 9.9), (11, 0, 1)],
    ids=["gain", "remaining_loss", "lower_bound", "no_gain"],
)
def test_tolerance_scale(full_loss, expected_scale, expected_ratio):
    evaluator = SubsetEvaluator(
        full_scores=make_fold_scores(full_loss + make_noise(0)),
        dummy_scores=make_fold_scores(10 + make_noise(1)),
        fold_dependence=INDEPENDENT_FOLDS,
    )
    assert evaluator.tolerance_scale == pytest.approx(expected_scale)
    assert evaluator.tolerance_scale_ratio == pytest.approx(expected_ratio)


FULL_LOSSES = 3 + make_noise(0)
LOSS_INCREASES = 0.6 + make_noise(1)
INCREASE_INTERVAL = stats.ttest_1samp(LOSS_INCREASES.ravel(), 0).confidence_interval()


@pytest.fixture
def evaluator():
    """An evaluator with a tolerance scale of 3, whose score is -2 times the loss."""
    return SubsetEvaluator(
        full_scores=make_fold_scores(FULL_LOSSES, scale=2),
        dummy_scores=make_fold_scores(10 + make_noise(2), scale=2),
        fold_dependence=INDEPENDENT_FOLDS,
    )


def test_evaluate_subset_matches_paired_t_test(evaluator):
    losses = FULL_LOSSES + LOSS_INCREASES
    score = evaluator.evaluate_subset(4, make_fold_scores(losses, scale=2))
    assert score.n_columns == 4
    assert score.score == pytest.approx(-7.2)
    assert score.standard_error == pytest.approx(2 * stats.sem(losses.mean(axis=1)))
    assert score.difference == pytest.approx(-1.2)
    bias_allowance = 0.75 * (score.high - score.difference)
    assert score.low == pytest.approx(-2 * INCREASE_INTERVAL.high - bias_allowance)
    assert score.high == pytest.approx(-2 * INCREASE_INTERVAL.low)
    assert score.gain_retained == pytest.approx(6.4 / 7)
    assert score.degradation == pytest.approx(0.2)
    assert score.degradation_low == pytest.approx(INCREASE_INTERVAL.low / 3)


def test_degradation_zero_for_improvement(evaluator):
    score = evaluator.evaluate_subset(4, make_fold_scores(FULL_LOSSES - LOSS_INCREASES, scale=2))
    assert score.degradation == 0
    assert score.degradation_low == 0


@pytest.mark.parametrize(
    ("metric_increases", "loss_increases"),
    [(LOSS_INCREASES, 0), (0, LOSS_INCREASES)],
    ids=["metric_only", "loss_only"],
)
def test_degradation_low_from_metric_or_loss(evaluator, metric_increases, loss_increases):
    metric_scores = make_fold_scores(FULL_LOSSES + metric_increases, scale=2)
    fold_scores = [
        score._replace(loss_contributions=make_contributions(losses))
        for score, losses in zip(metric_scores, FULL_LOSSES + loss_increases, strict=True)
    ]
    score = evaluator.evaluate_subset(4, fold_scores)
    assert score.degradation_low == pytest.approx(INCREASE_INTERVAL.low / 3)


def test_degradation_infinite_without_gain():
    evaluator = SubsetEvaluator(
        full_scores=make_fold_scores(FULL_LOSSES),
        dummy_scores=make_fold_scores(FULL_LOSSES - 1),
        fold_dependence=INDEPENDENT_FOLDS,
    )
    score = evaluator.evaluate_subset(4, make_fold_scores(FULL_LOSSES + LOSS_INCREASES))
    assert score.degradation == np.inf


def test_gain_retained_bounds_invert_t_test():
    full_gains = 2 + make_noise(0).ravel()
    subset_gains = 0.7 * full_gains + make_noise(1).ravel()
    estimates = [
        MeanEstimate(gains.mean(), stats.sem(gains), DEGREES_OF_FREEDOM)
        for gains in (subset_gains, full_gains, subset_gains - full_gains)
    ]
    ratio, low, high = compute_gain_retained(*estimates)
    assert ratio == pytest.approx(0.7)
    assert low < ratio < high
    for bound in (low, high):
        assert stats.ttest_1samp(subset_gains - bound * full_gains, 0).pvalue == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("gain", "loss_std", "covariance", "is_rank_based", "expected"),
    [
        pytest.param(0.1, 0.1, 0, False, SIGNAL_PRESENT, id="significant_gain"),
        pytest.param(0, 0.1, 1, False, SIGNAL_PRESENT, id="significant_covariance"),
        pytest.param(3, 99, 0, False, SIGNAL_PRESENT, id="large_gain"),
        pytest.param(2, 99, 0, False, SIGNAL_INCONCLUSIVE, id="noisy_gain"),
        pytest.param(0, 1, 0, False, SIGNAL_ABSENT, id="no_gain"),
        pytest.param(1, 1, 0, True, SIGNAL_PRESENT, id="rank_metric_significant_gain"),
        pytest.param(3, 99, 1, True, SIGNAL_ABSENT, id="rank_metric_large_gain"),
    ],
)
def test_detect_signal(gain, loss_std, covariance, is_rank_based, expected):
    y_encoded = make_noise(0)
    target = SimpleNamespace(y_encoded=y_encoded, observed_mask=np.ones_like(y_encoded, dtype=bool))
    context = SimpleNamespace(
        data=SimpleNamespace(target=target),
        config=SimpleNamespace(metric=SimpleNamespace(is_rank_based=is_rank_based)),
    )
    full_scores = make_fold_scores(10 - gain + loss_std * make_noise(1))
    fold_results = [
        SimpleNamespace(score=score, prediction_covariance=make_contributions(row_covariances))
        for score, row_covariances in zip(full_scores, covariance + make_noise(2), strict=True)
    ]
    dummy_scores = make_fold_scores(np.full((N_FOLDS, FOLD_SIZE), 10.0))
    assert detect_signal(context, fold_results, dummy_scores, INDEPENDENT_FOLDS) == expected
