"""Test every objective that a library lists, in every form that its models can have."""

import pickle
import re
from functools import partial

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from catboost.utils import eval_metric
from missing_libraries import Placeholder
from scipy.special import expit
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils import all_estimators
from sksurv.ensemble import (
    ComponentwiseGradientBoostingSurvivalAnalysis,
    GradientBoostingSurvivalAnalysis,
    RandomSurvivalForest,
)
from sksurv.linear_model import CoxPHSurvivalAnalysis, IPCRidge
from sksurv.metrics import as_concordance_index_ipcw_scorer, concordance_index_censored
from sksurv.svm import FastSurvivalSVM
from sksurv.util import Surv

from permsel import PermutationSelector, measure_importance
from permsel._adapters.cloning import clone_estimator

pytestmark = pytest.mark.filterwarnings("ignore")

N_ROWS = 360
QUERY_SIZE = 12
TRAIN = np.arange(240)
TEST = np.arange(240, N_ROWS)
INNER_CV = [(np.arange(120, 240), np.arange(120))]
QUERY_IDS = np.arange(N_ROWS) // QUERY_SIZE
TRAIN_QUERY_SIZES = [QUERY_SIZE] * (len(TRAIN) // QUERY_SIZE)

# Every target depends only on column 0.
rng = np.random.default_rng(0)
X = rng.normal(size=(N_ROWS, 3))
SIGNAL = X[:, 0] + 0.3 * rng.normal(size=N_ROWS)
TIMES = 1 + 20 * np.exp(-SIGNAL)
EVENTS = (rng.random(N_ROWS) < 0.8) | (TIMES > 100)
SIGNED_TIMES = np.where(EVENTS, TIMES, -TIMES)
TARGETS = {
    "continuous": 2 * np.exp(0.5 * SIGNAL),
    "fraction": expit(2 * SIGNAL),
    "binary": (SIGNAL > 0).astype(int),
    "multiclass": np.digitize(SIGNAL, [-0.5, 0.5]),
    "relevance": (SIGNAL > 0.3).astype(int),
    "survival": Surv.from_arrays(EVENTS, TIMES),
}


def score_ndcg(y_true, y_pred):
    queries = zip(y_true.reshape(-1, QUERY_SIZE), y_pred.reshape(-1, QUERY_SIZE), strict=True)
    return np.mean(
        [
            metrics.ndcg_score([relevance], [scores]) if relevance.any() else 1
            for relevance, scores in queries
        ]
    )


def score_risks(y_true, risks):
    return concordance_index_censored(y_true["event"], y_true["time"], risks, tied_tol=0)[0]


def score_times(y_true, times):
    return score_risks(y_true, -times)


def score_log_loss(y_true, y_proba):
    if y_proba.ndim == 1:
        y_proba = np.column_stack([1 - y_proba, y_proba])
    return np.log(y_proba[np.arange(len(y_true)), y_true]).mean()


def score_deviance(y_true, y_pred, power):
    return -metrics.mean_tweedie_deviance(y_true, y_pred, power=power)


def parse_names_from_error(trigger_error, pattern):
    """Return the names that `pattern` captures in the error that `trigger_error` raises."""
    with pytest.raises(Exception, match=pattern) as error_info:
        trigger_error()
    return sorted(set(re.findall(pattern, str(error_info.value))))


def get_wrapper_class(library, prefix, target_type):
    suffixes = {"binary": "Classifier", "multiclass": "Classifier", "relevance": "Ranker"}
    return getattr(library, prefix + suffixes.get(target_type, "Regressor"))


def make_objective_search(model, param_name, objective):
    """Return a search that sets the objective, which is therefore known only after `fit`."""
    return GridSearchCV(
        model, {param_name: [objective]}, cv=INNER_CV, scoring=lambda *_: 0, error_score="raise"
    )


def check_scores(target_type, expected_score, fitted_models, unfitted_models):
    """Check each model's default score on the test rows, and that column 0 is most important."""
    y = TARGETS[target_type]
    is_ranking = target_type == "relevance"
    expected = pytest.approx(expected_score, rel=1e-4, abs=1e-6)
    for model in fitted_models:
        test_groups = QUERY_IDS[TEST] if is_ranking else None
        result = measure_importance(model, X[TEST], y[TEST], groups=test_groups)
        assert result.score == expected, model
        assert result.importances_mean[0] > result.importances_mean[1:].max(initial=0), model
    for model in unfitted_models:
        task = "survival" if target_type == "survival" else "auto"
        selector = PermutationSelector(model, cv=[(TRAIN, TEST)], rescue=False, task=task)
        selector.fit(X, y, groups=QUERY_IDS if is_ranking else None)
        assert selector.cv_scores_[0] == expected, model
        assert selector.feature_importances_.argmax() == 0, model
        assert selector.feature_importances_[0] > 0, model


def score_intensity(y_true, intensity):
    return -metrics.mean_squared_error(y_true, 1 - np.exp(-intensity))


# LightGBM lists its objectives only in its manual. Each case has the objective, the alias of the
# `objective` parameter that sets it, the target type, and the oracle: the name of a LightGBM
# metric, or a function of y and the predictions.
LIGHTGBM_CASES = [
    ("regression", "app", "continuous", "l2"),
    ("regression_l2", "objective", "continuous", "l2"),
    ("l2", "loss", "continuous", "l2"),
    ("mean_squared_error", "objective", "continuous", "l2"),
    ("mse", "objective", "continuous", "l2"),
    ("l2_root", "loss", "continuous", "l2"),
    ("root_mean_squared_error", "objective", "continuous", "l2"),
    ("rmse", "objective_type", "continuous", "l2"),
    ("huber", "app", "continuous", "l2"),
    ("fair", "objective_type", "continuous", "l2"),
    ("regression_l1", "objective", "continuous", "l1"),
    ("l1", "loss", "continuous", "l1"),
    ("mean_absolute_error", "objective_type", "continuous", "l1"),
    ("mae", "objective", "continuous", "l1"),
    ("MAE", "objective", "continuous", "l1"),
    ("quantile", "objective", "continuous", "quantile"),
    ("mape", "objective_type", "continuous", "mape"),
    ("mean_absolute_percentage_error", "app", "continuous", "mape"),
    ("poisson", "loss", "continuous", partial(score_deviance, power=1)),
    ("gamma", "app", "continuous", partial(score_deviance, power=2)),
    ("tweedie", "loss", "continuous", partial(score_deviance, power=1.25)),
    ("binary", "application", "binary", "binary_logloss"),
    ("multiclass", "app", "multiclass", "multi_logloss"),
    ("softmax", "loss", "multiclass", "multi_logloss"),
    ("multiclassova", "objective", "multiclass", "multi_logloss"),
    ("multiclass_ova", "objective_type", "multiclass", "multi_logloss"),
    ("ova", "objective", "multiclass", "multi_logloss"),
    ("ovr", "objective", "multiclass", "multi_logloss"),
    ("cross_entropy", "objective", "fraction", "l2"),
    ("xentropy", "objective", "fraction", "l2"),
    ("cross_entropy_lambda", "app", "fraction", score_intensity),
    ("xentlambda", "app", "fraction", score_intensity),
    ("lambdarank", "app", "relevance", score_ndcg),
    ("rank_xendcg", "application", "relevance", score_ndcg),
    ("xendcg", "application", "relevance", score_ndcg),
    ("xe_ndcg", "loss", "relevance", score_ndcg),
    ("xe_ndcg_mart", "loss", "relevance", score_ndcg),
    ("xendcg_mart", "application", "relevance", score_ndcg),
]


def test_lightgbm_cases_cover_parameter_aliases():
    param_names = {param_name for _, param_name, _, _ in LIGHTGBM_CASES}
    assert param_names == lightgbm.basic._ConfigAliases.get("objective")


@pytest.mark.parametrize(
    ("objective", "param_name", "target_type", "metric"),
    LIGHTGBM_CASES,
    ids=[f"{param_name}={objective}" for objective, param_name, _, _ in LIGHTGBM_CASES],
)
def test_lightgbm_objective(objective, param_name, target_type, metric):
    y = TARGETS[target_type]
    wrapper_class = get_wrapper_class(lightgbm, "LGBM", target_type)
    base_model = wrapper_class(
        n_estimators=8, learning_rate=0.3, verbose=-1, n_jobs=1, random_state=0
    ).set_params(alpha=0.75, tweedie_variance_power=1.25)
    model = clone(base_model).set_params(**{param_name: objective})

    fit_params = {"group": TRAIN_QUERY_SIZES} if target_type == "relevance" else {}
    if callable(metric):
        fitted = clone(model).fit(X[TRAIN], y[TRAIN], **fit_params)
        expected_score = metric(y[TEST], fitted.predict(X[TEST]))
    else:
        fit_params |= {"eval_set": [(X[TEST], y[TEST])], "eval_metric": metric}
        fitted = clone(model).fit(X[TRAIN], y[TRAIN], **fit_params)
        expected_score = -fitted.evals_result_["valid_0"][metric][-1]

    fitted_models = [
        fitted,
        pickle.loads(pickle.dumps(fitted)),
        fitted.booster_,
        lightgbm.Booster(model_str=fitted.booster_.model_to_string()),
    ]
    unfitted_models = [model]
    if target_type != "relevance":
        search = make_objective_search(base_model, param_name, objective)
        fitted_models.append(clone(search).fit(X[TRAIN], y[TRAIN]))
        unfitted_models.append(search)
    check_scores(target_type, expected_score, fitted_models, unfitted_models)


XGBOOST_OBJECTIVES = parse_names_from_error(
    lambda: xgboost.train({"objective": "?"}, xgboost.DMatrix(X, SIGNAL), num_boost_round=1),
    pattern=r"Objective candidate: (\S+)",
)
XGBOOST_LEVELS = {"quantile_alpha": 0.75, "expectile_alpha": 0.75}
# The name of an XGBoost metric, or a function of y and the predictions.
XGBOOST_METRICS = {
    "reg:absoluteerror": "mae",
    "reg:quantileerror": "quantile",
    "reg:expectileerror": "expectile",
    "reg:squaredlogerror": "rmsle",
    "reg:squaredlog1perror": "rmsle",
    "multi:softprob": "mlogloss",
    "count:poisson": partial(score_deviance, power=1),
    "reg:gamma": partial(score_deviance, power=2),
    "reg:tweedie": partial(score_deviance, power=1.25),
    "reg:normal": lambda y_true, y_pred: -metrics.mean_squared_error(y_true, y_pred[:, 0]),
    "survival:cox": score_risks,
    "survival:aft": score_times,
}


def get_xgboost_target_type(objective):
    if objective == "reg:logistic":
        return "fraction"
    target_types = {
        "binary": "binary",
        "multi": "multiclass",
        "rank": "relevance",
        "survival": "survival",
    }
    return target_types.get(objective.partition(":")[0], "continuous")


def score_xgboost_booster(booster, objective, labels):
    """Return the expected default score on the test rows, computed without permsel."""
    target_type = get_xgboost_target_type(objective)
    y_true = TARGETS[target_type][TEST]
    test_matrix = xgboost.DMatrix(X[TEST], labels[TEST])
    if target_type == "binary":
        return score_log_loss(y_true, expit(booster.predict(test_matrix, output_margin=True)))
    metric = score_ndcg if target_type == "relevance" else XGBOOST_METRICS.get(objective, "rmse")
    if callable(metric):
        return metric(y_true, booster.predict(test_matrix))
    evaluator = booster.copy()
    evaluator.set_param({"eval_metric": metric, **XGBOOST_LEVELS})
    loss = float(evaluator.eval(test_matrix).rpartition(":")[2])
    return -(loss**2) if metric in ("rmse", "rmsle") else -loss


@pytest.mark.parametrize(
    "objective", [objective for objective in XGBOOST_OBJECTIVES if objective != "survival:aft"]
)
@pytest.mark.usefixtures("without_calibration")
def test_xgboost_objective(objective, tmp_path):
    target_type = get_xgboost_target_type(objective)
    labels = SIGNED_TIMES if target_type == "survival" else TARGETS[target_type]
    wrapper_class = get_wrapper_class(xgboost, "XGB", target_type)
    base_model = wrapper_class(
        n_estimators=6,
        max_depth=2,
        n_jobs=1,
        random_state=0,
        tweedie_variance_power=1.25,
        **XGBOOST_LEVELS,
    )
    model = clone(base_model).set_params(objective=objective)
    fit_params = {"group": TRAIN_QUERY_SIZES} if target_type == "relevance" else {}
    fitted = clone(model).fit(X[TRAIN], labels[TRAIN], **fit_params)
    model_path = tmp_path / "model.json"
    fitted.save_model(model_path)
    loaded = wrapper_class()
    loaded.load_model(model_path)

    fitted_models = [fitted, loaded, fitted.get_booster(), xgboost.Booster(model_file=model_path)]
    unfitted_models = [model]
    search = make_objective_search(base_model, "objective", objective)
    if target_type != "relevance":
        fitted_models.append(clone(search).fit(X[TRAIN], labels[TRAIN]))
    if target_type not in ("relevance", "survival"):
        unfitted_models.append(search)

    if objective == "multi:softmax":  # Only the wrapper predicts its probabilities.
        expected_score = score_log_loss(labels[TEST], fitted.predict_proba(X[TEST]))
    else:
        expected_score = score_xgboost_booster(fitted.get_booster(), objective, labels)
    check_scores(target_type, expected_score, fitted_models, unfitted_models)


def test_xgboost_survival_aft_objective(tmp_path):
    """Check only native boosters, because the wrappers cannot pass the bounds of the times."""
    train_matrix = xgboost.DMatrix(
        X[TRAIN],
        SIGNED_TIMES[TRAIN],
        label_lower_bound=TIMES[TRAIN],
        label_upper_bound=np.where(EVENTS, TIMES, np.inf)[TRAIN],
    )
    booster = xgboost.train({"objective": "survival:aft"}, train_matrix, num_boost_round=6)
    model_path = tmp_path / "model.json"
    booster.save_model(model_path)
    expected_score = score_xgboost_booster(booster, "survival:aft", SIGNED_TIMES)
    fitted_models = [booster, xgboost.Booster(model_file=model_path)]
    check_scores("survival", expected_score, fitted_models, unfitted_models=[])


CATBOOST_PARAMS = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "random_seed": 0}
CATBOOST_LOSS_PARAMS = {
    "Quantile": ":alpha=0.75",
    "Expectile": ":alpha=0.75",
    "LogLinQuantile": ":alpha=0.75",
    "GroupQuantile": ":alpha=0.75",
    "Lq": ":q=3",
    "Huber": ":delta=1",
    "Tweedie": ":variance_power=1.25",
    "Focal": ":focal_alpha=0.5;focal_gamma=1",
    "StochasticRank": ":metric=NDCG",
}
# Functions of y and the raw predictions.
CATBOOST_METRICS = {
    "Poisson": lambda y_true, raw: score_deviance(y_true, np.exp(raw), power=1),
    "Tweedie": lambda y_true, raw: score_deviance(y_true, np.exp(raw), power=1.25),
    "Cox": score_risks,
    "SurvivalAft": score_times,
}
# For these objectives, the default metric is CatBoost's metric of the same name.
CATBOOST_SELF_SCORED = {"MAE", "Quantile", "Expectile", "LogLinQuantile", "MAPE", "RMSPE"}


