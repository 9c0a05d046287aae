"""Samplers of the source rows from which each test row takes a feature's value."""

from typing import Protocol

import numpy as np

from permsel._data.features.grouping import FeatureGrouping, is_different
from permsel._data.splits.holdout import Holdout


class ReplacementSampler(Protocol):
    def draw_sources(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return source rows and the weight of each repeat.

        The shapes are (n_features, n_repeats, n_rows) and (n_features, n_repeats).
        """


def draw_stratified_ranks(n_rows: int, n_repeats: int, seed: int) -> np.ndarray:
    """Return points in [0, n_rows), with shape (n_repeats, n_rows).

    Rounded down, each repeat is a uniformly random permutation. Each row gets one point in each of
    `n_repeats` strata, so it sees the whole range. Every other stratum is rotated by half its
    length; otherwise a row's points would all be high or all be low, and their errors would add up.
    """
    rng = np.random.default_rng(seed)
    offsets = rng.random() + np.arange(n_repeats)[:, None] * n_rows / n_repeats
    ranks, fractions = np.divmod((rng.permutation(n_rows) + offsets) % n_rows, 1)
    strata = np.array_split(np.arange(n_rows), n_repeats)
    rotated = np.concatenate(
        [np.roll(stratum, i % 2 * (len(stratum) // 2)) for i, stratum in enumerate(strata)]
    )
    return rotated[ranks.astype(np.intp)] + fractions


class MarginalSampler:
    """Draw source rows in proportion to their weights, stratified by the feature's value.

    With `enumerates`, a feature with at most `n_repeats` distinct values gives each of them to
    every row, which is exact.
    """

    def __init__(
        self, holdout: Holdout, grouping: FeatureGrouping, n_repeats: int, *, enumerates: bool
    ) -> None:
        self._holdout = holdout
        self._grouping = grouping
        self._n_repeats = n_repeats
        # A permutation changes few rows of a sparse table, whereas enumeration would change all.
        self._enumerates = enumerates and not holdout.table.is_sparse
        n_rows = len(holdout.rows)
        n_sources = len(holdout.source_rows)
        ranks = draw_stratified_ranks(n_rows, n_repeats, holdout.seed) * (n_sources / n_rows)
        self._ranks = ranks.clip(max=np.nextafter(n_sources, 0))

    def draw_sources(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        holdout = self._holdout
        values = self._grouping.encode_features(holdout.table, features)
        if not np.isposinf(values).any():
            values[np.isnan(values)] = np.inf  # NumPy sorts far more slowly with NaN
        first_source = holdout.source_rows[0]
        sorted_sources = np.argsort(values[:, first_source:], axis=1)
        sorted_sources += first_source

        if holdout.sample_weight is None:
            source_rows = sorted_sources.take(self._ranks.astype(np.intp), axis=1)
        else:
            quantiles = self._ranks / len(holdout.source_rows)
            cdfs = holdout.source_weights[sorted_sources].cumsum(axis=1)
            source_rows = np.array(
                [
                    sources[cdf[:-1].searchsorted(quantiles, "right")]
                    for sources, cdf in zip(sorted_sources, cdfs, strict=True)
                ]
            )
        repeat_weights = np.full((len(features), self._n_repeats), 1 / self._n_repeats)
        if self._enumerates:
            self._enumerate_values(values, sorted_sources, source_rows, repeat_weights)
        return source_rows, repeat_weights

    def _enumerate_values(
        self,
        values: np.ndarray,
        sorted_sources: np.ndarray,
        source_rows: np.ndarray,
        repeat_weights: np.ndarray,
    ) -> None:
        """Overwrite the draws of features with few values by one repeat per distinct value."""
        sorted_values = np.take_along_axis(values, sorted_sources, axis=1)
        is_new_value = is_different(sorted_values[:, 1:], sorted_values[:, :-1])
        for i in np.flatnonzero(np.count_nonzero(is_new_value, axis=1) < self._n_repeats):
            starts = np.flatnonzero(np.r_[True, is_new_value[i]])
            n_values = len(starts)
            source_rows[i, :n_values] = sorted_sources[i, starts, None]
            source_weights = self._holdout.source_weights[sorted_sources[i]]
            repeat_weights[i, :n_values] = np.add.reduceat(source_weights, starts)
            # The unused repeats leave the rows unchanged.
            source_rows[i, n_values:] = self._holdout.rows
            repeat_weights[i, n_values:] = 0


class QueryLevelSampler:
    """Give all rows of a query the same source row, for features that are constant per query.

    Separate source rows would disturb a ranking that such a feature has no part in.
    """

    def __init__(
        self, sampler: ReplacementSampler, holdout: Holdout, grouping: FeatureGrouping
    ) -> None:
        assert holdout.target.queries is not None
        self._sampler = sampler
        self._table = holdout.table
        self._grouping = grouping
        _, first_rows, query_ids = np.unique(
            holdout.target.queries, return_index=True, return_inverse=True
        )
        self._first_row_of_query = first_rows[query_ids]

    def draw_sources(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        source_rows, repeat_weights = self._sampler.draw_sources(features)
        first_rows = self._first_row_of_query
        values = self._grouping.encode_features(self._table, features)
        varies = is_different(values[:, : len(first_rows)], values[:, first_rows]).any(axis=1)
        source_rows[~varies] = source_rows[~varies][..., first_rows]
        return source_rows, repeat_weights
