"""Convert results to JSON values."""

import math
from typing import Any

import numpy as np


def to_json_value(value: Any) -> Any:
    """Convert `value` for strict JSON: NaN to None, and ±inf to "inf" or "-inf", as in CSV and `--k inf`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    return list(map(to_json_value, value)) if isinstance(value, list | tuple) else value
