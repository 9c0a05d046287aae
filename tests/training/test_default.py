"""The default model: its two components, rare categories, column types and early stopping."""

import datetime
import threading
from decimal import Decimal

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from naive import compute_brute_force_importances, fit_selector, make_data
from scipy import sparse
from sklearn.metrics import make_scorer, mean_poisson_deviance

from permsel import PermutationSelector
from permsel._cross_validation.context import FitContext
from permsel._data.features.grouping import FeatureGrouping
from permsel._data.samples.dataset import make_dataset
from permsel._data.splits.folds import make_folds
from permsel._data.tables.containers import as_table
from permsel._importance.statistics import ImportanceConfig
from permsel._metrics.resolve import resolve_metric
from permsel._training.base import ThreadAllocation
from permsel._training.default.fitting import Schedule
from permsel._training.default.trainer import DefaultTrainer, get_default_response_methods

pytestmark = pytest.mark.filterwarnings("error")


def make_linear_frame(n_samples, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_samples, 4))).add_prefix("x")
    return X, X["x0"].to_numpy() + rng.normal(size=n_samples), rng


def fit_kept_names(X, y, **options):
    return list(fit_selector(X, y, **options).get_feature_names_out())


RARE_COLUMN_FACTORIES = {
    "flag": lambda rare, rng: rare,
    "inverted": lambda rare, rng: 1.0 - rare,
    "continuous": lambda rare, rng: rare * rng.exponential(size=len(rare)),
    "missing": lambda rare, rng: np.where(rare, np.nan, rng.normal(size=len(rare))),
    "category": lambda rare, rng: np.where(rare, "z", rng.choice(list("abcdefgh"), len(rare))),
    "missing category": lambda rare, rng: np.where(
        rare, None, rng.choice(list("abcde"), len(rare))
    ),
}


@pytest.mark.parametrize("make_column", RARE_COLUMN_FACTORIES.values(), ids=RARE_COLUMN_FACTORIES)
@pytest.mark.parametrize(("n_samples", "effect"), [(7000, 50), (1500, -8)])
def test_rare_category_with_eight_rows(make_column, n_samples, effect):
    X, y, rng = make_linear_frame(n_samples, seed=1)
    rare = rng.permutation(n_samples) < 8
    X["rare"] = make_column(rare, rng)
    X["unrelated"] = make_column(rare[::-1], rng)
    selector = fit_selector(X, y + effect * rare)
    assert list(selector.get_feature_names_out()) == ["x0", "rare"]
    assert selector.method_ == "exact"
    assert selector.feature_importances_[4] == pytest.approx(
        2 * effect**2 * 8 / n_samples, rel=0.35
    )


def test_rare_flag_sparse_and_classification():
    X, y, _ = make_linear_frame(3000, seed=1)
    X["rare"] = rare = (np.arange(3000) < 10) * 1.0
    assert fit_kept_names(sparse.csr_array(X), y + 20 * rare) == ["x0", "x4"]
    assert fit_kept_names(X, (y > 2.5) | (rare > 0)) == ["x0", "rare"]
    assert fit_kept_names(X, np.where(rare, 2, np.digitize(y, [0, 3]))) == ["x0", "rare"]


