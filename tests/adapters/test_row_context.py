"""Test that a model receives rows as in scikit-learn: with their index, and unbatched if needed."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from naive import BlackBoxEstimator, fit_selector
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from sklearn.svm import SVC, SVR

from permsel import PermutationSelector, measure_importance

NEG_MSE = "neg_mean_squared_error"
UNLABELED = -1


@pytest.fixture
def time_series():
    """Return 500 daily rows, whose y depends on `b` and on the previous day's `a`."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2020", periods=500)
    X = pd.DataFrame(rng.normal(size=(500, 3)), index=days, columns=list("abc"))
    X["flag"] = (rng.random(500) < 0.3).astype(float)
    X["weekday"] = days.weekday.astype(float)
    y = 2 * X["a"].shift(fill_value=0) + X["b"] + 0.5 * rng.normal(size=500)
    return X, y


def add_lags(X):
    return X.join(X.shift(fill_value=0).add_suffix("_lag"))


# The output of these transformers for one row depends on other rows.
CROSS_ROW_TRANSFORMERS = {
    "lags": FunctionTransformer(add_lags),
    "rolling_window": FunctionTransformer(lambda X: np.c_[X, X.rolling("2D").sum()]),
    "single_column_lag": make_column_transformer(
        (FunctionTransformer(add_lags), ["a"]), remainder="passthrough"
    ),
    "ranks": FunctionTransformer(lambda X: X.rank(pct=True)),
    "min_max": FunctionTransformer(lambda X: (X - X.min()) / (X.max() - X.min())),
}


@pytest.mark.parametrize("transformer", CROSS_ROW_TRANSFORMERS.values(), ids=CROSS_ROW_TRANSFORMERS)
def test_cross_row_transformer_matches_permutation_importance(time_series, transformer):
    X, y = time_series
    model = make_pipeline(clone(transformer), Ridge()).fit(X[:250], y[:250])
    X_test = X[250:]
    y_test = y[250:]
    expected = permutation_importance(
        model, X_test, y_test, scoring=NEG_MSE, n_repeats=20, random_state=0
    )
    result = measure_importance(model, X_test, y_test, n_repeats=20)
    errors = np.abs(result.importances_mean - expected.importances_mean)
    assert (errors <= 1.3 * expected.importances_std).all()
    with pytest.raises(ValueError, match="depends on the other rows"):
        measure_importance(model, X_test, y_test, method="exact")


@pytest.mark.parametrize("transformer_name", ["lags", "rolling_window"])
def test_cross_row_transformer_selects_lagged_feature(time_series, transformer_name):
    X, y = time_series
    model = make_pipeline(CROSS_ROW_TRANSFORMERS[transformer_name], Ridge())
    cv = TimeSeriesSplit()
    selector = fit_selector(X, y, model, cv=cv)
    assert list(selector.get_feature_names_out()) == ["a", "b"]
    expected = cross_val_score(model, X, y, cv=cv, scoring=NEG_MSE)
    np.testing.assert_allclose(selector.cv_scores_, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "convert", [np.asarray, pd.DataFrame, pl.DataFrame], ids=["numpy", "pandas", "polars"]
)
def test_row_independent_model_receives_stacked_batches(
    regression_data, convert, dtype, monkeypatch
):
    X, y = regression_data
    X = convert(X.astype(dtype))
    model = SVR().fit(X, y)
    batch_sizes = []
    original_predict = model.predict

    def record_and_predict(X):
        batch_sizes.append(len(X))
        return original_predict(X)

    monkeypatch.setattr(model, "predict", record_and_predict)
    measure_importance(BlackBoxEstimator(model), X, y)
    assert max(batch_sizes) > 1000


@pytest.mark.parametrize(
    "model", [None, LGBMRegressor(n_estimators=5, verbose=-1)], ids=["default", "lightgbm"]
)
def test_scorer_receives_index(time_series, model):
    X, y = time_series
    price = pd.Series(np.where(X["flag"], 1, 0.01), index=X.index)

    def score_with_X_index(model, X_test, y_true):
        return -np.average((model.predict(X_test) - y_true) ** 2, weights=price[X_test.index])

    def score_with_y_index(y_true, y_pred):
        return -np.average((y_pred - y_true) ** 2, weights=price[y_true.index])

    cv = KFold(3, shuffle=True, random_state=0)
    X_index_selector = fit_selector(X, y, model, scoring=score_with_X_index, cv=cv)
    y_index_selector = fit_selector(X, y, model, scoring=make_scorer(score_with_y_index), cv=cv)
    np.testing.assert_allclose(
        X_index_selector.fold_importances_, y_index_selector.fold_importances_, atol=1e-9
    )
    if model is not None:
        expected = cross_val_score(model, X, y, scoring=score_with_X_index, cv=cv)
        np.testing.assert_allclose(X_index_selector.cv_scores_, expected)


class IndexCheckingRidge(Ridge):
    """A regressor that asserts that X, y and a fit parameter have the same datetime index."""

    def fit(self, X, y, sample_weight=None, extra=None):
        assert isinstance(X.index, pd.DatetimeIndex)
        assert X.index.equals(y.index)
        assert X.index.equals(extra.index)
        return super().fit(X, y, sample_weight)


def test_estimator_receives_index(time_series):
    X, y = time_series
    selector = PermutationSelector(IndexCheckingRidge(), max_samples=0.8)
    assert selector.fit(X, y, sample_weight=np.arange(len(y)) % 3, extra=y).support_[1]


@pytest.mark.parametrize(
    "classes",
    [np.array([0, 1]), np.array(["no", "yes"], dtype=object)],
    ids=["integers", "strings"],
)
@pytest.mark.parametrize(
    "cv", [5, KFold(3), TimeSeriesSplit(3)], ids=["integer", "kfold", "time_series"]
)
def test_semi_supervised_unlabeled_rows_only_train(regression_data, cv, classes):
    X, y = regression_data
    y = classes[(y > 0).astype(int)]
    y[::3] = UNLABELED
    model = SelfTrainingClassifier(LogisticRegression())
    selector = fit_selector(X, y, model, cv=cv)
    assert selector.classes_.tolist() == classes.tolist()
    assert selector.support_[:3].all()
    assert (y[np.concatenate(selector.test_indices_)] != UNLABELED).all()
    if hasattr(cv, "split"):
        train, test = next(cv.split(y))
        test = test[y[test] != UNLABELED]
        y_proba = model.fit(X[train], y[train]).predict_proba(X[test])
        assert selector.cv_scores_[0] == pytest.approx(-log_loss(list(y[test]), y_proba))


def test_fitted_semi_supervised_model_ignores_unlabeled_rows(regression_data):
    X, y = regression_data
    y = (y > 0).astype(int)
    y[::3] = UNLABELED
    model = LabelSpreading(gamma=1).fit(X[:200], y[:200])
    X_test = X[200:]
    y_test = y[200:]
    is_labeled = y_test != UNLABELED
    result = measure_importance(model, X_test, y_test)
    expected = measure_importance(model, X_test[is_labeled], y_test[is_labeled])
    np.testing.assert_allclose(result.importances_mean, expected.importances_mean)


def test_precomputed_kernel_error(regression_data):
    X, y = regression_data
    kernel = X @ X.T
    labels = y > 0
    model = SVC(kernel="precomputed")
    with pytest.raises(ValueError, match="SVC takes a precomputed kernel"):
        fit_selector(kernel, labels, GridSearchCV(model, {}))
    with pytest.raises(ValueError, match="SVC takes a precomputed kernel"):
        measure_importance(model.fit(kernel, labels), kernel, labels)
