"""The elements of a document: sections, tables and formatted numbers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit.backend.text import escape_unprintable

if TYPE_CHECKING:
    import pandas as pd


def format_number(value: float, digits: int = 4) -> str:
    """Format `value` to `digits` significant digits, with an exponent only for extreme magnitudes."""
    if math.isinf(value):
        return "infinite" if value > 0 else "-infinite"
    if 10**digits - 0.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"


def truncate_label(name: object, max_length: int = 22) -> str:
    """Escape `name`, and elide its middle beyond `max_length`, since names often differ at the end."""
    label = escape_unprintable(name)
    return (
        label
        if len(label) <= max_length
        else f"{label[: (max_length - 1) // 2]}…{label[-(max_length // 2) :]}"
    )


@dataclass(frozen=True, eq=False)
class DisplayTable:
    """Named columns of numbers or strings, with a label for each row."""

    labels: Any
    columns: Mapping[str, Any]
    label_header: str = ""
    """The header of the label column."""
    missing_text: str = ""
    """The text that is displayed for NaN and None."""
    digits: int = 5
    left_aligned: tuple[str, ...] | None = None
    """The names of the left-aligned columns. By default, those that hold only text."""

    @classmethod
    def from_frame(cls, frame: pd.DataFrame | pd.Series, digits: int = 5) -> DisplayTable:
        frame = frame.to_frame() if frame.ndim == 1 else frame
        columns = {_format_label(name): column.to_numpy() for name, column in frame.items()}
        corner = _format_label(
            tuple(name for name in (*frame.columns.names, *frame.index.names) if name is not None)
        )
        return cls([_format_label(label, digits) for label in frame.index], columns, corner, digits=digits)

    def format_cells(self) -> list[list[str]]:
        """Return the header row and the data rows as strings, with control characters escaped."""
        rows = zip(self.labels, *self.columns.values(), strict=True)
        header = [escape_unprintable(name) for name in (self.label_header, *self.columns)]
        return [header, *([self._format_cell(value) for value in row] for row in rows)]

    @property
    def is_right_aligned(self) -> list[bool]:
        """Whether each column is right-aligned, starting with the label column."""
        if self.left_aligned is not None:
            return [False, *(name not in self.left_aligned for name in self.columns)]
        return [False, *(not all(isinstance(v, str) for v in column) for column in self.columns.values())]

    def _format_cell(self, value: Any) -> str:
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if isinstance(value, Integral):
            return f"{int(value):,}"
        if isinstance(value, Real):
            return self.missing_text if math.isnan(value) else format_number(float(value), self.digits)
        return self.missing_text if value is None else escape_unprintable(value)


def _format_label(label: Any, digits: int = 5) -> str:
    if isinstance(label, tuple):
        return " ".join(_format_label(part, digits) for part in label)
    return format_number(label, digits) if isinstance(label, float) else str(label)


@dataclass(frozen=True, eq=False)
class Section:
    """A heading over paragraphs (strings), bullet lists (tuples of strings) and tables."""

    heading: str
    elements: list[str | tuple[str, ...] | DisplayTable]