def test_high_cardinality_with_four_rows_per_category():
    X, y, rng = make_linear_frame(2000)
    codes = rng.integers(500, size=(2, 2000))
    X = X.assign(
        code=codes[0].astype(str), other=codes[1].astype(str), id=[f"r{i}" for i in X.index]
    )
    report = fit_selector(X, y + 2 * rng.normal(size=500)[codes[0]]).report()
    assert list(report.index[report["kept"]]) == ["code", "x0"]
    assert report.loc["other", "reason"] == "not significant: unrelated to the target"
    assert report.loc["id", "reason"].startswith("unusable: nearly every value")


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("keeps_original_table", [False, True])
@pytest.mark.parametrize("tree_weight", [0, 0.5, 1])
def test_exact_importances_match_brute_force(n_classes, keeps_original_table, tree_weight):
    X, y, rng = make_linear_frame(1200)
    code = rng.integers(150, size=1200)
    side = rng.choice([-1, 0, 1], 1200, p=[0.01, 0.98, 0.01])
    X = X.assign(code=np.where(code == 0, None, code.astype(str)), side=side)
    times = pd.Series(pd.Timestamp("2021") + pd.to_timedelta(rng.integers(20_000, size=1200), "h"))
    X["x1"] = X["x1"].mask(X["x2"] > 1)
    X["x3"] = times.mask(X["x2"] < -2)
    y = y + 4 * rng.normal(size=150)[code] + 25 * side + 3 * (times.dt.day_of_week.to_numpy() > 4)
    y = np.digitize(y, [-2, 2][: n_classes - 1]) if n_classes else y
    dataset = make_dataset(as_table(X), y, None, None, None)
    trainer = DefaultTrainer(dataset, keeps_original_table)
    fold = make_folds(8, dataset, 0)[0]
    config = ImportanceConfig(
        metric=resolve_metric(None, dataset.target, get_default_response_methods(dataset.target)),
        features=FeatureGrouping.from_groups({}, 6),
        method="exact",
        n_repeats=4,
        n_categories=np.zeros(6),
    )
    model = trainer.prepare_inputs(1).fit(fold, 1, schedules=[Schedule(8, 8, tree_weight)])
    context = FitContext(
        trainer=trainer,
        folds=[fold],
        config=config,
        column_names=None,
        feature_groups={},
        objective=None,
        pooled_metrics={},
    )
    calculator = context.make_calculator(model, context.make_holdout(fold))
    (importances,) = calculator.compute_importances(None, 1)
    assert model.additive.effects.any() or tree_weight == 1
    assert (importances.score_decrease[[3, 4]] > 0).all()
    expected = compute_brute_force_importances(model, X.iloc[fold.test], y[fold.test])
    np.testing.assert_allclose(importances.score_decrease, expected, atol=1e-9)


def to_dates(z):
    return pd.Timestamp("2020") + pd.to_timedelta(z.argsort().argsort(), "D")


COLUMN_CONVERTERS = {
    "decimals and 0": lambda z: [0, *(Decimal(f"{v:.4f}") for v in z[1:])],
    "floats and False": lambda z: [False, *z[1:]],
    "floats and ?": lambda z: ["?", *z[1:]],
    "dates and a datetime": lambda z: [datetime.datetime(2020, 6, 1), *to_dates(z).date[1:]],
    "text": lambda z: ["?"] * 9 + ["n/a"] + [f"{v:.1f}" for v in z[10:]],
    "integer text": lambda z: ["?", *(f"{1000 * v:.0f}" for v in z[1:])],
    "currency": lambda z: [f"${5000 + 1000 * v:,.2f}" for v in z],
    "decimal comma": lambda z: [f"{v:.2f}".replace(".", ",") for v in z],
    "dates as text": lambda z: ["unknown", *to_dates(z).strftime("%Y-%m-%d")[1:]],
}


@pytest.mark.parametrize("convert", COLUMN_CONVERTERS.values(), ids=COLUMN_CONVERTERS)
def test_mixed_type_column_matches_clean_column(convert):
    X, y, _ = make_linear_frame(400)
    y = y + 2 * X["x1"]
    clean = fit_selector(X, y)
    converted = fit_selector(X.assign(x1=pd.Series(convert(X["x1"].to_numpy()), dtype=object)), y)
    np.testing.assert_array_equal(converted.support_, clean.support_)
    assert converted.feature_importances_[1] == pytest.approx(
        clean.feature_importances_[1], rel=0.08
    )


