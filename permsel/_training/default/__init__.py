"""The default model: a weighted average of a sparse additive model and a small LightGBM.

Both see only the quantile bins of `binning`, so `to_forest` can express their sum as one tree
ensemble, whose importance is exact. `fitting` trains them in turn, with `early_stopping` on all
folds together. The additive model is in `additive`, with its `basis` and `coordinate_descent`. The
trees are in `boosting`, with their `hyperparameters` and, on very wide tables, `screening`.
"""
