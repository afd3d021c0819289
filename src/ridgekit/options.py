"""The data and penalty options of every entry point, and the check for unknown keyword arguments."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ridgekit.backend.arrays import is_on_device, to_host
from ridgekit.backend.text import format_list, format_suggestion
from ridgekit.errors import InputError, Option
from ridgekit.families import FAMILIES

P = ParamSpec("P")
R = TypeVar("R")

_DEFAULT_HINTS = dict.fromkeys(("alpha", "lam"), " The penalty is called k.")


@dataclass(frozen=True, eq=False, kw_only=True)
class FitOptions:
    """The options that describe the data and the penalty, as documented in `ridgekit.fit`.

    The constructor validates whatever does not depend on the data, copies device arrays to the host, and
    replaces None in a Boolean option by its default.
    """

    family: str | None = None
    """With "auto", a text or categorical response selects a classification family. None rejects one."""
    weights: Any = None
    counts: bool | None = None
    """None means False, except that weights that look like frequencies are rejected as ambiguous."""
    groups: Any = None
    time: Any = None
    offset: Any = None
    check_offset: bool = True
    intercept: bool = True
    scale: bool = True
    unpenalized: Any = None
    penalty_factors: Any = None
    towards: Any = None
    bands: Any = None
    smooth: Any = None
    penalty_matrix: Any = None
    lower: Any = None
    upper: Any = None
    missing: str | None = None
    coding: str | None = None
    categorical: Any = None
    exclude: Any = None
    read: Any = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and is_on_device(value):
                object.__setattr__(self, name, to_host(value))
        for name in ("intercept", "scale", "counts", "check_offset"):
            value = getattr(self, name)
            if not isinstance(value, bool | np.bool_ | None):
                raise InputError(Option(name), f" must be True or False, not {value!r}.")
            object.__setattr__(self, name, getattr(FitOptions, name) if value is None else bool(value))
        if self.missing not in (None, "drop", "error", "impute"):
            raise InputError(
                Option("missing"), f" must be 'impute', 'drop' or 'error', not {self.missing!r}."
            )
        if self.family not in (None, "auto", *FAMILIES):
            names = format_list(list(map(repr, FAMILIES)), len(FAMILIES), "or")
            suggestion = format_suggestion(self.family, FAMILIES)
            raise InputError(Option("family"), f" must be {names}, not {self.family!r}.{suggestion}")
        if self.coding not in (None, "full", "treatment"):
            raise InputError(Option("coding"), f" must be 'full' or 'treatment', not {self.coding!r}.")


def check_keywords(**hints: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that rejects an unknown keyword with its entry in `hints` or the closest name."""

    def wrap_function(function: Callable[P, R]) -> Callable[P, R]:
        valid_names = inspect.signature(function).parameters

        @wraps(function)
        def call_with_check(*args: P.args, **keywords: P.kwargs) -> R:
            for name in keywords:
                if name not in valid_names:
                    hint = (_DEFAULT_HINTS | hints).get(name) or format_suggestion(name, valid_names)
                    raise InputError(f"There is no option {name!r}.{hint}")
            return function(*args, **keywords)

        return call_with_check

    return wrap_function