def test_repeated_numeric_strings_stay_categorical():
    X, y, rng = make_linear_frame(1000)
    code = rng.integers(30, size=1000)
    y = y + rng.normal(size=30)[code]
    as_text, as_category = (
        fit_selector(X.assign(code=pd.Series(10115 + code).astype(kind)), y)
        for kind in (str, "category")
    )
    np.testing.assert_array_equal(as_text.feature_importances_, as_category.feature_importances_)


def test_nested_columns_are_unusable():
    X, y, _ = make_linear_frame(300)
    X_nested = pl.from_pandas(X).with_columns(
        record=pl.struct("x1", "x2"),
        array=pl.Series(X.to_numpy()),
        tags=pl.Series([["a"], []] * 150),
    )
    report = fit_selector(X_nested, y).report()
    assert set(report.loc[["record", "array", "tags"], "reason"]) == {
        "unusable: it holds lists or records"
    }
    assert list(report.index[report["kept"]]) == ["x0"]


def test_concurrent_fits_share_lightgbm_thread_count(monkeypatch):
    thread_counts = set()
    construct = lightgbm.Dataset.construct

    def record_and_construct(self):
        if self._handle is None and threading.current_thread() is not threading.main_thread():
            thread_counts.add(self.params["num_threads"])
        return construct(self)

    monkeypatch.setattr(lightgbm.Dataset, "construct", record_and_construct)
    PermutationSelector(n_jobs=2, sizes=[10]).fit(*make_data(n_features=30))
    assert thread_counts == {1}


def find_schedule(X, y):
    dataset = make_dataset(as_table(X), y, None, None, None)
    trainer = DefaultTrainer(dataset, False).prepare_inputs(1)
    fold_options = trainer.plan_fits(
        make_folds(5, dataset, 0),
        {},
        lambda folds: ([trainer] * len(folds), ThreadAllocation(1, 1)),
    )
    trees = [options["fitted_model"].trees for options in fold_options]
    assert len({tree and tree.booster.best_iteration for tree in trees}) == 1
    (schedule,) = fold_options[0]["schedules"]
    return schedule


def test_early_stopping_steps_follow_signal():
    X, y, rng = make_linear_frame(1000)
    noise = find_schedule(X, rng.normal(size=1000))
    linear = find_schedule(X, y)
    interaction = find_schedule(X, np.sin(3 * X["x0"]) * X["x1"])
    assert 1 == noise.n_boosting_steps < linear.n_boosting_steps < 8 < interaction.n_boosting_steps
    assert linear.tree_weight <= 0.25
    assert interaction.tree_weight == 1


def test_rare_flag_beside_strong_interaction():
    X, _, rng = make_linear_frame(4000)
    X["rare"] = rng.permutation(4000) < 10
    y = 4 * np.sign(X["x0"] * X["x1"]) + 6 * X["rare"] + rng.normal(size=4000)
    assert find_schedule(X, y).tree_weight == 1
    selector = fit_selector(X, y)
    assert list(selector.get_feature_names_out()) == ["x0", "x1", "rare"]
    assert selector.feature_importances_[4] == pytest.approx(2 * 6**2 * 10 / 4000, rel=0.35)


WEAK_SIGNAL_TARGETS = {
    "regression": (lambda z: z, None),
    "binary": (lambda z: z > 0, None),
    "multiclass": (lambda z: np.digitize(z, [-0.6, 0.6]), None),
    "gamma": (np.exp, "neg_mean_gamma_deviance"),
    "quantile": (lambda z: z, "neg_mean_absolute_error"),
    "survival": (lambda z: np.rec.fromarrays([np.arange(len(z)) % 5 > 0, np.exp(z)]), None),
    "multioutput": (lambda z: np.c_[z, np.where(np.arange(len(z)) % 9, z**3, np.nan)], None),
}


