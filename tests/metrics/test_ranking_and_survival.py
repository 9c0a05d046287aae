"""Test the ranking and survival tasks through the public API."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostRanker, CatBoostRegressor
from naive import BlackBoxEstimator, fit_selector
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.ensemble import (
    ExtraSurvivalTrees,
    GradientBoostingSurvivalAnalysis,
    RandomSurvivalForest,
)
from sksurv.linear_model import CoxPHSurvivalAnalysis, IPCRidge
from sksurv.tree import SurvivalTree

from permsel import NoSignalWarning, PermutationSelector, measure_importance

# The number of rows on which a parsed model is validated against `predict`.
N_VALIDATION_ROWS = 127
CATBOOST_PARAMS = {"iterations": 25, "depth": 3, "verbose": 0, "allow_writing_files": False}
RANKERS = {
    "lightgbm": lightgbm.LGBMRanker(n_estimators=25, num_leaves=6, verbose=-1),
    "xgboost": xgboost.XGBRanker(n_estimators=25, max_depth=3),
    "catboost": CatBoostRanker(**CATBOOST_PARAMS),
}
XGBOOST_COX = xgboost.XGBRegressor(objective="survival:cox", n_estimators=20, max_depth=2)
SURVIVAL_TREE_MODELS = {
    "random_forest": RandomSurvivalForest(
        n_estimators=5, min_samples_leaf=15, max_features=None, random_state=0
    ),
    "extra_trees": ExtraSurvivalTrees(
        n_estimators=5, min_samples_leaf=10, max_features=None, low_memory=True
    ),
    "boosting_cox": GradientBoostingSurvivalAnalysis(n_estimators=20, max_depth=2),
    "boosting_squared": GradientBoostingSurvivalAnalysis(n_estimators=20, loss="squared"),
    "boosting_ipcwls": GradientBoostingSurvivalAnalysis(n_estimators=20, loss="ipcwls"),
    "tree": SurvivalTree(max_depth=3),
    "xgboost_cox": XGBOOST_COX,
}


def make_ranking_data(n_samples=900, seed=0):
    """Return X, the relevance and the query IDs, in random row order.

    Features 0 to 2 determine the relevance, but feature 2 is constant within each query.
    """
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, 6))
    query_ids = rng.integers(n_samples // 12, size=n_samples)
    X[:, 2] = rng.normal(size=n_samples)[query_ids]
    latent_relevance = X[:, 0] + X[:, 1] + X[:, 2] + rng.normal(0, 0.5, n_samples)
    return X, np.digitize(latent_relevance, [0, 1, 2]), query_ids


def make_survival_data(n_samples=400, seed=0):
    """Return X and a structured y of (event, time). Features 0 and 1 determine the hazard."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, 6))
    event_times = rng.exponential(np.exp(-X[:, 0] - X[:, 1]))
    censoring_times = rng.exponential(3, n_samples)
    # Inverse-probability-of-censoring weights require the last observation to be an event.
    censoring_times[np.argmax(np.minimum(event_times, censoring_times))] = np.inf
    observed_times = 1 + 100 * np.minimum(event_times, censoring_times)
    y = np.rec.fromarrays([event_times < censoring_times, observed_times], names="died,days")
    return X, np.asarray(y)


def to_signed_times(y):
    """Convert a structured y to times that are negative if censored, as XGBoost expects."""
    return np.where(y["died"], y["days"], -y["days"])


def get_significant_features(selector):
    return np.flatnonzero(selector.adjusted_pvalues_ < 0.01).tolist()


def check_parsed_trees_match_predict(model, X, y, monkeypatch, **params):
    """Assert that the parsed trees and `predict` give equal importances; return the former."""
    result = measure_importance(model, X, y, **params)
    assert result.pvalues[:2].max() < 0.01

    row_counts = []
    original_predict = type(model).predict

    def predict_and_count(self, X):
        row_counts.append(len(X))
        return original_predict(self, X)

    monkeypatch.setattr(type(model), "predict", predict_and_count)
    measure_importance(model, X, y, **params)
    assert sum(row_counts) <= N_VALIDATION_ROWS

    monkeypatch.setattr(
        "permsel._importance.predictor_validation.PredictorValidator.matches_model",
        lambda *args: False,
    )
    black_box_result = measure_importance(model, X, y, **params)
    assert sum(row_counts) > 4 * len(X)
    np.testing.assert_allclose(
        result.importances_mean, black_box_result.importances_mean, atol=1e-4
    )
    return result


