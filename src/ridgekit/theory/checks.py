"""Validation of numeric arguments. In each function, `name` is the argument's name in error messages."""

from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats, to_host
from ridgekit.errors import InputError, Option
from ridgekit.selection.interface import parse_k_values


def to_float_array(value: Any, name: str) -> Floats:
    """Return a float64 copy of `value`, which may have any shape."""
    try:
        array = to_host(value)
    except ValueError:  # a ragged nested list
        array = np.array(None)
    if array.dtype.kind not in "fiu":
        raise InputError(Option(name), f" must be numeric, not {value!r:.60}.")
    return array.astype(np.float64)


def validate_non_negative(value: Any, name: str) -> Floats:
    """Return `value` as a float64 array of any shape, with every element in [0, ∞]."""
    array = to_float_array(value, name)
    return parse_k_values(array.ravel(), name).reshape(array.shape)


def validate_scalar(value: Any, name: str) -> float:
    """Return `value` as a single float in [0, ∞]."""
    array = validate_non_negative(value, name)
    if array.size != 1:
        raise InputError(Option(name), f" must be a single number; got {array.size:,} values.")
    return array.item()
