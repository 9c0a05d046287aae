"""Test that a saved selector is small, holds only built-in types, and opens in later releases.

tests/saved/generate_fixtures.py describes the fixtures.
"""

import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot as plt
from naive import make_data
from saved.generate_fixtures import fit_reason_selectors
from sklearn.base import clone
from sklearn.linear_model import Ridge

from permsel import PermutationSelector, plots
from permsel._reporting.diagnostics.checks import Suspicion
from permsel._reporting.result import get_result
from permsel._reporting.serialization import FORMAT
from permsel._selection.reasons import Reason

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
REASON_FIXTURES = sorted((SAVED_DIRECTORY / "reasons").glob("*.pickle"))
# The texts of formats 1 to 6 whose wording has changed since.
CURRENT_TEXTS = {
    "a stand-in: it adds the most within max_cost": (
        "proxy: not significant, but it adds the most within max_cost"
    ),
    "a stand-in: it adds the most within max_features or max_cost": (
        "proxy: not significant, but it adds the most within max_features or max_cost"
    ),
    "it adds too little to the preferred columns": "it adds too little to the preferred features",
    "possible leak: it alone predicts y almost perfectly": (
        "possible leakage: near-perfect univariate prediction of y"
    ),
    "a row number or ID that predicts y: the table is probably sorted": (
        "row number or ID that predicts y: the rows are probably sorted"
    ),
    "drift: its importance fades in the later folds": (
        "drift: importance declines in the later folds"
    ),
    "drift: its effect flips in the later folds": "drift: the effect reverses in the later folds",
}

pytestmark = pytest.mark.filterwarnings("ignore::permsel.NoSignalWarning")


def load_pickle(name):
    return pickle.loads((SAVED_DIRECTORY / name).with_suffix(".pickle").read_bytes())


def load_json(name):
    return json.loads((SAVED_DIRECTORY / name).with_suffix(".json").read_text())


def find_pickled_modules(pickled):
    """Return the names of the modules of permsel and of its model libraries in a pickle."""
    strings = {value for _, value, _ in pickletools.genops(pickled) if isinstance(value, str)}
    prefixes = ("permsel.", "pandas", "lightgbm.", "sklearn")
    return {string for string in strings if string.startswith(prefixes)}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("saved_format", range(1, FORMAT + 1))
def test_load_released_format(saved_format, regression_frame):
    selector = load_pickle(f"format_{saved_format}")
    expected = load_json(f"format_{saved_format}")
    X, y = regression_frame
    assert selector.transform(X).equals(X[expected["kept"]])
    report = selector.report()
    assert list(report["reason"]) == expected["reason"]
    np.testing.assert_array_equal(report["importance"], expected["importance"])
    assert selector.selection_score_ == expected.get("selection_score")
    assert selector.notes_ == expected.get("notes", [])
    np.testing.assert_array_equal(selector.select().support_, selector.support_)
    assert list(selector.select(max_features=2).get_feature_names_out()) == ["x2", "x7"]
    assert "Selected 4 of 8 features" in selector.summary()
    assert "Selected 4 of 8 features" in selector.to_html()
    assert selector.to_dict()["kept"] == expected["kept"]
    assert len(plots.folds(selector).axes) == 6
    assert len(plots.compare(selector).axes) == 2
    assert len(plots.predictions(selector, y > 0).axes) == 2
    assert clone(selector).fit(X, y).selection_score_ is not None

    fresh_selector = PermutationSelector().fit(X, y > 0)
    assert selector.rescue_path_.keys() == fresh_selector.rescue_path_.keys()
    assert vars(selector).keys() == vars(fresh_selector).keys()