@pytest.mark.filterwarnings("ignore:y has .* outlier")
@pytest.mark.parametrize(
    ("make_y", "scoring"), WEAK_SIGNAL_TARGETS.values(), ids=WEAK_SIGNAL_TARGETS
)
def test_linear_signal_in_wide_table(make_y, scoring):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 200))
    y = make_y(0.55 * X[:, :3].sum(axis=1) + rng.normal(size=300))
    selector = fit_selector(X, y, scoring=scoring, rescue=False)
    assert selector.support_[:3].all()
    assert selector.support_[3:].sum() <= 1


def test_sample_weight_decides_between_conflicting_effects():
    X, _, rng = make_linear_frame(600)
    is_heavy = np.arange(600) < 300
    y = np.where(is_heavy, X["x0"], X["x1"]) + 0.5 * rng.normal(size=600)
    selector = PermutationSelector().fit(X, y, sample_weight=np.where(is_heavy, 1, 1e-4))
    assert selector.feature_importances_[0] == pytest.approx(2, rel=0.2)
    assert abs(selector.feature_importances_[1]) < 0.01


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: 1e-200 * x,
        lambda x: 1e250 * x,
        lambda x: 10.0 ** (12 * x - 100),
        lambda x: 1e9 + x,
    ],
    ids=["tiny", "huge", "exponential", "offset"],
)
def test_importances_invariant_to_increasing_transform(transform):
    X, y = make_data(missing_fraction=0.05)
    expected = fit_selector(X, y)
    selector = fit_selector(transform(X), y)
    assert selector.method_ == "exact"
    # LightGBM breaks ties between splits by rounding errors, which depend on the position of 0.
    np.testing.assert_allclose(
        selector.feature_importances_, expected.feature_importances_, atol=1e-3
    )
    np.testing.assert_array_equal(selector.support_, expected.support_)


@pytest.mark.parametrize("scales", [[0.02, 10_000], [1e-12, 1e12]], ids=str)
def test_outputs_of_different_scales_are_exact(scales):
    X, y = make_data()
    Y = np.c_[y, X[:, 3] * X[:, 4] + X[:, 0]]
    expected = fit_selector(X, Y, rescue=False)
    selector = fit_selector(X, (Y + 5) * scales, rescue=False)
    assert selector.method_ == "exact"
    np.testing.assert_allclose(
        selector.feature_importances_, expected.feature_importances_, rtol=0.02
    )


@pytest.mark.parametrize("value", [0, 1, np.nan])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_refit_on_constant_column(value, container):
    X, y = make_data()
    X[:, 4] = value
    selector = fit_selector(container(X), y, keep=[4], sizes=[1, 2])
    path = selector.rescue_path_
    assert path["score"][path["size"] == 1] == pytest.approx(selector.constant_score_)


@pytest.mark.parametrize(
    "scoring",
    [
        "neg_root_mean_squared_log_error",
        "neg_mean_squared_log_error",
        make_scorer(lambda y_true, y_pred: -mean_poisson_deviance(y_true, y_pred)),
    ],
    ids=["rmsle", "msle", "custom_deviance"],
)
def test_predictions_within_domain_of_scorer(scoring):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 5))
    y = (X[:, 2] > -1) * rng.poisson(np.exp(2.5 + 0.6 * X[:, 0] + 0.3 * X[:, 1]))
    selector = fit_selector(X, y, scoring=scoring)
    assert selector.support_[:3].all()
    assert np.concatenate(selector.oof_predictions_).min() > 0


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_class_without_training_rows_stays_exact():
    X, y = make_data(task="binary")
    y[0] = 2
    assert fit_selector(X, y, cv=3).method_ == "exact"


def test_collinear_features_share_importance():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 400))
    latent = rng.normal(size=200)
    X[:, :6] = latent[:, None] + 0.3 * X[:, :6]
    importances = fit_selector(
        X, latent + 0.5 * rng.normal(size=200), rescue=False
    ).feature_importances_
    assert importances[:6].min() > 0.03 * importances[:6].sum()
