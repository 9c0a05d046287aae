"""A strong feature stays selected under every equivalent encoding of X, y and groups."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, LeaveOneGroupOut

from permsel import PermutationSelector

ENCODERS = {
    "integers": lambda codes: codes,
    "floats": lambda codes: codes.astype(float),
    "rescaled": lambda codes: codes * 1e-7 + 0.5,
    "large": lambda codes: codes * 10**17,
    "strings": lambda codes: codes.astype(str),
    "padded strings": lambda codes: [f"{code:05d}" for code in codes],
    "versions": lambda codes: [f"1.{code // 2 + 1}{'0' * (code % 2)}" for code in codes],
    "prices": lambda codes: [f"${code * 1000.5:,.2f}" for code in codes],
    "categories": pd.Categorical,
    "dates": lambda codes: pd.Timestamp("2020-01-01") + pd.to_timedelta(codes, "D"),
}


def make_noise(rng, n_rows):
    return pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "c"])


@pytest.mark.filterwarnings("ignore:Column 'strong' has the same dates")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("encoding", ENCODERS)
def test_feature_encoding(encoding, seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(8, size=500)
    X = make_noise(rng, 500).assign(strong=ENCODERS[encoding](codes))
    y = np.where(codes % 2, 2, -2) + rng.normal(size=500)
    selector = PermutationSelector(rescue=False).fit(X, y)
    assert selector.get_feature_names_out().tolist() == ["strong"]
    assert selector.feature_importances_[-1] > 5  # the true value is 8


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("class_sizes", [(890, 100, 10), (300, 200, 100, 50, 20, 5), (40,) * 15])
@pytest.mark.parametrize("encoding", ["integers", "floats", "large", "strings", "categories"])
def test_class_encoding(encoding, class_sizes, seed):
    rng = np.random.default_rng(seed)
    codes = np.repeat(np.arange(len(class_sizes)), class_sizes)
    X = make_noise(rng, len(codes)).assign(strong=codes + rng.normal(0, 0.2, len(codes)))
    labels = rng.permutation(len(class_sizes)) * 3 if seed else np.arange(len(class_sizes))
    selector = PermutationSelector(rescue=False).fit(X, ENCODERS[encoding](labels[codes]))
    assert selector.task_ == "classification"
    assert selector.support_[-1]


@pytest.mark.parametrize("estimator", [None, Ridge()], ids=["default", "ridge"])
@pytest.mark.parametrize("encoding", ["integers", "floats", "rescaled"])
@pytest.mark.parametrize("group_encoding", ["integers", "strings", "sizes"])
def test_group_level_feature_encoding(estimator, encoding, group_encoding):
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(8), 120)
    sizes = np.array([120, 340, 75, 510, 260, 430, 190, 600])[codes]
    X = make_noise(rng, len(codes)).assign(strong=ENCODERS[encoding](sizes))
    if estimator is not None:
        X /= X.std()  # Ridge's penalty depends on the scale
        X["strong"] = (100 * X["strong"]).round() if encoding == "integers" else X["strong"]
    groups = sizes if group_encoding == "sizes" else ENCODERS[group_encoding](codes)
    selector = PermutationSelector(estimator, cv=LeaveOneGroupOut())
    assert selector.fit(X, sizes / 60 + rng.normal(size=len(codes)), groups=groups).support_[-1]


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("shape", ["symmetric", "skewed", "outlier"])
def test_regression_target_scale(shape, scale):
    rng = np.random.default_rng(0)
    X = make_noise(rng, 500)
    y = X["a"] + 0.5 * rng.normal(size=500)
    y = np.exp(y) if shape == "skewed" else y
    if shape == "outlier":
        y[0] = 9999
    expected = {"symmetric": "squared", "skewed": "tweedie", "outlier": "huber"}[shape]
    with pytest.warns(match="outlier") if shape == "outlier" else nullcontext():
        selector = PermutationSelector(rescue=False).fit(X, y * scale)
    assert expected in selector.scoring_
    assert selector.get_feature_names_out().tolist() == ["a"]


@pytest.mark.parametrize("encoding", ["integers", "rescaled", "strings", "categories"])
@pytest.mark.parametrize("structure", ["duplicates", "sorted"])
def test_dependent_rows_encoding(structure, encoding):
    rng = np.random.default_rng(0)
    codes = rng.integers(8, size=400)
    X = make_noise(rng, 400).assign(strong=ENCODERS[encoding](codes))
    y = codes + rng.normal(size=400)
    rows = np.tile(np.arange(400), 2) if structure == "duplicates" else np.argsort(X["b"])
    cv = 5 if structure == "duplicates" else KFold()
    selector = PermutationSelector(cv=cv, rescue=False).fit(X.iloc[rows], y[rows])
    assert any(("duplicates" if cv == 5 else "not random") in note for note in selector.notes_)
    assert selector.get_feature_names_out().tolist() == ["strong"]
