"""Fitting and refitting the user's estimator."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVR

from permsel import PermutationSelector

COLUMN_NAMES = list("abcdefgh")


@pytest.fixture
def reversed_data(regression_data):
    """The relevant columns come last, so dropping the others changes their indices."""
    return pd.DataFrame(regression_data[0][:, ::-1], columns=COLUMN_NAMES), regression_data[1]


MODELS = {
    "svr": SVR(),
    "catboost": CatBoostRegressor(iterations=20, depth=3, verbose=0, allow_writing_files=False),
    "by name": make_pipeline(
        make_column_transformer(
            (StandardScaler(), COLUMN_NAMES[:3]), ("passthrough", COLUMN_NAMES[3:])
        ),
        SVR(),
    ),
    "by position": make_pipeline(
        make_column_transformer((StandardScaler(), [0, 7]), ("passthrough", slice(1, 7))), Ridge()
    ),
    "by type": make_pipeline(
        make_column_transformer((SimpleImputer(), make_column_selector(dtype_include=float))),
        Ridge(),
    ),
    "function": make_pipeline(FunctionTransformer(lambda X: X.iloc[:, 4:]), Ridge()),
    "pca": make_pipeline(PCA(8), Ridge()),
    "monotone": LGBMRegressor(monotone_constraints=[-1] * 5 + [1] * 3, n_estimators=30, verbose=-1),
    "monotone by name": HistGradientBoostingRegressor(monotonic_cst={"a": 1}, max_iter=20),
    "search": GridSearchCV(Ridge(), {"alpha": [1, 10]}, cv=2),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.filterwarnings("error")
def test_refit_score_without_noise_columns(reversed_data, model):
    selector = PermutationSelector(model, cv=3).fit(*reversed_data)
    path = selector.rescue_path_
    assert selector.support_[5:].all()
    assert selector.support_.sum() <= 4
    assert path["score"][-1] > 1.1 * path["score"][0]


def test_qda_after_column_transformer(reversed_data):
    X, y = reversed_data
    model = make_pipeline(
        make_column_transformer((StandardScaler(), COLUMN_NAMES)), QuadraticDiscriminantAnalysis()
    )
    assert (
        list(PermutationSelector(model).fit(X, y > 0).get_feature_names_out()) == COLUMN_NAMES[5:]
    )


def test_model_importances_per_input_column(regression_frame):
    encoder = make_column_transformer((OneHotEncoder(), ["x2"]), remainder=SimpleImputer())
    selector = PermutationSelector(make_pipeline(encoder, RandomForestRegressor(10))).fit(
        *regression_frame
    )
    assert list(selector.get_feature_names_out()) == ["x0", "x1", "x2"]
    assert selector.model_importances_.shape == (5, 8)
    np.testing.assert_allclose(selector.model_importances_.sum(axis=1), 1)


def test_inner_search_receives_groups(regression_data):
    search = GridSearchCV(Ridge(), {"alpha": [1]}, cv=GroupKFold(2))
    assert (
        PermutationSelector(search)
        .fit(*regression_data, groups=np.arange(300) // 3)
        .support_[:3]
        .all()
    )


def test_model_importances_gain_or_none(regression_data):
    X, y = regression_data
    cv = [(np.arange(100, 300), np.arange(100))]
    model = LGBMRegressor(n_estimators=5, verbose=-1)
    gain = PermutationSelector(model, cv=cv).fit(X, y).model_importances_[0]
    np.testing.assert_allclose(
        gain, model.fit(X[100:], y[100:]).booster_.feature_importance("gain")
    )
    assert PermutationSelector(SVR()).fit(X, y).model_importances_ is None


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_estimator_error_propagates(regression_data, n_jobs):
    class FailingRidge(Ridge):  # local, so that a worker need not import this module's libraries
        def fit(self, X, y):
            raise ZeroDivisionError("raised by the estimator")

    with pytest.raises(ZeroDivisionError, match="raised by the estimator"):
        PermutationSelector(FailingRidge(), n_jobs=n_jobs).fit(*regression_data)