def get_catboost_target_type(name):
    if name in ("Cox", "SurvivalAft"):
        return "survival"
    if catboost.core.is_groupwise_metric(name) or name.startswith("Pair"):
        return "relevance"
    if name.startswith("MultiClass"):
        return "multiclass"
    return "binary" if catboost.core.is_classification_objective(name) else "continuous"


def make_catboost_training_data(name):
    """Return the labels of the training rows in CatBoost's format, and further fit parameters."""
    if name == "Cox":
        return SIGNED_TIMES[TRAIN], {}
    if name == "SurvivalAft":
        return np.column_stack([TIMES, np.where(EVENTS, TIMES, -1)])[TRAIN], {}
    target_type = get_catboost_target_type(name)
    fit_params = {"group_id": QUERY_IDS[TRAIN]} if target_type == "relevance" else {}
    return TARGETS[target_type][TRAIN], fit_params


def iter_catboost_losses():
    """Yield the trainable losses. CatBoost also lists metrics, and multi-output and GPU losses."""
    names = parse_names_from_error(
        lambda: catboost.CatBoost({"loss_function": "?"} | CATBOOST_PARAMS).fit(X, SIGNAL),
        pattern=r"'(\w+)'[,.]",
    )
    for name in names:
        if re.search("User|Uncertainty|Multi(?!Class)", name):
            continue
        loss = name + CATBOOST_LOSS_PARAMS.get(name, "")
        try:
            labels, fit_params = make_catboost_training_data(name)
            pool = catboost.Pool(X[TRAIN], labels, **fit_params)
            catboost.train(pool, {"loss_function": loss, "iterations": 1} | CATBOOST_PARAMS)
        except catboost.CatBoostError:
            continue
        yield loss


