"""Compare the predictors for kernel machines, networks and neighbors with calls of the model."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from naive import BlackBoxEstimator, compute_brute_force_importances, fit_with_holdout, make_data
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR, NuSVC

from permsel import measure_importance
from permsel._importance.predictors import BlackBoxPredictor
from permsel._predictors import neighbors
from permsel._predictors.activations import MIN_EXPONENT, apply_tanh, exponentiate_in_place

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

MLP_PARAMS = {"max_iter": 15, "random_state": 0}
MODELS = {
    "svr_rbf": SVR(kernel="rbf", coef0=0.5),
    "svr_poly": SVR(kernel="poly", coef0=0.5),
    "svr_sigmoid": SVR(kernel="sigmoid", coef0=0.5),
    "svr_linear": SVR(kernel="linear", coef0=0.5),
    "svr_underflowing_factors": SVR(gamma=40),
    "svc_rbf": SVC(kernel="rbf"),
    "svc_linear": SVC(kernel="linear"),
    "nu_svc": NuSVC(),
    "kernel_ridge_rbf": KernelRidge(kernel="rbf"),
    "kernel_ridge_laplacian": KernelRidge(kernel="laplacian"),
    "kernel_ridge_poly": KernelRidge(kernel="poly"),
    "gaussian_process": GaussianProcessRegressor(
        kernel=2 * RBF([1, 2, 3, 4, 5]) + WhiteKernel(), optimizer=None, normalize_y=True
    ),
    "mlp_one_layer": MLPRegressor(hidden_layer_sizes=9, **MLP_PARAMS),
    "mlp_two_layers": MLPRegressor(hidden_layer_sizes=(8, 6), **MLP_PARAMS),
    "mlp_three_layers": MLPRegressor(hidden_layer_sizes=(5, 3, 4), **MLP_PARAMS),
    "mlp_relu": MLPClassifier(hidden_layer_sizes=9, activation="relu", **MLP_PARAMS),
    "mlp_tanh": MLPClassifier(hidden_layer_sizes=9, activation="tanh", **MLP_PARAMS),
    "mlp_logistic": MLPClassifier(hidden_layer_sizes=9, activation="logistic", **MLP_PARAMS),
    "neighbors_uniform": KNeighborsRegressor(n_neighbors=3, weights="uniform"),
    "neighbors_distance": KNeighborsRegressor(n_neighbors=3, weights="distance"),
    "neighbors_classifier": KNeighborsClassifier(),
    "pls": PLSRegression(n_components=2),
    "pca_ridge": make_pipeline(StandardScaler(), PCA(n_components=3, whiten=True), Ridge()),
    "pca_mlp": make_pipeline(PCA(n_components=3), StandardScaler(), MLPRegressor(**MLP_PARAMS)),
    "lda_logistic": make_pipeline(LinearDiscriminantAnalysis(n_components=1), LogisticRegression()),
}
EXPONENTS = MIN_EXPONENT * np.linspace(0, 1, 2001) ** 4


def assert_parsed_matches_black_box(model, X, y, monkeypatch, **params):
    """Compare sampled importances, and return the results of the parsed and the called model."""
    expected = measure_importance(BlackBoxEstimator(model), X, y, method="sampled", **params)
    monkeypatch.delattr(BlackBoxPredictor, "predict_replaced")  # makes a fallback fail
    result = measure_importance(model, X, y, method="sampled", **params)
    np.testing.assert_allclose(
        result.importances_mean, expected.importances_mean, rtol=1e-6, atol=1e-9
    )
    return result, expected


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_first_layer_array_input(model, monkeypatch):
    X, y = make_data(seed=0, task="binary" if is_classifier(model) else "regression")
    model, X_test, y_test = fit_with_holdout(clone(model), X, y)

    assert_parsed_matches_black_box(model, X_test, y_test, monkeypatch)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_first_layer_frame_with_groups_and_weights(model, monkeypatch):
    X, y = make_data(seed=1, task="multiclass" if is_classifier(model) else "regression")
    X = pd.DataFrame(X + 1).add_prefix("x")
    model, X_test, y_test = fit_with_holdout(clone(model), X, y)
    params = {"feature_groups": {"g": [0, 3]}, "sample_weight": 1 + np.arange(40) % 3}

    assert_parsed_matches_black_box(model, X_test, y_test, monkeypatch, **params)


@pytest.mark.parametrize("model", [SVR(), MLPRegressor(**MLP_PARAMS)], ids=["svr", "mlp"])
def test_first_layer_pvalues_after_encoder(model, monkeypatch):
    X, y = make_data(n_categories=4)
    X = X.assign(x4=1.0)
    encoder = make_column_transformer((OneHotEncoder(), ["x2"]), remainder=StandardScaler())
    pipeline, X_test, y_test = fit_with_holdout(make_pipeline(encoder, model), X, y)

    result, expected = assert_parsed_matches_black_box(pipeline, X_test, y_test, monkeypatch)

    np.testing.assert_allclose(result.pvalues, expected.pvalues, rtol=1e-5)
    assert result.importances_mean[4] == 0
    assert result.pvalues[4] == 1


def test_exponentiate_in_place_matches_numpy():
    values = EXPONENTS.copy()

    exponentiate_in_place(values)

    np.testing.assert_allclose(values, np.exp(EXPONENTS), rtol=1e-12)


def test_apply_tanh_matches_numpy():
    values = np.concatenate([EXPONENTS, -EXPONENTS, [1e300, -np.inf]])
    values = values.reshape(2, -1).T  # not C-contiguous

    np.testing.assert_allclose(apply_tanh(values), np.tanh(values), rtol=0, atol=1e-12)


def test_mlp_sparse_input(regression_data, monkeypatch):
    X, y = regression_data
    X = sparse.csr_array(X * (X > 0))
    model, X_test, y_test = fit_with_holdout(MLPRegressor(**MLP_PARAMS), X, y)

    assert_parsed_matches_black_box(model, X_test, y_test, monkeypatch)


@pytest.mark.parametrize(
    "model",
    [PLSRegression(n_components=3), make_pipeline(PCA(n_components=4), Ridge())],
    ids=["pls", "pca_ridge"],
)
def test_projected_linear_model_exact(regression_data, model):
    model, X, y = fit_with_holdout(model, *regression_data)

    result = measure_importance(model, X, y, method="exact")

    np.testing.assert_allclose(
        result.importances_mean, compute_brute_force_importances(model, X, y), atol=1e-9
    )


def test_svc_tied_votes():
    model, X, y = fit_with_holdout(SVC(), *make_data(task="multiclass"))

    result = measure_importance(model, X, y, scoring="accuracy", n_repeats=40)

    expected = compute_brute_force_importances(model, X, y, "accuracy")
    np.testing.assert_allclose(result.importances_mean, expected, atol=1e-12)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_neighbors_tied_votes(task, monkeypatch):
    model, X, y = fit_with_holdout(KNeighborsClassifier(n_neighbors=4), *make_data(task=task))

    assert_parsed_matches_black_box(model, X, y, monkeypatch, scoring="accuracy")


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(
    "modify_data",
    [
        pytest.param(np.round, id="tied_distances"),
        pytest.param(lambda X: X[np.arange(len(X)) % 200], id="duplicate_rows"),
        pytest.param(lambda X: X + 1e9 * np.eye(*X.shape, k=4), id="outliers"),
    ],
)
def test_neighbors_sensitive_to_rounding(regression_data, modify_data, weights):
    X, y = regression_data
    model = KNeighborsRegressor(weights=weights)
    model, X_test, y_test = fit_with_holdout(model, modify_data(X), y)

    result = measure_importance(model, X_test, y_test)
    expected = measure_importance(BlackBoxEstimator(model), X_test, y_test)

    np.testing.assert_allclose(result.importances_mean, expected.importances_mean, rtol=1e-6)


def test_neighbors_without_candidate_cache(monkeypatch):
    # With this many training rows, the test rows span several chunks.
    X, y = make_data(n_samples=2000)
    model, X_test, y_test = fit_with_holdout(KNeighborsRegressor(), X, y, n_test_samples=100)
    monkeypatch.delattr(BlackBoxPredictor, "predict_replaced")

    cached = measure_importance(model, X_test, y_test)
    monkeypatch.setattr(neighbors, "_MAX_CACHED_CANDIDATES", 0)
    uncached = measure_importance(model, X_test, y_test)

    np.testing.assert_array_equal(uncached.importances_mean, cached.importances_mean)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_kernel_machine_peak_memory(kernel, monkeypatch):
    n_test = 400
    n_points = 50_000
    X, y = make_data(n_samples=n_test + n_points, n_features=3)
    X_test = X[:n_test]
    y_test = y[:n_test]
    model = KernelRidge(kernel=kernel).fit(X[:9], y[:9])
    measure_importance(model, X_test, y_test)  # compiles the kernels before memory is traced
    model.X_fit_ = X[n_test:]
    model.dual_coef_ = y[n_test:] / n_points

    # `predict` would allocate a full kernel matrix, which must not count towards the peak.
    predict = KernelRidge.predict

    def predict_row_by_row(estimator, X):
        return np.hstack([predict(estimator, row[None]) for row in X])

    monkeypatch.setattr(KernelRidge, "predict", predict_row_by_row)
    monkeypatch.delattr(BlackBoxPredictor, "predict_replaced")

    tracemalloc.start()
    measure_importance(model, X_test, y_test, n_repeats=1)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    kernel_matrix_bytes = n_test * n_points * 8
    assert peak_bytes < kernel_matrix_bytes / 5
