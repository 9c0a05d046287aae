"""Array operations that several stages of the selection share."""

import numpy as np


def normalize_sum(values: np.ndarray) -> np.ndarray:
    """Scale nonnegative `values` to a sum of 1. If all are 0, they remain 0."""
    return values / (values.sum() or 1)


def move_to_front(order: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return `features`, followed by the other elements of `order`."""
    return np.concatenate([features, order[~np.isin(order, features)]])


def standardize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to mean 0 and variance 1, with 0 for the elements that are not finite."""
    is_finite = np.isfinite(vectors)
    vectors = np.where(is_finite, vectors, 0)
    # Dividing by the largest magnitude first prevents overflow in the variance.
    vectors = vectors / np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-300)
    means = vectors.sum(axis=1) / is_finite.sum(axis=1).clip(1)
    vectors -= means[:, None] * is_finite
    return vectors / np.maximum(vectors.std(axis=1, keepdims=True), 1e-12)
