"""Test the HTML report."""

import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xgboost
from matplotlib import pyplot as plt
from naive import make_data
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import permsel
from permsel import PermutationSelector
from permsel._reporting.formatting import format_number

MARKUP_NAME = "</td><script>alert('&')</script> {{ 7 * 7 }} $a_$ 年収" + " and so on" * 5


def make_frame(**options):
    X, y = make_data(**options)
    return pd.DataFrame(X).add_prefix("x"), y


class ParsedReport(HTMLParser):
    """The tag names, the text nodes and the text of each image in a selector's HTML report."""

    def __init__(self, selector):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.image_texts = []
        self.html = selector.to_html()
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                svg = base64.b64decode(value.removeprefix("data:image/svg+xml;base64,"))
                self.image_texts.append(" ".join(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, text):
        if text.strip():
            self.texts.append(text.strip())

    def get_texts_after(self, text, count):
        start = self.texts.index(text) + 1
        return self.texts[start : start + count]


@pytest.mark.filterwarnings("error")
def test_html_escaping_and_no_external_resources():
    X, y = make_frame(n_features=8)
    X = X.rename(columns={"x0": MARKUP_NAME})
    selector = PermutationSelector(
        feature_groups={"<i>pair": ["x1", "x2"]},
        costs={"<u>source": (2, [MARKUP_NAME])},
        keep=MARKUP_NAME,
    ).fit(X, np.where(y > 0, "<s>up", "down"))
    open_figures = plt.get_fignums()
    report = ParsedReport(selector)
    assert not report.tags & {"script", "i", "u", "s", "link", "a"}
    assert {MARKUP_NAME, "<i>pair", *X.columns} <= set(report.texts)
    assert len(report.image_texts) == 5
    assert "<i>pair (2 columns)" in report.image_texts[0]
    assert "<s>up" in report.image_texts[-1]
    assert not re.search(r"https?:|url\(|@import", report.html)
    assert plt.get_fignums() == open_figures


@pytest.mark.parametrize(
    ("estimator", "n_classes", "scoring", "metric_name", "expected_dummy_score"),
    [
        pytest.param(Ridge(), None, "r2", "R²", 0, id="regression"),
        pytest.param(LogisticRegression(), 2, "roc_auc", "ROC AUC", 0.5, id="binary"),
        pytest.param(
            LogisticRegression(), 3, "roc_auc_ovr", "one-vs-rest ROC AUC", 0.5, id="multiclass"
        ),
    ],
)
def test_html_reference_scores_match_sklearn(
    estimator, n_classes, scoring, metric_name, expected_dummy_score
):
    X, y = make_frame(n_features=8)
    if n_classes is not None:
        y = pd.qcut(y, n_classes, labels=False)
    cv = KFold(4)
    selector = PermutationSelector(estimator, cv=cv, keep=["x0", "x1"], max_features=2).fit(X, y)
    expected_scores = [
        format_number(cross_val_score(estimator, X_subset, y, cv=cv, scoring=scoring).mean())
        for X_subset in (X, X[["x0", "x1"]])
    ]
    report = ParsedReport(selector)
    dummy_score, *scores = report.get_texts_after(f"{metric_name} (higher is better)", 3)
    assert scores == expected_scores
    assert float(dummy_score) == pytest.approx(expected_dummy_score, abs=0.05)


def test_html_loss_scores_positive(regression_data):
    selector = PermutationSelector(Ridge()).fit(*regression_data)
    scores = (
        selector.constant_score_,
        selector.cv_scores_.mean(),
        selector.selection_score_["score"],
    )
    texts = ParsedReport(selector).get_texts_after("MSE (lower is better)", 3)
    assert texts == [f"{-score:#.3g}" for score in scores]


def test_html_collinear_pair_with_closer_dropped_correlates():
    rng = np.random.default_rng(0)
    a = rng.normal(size=500)
    noise = rng.normal(size=(4, 500))
    b = a + 0.3 * noise[0]
    X = pd.DataFrame({"a": a, "b": b, "a2": a + 0.01 * noise[1], "b2": b + 0.01 * noise[2]})
    selector = PermutationSelector(keep=["a", "b"], max_features=2).fit(X, a + noise[3])
    *pair, correlation, next_text = ParsedReport(selector).get_texts_after("correlation", 4)
    assert sorted(pair) == ["a", "b"]
    assert 0.93 < float(correlation) < 0.97
    assert next_text.startswith("Collinear features")
    assert "correlation" not in ParsedReport(selector.select(keep=["a"], max_features=1)).texts


def test_html_wide_table_collapsed():
    X, y = make_frame(n_samples=60, n_features=1100)
    report = ParsedReport(PermutationSelector(Ridge(), rescue=False, alpha=None).fit(X, y))
    assert set(X.columns) <= set(report.texts)
    assert report.html.count("<details>") == 2
    assert {"Features 501 to 1,000", "Features 1,001 to 1,100"} <= set(report.texts)


def test_html_names_differing_in_type():
    X, y = make_frame(n_features=4)
    X.columns = pd.Index([1, "1", "a b", "a  b"], dtype=object)
    report = ParsedReport(PermutationSelector(rescue=False).fit(X, y))
    names = [
        report.texts[index - 1]
        for index, text in enumerate(report.texts)
        if text.startswith(("selected: ", "dropped: "))
    ]
    assert sorted(names) == sorted(["1", "'1'", "'a b'", "'a  b'"])


@pytest.mark.filterwarnings("ignore::permsel.NoSignalWarning")
@pytest.mark.parametrize(
    ("convert_data", "params", "fit_params"),
    [
        pytest.param(lambda X, y: (X.to_numpy(), y), {}, {}, id="array"),
        pytest.param(lambda X, y: (X, np.c_[y, X["x5"]]), {}, {}, id="multioutput"),
        pytest.param(lambda X, y: (X, y), {}, {"time": np.arange(300) // 4}, id="time"),
        pytest.param(lambda X, y: (X, np.exp(y)), {"task": "survival"}, {}, id="survival"),
        pytest.param(
            lambda X, y: (X, y), {"min_features": 0, "threshold": 1e9}, {}, id="empty_selection"
        ),
        pytest.param(
            lambda X, y: (
                X.set_axis(pd.MultiIndex.from_product([["a", "b"], range(3)]), axis=1),
                y,
            ),
            {},
            {},
            id="tuple_names",
        ),
    ],
)
def test_html_fit_variants(convert_data, params, fit_params):
    X, y = convert_data(*make_frame(n_features=6))
    selector = PermutationSelector(**params).fit(X, y, **fit_params)
    report = ParsedReport(selector)
    assert selector.summary().splitlines()[0] in report.texts
    assert sum(text.startswith(("selected: ", "dropped: ")) for text in report.texts) == 6


@pytest.mark.parametrize("is_frozen", [False, True], ids=["unfitted", "frozen"])
def test_estimator_parameters_and_versions_complete(is_frozen):
    X, y = make_frame(n_features=50)
    constraints = tuple(int(j == 45) for j in range(50))
    booster = xgboost.XGBRegressor(n_estimators=5, max_depth=2, monotone_constraints=constraints)
    estimator = make_pipeline(StandardScaler(), booster)
    if is_frozen:
        estimator = FrozenEstimator(estimator.fit(X, y))
    selector = PermutationSelector(estimator, rescue=False).fit(X, y)

    exported = json.loads(json.dumps(selector.to_dict(), allow_nan=False))
    exported_pipeline = exported["settings"]["estimator_parameters"]
    if is_frozen:
        exported_pipeline = exported_pipeline["parameters"]["estimator"]
    _, exported_booster = exported_pipeline["parameters"]["steps"][-1]
    assert exported_booster["class"] == "XGBRegressor"
    assert exported_booster["parameters"].keys() == booster.get_params().keys()
    assert exported_booster["parameters"]["monotone_constraints"] == list(constraints)
    assert exported_booster["parameters"]["missing"] == "nan"
    assert exported["versions"]["xgboost"] == xgboost.__version__
    assert exported["versions"]["permsel"] == permsel.__version__
    assert json.dumps(list(constraints)) in ParsedReport(selector).texts


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        (None, ["Drift: not checked", "Row numbers and IDs: checked on 3 columns"]),
        (np.arange(300), ["Drift: checked on 8 columns", "Row numbers and IDs: not checked"]),
    ],
)
def test_html_lists_checks_that_ran(regression_data, time, expected):
    page = PermutationSelector(rescue=False).fit(*regression_data, time=time).to_html()
    for sentence in expected:
        assert sentence in page


def test_html_describes_target(regression_data):
    X, y = regression_data
    page = (
        PermutationSelector(rescue=False)
        .fit(X, pd.Series(y - y.mean() + 7, name="price"))
        .to_html()
    )
    assert "Task: regression, on 300 rows." in page
    assert "Target price: mean 7.00." in page
    labels = pd.Series(np.where(y > np.quantile(y, 0.8), "yes", "no"), name="<churn>")
    page = PermutationSelector(rescue=False).fit(X, labels).to_html()
    assert "Target &lt;churn&gt;: classes no 80.0%, yes 20.0%." in page


def test_html_is_valid_for_unprintable_names(regression_data):
    X, y = regression_data
    names = ["a\x00b", "a\x1bb", "\ud800", "$x^$", "_y", "]]>", "<!--", "\uffff"]
    X = pd.DataFrame(X, columns=pd.Index(names, dtype=object))
    page = PermutationSelector(rescue=False).fit(X, y).to_html()
    assert rb"a\x00b" in page.encode()
    importances, curves = re.findall(r"base64,([^\"]+)", page)
    for image in importances, curves:
        assert r"a\x1bb" in "".join(ElementTree.fromstring(base64.b64decode(image)).itertext())


def test_html_in_threads_leaves_rcparams_unchanged(regression_data):
    selector = PermutationSelector(rescue=False).fit(*regression_data)
    expected_page = selector.to_html()
    expected_params = matplotlib.rcParams.copy()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(PermutationSelector.to_html, [selector] * 8)) == {expected_page}
    assert matplotlib.rcParams == expected_params
