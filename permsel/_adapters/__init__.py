"""Adapt the estimators of other libraries: objectives, fit parameters and column subsets.

Library-specific behavior is in `libraries`, with one adapter per library. The other modules work
through those adapters and through scikit-learn's meta-estimators.
"""
