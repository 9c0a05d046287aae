"""Tests for `decide_selection` on synthetic importances and scores, whose outcome is known."""

import numpy as np
import pytest

from permsel import PermutationSelector
from permsel._importance.aggregation import Importances
from permsel._selection.constraints import SelectionMasks
from permsel._selection.decision import decide_selection
from permsel._selection.evaluation import SubsetScore
from permsel._selection.params import SelectionParams
from permsel._selection.per_fold import make_fold_masks
from permsel._selection.reasons import Reason
from permsel._selection.refit_results import RefitResults, ScoreRequest
from permsel._selection.scorer import SubsetScorer
from permsel._selection.signal import SIGNAL_ABSENT, SIGNAL_INCONCLUSIVE, SIGNAL_PRESENT

N_FEATURES = 20
FEATURES = np.arange(N_FEATURES)


class FakeScorer(SubsetScorer):
    """Answer every request without a model, and record the scored subsets by their size.

    Lower feature indices are better, except in the second of the two folds, where the order is
    reversed. `degradations` maps a size to its `degradation` and
    `degradation_low`, which are otherwise 0. `score_fields` maps a size to other fields.
    """

    def __init__(
        self,
        *,
        n_significant=2,
        n_rescued=3,
        degradations=None,
        score_fields=None,
        clusters=None,
    ):
        fold_orders = np.array([FEATURES, FEATURES[::-1]])
        results = RefitResults(
            critical_tolerances=np.where(n_significant + n_rescued > FEATURES, 0.02, 0.01),
            order_by_importance=fold_orders,
            order_by_pvalue=fold_orders,
            order_by_tolerance=fold_orders,
            orders=np.vstack([fold_orders, FEATURES]),
            scores={},
            alternatives={},
            near_duplicate_clusters=clusters,
        )
        super().__init__(results, surrogates=[])
        self.n_significant = n_significant
        self.degradations = degradations or {}
        self.score_fields = score_fields or {}
        self.scored_subsets = {}

    def score_subsets(self, request, *, is_required):
        size = request.n_columns
        self.scored_subsets[size] = [sorted(subset) for subset in request.fold_subsets]
        degradation, degradation_low = self.degradations.get(size, (0, 0))
        self.results.scores[request.key] = SubsetScore(
            n_columns=size,
            score=size / 2,
            standard_error=0,
            difference=1,
            low=2,
            high=3,
            gain_retained=4,
            gain_retained_low=5,
            gain_retained_high=6,
            degradation=degradation,
            degradation_low=degradation_low,
        )._replace(**self.score_fields.get(size, {}))
        return super().score_subsets(request, is_required=is_required)

    def get_alternative(self, key, compute):
        return compute()


def make_decision(scorer, *, model_signal=SIGNAL_PRESENT, **selector_params):
    """Decide on importances from 20 down to 1, of which the scorer's first few are significant."""
    values = np.arange(N_FEATURES, 0.0, -1)
    importances = Importances(
        scoring_="r2",
        method_="exact",
        feature_of_column=FEATURES,
        fold_importances_=None,
        feature_importances_=values,
        standard_errors_=values,
        degrees_of_freedom=9,
        pvalues_=np.where(scorer.n_significant > FEATURES, 1e-9, 0.5),
        segments_=None,
    )
    params = SelectionParams.from_params(PermutationSelector(**selector_params).get_params())
    return decide_selection(params, None, importances, model_signal, scorer)


def make_lookup_scorer(results, surrogates):
    scorer = SubsetScorer(results, surrogates)
    scorer.n_significant = 2
    return scorer


def get_selected_indices(decision):
    return np.flatnonzero(decision.support_).tolist()


