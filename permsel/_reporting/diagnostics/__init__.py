"""Detect target leakage, ID columns, drift and outliers in y."""
