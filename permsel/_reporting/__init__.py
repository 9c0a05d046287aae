"""Store the result of a fit, and present it as tables, text, JSON, figures and HTML."""
