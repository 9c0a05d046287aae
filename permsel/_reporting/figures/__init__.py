"""Draw the figures of a result, for `permsel.plots` and for the HTML report.

These modules import matplotlib, which is slow, so `import permsel` must not import them.
"""
