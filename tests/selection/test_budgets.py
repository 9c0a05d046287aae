"""Tests for `max_features`, `costs`, `max_cost`, `prefer` and `changes`."""

import json
import pickle
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from naive import fit_selector
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from permsel import PermutationSelector, plots
from permsel._cross_validation.runner import CrossValidationRunner
from permsel._data.features.grouping import ColumnResolver, FeatureGrouping
from permsel._data.tables.containers import as_table
from permsel._importance.inference import MeanEstimate
from permsel._selection.budget import Budget, is_within_budgets
from permsel._selection.subset_search import compute_added_r2, search_within_budgets, select_forward
from permsel._selection.surrogate import fit_surrogate

CV = KFold(3, shuffle=True, random_state=0)
COLUMN_NAMES = list("abcdefghij")


def make_regression_with_proxies(seed, n_samples=600):
    """Make data in which `a` to `f` are informative and `i` and `j` are noise.

    `g` is nearly collinear with `a`, and `h` is a noisy proxy for it.
    """
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_samples, 10)), columns=COLUMN_NAMES)
    X["g"] = X["a"] + 0.05 * X["g"]
    X["h"] = X["a"] + 0.7 * X["h"]
    y = X.iloc[:, :6] @ [3, 1.5, 1.2, 1, 0.8, 0.6] + rng.normal(size=n_samples)
    return X, y


def make_surrogate(X, y_pred):
    indices = np.arange(X.shape[1])
    importance = MeanEstimate(np.ones(len(indices)), np.zeros(len(indices)), 1)
    return fit_surrogate(
        as_table(X),
        FeatureGrouping(indices),
        y_pred[None],
        indices,
        importance,
        n_distinct_rows=len(X),
        is_linear=False,
    )


def join_selected_names(selector):
    return "".join(selector.get_feature_names_out())


def compute_cost(costs, columns):
    """Sum the prices of the entries of `costs` that any of `columns` requires."""
    total = 0
    for name, value in costs.items():
        price, source_columns = (value, [name]) if np.isscalar(value) else value
        if set(source_columns) & set(columns):
            total += price
    return total


def find_fold_supports(selector, refitted_subsets):
    """Return the column masks of the recorded refit that matches `selection_frequency_`."""
    feature_of_column = selector._result.importances.feature_of_column
    for fold_subsets in refitted_subsets:
        supports = np.array([np.isin(feature_of_column, subset) for subset in fold_subsets])
        if np.array_equal(supports.mean(axis=0), selector.selection_frequency_):
            return supports
    pytest.fail("No refit matches selection_frequency_.")


@pytest.mark.parametrize(
    ("seed", "limit_name", "has_group", "conditional", "keep"),
    [
        (0, "max_cost", False, False, None),
        (1, "max_cost", True, True, None),
        (2, "max_cost", False, False, ["j"]),
        (3, "max_cost", True, False, None),
        (4, "max_cost", False, False, None),
        (5, "max_cost", True, True, ["j"]),
        (6, "max_features", False, False, None),
        (7, "max_features", True, False, None),
        (8, "max_features", False, False, ["j"]),
        (9, "max_features", True, True, None),
        (10, "max_features", False, False, None),
        (11, "max_features", True, False, ["j"]),
    ],
    ids=str,
)
def test_budget_limit_and_nested_score(seed, limit_name, has_group, conditional, keep, monkeypatch):
    X, y = make_regression_with_proxies(seed)
    rng = np.random.default_rng(seed)
    group = list(rng.choice(COLUMN_NAMES[:8], 3, replace=False))
    costs = {name: float(rng.integers(1, 4)) for name in COLUMN_NAMES[:7]}
    costs["source"] = (2.0, list(rng.choice(COLUMN_NAMES[:9], 3, replace=False)))
    has_costs = limit_name == "max_cost"
    params = {
        "feature_groups": {"group": group} if has_group else None,
        "conditional": conditional,
        "keep": keep,
        "costs": costs if has_costs else None,
    }

    refitted_subsets = []
    refit_folds = CrossValidationRunner.refit_folds

    def record_refit(runner, fold_subsets):
        refitted_subsets.append(fold_subsets)
        return refit_folds(runner, fold_subsets)

    monkeypatch.setattr(CrossValidationRunner, "refit_folds", record_refit)

    smaller_budget_scores = []
    for limit in (3, 5, 7):
        selector = fit_selector(X, y, Ridge(), cv=CV, **params, **{limit_name: limit})
        fold_supports = find_fold_supports(selector, refitted_subsets)
        for support in [selector.support_, *fold_supports]:
            spent = compute_cost(costs, X.columns[support]) if has_costs else support.sum()
            assert spent <= limit
            assert set(keep or ()) <= set(X.columns[support])

        residuals = [
            Ridge().fit(X.loc[train, support], y[train]).predict(X.loc[test, support]) - y[test]
            for support, (train, test) in zip(fold_supports, CV.split(X), strict=True)
        ]
        score = selector.selection_score_
        assert score["score"] == pytest.approx(-np.mean(np.square(residuals)))
        expected_cost = compute_cost(costs, selector.get_feature_names_out()) if has_costs else None
        assert selector.cost_ == expected_cost
        assert all(score["high"] >= other["low"] for other in smaller_budget_scores)
        smaller_budget_scores.append(score)


