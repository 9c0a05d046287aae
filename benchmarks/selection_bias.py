"""Measure the selection bias and the interval coverage of `selection_score_` by simulation.

The true score change comes from 20,000 additional samples. The bias is the estimated minus the
true change, as a fraction of the absolute score with all features.

    python benchmarks/selection_bias.py [--seeds N] [--models ...]
"""

import warnings
from itertools import product
from typing import NamedTuple

import cli
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from lightgbm import LGBMRegressor
from result_tables import format_shape, publish_table
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer

from permsel import PermutationSelector


class ModelSpec(NamedTuple):
    """The selector's `estimator` and `scoring`, and the type of target that they require."""

    estimator: BaseEstimator | None
    scoring: str | None = None
    is_classification: bool = False


MODELS = {
    "default": ModelSpec(None),
    "Ridge": ModelSpec(Ridge(10)),
    "LightGBM": ModelSpec(LGBMRegressor(n_estimators=50, num_leaves=8, verbose=-1, n_jobs=1)),
    "logistic, roc_auc": ModelSpec(LogisticRegression(C=0.1), "roc_auc", is_classification=True),
}
TRAIN_SHAPES = [(120, 300), (300, 50), (1500, 30)]
N_TEST_SAMPLES = 20_000


def make_paired_data(n_samples: int, n_features: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Generate pairs of correlated features. Ten features have geometrically decaying effects."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features))
    X[:, 1::2] = 0.6 * X[:, ::2] + 0.8 * X[:, 1::2]
    coef = 0.7 ** np.arange(10)
    return X, X[:, :20:2] @ coef + rng.normal(size=n_samples)


def compute_true_score(
    selector: PermutationSelector, X: np.ndarray, y: np.ndarray, n_train: int
) -> float:
    """Fit the selector's estimator on the first `n_train` rows, and score it on the others."""
    if selector.estimator is None:
        # The default model is accessible only through a selector, here with a single split. The
        # rows are reversed, so the training rows are the last ones.
        n_test = len(y) - n_train
        split = (np.arange(n_test, len(y)), np.arange(n_test))
        scoring_selector = PermutationSelector(
            cv=[split], rescue=False, n_jobs=1, method="sampled", n_repeats=1
        )
        return scoring_selector.fit(X[::-1], y[::-1]).cv_scores_[0]
    estimator = clone(selector.estimator).fit(X[:n_train], y[:n_train])
    scorer = get_scorer(selector.scoring_)
    return scorer(estimator, X[n_train:], y[n_train:])


def run_simulation(
    model_name: str, train_shape: tuple[int, int], max_features: int | None, seed: int
) -> dict[str, float]:
    """Fit one selector, and compare its estimated score change with the true one."""
    warnings.simplefilter("ignore")
    model = MODELS[model_name]
    n_train, n_features = train_shape
    X, y = make_paired_data(n_train + N_TEST_SAMPLES, n_features, seed)
    if model.is_classification:
        y = y > 0

    selector = PermutationSelector(
        model.estimator,
        scoring=model.scoring,
        max_features=max_features,
        random_state=seed,
        n_jobs=1,
    )
    estimate = selector.fit(X[:n_train], y[:n_train]).selection_score_
    subset_score = compute_true_score(selector, X[:, selector.support_], y, n_train)
    full_score = compute_true_score(selector, X, y, n_train)
    true_change = subset_score - full_score
    return {
        "coverage": estimate["low"] <= true_change <= estimate["high"],
        "selection bias": (estimate["difference"] - true_change) / abs(full_score),
        "features selected": selector.support_.sum(),
    }


def main() -> None:
    parser = cli.make_parser(__doc__)
    cli.add_seeds_option(parser, default=40)
    cli.add_jobs_option(parser, default=-1)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()

    records = []
    for model_name, train_shape, max_features in product(args.models, TRAIN_SHAPES, (None, 3)):
        runs = Parallel(args.n_jobs)(
            delayed(run_simulation)(model_name, train_shape, max_features, seed)
            for seed in range(args.n_seeds)
        )
        labels = {
            "model": model_name,
            "rows × features": format_shape(train_shape),
            "max_features": str(max_features),
        }
        records.append(labels | pd.DataFrame(runs).mean().to_dict())
    means = pd.DataFrame(records).mean(numeric_only=True).to_dict()
    formats = {"coverage": ".1%", "selection bias": "z.1%", "features selected": ".1f"}
    publish_table(
        args, "selection_bias", pd.DataFrame([*records, {"model": "mean"} | means]), formats
    )


if __name__ == "__main__":
    main()
