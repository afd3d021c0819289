"""Removal of blank rows, totals, averages and footnotes below the header of a text file or a sheet."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from ridgekit.errors import InputError, TooLargeError
from ridgekit.io import cells
from ridgekit.io.columns import Array
from ridgekit.io.dates import is_clock, is_date
from ridgekit.io.header import Grid, make_second_table_error
from ridgekit.io.options import FileOptions
from ridgekit.io.totals import NO_TOTALS_OPTION, find_average_row, find_total_row, select_evenly_spaced

MAX_BLANK_ROWS = 2**22
"""Four times the row count of a sheet, all of which Excel may export."""
_MAX_SUMMED_COLUMNS = 12
"""Enough numeric columns to detect a total. Half as many are summed in a file with several chunks."""

SingleFieldMask = Callable[[], list[bool]]
"""A function that returns, for each row of a chunk, whether its line has no separator."""


class RowFilter:
    """A filter for the chunks of one file, which must be passed in order.

    `sample_rows` are the first rows below the header, and `skip_rows` counts the rows above them. With
    `is_prediction`, the output must stay aligned with the user's table. Notes are appended to `notes`.
    """

    def __init__(
        self,
        sample_rows: Grid,
        skip_rows: int,
        source: str,
        options: FileOptions,
        is_prediction: bool,
        notes: list[str],
    ) -> None:
        self.sample_rows, self.skip_rows = sample_rows, skip_rows
        self.source, self.is_prediction, self.notes = source, is_prediction, notes
        self._finds_totals = options.totals
        self.missing_tokens = set(cells.get_missing_tokens(options, "number"))
        self.blank_row_count = 0
        """The number of rows skipped between the header and the last data row read."""
        column_count = max(map(len, sample_rows), default=0)
        candidates = select_evenly_spaced(range(column_count), 3 * _MAX_SUMMED_COLUMNS)
        self._summed_indices: Sequence[int] = [j for j in candidates if self._infer_kind(j) == "number"]
        numeric_cells = [cell for j in self._summed_indices for cell in self._get_sample(j)]
        self._decimal = options.decimal or cells.detect_decimal_mark(numeric_cells) or "."
        self._dropped_indices: dict[int, Array] = {}
        """The indices of the rows that are not data in each chunk, keyed by its first row number."""
        self._retained_count = 0
        self._column_sums: Array = np.zeros(1)
        self._column_counts: Array = np.zeros(1)
        self._first_chunk: tuple[Array, Array] | None = None
        """The summed columns and the row numbers of the first chunk."""

    def _get_sample(self, j: int) -> list[str]:
        return [row[j] for row in self.sample_rows if j < len(row) and row[j] not in self.missing_tokens]

    def _infer_kind(self, j: int) -> cells.Kind:
        return cells.infer_kind(self._get_sample(j))

    def _is_label(self, cell: object) -> bool:
        text = cell.strip() if isinstance(cell, str) else ""
        return bool(text) and not (
            text in self.missing_tokens or cells.is_number(text) or is_date(text) or is_clock(text)
        )

    def filter_chunk(
        self, data: pl.DataFrame, first_row: int, is_last: bool, get_single_field_mask: SingleFieldMask = list
    ) -> tuple[pl.DataFrame, Array]:
        """Return the data rows of a chunk that starts at row number `first_row`, and their row numbers."""
        row_numbers = np.arange(first_row, first_row + data.height)
        if first_row not in self._dropped_indices:
            if not self._dropped_indices:
                max_count = _MAX_SUMMED_COLUMNS // (1 if is_last else 2)
                self._summed_indices = select_evenly_spaced(self._summed_indices, max_count)
            retained = self._compute_retained_mask(data, row_numbers, is_last, get_single_field_mask)
            self._dropped_indices[first_row] = np.flatnonzero(~retained)
        if not len(dropped := self._dropped_indices[first_row]):
            return data, row_numbers
        indices = np.delete(np.arange(data.height), dropped)
        return data[indices], row_numbers[indices]

    def _compute_retained_mask(
        self, data: pl.DataFrame, row_numbers: Array, is_last: bool, get_single_field_mask: SingleFieldMask
    ) -> Array:
        is_blank = compute_blank_mask(data)
        # In a file with one column, an empty line represents a missing value.
        retained = np.ones_like(is_blank) if data.width == 1 or self.is_prediction else ~is_blank
        retains_blank_rows = self.is_prediction and data.width > 1 and is_blank.any()
        if retains_blank_rows and len(is_single_field := get_single_field_mask()) == data.height:
            retained &= ~(is_blank & is_single_field)
        stop = data.height
        if is_last:
            non_blank = np.flatnonzero(~is_blank).tolist()
            min_count = 0 if self._retained_count else 1  # a file's only row is not a footnote
            while len(non_blank) > min_count and self._is_footnote(
                data, non_blank[-1], get_single_field_mask
            ):
                self._add_note(data, row_numbers, non_blank.pop(), "is a footnote")
            stop = non_blank[-1] + 1 if non_blank else 0
            retained[stop:] = False
        data_row_count = self._retained_count + (~is_blank).sum()
        if is_blank.any() and row_numbers[-1] - self.skip_rows - 3 * data_row_count > MAX_BLANK_ROWS:
            raise make_blank_file_error(self.source)
        total = self._find_total(data.head(stop), row_numbers, is_blank[:stop], is_last)
        self._retained_count += int(retained.sum())
        if retained.any():
            self.blank_row_count = int(row_numbers[retained][-1]) - self.skip_rows - self._retained_count
        if total is not None:
            total_index, statistic = total
            self._add_note(data, row_numbers, total_index, f"is the {statistic} of the others")
            retained[total_index] = False
            if total_index == stop - 1:
                retained[np.flatnonzero(~is_blank[:total_index]).max(initial=-1) + 1 :] = False
        return retained

    def _add_note(self, data: pl.DataFrame, row_numbers: Array, i: int, reason: str) -> None:
        label = next(filter(self._is_label, data.row(i)), None)
        heading = f", headed {label.strip()[:40]!r}," if label else ""
        self.notes.append(f"Row {row_numbers[i]} of {self.source}{heading} {reason}, and was left out.")

    def _is_footnote(self, data: pl.DataFrame, i: int, get_single_field_mask: SingleFieldMask) -> bool:
        """Return whether row `i` has only labels: one unique label, or any under numbers or dates."""
        non_empty = {j: cell for j, cell in enumerate(data.row(i)) if cell is not None and str(cell).strip()}
        if data.width == 1 or not all(map(self._is_label, non_empty.values())):
            return False
        if any(self._infer_kind(j) in ("number", "date") for j in non_empty):
            return True
        is_single_label = len(non_empty) == 1 and _is_unique(data, i, min(non_empty))
        return is_single_label and (not self.is_prediction or get_single_field_mask()[i : i + 1] == [True])

    def _find_total(
        self, data: pl.DataFrame, row_numbers: Array, is_blank: Array, is_last: bool
    ) -> tuple[int, str] | None:
        """Return the index of a summary row, and "sum" or "average". Raise if it cannot be dropped."""
        if not self._summed_indices or not data.height:
            return None
        columns = [data.to_series(j) for j in self._summed_indices if j < data.width]
        values = np.array([cells.coerce_numbers(column, self._decimal).to_numpy() for column in columns]).T
        values[np.isinf(values)] = np.nan
        self._reject_second_table(columns, row_numbers, is_blank, np.isnan(values).all(axis=1))
        if not self._finds_totals:
            return None
        self._column_sums = self._column_sums + np.nansum(values, axis=0)
        self._column_counts = self._column_counts + (values == values).sum(axis=0)
        if is_last:
            has_unique_label = self._has_unique_label(data)
            if (index := find_total_row(values, self._column_sums - values, has_unique_label)) is not None:
                return index, "sum"
            index = find_average_row(values, self._column_sums, self._column_counts, has_unique_label)
            if index == len(values) - 1:
                return len(values) - 1, "average"
            self._reject_inner_summary(index, row_numbers, "average")
        if self._first_chunk is None:
            self._first_chunk = values, row_numbers
            preceding_sums = np.nancumsum(values, axis=0) - values
            preceding_sums[:4] = np.nan  # in 1, 2, 3 the last value is not a subtotal
            self._reject_inner_summary(find_total_row(values, preceding_sums), row_numbers, "sum")
        elif is_last:
            values, row_numbers = self._first_chunk
            self._reject_inner_summary(find_total_row(values, self._column_sums - values), row_numbers, "sum")
        return None

    def _reject_inner_summary(self, index: int | None, row_numbers: Array, statistic: str) -> None:
        if not self.is_prediction and index is not None:
            raise InputError(
                f"Row {row_numbers[index]} of {self.source} is the {statistic} of other rows, and more rows "
                "follow it. Remove the rows that are not data. If it is an observation, specify ",
                NO_TOTALS_OPTION,
                ".",
            )

    def _has_unique_label(self, data: pl.DataFrame) -> bool:
        """Return whether the last row has a unique label, in a column that is not a row identifier."""
        j = next((j for j, cell in enumerate(data.row(-1)) if self._is_label(cell)), None)
        if j is None or not _is_unique(data, data.height - 1, j):
            return False
        sample = self._get_sample(j)
        return cells.infer_kind(sample) != "label" or len(set(sample)) < len(sample) or len(sample) < 10

    def _reject_second_table(
        self, columns: Sequence[pl.Series], row_numbers: Array, is_blank: Array, is_non_numeric: Array
    ) -> None:
        """Raise for a second header: several labels in numeric columns, or one just after a blank row."""
        for i in np.flatnonzero(is_non_numeric & ~is_blank)[: 10**4].tolist():
            labels = set(filter(self._is_label, (column[i] for column in columns)))
            if len(labels) > (0 if is_blank[max(i - 3, 0) : i].any() else 1) and not is_non_numeric[:i].all():
                raise make_second_table_error(self.source, row_numbers[i])


def _is_unique(data: pl.DataFrame, i: int, j: int) -> bool:
    """Return whether the value in row `i` of column `j` occurs only once in that column."""
    return (data.to_series(j) == data[i, j]).sum() == 1


def make_blank_file_error(source: str) -> TooLargeError:
    return TooLargeError(f"{source} has millions of empty lines or cells, and little data. Remove them.")


def compute_blank_mask(data: pl.DataFrame) -> Array:
    """Return a mask of the rows whose cells are all null or whitespace."""
    is_blank = np.ones(data.height, dtype=bool)
    for column in data.iter_columns():
        is_empty = (
            column.str.strip_chars().fill_null("") == "" if column.dtype == pl.String else column.is_null()
        )
        is_blank &= is_empty.to_numpy()
        if not is_blank.any():
            break
    return is_blank