CATBOOST_LOSSES = [] if isinstance(catboost, Placeholder) else list(iter_catboost_losses())


def score_catboost_model(native_model, loss):
    """Return the expected default score on the test rows, computed without permsel."""
    name = loss.partition(":")[0]
    target_type = get_catboost_target_type(name)
    y_true = TARGETS[target_type][TEST]
    if target_type in ("binary", "multiclass"):
        return score_log_loss(y_true, native_model.predict(X[TEST], prediction_type="Probability"))
    raw_predictions = native_model.predict(X[TEST])
    if target_type == "relevance":
        return score_ndcg(y_true, raw_predictions)
    if name in CATBOOST_METRICS:
        return CATBOOST_METRICS[name](y_true, raw_predictions)
    metric = loss if name in CATBOOST_SELF_SCORED else "RMSE"
    (value,) = eval_metric(y_true, raw_predictions, metric)
    return -(value**2) if metric in ("RMSE", "RMSPE") else -value


@pytest.mark.parametrize("loss", CATBOOST_LOSSES)
def test_catboost_objective(loss, tmp_path):
    name = loss.partition(":")[0]
    target_type = get_catboost_target_type(name)
    labels, fit_params = make_catboost_training_data(name)
    params = {"iterations": 12, "depth": 2, "learning_rate": 0.3} | CATBOOST_PARAMS
    native_params = params | {"loss_function": loss}
    native_model = catboost.train(catboost.Pool(X[TRAIN], labels, **fit_params), native_params)
    model_path = tmp_path / "model.cbm"
    native_model.save_model(model_path)
    wrapper_class = get_wrapper_class(catboost, "CatBoost", target_type)
    aliased_model = wrapper_class(objective=loss, **params)

    fitted_models = [
        native_model,
        clone_estimator(aliased_model).fit(X[TRAIN], labels, **fit_params),
        wrapper_class().load_model(model_path),
        catboost.CatBoost().load_model(model_path),
    ]
    unfitted_models = [
        wrapper_class(loss_function=loss, **params),
        aliased_model,
        catboost.CatBoost(native_params),
    ]
    search = make_objective_search(wrapper_class(**params), "loss_function", loss)
    if target_type != "relevance":
        fitted_models.append(clone(search).fit(X[TRAIN], labels))
    if target_type not in ("relevance", "survival"):
        unfitted_models.append(search)
    expected_score = score_catboost_model(native_model, loss)
    check_scores(target_type, expected_score, fitted_models, unfitted_models)


