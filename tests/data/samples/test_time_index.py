"""Test `time` on panel data, and splits that are not a random sample of the rows."""

import calibration
import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRanker, LGBMRegressor
from naive import BlackBoxEstimator, collect_outputs, fit_selector
from sklearn import clone, config_context
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    PredefinedSplit,
    RepeatedKFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from permsel import PermutationSelector, measure_importance

# A panel of 8 shops over 60 weeks, sorted by shop.
WEEK = np.tile(np.arange(60), 8)
SHOP = np.repeat(np.arange(8), 60)
DATE = pd.Series(pd.Timestamp("2021-01-04") + pd.to_timedelta(7 * WEEK, unit="D"))


def make_panel_data():
    """Return X and y. Columns a and b are informative; d is noise that is constant in a week."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(480, 4)), columns=list("abcd"))
    X["d"] = rng.normal(size=60)[WEEK]
    y = 2 * X["a"] + X["b"] + rng.normal(size=60)[WEEK] + 0.5 * rng.normal(size=480)
    return X, y


X_PANEL, Y_PANEL = make_panel_data()


def fit_panel(estimator=None, time=WEEK, groups=SHOP, **params):
    return PermutationSelector(estimator, **params).fit(X_PANEL, Y_PANEL, groups=groups, time=time)


def make_seasonal_data():
    """Return X and y. The columns are a season, a trend, an informative feature and noise."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(500) // 25 % 12, np.arange(500), rng.normal(size=(500, 2))])
    return X, X @ [0.5, 0.004, 1, 0] + 0.3 * rng.normal(size=500)


def simulate_error_rates(case_name):
    """Return the mean false positive rate and power of a case of the calibration benchmark."""
    runs = pd.DataFrame(
        [calibration.run_simulation(case_name, "linear", seed) for seed in range(20)]
    )
    means = runs.mean()
    return means["false positive rate"], means["power"]


@pytest.mark.parametrize("groups", [SHOP, None], ids=["groups", "no_groups"])
@pytest.mark.parametrize(
    "params",
    [
        pytest.param({}, id="default"),
        pytest.param({"max_samples": 0.6}, id="max_samples"),
        pytest.param(
            {"estimator": LGBMRegressor(early_stopping_round=3, n_estimators=20, verbose=-1)},
            id="early_stopping",
        ),
    ],
)
def test_time_row_order_invariance(params, groups):
    expected = fit_panel(groups=groups, **params)
    order = np.random.default_rng(1).permutation(480)
    shuffled_groups = None if groups is None else groups[order]
    selector = PermutationSelector(**params)
    selector.fit(X_PANEL.iloc[order], Y_PANEL[order], groups=shuffled_groups, time=WEEK[order])
    np.testing.assert_array_equal(collect_outputs(selector), collect_outputs(expected))
    np.testing.assert_array_equal(order[selector.test_indices_[0]], expected.test_indices_[0])
    assert selector.support_[:2].all()
    assert "block of time" in selector.summary()


@pytest.mark.parametrize(
    "time",
    [
        pytest.param(DATE, id="datetime"),
        pytest.param(DATE.dt.tz_localize("Asia/Tokyo"), id="timezone"),
        pytest.param(DATE.dt.to_period("W"), id="period"),
        pytest.param(DATE.dt.date.tolist(), id="date_list"),
        pytest.param(DATE.dt.strftime("%d %b %Y"), id="string"),
        pytest.param(pl.Series(DATE.to_numpy()), id="polars"),
        pytest.param(
            pd.Categorical.from_codes(WEEK, [f"w{k}" for k in range(60)], ordered=True),
            id="ordered_categorical",
        ),
        pytest.param(WEEK / 52, id="float"),
    ],
)
def test_time_dtype_invariance(time):
    selector = fit_panel(Ridge(), time=time, rescue=False)
    expected = fit_panel(Ridge(), time=WEEK, rescue=False)
    np.testing.assert_array_equal(selector.pvalues_, expected.pvalues_)


