"""Measure the speed of each kind of input and option, through each interface.

The reference for `PermutationSelector.fit` is `RFECV` with five steps. The reference for
`measure_importance` is `permutation_importance(n_repeats=10)`. Both references use in-memory data
and, unless the case has another estimator, LightGBM with default parameters. The reference for the
command line is a new process that reads the file with pandas and runs `RFECV`.

    python benchmarks/option_speed.py [--only TEXT]
"""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import cli
import duckdb
import numpy as np
import pandas as pd
import polars as pl
from lightgbm import LGBMClassifier, LGBMRegressor
from measurement import Record, measure_median_time
from result_tables import format_shape, publish_table
from sklearn.base import BaseEstimator, clone
from sklearn.datasets import make_friedman1
from sklearn.feature_selection import RFECV
from sklearn.inspection import permutation_importance
from sklearn.model_selection import TimeSeriesSplit
from sklearn.multioutput import MultiOutputRegressor

from permsel import PermutationSelector, measure_importance

SHAPES = [(700, 18), (20_000, 40)]
N_OUTPUTS = 3
N_SERIES = 10
RFECV_SCRIPT = """
import sys, lightgbm, pandas, sklearn.feature_selection
X = (pandas.read_csv if sys.argv[1].endswith(".csv") else pandas.read_parquet)(sys.argv[1])
y = X.pop("y")
sklearn.feature_selection.RFECV(lightgbm.LGBMRegressor(verbose=-1), step=0.2).fit(X, y)
"""


class Reference:
    """An estimator and its data. Each reference is timed once, for all cases that share it."""

    def __init__(
        self, estimator: BaseEstimator, X: np.ndarray, y: np.ndarray, **rfecv_params: object
    ) -> None:
        n_rows = len(X) // 2
        self.X = X[:n_rows]
        self.y = y[:n_rows]
        self.model = clone(estimator).fit(X[n_rows:], y[n_rows:])
        rfecv = RFECV(estimator, step=0.2, **rfecv_params)
        permute = partial(permutation_importance, self.model, self.X, self.y, n_repeats=10)
        self.measure_rfecv = cache(partial(measure_median_time, partial(rfecv.fit, self.X, self.y)))
        self.measure_permutations = cache(partial(measure_median_time, permute))


@dataclass(frozen=True)
class Case:
    """The parameters of permsel for one option."""

    name: str
    reference: Reference
    selector_params: dict[str, object] = field(default_factory=dict)
    # Keyword arguments of `fit` and `measure_importance`. They may override `X` and `y`.
    data_params: dict[str, object] = field(default_factory=dict)
    is_selection_only: bool = False  # True if `measure_importance` does not have the option.


