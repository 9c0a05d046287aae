"""The combined test of a score and its surrogate loss."""

import numpy as np
from naive import make_fold_importances
from scipy import stats

from permsel._data.splits.folds import FoldDependence
from permsel._data.splits.holdout import SufficientStatistics
from permsel._importance.inference import compute_pvalues

INDEPENDENT_FOLDS = FoldDependence(1, shares_train_rows=False)
WEIGHTS = np.full(50, 1 / 50)


def make_statistics(means):
    """Return the statistics of 50 clusters, for features with these means and unit variance."""
    noise = stats.zscore(np.random.default_rng(0).normal(size=50))
    return SufficientStatistics.from_totals(np.add.outer(means, noise) / 50, WEIGHTS)


def make_fold(loss_means, score_means=None):
    score_statistics = None if score_means is None else make_statistics(score_means)
    return make_fold_importances(make_statistics(loss_means), WEIGHTS, score_statistics)


def test_surrogate_and_score_share_alpha():
    loss_means = [0.4, 0.01, 9]
    _, (single_pvalue, *_) = compute_pvalues([make_fold(loss_means)], INDEPENDENT_FOLDS)
    fold = make_fold(loss_means, score_means=[0.01, 0.4, -1])
    _, pvalues = compute_pvalues([fold], INDEPENDENT_FOLDS)
    np.testing.assert_allclose(pvalues, [single_pvalue / 0.8, single_pvalue / 0.2, 0.5])
