"""Compare `PermutationSelector` with a naive reference on seeded cases.

The reference uses only `clone`, `fit` and the scorer. The test suite runs the first 60 seeds. To
run more: python tests/differential.py FIRST_SEED N_SEEDS
"""

import sys
import traceback
import warnings
from collections import Counter
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from differential_cases import N_FEATURES, N_SAMPLES, is_routing_enabled, make_case, take_rows
from naive import make_all_row_pairs
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import get_scorer

from permsel import PermutationSelector
from permsel._training.estimator import EstimatorTrainer

N_TEST_SAMPLES = 24
N_PERMUTATIONS = 12  # of the reference, for models with row interactions
SPLITS = [
    (np.delete(np.arange(N_SAMPLES), test_rows), test_rows)
    for test_rows in np.arange(2 * N_TEST_SAMPLES).reshape(2, -1)
]
# For these scorers, the mean over permutations only approximates the score over all pairs of rows.
APPROXIMATE_SCORERS = {"explained_variance", "roc_auc", "f1", "average_precision"}


class ReferenceResult(NamedTuple):
    """The expected result on one test set."""

    score: float
    importances: np.ndarray
    importance_stds: np.ndarray  # over the permutations; 0 if all pairs of rows were scored


def make_all_pairs(X, column):
    """Return `all_pairs` for one column, in the container of `X` and with its index."""
    if isinstance(X, pl.DataFrame):
        return pl.from_pandas(make_all_row_pairs(X.to_pandas(), [column]))
    X_pairs = make_all_row_pairs(X, [column])
    if isinstance(X, pd.DataFrame):
        return X_pairs.set_axis(X.index.repeat(len(X)))
    return X_pairs


def replace_column(X, column, source_rows):
    """Return `X` in its row order, with the values of `column` taken from `source_rows`."""
    n_samples = len(source_rows)
    return take_rows(make_all_pairs(X, column), np.arange(n_samples) * n_samples + source_rows)


def fit_reference_model(case, train_rows):
    """Fit a clone as `cross_validate` would, with the sample weights under the name it expects."""
    fit_params = {}
    if "fit_metadata" in case.fit_params:
        fit_params["fit_metadata"] = case.fit_params["fit_metadata"][train_rows]
    if "sample_weight" in case.fit_params:
        param_name = "sample_weight"
        inner_model = getattr(case.model, "estimator", case.model)
        if hasattr(inner_model, "steps") and not is_routing_enabled():
            final_step_name, _ = inner_model.steps[-1]
            param_name = f"{final_step_name}__sample_weight"
        fit_params[param_name] = case.fit_params["sample_weight"][train_rows]
    X_train = take_rows(case.X, train_rows)
    y_train = take_rows(case.y, train_rows)
    return clone(case.model).fit(X_train, y_train, **fit_params)


def score_all_pairs(scorer, model, X, y, score_params):
    """Return, per feature, the score when every row takes that feature's value from every row."""
    n_samples = len(y)
    pair_params = {}
    if "sample_weight" in score_params:
        sample_weight = score_params["sample_weight"]
        pair_params["sample_weight"] = np.outer(sample_weight, sample_weight).ravel()
    if "metadata" in score_params:
        pair_params["metadata"] = score_params["metadata"].repeat(n_samples)
    scores = [
        scorer(model, make_all_pairs(X, column), y.repeat(n_samples), **pair_params)
        for column in range(N_FEATURES)
    ]
    return np.array(scores)


def score_random_permutations(scorer, model, X, y, score_params):
    """Return the scores of permuted copies of X, with shape `(n_features, N_PERMUTATIONS)`.

    Source rows are drawn in proportion to their weights, which are multiples of the smallest.
    """
    n_samples = len(y)
    sample_weight = score_params.get("sample_weight", np.ones(n_samples))
    multiplicities = np.round(sample_weight / sample_weight.min()).astype(int)
    candidate_rows = np.tile(np.arange(n_samples).repeat(multiplicities), (N_PERMUTATIONS, 1))
    permutations = np.random.default_rng(0).permuted(candidate_rows, axis=1)[:, :n_samples]
    scores = np.empty((N_FEATURES, N_PERMUTATIONS))
    for column, i in np.ndindex(scores.shape):
        X_permuted = replace_column(X, column, permutations[i])
        scores[column, i] = scorer(model, X_permuted, y, **score_params)
    return scores


