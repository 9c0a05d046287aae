"""Test how the `scoring` parameter and the model determine the metric."""

import numpy as np
import pytest
from naive import fit_selector, make_data
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Ridge, RidgeClassifier
from xgboost import XGBClassifier

from permsel import measure_importance


def test_default_metric_without_predict_proba():
    X, y = make_data(task="binary")
    assert measure_importance(RidgeClassifier().fit(X, y), X, y).scoring == "neg_margin_log_loss"
    assert fit_selector(X, y, RidgeClassifier()).scoring_ == "neg_calibrated_log_loss"


def test_default_metric_transformed_target_original_scale(regression_data):
    X, y = regression_data
    model = TransformedTargetRegressor(Ridge(), func=lambda y: y / 9, inverse_func=lambda y: y * 9)
    np.testing.assert_allclose(
        fit_selector(X, y, model).cv_scores_, fit_selector(X, y, Ridge()).cv_scores_
    )


def test_callable_scorer_nan_error(regression_data):
    X, y = regression_data
    with pytest.raises(ValueError, match="NaN"):
        fit_selector(X, y, scoring=lambda model, X, y: np.nan)


@pytest.mark.parametrize("model", [None, XGBClassifier(n_estimators=5)], ids=["default", "xgboost"])
def test_callable_scorer_estimator_score_method(model):
    X, y = make_data(task="binary")
    y = np.array(["no", "yes"])[y]
    selector = fit_selector(X, y, model, scoring=lambda model, X, y: model.score(X, y))
    expected = fit_selector(X, y, model, scoring="accuracy").cv_scores_
    np.testing.assert_allclose(selector.cv_scores_, expected)
