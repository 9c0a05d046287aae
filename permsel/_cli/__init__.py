"""The `permsel` command."""
