"""Measure how often directions and interactions are right, and what they cost.

python benchmarks/effects.py {accuracy,time} [--seeds N] [--first-seed N]
"""

import argparse
import warnings
from time import process_time
from unittest.mock import patch

import cli
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from result_tables import format_shape, publish_table
from sklearn.datasets import make_friedman1

from permsel import PermutationSelector, _fitting

DIRECTIONS = [
    "increasing",
    "decreasing",
    "increasing",
    "decreasing",
    "non-monotonic",
    "non-monotonic",
]
N_FEATURES = 12
PAIR = {"x0", "x2"}


def make_problem(
    seed: int, n_rows: int, is_binary: bool, has_pair: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Make correlated features with the effects in `DIRECTIONS`, and optionally one interaction."""
    rng = np.random.default_rng(seed)
    lags = np.abs(np.subtract.outer(np.arange(N_FEATURES), np.arange(N_FEATURES)))
    X = rng.multivariate_normal(np.zeros(N_FEATURES), 0.7**lags, n_rows)
    effects = [
        X[:, 0],
        -np.tanh(2 * X[:, 1]),
        2.0 * (X[:, 2] > 0),
        -np.exp(X[:, 3] / 2),
        np.abs(X[:, 4]),
        np.cos(2 * X[:, 5]),
    ]
    signal = rng.uniform(0.4, 1.2, len(effects)) @ effects
    if has_pair:
        signal += 0.8 * X[:, 0] * X[:, 2]
    if is_binary:
        return X, 2 * (signal - np.median(signal)) + rng.logistic(size=n_rows) > 0
    return X, signal + rng.normal(size=n_rows)


def evaluate_problem(seed: int, model: str, n_rows: int, is_binary: bool) -> dict[str, object]:
    """Fit the additive version of a problem, and the one with an interaction."""
    estimator = (
        None if model == "default" else (LGBMClassifier if is_binary else LGBMRegressor)(verbose=-1)
    )
    selector = PermutationSelector(estimator, rescue=False)
    selector.fit(*make_problem(seed, n_rows, is_binary, has_pair=False))
    stated = selector.report()["direction"].reindex([f"x{j}" for j in range(N_FEATURES)])
    expected = DIRECTIONS + [""] * (N_FEATURES - len(DIRECTIONS))
    record = {
        "model": model,
        "rows": n_rows,
        "task": "binary" if is_binary else "regression",
        "directions stated": (stated != "").sum(),
        "directions wrong": ((stated != "") & (stated != expected)).sum(),
        "additive runs with an interaction": len(selector.interactions_) > 0,
    }
    selector.fit(*make_problem(seed, n_rows, is_binary, has_pair=True))
    top_pairs = selector.interactions_[["feature", "other_feature"]].to_numpy()[:1]
    return record | {"runs with the pair first": set(top_pairs.ravel()) == PAIR}


def measure_overhead(n_rows: int, n_features: int) -> float:
    """Return the time for the effects as a fraction of the time for the rest of a default fit."""
    X, y = make_friedman1(n_rows, n_features, noise=1, random_state=0)
    compute_effects = _fitting.compute_effects
    durations = []

    def compute_timed(*args: object) -> object:
        start_time = process_time()
        effects = compute_effects(*args)
        durations.append(process_time() - start_time)
        return effects

    PermutationSelector().fit(X[:300], y[:300])
    start_time = process_time()
    with patch.object(_fitting, "compute_effects", compute_timed):
        while process_time() - start_time < 2:
            PermutationSelector(n_jobs=1).fit(X, y)
    return sum(durations) / (process_time() - start_time - sum(durations))


def benchmark_accuracy(args: argparse.Namespace) -> None:
    records = [
        evaluate_problem(seed, model, n_rows, is_binary)
        for model in ("default", "LightGBM")
        for n_rows, is_binary in [(500, False), (2000, False), (2000, True)]
        for seed in range(args.first_seed, args.first_seed + args.n_seeds)
    ]
    cases = pd.DataFrame(records).groupby(["model", "task", "rows"], sort=False)
    counts = cases[["directions stated", "directions wrong"]].sum()
    rates = cases[["additive runs with an interaction", "runs with the pair first"]].mean()
    publish_table(
        args, "effects_accuracy", counts.join(rates).reset_index(), dict.fromkeys(rates, ".0%")
    )


def benchmark_time(args: argparse.Namespace) -> None:
    records = [
        {"rows × features": format_shape(shape), "added CPU time": measure_overhead(*shape)}
        for shape in [(500, 10), (5000, 40), (100_000, 50)]
    ]
    publish_table(args, "effects_time", pd.DataFrame(records), ".1%")


EXPERIMENTS = {"accuracy": benchmark_accuracy, "time": benchmark_time}


def main() -> None:
    parser = cli.make_parser(__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    cli.add_seeds_option(parser, default=20)
    parser.add_argument(
        "--first-seed", type=int, default=100, help="lower ones were used for tuning"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    EXPERIMENTS[args.experiment](args)


if __name__ == "__main__":
    main()
