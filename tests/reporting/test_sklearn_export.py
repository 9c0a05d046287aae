import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skops.io
from lightgbm import LGBMRegressor
from naive import run_python
from scipy import sparse
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from permsel import PermutationSelector

KEPT = ["size", "age", "city"]


def make_problem():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 3)).astype("float32"), columns=["noise", "size", "age"])
    X["color"] = rng.choice(["red", "blue"], 400)
    X["city"] = rng.choice(["Oslo", "Rome", "Bern"], 400)
    return X, 2 * X["size"] - X["age"] + 2 * (X["city"] == "Rome") + 0.3 * rng.normal(size=400)


def make_model(numeric=("noise", "size", "age"), categorical=("color", "city")):
    encoder = make_column_transformer(
        (StandardScaler(), list(numeric)), (OneHotEncoder(), list(categorical))
    )
    return make_pipeline(encoder, Ridge())


@pytest.fixture(scope="module")
def selector():
    selector = PermutationSelector(make_model()).fit(*make_problem())
    assert selector.get_feature_names_out().tolist() == KEPT
    return pickle.loads(pickle.dumps(selector))


def test_to_sklearn_matches_frames_by_name(selector):
    X, _ = make_problem()
    X.index += 10
    for served in X, X[KEPT[::-1]]:
        pd.testing.assert_frame_equal(
            selector.to_sklearn().transform(served), selector.transform(served)
        )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_to_sklearn_keeps_the_container(container):
    X, y = make_problem()
    values = X.iloc[:, :3].to_numpy()
    transformer = PermutationSelector(Ridge()).fit(container(values), y).to_sklearn()
    output = transformer.transform(container(values))
    assert type(output) is type(container(values))
    np.testing.assert_array_equal(sparse.csr_array(output).toarray(), values[:, 1:])


def test_make_estimator_equals_model_written_for_kept_columns(selector):
    X, y = make_problem()
    expected = make_model(["size", "age"], ["city"]).fit(X, y).predict(X)
    for train in X, X[KEPT], X[KEPT[::-1]]:
        np.testing.assert_allclose(selector.make_estimator().fit(train, y).predict(X), expected)
    smaller = selector.select(max_features=1).make_estimator().fit(X[["size"]], y)
    assert len(smaller[-1].coef_) == 1


def test_make_estimator_remaps_parameters_behind_an_encoder():
    encoder = make_column_transformer(
        (OrdinalEncoder(), ["color", "city"]), remainder="passthrough"
    )
    model = HistGradientBoostingRegressor(
        max_iter=30, categorical_features=[0, 1], monotonic_cst=[0, 0, 0, 1, -1]
    )
    X, y = make_problem()
    selector = PermutationSelector(make_pipeline(encoder, model), max_features=3).fit(X, y)
    exported = selector.make_estimator().fit(selector.transform(X), y)
    assert exported[-1].categorical_features == [0]
    assert exported[-1].monotonic_cst == [0, 1, -1]
    assert model.categorical_features == [0, 1]


def test_make_estimator_clips_counts_after_select():
    X, y = make_problem()
    model = make_pipeline(StandardScaler(), PCA(2), Ridge())
    selector = PermutationSelector(model).fit(X.iloc[:, :3], y)
    assert selector.select(max_features=1).make_estimator()[1].n_components == 1


def test_make_estimator_keeps_names_that_the_folds_replace():
    X, y = make_problem()
    X = X.iloc[:, :3].add_suffix(" [m]")
    model = LGBMRegressor(verbose=-1, monotone_constraints=[0, 1, -1])
    selector = PermutationSelector(model, max_features=2).fit(X, y)
    assert selector.make_estimator().monotone_constraints == [1, -1]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (None, "default model"),
        (make_pipeline(FunctionTransformer(lambda X: X[["size", "age"]]), Ridge()), "remapped"),
        (make_pipeline(PermutationSelector(Ridge()), Ridge()), "would need permsel"),
    ],
)
def test_make_estimator_error_names_the_alternative(estimator, message):
    X, y = make_problem()
    selector = PermutationSelector(estimator, rescue=False).fit(X.iloc[:, :3], y)
    with pytest.raises(ValueError, match=f"{message}.*to_sklearn"):
        selector.make_estimator()


@pytest.fixture(scope="module")
def served_model(selector):
    X, y = make_problem()
    model = selector.make_estimator().fit(selector.transform(X), y)
    return Pipeline([("select", selector.to_sklearn()), ("model", model)])


def test_exports_load_without_permsel(served_model, tmp_path):
    X, _ = make_problem()
    path = tmp_path / "model.pickle"
    path.write_bytes(pickle.dumps((served_model, X, served_model.predict(X))))
    result = run_python(
        "import pickle, sys\nsys.modules['permsel'] = None\n"
        f"model, X, expected = pickle.load(open({str(path)!r}, 'rb'))\n"
        "print((model.predict(X) == expected).all())"
    )
    assert result.stdout == "True\n"


def test_exports_load_with_skops(served_model):
    X, _ = make_problem()
    loaded = skops.io.loads(skops.io.dumps(served_model))
    np.testing.assert_array_equal(loaded.predict(X), served_model.predict(X))


def test_make_estimator_converts_to_onnx(served_model):
    X = make_problem()[0][KEPT].astype({"city": object})
    session = onnxruntime.InferenceSession(to_onnx(served_model[-1], X).SerializeToString())
    (predictions,) = session.run(None, {name: X[[name]].to_numpy() for name in KEPT})
    np.testing.assert_allclose(predictions.ravel(), served_model.predict(X), atol=1e-4)


@pytest.mark.parametrize("is_frame", [False, True])
def test_to_sklearn_converts_to_onnx(is_frame):
    X, y = make_problem()
    X = X.iloc[:, :3] if is_frame else X.iloc[:, :3].to_numpy()
    model = make_pipeline(PermutationSelector(Ridge()).fit(X, y).to_sklearn(), Ridge()).fit(X, y)
    session = onnxruntime.InferenceSession(to_onnx(model, X).SerializeToString())
    inputs = {name: X[[name]].to_numpy() for name in X} if is_frame else {"X": X}
    np.testing.assert_allclose(session.run(None, inputs)[0].ravel(), model.predict(X), atol=1e-4)
