"""Measure feature importance for five fitted LightGBM boosters, each on its test fold."""

import lightgbm
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import StratifiedKFold

from permsel import measure_importance

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
splits = list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y))
params = {"objective": "binary", "num_leaves": 4, "verbose": -1}
boosters = [
    lightgbm.train(params, lightgbm.Dataset(X.iloc[train], y.iloc[train]), num_boost_round=50)
    for train, _ in splits
]

results = measure_importance(boosters, X, y, cv=splits, scoring=["neg_log_loss", "roc_auc"])
for metric, result in results.items():
    table = pd.DataFrame(
        {"importance": result.importances_mean, "pvalue": result.pvalues},
        index=result.feature_names,
    )
    print(f"\n{metric}: {result.score:.3f} (importance method: {result.method})")
    print(table.nlargest(5, "importance").to_string(float_format="{:.2g}".format))
