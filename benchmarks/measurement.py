"""Measurement of wall-clock time and peak memory for the benchmark scripts."""

import time
from collections.abc import Callable

import numpy as np

MAX_TIMED_CALLS = 25

type Record = dict[str, float | str]  # the cells of one row of a table, by their heading


def run_timed[T](function: Callable[..., T], *args: object) -> tuple[T, float]:
    """Call `function(*args)` once, and return its result and its duration in seconds."""
    start_time = time.perf_counter()
    result = function(*args)
    return result, time.perf_counter() - start_time


def measure_time(function: Callable[..., object], *args: object) -> float:
    """Call `function(*args)` once, and return its duration in seconds."""
    _, duration = run_timed(function, *args)
    return duration


def measure_median_time(function: Callable[[], object], time_budget: float = 1.5) -> float:
    """Return the median duration of `function()` in seconds.

    The call is repeated until it has used `time_budget` seconds or run `MAX_TIMED_CALLS` times.
    """
    durations = []
    while sum(durations) < time_budget and len(durations) < MAX_TIMED_CALLS:
        durations.append(measure_time(function))
    return float(np.median(durations))


def get_peak_memory_mb() -> float:
    """Return the peak resident set size of this process in MB. The unit is correct on Linux."""
    import resource  # Unavailable on Windows, where the timing functions still work.

    peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak_kb / 1e3