@pytest.mark.parametrize("seed", range(3))
def test_surrogate_matches_linear_regression(seed):
    X, _ = make_regression_with_proxies(seed)
    X = X.to_numpy()
    y_pred = X[:, :6].sum(axis=1)
    indices = np.arange(10)
    surrogate = make_surrogate(X, y_pred)
    assert surrogate.interactions.sum() ** 2 < 0.005

    surrogate = surrogate._replace(interactions=np.zeros(10))
    for columns in combinations(range(8), 2):
        support = np.isin(indices, columns)
        r2 = surrogate.compute_r2(support)
        expected_r2 = Ridge(alpha=0).fit(X[:, support], y_pred).score(X[:, support], y_pred)
        assert r2 == pytest.approx(expected_r2, abs=0.04)
        added_r2 = [surrogate.compute_r2(support | (indices == j)) - r2 for j in indices]
        np.testing.assert_allclose(compute_added_r2(surrogate, support), added_r2, atol=1e-9)
        for feature, gain in zip(*select_forward(surrogate, support, np.zeros(10)), strict=True):
            r2_scores = [surrogate.compute_r2(support | (indices == j)) for j in indices]
            assert gain == pytest.approx(max(r2_scores) - r2, abs=1e-6)
            support[feature] = True
            r2 += gain


@pytest.mark.parametrize("seed", range(20))
def test_search_is_close_to_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, 10)) + rng.normal(size=(500, 2)) @ rng.normal(size=(2, 10))
    surrogate = make_surrogate(X, X @ rng.normal(size=10))
    grouping = FeatureGrouping(np.arange(10))
    costs = {j: float(rng.integers(3)) for j in range(10)}
    costs |= {name: (2.0, rng.choice(10, 3).tolist()) for name in "abc"}
    budgets = (
        Budget.from_column_counts(grouping, int(rng.integers(3, 9))),
        Budget.from_costs(costs, ColumnResolver(None, 10), grouping, int(rng.integers(3, 9))),
    )
    chosen = search_within_budgets(surrogate, budgets, np.zeros(10, bool), np.full(10, 1e-6))
    support = np.isin(np.arange(10), chosen)
    assert is_within_budgets(budgets, support)
    all_supports = map(np.array, product([False, True], repeat=10))
    best_r2 = max(surrogate.compute_r2(s) for s in all_supports if is_within_budgets(budgets, s))
    assert surrogate.compute_r2(support) > 0.9 * best_r2


@pytest.mark.parametrize("rescue", [True, False])
def test_max_cost_selects_cheap_proxy_and_shared_source(rescue):
    X, y = make_regression_with_proxies(seed=0)
    costs = {"a": 9, "g": 9, "h": 1, "b": 3, "bureau": (3, list("cdef")), "both": (5, ["i"])}
    selector = fit_selector(X, y, Ridge(), costs=costs, max_cost=4, rescue=rescue)
    assert join_selected_names(selector) == "cdefh"
    assert selector.cost_ == 4
    assert selector.report()["reason"]["b"] == "cut by max_cost"


def test_max_features_drops_feature_collinear_with_keep():
    X, y = make_regression_with_proxies(seed=0)
    assert join_selected_names(fit_selector(X, y, Ridge(), keep=["g"], max_features=3)) == "bcg"


def test_max_features_keeps_pure_interaction():
    X, _ = make_regression_with_proxies(seed=0, n_samples=2000)
    X = X.iloc[:, :6]
    y = 2 * X["a"] * X["b"] + X["c"] + 0.8 * X["d"]
    assert join_selected_names(fit_selector(X, y, max_features=2)) == "ab"


def test_select_max_cost_matches_new_fit():
    X, y = make_regression_with_proxies(seed=1)
    costs = {"a": 4, "g": 3, "b": 2, "bureau": (3, list("cd")), "e": 0.1, "f": 0.2}
    selector = pickle.loads(pickle.dumps(fit_selector(X, y, Ridge(), costs=costs)))
    for max_cost in (0.3, 3, 5.5, 9):
        reselected = selector.select(max_cost=max_cost)
        assert join_selected_names(reselected) == join_selected_names(clone(reselected).fit(X, y))
    assert join_selected_names(selector.select(max_cost=0.3)) == "efh"

    path = selector.rescue_path_
    assert path["score"][path["cost"].argmin()] < path["score"][path["cost"].argmax()] - 3
    assert path["cost"][path["chosen"]] == selector.cost_
    assert plots.rescue_path(selector, money=True).get_xlabel() == "cost"


