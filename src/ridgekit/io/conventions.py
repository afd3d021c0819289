"""Detection of the decimal mark, date field order and century of a text column.

An explicit option takes precedence, then the table's own values, then the conventions of the training table.
A remaining ambiguity is an error.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ridgekit.backend.lazy import cached_property
from ridgekit.errors import InputError
from ridgekit.io import cells, dates
from ridgekit.io.cells import ColumnFormat
from ridgekit.io.frame import Frame
from ridgekit.io.options import Conventions, FileOptions

FrameScanner = Callable[[], Iterator[Frame]]
"""A function that starts a new pass over the unparsed rows of a column."""


@dataclass(eq=False)
class ConventionDetector:
    """The evidence that the columns of one table share. The fields are those of `Table`."""

    first_frame: Frame
    options: FileOptions
    training_conventions: Conventions | None
    sep: str | None
    is_untyped: bool
    sample_size: int
    notes: list[str]

    def detect_number_format(self, name: str, sample: list[str], scan_frames: FrameScanner) -> ColumnFormat:
        """Return the format of a column of numbers, booleans or times that begins with `sample`."""
        if sample and sample[0].lower() in ("true", "false"):
            return ColumnFormat("boolean")
        if any(map(dates.is_clock, sample[:5])) and dates.is_clock_sample(sample):
            self.notes.append(f"The clock times in {name!r} are counted in days.")
            return ColumnFormat("number", "clock")
        mark = (
            self.options.decimal
            or cells.detect_decimal_mark(sample)
            or self._infer_mark(name, sample, scan_frames)
        )
        if mark:
            return ColumnFormat("number", mark)
        return ColumnFormat("number", ambiguous_marks="," if self._is_point_decimal else ".,")

    @property
    def _is_point_decimal(self) -> bool:
        """Whether the point in 3.527 is unambiguous, as in a workbook or a comma-separated file."""
        return self.is_untyped and (
            self.sep is None or (self.sep == "," and len(self.first_frame.columns) > 1)
        )

    @cached_property
    def _observed_marks(self) -> set[str]:
        """The decimal marks in the first rows of all the numeric columns of a delimited file."""
        frame = self.first_frame
        heads = (
            frame.get_strings(name).head(self.sample_size).drop_nulls().to_list()
            for name in frame.non_numeric_names
        )
        with_marks = (head for head in (heads if self.sep else ()) if re.search("[.,]", "".join(head)))
        samples = (list(filter(None, map(str.strip, head))) for head in with_marks)
        return set(
            filter(None, (cells.detect_decimal_mark(s) for s in samples if cells.infer_kind(s) == "number"))
        )

    def _infer_mark(self, name: str, sample: list[str], scan_frames: FrameScanner) -> str | None:
        """Return the decimal mark of a column whose `sample` does not determine it, or None for integers."""
        ambiguous_value = next(filter(cells.AMBIGUOUS_NUMBER.fullmatch, sample), "")
        if len(self._observed_marks) == 1:
            (mark,) = self._observed_marks
            if ambiguous_value and mark not in ambiguous_value:
                self.notes.append(
                    f"In column {name!r}, {ambiguous_value} was read as a number in the thousands."
                )
            return mark
        is_workbook = self.is_untyped and self.sep is None
        training = {} if is_workbook else self.training_conventions or {}
        training_mark = training.get("decimal") if training.get("decimal") in (".", ",") else None
        # A file with a different separator may use a different locale.
        is_same_locale = self.sep in (None, training.get("sep")) or len(self.first_frame.columns) == 1
        inherited_mark = training_mark if is_same_locale else None
        if not ambiguous_value and inherited_mark != ",":
            return None
        may_use_comma = self.sep == ";" or self._observed_marks or training_mark == ","
        is_likely_point = "." in ambiguous_value and not may_use_comma
        if is_likely_point and (self._is_point_decimal or not self._has_short_integer(name)):
            return "."
        marks = (cells.detect_column_decimal_mark(frame.get_strings(name)) for frame in scan_frames())
        if column_mark := next(filter(None, marks), inherited_mark):
            return column_mark
        raise cells.make_ambiguous_number_error(name, _locate_value(name, ambiguous_value, scan_frames))

    def _has_short_integer(self, name: str) -> bool:
        """Return whether the first chunk has an integer such as 875, beside which 3.527 may mean 3527."""
        return bool(
            self.first_frame.get_strings(name).str.contains(r"^[^0-9]*[1-9][0-9]{0,2}[^0-9.,]*$").any()
        )

    def detect_date_format(self, name: str, sample: list[str], scan_frames: FrameScanner) -> ColumnFormat:
        """Return the format of the column `name` of dates, which begins with `sample`."""
        if not (candidates := dates.parse_by_order(dict.fromkeys(sample))):
            return ColumnFormat("date")
        distinct_dates: dict[str, None] = {}
        for frame in () if _is_unambiguous(candidates) else scan_frames():
            distinct_dates |= dict.fromkeys(dates.extract_distinct_dates(frame.get_strings(name)))
            if _is_unambiguous(candidates := dates.parse_by_order(distinct_dates) or candidates):
                break
        example = next(filter(dates.is_date, sample))
        training_order, first_year = self._get_training_date_format(name)
        valid_orders = dates.parse_by_order([example]) | candidates
        orders: list[str]
        if self.options.dates and self.options.dates in valid_orders:
            orders = [self.options.dates]
        else:
            orders = (
                [training_order]
                if training_order in candidates
                else dates.select_plausible_orders(candidates, example)
            )
        if len(orders) != 1:
            raise dates.make_ambiguous_order_error(name, _locate_value(name, example, scan_frames), orders)
        if self.training_conventions is not None:
            return ColumnFormat("date", orders[0], first_year=first_year)
        if (window_start := dates.infer_first_year({year for year, _, _ in valid_orders[orders[0]]})) is None:
            raise InputError(
                f"The two-digit years of column {name!r} do not form one range, so the century of "
                f"{_locate_value(name, example, scan_frames)} is ambiguous. Write the years in full."
            )
        return ColumnFormat("date", orders[0], first_year=window_start)

    def _get_training_date_format(self, name: str) -> tuple[str, int]:
        """Return the field order and first year of the training column `name`, or "" and the POSIX year."""
        date_formats = (self.training_conventions or {}).get("dates")
        match date_formats.get(name) if isinstance(date_formats, dict) else None:
            case [str(order), int(first_year)] if 0 < first_year < 9900:
                return order, first_year
        return "", dates.POSIX_FIRST_YEAR


def _is_unambiguous(candidates: Mapping[str, list[dates.DateFields]]) -> bool:
    """Return whether only one field order parses the dates, and all their years have four digits."""
    return len(candidates) == 1 and all(
        year >= 100 for parsed in candidates.values() for year, _, _ in parsed
    )


def _locate_value(name: str, value: str, scan_frames: FrameScanner) -> str:
    """Describe `value` and the first row of the column `name` that contains it, for an error message."""
    for frame in scan_frames():
        for row in (frame.get_strings(name).str.strip_chars() == value).arg_true().head(1):
            return f"{value!r} in {frame.describe_row(row)}"
    return repr(value)
