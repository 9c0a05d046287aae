"""Test the handling of outliers and skewness in a regression target.

y is never modified: either the loss is selected to suit it, or a warning lists the outliers.
"""

from functools import partial

import numpy as np
import pytest
from naive import fit_selector
from scipy.special import expit, huber
from sklearn.linear_model import QuantileRegressor, Ridge
from sklearn.metrics import make_scorer, mean_tweedie_deviance, median_absolute_error
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_score

from permsel import PermutationSelector, measure_importance
from permsel._data.samples.dataset import make_dataset
from permsel._data.splits.folds import make_folds
from permsel._data.tables.containers import as_table
from permsel._metrics.losses import compute_optimal_constant, huber_loss
from permsel._metrics.outliers import select_loss
from permsel._metrics.registry import HUBER_NAME, SQUARED_ERROR, TWEEDIE_NAME, MetricSpec
from permsel._training.default.fitting import Schedule
from permsel._training.default.trainer import DefaultTrainer

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MSE = SQUARED_ERROR.name
SENTINEL = 9999


def make_features_and_signal(rng, n_samples=1000):
    """Return X with 12 features, and a linear combination of the first three."""
    X = rng.normal(size=(n_samples, 12))
    return X, X[:, :3] @ [1, 0.7, 0.5]


def make_linear_data():
    rng = np.random.default_rng(0)
    X, signal = make_features_and_signal(rng)
    return X, signal + rng.normal(size=len(X))


def insert_sentinel(y, sentinel=SENTINEL, rows=0):
    """Return a copy of `y` that holds `sentinel` at `rows`."""
    y = y.copy()
    y[rows] = sentinel
    return y


def select_loss_name(y, cv=5):
    dataset = make_dataset(as_table(np.ones((len(y), 1))), y, None, None, "regression")
    return select_loss(dataset, make_folds(cv, dataset, 0)).loss.name


def fit_default_model(dataset, fold, loss):
    """Fit the default model on a short schedule on the training rows of `fold`."""
    return (
        DefaultTrainer(dataset, False, loss)
        .prepare_inputs(1)
        .fit(fold, 1, schedules=[Schedule(5, 2, 0.5)])
    )


def assert_cv_scores_match_loss(selector, y, loss_function):
    folds = zip(selector.test_indices_, selector.oof_predictions_, strict=True)
    expected = [-loss_function(y[test_rows], y_pred) for test_rows, y_pred in folds]
    np.testing.assert_allclose(selector.cv_scores_, expected)


# Each value holds the expected loss and a function that samples y.
LOSS_SELECTION_CASES = {
    "normal": (MSE, lambda rng: rng.normal(size=2000)),
    "small_normal": (MSE, lambda rng: rng.normal(size=30)),
    "student_t": (MSE, lambda rng: rng.standard_t(6, 2000)),
    "gamma": (MSE, lambda rng: rng.gamma(4, size=2000)),
    "poisson": (MSE, lambda rng: rng.poisson(3, 2000)),
    "single_nonzero": (MSE, lambda rng: np.r_[0.5, np.zeros(1999)]),
    "constant": (MSE, lambda rng: np.full(2000, 0.5)),
    "lognormal": (TWEEDIE_NAME, lambda rng: rng.lognormal(size=2000)),
    "rare_counts": (TWEEDIE_NAME, lambda rng: rng.poisson(0.1, 2000)),
    "zero_inflated": (
        TWEEDIE_NAME,
        lambda rng: rng.exponential(size=2000) * (rng.random(2000) < 0.04),
    ),
    "bimodal": (
        TWEEDIE_NAME,
        lambda rng: np.where(rng.random(2000) < 0.04, 500, 1) * rng.gamma(8, size=2000),
    ),
    "cauchy": (HUBER_NAME, lambda rng: rng.standard_cauchy(2000)),
    "normal_with_sentinel": (HUBER_NAME, lambda rng: insert_sentinel(rng.normal(size=2000))),
    "positive_with_sentinel": (HUBER_NAME, lambda rng: insert_sentinel(rng.normal(50, 9, 2000))),
    "rare_counts_with_sentinel": (HUBER_NAME, lambda rng: insert_sentinel(rng.poisson(0.1, 2000))),
    "lognormal_with_negative_sentinel": (
        HUBER_NAME,
        lambda rng: insert_sentinel(rng.lognormal(size=2000), sentinel=-999),
    ),
    "frequent_sentinel": (
        HUBER_NAME,
        lambda rng: np.where(rng.random(2000) < 0.06, SENTINEL, rng.normal(50, 9, 2000)),
    ),
}


@pytest.mark.parametrize(
    ("expected", "sample_y"), LOSS_SELECTION_CASES.values(), ids=LOSS_SELECTION_CASES
)
def test_select_loss_target_distribution(expected, sample_y):
    loss_names = {select_loss_name(sample_y(np.random.default_rng(seed))) for seed in range(10)}
    assert loss_names == {expected}