def list_param_options(estimator_class, param_name):
    """Return the string values that scikit-learn's parameter validation accepts."""
    constraints = getattr(estimator_class, "_parameter_constraints", {}).get(param_name, ())
    return sorted(
        {option for constraint in constraints for option in getattr(constraint, "options", ())}
    )


SKLEARN_CASES = [
    (estimator_class, param_name, objective)
    for _, estimator_class in all_estimators("regressor")
    for param_name in ("loss", "criterion")
    for objective in list_param_options(estimator_class, param_name)
    if param_name in estimator_class().get_params()
]
# Each estimator gets those of these parameters that it has.
SKLEARN_PARAMS = {
    "n_estimators": 6,
    "max_iter": 40,
    "random_state": 0,
    "quantile": 0.9,
    "learning_rate_init": 0.05,
    "hidden_layer_sizes": 8,
    "min_samples_leaf": 5,
}
SKLEARN_METRICS = {
    "absolute_error": metrics.mean_absolute_error,
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
    "quantile": partial(metrics.mean_pinball_loss, alpha=0.9),
}


@pytest.mark.parametrize(("estimator_class", "param_name", "objective"), SKLEARN_CASES)
def test_sklearn_objective(estimator_class, param_name, objective):
    y = TARGETS["continuous"]
    base_model = estimator_class()
    shared_names = SKLEARN_PARAMS.keys() & base_model.get_params().keys()
    base_model.set_params(**{name: SKLEARN_PARAMS[name] for name in shared_names})
    unfitted_models = [
        clone(base_model).set_params(**{param_name: objective}),
        make_objective_search(base_model, param_name, objective),
    ]
    fitted_models = [clone(model).fit(X[TRAIN], y[TRAIN]) for model in unfitted_models]

    metric = SKLEARN_METRICS.get(objective, metrics.mean_squared_error)
    if estimator_class.__name__ == "RANSACRegressor":
        metric = metrics.mean_squared_error  # Its loss only selects rows for a least-squares fit.
    expected_score = -metric(y[TEST], fitted_models[0].predict(X[TEST]))
    check_scores("continuous", expected_score, fitted_models, unfitted_models)


