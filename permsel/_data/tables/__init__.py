"""Wrap X, in any supported container, as a `Table`. Start with the `base` module."""
