"""Argument validation, parallelism and JIT compilation."""
