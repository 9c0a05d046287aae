"""Test the table that `report()` returns."""

import numpy as np
import pandas as pd
import pytest
from naive import make_data
from sklearn.linear_model import LogisticRegression, Ridge

from permsel import PermutationSelector


def test_report_matches_fitted_attributes(regression_frame):
    X, y = regression_frame
    X["copy"] = -X["x3"]
    X["rare"] = np.arange(300) < 3
    selector = PermutationSelector(keep=["x5"]).fit(X, y)
    report = selector.report()
    assert list(report["kept"]) == [True] * 4 + [False] * 6
    assert list(report["reason"][:5]) == ["significant"] * 3 + [
        "listed in keep",
        "not significant: unrelated to the target",
    ]
    assert sorted(selector.ranking_) == [1, 1, 1, 1, 2, 3, 4, 5, 6, 7]
    np.testing.assert_allclose(
        report.loc[X.columns, "importance"], selector.fold_importances_.mean(axis=0)
    )
    assert report.loc["copy", "closest_correlate"] == "x3"
    assert report.loc["copy", "correlation"] == pytest.approx(1, abs=1e-4)
    assert report.loc["rare", "rows_changed"] == pytest.approx(2 * 0.01 * 0.99)


@pytest.mark.parametrize("estimator", [None, Ridge()], ids=["default", "ridge"])
def test_report_reason_constant_and_duplicate_columns(estimator):
    X, y = make_data(n_samples=3000)
    X = pd.DataFrame(X, columns=list("abcde"))
    row_indices = np.arange(3000)
    X = X.assign(
        constant=1,
        nearly_constant=row_indices == 1,
        scaled_a=2 * X["a"] + 1,
        perturbed_b=X["b"] * (1 + 1e-3 * (row_indices == 5)),
        duplicate_d=X["d"],
    )
    selector = PermutationSelector(estimator, max_features=3).fit(X, y)
    reasons = selector.report()["reason"]
    assert reasons["constant"] == "constant"
    assert set(reasons[["nearly_constant", "d", "duplicate_d"]]) == {
        "not significant: unrelated to the target"
    }
    assert list(reasons[["a", "scaled_a"]]) in (
        ["significant", "a copy of a"],
        ["a copy of scaled_a", "significant"],
    )
    assert list(reasons[["b", "perturbed_b"]]) in (
        ["significant", "nearly a copy of b"],
        ["nearly a copy of perturbed_b", "significant"],
    )
    reselected = selector.select(keep=["duplicate_d"])
    assert reselected.report().loc["d", "reason"] == "a copy of duplicate_d"


def test_default_model_duplicate_columns_selected_once(regression_data):
    X, y = regression_data
    X = np.c_[X, -X[:, :2], X[:, 0]]
    assert PermutationSelector().fit(X, y).get_support(indices=True).tolist() == [0, 1, 2]
    only_duplicate = PermutationSelector(keep=[8], max_features=1, scoring="r2").fit(X, y)
    assert only_duplicate.selection_score_["score"] > 0.2


@pytest.mark.parametrize("scoring", [None, "f1", "roc_auc"])
@pytest.mark.parametrize(("alpha", "group_size"), [(0.05, 1), (0.2, 40)])
def test_report_lower_bound_matches_test(scoring, alpha, group_size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 30))
    y = X @ np.linspace(0.5, 0, 30) + rng.normal(size=400) > 0
    selector = PermutationSelector(
        LogisticRegression(), scoring=scoring, alpha=alpha, correction=None, rescue=False
    )
    report = selector.fit(X, y, groups=np.arange(400) // group_size).report()
    assert 5 < report["kept"].sum() < 30
    np.testing.assert_allclose(report["importance"], (report["low"] + report["high"]) / 2)
    assert (report["low"] < report["importance"]).all()
    if scoring == "f1":  # the test on the surrogate loss has more power than the interval of F1
        assert (report["low"][report["kept"]] < 0).any()
    else:
        np.testing.assert_array_equal(report["low"] > 0, report["kept"])