@pytest.mark.parametrize(
    ("time", "params", "message"),
    [
        pytest.param(np.where(WEEK > 0, WEEK, np.nan), {}, "missing in 8 rows", id="missing"),
        pytest.param(np.zeros_like(WEEK), {}, "1 distinct", id="constant"),
        pytest.param(WEEK % 3, {}, "3 distinct times", id="fewer_times_than_folds"),
        pytest.param(
            np.array(["early", "late", "later"])[WEEK % 3],
            {},
            "dates, periods or numbers",
            id="unordered_strings",
        ),
        pytest.param(
            [f"0{1 + week % 9}/0{1 + week // 9}/2020" for week in WEEK],
            {},
            "format is ambiguous",
            id="ambiguous_format",
        ),
        pytest.param("when", {}, "not a column", id="unknown_column"),
        pytest.param(WEEK, {"cv": GroupKFold()}, "index pairs", id="group_splitter"),
    ],
)
def test_time_invalid_input_error(time, params, message):
    with pytest.raises(ValueError, match=message):
        fit_panel(time=time, **params)


def test_time_splitter_applied_to_distinct_times():
    cv = TimeSeriesSplit(3, gap=7)
    splits = [
        (np.flatnonzero(np.isin(WEEK, train_weeks)), np.flatnonzero(np.isin(WEEK, test_weeks)))
        for train_weeks, test_weeks in cv.split(range(60))
    ]
    expected = cross_validate(
        Ridge(), X_PANEL, Y_PANEL, cv=splits, scoring="r2", return_estimator=True
    )
    selector = fit_panel(Ridge(), cv=cv, scoring="r2")
    np.testing.assert_allclose(selector.cv_scores_, expected["test_score"])

    selector_with_splits = fit_panel(Ridge(), cv=splits, scoring="r2")
    np.testing.assert_array_equal(collect_outputs(selector_with_splits), collect_outputs(selector))

    result = measure_importance(
        expected["estimator"], X_PANEL, Y_PANEL, cv=cv, scoring="r2", time=WEEK
    )
    np.testing.assert_allclose(result.pvalues, selector.pvalues_)


def test_time_column_name_and_metadata_routing():
    X = X_PANEL.assign(week=WEEK)
    expected = PermutationSelector(Ridge()).fit(X, Y_PANEL, time="week")
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(PermutationSelector(Ridge()), Ridge()).fit(X, Y_PANEL, time=WEEK)
    selector = pipeline[0]
    np.testing.assert_array_equal(collect_outputs(selector), collect_outputs(expected))
    assert selector.n_features_in_ == 5


class ChronologyCheckingRegressor(LGBMRegressor):
    """A booster that asserts that its validation rows are later than its training rows."""

    def fit(self, X, y, eval_set, **params):
        X_validation, _ = eval_set[0]
        assert WEEK[X.index].max() < WEEK[X_validation.index].min()
        return super().fit(X, y, eval_set=eval_set)


def test_time_early_stopping_on_latest_rows():
    estimator = ChronologyCheckingRegressor(early_stopping_round=2, n_estimators=9, verbose=-1)
    assert fit_panel(estimator).support_[0]


def test_time_max_samples_independent_of_row_order():
    rows = np.random.default_rng(0).permutation(len(Y_PANEL))
    expected, actual = (
        PermutationSelector(max_samples=400, rescue=False).fit(
            X_PANEL.iloc[order],
            np.asarray(Y_PANEL)[order],
            time=np.asarray(WEEK)[order],
            groups=SHOP[order],
        )
        for order in (np.sort(rows), rows)
    )
    np.testing.assert_array_equal(actual.pvalues_, expected.pvalues_)
    assert 300 < sum(map(len, actual.test_indices_)) < 360  # 5 of 6 periods


def test_time_ranking_queries_not_split():
    relevance = (Y_PANEL > 1).astype(int)
    selector = PermutationSelector(LGBMRanker(n_estimators=5, verbose=-1))
    selector.fit(X_PANEL, relevance, groups=WEEK, time=WEEK + SHOP / 4)
    for test in selector.test_indices_:
        _, query_sizes = np.unique(WEEK[test], return_counts=True)
        assert set(query_sizes) == {8}