def compute_reference(case, model, test_rows):
    """Return the score of the fitted `model` on `test_rows`, and each feature's importance."""
    scorer = get_scorer(case.scoring)
    X = take_rows(case.X, test_rows)
    y = np.asarray(case.y)[test_rows]
    score_params = {}
    if "sample_weight" in case.fit_params:
        score_params["sample_weight"] = case.fit_params["sample_weight"][test_rows]
    if "score_metadata" in case.fit_params:
        score_params["metadata"] = case.fit_params["score_metadata"][test_rows]
    # Score a separate copy of the rows, because a transformer may modify X in place.
    score = scorer(model, take_rows(case.X, test_rows), y, **score_params)

    if case.has_row_interactions:  # stacking all pairs of rows would change the predictions
        scores = score_random_permutations(scorer, model, X, y, score_params)
        return ReferenceResult(score, score - scores.mean(axis=1), scores.std(axis=1))
    scores = score_all_pairs(scorer, model, X, y, score_params)
    return ReferenceResult(score, score - scores, np.zeros(N_FEATURES))


def fit_and_record_models(selector, case):
    """Fit `selector`, and return the models that it has fitted, starting with one per split."""
    models = []
    original_fit = EstimatorTrainer.fit

    def fit_and_record(*args, **kwargs):
        model = original_fit(*args, **kwargs)
        models.append(model)
        return model

    with mock.patch.object(EstimatorTrainer, "fit", fit_and_record):
        selector.fit(case.X, case.y, **case.fit_params)
    return models


def assert_matches_references(selector, references, case, seed):
    scores = np.array([reference.score for reference in references])
    importances = np.array([reference.importances for reference in references])
    importance_stds = np.array([reference.importance_stds for reference in references])
    description = (
        f"seed {seed}: {case.options} {case.scoring} {list(case.fit_params)} {selector.method_}"
    )
    scale = max(np.abs(importances).max(), np.abs(scores).max())
    # The tolerance allows for models that predict in float32.
    np.testing.assert_allclose(
        selector.cv_scores_, scores, rtol=1e-4, atol=1e-6 * scale, err_msg=description
    )

    if case.scoring in APPROXIMATE_SCORERS or case.has_row_interactions:
        tolerance = max(0.15 * scale, 0.08)
    else:
        tolerance = 1e-3 * scale
    errors = np.abs(selector.fold_importances_ - importances) - 1.5 * importance_stds
    assert (errors <= tolerance).all(), (
        f"{description}\n{selector.fold_importances_}\n{importances}"
    )


def compare_with_reference(seed, rescue):
    """Run the case for `seed` under the current configuration; see `check_seed`."""
    try:
        case = make_case(seed)
        reference_case = case
        if case.options["early_stopping"]:  # a naive `fit` has no validation set
            reference_case = make_case(seed, allow_early_stopping=False)
        references = []
        for train_rows, test_rows in SPLITS:
            model = fit_reference_model(reference_case, train_rows)
            references.append(compute_reference(reference_case, model, test_rows))
    except Exception:
        return None
    if not np.isfinite([reference.score for reference in references]).all():
        return None

    # This many repeats pair every row with every source row, in proportion to its weight.
    n_repeats = N_TEST_SAMPLES * 3 // 2 if "sample_weight" in case.fit_params else N_TEST_SAMPLES
    selector = PermutationSelector(
        case.model, cv=SPLITS, scoring=case.scoring, n_repeats=n_repeats, rescue=rescue, n_jobs=1
    )
    if case.options["reordered_columns"] and case.options["model"] in ("lightgbm", "xgboost"):
        # These libraries would match the columns by position.
        with pytest.raises(ValueError, match="another order"):
            selector.fit(case.X, case.y, **case.fit_params)
        return "rejected"

    models = fit_and_record_models(selector, case)
    if case.options["early_stopping"]:  # the reference cannot refit these models, so reuse them
        references = [
            compute_reference(case, model, test_rows)
            for model, (_, test_rows) in zip(models, SPLITS, strict=False)
        ]
    assert_matches_references(selector, references, case, seed)
    return selector.method_


def check_seed(seed):
    """Assert that the selector matches the reference on the case for `seed`.

    Return the selector's `method_`; "rejected" if it correctly rejects the input; or None if the
    reference itself fails. Every third seed enables metadata routing, and every tenth `rescue`.
    """
    with (
        config_context(enable_metadata_routing=seed % 3 == 0),
        warnings.catch_warnings(action="ignore"),
    ):
        return compare_with_reference(seed, rescue=seed % 10 == 0)


def main():
    first_seed, n_seeds = map(int, sys.argv[1:])
    outcome_counts = Counter()
    for seed in range(first_seed, first_seed + n_seeds):
        try:
            outcome_counts[check_seed(seed) or "skipped"] += 1
        except Exception:
            outcome_counts["failed"] += 1
            print(f"seed {seed}:", traceback.format_exc(limit=-2), flush=True)
    for outcome_name, count in outcome_counts.most_common():
        print(f"{outcome_name}: {count}")
    return 1 if outcome_counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
