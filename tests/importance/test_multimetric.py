"""A list or dict of scorers."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from naive import fit_with_holdout, make_data
from sklearn.neighbors import KNeighborsClassifier

from permsel import measure_importance


def score_using_X(model, X, y):
    return np.mean((model.predict(X) == y)[X[:, 4] > 0])


SCORERS = {name: name for name in ["neg_log_loss", "accuracy", "roc_auc", "f1", "r2"]}


@pytest.mark.parametrize("options", [{}, {"conditional": True}, {"n_jobs": 2}], ids=str)
@pytest.mark.parametrize("model", [LGBMClassifier(verbose=-1), KNeighborsClassifier(p=1)], ids=type)
def test_multimetric_matches_single_scorers(model, options):
    model_X_y = fit_with_holdout(model, *make_data(task="binary"), 100)
    scorers = SCORERS | {"custom": score_using_X}
    results = measure_importance(*model_X_y, scoring=scorers, **options)
    assert list(results) == list(scorers)
    for name, result in results.items():
        single = measure_importance(*model_X_y, scoring=scorers[name], **options)
        assert (result.method, result.scoring) == (single.method, single.scoring)
        for key in ("importances_mean", "standard_errors", "pvalues", "score"):
            np.testing.assert_allclose(result[key], single[key], atol=1e-12)


def test_multimetric_shares_model_calls(monkeypatch):
    model, X, y = fit_with_holdout(KNeighborsClassifier(p=1), *make_data(task="binary"), 100)
    calls = []
    predict = model.predict_proba
    monkeypatch.setattr(model, "predict_proba", lambda X: calls.append(len(X)) or predict(X))
    measure_importance(model, X, y, scoring="roc_auc")
    n_single_rows = sum(calls)
    measure_importance(model, X, y, scoring=["roc_auc", "neg_log_loss", "neg_brier_score"])
    assert sum(calls) == 2 * n_single_rows


@pytest.mark.parametrize("scoring", [[], [score_using_X], {"a": 3}])
def test_multimetric_invalid_scoring(regression_data, scoring):
    with pytest.raises(ValueError, match="scoring must be"):
        measure_importance(KNeighborsClassifier(), *regression_data, scoring=scoring)