@pytest.mark.parametrize("is_weighted", [False, True], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    "model",
    [*RANKERS.values(), make_pipeline(StandardScaler(), RANKERS["lightgbm"])],
    ids=[*RANKERS, "pipeline"],
)
def test_ranker_selection(model, is_weighted):
    X, y, query_ids = make_ranking_data()
    groups = [f"q{query_id}" for query_id in query_ids]
    sample_weight = 1 + query_ids % 3 if is_weighted else np.ones_like(query_ids)
    selector = PermutationSelector(model, rescue=not is_weighted)
    selector.fit(X, y, groups=groups, sample_weight=sample_weight)
    assert selector.task_ == "ranking"
    assert selector.scoring_ == "ndcg"
    assert get_significant_features(selector) == [0, 1]
    assert selector.cv_scores_.mean() > 0.9


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMRanker(early_stopping_round=2, verbose=-1),
        xgboost.XGBRanker(early_stopping_rounds=2),
        CatBoostRanker(use_best_model=True, **CATBOOST_PARAMS),
    ],
    ids=["lightgbm", "xgboost", "catboost"],
)
def test_ranker_early_stopping(model):
    X, y, query_ids = make_ranking_data()
    selector = PermutationSelector(model, rescue=False)
    selector.fit(X, y, groups=query_ids, sample_weight=1 + query_ids % 2)
    assert get_significant_features(selector) == [0, 1]


@pytest.mark.parametrize("model", [None, Ridge()], ids=["default", "ridge"])
def test_ndcg_regressor_drops_query_level_feature(model):
    X, y, query_ids = make_ranking_data()
    selector = PermutationSelector(model, scoring="ndcg@5").fit(X, y, groups=query_ids)
    assert selector.scoring_ == "ndcg@5"
    assert selector.get_support(indices=True).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("library", "query_param"),
    [("lightgbm", "group"), ("xgboost", "qid"), ("catboost", "group_id")],
)
def test_ranker_parsed_trees(library, query_param, monkeypatch):
    X, y, query_ids = make_ranking_data()
    order = np.argsort(query_ids)
    # LightGBM takes the size of each query, and the others take the query of each row.
    queries = np.bincount(query_ids) if library == "lightgbm" else query_ids[order]
    model = clone(RANKERS[library]).fit(X[order], y[order], **{query_param: queries})
    X_test, y_test, test_query_ids = make_ranking_data(seed=1)
    check_parsed_trees_match_predict(model, X_test, y_test, monkeypatch, groups=test_query_ids)


def test_native_booster_ranking_task():
    X, y, query_ids = make_ranking_data()
    order = np.argsort(query_ids)
    train_set = lightgbm.Dataset(X[order], y[order], group=np.bincount(query_ids))
    params = {"objective": "lambdarank", "verbose": -1}
    booster = lightgbm.train(params, train_set, num_boost_round=10)
    assert measure_importance(booster, X, y, groups=query_ids).scoring == "ndcg"


def test_native_booster_survival_task():
    X, y = make_survival_data()
    upper_bounds = np.where(y["died"], y["days"], np.inf)
    train_set = xgboost.DMatrix(X, label_lower_bound=y["days"], label_upper_bound=upper_bounds)
    booster = xgboost.train({"objective": "survival:aft"}, train_set)
    result = measure_importance(booster, X, y)
    assert result.scoring == "concordance"
    assert result.score > 0.7


@pytest.mark.parametrize("model", SURVIVAL_TREE_MODELS.values(), ids=SURVIVAL_TREE_MODELS)
def test_survival_parsed_trees(model, monkeypatch):
    X, y = make_survival_data()
    model = clone(model).fit(X, to_signed_times(y) if model is XGBOOST_COX else y)
    X_test, y_test = make_survival_data(seed=1)
    result = check_parsed_trees_match_predict(model, X_test, y_test, monkeypatch)
    assert result.score > 0.65
    if hasattr(model, "predict_survival_function"):
        assert result.score == pytest.approx(model.score(X_test, y_test))


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(None, id="default"),
        pytest.param(XGBOOST_COX, id="xgboost_cox"),
        pytest.param(CatBoostRegressor(loss_function="Cox", **CATBOOST_PARAMS), id="catboost_cox"),
        pytest.param(make_pipeline(StandardScaler(), CoxPHSurvivalAnalysis()), id="cox_pipeline"),
        pytest.param(IPCRidge(), id="ipc_ridge"),
        pytest.param(SURVIVAL_TREE_MODELS["random_forest"], id="random_forest"),
    ],
)
def test_survival_selection(model):
    X, y = make_survival_data()
    selector = fit_selector(X, y, model)
    assert selector.task_ == "survival"
    assert selector.scoring_ == "concordance"
    assert get_significant_features(selector) == [0, 1]
    assert selector.support_.sum() <= 4
    assert selector.selection_score_["score"] > 0.7


