"""The stored results of refits on feature subsets, and the requests that produce them."""

from hashlib import sha256
from typing import NamedTuple

import numpy as np

ALL_ROWS_RUN = -1  # index of the all-rows run, which follows the outer-fold runs


class RefitResults(NamedTuple):
    """Everything that a selection with `rescue=True` needs besides the importances.

    The selection parameters determine only which keys `scores` and `alternatives` contain, so
    `select` can reuse the results. The field names are part of the saved format.
    """

    # (n_features,): a feature is rescued if `tolerance` is below its value.
    critical_tolerances: np.ndarray
    # Each is (n_folds, n_features): the features of each outer-fold run, best first.
    order_by_importance: np.ndarray
    order_by_pvalue: np.ndarray
    order_by_tolerance: np.ndarray
    # (n_runs, n_features): the ranking of each run, best first.
    orders: np.ndarray
    # Maps `ScoreRequest.key` to the values of a `SubsetScore`.
    scores: dict[str, tuple[float, ...]]
    # The results of `SelectionRuns.evaluate_alternative`: a cost, then a `SubsetScore`.
    alternatives: dict[str, tuple[float, ...]]
    # See `SubsetEvaluator`.
    tolerance_scale_ratio: float = 1.0
    # (n_features,): see `cluster_near_duplicates`. None if saved in formats 1 to 6.
    near_duplicate_clusters: np.ndarray | None = None


class ScoreRequest(NamedTuple):
    """A request to refit each fold on its subset of the features, and to score the models."""

    n_columns: int  # of the all-rows selection that corresponds to `fold_subsets`
    fold_subsets: list[np.ndarray]  # feature indices

    @property
    def key(self) -> str:
        """A digest that ignores the order within each subset. It is part of the saved format."""
        parts = [np.sort(subset) for subset in self.fold_subsets]
        parts.append(np.array([self.n_columns]))
        subset_sizes = [len(subset) for subset in self.fold_subsets]
        if len(set(subset_sizes)) > 1:  # the concatenation alone would be ambiguous
            parts.append(np.array(subset_sizes))
        return sha256(np.concatenate(parts).astype("<i8").tobytes()).hexdigest()
