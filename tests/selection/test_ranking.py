"""Tests for the ranking of the features."""

import numpy as np

from permsel._importance.inference import MeanEstimate
from permsel._selection.ranking import compute_upper_bounds


def test_upper_bounds_used_feature_with_zero_importance():
    importance = MeanEstimate(np.array([1, 0, 0.01]), np.array([0.1, 0, 0.01]), 99)
    upper_bounds = compute_upper_bounds(importance, train_importances=np.array([0.5, 0.49, 0.01]))
    assert np.argsort(-upper_bounds).tolist() == [0, 1, 2]


def test_upper_bounds_distribute_total_variance():
    importance = MeanEstimate(np.array([1.0, 2]), np.array([3.0, 4]), 99)
    upper_bounds = compute_upper_bounds(importance, train_importances=np.array([0.36, 0.64]))
    np.testing.assert_allclose(upper_bounds, [13, 18])