SKSURV_BOOSTING_MODELS = {
    f"{estimator_class.__name__}-{loss}": estimator_class(
        loss=loss, n_estimators=20, learning_rate=0.5, random_state=0
    )
    for estimator_class in (
        GradientBoostingSurvivalAnalysis,
        ComponentwiseGradientBoostingSurvivalAnalysis,
    )
    for loss in list_param_options(estimator_class, "loss")
}
SKSURV_MODELS = SKSURV_BOOSTING_MODELS | {
    "ipc_ridge": IPCRidge(),
    "cox": CoxPHSurvivalAnalysis(),
    "ranking_svm": FastSurvivalSVM(random_state=0),
    "regression_svm": FastSurvivalSVM(rank_ratio=0, fit_intercept=True, random_state=0),
    "forest": RandomSurvivalForest(n_estimators=5, random_state=0),
}


@pytest.mark.parametrize("base_model", SKSURV_MODELS.values(), ids=SKSURV_MODELS)
def test_scikit_survival_objective(base_model):
    y = TARGETS["survival"]
    unfitted_models = [
        clone(base_model),
        GridSearchCV(clone(base_model), {}, cv=INNER_CV),
        as_concordance_index_ipcw_scorer(clone(base_model)),
    ]
    fitted_models = [clone(model).fit(X[TRAIN], y[TRAIN]) for model in unfitted_models]
    expected_score = fitted_models[0].score(X[TEST], y[TEST])
    check_scores("survival", expected_score, fitted_models, unfitted_models)


def test_discovered_objective_counts():
    """Check that the lists that are read from the libraries do not silently become empty."""
    assert len(XGBOOST_OBJECTIVES) > 15
    assert len(CATBOOST_LOSSES) > 15 or isinstance(catboost, Placeholder)
    assert len(SKLEARN_CASES) > 15
    assert len(SKSURV_BOOSTING_MODELS) == 6 or isinstance(Surv, Placeholder)
