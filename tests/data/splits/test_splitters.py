"""Test the forms of `cv`, and how the rows of a fold are passed to the estimator."""

import lightgbm
import numpy as np
import pytest
from lightgbm import LGBMRegressor
from naive import make_data
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    PredefinedSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

from permsel import PermutationSelector
from permsel._data.samples.dataset import make_dataset
from permsel._data.splits.splitters import materialize_splits
from permsel._data.tables.containers import as_table

GROUPS = np.arange(300) % 30
LABELS = np.arange(120) % 7 % 3


@pytest.mark.parametrize("convert", [list, iter], ids=["list", "generator"])
def test_cv_iterable_equivalent_to_splitter(regression_data, convert):
    X, y = regression_data
    cv = KFold(3, shuffle=True, random_state=1)
    selector = PermutationSelector(cv=convert(cv.split(X))).fit(X, y)
    expected = PermutationSelector(cv=cv).fit(X, y)
    assert np.array_equal(selector.pvalues_, expected.pvalues_)


def test_cv_scores_and_predictions_match_sklearn(regression_data):
    X, y = regression_data
    cv = PredefinedSplit(np.arange(300) % 4 - 1)  # a quarter of the rows is in no test set
    selector = PermutationSelector(Ridge(), cv=cv, scoring="r2").fit(X, y)
    np.testing.assert_allclose(selector.cv_scores_, cross_val_score(Ridge(), X, y, cv=cv))

    train, test = next(cv.split())
    y_pred = Ridge().fit(X[train], y[train]).predict(X[test])
    np.testing.assert_array_equal(selector.test_indices_[0], test)
    np.testing.assert_allclose(selector.oof_predictions_[0], y_pred)


def test_cv_unseeded_splitter_reproducible(regression_data):
    cv = KFold(shuffle=True)
    first = PermutationSelector(Ridge(), cv=cv).fit(*regression_data)
    second = PermutationSelector(Ridge(), cv=cv).fit(*regression_data)
    np.testing.assert_array_equal(first.pvalues_, second.pvalues_)
    assert cv.random_state is None


def test_cv_integer_stratified():
    X, y = make_data(task="multiclass")
    order = np.argsort(y)
    y_sorted = y[order]
    selector = PermutationSelector().fit(X[order], y_sorted)
    class_counts = np.array([np.bincount(y_sorted[test]) for test in selector.test_indices_])
    assert np.ptp(class_counts, axis=0).max() <= 1


def test_cv_repeated_splits_same_standard_errors(regression_data):
    X, y = regression_data
    splits = list(KFold(shuffle=True, random_state=0).split(X))
    expected = PermutationSelector(Ridge(), cv=splits).fit(X, y)
    selector = PermutationSelector(Ridge(), cv=splits * 3).fit(X, y)
    np.testing.assert_allclose(selector.standard_errors_, expected.standard_errors_)


@pytest.mark.parametrize(
    ("y", "sample_weight", "strata"),
    [
        pytest.param(LABELS, np.arange(120) % 5, LABELS, id="zero_weight_rows"),
        pytest.param(
            np.rec.fromarrays([LABELS > 0, np.arange(120.0)]), None, LABELS > 0, id="survival"
        ),
    ],
)
def test_materialize_splits_stratified_splitter(y, sample_weight, strata):
    cv = StratifiedKFold(3)
    table = as_table(np.arange(120)[:, None])
    dataset = make_dataset(table, y, sample_weight, groups=None, task=None)
    splits = materialize_splits(cv, None, y, None, dataset, 0)
    np.testing.assert_equal(splits, list(cv.split(strata, strata)))


@pytest.mark.parametrize(
    ("cv", "groups", "message"),
    [
        pytest.param(LeaveOneOut(), None, "too small to permute", id="leave_one_out"),
        pytest.param([(np.arange(200), np.arange(150, 300))], None, "overlap", id="overlap"),
        pytest.param(
            [(np.arange(200), np.arange(200, 400))], None, "positions of rows", id="out_of_bounds"
        ),
        pytest.param([], None, "no splits", id="empty"),
        pytest.param(200, None, "at least 400 rows", id="too_few_rows"),
        pytest.param(KFold(), GROUPS, "both sides", id="group_leakage"),
        pytest.param(5, GROUPS % 3, "at least 5 groups", id="too_few_groups"),
        pytest.param(5, np.where(GROUPS > 0, GROUPS, np.nan), "none missing", id="missing_groups"),
    ],
)
def test_cv_invalid_input_error(regression_data, cv, groups, message):
    with pytest.raises(ValueError, match=message):
        PermutationSelector(cv=cv).fit(*regression_data, groups=groups)


