"""Convert any value to strict JSON types."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

type JsonValue = bool | int | float | str | list[JsonValue] | dict[str, JsonValue] | None


def to_jsonable(value: object) -> JsonValue:
    """Convert `value` recursively to types that `json.dumps(allow_nan=False)` accepts.

    NaN, infinity and NaT become None. Keys and objects without a JSON type become strings.
    """
    # `timedelta64` is a subclass of `np.number`, but its `item` can be an integer without a unit.
    if isinstance(value, np.number | np.bool_ | np.str_) and value.dtype.kind != "m":
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or value is pd.NaT:
        return None
    if isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): to_jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | range | np.ndarray | pd.Index | pd.Series):
        return [to_jsonable(item) for item in value]
    return " ".join(str(getattr(value, "__qualname__", value)).split())
