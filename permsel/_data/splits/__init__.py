"""Split a dataset into cross-validation folds, and aggregate values over their test sets."""
