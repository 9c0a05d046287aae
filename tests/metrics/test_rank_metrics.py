"""Test the influence losses of ROC AUC, concordance and NDCG against reference implementations."""

from types import SimpleNamespace

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from naive import fit_with_holdout, make_data
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, ndcg_score, roc_auc_score
from sksurv.metrics import concordance_index_censored

from permsel import PermutationSelector, measure_importance
from permsel._data.samples.dataset import make_dataset
from permsel._data.splits.holdout import Holdout
from permsel._data.tables.containers import as_table
from permsel._metrics.ranking import make_auc_loss, make_concordance_loss, make_ndcg_loss


def make_holdout(y, task, sample_weight=None, groups=None):
    table = as_table(np.zeros((len(y), 1)))
    dataset = make_dataset(table, y, sample_weight, groups, task)
    cluster_ids = np.arange(len(y)) if groups is None else dataset.groups
    return Holdout(dataset, cluster_ids, 0)


def compute_rank_score(make_loss, holdout, y_score, **params):
    """Return 1 − the weighted mean of the influence loss that `make_loss` builds."""
    loss = make_loss(holdout, **params)
    return 1 - loss(holdout.target.y_encoded, y_score[None]) @ holdout.weights


def make_tied_samples(seed, decimals):
    """Return 60 scores that are rounded to `decimals`, with a target for each rank metric."""
    rng = np.random.default_rng(seed)
    return SimpleNamespace(
        y_score=rng.normal(size=60).round(decimals),
        sample_weight=rng.uniform(1, 3, size=60),
        is_event=rng.random(60) < 0.6,
        time=rng.integers(1, 4 + 3 * seed, size=60),  # from many tied times to few
        query_ids=rng.permutation(60) % 6,
        relevance=rng.integers(4, size=60),
    )


def make_rare_class_data(intercept, coefficients):
    """Return 3,000 samples of 12 features, with a logistic model on the first two."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 12))
    y = rng.random(3000) < expit(intercept + X[:, :2] @ coefficients)
    return X, y


@pytest.mark.parametrize("decimals", [0, 1, 2])
@pytest.mark.parametrize("seed", range(20))
def test_auc_loss_matches_sklearn(seed, decimals):
    samples = make_tied_samples(seed, decimals)
    holdout = make_holdout(samples.is_event, task=None, sample_weight=samples.sample_weight)
    expected = roc_auc_score(samples.is_event, samples.y_score, sample_weight=samples.sample_weight)
    assert compute_rank_score(make_auc_loss, holdout, samples.y_score) == pytest.approx(expected)


@pytest.mark.parametrize("decimals", [0, 1, 2])
@pytest.mark.parametrize("seed", range(20))
def test_concordance_loss_matches_sksurv(seed, decimals):
    samples = make_tied_samples(seed, decimals)
    signed_times = np.where(samples.is_event, samples.time, -samples.time)
    holdout = make_holdout(signed_times, task="survival")
    expected, *_ = concordance_index_censored(samples.is_event, samples.time, samples.y_score)
    score = compute_rank_score(make_concordance_loss, holdout, samples.y_score)
    assert score == pytest.approx(expected)


@pytest.mark.parametrize("decimals", [0, 1, 2])
@pytest.mark.parametrize("seed", range(20))
def test_ndcg_loss_matches_sklearn(seed, decimals):
    samples = make_tied_samples(seed, decimals)
    query_weights = np.arange(1.0, 7.0)
    holdout = make_holdout(
        samples.relevance,
        task="ranking",
        sample_weight=query_weights[samples.query_ids],
        groups=samples.query_ids,
    )
    query_masks = [samples.query_ids == query_id for query_id in range(6)]
    query_scores = [
        ndcg_score([samples.relevance[mask]], [samples.y_score[mask]], k=4) for mask in query_masks
    ]
    score = compute_rank_score(make_ndcg_loss, holdout, samples.y_score, k=4)
    assert score == pytest.approx(np.average(query_scores, weights=query_weights))


def test_concordance_loss_matches_finite_difference():
    """A sample's centered loss is the derivative of 1 − score with respect to its weight."""
    n_samples = 50
    step = 1e-4
    y, y_score = np.random.default_rng(0).normal(size=(2, n_samples))
    holdout = make_holdout(y, task="survival")
    losses = make_concordance_loss(holdout)(holdout.target.y_encoded, y_score[None])
    score = compute_rank_score(make_concordance_loss, holdout, y_score)
    for i in range(5):
        sample_weight = np.ones(n_samples)
        sample_weight[i] += step
        perturbed_holdout = make_holdout(y, task="survival", sample_weight=sample_weight)
        perturbed_score = compute_rank_score(make_concordance_loss, perturbed_holdout, y_score)
        influence = (score - perturbed_score) * n_samples / step
        assert influence == pytest.approx(losses[i] - losses.mean(), abs=1e-4)