def make_friedman_data(n_samples: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Call `make_friedman1`, and make the last five features noisy copies of the first five."""
    X, y = make_friedman1(n_samples, n_features, noise=2, random_state=n_samples)
    X[:, -5:] = X[:, :5] + 0.3 * X[:, -5:]
    return X, y


def compute_mean_importances(model: MultiOutputRegressor) -> np.ndarray:
    """Average `feature_importances_` over the estimators of all outputs."""
    return np.mean([estimator.feature_importances_ for estimator in model.estimators_], axis=0)


def iter_cases(shape: tuple[int, int], parquet_path: Path) -> Iterator[Case]:
    """Yield one case per option. The table is also written to `parquet_path`."""
    n_samples, n_features = shape
    X, y = make_friedman_data(2 * n_samples, n_features)  # a reference trains on the second half
    regressor = LGBMRegressor(verbose=-1)
    reference = Reference(regressor, X, y)
    frame = pd.DataFrame(reference.X).add_prefix("x")
    frame.assign(y=reference.y).to_parquet(parquet_path)
    yield Case("defaults", reference)
    yield Case(
        "polars lazy frame", reference, data_params={"X": pl.scan_parquet(parquet_path), "y": "y"}
    )
    yield Case(
        "DuckDB relation",
        reference,
        data_params={"X": duckdb.read_parquet(str(parquet_path)), "y": "y"},
    )

    time, groups = np.divmod(np.arange(n_samples), N_SERIES)
    yield Case(
        "time and groups",
        Reference(regressor, X, y, cv=TimeSeriesSplit()),
        data_params={"time": time, "groups": groups},
    )

    errors = np.random.default_rng(0).normal(size=(len(y), N_OUTPUTS))
    outputs = y[:, np.newaxis] + 5 * X[:, 5 : 5 + N_OUTPUTS] + errors
    multi_output = MultiOutputRegressor(regressor)
    yield Case(
        f"{N_OUTPUTS} outputs",
        Reference(multi_output, X, outputs, importance_getter=compute_mean_importances),
    )

    selection_case = partial(Case, is_selection_only=True)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(1000 * frame["x3"], unit="D")
    yield selection_case("a datetime column", reference, data_params={"X": frame.assign(x3=dates)})
    costs = {index: 10 if index < 5 else 1 + index % 3 for index in range(n_features)}
    yield selection_case("costs and max_cost", reference, {"costs": costs, "max_cost": 25})
    yield selection_case('max_features="fewest"', reference, {"max_features": "fewest"})
    classifier = LGBMClassifier(class_weight="balanced", verbose=-1)
    rare_class = Reference(classifier, X, y > np.quantile(y, 0.85))
    yield selection_case("own LightGBM with class weights", rare_class, {"estimator": classifier})


def compare_calls(
    run_permsel: Callable[[], object], measure_reference: Callable[[], float]
) -> Record:
    """Return permsel's time and its speedup over the reference."""
    run_permsel()  # Load the JIT kernels before timing.
    duration = measure_median_time(run_permsel)
    return {"seconds": duration, "speedup": measure_reference() / duration}


def iter_comparisons(
    shape: tuple[int, int], directory: Path
) -> Iterator[tuple[str, str, Callable[[], Record]]]:
    """Yield the name of each interface and case, and the function that times it."""
    parquet_path = directory / "table.parquet"
    for case in iter_cases(shape, parquet_path):
        reference = case.reference
        data_params = {"X": reference.X, "y": reference.y} | case.data_params
        fit = partial(PermutationSelector(**case.selector_params).fit, **data_params)
        yield "fit", case.name, partial(compare_calls, fit, reference.measure_rfecv)
        if not case.is_selection_only:
            measure = partial(measure_importance, reference.model, **data_params)
            yield (
                "measure_importance",
                case.name,
                partial(compare_calls, measure, reference.measure_permutations),
            )

    csv_path = directory / "table.csv"
    pd.read_parquet(parquet_path).to_csv(csv_path, index=False)
    for name, path in {"CSV file": csv_path, "Parquet file": parquet_path}.items():
        command = [sys.executable, "-m", "permsel", "select", path, "--target", "y", "--quiet"]
        run_rfecv = partial(subprocess.check_output, [sys.executable, "-c", RFECV_SCRIPT, path])
        yield (
            "permsel select",
            name,
            partial(
                compare_calls,
                partial(subprocess.check_output, command),
                partial(measure_median_time, run_rfecv),
            ),
        )


def main() -> None:
    parser = cli.make_parser(__doc__)
    cli.add_filter_option(parser)
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    with tempfile.TemporaryDirectory() as directory:
        records = [
            {"interface": interface, "case": name, "rows × features": format_shape(shape)}
            | compare()
            for shape in SHAPES
            for interface, name, compare in iter_comparisons(shape, Path(directory))
            if cli.matches_filter(f"{interface}, {name}, {format_shape(shape)}", args.only)
        ]
    table = pd.DataFrame(records).sort_values(["interface", "case"], kind="stable")
    publish_table(args, "speed_options", table, {"seconds": ".2f", "speedup": ".1f"})


if __name__ == "__main__":
    main()
