"""`Table`, which infers the kinds and formats of columns and yields the rows as typed frames."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from ridgekit.backend.lazy import cached_property
from ridgekit.errors import InputError
from ridgekit.io import cells, dates
from ridgekit.io.cells import ColumnFormat, Kind
from ridgekit.io.columns import Array, compute_missing_mask, get_column_kind, has_dtype_kind
from ridgekit.io.conventions import ConventionDetector
from ridgekit.io.frame import Frame, check_not_forked, from_memory, has_date_dtype
from ridgekit.io.options import Conventions, FileOptions
from ridgekit.io.sentinels import reject_sampled_sentinels
from ridgekit.io.totals import NO_TOTALS_OPTION, find_summary_row, select_evenly_spaced

_MAX_SAMPLE_SIZE = 200
"""The number of leading values from which a text column's kind is inferred, up to 1,000 columns."""


class Table:
    """The rows of a data frame. The subclass `FileTable` reads them from files.

    For prediction, `training_conventions` are the `conventions` of the model's training table.
    """

    is_file = False
    in_memory = True
    index: Any = None
    is_untyped = False
    """Whether the source has no column types, as a text file or a sheet."""
    sep: str | None = None

    def __init__(
        self, data: Any, options: FileOptions, training_conventions: Conventions | None = None
    ) -> None:
        self.options, self.training_conventions = options, training_conventions
        self._samples: dict[str, list[str]] = {}
        self._notes: list[str] = []
        self._factor_names: set[str] = set()
        self._decimal_marks: set[str] = set()
        self._date_formats: dict[str, list[Any]] = {}
        """The field order and the start of the 100-year window for each date column."""
        self._open_source(data)
        self._sample_size = min(
            _MAX_SAMPLE_SIZE, max(10, 1000 * _MAX_SAMPLE_SIZE // (len(self.header.names) or 1))
        )

    def _open_source(self, data: Any) -> None:
        self.header, self._first_frame, self.index = from_memory(data)

    @property
    def conventions(self) -> dict[str, Any]:
        """The formats detected so far, as JSON data. `open_table` uses them to parse new rows."""
        entries = {
            "na": self.options.na,
            "encoding": self.options.encoding,
            "dates": dict(self._date_formats) or None,
        }
        if len(self._decimal_marks) == 1:
            entries |= {"decimal": min(self._decimal_marks), "sep": self.sep}
        return {key: value for key, value in entries.items() if value is not None}

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(self._notes))

    @property
    def blank_row_count(self) -> int:
        """The number of blank rows skipped so far."""
        return 0

    def get_first_frame(self) -> Frame:
        """Return the first raw frame, with all columns."""
        return self._first_frame

    def iter_raw_frames(self, names: Collection[str]) -> Iterator[Frame]:
        """Yield the unparsed rows, with at least the columns `names`."""
        yield self._first_frame

    def scan_frames(self, names: Collection[str]) -> Iterator[Frame]:
        """Yield as `iter_raw_frames` does, but without reading the source again for the first frame."""
        yield self._first_frame
        yield from islice(self.iter_raw_frames(names), 1, None)

    def iter_typed_frames(
        self, names: Collection[str], formats: Mapping[str, ColumnFormat]
    ) -> Iterator[Frame]:
        """Yield the rows with text columns parsed by `formats`. There is one frame if `in_memory`."""
        frame = self._parse_text_columns(self._first_frame, formats)
        self._reject_total_row(frame, names)
        self._reject_sentinels(frame, [name for name in names if name not in self._factor_names])
        yield frame

    def _reject_sentinels(self, frame: Frame, names: Collection[str]) -> None:
        if self.options.na is None and self.training_conventions is None:
            reject_sampled_sentinels(frame, names)

    def screen_values(self, names: Sequence[str], values: Array) -> Array:
        """Return the matrix `values`, which accompanies the table, with sentinels handled as in a column."""
        frame = Frame(dict(zip(names, values.T, strict=True)), len(values), str, (), (list(names), values))
        self._reject_sentinels(frame, names)
        return np.asarray(frame.mask_sentinels(names, self.options.na_numbers).get_matrix(list(names)))

    def _reject_total_row(self, frame: Frame, names: Collection[str]) -> None:
        """Raise for a row of sums or averages in training data. Dropping it would misalign other arrays."""
        if self.options.totals and self.training_conventions is None and frame.row_count > 3:
            excluded_names = self._factor_names.union(frame.non_numeric_names)
            summed_names = select_evenly_spaced([name for name in names if name not in excluded_names], 8)
            if summary := find_summary_row([frame.get_numbers(name) for name in summed_names]):
                raise InputError(
                    f"In the data, {frame.describe_row(summary[0])} is the {summary[1]} of the others. "
                    "Remove it. If it is an observation, specify ",
                    NO_TOTALS_OPTION,
                    ".",
                )

    def _parse_text_columns(self, frame: Frame, formats: Mapping[str, ColumnFormat]) -> Frame:
        columns = {}
        for name in frame.non_numeric_names:
            if name in formats and frame.is_text(name):
                strings, column_format = frame.get_strings(name), formats[name]
                if mark := cells.detect_late_decimal_mark(
                    strings, name, column_format.ambiguous_marks, frame.describe_row
                ):
                    column_format = ColumnFormat("number", mark)
                    self._decimal_marks.add(mark)
                columns[name] = cells.parse_column(
                    strings, name, column_format, self.options, frame.describe_row
                )
        return frame.with_columns(columns)

    def sample_text_columns(self, names: Collection[str]) -> dict[str, list[str]]:
        """Return the first non-missing values of each text column among `names`."""
        text_names = [name for name in names if self._first_frame.is_text(name)]
        if unsampled_names := [name for name in text_names if name not in self._samples]:
            self._samples |= self._read_samples(unsampled_names)
        return {name: self._samples[name] for name in text_names}

    def _read_samples(self, names: list[str]) -> dict[str, list[str]]:
        samples: dict[str, list[str]] = {name: [] for name in names}
        missing_tokens = set(cells.get_missing_tokens(self.options, "number"))
        row_count, size = 0, self._sample_size
        for frame in self.scan_frames(names):
            for name in names:
                strings = frame.get_strings(name)
                strings = strings.drop_nulls() if strings.has_nulls() else strings  # 30 µs per call
                batches = (strings.slice(start, size).to_list() for start in range(0, len(strings), size))
                values = (
                    text
                    for text in map(str.strip, chain.from_iterable(batches))
                    if text not in missing_tokens
                )
                samples[name] += islice(values, size - len(samples[name]))
            row_count += frame.row_count
            min_size = size if row_count < 50 * _MAX_SAMPLE_SIZE else 1
            if not (names := [name for name in names if len(samples[name]) < min_size]):
                break
        return samples

    def infer_kinds(self, names: Collection[str]) -> dict[str, Kind]:
        """Return the kind of each column among `names` whose source dtype is not numeric."""
        non_numeric = [name for name in self._first_frame.non_numeric_names if name in names]
        text_kinds = {
            name: self._infer_text_kind(name, sample)
            for name, sample in self.sample_text_columns(non_numeric).items()
        }
        return text_kinds | {
            name: get_column_kind(self._first_frame.get_column(name))
            for name in non_numeric
            if name not in text_kinds
        }

    def _infer_text_kind(self, name: str, sample: list[str]) -> Kind:
        """Return the kind of a text column. In a typed source, strings that are all digits are labels."""
        if (kind := cells.infer_kind(sample)) != "number" or self.is_untyped:
            return kind
        check_not_forked()
        if all(text.isascii() and text.isdigit() for text in sample) and all(
            frame.get_strings(name).str.contains(r"^\s*[0-9]*\s*$").all()
            for frame in self.scan_frames([name])
        ):
            self._notes.append(f"Column {name!r} holds whole numbers as text, so it is taken as labels.")
            return "label"
        if not dates.is_clock_sample(sample):
            self._notes.append(f"Column {name!r} holds numbers as text, and was read as numbers.")
        return "number"

    def infer_formats(self, kinds: Mapping[str, Kind]) -> dict[str, ColumnFormat]:
        """Return the format in which each text column in `kinds` is parsed to its kind."""
        frame = self._first_frame
        self._factor_names.update(name for name, kind in kinds.items() if kind == "label")
        parses_labels = self.is_untyped or self.options.na is not None
        names = [
            name
            for name in frame.non_numeric_names
            if name in kinds and (parses_labels or kinds[name] != "label")
        ]
        for name in names:
            if frame.is_text(name):
                check_not_forked()
            elif kinds[name] == "date":
                self._record_century(name)
        samples = self.sample_text_columns([name for name in names if kinds[name] != "label"])
        formats = {
            name: ColumnFormat("label") for name in names if kinds[name] == "label" and frame.is_text(name)
        }
        return formats | {name: self._detect_format(name, kinds[name], samples[name]) for name in samples}

    @cached_property
    def _detector(self) -> ConventionDetector:
        return ConventionDetector(
            self._first_frame,
            self.options,
            self.training_conventions,
            self.sep,
            self.is_untyped,
            self._sample_size,
            self._notes,
        )

    def _detect_format(self, name: str, kind: Kind, sample: list[str]) -> ColumnFormat:
        """Return the format of a text column of dates or numbers, and record it for `conventions`."""
        detect = self._detector.detect_date_format if kind == "date" else self._detector.detect_number_format
        column_format = detect(name, sample, partial(self.scan_frames, [name]))
        if column_format.style in (".", ","):
            self._decimal_marks.add(column_format.style)
        elif kind == "date" and column_format.style and self.training_conventions is None:
            self._date_formats[name] = [column_format.style, column_format.first_year]
        return column_format

    def _record_century(self, name: str) -> None:
        """Record the 100-year window of a typed date column, for two-digit years in prediction data."""
        column: Any = self._first_frame.get_column(name)
        if self.training_conventions is None and has_dtype_kind(column, "M"):
            years = column[:: len(column) // 1000 + 1].astype("datetime64[Y]")
            if len(years := years[years == years].astype(int) + 1970):
                self._date_formats[name] = ["", dates.infer_first_year([int(years.min()), int(years.max())])]

    def find_empty_columns(self, names: Collection[str]) -> list[str]:
        """Return the typed columns among `names` in which every value is missing."""
        for frame in self.scan_frames(names):
            columns = ((name, frame.get_column(name)) for name in names)
            names = [
                name
                for name, column in columns
                if compute_missing_mask(column[:1]).all() and compute_missing_mask(column).all()
            ]
            if not names:
                break
        return list(names)


def find_date_columns(table: Table) -> list[str]:
    """Return the names of the date columns, identified by their dtypes or by their first values."""
    frame = table.get_first_frame()
    typed_names = [name for name in frame.non_numeric_names if has_date_dtype(frame.columns[name])]
    samples = table.sample_text_columns([name for name in frame.non_numeric_names if name not in typed_names])
    return typed_names + [name for name, sample in samples.items() if cells.infer_kind(sample) == "date"]
