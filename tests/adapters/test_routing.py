"""Test the selector as a metadata router."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import pytest
import sklearn
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.ensemble import AdaBoostRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer, mean_squared_error
from sklearn.model_selection import (
    BaseCrossValidator,
    GroupKFold,
    KFold,
    PredefinedSplit,
    cross_val_score,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from permsel import PermutationSelector

rng = np.random.default_rng(0)
METADATA = {name: rng.random(300) + 0.1 for name in ("price", "sample_weight", "other")}
METADATA["sample_weight"] /= METADATA["sample_weight"].mean()  # permsel scales weights to mean 1.
METADATA["site"] = np.arange(300) % 9


@pytest.fixture(autouse=True)
def enable_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def score_with_price(y_true, y_pred, price):
    return -np.mean(price * (y_true - y_pred) ** 2)


def make_price_scorer(price):
    return make_scorer(score_with_price).set_score_request(price=price)


def make_mse_scorer(sample_weight):
    scorer = make_scorer(mean_squared_error, greater_is_better=False)
    return scorer.set_score_request(sample_weight=sample_weight)


def make_ridge(sample_weight):
    return Ridge().set_fit_request(sample_weight=sample_weight)


class SiteSplitter(BaseCrossValidator):
    """A splitter that requests the metadata `site`."""

    __metadata_request__split = {"site": True}  # noqa: RUF012

    def split(self, X, y=None, groups=None, site=None):
        return PredefinedSplit(site % 3).split()

    def get_n_splits(self, *args, **kwargs):
        return 3


class RoutingCase(NamedTuple):
    model: Any
    scoring: Any
    metadata_names: list[str]
    cv: Any = KFold(3)


# The cases are built lazily, because requests can be set only while routing is enabled.
CASE_FACTORIES = {
    "scorer": lambda: RoutingCase(Ridge(), make_price_scorer(price=True), ["price"]),
    "scorer_alias": lambda: RoutingCase(Ridge(), make_price_scorer(price="other"), ["other"]),
    "weighted_fit_and_score": lambda: RoutingCase(
        make_ridge(sample_weight=True), make_mse_scorer(sample_weight=True), ["sample_weight"]
    ),
    "weighted_fit": lambda: RoutingCase(
        make_ridge(sample_weight=True), make_mse_scorer(sample_weight=False), ["sample_weight"]
    ),
    "weighted_score": lambda: RoutingCase(
        make_ridge(sample_weight=False), make_mse_scorer(sample_weight=True), ["sample_weight"]
    ),
    "different_weight_aliases": lambda: RoutingCase(
        make_pipeline(make_ridge(sample_weight="other")),
        make_mse_scorer(sample_weight="price"),
        ["other", "price"],
    ),
    "shared_weight_alias": lambda: RoutingCase(
        make_ridge(sample_weight="other"), make_mse_scorer(sample_weight="other"), ["other"]
    ),
    "splitter": lambda: RoutingCase(Ridge(), "r2", ["site"], cv=SiteSplitter()),
    "splitter_alias": lambda: RoutingCase(
        Ridge(), "r2", ["site"], cv=GroupKFold(3).set_split_request(groups="site")
    ),
}


@pytest.mark.parametrize("make_case", CASE_FACTORIES.values(), ids=CASE_FACTORIES)
def test_routing_scores_match_cross_val_score(regression_data, make_case):
    X, y = regression_data
    case = make_case()
    metadata = {name: METADATA[name] for name in case.metadata_names}
    expected = cross_val_score(case.model, X, y, scoring=case.scoring, cv=case.cv, params=metadata)
    pipeline = make_pipeline(
        PermutationSelector(case.model, scoring=case.scoring, cv=case.cv),
        make_ridge(sample_weight=False),
    )
    selector = clone(pipeline).fit(X, y, **metadata)[0]
    np.testing.assert_allclose(selector.cv_scores_, expected)
    assert selector.support_[:3].all()


def test_routing_scorer_metadata_with_default_model(regression_data):
    X, y = regression_data
    scorer = make_price_scorer(price=True)
    selector = PermutationSelector(scoring=scorer).fit(X, y, price=METADATA["price"])
    doubled_selector = PermutationSelector(scoring=scorer).fit(X, y, price=2 * METADATA["price"])
    np.testing.assert_allclose(
        2 * selector.feature_importances_, doubled_selector.feature_importances_
    )


def test_routing_unsupported_estimator_in_pipeline(regression_data):
    X, y = regression_data
    pipeline = make_pipeline(PermutationSelector(AdaBoostRegressor(n_estimators=5)), Ridge())
    assert pipeline.fit(X, y, groups=METADATA["site"])[0].support_[0]


def test_routing_unrequested_argument_error(regression_data):
    X, y = regression_data
    with pytest.raises(TypeError, match="prise"):
        PermutationSelector(Ridge()).fit(X, y, prise=METADATA["price"])


@pytest.mark.parametrize("has_routed_param", [False, True])
def test_internal_weights_are_not_routed(has_routed_param):
    X = np.random.default_rng(0).normal(size=(4000, 3))
    y = X[:, 0] > 2.6
    with sklearn.config_context(enable_metadata_routing=True):
        model = LGBMClassifier(n_estimators=10, verbose=-1).set_fit_request(callbacks=True)
        selector = PermutationSelector(make_pipeline(StandardScaler(), model), max_samples=300)
        with pytest.warns(match="oversampled") if has_routed_param else nullcontext():
            selector.fit(X, y, **({"callbacks": []} if has_routed_param else {}))
    assert selector.support_[0]
    assert any("down-weighted" in note for note in selector.notes_) != has_routed_param


def test_metadata_of_another_step_passes_by(regression_data):
    X, y = regression_data
    with sklearn.config_context(enable_metadata_routing=True):
        selector = PermutationSelector(HistGradientBoostingRegressor(max_iter=10), rescue=False)
        model = HistGradientBoostingRegressor(max_iter=10, early_stopping=True)
        model.set_fit_request(X_val=True, y_val=True)
        pipeline = Pipeline([("select", selector), ("model", model)], transform_input=["X_val"])
        pipeline.fit(X[:250], y[:250], X_val=X[250:], y_val=y[250:])
    assert len(model.validation_score_) == 11
