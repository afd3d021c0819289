"""Conversion of a time column to numbers that sort in time order."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats, is_on_device, to_host
from ridgekit.errors import InputError, Option
from ridgekit.io import cells
from ridgekit.io.columns import Categorical, Column, to_column, to_days
from ridgekit.io.options import DEFAULT_FILE_OPTIONS
from ridgekit.io.table import Table

_YEAR_AND_PERIOD = re.compile(r"([0-9]{4})[-/ :]?[QMWqmw]?([0-9]{1,2})")
"""A quarter, month or week, such as 2020Q1, 2020-01 or 2020-W07."""


def _convert_column(column: Column, name: str) -> Floats:
    if not isinstance(column, Categorical):
        return to_days(column) if column.dtype.kind in "mM" else column.astype(np.float64)
    matches = [_YEAR_AND_PERIOD.fullmatch(level) for level in column.levels]
    if all(matches):
        level_times = [100 * int(match[1]) + int(match[2]) for match in matches if match]
    elif (kind := cells.infer_kind(column.levels)) in ("date", "number"):
        table = Table({name: np.array(column.levels, dtype=object)}, DEFAULT_FILE_OPTIONS)
        level_times = _read_column(table, name, {name: kind}).tolist()
    elif column.ordered:
        level_times = list(range(len(column.levels)))
    else:
        code = matches.index(None)
        raise InputError(
            Option("time"),
            f" must hold dates or numbers, but {name!r} has {column.levels[code]!r} in row "
            f"{np.argmax(column.codes == code)} (counting from 0).",
        )
    return np.array([*level_times, np.nan])[column.codes]


def _read_column(table: Table, name: str, kinds: dict[str, cells.Kind]) -> Floats:
    frames = table.iter_typed_frames([name], table.infer_formats(kinds))
    columns = (frame.mask_sentinels([name], table.options.na_numbers).get_column(name) for frame in frames)
    return np.concatenate([_convert_column(column, name) for column in columns])


def read_times(table: Table, name: str) -> Floats:
    """Return the times in the column `name`, with NaN for a missing value."""
    kinds = table.infer_kinds([name])
    if kinds.get(name) == "label" and not table.get_first_frame().is_text(name) and not table.in_memory:
        raise InputError(Option("time"), f" names the categorical {name!r}. Store it as dates or numbers.")
    return _read_column(table, name, kinds)


def convert_times(values: Any) -> Floats:
    """Return dates, numbers, periods or ordered categories as numbers, with NaN for a missing value."""
    if len(getattr(values, "shape", ())) > 1:
        raise InputError(Option("time"), " must be one column, with a value for each row.")
    return _convert_column(to_column(to_host(values) if is_on_device(values) else values, "time"), "time")