def test_select_loss_all_zero_training_fold():
    rng = np.random.default_rng(0)
    X, _ = make_features_and_signal(rng)
    y = rng.exponential(size=1000) * (np.arange(1000) > 850)
    assert select_loss_name(y) == TWEEDIE_NAME
    assert select_loss_name(y, cv=list(TimeSeriesSplit().split(y))) == MSE

    # If the deviance is requested anyway, the model predicts 0.
    dataset = make_dataset(as_table(X), y, None, None, None)
    (fold,) = make_folds([(np.arange(500), np.arange(500, 1000))], dataset, 0)
    model = fit_default_model(dataset, fold, MetricSpec(TWEEDIE_NAME, {"power": 1.3}))
    assert model.predict(X).max() < 1e-9


@pytest.mark.parametrize("rows", [[7], list(range(7, 27))], ids=["1_row", "20_rows"])
@pytest.mark.parametrize("sentinel", [SENTINEL, -1e12, 9.97e36])
def test_default_model_sentinel_in_y(rows, sentinel):
    X, y = make_linear_data()
    y = insert_sentinel(y, sentinel=sentinel, rows=rows)
    with pytest.warns(UserWarning, match=r"row 7 \(y = .*Huber") as warning_records:
        selector = fit_selector(X, y)
    assert len(warning_records) == 1
    assert selector.scoring_ == HUBER_NAME
    assert selector.get_support(indices=True).tolist() == [0, 1, 2]
    assert (selector.adjusted_pvalues_[:3] < 0.001).all()
    assert y[7] == sentinel


def test_cv_scores_huber_loss():
    X, y = make_linear_data()
    y = insert_sentinel(y)
    with pytest.warns(UserWarning, match="delta"):
        selector = fit_selector(X, y, task="regression")
    delta = float(selector.notes_[0].removesuffix(".").split()[-1])
    assert_cv_scores_match_loss(
        selector, y, lambda y_true, y_pred: huber(delta, y_true - y_pred).mean()
    )
    assert selector.method_ == "exact"
    # The dummy model predicts the Huber location. The sentinel would shift the mean by 10.
    assert 0.2 < selector.cv_scores_.mean() - selector.constant_score_ < 1


def test_cv_scores_tweedie_deviance():
    X, y = make_linear_data()
    y = np.exp(y / 1.5)
    selector = fit_selector(X, y, task="regression")
    assert "Tweedie deviance of power 1.3" in selector.notes_[0]
    assert_cv_scores_match_loss(selector, y, partial(mean_tweedie_deviance, power=1.3))
    assert selector.method_ == "exact"


@pytest.mark.parametrize("seed", range(3))
def test_optimal_constant_huber_loss(seed):
    rng = np.random.default_rng(seed)
    y = rng.pareto(1, size=99)
    sample_weight = rng.random(99)
    loss = partial(huber_loss, delta=2.0)
    constant = compute_optimal_constant(loss, y, sample_weight)
    total_losses = [loss(y[None], constant + step) @ sample_weight for step in (-1e-4, 0, 1e-4)]
    assert np.argmin(total_losses) == 1


@pytest.mark.parametrize("scoring", [None, "r2", "neg_mean_absolute_error"])
@pytest.mark.filterwarnings("ignore::permsel.NoSignalWarning")
def test_outlier_warning_explicit_estimator(scoring):
    """The estimator receives y unchanged."""
    X, y = make_linear_data()
    y[7] = SENTINEL
    with pytest.warns(UserWarning, match=r"row 7 \(y = 9999.*neg_mean_absolute_error"):
        selector = fit_selector(X, y, Ridge(), cv=KFold(), scoring=scoring)
    expected = cross_val_score(Ridge(), X, y, cv=KFold(), scoring=scoring or MSE)
    np.testing.assert_allclose(selector.cv_scores_, expected)


@pytest.mark.filterwarnings("ignore::permsel.NoSignalWarning")
def test_outlier_warning_explicit_scoring():
    """The requested metric is not replaced by a robust one."""
    X, y = make_linear_data()
    y[7] = SENTINEL
    with pytest.warns(UserWarning, match="row 7 "):
        selector = fit_selector(X, y, scoring=MSE)
    assert selector.cv_scores_.mean() < -9000


def test_outlier_warning_measure_importance():
    X, y = make_linear_data()
    y[7] = SENTINEL
    model = Ridge().fit(X[500:], y[500:])
    with pytest.warns(UserWarning, match="row 7 "):
        measure_importance(model, X[:500], y[:500])


@pytest.mark.parametrize(
    ("model", "scoring"),
    [(None, "neg_mean_absolute_error"), (QuantileRegressor(alpha=0), None)],
    ids=["robust_scoring", "robust_estimator"],
)
def test_outlier_warning_remedy_restores_power(model, scoring):
    X, y = make_linear_data()
    y[7] = SENTINEL
    selector = fit_selector(X, y, model, scoring=scoring)
    assert (selector.adjusted_pvalues_[:3] < 0.001).all()


