"""Measure which features the default selector finds in data wide enough to require screening.

Each simulated dataset has 400 samples and 4,000 features.

    python benchmarks/feature_screening.py [--seeds N]
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import cli
import numpy as np
import pandas as pd
from result_tables import publish_table

from permsel import PermutationSelector

N_SAMPLES = 400
N_FEATURES = 4000
N_COLLINEAR_FEATURES = 1500
# In every case, these features are independent of y and of all other features.
NOISE_FEATURES = slice(5, N_FEATURES - N_COLLINEAR_FEATURES)


class Case(NamedTuple):
    """A data-generating process in which y depends on the first `n_informative` features."""

    make_signal: Callable[[np.ndarray], np.ndarray | float]  # May modify X in place.
    n_informative: int


def make_collinear_signal(X: np.ndarray) -> np.ndarray:
    """Correlate the last features with the strong feature 0, and give feature 1 a weak effect."""
    X[:, -N_COLLINEAR_FEATURES:] += X[:, :1]
    return 2 * X[:, 0] + 0.7 * X[:, 1]


def make_suppressor_signal(X: np.ndarray) -> np.ndarray:
    """Add feature 1 to feature 0 as measurement error, which is independent of the signal."""
    X[:, 0] += X[:, 1]
    return 2 * (X[:, 0] - X[:, 1])


CASES = {
    "five weak effects": Case(lambda X: 0.3 * X[:, :5].sum(axis=1), n_informative=5),
    "two quadratic effects": Case(lambda X: 0.5 * np.square(X[:, :2]).sum(axis=1), n_informative=2),
    "weak effect and collinear features": Case(make_collinear_signal, n_informative=2),
    "suppressor variable": Case(make_suppressor_signal, n_informative=2),
    "interaction with one main effect": Case(
        lambda X: X[:, 0] * (1 + 1.5 * X[:, 1]), n_informative=2
    ),
    "noise": Case(lambda X: 0, n_informative=0),
}


def main() -> None:
    parser = cli.make_parser(__doc__)
    cli.add_seeds_option(parser, default=10)
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    records = []
    for case_name, case in CASES.items():
        supports = []
        false_positive_rates = []
        for seed in range(args.n_seeds):
            rng = np.random.default_rng(seed)
            X = rng.normal(size=(N_SAMPLES, N_FEATURES))
            y = case.make_signal(X) + rng.normal(size=N_SAMPLES)
            selector = PermutationSelector(random_state=seed).fit(X, y)
            supports.append(selector.support_)
            false_positive_rates.append(np.mean(selector.pvalues_[NOISE_FEATURES] < 0.05))

        selection_rates = np.mean(supports, axis=0)
        records.append(
            {
                "case": case_name,
                "lowest selection rate of an informative feature": min(
                    selection_rates[: case.n_informative], default=np.nan
                ),
                "other features selected": selection_rates[case.n_informative :].sum(),
                "false positive rate": np.mean(false_positive_rates),
            }
        )
    table = pd.DataFrame(records)
    publish_table(args, "screening", table, {table.columns[1]: ".0%", "false positive rate": ".1%"})


if __name__ == "__main__":
    main()
