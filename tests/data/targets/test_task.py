"""Test the inference of the task, and fits on targets of every type."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from naive import fit_selector, make_data
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC
from xgboost import XGBClassifier

from permsel import PermutationSelector
from permsel._data.targets.task import infer_task

RNG = np.random.default_rng(0)

# Each converts 300 labels that are 0 or 1.
LABEL_CONVERTERS = {
    "strings": lambda y: np.array(["no", "yes"])[y],
    "pandas_category": lambda y: pd.Series(np.array(["no", "yes"])[y], dtype="category"),
    "polars_strings": lambda y: pl.Series(np.array(["no", "yes"])[y]),
    "nullable_integers": lambda y: pd.Series(y, dtype="Int64", index=np.arange(300)[::-1]),
    "nullable_booleans": lambda y: pd.Series(y, dtype="boolean"),
    "intervals": lambda y: pd.cut(y, 2),
    "fractional_categories": lambda y: pd.Categorical(0.5 + y / 2),
    "bytes": lambda y: np.array([b"a", b"b"], dtype=object)[y],
    "booleans": lambda y: y.astype(bool),
    "floats": lambda y: 2.0 * y - 1,
    "column_vector": lambda y: y[:, None],
    "frame": lambda y: pd.DataFrame({"y": y}),
    "list": list,
}


@pytest.mark.parametrize("convert", LABEL_CONVERTERS.values(), ids=LABEL_CONVERTERS)
@pytest.mark.parametrize(
    "estimator",
    [None, LogisticRegression(), XGBClassifier(n_estimators=5)],
    ids=["default", "logistic", "xgboost"],
)
@pytest.mark.filterwarnings("error")
def test_fit_label_type_invariance(convert, estimator):
    X, y = make_data(task="binary")
    expected = fit_selector(X, y, estimator, rescue=False)
    selector = fit_selector(X, convert(y), estimator, rescue=False)
    np.testing.assert_allclose(selector.feature_importances_, expected.feature_importances_)


TASK_EXAMPLES = {
    "prices": (RNG.integers(50, 900, 500) * 1000, "regression"),
    "poisson_small_mean": (RNG.poisson(0.7, 1000), "classification"),
    "poisson_large_mean": (RNG.poisson(4, 1000), "regression"),
    "negative_binomial": (RNG.negative_binomial(1, 0.15, 2000), "regression"),
    "ages": (RNG.integers(18, 66, 2000), "regression"),
    "unique_integers": (RNG.permutation(40), "regression"),
    "continuous": (RNG.normal(size=100), "regression"),
    "letter_codes": (RNG.integers(1, 27, 600), "classification"),
    "three_values": (RNG.choice([10, 20, 30], 100), "classification"),
    "percentages": (RNG.integers(1, 101, 1500), "regression"),
    "years": (RNG.integers(1990, 2010, 1500), "classification"),
    "float_codes": (RNG.choice(4, 500, p=[0.8, 0.01, 0.02, 0.17]) * 1.0, "classification"),
    "signs": (RNG.choice([-1, 1], 20), "classification"),
}


@pytest.mark.parametrize(("y", "expected"), TASK_EXAMPLES.values(), ids=TASK_EXAMPLES)
def test_infer_task_examples(y, expected):
    assert infer_task(y) == expected


COUNT_SAMPLERS = {
    **{
        f"poisson_{mean}": lambda rng, size, mean=mean: rng.poisson(mean, size)
        for mean in (0.3, 0.5, 1, 2, 3, 5, 12)
    },
    "geometric": lambda rng, size: rng.geometric(0.4, size),
    "negative_binomial": lambda rng, size: rng.negative_binomial(2, 0.3, size),
    "zero_inflated": lambda rng, size: rng.poisson(3, size) * (rng.random(size) < 0.3),
}


@pytest.mark.parametrize("draw_counts", COUNT_SAMPLERS.values(), ids=COUNT_SAMPLERS)
@pytest.mark.parametrize("n_rows", [1000, 3000])
def test_infer_task_invariant_to_labels(draw_counts, n_rows):
    rng = np.random.default_rng(0)
    for _ in range(10):
        y = draw_counts(rng, n_rows)
        counts = np.unique(y, return_counts=True)[1]
        has_rare_tail = len(counts) > 10 and counts.min() < 3
        expected = "regression" if has_rare_tail or len(counts) > 30 else "classification"
        assert infer_task(y) == infer_task(rng.permutation(1000)[y] - 500) == expected


@pytest.mark.parametrize(
    "class_probabilities",
    [
        pytest.param([0.99, 0.01], id="imbalanced_binary"),
        pytest.param([0.7, 0.2, 0.1], id="decreasing"),
        pytest.param([0.9, 0.06, 0.04], id="dominant_first_class"),
        pytest.param([0.5, 0.49, 0.01], id="rare_last_class"),
        pytest.param([0.89, 0.1, 0.01], id="like_counts"),
        pytest.param([1 / 26] * 26, id="uniform"),
    ],
)
def test_infer_task_class_codes(class_probabilities):
    rng = np.random.default_rng(0)
    samples = rng.choice(len(class_probabilities), (30, 1000), p=class_probabilities)
    assert set(map(infer_task, samples)) == {"classification"}


def test_task_override_for_class_codes():
    X, y = make_data(task="multiclass")
    assert fit_selector(X, y).task_ == "classification"
    assert fit_selector(X, y, scoring="r2").task_ == "regression"
    assert fit_selector(X, y, task="regression").task_ == "regression"


def test_task_override_for_count_data():
    X, _ = make_data(task="multiclass")
    y = np.round(np.exp(X[:, 0])).clip(0, 9).astype(int)
    assert fit_selector(X, y, task="regression").task_ == "regression"
    y = np.round(np.exp(X[:, 0])).astype(int)
    with pytest.warns(match="task='classification'"):
        assert PermutationSelector().fit(X, y).task_ == "regression"
    assert fit_selector(X, y, scoring="accuracy").task_ == "classification"
    assert fit_selector(X, pd.Series(y, dtype="category")).task_ == "classification"


@pytest.mark.parametrize("scale", [1e-40, 1e40])
@pytest.mark.parametrize("estimator", [None, Ridge()], ids=["default", "ridge"])
def test_fit_target_scale_invariance(regression_data, estimator, scale):
    X, y = regression_data
    expected = fit_selector(X, y, estimator)
    selector = fit_selector(X, (y + 1000) * scale, estimator)
    np.testing.assert_allclose(selector.pvalues_, expected.pvalues_, rtol=1e-3)
    np.testing.assert_array_equal(selector.support_, expected.support_)


@pytest.mark.parametrize(
    "estimator",
    [None, LogisticRegression(), XGBClassifier(n_estimators=9), LinearSVC(), SVC()],
    ids=["default", "logistic", "xgboost", "linear_svc", "svc"],
)
@pytest.mark.parametrize("class_size", [1, 2])
@pytest.mark.filterwarnings("error")
def test_fit_rare_class(estimator, class_size):
    X, y = make_data(task="binary")
    y = 2 * y
    y[:class_size] = 1
    selector = fit_selector(X, y, estimator)
    assert selector.support_[:3].all()
    assert {predictions.shape[1:] for predictions in selector.oof_predictions_} <= {(3,), ()}


@pytest.mark.parametrize(
    "estimator",
    [None, LogisticRegression(), LinearSVC()],
    ids=["default", "logistic", "linear_svc"],
)
@pytest.mark.filterwarnings("ignore::permsel.NoSignalWarning")
def test_fit_single_class_training_fold(regression_data, estimator):
    X, _ = regression_data
    y = np.arange(300) == 0
    assert np.isfinite(fit_selector(X, y, estimator).feature_importances_).all()


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(n_estimators=9, min_samples_leaf=9),
        MLPClassifier(hidden_layer_sizes=9, solver="lbfgs", alpha=5),
    ],
    ids=["forest", "mlp"],
)
@pytest.mark.parametrize("scoring", [None, "f1_macro"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fit_multilabel(regression_data, estimator, scoring):
    X, _ = regression_data
    y = (X[:, [0, 4]] > 0).astype(int)
    selector = fit_selector(X, y, estimator, scoring=scoring, rescue=False)
    assert selector.get_support(indices=True).tolist() == [0, 4]


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_fit_multioutput_regression(regression_data, scoring):
    X, y = regression_data
    selector = fit_selector(X, np.c_[y, X[:, 5] + 0.1 * y], Ridge(), scoring=scoring)
    assert selector.get_support(indices=True).tolist() == [0, 1, 2, 5]


STRING_LABELS = [*"ab" * 149, "a"]  # One fewer than the rows of X.
INVALID_TARGETS = {
    "nan": (np.r_[np.nan, np.ones(299)], None, "missing"),
    "none_among_strings": ([None, *STRING_LABELS], None, "missing"),
    "nan_among_strings": ([np.nan, *STRING_LABELS], None, "missing"),
    "arrow_null": (pa.chunked_array([[None, *STRING_LABELS]]).dictionary_encode(), None, "missing"),
    "infinity": (np.r_[np.inf, np.arange(299)], None, "infinity"),
    "single_class": (np.ones(300, int), None, "only one class"),
    "float_strings": (np.linspace(0, 1, 300).astype(str), None, "numeric strings"),
    "integer_strings": ((np.arange(300) % 90).astype(str), None, "numeric strings"),
    "free_text": ([f"note {i}" for i in range(300)], None, "300 distinct strings"),
    "timedeltas": (pd.to_timedelta(range(300), "h").astype(object), None, "contains times"),
    "dates": (pd.date_range("2020", periods=300).date, None, "contains times"),
    "huge_scale": (np.linspace(0, 1e80, 300), None, "too large"),
    "tiny_scale": (np.linspace(0, 1e-80, 300), None, "too small"),
    "wrong_length": (np.arange(299), None, "inconsistent"),
    "continuous_auc": (np.linspace(0, 1, 300), "roc_auc", "continuous"),
    "strings_r2": (list("abc" * 100), "r2", "numeric y"),
    "multiclass_f1": (list("abc" * 100), "f1", "does not fit"),
    "multiclass_auc": (list("abc" * 100), "roc_auc", "does not fit"),
    "negative_poisson": (np.linspace(-1, 1, 300), "neg_mean_poisson_deviance", "does not fit"),
    "unknown_scorer": (np.linspace(0, 1, 300), "rmse", "not a scorer"),
    "metric_function": (np.linspace(0, 1, 300), r2_score, "make_scorer"),
}


@pytest.mark.parametrize(("y", "scoring", "message"), INVALID_TARGETS.values(), ids=INVALID_TARGETS)
def test_fit_invalid_target_error_before_training(
    regression_data, y, scoring, message, monkeypatch
):
    X, _ = regression_data
    monkeypatch.delattr("lightgbm.Booster.update")
    with pytest.raises(ValueError, match=message):
        fit_selector(X, y, scoring=scoring)
