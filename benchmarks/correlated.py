"""Measure conditional importance and feature groups on correlated features.

    python benchmarks/correlated.py conditional [--seeds N] [--peer-seeds N]
    python benchmarks/correlated.py groups

Experiments:
    conditional  the false positive rate, power and time of conditional=True, against hidimstat
    groups       the importance of collinear features with feature_groups, and its run time
"""

import argparse
import warnings
from functools import partial
from typing import NamedTuple

import cli
import numpy as np
import pandas as pd
from datasets import make_synthetic_data
from hidimstat import CFICV
from joblib import Parallel, delayed
from lightgbm import LGBMRegressor
from measurement import measure_median_time, run_timed
from result_tables import format_shape, publish_table
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from permsel import PermutationSelector, measure_importance

N_SAMPLES = 1000
N_FEATURES = 50
IS_INFORMATIVE = np.arange(N_FEATURES) % 5 == 2
MODELS = {"LightGBM": LGBMRegressor(verbose=-1, n_jobs=1), "Ridge": Ridge(), "default": None}
NON_NORMAL_FEATURE_TYPES = ["skewed", "binary", "categorical", "quadratic"]


class Case(NamedTuple):
    """One row of the results of the `conditional` experiment."""

    method: str  # "conditional" or "marginal" for permsel, or "CFICV" for hidimstat.
    model_name: str
    feature_type: str
    n_seeds: int


def make_correlated_data(
    seed: int, feature_type: str
) -> tuple[np.ndarray | pd.DataFrame, np.ndarray]:
    """Generate 50 features, 10 of them informative, with a correlation of 0.8 between neighbors.

    The `feature_type` "binary" or "categorical" discretizes every second feature. With
    "quadratic", y and the right neighbor of each informative feature depend on its square.
    """
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_SAMPLES, N_FEATURES))
    for index in range(1, N_FEATURES):
        X[:, index] = 0.8 * X[:, index - 1] + 0.6 * X[:, index]
    if feature_type == "binary":
        X[:, 1::2] = X[:, 1::2] > 0.5
    elif feature_type == "categorical":
        X[:, 1::2] = np.digitize(X[:, 1::2], [-0.7, 0, 0.7])

    effects = X[:, IS_INFORMATIVE] / X[:, IS_INFORMATIVE].std(axis=0)
    if feature_type == "quadratic":
        # This dependence is not monotonic, so a regression on ranks does not detect it.
        effects = effects**2
        X[:, np.roll(IS_INFORMATIVE, 1)] = effects + 0.5 * rng.normal(size=effects.shape)
    y = effects @ np.linspace(0.2, 0.6, 10) + rng.normal(size=N_SAMPLES)

    if feature_type == "skewed":
        X = np.exp(X)
    elif feature_type == "categorical":
        X = pd.DataFrame(X).add_prefix("x")
        for name in X.columns[1::2]:
            X[name] = X[name].astype(int).astype("category")
    return X, y


def compute_pvalues(
    method: str, estimator: BaseEstimator | None, X: np.ndarray | pd.DataFrame, y: np.ndarray
) -> np.ndarray:
    """Return the unadjusted p-value of each feature, from permsel or from hidimstat."""
    cv = KFold(5, shuffle=True, random_state=0)
    if method == "CFICV":
        cficv = CFICV(estimator, cv, random_state=0)
        cficv.fit_importance(X, y)
        return cficv.pvalues_
    selector = PermutationSelector(
        estimator, cv=cv, conditional=method == "conditional", rescue=False, n_jobs=1
    )
    return selector.fit(X, y).pvalues_


def run_simulation(case: Case, seed: int) -> dict[str, float]:
    """Test the features of one simulated dataset, and return the rejection rates and the time."""
    warnings.simplefilter("ignore")
    X, y = make_correlated_data(seed, case.feature_type)
    pvalues, duration = run_timed(compute_pvalues, case.method, MODELS[case.model_name], X, y)
    is_significant = pvalues < 0.05
    return {
        "false positive rate": is_significant[~IS_INFORMATIVE].mean(),
        "power": is_significant[IS_INFORMATIVE].mean(),
        "seconds": duration,
    }


