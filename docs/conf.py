"""Sphinx: `sphinx-build -W docs site`."""

import permsel

project, release = "permsel", permsel.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
# As in scikit-learn, a summary starts on the first line. It may do without a longer description,
# and without an example.
numpydoc_validation_checks = {"all", "GL01", "ES01", "EX01"}
