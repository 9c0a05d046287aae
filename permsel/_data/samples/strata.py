"""Derive the strata for stratified subsampling and splitting from class frequencies."""

import numpy as np
from scipy.stats import rankdata

from permsel._data.targets.target import Target


def rank_classes_by_frequency(target: Target) -> np.ndarray:
    """Return the frequency rank of each row's class, lowest for the rarest class."""
    return rank_labels_by_frequency(target.strata, len(target.y))


def rank_labels_by_frequency(labels: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Replace non-negative integer `labels` by their frequency ranks; None gives a single rank."""
    if labels is None:
        return np.zeros(n_rows, dtype=np.intp)
    return rankdata(np.bincount(labels), "ordinal").astype(np.intp)[labels]


def find_cluster_strata(cluster_codes: np.ndarray, class_ranks: np.ndarray) -> np.ndarray:
    """Return the stratum of each cluster: the rank of the rarest class among its rows.

    Both arguments have shape (n_rows,), and `cluster_codes` covers 0, ..., n_clusters - 1.
    """
    strata = np.full(cluster_codes.max() + 1, class_ranks.max())
    np.minimum.at(strata, cluster_codes, class_ranks)
    return strata
