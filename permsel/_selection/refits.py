"""The subset scorer of `fit`, which refits the estimator for each result that is not yet stored."""

from collections.abc import Callable, Sequence

import numpy as np

from permsel._cross_validation.fold_tasks import SubsetModelResult
from permsel._cross_validation.runner import CrossValidationRunner
from permsel._cross_validation.scoring import FoldScore
from permsel._selection.evaluation import SubsetEvaluator, SubsetScore
from permsel._selection.refit_results import RefitResults, ScoreRequest
from permsel._selection.scorer import SubsetScorer
from permsel._selection.surrogate import AdditiveSurrogate

# For the inner cross-validation (3), the second round (1) and the score of the selection (1).
_N_BASE_FITS_PER_FOLD = 5


def estimate_max_fits(n_folds: int, n_budgets: int) -> int:
    """Estimate the maximum number of fits after the first round, if `n_budgets` are scored."""
    return (_N_BASE_FITS_PER_FOLD + n_budgets) * n_folds


class RefittingScorer(SubsetScorer):
    """Compute each requested score on first use, and add it to `results` in place."""

    def __init__(
        self,
        results: RefitResults,
        surrogates: Sequence[AdditiveSurrogate] | None,
        *,
        runner: CrossValidationRunner,
        evaluator: SubsetEvaluator,
    ) -> None:
        super().__init__(results, surrogates)
        self._runner = runner
        self._evaluator = evaluator
        self._fold_refits: dict[str, list[SubsetModelResult]] = {}

    def score_subsets(self, request: ScoreRequest, *, is_required: bool) -> SubsetScore | None:
        if request.key not in self._scores:
            fold_scores = self._compute_fold_scores(request.fold_subsets)
            score = self._evaluator.evaluate_subset(request.n_columns, fold_scores)
            self._scores[request.key] = tuple(score)  # the saved format has only built-in types
        return super().score_subsets(request, is_required=is_required)

    def get_alternative(
        self, key: str, compute: Callable[[], tuple[float, ...]]
    ) -> tuple[float, ...] | None:
        if key not in self._alternatives:
            self._alternatives[key] = compute()
        return super().get_alternative(key, compute)

    def _compute_fold_scores(self, fold_subsets: list[np.ndarray]) -> Sequence[FoldScore]:
        """Return the test score of each fold's model on its subset of the features."""
        n_features = self._runner.context.config.features.n_features
        if all(len(subset) >= n_features for subset in fold_subsets):
            return self._evaluator.full_scores

        # The runner fits every fold, and a model needs a feature. A fold with an empty subset is
        # fitted on feature 0, and then gets the score of the dummy baseline.
        placeholder = np.zeros(1, dtype=np.intp)
        nonempty_subsets = [subset if len(subset) else placeholder for subset in fold_subsets]
        refit_scores = self._runner.get_fold_scores(self._refit_folds(nonempty_subsets))
        return [
            refit_score if len(subset) else dummy_score
            for subset, refit_score, dummy_score in zip(
                fold_subsets, refit_scores, self._evaluator.dummy_scores, strict=True
            )
        ]

    def _refit_folds(self, fold_subsets: list[np.ndarray]) -> list[SubsetModelResult]:
        """Refit each fold on its subset. Requests for the same subsets share the fits."""
        key = ScoreRequest(n_columns=0, fold_subsets=fold_subsets).key
        if key not in self._fold_refits:
            self._fold_refits[key] = self._runner.refit_folds(fold_subsets)
        return self._fold_refits[key]