def test_time_held_out_series_as_clusters():
    splits = list(GroupKFold(4).split(X_PANEL, Y_PANEL, SHOP))
    assert "group of rows" in fit_panel(Ridge(), cv=splits).summary()


def test_time_blocks_with_prefitted_estimator():
    y = Y_PANEL + X_PANEL["d"]
    model = Ridge().fit(X_PANEL, y)
    by_row = measure_importance(model, X_PANEL, y)
    by_block = measure_importance(model, X_PANEL, y, time=WEEK)
    np.testing.assert_allclose(by_block.importances_mean, by_row.importances_mean)
    assert by_block.standard_errors[3] > 1.5 * by_row.standard_errors[3]


@pytest.mark.parametrize(
    ("case_name", "min_power"),
    [
        ("panel_by_shop", 0.25),
        ("panel_shuffled_without_time", 0.25),
        ("purged_without_time", 0.25),
        ("spatial", 0.1),  # it has only 5 clusters
    ],
)
def test_false_positive_rate_dependent_rows(case_name, min_power):
    false_positive_rate, power = simulate_error_rates(case_name)
    assert false_positive_rate <= 0.07
    assert power > min_power


@pytest.mark.parametrize(
    "cv",
    [
        pytest.param(KFold(), id="kfold"),
        pytest.param(KFold(40), id="kfold_40"),
        pytest.param(ShuffleSplit(), id="shuffle_split"),
        pytest.param(StratifiedKFold(), id="stratified"),
        pytest.param(RepeatedKFold(), id="repeated"),
    ],
)
def test_block_detection_independent_rows(cv):
    rng = np.random.default_rng(0)
    continuous = rng.normal(size=(400, 30))
    indicators = rng.random((400, 200)) < np.geomspace(3e-3, 0.5, 200)
    X = np.column_stack([continuous, indicators])
    y = X[:, 0]
    models = [Ridge().fit(X, y)] * cv.get_n_splits()
    splits = list(cv.split(X, y > 0))
    assert measure_importance(models, X, y, cv=splits).notes == []


@pytest.mark.parametrize(("n_splits", "expected_blocks"), [(1, 5), (2, 6), (5, 5)])
def test_block_detection_splits_by_period(n_splits, expected_blocks):
    period = WEEK // 12
    cv = PredefinedSplit(np.where(period < n_splits, period, -1))
    selector = fit_selector(X_PANEL.assign(week=WEEK), Y_PANEL, Ridge(), cv=cv)
    assert f"{expected_blocks} blocks in all. With time or groups" in selector.notes_[0]
    assert selector.support_[0]


def test_cv_test_indices_as_block_list():
    first_block, *other_blocks = np.array_split(np.arange(480), 7)
    block_splits = [
        (np.setdiff1d(range(480), np.r_[block, first_block]), [first_block, block])
        for block in other_blocks
    ]
    flat_splits = [(train, np.concatenate(test)) for train, test in block_splits]
    selector = fit_selector(X_PANEL, Y_PANEL, Ridge(), cv=block_splits)
    expected = fit_selector(X_PANEL, Y_PANEL, Ridge(), cv=flat_splits)
    np.testing.assert_array_equal(collect_outputs(selector), collect_outputs(expected))


@pytest.mark.parametrize("cv", [5, TimeSeriesSplit()], ids=["shuffled", "time_series"])
@pytest.mark.parametrize("dates", [DATE, DATE.dt.strftime("%Y-%m-%d")], ids=["datetime", "string"])
def test_date_leakage_warning(cv, dates):
    with pytest.warns(UserWarning, match="time='day'"):
        fit_selector(X_PANEL.assign(day=dates), Y_PANEL - 2 * X_PANEL["a"], cv=cv, rescue=False)


@pytest.mark.filterwarnings("error")
def test_date_leakage_no_warning_unrelated_dates():
    birth_date = DATE.sample(frac=1, random_state=0).to_numpy()
    assert fit_selector(X_PANEL.assign(birth_date=birth_date), Y_PANEL, rescue=False).support_[0]

    order = np.argsort(WEEK, kind="stable")
    X_sorted = X_PANEL.assign(day=DATE, birth_date=birth_date).iloc[order]
    assert fit_selector(X_sorted, Y_PANEL[order], cv=TimeSeriesSplit(), rescue=False).support_[0]


