"""Fit, score and measure the folds.

`CrossValidationRunner` turns each request into one `FoldTask` per fold, which the `Scheduler` runs
on threads or on joblib workers. The functions in `fold_tasks` do the work on one fold.
"""
