"""Predict from the parsed parameters of a fitted model, without calling the model.

A parser extracts trees or coefficients from a model, and a predictor binds them to the test rows.
All predictors have the same three methods. They return raw predictions, which the predictor's
`link` maps to the scale of the target or to probabilities:

- `predict_baseline(rows)` predicts the unchanged rows.
- `predict_replaced(rows, features, source_rows)` replaces one feature at a time by its values in
  `source_rows`, of shape `(n_features, n_repeats, n_rows)`.
- `predict_rotated(rows, shifts)` replaces all features at once. Its result is compared with the
  model's predictions to validate the parser.

They also have these attributes:

- `used_features`: the sorted indices of the features that the model depends on.
- `degrees_of_freedom`: for each used feature, about how many parameters it has per output.
- `reproduces_ties`: whether raw predictions that tie here also tie in the model's arithmetic.
"""
