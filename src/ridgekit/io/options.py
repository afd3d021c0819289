"""The options for reading a file."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ridgekit.backend.lazy import cached_property
from ridgekit.errors import InputError, Option

Conventions = Mapping[str, Any]
"""The formats detected in a model's training table. Invalid entries are ignored."""

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class FileOptions:
    """Options for reading a file. An option that is None, except `encoding`, is detected from the file.

    Parameters
    ----------
    sep : str, optional
        The character between fields, or "tab".
    decimal : {".", ","}, optional
        The decimal mark.
    encoding : str, optional
        The text encoding, such as "cp1252". The default is UTF-8. A byte order mark takes precedence.
    sheet : str or int, optional
        The sheet of a workbook: its name, or its number counted from 1.
    header : int, optional
        The row that holds the column names, counted from 1, or 0 if there is none.
    dates : {"dmy", "mdy", "ymd"}, optional
        The order of the day, month and year in dates such as 01/02/03.
    na : str, optional
        The strings that represent a missing value, separated by commas. They replace the defaults.
    totals : bool
        Whether to search for a row that is the sum or the average of the others.
    progress : bool
        Whether a long read shows a progress bar on standard error.
    """

    sep: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    header: int | None = None
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    na: str | None = None
    progress: bool = False
    totals: bool = True

    @cached_property
    def na_numbers(self) -> list[float]:
        """The numbers in `na`. They match by value, so -999 also matches -999.0."""
        return [float(token) for token in (self.na or "").split(",") if _NUMBER.fullmatch(token.strip())]

    def __post_init__(self) -> None:
        if self.sep in ("tab", "\\t"):
            object.__setattr__(self, "sep", "\t")
        sep, header = self.sep, self.header
        checks = {
            "sep": (isinstance(sep, str) and len(sep.encode()) == 1 and sep not in '"\r\n', "one character"),
            "decimal": (self.decimal in (".", ","), "'.' or ','"),
            "encoding": (is_encoding(self.encoding), "the name of a text encoding, such as 'cp1252'"),
            "sheet": (isinstance(self.sheet, str | int), "a sheet's name or number"),
            "header": (isinstance(header, int) and header >= 0, "a row number, or 0 for no header"),
            "dates": (self.dates in ("dmy", "mdy", "ymd"), "'dmy', 'mdy' or 'ymd'"),
            "totals": (isinstance(self.totals, bool), "True or False"),
            "na": (isinstance(self.na, str), "text such as 'NA,-999'"),
        }
        for name, (is_valid, expected) in checks.items():
            if not is_valid and getattr(self, name) is not None:
                option = Option(name, python_syntax=f"The reading option {name}")
                raise InputError(option, f" must be {expected}, not {getattr(self, name)!r}.")


def is_encoding(name: object) -> bool:
    try:
        return isinstance(name, str) and isinstance(codecs.encode("", name), bytes)
    except (LookupError, TypeError, ValueError):
        return False


def make_read_option(name: str, value: object) -> Option:
    """Return an `Option` for a message. Its Python form also shows the flag, as both read the same files."""
    return Option(name, value, f"--{name} {value!r} (in Python, read={{{name!r}: {value!r}}})")


DEFAULT_FILE_OPTIONS = FileOptions()
