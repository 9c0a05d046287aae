"""Write the saved selectors that tests/reporting/test_serialization.py opens.

    PYTHONPATH=RELEASE:tests python tests/saved/generate_fixtures.py DIRECTORY

RELEASE is a checkout of the release whose format N is to be saved. The script writes:

- `format_N.pickle`: one classification selector with a feature group and a forced feature.
- `reasons/format_N.pickle`: a dict of selectors that together have every reason and suspicion.

The JSON file next to each pickle holds what that release reported for it.
"""

import inspect
import json
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit

from permsel import PermutationSelector


def fit_reference_selector():
    # Imported here because the helpers of the tests require a recent release.
    from naive import make_data

    X, y = make_data(n_features=8, missing_fraction=0.05, n_categories=4)
    return PermutationSelector(keep=["x7"], feature_groups={"pair": ["x3", "x4"]}).fit(X, y > 0)


def make_reason_cases(n_samples=200):
    """Return `(X, y, selector parameters)` by case name."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_samples, 5)), columns=list("abcde"))
    noise = rng.normal(size=n_samples)
    y = 2 * X["a"] + X["b"] + 0.7 * X["c"] + 0.5 * noise
    row_indices = np.arange(n_samples)

    X_duplicates = X.assign(constant=1.0, duplicate=-X["a"], similar=X["b"] + 0.01 * X["e"])
    X_text = X.assign(text=[f"remark {index}" for index in row_indices])
    X_proxy = X.assign(proxy=X["a"] + rng.normal(size=n_samples))
    y_weak = y + 0.15 * X["d"]
    y_decline = 3 * (row_indices < 100) * X["a"] + X["b"] + 0.5 * noise
    y_rise = 5 * (row_indices > 110) * X["a"] + X["b"] + 0.5 * noise
    y_reversal = 3 * np.sign(100 - row_indices) * X["a"] + X["b"] + 0.5 * noise
    two_features = {"keep": ["a", "b"], "max_features": 2}
    return {
        "forced": (X, y, {"keep": ["e"], "min_features": 5}),
        "threshold": (X, y, {"alpha": None, "threshold": 0.5}),
        "rescued": (X, y, {"alpha": 1e-200}),
        "max_features": (X, y, {"max_features": 2}),
        "max_cost": (X_proxy, y, {"costs": {"a": 5}, "max_cost": 1}),
        "proxy": (X_proxy, y, {"costs": {"a": 5}, "max_cost": 1, "alpha": 1e-6}),
        "both_budgets": (X_proxy, y, {"costs": {"a": 5}, "max_cost": 1, "max_features": 2}),
        "free_copy": (X_proxy.assign(copy=X["b"]), y, {"costs": {"b": 5}}),
        "not_worth_cost": (X.assign(total=X["a"] + X["b"]), y, {"costs": {"total": 5}}),
        "preferred": (X, y_weak, {"prefer": ["a", "b", "c", "d"], "alpha": 1e-6}),
        "redundant": (X, y_weak, {"prefer": ["a", "b"], "tolerance": 0.2}),
        "no_signal": (X, noise, {"scoring": "r2", "rescue": False}),
        "duplicates": (X_duplicates, y, two_features),
        "near_duplicate": (X_duplicates[["a", "b", "c", "similar"]], y, {}),
        "unusable": (X_text, y, {"estimator": None}),
        "leakage": (X.assign(leak=y), y, {}),
        "row_id": (X.assign(row_id=row_indices), y + row_indices / 30, {}),
        "importance_decline": (X, y_decline, {"cv": TimeSeriesSplit(5)}),
        "importance_rise": (X, y_rise, {"cv": TimeSeriesSplit(5)}),
        "effect_reversal": (X, y_reversal, {"cv": TimeSeriesSplit(5)}),
    }


def fit_reason_selectors():
    """Fit each case whose parameters the imported release has."""
    supported_params = inspect.signature(PermutationSelector).parameters.keys()
    selectors = {}
    for name, (X, y, params) in make_reason_cases().items():
        if params.keys() <= supported_params:
            selector = PermutationSelector(**({"estimator": Ridge(), "cv": 3} | params)).fit(X, y)
            # A pickled Ridge would tie the fixture to one version of scikit-learn.
            selectors[name] = selector.set_params(estimator=None)
    return selectors


def describe_reference_selector(selector):
    report = selector.report()
    return {
        "kept": selector.get_feature_names_out().tolist(),
        "reason": report["reason"].tolist(),
        "importance": report["importance"].tolist(),
        "selection_score": selector.selection_score_,
        "notes": selector.notes_,
    }


def describe_reasons(selector):
    return selector.report().filter(["kept", "reason", "suspicion"]).to_dict()


def write_fixture(path, value, description):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".pickle").write_bytes(pickle.dumps(value))
    path.with_suffix(".json").write_text(json.dumps(description, indent=1) + "\n")


def write_fixtures(output_directory):
    saved_format = PermutationSelector().__getstate__()["_format"]
    file_name = f"format_{saved_format}"

    selectors = fit_reason_selectors()
    descriptions = {name: describe_reasons(selector) for name, selector in selectors.items()}
    write_fixture(output_directory / "reasons" / file_name, selectors, descriptions)

    if not (output_directory / f"{file_name}.pickle").exists():
        selector = fit_reference_selector()
        write_fixture(output_directory / file_name, selector, describe_reference_selector(selector))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write_fixtures(Path(sys.argv[1]))
