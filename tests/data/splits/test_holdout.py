"""Test the sums over clusters and segments against dense indicator matrices."""

import numpy as np
import pytest

from permsel._data.samples.dataset import make_dataset
from permsel._data.samples.segments import assign_segments
from permsel._data.splits.holdout import ClusterContributions, Holdout, SufficientStatistics
from permsel._data.tables.containers import as_table


@pytest.mark.parametrize(
    ("seed", "n_clusters"),
    [
        pytest.param(0, None, id="row_clusters"),
        pytest.param(1, 30, id="groups-seed_1"),
        pytest.param(2, 30, id="groups-seed_2"),
    ],
)
def test_summarize_rows_clusters_and_segments(seed, n_clusters):
    rng = np.random.default_rng(seed)
    sample_weight = rng.uniform(1, 3, 120)
    segments = rng.integers(3, size=120)
    cluster_ids = np.arange(120) if n_clusters is None else rng.integers(n_clusters, size=120)
    loss_increases, loss_variances = rng.random((2, 2, 120))
    table = as_table(np.arange(120)[:, None])
    dataset = make_dataset(table, np.arange(120) + 0.5, sample_weight, groups=None, task=None)
    holdout = Holdout(assign_segments(dataset, segments, table), cluster_ids, seed=0)

    statistics = holdout.summarize_rows(loss_increases, loss_variances)

    weights = sample_weight / sample_weight.sum()
    row_masks = [np.ones(120, dtype=bool), *(segments == segment for segment in range(3))]
    actual_weights = [holdout.cluster_weights, *holdout.segment_weights]
    for column, row_mask in enumerate(row_masks):
        indicators = [row_mask & (cluster_ids == label) for label in set(cluster_ids[row_mask])]
        weight_matrix = np.array(indicators) * weights
        totals = loss_increases @ weight_matrix.T
        cluster_weights = weight_matrix.sum(axis=1)
        expected = SufficientStatistics(
            total=totals.sum(axis=1),
            sum_of_squares=(totals**2).sum(axis=1),
            weighted_total=totals @ cluster_weights,
            null_variance=loss_variances @ weights**2 if column == 0 else np.zeros(2),
        )
        np.testing.assert_allclose(statistics.get_column(column), expected)
        np.testing.assert_allclose(sorted(actual_weights[column]), sorted(cluster_weights))


def test_sufficient_statistics_divide_by():
    rng = np.random.default_rng(0)
    totals = rng.random((2, 30))
    weights = rng.random(30)
    np.testing.assert_allclose(
        SufficientStatistics.from_totals(totals, weights).divide_by(2),
        SufficientStatistics.from_totals(totals / 2, weights / 2),
    )


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        pytest.param(ClusterContributions(np.ones(2), np.full(2, 0.5)), [2, 4], id="same_length"),
        pytest.param(ClusterContributions.from_total(1), [7], id="different_length"),
    ],
)
def test_cluster_contributions_subtract(other, expected):
    contributions = ClusterContributions(values=np.array([3.0, 5.0]), weights=np.full(2, 0.5))
    assert contributions.subtract(other).values.tolist() == expected