@pytest.mark.parametrize("path", REASON_FIXTURES, ids=lambda path: path.stem)
def test_load_reasons_and_suspicions(path):
    expected_reports = load_json(path)
    for case, selector in load_pickle(path).items():
        report = selector.report()
        for column, saved_values in expected_reports[case].items():
            expected = {name: CURRENT_TEXTS.get(text, text) for name, text in saved_values.items()}
            assert report[column].to_dict() == expected, case
        assert selector.summary().startswith(f"Selected {selector.support_.sum()} of ")
        assert json.dumps(selector.to_dict(), allow_nan=False)
        assert selector.select().report()["reason"].to_dict() == report["reason"].to_dict(), case
        assert pickle.loads(pickle.dumps(selector)).report().equals(report), case


def collect_reasons_and_suspicions(selectors):
    results = [get_result(selector) for selector in selectors.values()]
    reasons = {reason for result in results for reason in result.decision.reasons}
    return reasons | {kind for result in results for kind in result.columns.suspicions.values()}


def test_reason_fixtures_complete():
    later_kinds = {Reason.NEAR_DUPLICATE, Reason.NOT_WORTH_COST, Suspicion.IMPORTANCE_RISE}
    saved_kinds = collect_reasons_and_suspicions(load_pickle("reasons/format_6"))
    assert saved_kinds == {*Reason, *Suspicion} - later_kinds


@pytest.mark.filterwarnings("ignore::permsel.NoSignalWarning")
def test_every_reason_and_suspicion_survives_pickling():
    selectors = pickle.loads(pickle.dumps(fit_reason_selectors()))
    assert collect_reasons_and_suspicions(selectors) == {*Reason, *Suspicion}


def test_load_format_6_costs_html():
    html = load_pickle("reasons/format_6")["max_cost"].to_html()
    assert "selected: proxy: not significant, but it adds the most within max_cost" in html
    assert "Source a (cost 5, not paid)" in html


def test_load_format_1_missing_results():
    selector = load_pickle("format_1")
    assert selector.tolerance == 0.015
    assert selector.sizes is None
    assert selector.elimination_order_ is None
    assert selector.selection_frequency_ is None
    assert np.isnan(selector.rescue_path_["difference"]).all()
    assert selector.report()["selection_frequency"].isna().all()
    assert plots.rescue_path(selector).get_xlabel() == "number of features"


def test_load_format_3_rescued_features():
    selector = load_pickle("rescued_by_elimination/format_3")
    assert selector.constant_score_ is None
    assert selector.report()["reason"].str.startswith("rescued").sum() >= 3

    reselected = selector.select()
    assert reselected.report().equals(selector.report())
    assert reselected.selection_score_ == selector.selection_score_
    assert "Gain over the dummy baseline retained: unknown" in reselected.summary()

    three_features = selector.select(max_features=3)
    path = selector.rescue_path_
    assert three_features.selection_score_["score"] == path["score"][path["size"] == 3]
    assert plots.rescue_path(three_features).get_xlabel() == "number of features"

    counts = [selector.select(tolerance=tolerance).support_.sum() for tolerance in (0, 0.015, 1)]
    assert counts[0] > counts[1] > counts[2]


def test_pickle_size_and_types():
    X, y = make_data(n_samples=1000, n_features=200, n_categories=3)
    pickled = pickle.dumps(PermutationSelector().fit(X, np.where(y > 0, "up", "down")))
    assert len(pickled) < X.memory_usage().sum() / 10
    assert find_pickled_modules(pickled) == {"permsel._selector"}


def test_pickle_types_with_surrogates_and_suspicions(regression_data):
    X, y = regression_data
    selector = PermutationSelector(Ridge(), costs={0: 1}, max_features=2).fit(np.c_[X, y], y)
    assert selector.report()["suspicion"].any()
    pickled = pickle.dumps(selector.set_params(estimator=None))
    assert find_pickled_modules(pickled) == {"permsel._selector"}


def test_load_later_format_error(regression_data):
    state = PermutationSelector().fit(*regression_data).__getstate__()
    with pytest.raises(ValueError, match="format 99 by a later release"):
        PermutationSelector().__setstate__(state | {"_format": 99})
