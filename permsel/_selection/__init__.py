"""Select features from their cross-validated importances, and estimate what the selection costs.

A *feature* is a column of X or a group of columns. Masks and orders in this package index
features, whereas `min_features`, `max_features` and `sizes` count columns.

`procedure` has the entry points. Both call `decision.decide_selection`, which proceeds as follows:

1. Select the features that are listed in `keep`, or are significant and not below `threshold`.
2. Rescue each other feature whose *critical tolerance* exceeds `tolerance` (`rescue`), unless the
   model has no signal (`signal`).
3. Apply `prefer` (`preference`).
4. Score the selection, and restore dropped features while the score is significantly worse than
   `tolerance` allows. `tolerance` is a fraction of the *tolerance scale*, which is at most the
   model's gain over the dummy baseline (`evaluation`).
5. Enforce `min_features`, `max_features` and `max_cost` (`constraints`, `budget`). With `costs`, or
   where a size limit binds, a search (`subset_search`) on an *additive surrogate* of the model
   (`surrogate`) keeps the features that add most to each other. Otherwise the `ranking` decides.
6. Score the result, and the selections under other budgets (`score_path`).

Scoring a subset on the rows that selected it would be optimistic. So the procedure also runs once
per cross-validation fold, on that fold's training rows (`outer_runs`, `runs`). Each such
*outer-fold run* yields a *per-fold selection* (`per_fold`), and the reported score is that of the
per-fold selections on their test rows. The *all-rows run* yields the selection that is returned.
Arrays with a leading axis of `n_runs = n_folds + 1` hold the outer-fold runs first and the all-rows
run last.

`decide_selection` fits no model itself: it asks a subset scorer. During `fit`, that is a
`refits.RefittingScorer`, which refits on demand and stores the results (`refit_results`). During
`select`, it is a `scorer.SubsetScorer`, which only looks them up.
"""
