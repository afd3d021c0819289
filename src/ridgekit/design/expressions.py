"""Arithmetic on columns, stored as data and evaluated with an allowlist of functions, never with eval.

An expression is a column's name, a number, or a tuple of a function's name and its arguments. A factor may
also be (":", a, b), the combinations of two factors, or ("==", column, (label,)), and likewise with "!=".
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from ridgekit.io.columns import Array

Expression: TypeAlias = str | float | tuple[Any, ...]

MAX_DEPTH = 50

FUNCTIONS: dict[str, np.ufunc] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "expm1": np.expm1,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "ceiling": np.ceil,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "pmin": np.minimum,
    "pmax": np.maximum,
}
OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
UFUNCS = FUNCTIONS | OPERATORS


def iter_input_columns(expression: Expression) -> Iterator[str]:
    """Yield the name of each column that `expression` refers to."""
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, tuple):
        for argument in expression[1:]:
            yield from iter_input_columns(argument)


def iter_label_columns(expression: Expression) -> Iterator[str]:
    """Yield the name of each column that is read as labels, if `expression` is that of a factor."""
    match expression:
        case str(column) | (_, str(column), (_,)):
            yield column
        case (":", *_):
            yield from iter_input_columns(expression)


def evaluate_expression(expression: Expression, read_column: Callable[[str], Array]) -> Array:
    """Evaluate `expression` in float64, so that the square of a small integer type cannot overflow."""
    if isinstance(expression, str):
        return np.asarray(read_column(expression), dtype=np.float64)
    if not isinstance(expression, tuple):
        return np.asarray(expression, dtype=np.float64)
    arguments = [evaluate_expression(argument, read_column) for argument in expression[1:]]
    with np.errstate(all="ignore"):
        result = np.asarray(UFUNCS[expression[0]](*arguments), dtype=np.float64)
    # A comparison would otherwise hide an undefined argument, as in log(x) > 0.
    return np.where(np.isnan(arguments[0]) | np.isnan(arguments[-1]), np.nan, result)
