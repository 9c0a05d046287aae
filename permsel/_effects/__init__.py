"""Describe how the folds' models use the features, and how the other features relate to y."""
