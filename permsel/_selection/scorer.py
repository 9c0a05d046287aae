"""The interface through which the selection obtains scores of feature subsets."""

from collections.abc import Callable, Sequence

from permsel._selection.evaluation import SubsetScore
from permsel._selection.refit_results import (
    ALL_ROWS_RUN,
    RefitResults,
    ScoreRequest,
)
from permsel._selection.surrogate import AdditiveSurrogate


class SubsetScorer:
    """Look up stored refit results and surrogates, without fitting anything.

    A method returns None for a result that is not stored, and the selection continues without it.
    If the selection depends on that result, `has_missing_results` becomes True: a new fit with the
    same parameters might select other features.

    `results` is None if `rescue=False`. `surrogates` has one entry per run, or only that of the
    all-rows run if `rescue=False`. It is None if the fit needed no surrogate. It is empty for
    the earlier saved formats without `costs` or `prefer`, whose budgets follow the ranking alone.
    """

    def __init__(
        self, results: RefitResults | None, surrogates: Sequence[AdditiveSurrogate] | None
    ) -> None:
        self.results = results
        self.surrogates = surrogates
        self.has_missing_results = False
        self._scores = {} if results is None else results.scores
        self._alternatives = {} if results is None else results.alternatives

    def score_subsets(self, request: ScoreRequest, *, is_required: bool) -> SubsetScore | None:
        """Return the cross-validated score of the per-fold subsets in `request`.

        `is_required` is True if the selection depends on the score, and False if the score is only
        reported.
        """
        values = self._scores.get(request.key)
        if values is None:
            self.has_missing_results |= is_required
            return None
        # Older saved formats lack the last fields, which have defaults.
        n_columns, *statistics = values
        return SubsetScore(int(n_columns), *statistics)

    def get_alternative(
        self, key: str, compute: Callable[[], tuple[float, ...]]
    ) -> tuple[float, ...] | None:
        """Return the stored result of `compute`, which needs refits."""
        return self._alternatives.get(key)

    def get_surrogate(self, run_index: int) -> AdditiveSurrogate | None:
        """Return the additive surrogate of a run. Call this only if the run will use it."""
        # The surrogates of outer-fold runs affect the score, but not the returned selection.
        if self.surrogates is None and run_index == ALL_ROWS_RUN:
            self.has_missing_results = True
        return self.surrogates[run_index] if self.surrogates else None