class RowRecordingRegressor(LGBMRegressor):
    """A booster that records the rows of each fit. Column 0 of X must hold the row indices."""

    fit_calls = None  # a class attribute, so that clones share it

    def fit(self, X, y, eval_set, eval_sample_weight, row_tags=None):
        X_validation, _ = eval_set[0]
        self.fit_calls.append((X[:, 0].astype(int), X_validation[:, 0].astype(int), row_tags))
        return super().fit(X, y, eval_set=eval_set)


@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        pytest.param(5, None, id="shuffled"),
        pytest.param(5, GROUPS, id="groups"),
        pytest.param(TimeSeriesSplit(), None, id="time_series"),
    ],
)
@pytest.mark.filterwarnings("ignore:The argument .eval_set")
def test_early_stopping_rows_within_training_fold(regression_data, cv, groups, monkeypatch):
    fit_calls = []
    monkeypatch.setattr(RowRecordingRegressor, "fit_calls", fit_calls)
    X, y = regression_data
    X = np.column_stack([np.arange(300), X])
    estimator = RowRecordingRegressor(early_stopping_round=3, verbose=-1)
    selector = PermutationSelector(estimator, cv=cv, rescue=False)
    selector.fit(X, y, groups=groups, row_tags=list(range(300)))

    cluster_ids = np.arange(300) if groups is None else groups
    for (train, validation, row_tags), test in zip(fit_calls, selector.test_indices_, strict=True):
        cluster_sets = [set(cluster_ids[rows]) for rows in (train, validation, test)]
        assert len(set.union(*cluster_sets)) == sum(map(len, cluster_sets))
        np.testing.assert_array_equal(row_tags, train)
        if isinstance(cv, TimeSeriesSplit):
            assert train.max() < validation.min() <= validation.max() < test.min()


def test_default_model_independent_of_test_labels():
    X, y = make_data(n_samples=6000, task="binary")  # large enough for early stopping
    selector = PermutationSelector(cv=[(np.arange(1000, 6000), np.arange(1000))], alpha=None)
    expected = selector.fit(X, y).oof_predictions_[0]
    y[:1000] = 1 - y[:1000]
    np.testing.assert_array_equal(selector.fit(X, y).oof_predictions_[0], expected)


@pytest.mark.parametrize(
    ("estimator", "fit_params"),
    [
        pytest.param(XGBRegressor(early_stopping_rounds=3), {}, id="xgboost"),
        pytest.param(
            make_pipeline(StandardScaler(), XGBRegressor(early_stopping_rounds=3)),
            {},
            id="xgboost_pipeline",
        ),
        pytest.param(
            LGBMRegressor(verbose=-1),
            {"callbacks": [lightgbm.early_stopping(3, verbose=False)]},
            id="lightgbm_callback",
        ),
    ],
)
def test_early_stopping_without_eval_set(regression_data, estimator, fit_params, capfd):
    first = PermutationSelector(estimator).fit(
        *regression_data, sample_weight=GROUPS + 9, **fit_params
    )
    second = PermutationSelector(estimator).fit(
        *regression_data, sample_weight=GROUPS + 9, **fit_params
    )
    assert first.support_[:3].all()
    np.testing.assert_array_equal(first.cv_scores_, second.cv_scores_)
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("estimator", "fit_params", "message"),
    [
        pytest.param(LGBMRegressor(), {"init_score": GROUPS}, "offset", id="init_score"),
        pytest.param(XGBRegressor(), {"base_margin": GROUPS}, "offset", id="base_margin"),
        pytest.param(XGBRegressor(), {"eval_set": []}, "Leave out eval_set", id="eval_set"),
        pytest.param(
            KNeighborsRegressor(), {"sample_weight": GROUPS}, "takes none", id="unsupported_weights"
        ),
        pytest.param(None, {"sample_weight": -GROUPS}, "non-negative", id="negative_weights"),
        pytest.param(None, {"callbacks": []}, "explicit estimator", id="default_model"),
    ],
)
def test_fit_params_invalid_input_error(regression_data, estimator, fit_params, message):
    with pytest.raises(ValueError, match=message):
        PermutationSelector(estimator).fit(*regression_data, **fit_params)
