"""Render the HTML report that `to_html()` returns."""
