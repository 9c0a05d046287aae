"""Select features from scikit-learn's diabetes dataset, with three noise features added."""

import numpy as np
from sklearn.datasets import load_diabetes

from permsel import PermutationSelector

X, y = load_diabetes(return_X_y=True, as_frame=True)
X[["noise_1", "noise_2", "noise_3"]] = np.random.default_rng(0).normal(size=(len(X), 3))

selector = PermutationSelector().fit(X, y)
print(selector.summary(), end="\n\n")
print(selector.report().to_string(float_format="{:.3g}".format))