def compute_mse_increase(model, X, y, sample_weight, test, column, source_rows):
    """Compute the importance of `column` by brute force, over all pairs of test and source rows."""
    baseline_errors = (model.predict(X[test]) - y[test]) ** 2
    baseline_loss = np.average(baseline_errors, weights=sample_weight[test])
    rows = np.repeat(test, len(source_rows))
    sources = np.tile(source_rows, len(test))
    X_replaced = X[rows]
    X_replaced[:, column] = X[sources, column]
    errors = (model.predict(X_replaced) - y[rows]) ** 2
    return np.average(errors, weights=sample_weight[rows] * sample_weight[sources]) - baseline_loss


@pytest.mark.parametrize(
    "sample_weight", [np.ones(500), 1.0 + np.arange(500) % 3], ids=["unweighted", "weighted"]
)
@pytest.mark.parametrize(
    "estimator",
    [
        pytest.param(Ridge(), id="ridge"),
        pytest.param(LGBMRegressor(n_estimators=20, verbose=-1), id="lightgbm"),
        pytest.param(CatBoostRegressor(20, verbose=0, allow_writing_files=False), id="catboost"),
    ],
)
def test_low_variance_column_sampled_from_whole_fold(estimator, sample_weight):
    X, y = make_seasonal_data()
    splits = list(TimeSeriesSplit(8, test_size=20).split(X))
    models = [clone(estimator).fit(X[train], y[train]) for train, _ in splits]
    expected = np.zeros(4)
    for model, (train, test) in zip(models, splits, strict=True):
        for column in range(4):
            # The season and the trend hardly vary within a test set.
            source_rows = np.concatenate([train, test]) if column < 2 else test
            increase = compute_mse_increase(model, X, y, sample_weight, test, column, source_rows)
            expected[column] += increase / len(splits)

    params = {"cv": splits, "sample_weight": sample_weight, "n_repeats": 40}
    exact = measure_importance(models, X, y, method="exact", **params).importances_mean
    np.testing.assert_allclose(exact[2:], expected[2:], atol=1e-9)
    np.testing.assert_allclose(exact[:2], expected[:2], rtol=0.03, atol=0.003)

    black_boxes = [BlackBoxEstimator(model) for model in models]
    sampled = measure_importance(black_boxes, X, y, **params).importances_mean
    np.testing.assert_allclose(sampled, expected, rtol=0.05, atol=0.005)


def test_low_variance_column_selected_under_max_features():
    selector = fit_selector(
        *make_seasonal_data(), cv=TimeSeriesSplit(8, test_size=14), max_features=1
    )
    assert selector.get_support(indices=True).tolist() == [0]


def test_group_identifier_column_not_significant():
    y = Y_PANEL + 3 * np.random.default_rng(0).normal(size=8)[SHOP]
    selector = PermutationSelector(cv=LeaveOneGroupOut(), rescue=False)
    selector.fit(X_PANEL.assign(id=pd.Categorical(SHOP)), y, groups=SHOP)
    assert selector.feature_importances_[-1] == 0

    # A number may have an effect, so it is tested like any other feature of the groups.
    expected = selector.fit(X_PANEL.assign(id=SHOP + 0.5), y, groups=SHOP).pvalues_
    selector.fit(X_PANEL.assign(id=SHOP), y, groups=SHOP)
    np.testing.assert_array_equal(selector.pvalues_, expected)
    assert not selector.support_[-1]


def score_roc_auc(estimator, X, y):
    return roc_auc_score(y, estimator.predict_proba(X)[:, 1])


def add_lag_features(X):
    return np.column_stack([X, np.roll(X, 1, axis=0)])


