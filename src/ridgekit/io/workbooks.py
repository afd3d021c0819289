"""Reader for one sheet of an Excel or OpenDocument workbook."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

import fastexcel
import polars as pl

from ridgekit.backend.resources import require_memory
from ridgekit.backend.text import escape_unprintable, format_list, format_suggestion
from ridgekit.errors import InputError, Message, TooLargeError
from ridgekit.io.dates import convert_seconds_to_days
from ridgekit.io.formats import FileChunk, FileReader
from ridgekit.io.header import HEADER_SEARCH_ROWS
from ridgekit.io.options import make_read_option
from ridgekit.io.row_filter import RowFilter

MAX_EMPTY_CELLS = 20_000_000
"""A sheet is loaded as a dense rectangle, at about 60 bytes per cell, including empty cells."""

_FIRST_YEARS = "^(1899|190[034])-"
"""A duration or a clock time loads as a date near the workbook's epoch, which is in 1900 or 1904."""
_DECLARED_LAST_CELL = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')
_NON_EMPTY_CELL = re.compile(rb'c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')


class WorkbookReader(FileReader):
    row_filter: RowFilter

    def _open_file(self) -> None:
        require_memory(20 * self.file_bytes, f"Reading {self.source}", "Save it as CSV, which is streamed.")
        try:
            workbook = fastexcel.read_excel(self.path.read_bytes())
            sheet_name, strings = self._select_sheet(workbook)
            columns = self._restore_exact_numbers(workbook, sheet_name, strings)
        except fastexcel.FastExcelError as error:
            reason = escape_unprintable(str(error).partition("\n")[0])
            raise InputError(f"{self.source} cannot be read as a workbook: {reason}") from None
        first_rows = pl.DataFrame(columns).head(HEADER_SEARCH_ROWS + (self.options.header or 0)).rows()
        self._locate_data([[(cell or "").strip() for cell in row] for row in first_rows])
        self.data = pl.DataFrame(dict(zip(self.header.names, columns, strict=True)))
        if self.options.sheet is None and len(workbook.sheet_names) > 1:
            option = make_read_option(
                "sheet", next(name for name in workbook.sheet_names if name != sheet_name)
            )
            note = Message(f"Sheet {sheet_name!r} of {self.source} was read. For another, say ", option, ".")
            self.notes.append(note)
            self.header.missing_column_hint = Message(" ", note)

    def _select_sheet(self, workbook: fastexcel.ExcelReader) -> tuple[str, pl.DataFrame]:
        """Return the name and cells of `options.sheet`, or else of the first visible, non-empty sheet."""
        names, requested = workbook.sheet_names, self.options.sheet
        if requested is not None:
            names_by_key = {str(j + 1): name for j, name in enumerate(names)} | {name: name for name in names}
            if str(requested) not in names_by_key:
                hint = format_suggestion(requested, names) or f" Its sheets are {format_list(names)}."
                raise InputError(f"{self.source} has no sheet {requested!r}.{hint}")
            names = [names_by_key[str(requested)]]
        for name in names:
            self._check_extent(name)
            sheet = _load_sheet(workbook, name, "string")
            if sheet.height and (requested is not None or sheet.visible == "visible"):
                return name, pl.DataFrame(sheet)
        raise InputError(f"{self.source} is empty.")

    def _restore_exact_numbers(
        self, workbook: fastexcel.ExcelReader, sheet_name: str, strings: pl.DataFrame
    ) -> list[pl.Series]:
        """Return the columns of `strings`, with its rounded numbers and date-formatted durations reloaded."""
        floats = pl.DataFrame(_load_sheet(workbook, sheet_name, "float")).get_columns()
        columns, durations = [], None
        for j, (text, number) in enumerate(zip(strings.iter_columns(), floats, strict=True)):
            is_inexact = (text.cast(pl.Float64, strict=False) != number).fill_null(False)  # "01" is preserved
            if text.str.contains(_FIRST_YEARS).any():
                if durations is None:
                    durations = pl.DataFrame(_load_sheet(workbook, sheet_name, "duration"))
                days = convert_seconds_to_days(durations.to_series(j).dt.total_seconds(fractional=True))
                if 2 * (days.abs() < 367).sum() > days.count():  # most dates are within a year of the epoch
                    number, is_inexact = days.fill_null(number), is_inexact | days.is_not_null()
            exact = number.cast(pl.String).zip_with(is_inexact, text)
            if self.options.decimal == ",":
                exact = exact.str.replace(".", ",", literal=True).zip_with(number.is_not_null(), exact)
            columns.append(exact.alias(text.name))
        return columns

    def _check_extent(self, sheet_name: str) -> None:
        """Reject a sheet with a cell far outside its table, whose dense rectangle would exhaust memory."""
        if not is_zipfile(self.path):
            return
        with ZipFile(self.path) as archive:
            if (member := _find_sheet_member(archive, sheet_name)) is None:
                return
            xml_bytes = archive.getinfo(member).file_size
            require_memory(2 * xml_bytes, f"Reading {self.source}", "Save it as CSV, which is streamed.")
            with archive.open(member) as xml:
                text = xml.read(2**16)
                # The declared extent also includes cells that only have a format.
                extent = _DECLARED_LAST_CELL.search(text)
                if (
                    extent
                    and _to_column_number(extent[1]) * int(extent[2]) <= MAX_EMPTY_CELLS + xml_bytes // 40
                ):
                    return
                cell_count, last_column, last_row = 0, b"A", 0
                while text:
                    cells = _NON_EMPTY_CELL.findall(text)
                    last_column = max(
                        {last_column, *(letters for letters, _ in cells)}, key=_to_column_number
                    )
                    cell_count, last_row = (
                        cell_count + len(cells),
                        max(last_row, int(cells[-1][1]) if cells else 0),
                    )
                    text = (block := xml.read(2**22)) and text[-200:] + block
        if _to_column_number(last_column) * last_row - cell_count > max(MAX_EMPTY_CELLS, cell_count):
            raise TooLargeError(
                f"Sheet {sheet_name!r} of {self.source} extends to column {last_column.decode()} and row "
                f"{last_row:,}, and has more than {MAX_EMPTY_CELLS:,} empty cells. Delete the cells outside "
                "the table."
            )

    def iter_chunks(self, names: Collection[str], dtypes: Mapping[str, Any]) -> Iterator[FileChunk]:
        skip_rows = self.row_filter.skip_rows
        yield *self.row_filter.filter_chunk(self.data.slice(skip_rows), skip_rows + 1, is_last=True), 1.0


def _load_sheet(workbook: fastexcel.ExcelReader, sheet_name: str, dtype: Any) -> fastexcel.ExcelSheet:
    return workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes=dtype)


def _to_column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


def _find_sheet_member(archive: ZipFile, sheet_name: str) -> str | None:
    """Return the member of an .xlsx `archive` that stores the sheet, or None."""
    index_members = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
    if not set(index_members) <= set(archive.namelist()):
        return None
    workbook, links = (ElementTree.fromstring(archive.read(member)) for member in index_members)
    tags = (tag for tag in workbook.iterfind(".//{*}sheet") if tag.get("name") == sheet_name)
    ids = [value for tag in tags for key, value in tag.items() if key.endswith("}id")]
    targets = [
        link.get("Target", "").lstrip("/").removeprefix("xl/") for link in links if link.get("Id") in ids
    ]
    return next((f"xl/{target}" for target in targets if f"xl/{target}" in archive.namelist()), None)
