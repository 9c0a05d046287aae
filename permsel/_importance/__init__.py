"""Permutation importance of one fitted model on one set of test rows, and its inference.

To permute a feature, each test row takes the feature's value from a *source row*. The exact method
averages the loss over all source rows; the sampled method draws `n_repeats` of them per row.
"""