def test_decision_scores_per_fold_selections():
    scorer = FakeScorer()
    decision = make_decision(scorer)
    assert get_selected_indices(decision) == [0, 1, 2, 3, 4]
    assert scorer.scored_subsets == {
        20: [list(range(20))] * 2,
        5: [[0, 1, 2, 3, 4], [15, 16, 17, 18, 19]],
    }
    assert len(scorer.results.scores) == 2
    assert decision.ranking_.tolist() == [1] * 5 + list(range(2, 17))
    assert decision.elimination_order_.tolist() == list(range(1, 21))
    assert decision.selection_frequency_.tolist() == [0.5] * 5 + [0] * 10 + [0.5] * 5
    assert decision.selection_score_ == {"score": 2.5, "difference": 1, "low": 2, "high": 3}
    assert decision.gain_retained == (4, 5, 6)
    assert decision.rescue_path_["size"].tolist() == [20, 5]
    assert decision.rescue_path_["chosen"].tolist() == [False, True]
    assert decision.reasons[1:6] == [
        Reason.SIGNIFICANT,
        *[Reason.RESCUED] * 3,
        Reason.NOT_SIGNIFICANT,
    ]


def test_restore_features_insignificant_degradation():
    decision = make_decision(FakeScorer(degradations={5: (0.5, 0.015)}))
    assert decision.support_.sum() == 5


def test_restore_features_significant_degradation():
    scorer = FakeScorer(degradations=dict.fromkeys([5, 6, 7, 8], (0.5, 0.02)))
    assert get_selected_indices(make_decision(scorer)) == list(range(10))
    assert list(scorer.scored_subsets) == [20, 5, 6, 7, 8, 10]


@pytest.mark.parametrize(
    ("fields", "tolerance", "expected_size"),
    [
        ({"difference": -1.1, "high": -0.1}, 0.015, 6),
        ({"difference": -0.8, "high": 0.2, "degradation": 0.01}, 0.015, 5),
        ({"difference": -0.8, "high": 0.2, "degradation": 0.02}, 0.015, 6),
        ({"difference": -1.1, "high": -0.1}, 0.016, 5),
        ({"difference": -0.7, "high": 0.3, "degradation": 0.02}, 0.015, 5),
        ({"gain_retained": 0.49}, 0.015, 6),
        ({"gain_retained": 0.8}, 0.015, 5),
    ],
    ids=[
        "significantly_worse",
        "negligibly_worse",
        "probably_worse",
        "larger_tolerance",
        "not_worse",
        "most_gain_lost",
        "some_gain_lost",
    ],
)
def test_restore_features_within_confidence_interval(fields, tolerance, expected_size):
    decision = make_decision(FakeScorer(score_fields={5: fields}), tolerance=tolerance)
    assert decision.support_.sum() == expected_size


CLUSTERS = np.where(np.isin(FEATURES, [1, 3]), 0, FEATURES)  # 1 and 3 nearly duplicate 0


def test_near_duplicates_dropped():
    decision = make_decision(FakeScorer(clusters=CLUSTERS))
    assert get_selected_indices(decision) == [0, 2, 4]
    assert decision.replacements == {1: 0, 3: 0}
    assert decision.reasons[1] == decision.reasons[3] == Reason.NEAR_DUPLICATE


def test_near_duplicates_restored_first():
    decision = make_decision(FakeScorer(clusters=CLUSTERS, degradations={3: (0.5, 0.4)}))
    assert get_selected_indices(decision) == [0, 1, 2, 3, 4]
    assert decision.replacements == {}


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"keep": [3]}, [2, 3, 4]),
        ({"keep": [0, 1]}, [0, 1, 2, 4]),
        ({"costs": {0: 2, 3: 1}}, [1, 2, 4]),
    ],
    ids=["forced", "both_forced", "cheapest"],
)
def test_near_duplicate_representative(params, expected):
    assert get_selected_indices(make_decision(FakeScorer(clusters=CLUSTERS), **params)) == expected


def test_restore_features_empty_selection():
    assert get_selected_indices(make_decision(FakeScorer(n_significant=0, n_rescued=0))) == [0]


def test_restore_features_stops_at_threshold():
    scorer = FakeScorer(degradations=dict.fromkeys(range(20), (1, 1)))
    assert get_selected_indices(make_decision(scorer, threshold=13)) == list(range(8))


