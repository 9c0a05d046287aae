"""Measure the speed of `measure_importance` for rankers and survival models, at 20,000 × 100.

The reference permutes each feature ten times and calls `predict`. It computes no score, so the
reported speedup is a lower bound.

    python benchmarks/task_speed.py [--only TEXT]
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import cli
import numpy as np
import pandas as pd
from catboost import CatBoostRanker
from datasets import make_synthetic_data
from lightgbm import LGBMRanker
from measurement import measure_median_time
from result_tables import publish_table
from sklearn.base import BaseEstimator
from sksurv.ensemble import GradientBoostingSurvivalAnalysis, RandomSurvivalForest
from xgboost import XGBRanker, XGBRegressor

from permsel import measure_importance

N_SAMPLES = 20_000
N_FEATURES = 100
N_TRAIN = 16_000
N_SKSURV_TRAIN = 4000  # On `N_TRAIN` rows, scikit-survival's models take many minutes to fit.
QUERY_SIZE = 20


class Case(NamedTuple):
    """A deferred model fit, and the keyword arguments of `measure_importance` for that model."""

    name: str
    fit_model: Callable[[], BaseEstimator]
    test_data: dict[str, np.ndarray]


def iter_ranking_cases(X: np.ndarray, latent_score: np.ndarray) -> Iterator[Case]:
    """Yield rankers for four relevance grades that are derived from `latent_score`."""
    relevance = np.digitize(latent_score, [0, 1.5, 3])
    query = np.arange(N_SAMPLES) // QUERY_SIZE
    test_data = {"X": X[N_TRAIN:], "y": relevance[N_TRAIN:], "groups": query[N_TRAIN:]}
    rankers = [
        (LGBMRanker(verbose=-1), {"group": [QUERY_SIZE] * (N_TRAIN // QUERY_SIZE)}),
        (XGBRanker(), {"qid": query[:N_TRAIN]}),
        (CatBoostRanker(verbose=0, allow_writing_files=False), {"group_id": query[:N_TRAIN]}),
    ]
    for ranker, fit_params in rankers:
        fit_model = partial(ranker.fit, X[:N_TRAIN], relevance[:N_TRAIN], **fit_params)
        yield Case(type(ranker).__name__, fit_model, test_data)


def iter_survival_cases(X: np.ndarray, latent_score: np.ndarray) -> Iterator[Case]:
    """Yield survival models for censored times whose log hazard is half of `latent_score`."""
    rng = np.random.default_rng(1)
    event_time = rng.exponential(np.exp(-latent_score / 2))
    censoring_time = rng.exponential(2, size=N_SAMPLES)
    has_event = event_time < censoring_time
    observed_time = np.ceil(50 * np.minimum(event_time, censoring_time))
    y = np.rec.fromarrays([has_event, observed_time])
    test_data = {"X": X[N_TRAIN:], "y": y[N_TRAIN:]}

    signed_time = np.where(has_event, observed_time, -observed_time)  # XGBoost's label format.
    cox_model = XGBRegressor(objective="survival:cox")
    fit_model = partial(cox_model.fit, X[:N_TRAIN], signed_time[:N_TRAIN])
    yield Case("XGBoost, Cox", fit_model, test_data)

    for estimator in [
        RandomSurvivalForest(50, min_samples_leaf=15, low_memory=True, n_jobs=-1),
        GradientBoostingSurvivalAnalysis(max_features=0.2),
    ]:
        fit_model = partial(estimator.fit, X[:N_SKSURV_TRAIN], y[:N_SKSURV_TRAIN])
        yield Case(type(estimator).__name__, fit_model, test_data)


def predict_permutations(model: BaseEstimator, X: np.ndarray) -> None:
    """Call `model.predict` for ten permutations of each feature, and discard the predictions."""
    rng = np.random.default_rng(0)
    X_permuted = X.copy()
    for column in X_permuted.T:
        original_values = column.copy()
        for _ in range(10):
            rng.shuffle(column)
            model.predict(X_permuted)
        column[:] = original_values


def main() -> None:
    parser = cli.make_parser(__doc__)
    cli.add_filter_option(parser)
    args = parser.parse_args()

    X, latent_score = make_synthetic_data(N_SAMPLES, N_FEATURES)
    records = []
    for case in [*iter_ranking_cases(X, latent_score), *iter_survival_cases(X, latent_score)]:
        if not cli.matches_filter(case.name, args.only):
            continue
        model = case.fit_model()
        run_permsel = partial(measure_importance, model, **case.test_data)
        run_permsel()  # Load the JIT kernels before timing.
        permsel_time = measure_median_time(run_permsel)
        reference_time = measure_median_time(
            partial(predict_permutations, model, case.test_data["X"])
        )
        records.append(
            {
                "model": case.name,
                "milliseconds": 1000 * permsel_time,
                "speedup": reference_time / permsel_time,
            }
        )
    publish_table(args, "speed_tasks", pd.DataFrame(records), {})


if __name__ == "__main__":
    main()