def benchmark_conditional_importance(args: argparse.Namespace) -> None:
    """Publish the mean rejection rates and the median time of each case that has seeds."""
    n_seeds = args.n_seeds
    cases = [Case("conditional", model_name, "normal", n_seeds) for model_name in MODELS]
    cases.append(Case("marginal", "default", "normal", n_seeds))
    cases += [
        Case("conditional", "default", feature_type, n_seeds)
        for feature_type in NON_NORMAL_FEATURE_TYPES
    ]
    cases += [
        Case(method, model_name, "normal", args.n_peer_seeds)
        for model_name in ("LightGBM", "Ridge")
        for method in ("conditional", "CFICV")
    ]
    records = []
    for case in cases:
        if case.n_seeds == 0:
            continue
        runs = Parallel(-1)(delayed(run_simulation)(case, seed) for seed in range(case.n_seeds))
        summary = pd.DataFrame(runs).agg(
            {"false positive rate": "mean", "power": "mean", "seconds": "median"}
        )
        labels = dict(zip(["method", "model", "features", "seeds"], case, strict=True))
        records.append(labels | summary.to_dict())
    formats = {"false positive rate": ".1%", "power": ".0%", "seconds": ".1f"}
    publish_table(args, "conditional", pd.DataFrame(records), formats)


def measure_collinear_importance(feature_groups: str | None) -> float:
    """Return a feature's importance beside five noisy copies, divided by that without them."""
    X, y = make_synthetic_data(2000, 12)
    noisy_copies = X[:, :1] + 0.05 * np.random.default_rng(1).normal(size=(len(X), 5))
    forest = RandomForestRegressor(50, n_jobs=-1)
    selector = PermutationSelector(forest, feature_groups=feature_groups, rescue=False)
    importance = selector.fit(np.hstack([X, noisy_copies]), y).feature_importances_[0]
    return importance / selector.fit(X, y).feature_importances_[0]


def measure_wide_fit_time(feature_groups: str | None) -> float:
    """Return the time of a fit on 1,000 × 5,000, in seconds."""
    X = np.random.default_rng(0).normal(size=(1000, 5000))
    selector = PermutationSelector(Ridge(), cv=2, feature_groups=feature_groups, rescue=False)
    return measure_median_time(partial(selector.fit, X, X[:, 0]))


def measure_group_speedup(X: np.ndarray, y: np.ndarray) -> float:
    """Return the speedup of `measure_importance` over ten permutations per group of 4 features."""
    rng = np.random.default_rng(0)
    n_test = len(y) // 5
    model = LGBMRegressor(verbose=-1).fit(X[n_test:], y[n_test:])
    X_test = X[:n_test]
    y_test = y[:n_test]
    feature_groups = {
        f"g{start}": list(range(start, start + 4)) for start in range(0, X.shape[1], 4)
    }

    def compute_permuted_losses() -> list[float]:
        losses = []
        for column_indices in feature_groups.values():
            X_permuted = X_test.copy()
            for _ in range(10):
                X_permuted[:, column_indices] = rng.permutation(X_test[:, column_indices])
                losses.append(np.mean((model.predict(X_permuted) - y_test) ** 2))
        return losses

    reference_time = measure_median_time(compute_permuted_losses)
    permsel_time = measure_median_time(
        partial(measure_importance, model, X_test, y_test, feature_groups=feature_groups)
    )
    return reference_time / permsel_time


def benchmark_feature_groups(args: argparse.Namespace) -> None:
    """Publish the effect of `feature_groups` on importance and on run time."""
    records = [
        {
            "feature_groups": str(feature_groups),
            "importance retained beside 5 copies": measure_collinear_importance(feature_groups),
            "seconds at 1,000 × 5,000": measure_wide_fit_time(feature_groups),
        }
        for feature_groups in (None, "auto")
    ]
    publish_table(args, "groups_auto", pd.DataFrame(records), ".2f")
    records = [
        {
            "rows × features": format_shape(shape),
            "speedup": measure_group_speedup(*make_synthetic_data(*shape)),
        }
        for shape in [(1000, 20), (20000, 100)]
    ]
    publish_table(args, "groups_speed", pd.DataFrame(records), ".1f")


def main() -> None:
    parser = cli.make_parser(__doc__)
    parser.add_argument("experiment", choices=["conditional", "groups"])
    cli.add_seeds_option(parser, default=30)
    parser.add_argument(
        "--peer-seeds",
        dest="n_peer_seeds",
        type=int,
        default=4,
        help="number of random seeds for the comparison with hidimstat (default: %(default)s)",
    )
    args = parser.parse_args()
    if args.experiment == "conditional":
        benchmark_conditional_importance(args)
    else:
        benchmark_feature_groups(args)


if __name__ == "__main__":
    main()
