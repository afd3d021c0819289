"""Type inference and parsing for text columns: numbers, booleans, dates or labels.

A CSV library's type inference is unsafe for regression, since one invalid value would turn a measurement into
hundreds of dummy variables. Here a column that is mostly numeric is numeric, and that value is an error.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ridgekit.errors import InputError, Option
from ridgekit.io import dates
from ridgekit.io.columns import INVISIBLE_CHARACTER
from ridgekit.io.options import FileOptions, make_read_option

if TYPE_CHECKING:
    import polars as pl

Kind = Literal["number", "boolean", "date", "label", "empty"]

MISSING_TOKENS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", ".", "?")
_NUMERIC_MISSING_TOKENS = (  # each of these could be a level of a factor
    *("na", "Na", "N/a", "n.a.", "N.A.", "NAN", "-nan", "NaT", "Null", "None", "none", "missing", "Missing"),
    *("-", "--", "–", "—", "..", "#NULL!"),
)
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_GROUP_SEPARATORS = " \u00a0\u202f\u2009'’"
_CURRENCY = "$€£¥"


def _build_number_pattern(decimal: str, thousands: str) -> str:
    integer = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_GROUP_SEPARATORS}][0-9]{{3}})+)"
    digits = rf"(?:{integer}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+){_EXPONENT}"
    return rf"^[+−-]?(?:(?:[{_CURRENCY}]\s?)?{digits}(?:\s?[{_CURRENCY}])?|(?i:inf|infinity))$"


_NUMBER = {".": re.compile(_build_number_pattern(".", ",")), ",": re.compile(_build_number_pattern(",", "."))}
"""The pattern of a number, by decimal mark."""
_SIMPLE_NUMBER_LINES = re.compile(rf"(?:[+-]?[0-9]++(?:\.[0-9]*+)?{_EXPONENT}\n)*+")
_QUALIFIED_NUMBER = re.compile(rf"[<>≤≥~≈(]?=?\s?[+−-]?[{_CURRENCY}]?\s?\d+(?:,\d+)*(?:\.\d+)?\s?[%)*-]?")
"""A quantity that cannot be parsed as a number: <0.5, (12), 45%, 12-."""
_INTERVAL = re.compile(
    r"(?:([<≤])|[>≥])=?\s?[^\s<>]+|.*\d\s?[+–-]|[^\d\s]{0,2}\d[\d.,]*\s?[–-]\s?[^\d\s]?\d.*"
)
"""A bin of a measurement: <=20, 20-50, 50+. The group is set if the bin has no lower limit."""
_NUMBER_WITH_UNIT = re.compile(r"[+−-]?\d+(?:[.,]\d+)*\s?([^\d\s.,][^\d\s]{0,5})")
AMBIGUOUS_NUMBER = re.compile(r"^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9.,eE]*$")
"""A value such as 1,234, whose mark may be a decimal mark or a thousands separator."""


@dataclass(frozen=True)
class ColumnFormat:
    """The format in which a text column is parsed."""

    kind: Kind
    style: str | None = None
    """The decimal mark of a number, "clock" for a time of day, or the field order of a date."""
    ambiguous_marks: str = ""
    """If the sample has no decimal mark: the marks that are ambiguous in later rows."""
    first_year: int = dates.POSIX_FIRST_YEAR
    """The start of the 100-year window for two-digit years."""


def get_missing_tokens(options: FileOptions, kind: Kind) -> list[str]:
    """Return the strings that represent a missing value in a column of `kind`."""
    if options.na is not None:
        return ["", *(token.strip() for token in options.na.split(","))]
    return [*MISSING_TOKENS, *(() if kind == "label" else _NUMERIC_MISSING_TOKENS)]


def is_number(text: str) -> bool:
    return bool(_NUMBER["."].fullmatch(text) or _NUMBER[","].fullmatch(text))


def _is_majority(predicate: Callable[[str], object], sample: Sequence[str]) -> bool:
    """Return whether `predicate` holds for over half of `sample`, or of its distinct values."""
    results = {text: bool(predicate(text)) for text in set(sample)}
    return 2 * sum(results.values()) > len(results) or 2 * sum(map(results.__getitem__, sample)) > len(sample)


def infer_kind(sample: Sequence[str]) -> Kind:
    """Return the kind of the majority of `sample`, or of the majority of its distinct values."""
    if not sample:
        return "empty"
    if _SIMPLE_NUMBER_LINES.fullmatch("\n".join(sample) + "\n") or dates.is_clock_sample(set(sample)):
        return "number"
    if all(text.lower() in ("true", "false") for text in sample):
        return "boolean"
    if _is_majority(dates.is_date, sample):
        return "date"
    unit_counts = Counter(match[1] for match in map(_NUMBER_WITH_UNIT.fullmatch, set(sample)) if match)
    if max(unit_counts.values(), default=0) >= max(8, len(set(sample)) / 2):
        return "number"  # such as "63 kg". Fewer distinct values may be dose levels
    # Bins have one lowest bin, whereas censored measurements may have many detection limits.
    bins = [match for text in set(sample) if not is_number(text) and (match := _INTERVAL.fullmatch(text))]
    if 2 * len(bins) > len(set(sample)) and sum(bool(match[1]) for match in bins) < 2:
        return "label"
    is_numeric = _is_majority(lambda text: is_number(text) or _QUALIFIED_NUMBER.fullmatch(text), sample)
    return "number" if is_numeric else "label"


def detect_decimal_mark(sample: Sequence[str]) -> str | None:
    """Return the decimal mark of the first unambiguous value, such as 1,5 or 1.234,5 but not 12 or 1,234."""
    for text in sample:
        if "." in text or "," in text:
            marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
            if len(marks) == 1:
                return marks[0]
    return None


def detect_column_decimal_mark(strings: pl.Series) -> str | None:
    """Return `detect_decimal_mark` of an entire column, with a vectorized search."""
    strings = strings.str.strip_chars()
    matches_point, matches_comma = (strings.str.contains(pattern.pattern) for pattern in _NUMBER.values())
    return detect_decimal_mark(strings.filter(matches_point != matches_comma).head(5).to_list())


def detect_late_decimal_mark(
    strings: pl.Series, name: str, ambiguous_marks: str, describe_row: Callable[[int], str]
) -> str | None:
    """Return the decimal mark in `strings`, a chunk of a column whose sample has only integers."""
    if not ambiguous_marks or not (has_mark := strings.str.contains(f"[{ambiguous_marks}]")).any():
        return None
    if mark := detect_column_decimal_mark(strings):
        return mark
    for row in (has_mark & strings.str.contains(AMBIGUOUS_NUMBER.pattern)).arg_true().head(1):
        raise make_ambiguous_number_error(name, f"{strings[row]!r} in {describe_row(row)}")
    return None


def make_ambiguous_number_error(name: str, location: str) -> InputError:
    return InputError(
        f"In column {name!r}, {location} may have a decimal mark or a thousands separator. "
        "Specify the decimal mark: ",
        make_read_option("decimal", "."),
        ", or ','.",
    )


def parse_column(
    strings: pl.Series,
    name: str,
    column_format: ColumnFormat,
    options: FileOptions,
    describe_row: Callable[[int], str],
) -> pl.Series:
    """Convert `strings` to the type in `column_format`. Raise InputError for a value that does not parse."""
    kind, style = column_format.kind, column_format.style
    strings = strings.str.strip_chars()
    strings = strings.set(strings.is_in(get_missing_tokens(options, kind)).fill_null(False), None)
    if kind in ("label", "empty"):
        return strings
    if kind == "date":
        values, expected = dates.parse_dates(strings, style or "ymd", column_format.first_year), "dates"
    elif kind == "boolean":
        values = strings.str.to_lowercase().replace_strict(_BOOLEANS, default=None).cast(bool)
        expected = "true and false"
    elif style == "clock":
        values, expected = dates.parse_clocks(strings), "clock times"
    else:
        values = _parse_numbers(strings, style or ".")
        expected = "numbers with a decimal comma" if style == "," else "numbers"
    if values.null_count() > strings.null_count():
        row = (values.is_null() & strings.is_not_null()).arg_true()[0]
        problem = f"Column {name!r} holds {expected}, but {describe_row(row)} has"
        raise make_invalid_cell_error(problem, strings[row], options)
    return values


def make_invalid_cell_error(problem: str, text: str, options: FileOptions) -> InputError:
    """Return the error for the cell `text`, which follows the words `problem` in the message."""
    return InputError(
        f"{problem} {text[:60]!r}. Correct it or, if it marks a missing value, list it in ",
        make_read_option("na", f"{options.na or 'NA'},{text[:60]}"),
        ". If the column is a factor, name it in ",
        Option("categorical"),
        ".",
    )


def coerce_numbers(column: pl.Series, decimal: str) -> pl.Series:
    """Cast `column` to floats without validating the positions of separators. Other text becomes null."""
    values = column.cast(float, strict=False)
    if column.dtype.is_numeric() or (decimal == "." and values.null_count() == column.null_count()):
        return values
    thousands = "," if decimal == "." else "."
    digits = column.str.replace_all(rf"[{thousands}{_GROUP_SEPARATORS}{_CURRENCY}\s]", "")
    return digits.str.replace_many(["−", ","], ["-", "."]).cast(float, strict=False)


def _parse_numbers(strings: pl.Series, decimal: str) -> pl.Series:
    if decimal == "." and (values := strings.cast(float, strict=False)).null_count() == strings.null_count():
        return values
    strings = strings.str.replace_all(INVISIBLE_CHARACTER, "")
    is_valid = strings.str.contains(_NUMBER[decimal].pattern).fill_null(True)
    return coerce_numbers(strings, decimal).set(~is_valid, None)