@pytest.mark.parametrize("y_format", ["signed_times", "dataframe", "records", "timedeltas", "list"])
def test_survival_target_formats(y_format):
    X, y = make_survival_data()
    y_frame = pd.DataFrame({"time": y["days"], "event": y["died"].astype(int)})
    y_by_format = {
        "signed_times": to_signed_times(y),
        "dataframe": y_frame,
        "records": y_frame.to_records(index=False),
        "timedeltas": y_frame.assign(time=pd.to_timedelta(y["days"], unit="D")),
        "list": y.tolist(),
    }
    selector = fit_selector(X, y_by_format[y_format], task="survival", rescue=False)
    np.testing.assert_array_equal(selector.pvalues_, fit_selector(X, y, rescue=False).pvalues_)


def test_survival_target_formats_xgboost():
    X, y = make_survival_data()
    selector = fit_selector(X, to_signed_times(y), XGBOOST_COX)
    np.testing.assert_array_equal(selector.pvalues_, fit_selector(X, y, XGBOOST_COX).pvalues_)


def test_survival_default_model_rare_binary_feature():
    X, y = make_survival_data(n_samples=6000)
    X[:, 2] = np.arange(6000) < 30
    y["died"][:30] = True
    y["days"][:30] /= 1e4
    selector = fit_selector(X, y, cv=StratifiedKFold(shuffle=True), rescue=False)
    assert get_significant_features(selector) == [0, 1, 2]


def test_survival_callable_scorer():
    def score_uncensored(model, X, y):
        is_event = y["died"]
        return -np.corrcoef(model.predict(X)[is_event], np.log(y["days"][is_event]))[0, 1]

    X, y = make_survival_data()
    assert get_significant_features(fit_selector(X, y, scoring=score_uncensored)) == [0, 1]


def test_survival_no_signal_warning():
    X, _ = make_survival_data(seed=0)
    _, y_unrelated = make_survival_data(seed=1)
    with pytest.warns(NoSignalWarning):
        fit_selector(X, y_unrelated)


def test_survival_unknown_model_predicts_risks():
    X, y = make_survival_data()
    model = CoxPHSurvivalAnalysis().fit(X, y)
    assert measure_importance(BlackBoxEstimator(model), X, y).score == pytest.approx(
        model.score(X, y)
    )


# Each value holds the model, the arguments of `fit` to override, and the expected message.
INVALID_INPUT_CASES = {
    "no_groups": (RANKERS["lightgbm"], {"groups": None}, "Ranking needs groups"),
    "group_sizes": (RANKERS["lightgbm"], {"group": [900]}, "pass each row's query as groups"),
    "negative_relevance": (RANKERS["lightgbm"], {"y": -np.arange(900)}, "relevance"),
    "ranker_in_search": (
        GridSearchCV(RANKERS["lightgbm"], {}, scoring="r2"),
        {},
        "A ranker inside",
    ),
    "survival_y_for_regressor": (
        Ridge(),
        {"y": make_survival_data(n_samples=900)[1]},
        "records, as for survival",
    ),
    "no_events": (XGBOOST_COX, {"y": -np.arange(1, 901)}, "0 event"),
    "three_columns": (XGBOOST_COX, {"y": np.ones((900, 3))}, "two fields"),
}


@pytest.mark.parametrize(
    ("model", "overrides", "message"), INVALID_INPUT_CASES.values(), ids=INVALID_INPUT_CASES
)
def test_invalid_input_error_messages(model, overrides, message):
    X, y, query_ids = make_ranking_data()
    fit_params = {"y": y, "groups": query_ids} | overrides
    with pytest.raises(ValueError, match=message):
        PermutationSelector(model).fit(X, **fit_params)