@pytest.mark.parametrize(
    ("scoring", "metric", "response_method", "transform"),
    [
        pytest.param("roc_auc", roc_auc_score, "decision_function", None, id="roc_auc"),
        pytest.param("roc_auc", roc_auc_score, "decision_function", add_lag_features, id="lags"),
        pytest.param(score_roc_auc, roc_auc_score, "decision_function", None, id="callable"),
        pytest.param(
            "average_precision",
            average_precision_score,
            "decision_function",
            None,
            id="average_precision",
        ),
        pytest.param("f1", f1_score, "predict", None, id="f1"),
    ],
)
def test_pooled_metric_single_class_folds(scoring, metric, response_method, transform):
    y = SHOP % 2
    X = X_PANEL.to_numpy() + np.outer(y, [1.5, 0, 0, 0])
    cv = LeaveOneGroupOut()
    estimator = make_pipeline(FunctionTransformer(transform), LogisticRegression())
    selector = PermutationSelector(estimator, cv=cv, scoring=scoring).fit(X, y, groups=SHOP)
    y_pred = cross_val_predict(estimator, X, y, groups=SHOP, cv=cv, method=response_method)
    expected_score = metric(y, y_pred)
    np.testing.assert_allclose(selector.cv_scores_, [expected_score] * 8)
    assert selector.feature_importances_[0] == pytest.approx(expected_score - 0.5, abs=0.12)
    assert selector.adjusted_pvalues_[0] < 0.05 < selector.adjusted_pvalues_[1:].min()
    assert selector.selection_score_["score"] > 0.97 * selector.cv_scores_[0]
    assert "all folds together" in selector.notes_[0]


def test_pooled_concordance_fold_without_events():
    y = np.rec.fromarrays([SHOP > 1, np.exp(-Y_PANEL)])
    selector = PermutationSelector(cv=LeaveOneGroupOut(), n_jobs=2).fit(X_PANEL, y, groups=SHOP)
    assert selector.cv_scores_.min() > 0.75
    assert selector.constant_score_ == pytest.approx(0.5)
    assert selector.support_[:2].all()


@pytest.mark.parametrize(
    "metadata",
    [{}, {"time": WEEK}, {"time": WEEK, "groups": SHOP}],
    ids=["no_metadata", "time", "time_and_groups"],
)
def test_leakage_check_lagged_versus_copied_target(metadata):
    shop_offsets = 20 * np.arange(8)[:, None] % 50
    steps = np.random.default_rng(0).normal(size=(8, 61))
    random_walks = shop_offsets + steps.cumsum(axis=1) + 100
    order = np.argsort(WEEK, kind="stable")
    X = pd.DataFrame({"shop": SHOP.astype(str), "lag": random_walks[:, :-1].ravel()}).iloc[order]
    y = random_walks[:, 1:].ravel()[order]
    fit_params = {name: values[order] for name, values in metadata.items()}
    selector = PermutationSelector(cv=TimeSeriesSplit(), rescue=False)

    report = selector.fit(X, y, **fit_params).report()
    assert not report["suspicion"].str.contains("leak").any()

    report = selector.fit(X.assign(copy=2 * y), y, **fit_params).report()
    assert "leak" in report["suspicion"]["copy"]


@pytest.mark.parametrize(
    "convert", [pd.Series, pd.Index, lambda times: pl.Series(pd.Series(times))]
)
def test_splitter_receives_time_zone(convert):
    class MarchSplitter:
        def split(self, X, y=None, groups=None):
            is_march = X.index.month == 3
            yield np.arange(is_march.argmax()), np.flatnonzero(is_march)

    dates = pd.date_range("2021-01-01", "2021-04-30", tz="Europe/Berlin")
    X = np.random.default_rng(0).normal(size=(len(dates), 2))
    selector = PermutationSelector(cv=MarchSplitter(), rescue=False)
    selector.fit(X, X[:, 0], time=convert(dates))
    assert selector.test_indices_[0].tolist() == np.flatnonzero(dates.month == 3).tolist()


def test_polars_enum_as_time():
    labels = list("zyxwvutsrqpo")
    X = np.random.default_rng(0).normal(size=(120, 2))
    time = pl.Series(np.repeat(labels, 10), dtype=pl.Enum(labels))
    selector = PermutationSelector(rescue=False).fit(X, X[:, 0], time=time)
    assert sorted(selector.test_indices_[-1]) == list(range(100, 120))
