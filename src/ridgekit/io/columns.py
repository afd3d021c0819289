"""Conversion of a column from any library to a NumPy array (numbers, booleans, dates) or a `Categorical`."""

from __future__ import annotations

import numbers
import re
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import time
from decimal import Decimal
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.threads import check_not_forked
from ridgekit.errors import InputError

Array = NDArray[Any]

INVISIBLE_CHARACTER = r"[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
"""A control or format character that is not whitespace."""
# Joiners and C1 controls can be significant after a character that is not ASCII.
_IGNORED_IN_LEVEL = re.compile(rf"{INVISIBLE_CHARACTER}|(?<![^\x00-\x7f])[\x80-\x84\x86-\x9f\u200c\u200d]")


@dataclass(frozen=True, eq=False)
class Categorical:
    """A column whose row i is `levels[codes[i]]`, or missing where the code is −1."""

    codes: NDArray[np.intp]
    levels: Sequence[str]
    is_declared: bool = False
    """Whether the source dtype is categorical."""
    ordered: bool = False
    """Whether that dtype also defines the order of the levels."""

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Array) -> Categorical:
        return Categorical(self.codes[rows], self.levels, self.is_declared, self.ordered)

    def get_observed_levels(self) -> list[str]:
        """Return the levels that occur in at least one row."""
        counts = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]
        return [self.levels[j] for j in np.flatnonzero(counts).tolist()]


Column = Array | Categorical


def get_series_library(values: object) -> str:
    """Return "pandas", "pyarrow" or "narwhals" (any other library) for a series, and otherwise ""."""
    if values is None or isinstance(values, np.ndarray | list | tuple | dict):
        return ""
    from narwhals import dependencies

    pd, pa = dependencies.get_pandas(), dependencies.get_pyarrow()
    if pd and isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return "pandas"
    if pa and isinstance(values, pa.ChunkedArray | pa.Array):
        return "pyarrow"
    return "narwhals" if dependencies.is_into_series(values) else ""


def is_polars_series(values: object) -> bool:
    """Return whether `values` is a polars series, as a file's columns are, without importing polars."""
    return "polars" in sys.modules and isinstance(values, sys.modules["polars"].Series)


def has_dtype_kind(column: Column, dtype_kinds: str) -> bool:
    """Return whether `column` is an array whose `dtype.kind` is one of `dtype_kinds`."""
    return not isinstance(column, Categorical) and column.dtype.kind in dtype_kinds


def get_column_kind(column: Column) -> Literal["number", "date", "label"]:
    """Return the kind that the type of `column` implies, without parsing any text."""
    return "label" if isinstance(column, Categorical) else "date" if column.dtype.kind == "M" else "number"


def to_column(values: Any, name: str) -> Column:
    """Convert a series, array or list, without a copy if it has a NumPy numeric dtype."""
    if isinstance(values, Categorical):
        return values
    if is_polars_series(values):
        return _from_polars(values, name)
    if (library_name := get_series_library(values)) == "pandas":
        return _from_pandas(values, name)
    if library_name:
        import narwhals as nw

        if library_name == "pyarrow":
            chunks = getattr(values, "chunks", [values])
            values = nw.dependencies.get_pyarrow().chunked_array(chunks, values.type)
        return _from_polars(nw.from_native(values, series_only=True).to_polars(), name)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    # With dtype=object, NaN in a list of strings is not converted to the string "nan".
    array = np.atleast_1d(values if hasattr(values, "dtype") else np.array(values, dtype=object))
    if array.ndim != 1 or array.dtype.kind in "cV":
        raise _make_unsupported_type_error(name, f"{array.dtype} values of shape {array.shape}")
    if array.dtype.kind in "biufmM":
        return array
    codes_by_value: dict[object, int] = {}
    try:
        codes = [codes_by_value.setdefault(value, len(codes_by_value)) for value in array.tolist()]
    except TypeError:
        raise _make_unsupported_type_error(name, "lists or other containers") from None
    return _from_objects(np.array(codes, dtype=np.intp), list(codes_by_value))


def to_exact_categorical(values: Any) -> Categorical | None:
    """Return a series of integers with missing values as a `Categorical` if float64 would round them."""
    if isinstance(values, np.ndarray) or "int64" not in str(getattr(values, "dtype", "")).lower():
        return None
    column = to_column(values, "")
    if isinstance(column, Categorical) or column.dtype.kind != "f" or not (np.abs(column) >= 2**53).any():
        return None
    strings = np.array([None if _is_missing(value) else str(value) for value in values], dtype=object)
    return to_categorical(to_column(strings, ""))


def _make_unsupported_type_error(name: str, content: str) -> InputError:
    return InputError(f"Column {name!r} holds {content}, not one number, date or label per row. Exclude it.")


