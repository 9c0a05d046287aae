"""Test the text that `summary()` returns."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit, cross_val_score

from permsel import NoSignalWarning, PermutationSelector

# They are too long for the summary, and differ only in the middle.
LONG_NAMES = [f"wavelet-HLL_glszm_SmallArea{level}GrayLevelEmphasis" for level in ("High", "Low")]


def test_summary_loss_metric(regression_data):
    selector = PermutationSelector(Ridge(), scoring="neg_root_mean_squared_error", max_features=2)
    summary = selector.fit(*regression_data).summary()
    score = selector.selection_score_
    selection_rmse = -score["score"]
    full_rmse = -selector.cv_scores_.mean()
    dummy_rmse = -selector.constant_score_
    retained_gain = (dummy_rmse - selection_rmse) / (dummy_rmse - full_rmse)

    selection_line, score_line, change_line, gain_line, test_line = summary.splitlines()[:5]
    assert re.fullmatch(r"Selected 2 of 8 features: x0, x[12] \(2 significant\)\.", selection_line)
    assert score_line == (
        f"Cross-validated RMSE: {selection_rmse:#.3g} with the selection, {full_rmse:#.3g} with "
        f"all features, {dummy_rmse:#.3g} for a dummy baseline."
    )
    assert change_line == (
        f"RMSE change from selection: +{selection_rmse - full_rmse:#.3g} "
        f"(95% CI +{-score['high']:#.3g} to +{-score['low']:#.3g}), significantly worse."
    )
    assert gain_line.startswith(f"Gain over the dummy baseline retained: {retained_gain:.0%} (95%")
    assert test_line == 'Test: 300 independent rows in 5 folds, alpha=0.05, correction="fdr_bh".'
    assert "neg_" not in summary


@pytest.mark.parametrize(
    ("scoring", "metric_name", "sign"), [("neg_mean_squared_error", "MSE", -1), ("r2", "R²", 1)]
)
def test_summary_changes_have_metric_sign(scoring, metric_name, sign):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 3)), columns=["free", "cheap", "expensive"])
    y = X.sum(axis=1) + rng.normal(size=600)
    selector = PermutationSelector(
        Ridge(), cv=KFold(), scoring=scoring, costs={"cheap": 1, "expensive": 5}, max_cost=1
    )
    summary = selector.fit(X, y).summary()

    def compute_metric(columns):
        return sign * cross_val_score(Ridge(), X[columns], y, cv=KFold(), scoring=scoring).mean()

    selection = compute_metric(["free", "cheap"])
    change = selection - compute_metric(list(X))
    cheap_change = selection - compute_metric(["free"])
    assert f"{metric_name} change from selection: {change:+#.3g} (95% CI " in summary
    assert "significantly worse" in summary
    assert (
        "Cost of the selection: 1 (max_cost=1).\n"
        "Source cheap (cost 1, paid): "
        f"having it changes {metric_name} by {cheap_change:+#.3g}.\n"
        "Source expensive (cost 5, not paid): "
        f"having it for free would change {metric_name} by {-change:+#.3g}.\n"
    ) in summary
    low, high = map(float, re.search(r"95% CI (\S+) to (\S+)\),", summary).groups())
    assert low < change < high
    assert selector.selection_score_["difference"] == pytest.approx(sign * change)


@pytest.mark.parametrize(
    ("n_samples", "conclusion", "is_conclusive"),
    [(150, "), inconclusive: too few rows", False), (5000, "), not significant.", True)],
    ids=["small_sample", "large_sample"],
)
def test_summary_insignificant_change(n_samples, conclusion, is_conclusive):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n_samples, 4))
    selector = PermutationSelector(Ridge()).fit(X, 0.5 * X[:, 0] + rng.normal(size=n_samples))
    assert selector.selection_score_["low"] < 0 < selector.selection_score_["high"]
    assert conclusion in selector.summary()
    min_retained_gain = selector.to_dict()["scores"]["skill_kept"]["low"]
    assert (min_retained_gain is not None and min_retained_gain >= 0.9) == is_conclusive


@pytest.mark.parametrize(("n_proxies", "expected"), [(1, "(1 proxy)."), (3, "(3 proxies).")])
def test_summary_reason_counts_plural(n_proxies, expected):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=600)
    X = pd.DataFrame(signal[:, None] + rng.normal(size=(600, n_proxies))).add_prefix("proxy_")
    y = signal + 0.3 * rng.normal(size=600)
    selector = PermutationSelector(Ridge(), alpha=1e-6, costs={"signal": 5}, max_cost=1)
    assert selector.fit(X.assign(signal=signal), y).summary().splitlines()[0].endswith(expected)


def test_summary_single_feature_and_fold(regression_data):
    X, y = regression_data
    cv = ShuffleSplit(1, test_size=100, random_state=0)
    summary = PermutationSelector(Ridge(), cv=cv, correction=None).fit(X[:, :1], y).summary()
    assert summary.startswith("Selected 1 of 1 feature: x0 (1 significant).\n")
    assert "Test: 100 independent rows in 1 fold, alpha=0.05, correction=None." in summary


def test_summary_groups_and_weak_evidence(regression_data):
    X, y = regression_data
    X = pd.DataFrame(X).add_prefix("a\nb")
    selector = PermutationSelector(Ridge(), min_features=4).fit(X, y, groups=np.arange(300) // 5)
    assert "Test: 300 rows in 5 folds, clustered by group of rows," in selector.summary()
    assert "Selected on weak evidence (folds that select it): a b" in selector.summary()


def test_summary_unstable_features():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 12))
    selector = PermutationSelector(Ridge(), max_features=6).fit(X, X.sum(axis=1))
    report = selector.report()
    n_selecting_folds = (5 * report["selection_frequency"]).round().astype(int)
    unstable_counts = {
        "Selected": n_selecting_folds[report["kept"] & (n_selecting_folds <= 3)],
        "Dropped": n_selecting_folds[~report["kept"] & (n_selecting_folds >= 2)],
    }
    for decision, counts in unstable_counts.items():
        listed = ", ".join(f"{name} ({count}/5)" for name, count in counts.items())
        assert f"{decision} but unstable (folds that select it): {listed}." in selector.summary()


def test_summary_time_blocks(regression_data):
    summary = PermutationSelector(cv=TimeSeriesSplit()).fit(*regression_data).summary()
    assert "Test: 250 rows in 5 folds, clustered by block of time," in summary


def test_summary_empty_selection(regression_data):
    X, y = regression_data
    with pytest.warns(NoSignalWarning):
        summary = PermutationSelector(Ridge(), min_features=0).fit(X[:, 3:], y).summary()
    assert summary.startswith("Selected 0 of 5 features.\nNo signal")
    assert "The selection is empty, so it was not scored." in summary


def test_summary_many_features_truncated(regression_data):
    _, y = regression_data
    X = np.random.default_rng(0).normal(size=(300, 200))
    summary = PermutationSelector(Ridge(), alpha=None).fit(X, y).summary()
    assert " and 188 more (200 not below the threshold)." in summary
    assert len(summary) < 500


def test_summary_feature_group_listed_once(regression_data):
    summary = (
        PermutationSelector(Ridge(), feature_groups={"bureau": range(6)})
        .fit(*regression_data)
        .summary()
    )
    assert summary.count("bureau (6 columns)") == 1
    assert "x0" not in summary


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        pytest.param(LONG_NAMES, LONG_NAMES, id="middle"),
        pytest.param(["a b", "a  b"], ["'a b'", "'a  b'"], id="whitespace"),
        pytest.param([7, "7"], ["7", "'7'"], id="type"),
    ],
)
def test_summary_similar_names_distinct(names, expected):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = X @ [2, 1] + rng.normal(size=300)
    first, second = expected

    X_named = pd.DataFrame(X, columns=pd.Index(names, dtype=object))
    summary = PermutationSelector(rescue=False).fit(X_named, y).summary()
    assert f"features: {first}, {second} (2 significant)." in summary

    groups = {name: [j] for j, name in enumerate(names)}
    summary = PermutationSelector(Ridge(), feature_groups=groups).fit(X, y).summary()
    assert f"features: {first} (1 column), {second} (1 column) (2 significant)." in summary

    costs = {name: (j + 1, [j]) for j, name in enumerate(names)}
    summary = PermutationSelector(Ridge(), costs=costs).fit(X, y).summary()
    assert f"Source {first} (cost 1, paid)" in summary
    assert f"Source {second} (cost 2, paid)" in summary

    y_named = X_named + 0.5 * rng.normal(size=(300, 2))
    summary = PermutationSelector(rescue=False).fit(X, y_named).summary()
    assert f"For {first}: x0.\nFor {second}: x1." in summary
