"""Validate y, infer its task, and encode it as a `Target`."""
