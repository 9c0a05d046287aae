"""Run one selection procedure on all rows and in each fold, and score the folds' selections."""

from hashlib import sha256
from typing import NamedTuple

import numpy as np

from permsel._selection.constraints import SelectionConstraints, SelectionMasks, apply_constraints
from permsel._selection.evaluation import SubsetScore
from permsel._selection.per_fold import make_fold_masks
from permsel._selection.refit_results import ALL_ROWS_RUN, RefitResults, ScoreRequest
from permsel._selection.scorer import SubsetScorer


class PathPoint(NamedTuple):
    """The position of a selection on the score path."""

    n_columns: int
    cost: float  # 0 without `costs`

    @classmethod
    def from_support(cls, support: np.ndarray, constraints: SelectionConstraints) -> PathPoint:
        """Locate the selection whose features are in the mask `support`."""
        cost_budget = constraints.cost_budget
        cost = 0 if cost_budget is None else cost_budget.compute_cost(support)
        return cls(constraints.count_columns(support), cost)


class SelectionRuns:
    """Select and score features under varying masks and constraints.

    `path_scores` collects the scores of the selections that have been evaluated.
    """

    def __init__(
        self, scorer: SubsetScorer, results: RefitResults, constraints: SelectionConstraints
    ) -> None:
        self.scorer = scorer
        self.order = results.orders[ALL_ROWS_RUN]  # all features, best first
        self.path_scores: dict[PathPoint, SubsetScore] = {}
        self._results = results
        self._constraints = constraints
        self._fold_masks: dict[bytes, list[SelectionMasks]] = {}
        self.score_selection(np.ones(len(self.order), bool), list(results.orders[:ALL_ROWS_RUN]))

    def select_on_all_rows(
        self, masks: SelectionMasks, constraints: SelectionConstraints
    ) -> np.ndarray:
        """Return the mask of the features that the all-rows run keeps under `constraints`."""
        return apply_constraints(constraints, masks, self.order, self.scorer, ALL_ROWS_RUN)

    def select_per_fold(
        self, masks: SelectionMasks, constraints: SelectionConstraints
    ) -> list[np.ndarray]:
        """Return the indices of the features that each outer-fold run keeps under `constraints`."""
        constraints = constraints._replace(min_columns=max(constraints.min_columns, 1))
        return [
            np.flatnonzero(
                apply_constraints(constraints, fold_masks, self._results.orders[k], self.scorer, k)
            )
            for k, fold_masks in enumerate(self._get_fold_masks(masks))
        ]

    def score_selection(
        self, support: np.ndarray, fold_subsets: list[np.ndarray], *, is_required: bool = False
    ) -> SubsetScore | None:
        """Score the per-fold selections that correspond to the all-rows mask `support`.

        Return None if the scorer lacks the score. `is_required` is True if the selection depends
        on it. In `path_scores`, it replaces any score with the same size and cost.
        """
        point = PathPoint.from_support(support, self._constraints)
        request = ScoreRequest(point.n_columns, fold_subsets)
        score = self.scorer.score_subsets(request, is_required=is_required)
        if score is not None:
            self.path_scores[point] = score
        return score

    def evaluate_alternative(
        self, masks: SelectionMasks, constraints: SelectionConstraints
    ) -> tuple[PathPoint, SubsetScore] | None:
        """Make and score the selection under other cost `constraints`, only for reporting.

        The result is stored under its inputs, so that `select` need not repeat the searches.
        """

        def compute_values() -> tuple[float, ...]:
            point = PathPoint.from_support(
                self.select_on_all_rows(masks, constraints), self._constraints
            )
            request = ScoreRequest(point.n_columns, self.select_per_fold(masks, constraints))
            score = self.scorer.score_subsets(request, is_required=False)
            assert score is not None
            return point.cost, *score

        values = self.scorer.get_alternative(_hash_inputs(masks, constraints), compute_values)
        if values is None:
            return None
        cost, n_columns, *statistics = values
        return PathPoint(int(n_columns), cost), SubsetScore(int(n_columns), *statistics)

    def _get_fold_masks(self, masks: SelectionMasks) -> list[SelectionMasks]:
        key = np.array(masks).tobytes()
        if key not in self._fold_masks:
            self._fold_masks[key] = [
                make_fold_masks(
                    masks, self._results, self._constraints, k, order, self.scorer.get_surrogate(k)
                )
                for k, order in enumerate(self._results.orders[:ALL_ROWS_RUN])
            ]
        return self._fold_masks[key]


def _hash_inputs(masks: SelectionMasks, constraints: SelectionConstraints) -> str:
    """Return a digest of all that a selection depends on. It is part of the saved format."""
    budget = constraints.cost_budget
    assert budget is not None
    limits = [constraints.min_columns, constraints.size_budget.limit, budget.limit]
    requirements = budget.requirements
    numbers = np.concatenate([limits, budget.prices, requirements.indptr, requirements.indices])
    flags = np.array([*masks, constraints.is_excluded])
    return sha256(numbers.astype("<f8").tobytes() + flags.tobytes()).hexdigest()
