"""Validate, order and subsample the rows of the input, before they are split into folds."""
