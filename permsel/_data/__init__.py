"""Represent the input data: tables, targets, feature groups, samples, splits and lazy frames."""
