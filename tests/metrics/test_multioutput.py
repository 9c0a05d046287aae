"""Test multi-output targets, missing values in them, and several predictions per output."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostRegressor
from naive import fit_selector, make_all_row_pairs, make_data
from scipy import stats
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.multioutput import MultiOutputClassifier
from xgboost import XGBRegressor

from permsel import PermutationSelector, measure_importance, plots
from permsel._training.default.trainer import DefaultTrainer

# The first output depends on the features a and b, and the second on c.
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 5)), columns=list("abcde"))
Y_CONTINUOUS = pd.DataFrame({"revenue": 1000 * (2 * X["a"] + X["b"]), "rating": X["c"]})
Y_CONTINUOUS += RNG.normal(size=(400, 2)) * [1000, 0.5]
MISSING_MASK = RNG.random((400, 2)) < 0.3
TARGETS = {
    "continuous": Y_CONTINUOUS,
    "skewed": Y_CONTINUOUS.assign(rating=np.exp(1.3 * Y_CONTINUOUS["rating"])),
    "multilabel": (Y_CONTINUOUS > 0).astype(int),
    "multiclass": pd.DataFrame(
        {
            "binary": np.where(Y_CONTINUOUS["revenue"] > 0, "up", "down"),
            "ternary": pd.qcut(X["c"], 3, labels=list("xyz")),
        }
    ).astype(str),
}
QUANTILES = np.array([0.1, 0.5, 0.9])

parametrize_missing_values = pytest.mark.parametrize(
    "has_missing_values", [False, True], ids=["complete", "missing_values"]
)


def make_catboost_regressor(loss_function, iterations=40, learning_rate=0.2):
    return CatBoostRegressor(
        loss_function=loss_function,
        iterations=iterations,
        learning_rate=learning_rate,
        depth=3,
        verbose=0,
        allow_writing_files=False,
        thread_count=1,
    )


def record_default_models(monkeypatch):
    """Return a list that receives every model that the default trainer fits."""
    models = []
    original_fit = DefaultTrainer.fit

    def fit_and_record(*args, **kwargs):
        model = original_fit(*args, **kwargs)
        models.append(model)
        return model

    monkeypatch.setattr(DefaultTrainer, "fit", fit_and_record)
    return models


def compute_scaled_loss(model, X_test, y_test, y_full, output_index, tweedie_power):
    """Return one output's mean loss on `y_test`, divided by a dummy model's loss on `y_full`.

    Missing values are skipped in both.
    """
    is_observed = y_test.notna().to_numpy()
    y_test = y_test.dropna()
    y_full = y_full.dropna()
    if hasattr(model, "predict_proba"):
        classes = list(model.classes_[output_index])
        class_indices = [classes.index(label) for label in y_test]
        true_class_proba = model.predict_proba(X_test)[output_index][is_observed, class_indices]
        dummy_loss = stats.entropy(y_full.value_counts(normalize=True))
        return -np.log(true_class_proba.clip(0.01, 0.99)).mean() / dummy_loss
    y_dummy = np.full(len(y_full), y_full.mean())
    dummy_loss = metrics.mean_tweedie_deviance(y_full, y_dummy, power=tweedie_power)
    y_pred = model.predict(X_test)[is_observed, output_index]
    return metrics.mean_tweedie_deviance(y_test, y_pred, power=tweedie_power) / dummy_loss


def compute_naive_importances(model, rows, Y, tweedie_powers=(0, 0)):
    """Return the importances over all pairs of `rows`, with shape `(n_outputs, n_features)`."""
    X_test = X.iloc[rows]
    importances = np.empty((Y.shape[1], X.shape[1]))
    for i, name in enumerate(Y):
        params = {"y_full": Y[name], "output_index": i, "tweedie_power": tweedie_powers[i]}
        baseline_loss = compute_scaled_loss(model, X_test, Y[name].iloc[rows], **params)
        y_pairs = Y[name].iloc[rows.repeat(len(rows))]
        for j in range(X.shape[1]):
            permuted_loss = compute_scaled_loss(
                model, make_all_row_pairs(X_test, [j]), y_pairs, **params
            )
            importances[i, j] = permuted_loss - baseline_loss
    return importances


def neg_mean_absolute_error(y_true, y_pred):
    return -metrics.mean_absolute_error(y_true, y_pred)


def neg_multi_quantile_loss(y_true, y_pred):
    errors = np.asarray(y_true)[:, None] - y_pred
    return -np.maximum(QUANTILES * errors, (QUANTILES - 1) * errors).mean()


def normal_log_likelihood(y_true, y_pred):
    mean, variance = y_pred.T
    return stats.norm.logpdf(y_true, loc=mean, scale=np.sqrt(variance)).mean()


@parametrize_missing_values
@pytest.mark.parametrize("target_type", TARGETS)
def test_output_importances_default_model(target_type, has_missing_values, monkeypatch):
    Y = TARGETS[target_type]
    if has_missing_values:
        Y = Y.mask(MISSING_MASK)
    splits = [(np.arange(40, 400), np.arange(40)), (np.arange(360), np.arange(360, 400))]
    models = record_default_models(monkeypatch)
    selector = fit_selector(X, Y, cv=splits, method="exact", rescue=False, n_jobs=1)

    tweedie_powers = (0, 1.3) if target_type == "skewed" else (0, 0)
    fold_importances = [
        compute_naive_importances(model, test_rows, Y, tweedie_powers)
        for model, test_rows in zip(models, selector.test_indices_, strict=True)
    ]
    expected = np.mean(fold_importances, axis=0)
    np.testing.assert_allclose(selector.output_importances_, expected, atol=1e-9)
    np.testing.assert_allclose(selector.feature_importances_, expected.mean(axis=0), atol=1e-9)
    assert expected.argmax(axis=1).tolist() == [0, 2]


@parametrize_missing_values
@pytest.mark.parametrize(
    ("model", "target_type", "expected_method"),
    [
        (Ridge(), "continuous", "exact"),
        (RandomForestRegressor(n_estimators=4, random_state=0), "continuous", "exact"),
        (RandomForestClassifier(n_estimators=4, random_state=0), "multiclass", "exact"),
        (MultiOutputClassifier(LogisticRegression()), "multilabel", "sampled"),
    ],
    ids=["ridge", "forest_regressor", "forest_classifier", "logistic"],
)
def test_output_importances_fitted_model(model, target_type, expected_method, has_missing_values):
    Y = TARGETS[target_type]
    model.fit(X[40:], Y[40:])
    Y_test = Y[:40]
    if has_missing_values:
        is_missing = MISSING_MASK[:40]
        # Keep at least one output of every sample.
        Y_test = Y_test.mask(is_missing & ~is_missing.all(axis=1, keepdims=True))
    result = measure_importance(model, X[:40], Y_test, n_repeats=40)

    expected = compute_naive_importances(model, np.arange(40), Y_test)
    np.testing.assert_allclose(result.output_importances, expected, atol=1e-9)
    assert result.output_names == list(Y)
    if not has_missing_values:
        assert result.method == expected_method


@pytest.mark.parametrize(
    ("scoring", "target_type", "score_function"),
    [
        ("r2", "continuous", metrics.r2_score),
        ("neg_mean_absolute_error", "continuous", neg_mean_absolute_error),
        ("roc_auc", "multilabel", metrics.roc_auc_score),
    ],
    ids=["r2", "absolute_error", "roc_auc"],
)
def test_builtin_metric_missing_values(scoring, target_type, score_function):
    """The score is the mean over the outputs, each scored on its observed values."""
    Y = TARGETS[target_type].mask(MISSING_MASK)
    selector = fit_selector(X, Y, scoring=scoring)

    Y_test = Y.to_numpy()[selector.test_indices_[0]]
    output_scores = []
    for y_true, y_pred in zip(Y_test.T, selector.oof_predictions_[0].T, strict=True):
        is_observed = pd.notna(y_true)
        output_scores.append(score_function(y_true[is_observed], y_pred[is_observed]))
    assert selector.cv_scores_[0] == pytest.approx(np.mean(output_scores))
    assert selector.support_[:3].all()


def test_non_decomposable_metric_multilabel():
    assert fit_selector(X, TARGETS["multilabel"], scoring="f1_macro", cv=2).support_[[0, 2]].all()


def test_non_decomposable_metric_missing_values_error():
    with pytest.raises(ValueError, match="does not support missing values in y"):
        fit_selector(X, TARGETS["multilabel"].mask(MISSING_MASK), scoring="f1_macro")


def test_estimator_receives_missing_values():
    model = make_catboost_regressor("MultiRMSEWithMissingValues", iterations=30, learning_rate=0.3)
    Y = (Y_CONTINUOUS / Y_CONTINUOUS.std()).mask(MISSING_MASK).convert_dtypes()
    assert fit_selector(X, Y, model, cv=3).get_support(indices=True).tolist() == [0, 1, 2]


@pytest.mark.parametrize("model", [None, Ridge()], ids=["default", "ridge"])
def test_significance_single_relevant_output(model):
    """Feature b affects only the first of 20 outputs, which has the smallest scale."""
    Y = np.random.default_rng(1).normal(size=(400, 20)) * np.geomspace(1, 1e4, 20)
    Y[:, 1:] += X[["a"]].to_numpy() * Y[:, 1:].std(axis=0)
    Y[:, 0] += 0.5 * X["b"]
    selector = fit_selector(X, Y, model, cv=3)
    assert (selector.adjusted_pvalues_ < 0.05).tolist() == [True, True, False, False, False]
    assert selector.constant_score_ == pytest.approx(-1, abs=0.02)


def test_r2_unequal_output_scales(regression_data):
    X, y = regression_data
    Y = np.column_stack([1000 * y, X[:, 5] + 0.1 * X[::-1, 6]])
    selector = PermutationSelector(Ridge(), scoring="r2").fit(X, Y)
    assert selector.get_support(indices=True).tolist() == [0, 1, 2, 5]
    assert selector.pvalues_[5] < 1e-9


def test_output_names_in_reports():
    selector = fit_selector(X, pl.from_pandas(Y_CONTINUOUS), alpha=0.01, rescue=False)
    selector = pickle.loads(pickle.dumps(selector))
    assert "For revenue: a, b.\nFor rating: c." in selector.summary()

    exported_outputs = json.loads(json.dumps(selector.to_dict()))["outputs"]
    assert exported_outputs["names"] == ["revenue", "rating"]
    np.testing.assert_array_equal(exported_outputs["errors"], selector.output_errors_)

    tick_labels = [label.get_text() for label in plots.segments(selector).get_xticklabels()]
    assert tick_labels == ["revenue", "rating"]


def test_output_importances_single_output():
    assert fit_selector(*make_data()).output_importances_ is None


@pytest.mark.parametrize(
    ("model", "score_function"),
    [
        (
            XGBRegressor(
                objective="reg:quantileerror",
                quantile_alpha=QUANTILES,
                n_estimators=15,
                max_depth=2,
            ),
            neg_multi_quantile_loss,
        ),
        (make_catboost_regressor("MultiQuantile:alpha=0.1,0.5,0.9"), neg_multi_quantile_loss),
        (make_catboost_regressor("RMSEWithUncertainty"), normal_log_likelihood),
    ],
    ids=["xgboost_quantiles", "catboost_quantiles", "catboost_mean_variance"],
)
def test_multiple_predictions_per_output(model, score_function):
    y = 2 * X["a"] + np.exp(X["b"]) * np.random.default_rng(0).normal(size=400)
    scorer = metrics.make_scorer(score_function)
    cv = KFold(3)
    expected_scores = cross_val_score(model, X, y, cv=cv, scoring=scorer)
    for scoring in (None, scorer):
        selector = PermutationSelector(model, cv=cv, scoring=scoring).fit(X, y)
        np.testing.assert_allclose(selector.cv_scores_, expected_scores, rtol=1e-5)
        assert selector.support_[:2].all()
        assert selector.constant_score_ < expected_scores.mean()

    model.fit(X[40:], y[40:])
    X_test = X[:40]
    y_test = y[:40].to_numpy()
    baseline_score = scorer(model, X_test, y_test)
    expected_importances = [
        baseline_score - scorer(model, make_all_row_pairs(X_test, [j]), y_test.repeat(40))
        for j in range(5)
    ]
    booster = model.get_booster() if isinstance(model, XGBRegressor) else model
    result = measure_importance(booster, X_test, y_test, method="exact")
    np.testing.assert_allclose(result.importances_mean, expected_importances, atol=1e-5)

    with pytest.raises(ValueError, match="one prediction per sample"):
        measure_importance(model, X_test, y_test, scoring="r2")
