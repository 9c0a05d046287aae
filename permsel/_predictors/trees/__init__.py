"""Parse tree ensembles, and predict with them after replacing features.

The modules follow the stages of the data:

1. `parsers` selects the `parse_*` module of a library, which returns a `forest.Forest`.
2. `binning` maps the test rows to bins, and the splits to conditions on bins.
3. `predictor` packs the arrays and runs `kernel` and `replacement_kernel` on blocks of rows.
4. `moments` reduces the resulting losses to the sums that exact importance needs.

CatBoost's oblivious trees are parsed into a `forest.ObliviousForest`. For them, `oblivious` and
`oblivious_kernel` replace stage 3, and `ctr` evaluates the splits on categorical features.
"""