def test_non_decomposable_metric_huber_surrogate():
    X, y = make_linear_data()
    scorer = make_scorer(median_absolute_error, greater_is_better=False)
    with pytest.warns(UserWarning, match="trained and tested by a Huber loss"):
        selector = fit_selector(X, insert_sentinel(y), scoring=scorer)
    assert selector.get_support(indices=True).tolist() == [0, 1, 2]


def test_outliers_explained_by_feature():
    X, y = make_linear_data()
    X[:, 3] = np.arange(1000) % 100 == 0
    y = y + 500 * X[:, 3]
    assert fit_selector(X, y, Ridge(alpha=1e-6)).notes_ == []
    with pytest.warns(UserWarning, match="Huber"):
        selector = fit_selector(X, y)
    assert selector.support_[:4].all()


def test_zero_inflated_target_single_small_value():
    """One small value among zeros and large values barely changes the result."""
    rng = np.random.default_rng(0)
    X, signal = make_features_and_signal(rng, n_samples=6000)
    X[:, 3] = X[:, 3] > 0
    is_nonzero = rng.random(6000) < expit(signal - 4)
    y = is_nonzero * (1000 + 4000 * X[:, 3]) * rng.gamma(8, size=6000)
    expected_score = fit_selector(X, y).cv_scores_.mean()
    y[y.argmax()] = 25
    selector = fit_selector(X, y)
    assert selector.support_[[0, 1, 3]].all()
    assert selector.cv_scores_.mean() == pytest.approx(expected_score, rel=0.03)


@pytest.mark.parametrize("scoring", [None, "neg_mean_poisson_deviance"])
def test_compound_poisson_target_exposure_weights(scoring):
    """The target is an insurance policy's total claim size per unit of exposure."""
    n_samples = 30_000
    rng = np.random.default_rng(1)
    X, _ = make_features_and_signal(rng, n_samples=n_samples)
    exposure = rng.beta(1, 0.7, size=n_samples).clip(min=0.003)
    claim_counts = rng.poisson(0.1 * exposure * np.exp(0.5 * X[:, 0] + 0.35 * X[:, 1]))
    claim_sizes = rng.lognormal(7, 1.4, size=claim_counts.sum())
    policy_ids = np.arange(n_samples).repeat(claim_counts)
    y = np.bincount(policy_ids, weights=claim_sizes, minlength=n_samples) / exposure
    selector = PermutationSelector(scoring=scoring).fit(X, y, sample_weight=exposure)
    assert selector.support_[:2].all()


# Each function samples a target whose extreme values are genuine.
HEAVY_TAILED_SAMPLERS = {
    "lognormal": lambda signal, rng: np.exp(0.5 * signal + rng.normal(size=len(signal))),
    "pareto": lambda signal, rng: np.exp(0.4 * signal) * (1 + rng.pareto(1.5, len(signal))),
    "zero_inflated": lambda signal, rng: (
        (rng.random(len(signal)) < expit(signal - 3)) * rng.gamma(2, size=len(signal))
    ),
    "counts": lambda signal, rng: rng.poisson(0.2 * np.exp(0.6 * signal)),
    "bimodal": lambda signal, rng: (
        np.where(rng.random(len(signal)) < expit(signal - 3.5), 500, 1)
        * rng.gamma(8, size=len(signal))
    ),
    "student_t": lambda signal, rng: signal + rng.standard_t(1.5, len(signal)),
}


def evaluate_scoring(scoring, sample_y):
    """Return the log of the out-of-fold squared error and the selection quality, over 4 seeds.

    The quality counts +1 per relevant feature that is selected, and −1/3 per irrelevant one.
    """
    log_errors = []
    qualities = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, signal = make_features_and_signal(rng, n_samples=1500)
        y = sample_y(signal, rng)
        selector = fit_selector(X, y, scoring=scoring, task="regression")
        residuals = y[np.hstack(selector.test_indices_)] - np.hstack(selector.oof_predictions_)
        log_errors.append(np.log(residuals @ residuals))
        qualities.append(selector.support_[:3].sum() - selector.support_[3:].sum() / 3)
    return np.mean(log_errors), np.mean(qualities)


@pytest.mark.parametrize("sample_y", HEAVY_TAILED_SAMPLERS.values(), ids=HEAVY_TAILED_SAMPLERS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_selected_loss_not_worse_than_squared_error(sample_y):
    log_error, quality = evaluate_scoring(None, sample_y)
    mse_log_error, mse_quality = evaluate_scoring(MSE, sample_y)
    assert log_error <= mse_log_error + 0.01
    assert quality >= mse_quality - 0.25