def test_ndcg_loss_unequal_query_sizes():
    query_ids = np.repeat([0, 1, 2], [2, 30, 2])
    relevance = np.r_[0, 1, np.zeros(30), 1, 0]
    holdout = make_holdout(relevance, task="ranking", groups=query_ids)
    # Query 0 is ranked correctly, query 1 has no relevant sample, and query 2 is reversed.
    expected = np.mean([1, 1, 1 / np.log2(3)])
    assert compute_rank_score(make_ndcg_loss, holdout, np.arange(34.0)) == pytest.approx(expected)


@pytest.mark.parametrize("scoring", ["roc_auc_ovr", "roc_auc_ovr_weighted"])
def test_auc_multiclass(scoring):
    model, X, y = fit_with_holdout(
        LogisticRegression(), *make_data(task="multiclass"), n_test_samples=100
    )
    result = measure_importance(model, X, y, scoring=scoring)
    assert result.score == pytest.approx(get_scorer(scoring)(model, X, y))
    assert result.pvalues[0] < 0.001


@pytest.mark.parametrize(("scoring", "max_ratio"), [("roc_auc", 1.2), ("average_precision", 1.7)])
def test_standard_error_matches_empirical_std(scoring, max_ratio):
    X, y = make_data(task="binary", n_samples=30_000)
    model = LogisticRegression().fit(X[:300], y[:300])
    results = [
        measure_importance(model, X[rows], y[rows], scoring=scoring, random_state=rows[0])
        for rows in np.split(np.arange(30_000), 100)
    ]
    empirical_std = np.std([result.importances_mean[2] for result in results])
    mean_standard_error = np.mean([result.standard_errors[2] for result in results])
    assert 0.8 < mean_standard_error / empirical_std < max_ratio


@pytest.mark.parametrize("scoring", ["roc_auc", "balanced_accuracy"])
def test_significance_miscalibrated_probabilities(scoring):
    """Class weights make log loss insensitive, so the test must use the requested scorer."""
    X, y = make_rare_class_data(intercept=-4.5, coefficients=[1.3, 0.7])
    model = LGBMClassifier(class_weight="balanced", n_estimators=30, num_leaves=4, verbose=-1)
    selector = PermutationSelector(model, scoring=scoring, rescue=False).fit(X, y)
    assert selector.adjusted_pvalues_[0] < 0.05
    assert selector.adjusted_pvalues_[2:].min() > 0.05


def test_bounded_log_loss_power_on_rare_class():
    X, y = make_rare_class_data(intercept=-5, coefficients=[1.5, 1.2])
    selector = PermutationSelector(RandomForestClassifier(n_estimators=10), rescue=False).fit(X, y)
    assert selector.get_support(indices=True).tolist() == [0, 1]


def test_bounded_log_loss_preserves_reported_score():
    forest = RandomForestClassifier(n_estimators=3, random_state=0)
    model, X, y = fit_with_holdout(forest, *make_data(task="binary"), n_test_samples=100)
    result = measure_importance(model, X, y)
    assert result.score == pytest.approx(get_scorer("neg_log_loss")(model, X, y))
    assert result.pvalues[0] < 0.001