def test_source_score_contributions():
    X, y = make_regression_with_proxies(seed=0)
    selector = fit_selector(X, y, Ridge(), costs={"b": 1, "bureau": (5, ["c", "d"])}, max_cost=2)
    added_scores = {source["name"]: source["adds"] for source in selector.to_dict()["sources"]}
    assert added_scores == pytest.approx({"b": 1.5**2, "bureau": 1.2**2 + 1}, rel=0.25)
    assert (
        "Cost of the selection: 1 (max_cost=2).\n"
        "Source b (cost 1, paid): having it changes MSE by -2"
    ) in selector.summary()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_cost": 1}, "without costs"),
        ({"costs": {"a": -1}}, "price of 0 or more"),
        ({"costs": {"z": 1}}, "not a column"),
        ({"costs": {"a": 2}, "max_cost": 1, "keep": ["a"]}, "keep costs 2"),
        ({"costs": {"all": (2, range(10))}, "max_cost": 1}, "pays for 0"),
        ({"max_features": "fewest", "rescue": False}, "requires rescue=True"),
        ({"prefer": ["z"]}, "prefer names"),
    ],
    ids=str,
)
def test_invalid_budget_error_messages(params, message):
    X, y = make_regression_with_proxies(seed=0)
    with pytest.raises(ValueError, match=message):
        fit_selector(X, y, Ridge(), **params)


def test_max_features_fewest_drops_significant_features_within_tolerance():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 12))
    y = X @ np.r_[np.full(5, 0.5), np.full(7, 0.05)] + rng.normal(size=len(X))
    assert fit_selector(X, y, Ridge(), cv=2).support_.sum() == 12
    assert (
        fit_selector(X, y, Ridge(), cv=2, max_features="fewest", tolerance=0.03).support_.sum() == 5
    )
    assert (
        7
        <= fit_selector(X, y, Ridge(), cv=2, max_features="fewest", tolerance=0.01).support_.sum()
        <= 11
    )


@pytest.mark.parametrize("estimator", [None, Ridge()], ids=["default", "ridge"])
def test_prefer_breaks_collinear_ties_but_follows_significance(estimator):
    X, y = make_regression_with_proxies(seed=0, n_samples=2000)
    selector = fit_selector(X, y, estimator, prefer=list("gbcdej"))
    assert join_selected_names(selector) == "bcdefg"
    assert selector.report()["reason"]["a"].startswith(("it adds too little", "nearly a copy"))
    assert selector.selection_score_["difference"] > -0.1

    selector = fit_selector(X.assign(g=X["a"]), y, estimator, prefer=["g"], rescue=False)
    assert join_selected_names(selector)[-1] == "g"


def test_prefer_decides_borderline_feature():
    X, y = make_regression_with_proxies(seed=3, n_samples=150)
    y += 0.25 * X["i"] - 3 * X["a"]
    assert "i" in join_selected_names(fit_selector(X, y, Ridge(), prefer=list("bcdefi")))
    assert "i" not in join_selected_names(fit_selector(X, y, Ridge(), prefer=list("bcdef")))


def test_changes_separates_drift_from_noise():
    X_earlier, y_earlier = make_regression_with_proxies(seed=0)
    X_later, y_later = make_regression_with_proxies(seed=1)
    y_later += 1.5 * (X_later["i"] - X_later["b"])
    earlier = fit_selector(X_earlier.drop(columns=["g", "h"]), y_earlier, Ridge(), rescue=False)
    later = fit_selector(X_later.drop(columns=["g", "h", "j"]), y_later, Ridge(), rescue=False)

    changes = later.changes(earlier)
    assert changes["change"][list("ibaj")].tolist() == ["entered", "left", "kept", "dropped"]
    assert set(changes.index[changes["adjusted_pvalue"] < 0.05]) == {"b", "i"}
    assert changes.loc["j", ["importance", "adjusted_pvalue"]].isna().all()
    assert later.changes(json.loads(json.dumps(earlier.to_dict()))).equals(changes)

    with pytest.raises(ValueError, match="different units"):
        later.changes(fit_selector(X_earlier, y_earlier, Ridge(), scoring="r2", rescue=False))
    with pytest.raises(TypeError, match="to_dict"):
        later.changes(["a"])
    with pytest.raises(ValueError, match="not fitted"):
        later.changes(PermutationSelector())
