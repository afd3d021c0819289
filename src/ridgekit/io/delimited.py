"""Reader for CSV, TSV and other delimited text, split into chunks at line ends."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice
from typing import IO, Any

import numpy as np
import polars as pl

from ridgekit.errors import InputError, TooLargeError
from ridgekit.io import formats
from ridgekit.io.cells import is_number
from ridgekit.io.compression import open_decompressed
from ridgekit.io.formats import FileChunk, FileReader
from ridgekit.io.header import (
    HEADER_SEARCH_ROWS,
    SEPARATORS,
    CsvError,
    detect_separator,
    iter_csv_rows,
    make_second_table_error,
    make_short_header_error,
    parse_first_rows,
)
from ridgekit.io.options import make_read_option
from ridgekit.io.row_filter import RowFilter, compute_blank_mask, make_blank_file_error

MAX_ROW_BYTES = 2**26
MAX_COLUMNS = 1_000_000
"""More than the markers of a genotyping array."""
_MAX_BLANK_BYTES = 2**22
"""The limit on consecutive whitespace. The million empty lines that a sheet can have take half of this."""
_MAX_ABSENT_CELLS = 2**25
"""The limit per chunk. A line with too few separators still takes 16 bytes for each column."""
_HEAD_BYTES = 2**22
_JSON_AND_XML_PREFIXES = ('{"', "[{", "{\n", "[\n", "<?", "<!")
_ENCODINGS_BY_BOM = {
    (codecs.BOM_UTF8,): "utf-8",
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}


class _Utf8Transcoder:
    """A stream in any encoding and with any line ending, read as UTF-8 with line feeds."""

    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        self.text = io.TextIOWrapper(stream, encoding)

    def read(self, size: int) -> bytes:
        return self.text.read(size).encode()

    def readline(self, size: int) -> bytes:
        return self.text.readline(size).encode()


class DelimitedReader(FileReader):
    row_filter: RowFilter
    sep: str

    def _open_file(self) -> None:
        self._failed_parses: set[tuple[int, frozenset[Any]]] = set()
        """The first row number and the dtypes of each chunk that polars could not parse."""
        with self.path.open("rb") as file:
            prefix = (stream := open_decompressed(file)).read(_HEAD_BYTES)
            self.is_compressed = stream is not file
        self.encoding = next(
            (name for marks, name in _ENCODINGS_BY_BOM.items() if prefix.startswith(marks)),
            self.options.encoding or "utf-8",
        )
        start = prefix[:256].decode(self.encoding, "replace").removeprefix("\ufeff")
        if "\0" in start[:64].partition("\n")[0] or start.lstrip()[:2] in _JSON_AND_XML_PREFIXES:
            raise InputError(f"{self.source} is not a table in any supported format.")
        has_cr_line_ends = b"\r" in prefix.replace(b"\r\n", b"")
        self.needs_transcoding = codecs.lookup(self.encoding).name != "utf-8" or has_cr_line_ends
        line_count = HEADER_SEARCH_ROWS + (self.options.header or 0)
        head = self._read_head(line_count)
        self.sep = self.options.sep or detect_separator(head)
        grid = parse_first_rows(head, self.sep, line_count)
        if grid and "".join(grid[0][:1]).lower().startswith("sep="):
            grid[0] = []
        self._locate_data(grid)
        # R's write.table omits the header field of the row names, but it quotes those names.
        skip_rows = self.row_filter.skip_rows
        fields = grid[skip_rows - 1] if skip_rows else self.header.names
        is_short = len(fields) < len(self.header.names) and self.header.row_name_columns
        if is_short and self.sep == "," and any(fields[:1]) and '\n"' not in head:
            raise make_short_header_error(self.source)

    def _read_head(self, line_count: int) -> str:
        """Return the first `line_count` lines. For very long lines, return enough to detect the header."""
        head = ""
        with self._open_stream() as (stream, _):
            while (count := head.count("\n")) < line_count and (len(head) < _HEAD_BYTES or count < 8):
                if not (text := self._read_rows(stream, max(2**14, len(head) // 2)).decode()):
                    break
                head += text
        return head.removeprefix("\ufeff")

    @contextmanager
    def _open_stream(self) -> Iterator[tuple[Any, IO[bytes]]]:
        """Yield the content as a UTF-8 stream, and the underlying file."""
        try:
            with self.path.open("rb") as file:
                stream = open_decompressed(file)
                yield _Utf8Transcoder(stream, self.encoding) if self.needs_transcoding else stream, file
        except UnicodeDecodeError:
            raise self._make_decoding_error() from None

    def _make_decoding_error(self) -> InputError:
        """Return an error that names the first row with a byte that is invalid in `encoding`."""
        with self.path.open("rb") as file:
            lines = io.TextIOWrapper(open_decompressed(file), self.encoding, "replace")
            rows = enumerate(iter_csv_rows(lines, self.sep or ","), 1)
            row_number, cell = next((i, cell) for i, row in rows for cell in row if "\ufffd" in cell)
        return InputError(
            f"The text in row {row_number} of {self.source} is not valid {self.encoding}: {cell[:60]!r}. "
            "Specify the file's encoding, as in ",
            make_read_option("encoding", "cp1252"),
            " for Western European text or 'cp1251' for Cyrillic. If its rows have different encodings, "
            "convert them to one first.",
        )

    def estimate_bytes(self, limit: int) -> int:
        if not self.is_compressed:
            return self.file_bytes
        with self.path.open("rb") as file:
            stream, byte_count = open_decompressed(file), 0
            while byte_count <= limit and (block := stream.read(2**22)):
                byte_count += len(block)
        return byte_count

    def _read_rows(self, stream: IO[bytes], size: int, prefix: bytes = b"") -> bytes:
        """Return `prefix` and about `size` more bytes, up to a line end outside quotes."""
        blocks, remaining_bytes = [stream.read(size)], MAX_ROW_BYTES
        quote_count = blocks[0].count(b'"') if b'"' in blocks[0] else 0
        # A count that stays odd for 1000 lines is an unmatched quote, such as an inch mark.
        while blocks[-1] and len(blocks) < 1000 and (len(blocks) == 1 or quote_count % 2):
            blocks.append(line := stream.readline(remaining_bytes))
            quote_count, remaining_bytes = quote_count + line.count(b'"'), remaining_bytes - len(line)
            if remaining_bytes <= 0:
                raise TooLargeError(
                    f"{self.source} has a row of more than {MAX_ROW_BYTES:,} bytes, or a quote that is not "
                    "closed."
                )
            if len(line) > MAX_COLUMNS and _estimate_field_count(line) > MAX_COLUMNS:
                raise TooLargeError(f"{self.source} has more than {MAX_COLUMNS:,} columns.")
        return b"".join([prefix, *blocks])

    def iter_chunks(self, names: Collection[str], dtypes: Mapping[str, Any]) -> Iterator[FileChunk]:
        chunk_bytes, first_row = formats.CHUNK_BYTES // 2, self.row_filter.skip_rows + 1
        with self._open_stream() as (stream, file):
            lines = iter(lambda: stream.readline(MAX_ROW_BYTES).decode().removeprefix("\ufeff"), "")
            list(islice(iter_csv_rows(lines, self.sep), self.row_filter.skip_rows))  # titles and the header
            # The first chunk is small, since it is also the sample for type inference.
            sample_bytes = min(chunk_bytes, max(2**19, 250 * len(self.header.names)))
            chunk = self._read_rows(stream, sample_bytes).removeprefix(codecs.BOM_UTF8)
            while True:
                # A short tail is appended to the chunk, so that totals and footnotes are in the last chunk.
                lookahead = self._read_rows(stream, chunk_bytes // 2**8 + 2**8)
                if is_last := not (next_row := self._read_rows(stream, 1)):
                    chunk += lookahead
                data = self._parse_chunk(chunk, first_row, dtypes)
                get_mask = cache(partial(self._compute_single_field_mask, chunk))
                fraction_read = file.tell() / max(self.file_bytes, 1)
                yield *self.row_filter.filter_chunk(data, first_row, is_last, get_mask), fraction_read
                if is_last:
                    return
                first_row += data.height
                chunk = self._read_rows(stream, chunk_bytes, lookahead + next_row)

    def _compute_single_field_mask(self, chunk: bytes) -> list[bool]:
        return [len(row) < 2 for row in iter_csv_rows(chunk.decode(), self.sep)]

    def _parse_chunk(self, chunk: bytes, first_row: int, dtypes: Mapping[str, Any]) -> pl.DataFrame:
        """Parse `chunk` with the first of three parsers that accepts it.

        1. polars with the numeric `dtypes`, which is about 3 times as fast as 2.
        2. polars with all columns as strings, which is about 10 times as fast as 3.
        3. The csv module, which accepts irregular rows and reports the row number of an error.
        """
        line_count = int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
        has_blank_tail = chunk[-64:].isspace() and len(chunk) - len(chunk.rstrip()) > _MAX_BLANK_BYTES
        if has_blank_tail or line_count * len(self.header.names) - len(chunk) > _MAX_ABSENT_CELLS:
            raise make_blank_file_error(self.source)
        data = (
            self._parse_with_polars(chunk, first_row, dtypes) if dtypes and self.options.na is None else None
        )
        # A row of NAs is data and an empty line is not, but only strings distinguish the two.
        if data is None or (compute_blank_mask(data).any() and b"NA" in chunk):
            data = self._parse_with_polars(chunk, first_row, {})
        if data is None:
            data = self._parse_with_csv(chunk.decode(), first_row)
        if data.height < line_count:
            self._reject_merged_rows(data, first_row)
        return data

    def _parse_with_polars(
        self, chunk: bytes, first_row: int, dtypes: Mapping[str, Any]
    ) -> pl.DataFrame | None:
        """Return `chunk` parsed with `dtypes` and otherwise as strings, or None if polars cannot parse it."""
        # If the rows cannot be split into strings, they cannot be split with any dtypes.
        key, string_key = (first_row, frozenset(dtypes.items())), (first_row, frozenset[Any]())
        needs_space_skipping = self.sep == " " or f'{self.sep} "'.encode() in chunk[: 2**16]
        if needs_space_skipping or key in self._failed_parses or string_key in self._failed_parses:
            return None
        schema = {name: dtypes.get(name, pl.String) for name in self.header.names}
        null = "NA" if dtypes and b"N" in chunk else None
        try:
            return pl.read_csv(chunk, has_header=False, separator=self.sep, schema=schema, null_values=null)
        except pl.exceptions.PolarsError as error:
            is_conversion_error = re.search("as dtype `[fi]64`", str(error))
            self._failed_parses.add(key if is_conversion_error else string_key)
            return None

    def _parse_with_csv(self, text: str, first_row: int) -> pl.DataFrame:
        """Return `text` parsed as strings, allowing unmatched quotes and trailing separators."""
        column_count = len(self.header.names)
        rows: list[list[str]] = []
        try:
            for row in iter_csv_rows(text, self.sep, strict=True):
                if any(cell.strip() for cell in row[column_count:]):
                    raise self._make_extra_fields_error(row, first_row + len(rows), rows[-3:])
                rows.append(row[:column_count] + [""] * (column_count - len(row)))
        except CsvError as error:
            raise InputError(
                f"Row {first_row + len(rows)} of {self.source} cannot be parsed ({error}). Check its quotes."
            ) from None
        return pl.DataFrame(rows, schema=dict.fromkeys(self.header.names, pl.String), orient="row")

    def _make_extra_fields_error(
        self, row: list[str], row_number: int, previous_rows: list[list[str]]
    ) -> InputError:
        if not all(map(any, previous_rows)) and not any(map(is_number, row)):
            return make_second_table_error(self.source, row_number)
        return InputError(
            f"Row {row_number} of {self.source} has {len(row)} fields, but the header has "
            f"{len(self.header.names)}. Quote any value that contains {self.sep!r}, or specify the "
            "separator, as in ",
            make_read_option("sep", ";"),
            ".",
        )

    def _reject_merged_rows(self, data: pl.DataFrame, first_row: int) -> None:
        """Raise if two unmatched quotes, such as ditto marks, merged the rows between them into one field."""
        for column in data.select(pl.col(pl.String)).iter_columns():
            newline_counts = column.str.count_matches("\n", literal=True)
            if not newline_counts.sum():
                continue
            separator_counts = column.str.count_matches(self.sep, literal=True).cast(int)
            excess = separator_counts - newline_counts * (data.width - 1)
            starts_at_field_end = column.str.strip_chars_start(" \r").str.head(1).is_in([self.sep, "\n"])
            has_full_rows = (excess == 0) & (newline_counts > 1) & (data.width > 2)
            is_merged = (newline_counts > 0) & (excess >= 0) & (starts_at_field_end | has_full_rows)
            for i in is_merged.arg_true().head(1):
                raise InputError(
                    f"A quote in row {first_row + i} of {self.source} is closed only {newline_counts[i]:,} "
                    "lines later, which merges those rows into one cell. Remove unmatched quotes, and "
                    "replace ditto marks with values."
                )


def _estimate_field_count(line: bytes) -> int:
    """Estimate without knowing the separator. Spaces count a tenth, since a long text cell has many."""
    return max(map(line.count, SEPARATORS.strip(" ").encode())) or line.count(b" ") // 10
