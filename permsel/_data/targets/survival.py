"""Encode a survival target as signed ranks.

Only the order of the times matters, so `y_encoded` is the dense rank of each time, starting at 1.
It is negative if the row is censored.
"""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from permsel._data.targets.target import SURVIVAL, Target, validate_y

_MIN_EVENTS = 2


def make_survival_target(y: np.ndarray) -> Target:
    """Build a target from any form of `y` that `split_events_and_times` accepts.

    Estimators receive signed times unchanged, and any other form as (event, time) records.
    """
    events, times = split_events_and_times(y)
    if _is_signed_times(y):
        y = validate_y(y)
    elif not _is_event_time_records(y):
        y = np.empty(len(y), [("event", bool), ("time", float)])
        y["event"] = events
        y["time"] = times

    n_events = np.count_nonzero(events)
    if n_events < _MIN_EVENTS:
        raise ValueError(
            f"y has {n_events} event(s), but survival analysis requires at least {_MIN_EVENTS}. "
            "Check that uncensored rows have the event True, or a positive time."
        )
    signed_ranks = np.where(events, 1.0, -1.0) * rankdata(times, "dense")
    return Target(
        task=SURVIVAL, y=y, y_encoded=signed_ranks[None], classes=[], strata=events.astype(np.intp)
    )


def count_survived_event_times(signed_ranks: np.ndarray) -> np.ndarray:
    """Count for each row the distinct event times that it is known to have survived.

    A row that is censored at an event time has survived that time.
    """
    event_ranks = np.unique(signed_ranks[signed_ranks > 0])
    is_censored = signed_ranks < 0
    return np.searchsorted(event_ranks, np.abs(signed_ranks) + 0.5 * is_censored)


def split_events_and_times(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the boolean event indicators and the float times of `y`.

    `y` has two fields or two columns, the event and the time in either order; or it is a vector
    of times that are negative for censored rows.
    """
    if _is_signed_times(y):
        signed_times = _convert_to_float(validate_y(y))
        return signed_times > 0, np.abs(signed_times)

    raw_fields = [y[name] for name in y.dtype.names] if y.dtype.names else list(y.T)
    fields = [_convert_to_float(validate_y(_convert_to_days(field))) for field in raw_fields]
    is_binary = [bool(np.isin(field, [0, 1]).all()) for field in fields]
    if len(fields) != 2 or not any(is_binary):
        raise ValueError(
            "For survival, y must have two fields: the event, as True or False, and the time. "
            f"It has {len(fields)} field(s), of which {sum(is_binary)} are binary."
        )
    events, times = fields if is_binary[0] else fields[::-1]
    if times.min() < 0:
        raise ValueError(
            f"y contains a negative survival time, {times.min():g}. With an event field, all "
            "times must be non-negative."
        )
    return events > 0, times


def _is_signed_times(y: np.ndarray) -> bool:
    return y.ndim == 1 and not y.dtype.names


def _is_event_time_records(y: np.ndarray) -> bool:
    """Return whether `y` has scikit-survival's layout: a boolean field, then a numeric one."""
    return bool(y.dtype.names) and y.dtype[0].kind == "b" and y.dtype[1].kind in "iuf"


def _convert_to_days(field: np.ndarray) -> np.ndarray:
    """Convert timedeltas to days, and return any other `field` unchanged."""
    if pd.api.types.infer_dtype(field).startswith("timedelta"):
        return (pd.to_timedelta(field) / pd.Timedelta(days=1)).to_numpy()
    return field


def _convert_to_float(field: np.ndarray) -> np.ndarray:
    if field.dtype.kind not in "biuf":
        raise ValueError(
            f"For survival, y must be numeric, but it contains values such as {field[0]!r}. "
            "Convert the events to booleans and the times to numbers."
        )
    return field.astype(np.float64)