@pytest.mark.parametrize(
    ("params", "expected_scored_sizes"),
    [
        ({"max_features": 4}, [20, 5, 4]),
        ({"min_features": 9}, [20, 5, 9]),
        ({"max_features": 10}, [20, 5]),
        ({"sizes": [9, 20, 30]}, [20, 5, 9]),
        ({"max_features": 2, "keep": [18, 19]}, [20, 7, 2]),
    ],
    ids=str,
)
def test_only_requested_sizes_are_scored(params, expected_scored_sizes):
    scorer = FakeScorer()
    make_decision(scorer, **params)
    assert list(scorer.scored_subsets) == expected_scored_sizes


def test_keep_applies_to_all_folds_and_sizes():
    scorer = FakeScorer()
    decision = make_decision(scorer, keep=[9, 10], sizes=[1, 3])
    assert scorer.scored_subsets[7] == [[0, 1, 2, 3, 4, 9, 10], [9, 10, 15, 16, 17, 18, 19]]
    assert scorer.scored_subsets[3] == [[0, 9, 10], [9, 10, 19]]
    assert decision.elimination_order_[9] == 10


def test_per_fold_selection_respects_fold_threshold():
    results = FakeScorer().results._replace(order_by_importance=np.tile(FEATURES, (2, 1)))
    no_features = np.zeros(N_FEATURES, dtype=bool)
    masks = SelectionMasks(
        is_forced=no_features,
        is_above_threshold=FEATURES < 9,
        is_significant=FEATURES < 2,
        is_confirmed=FEATURES < 2,
        is_rescued=FEATURES < 5,
        is_restored=no_features,
        is_preferred=no_features,
        is_near_duplicate=no_features,
    )
    fold_masks = make_fold_masks(
        masks, results, constraints=None, fold_index=1, order=FEATURES[::-1], surrogate=None
    )
    assert np.flatnonzero(fold_masks.is_selected).tolist() == [4, 5, 6, 7, 8]


def test_absent_signal_disables_rescue():
    scorer = FakeScorer(n_significant=0)
    decision = make_decision(scorer, model_signal=SIGNAL_ABSENT, min_features=2)
    assert get_selected_indices(decision) == [0, 1]
    assert decision.signal == SIGNAL_ABSENT
    assert decision.reasons[1:3] == [Reason.MIN_FEATURES, Reason.NO_SIGNAL]


def test_inconclusive_signal_allows_rescue():
    decision = make_decision(FakeScorer(n_significant=0), model_signal=SIGNAL_INCONCLUSIVE)
    assert get_selected_indices(decision) == [0, 1, 2]


def test_significant_feature_implies_signal():
    assert make_decision(FakeScorer(), model_signal=SIGNAL_ABSENT).signal == SIGNAL_PRESENT


def test_rescue_path_empty_when_all_features_selected():
    assert make_decision(FakeScorer(n_rescued=18)).rescue_path_["size"].size == 0


def test_selection_score_none_when_no_feature_selected():
    scorer = FakeScorer(n_significant=0)
    decision = make_decision(scorer, model_signal=SIGNAL_ABSENT, min_features=0)
    assert decision.selection_score_ is None


@pytest.mark.parametrize(
    ("missing_result", "expects_score"),
    [
        (None, True),
        ("tolerance_check_score", False),
        ("surrogates", False),
    ],
)
def test_selection_score_with_missing_result(missing_result, expects_score):
    """Only a missing result that could change the selection invalidates the stored score."""
    fit_scorer = FakeScorer()
    make_decision(fit_scorer, max_features=4)
    results = fit_scorer.results
    missing_size = 5 if missing_result == "tolerance_check_score" else None
    if missing_size is not None:
        del results.scores[ScoreRequest(missing_size, fit_scorer.scored_subsets[missing_size]).key]
    surrogates = None if missing_result == "surrogates" else []

    decision = make_decision(make_lookup_scorer(results, surrogates), max_features=4)
    assert get_selected_indices(decision) == [0, 1, 2, 3]
    assert (decision.selection_score_ is not None) == expects_score


def test_selection_score_with_missing_path_result():
    fit_scorer = FakeScorer()
    expected_score = make_decision(fit_scorer).selection_score_
    decision = make_decision(make_lookup_scorer(fit_scorer.results, surrogates=[]), sizes=[3])
    assert decision.selection_score_ == expected_score
