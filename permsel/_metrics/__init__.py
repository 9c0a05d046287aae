"""Turn a model's responses into per-sample losses and scores.

The significance test averages loss increases over independent clusters of samples, so every metric
provides a per-sample loss. The three kinds of metric differ in how that loss relates to the score:

- **Decomposable** (MSE, R², log loss, accuracy). The score is a function of the weighted mean loss,
  and a sample's loss depends on that sample alone. Only this kind allows exact importance.
  See `base` and `losses`.
- **Rank-based** (ROC AUC, concordance, NDCG). The score compares samples with each other. A
  sample's loss is 1 − score plus its influence on that value, so the weighted mean loss still gives
  the exact score. The loss must be evaluated on the whole holdout. See `ranking`.
- **Non-decomposable** (F1, average precision, any other scorer). The scorer is called on each
  permuted holdout, with a standard error from a block jackknife. The task's default loss is tested
  alongside it as a surrogate. See `non_decomposable`, `precomputed` and `binary`.

`resolve.resolve_metric` maps the `scoring` parameter to a metric, using `registry` and `defaults`.
`metric.bind_to_holdout` then returns the object that scores one model on one holdout.

**Response layout.** A *response* is the result of `predict`, `predict_proba` or
`decision_function`. Unlike in scikit-learn, the samples are on the last axis, so that one loss
function broadcasts over any number of features and repeats:

    y_true             (n_outputs, n_samples)
    baseline response  (n_outputs * width, n_samples)
    permuted response  (n_outputs * width, n_features, n_repeats, n_samples)

Responses are float64. `width` is the number of values per output and sample:

- `predict`: 1, the predicted value or the label's index in the target's classes. A regressor that
  predicts several quantiles, or a mean and a variance, has `target.n_predictions_per_output`.
- `predict_proba` and `decision_function`: one per class of the target, including classes that the
  model was not trained on. With two classes it is 1, the value for the second class.

`responses` converts between this layout and scikit-learn's.
"""
