"""Select features in a batch job, save the selector, and apply it to new data.

The script writes `selector.joblib` and `report.html` to the current directory.
"""

import warnings
from pathlib import Path

import joblib
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from permsel import NoSignalWarning, PermutationSelector

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X_train, X_new, y_train, _ = train_test_split(X, y, random_state=0)

# If it detects no signal, the selector warns and selects one feature. A batch job should fail.
warnings.simplefilter("error", NoSignalWarning)
selector = PermutationSelector(keep=["mean radius"]).fit(X_train, y_train)
joblib.dump(selector, "selector.joblib")
Path("report.html").write_text(selector.to_html(), encoding="utf-8")

# This part can run in another process. `transform` requires only the selected columns, and raises
# an error if one of them is missing.
loaded_selector = joblib.load("selector.joblib")
X_selected = loaded_selector.transform(X_new)
print(f"Selected {X_selected.shape[1]} of {X_new.shape[1]} features:", list(X_selected.columns))