def _from_pandas(series: Any, name: str) -> Column:
    import pandas as pd

    dtype, values = series.dtype, getattr(series, "array", series)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return to_column(np.asarray(series), name)
    if isinstance(dtype, pd.CategoricalDtype):
        return _make_categorical(values.codes, dtype.categories.tolist(), is_declared=True, ordered=True)
    if dtype.kind in "biuf":
        is_exact = dtype.kind != "f" and hasattr(dtype, "numpy_dtype") and not values.isna().any()
        return (
            values.to_numpy(dtype.numpy_dtype) if is_exact else values.to_numpy(np.float64, na_value=np.nan)
        )
    if dtype.kind == "M":
        return pd.to_datetime(pd.Series(values), utc=True).to_numpy("datetime64[us]")
    if dtype.kind == "m":
        return pd.Series(values).astype("timedelta64[us]").to_numpy()
    try:
        codes, uniques = values.factorize()
    except (TypeError, NotImplementedError):
        raise _make_unsupported_type_error(name, "lists or other containers") from None
    return _from_objects(codes, uniques.tolist())


def _from_polars(series: Any, name: str) -> Column:
    import polars as pl

    dtype = series.dtype
    if dtype in (pl.Int128, pl.Decimal, pl.Null) or (dtype == pl.Boolean and series.has_nulls()):
        return series.cast(pl.Float64).to_numpy()
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Duration):
        return series.to_numpy()
    if dtype == pl.Time:
        return series.to_physical().to_numpy() / 86_400e9  # nanoseconds to days
    if dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise _make_unsupported_type_error(name, "values of an unsupported type")
    check_not_forked()
    ordered = dtype == pl.Enum
    levels = dtype.categories if ordered else series.drop_nulls().unique().cast(pl.String)
    codes = series.cast(pl.Enum(levels)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
    return _make_categorical(codes, levels.to_list(), is_declared=dtype != pl.String, ordered=ordered)


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _from_objects(codes: Array, uniques: list[Any]) -> Column:
    if any(isinstance(value, time) for value in uniques[:2]):
        uniques = [_to_day_fraction(value) if isinstance(value, time) else value for value in uniques]
    if all(isinstance(value, bool) for value in uniques) and (codes >= 0).all():
        return np.array(uniques, dtype=bool)[codes]
    if all(isinstance(value, numbers.Real | Decimal) or _is_missing(value) for value in uniques):
        return np.array([np.nan if _is_missing(value) else float(value) for value in [*uniques, np.nan]])[
            codes
        ]
    return _make_categorical(codes, uniques)


def _to_day_fraction(time_of_day: time) -> float:
    seconds = 3600 * time_of_day.hour + 60 * time_of_day.minute + time_of_day.second
    return (seconds + time_of_day.microsecond / 1e6) / 86400


def format_level(value: Any) -> str:
    """Return the level name of `value`: 1.0 is "1", and text is in NFC, without invisible characters."""
    if isinstance(value, str):
        if value.isascii() and value.isprintable():
            return value.strip()
        return " ".join(unicodedata.normalize("NFC", _IGNORED_IN_LEVEL.sub("", value) or value).split())
    if _is_missing(value):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return str(value).removesuffix(" 00:00:00")


def fold_level(level: str) -> str:
    """Return `level` without differences of letter case, character width or a final period."""
    return unicodedata.normalize("NFKC", level).casefold().rstrip(".")


def find_spelling_variants(levels: Sequence[str]) -> dict[str, str]:
    """Map each of `levels` that has the `fold_level` of an earlier one to that earlier level."""
    first_levels: dict[str, str] = {}
    return {
        level: first
        for level in levels
        if (first := first_levels.setdefault(fold_level(level), level)) != level
    }


def _make_categorical(
    codes: Array, uniques: list[Any], is_declared: bool = False, ordered: bool = False
) -> Categorical:
    level_codes = {"": -1}
    code_map = [level_codes.setdefault(format_level(value), len(level_codes) - 1) for value in uniques]
    return Categorical(np.array([*code_map, -1], np.intp)[codes], list(level_codes)[1:], is_declared, ordered)


def to_categorical(column: Column) -> Categorical:
    """Return `column` with each distinct value as a level."""
    if isinstance(column, Categorical):
        return column
    uniques, codes = np.unique(column, return_inverse=True)
    if column.dtype.kind == "M":
        uniques = uniques.astype("datetime64[us]")
    elif column.dtype == np.float32:
        uniques = uniques.astype(str).astype(np.float64)  # 0.1, not 0.10000000149
    return _make_categorical(codes, uniques.tolist())


def to_days(values: Array) -> Array:
    """Convert dates to days since 1970-01-01, and durations to days."""
    durations = values - np.datetime64(0, "D") if values.dtype.kind == "M" else values
    return durations / np.timedelta64(1, "D")


def compute_missing_mask(column: Column) -> NDArray[np.bool_]:
    """Return a mask of the missing values."""
    return column.codes < 0 if isinstance(column, Categorical) else column != column
