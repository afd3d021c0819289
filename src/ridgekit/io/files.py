"""A `Table` backed by a local file, a directory of files or standard input."""

from __future__ import annotations

import lzma
import os
import shutil
import sys
import tempfile
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import polars as pl

from ridgekit.backend.lazy import cached_property
from ridgekit.backend.progress import create_progress_bar
from ridgekit.backend.text import escape_unprintable, format_list, format_suggestion
from ridgekit.backend.threads import check_not_forked
from ridgekit.errors import InputError, RidgeError
from ridgekit.io.cells import ColumnFormat
from ridgekit.io.columns import Array, has_dtype_kind
from ridgekit.io.compression import is_hidden, open_decompressed
from ridgekit.io.delimited import DelimitedReader
from ridgekit.io.formats import FileReader
from ridgekit.io.frame import Frame, from_polars
from ridgekit.io.header import CsvError
from ridgekit.io.options import make_read_option
from ridgekit.io.sentinels import reject_sentinel, summarize_extremes
from ridgekit.io.signatures import PREFIX_BYTES, identify_format
from ridgekit.io.table import Table

STREAMING_THRESHOLD_BYTES = 2**28
"""Files whose content exceeds this many bytes are streamed."""

_TABLE_SUFFIXES = (
    ".csv .tsv .tab .txt .dat .data .gz .bz2 .xz .zst .zip .parquet .pq .parq .feather .arrow "
    ".xlsx .xlsm .xlsb .xls .ods .dta .sav .zsav .sas7bdat .xpt"
)
_NATIVE_DTYPES = {
    ColumnFormat("number", "."): pl.Float64,
    ColumnFormat("number", None, ","): pl.Float64,
    # A point may be a thousands separator, so it must not parse.
    ColumnFormat("number", None, ".,"): pl.Int64,
}
"""The column formats that polars can parse directly."""
_MAX_FILE_NOTES = 10


@contextmanager
def _convert_read_errors(source: str) -> Iterator[None]:
    """Raise InputError for the exceptions that libraries raise for an unreadable or corrupt file."""
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{source} is not text in the expected encoding. Specify its encoding, as in ",
            make_read_option("encoding", "cp1252"),
            ".",
        ) from None
    except _get_read_error_types() as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"Cannot read {source}: {escape_unprintable(reason).rstrip('.')}.") from None


def _get_read_error_types() -> tuple[type[Exception], ...]:
    arrow_errors = [sys.modules["pyarrow"].ArrowException] if "pyarrow" in sys.modules else []
    archive_errors = EOFError, zlib.error, lzma.LZMAError, BadZipFile, ParseError
    return OSError, CsvError, pl.exceptions.PolarsError, *archive_errors, *arrow_errors


class FileTable(Table):
    is_file = True

    def _open_source(self, location: str | os.PathLike[str]) -> None:
        check_not_forked()
        table_files, other_files = self._list_files(os.fspath(location))
        self.readers = [self._open_reader(path, source) for path, source in table_files.items()]
        first_reader = self.readers[0]
        self.header, self.is_untyped, self.sep = (
            first_reader.header,
            first_reader.row_filter is not None,
            first_reader.sep,
        )
        self._byte_counts: list[int] = []
        for reader in self.readers:
            if unmatched_names := reader.header.name_set ^ self.header.name_set:
                raise InputError(
                    f"Only one of {first_reader.source} and {reader.source} has a column "
                    f"{min(unmatched_names)!r}."
                )
            if (reader.row_filter is not None) != self.is_untyped:
                raise InputError(f"{first_reader.source} and {reader.source} are in different formats.")
            with _convert_read_errors(reader.source):
                self._byte_counts.append(reader.estimate_bytes(STREAMING_THRESHOLD_BYTES))
        labeled_readers: list[Any] = [
            reader for reader in self.readers if reader.format_name in ("dta", "sav")
        ]
        if labeled_readers:
            from ridgekit.io.value_labels import apply_value_labels

            self._notes += apply_value_labels(labeled_readers, self.training_conventions)
        self._check_skipped_files(other_files)
        self.in_memory = sum(self._byte_counts) <= STREAMING_THRESHOLD_BYTES
        if len(self.readers) > 1 and "=" in first_reader.path.parent.name:
            self._notes.append(
                f"Folder names such as {first_reader.path.parent.name!r} are not read as columns."
            )
        self._checked_names: set[str] = set()

    def _open_reader(self, path: Path, source: str) -> FileReader:
        """Return a reader for the format that the file's magic bytes identify, whatever its extension."""
        with _convert_read_errors(source):
            with path.open("rb") as file:
                prefix = (stream := open_decompressed(file)).read(PREFIX_BYTES)
                if (format_name := identify_format(prefix, source)) != "text" and stream is not file:
                    path = self._copy_to_temporary_file(stream, prefix)
            reader_class = _import_reader_class(format_name)
            return reader_class(path, source, format_name, self.options, self.training_conventions)

    def _check_skipped_files(self, files: Mapping[Path, str]) -> None:
        """Raise for a skipped file with the table's columns: it may be more rows, or a backup."""
        for path, source in files.items():
            try:
                names = self._open_reader(path, source).header.name_set
            except RidgeError:  # not a table, as its extension indicates
                continue
            if names == self.header.name_set:
                raise InputError(
                    f"{source} has the columns of the other tables, but not a table's extension. "
                    "Rename it to include it, or move it."
                )
        if files:
            self._notes.append(
                f"Files that are not tables were skipped: {format_list(list(files.values()))}."
            )

    def _list_files(self, location: str) -> tuple[dict[Path, str], dict[Path, str]]:
        """Return the table files and the other files at `location`, each mapped to its name in messages."""
        if location == "-":
            if sys.stdin is None:
                raise InputError("Standard input is closed.")
            return {self._copy_to_temporary_file(sys.stdin.buffer): "standard input"}, {}
        source = repr(location if len(location) < 200 else location[:200] + "...")
        path = Path(os.path.abspath(os.path.expanduser(location)))
        with _convert_read_errors(source):
            if not location or not os.path.exists(path):
                siblings = os.listdir(path.parent) if os.path.isdir(path.parent) else []
                hint = (
                    " Only local files are read."
                    if "://" in location
                    else format_suggestion(path.name, siblings)
                )
                raise InputError(f"There is no file {source}.{hint}")
            if path.is_fifo():
                with path.open("rb") as pipe:
                    return {self._copy_to_temporary_file(pipe): source}, {}
            if path.is_file():
                return {path: source}, {}
            relative_paths = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
        files = {
            path / file: repr(os.path.join(location, file))
            for file in relative_paths
            if not is_hidden(file.parts)
        }
        table_files = {file: files[file] for file in files if file.suffix.lower() in _TABLE_SUFFIXES.split()}
        if not table_files:
            raise InputError(f"{source} is neither a file nor a directory of tables, such as CSV files.")
        return table_files, {file: files[file] for file in files if file not in table_files}

    def _copy_to_temporary_file(self, stream: IO[bytes], prefix: bytes = b"") -> Path:
        """Copy `prefix` and a non-seekable `stream` to a temporary file that is deleted with the table."""
        descriptor, name = tempfile.mkstemp(prefix="ridgekit-")
        weakref.finalize(self, os.unlink, name)
        with open(descriptor, "wb") as file:
            file.write(prefix)
            shutil.copyfileobj(stream, file)
        return Path(name)

    @property
    def notes(self) -> list[str]:
        notes = [note for reader in self.readers for note in reader.notes]
        if len(notes) > _MAX_FILE_NOTES:
            notes[_MAX_FILE_NOTES:] = [f"There are {len(notes) - _MAX_FILE_NOTES:,} more such notes."]
        return notes + super().notes

    @property
    def blank_row_count(self) -> int:
        return sum(reader.row_filter.blank_row_count for reader in self.readers if reader.row_filter)

    @cached_property
    def _first_frame(self) -> Frame:  # type: ignore[override]
        return next(self.iter_raw_frames(self.header.names))

    def iter_raw_frames(self, names: Collection[str]) -> Iterator[Frame]:
        return (frame for frame, _ in self._iter_chunks(names, {}))

    def _iter_chunks(
        self, names: Collection[str], dtypes: Mapping[str, Any]
    ) -> Iterator[tuple[Frame, float]]:
        """Yield each chunk of each file, with the fraction of all the bytes that has been read."""
        bytes_read, total_bytes = 0, max(sum(self._byte_counts), 1)
        for reader, byte_count in zip(self.readers, self._byte_counts, strict=True):
            with _convert_read_errors(reader.source):
                for data, row_numbers, fraction_read in reader.iter_chunks(set(names), dtypes):
                    frame = from_polars(
                        data, data.columns, partial(_describe_row, reader.source, row_numbers)
                    )
                    yield frame, (bytes_read + byte_count * fraction_read) / total_bytes
            bytes_read += byte_count

    def iter_typed_frames(
        self, names: Collection[str], formats: Mapping[str, ColumnFormat]
    ) -> Iterator[Frame]:
        frames = self._iter_parsed_chunks(names, formats)
        if not self.in_memory:
            return self._check_sentinels(frames, names)
        frame = concatenate_frames(list(frames), names)
        if not self.is_untyped:
            self._reject_total_row(frame, names)
        # Exhaust the generator here, since the caller may stop after the only frame.
        return iter(list(self._check_sentinels([frame], names)))

    def _iter_parsed_chunks(
        self, names: Collection[str], formats: Mapping[str, ColumnFormat]
    ) -> Iterator[Frame]:
        dtypes = {name: _NATIVE_DTYPES[formats[name]] for name in formats if formats[name] in _NATIVE_DTYPES}
        with create_progress_bar("Reading", enabled=self.options.progress) as update_progress:
            for frame, fraction_read in self._iter_chunks(names, dtypes):
                yield self._parse_text_columns(frame, formats)
                update_progress(fraction_read)

    def _check_sentinels(self, frames: Iterable[Frame], names: Collection[str]) -> Iterator[Frame]:
        """Yield `frames`, then raise if training data has a missing-value sentinel and `na` is not set."""
        is_enabled = self.options.na is None and self.training_conventions is None
        exempt_names = self._checked_names | self._factor_names if is_enabled else set(names)
        extremes: dict[str, list[float]] = {name: [] for name in names if name not in exempt_names}
        for frame in frames:
            for name, values in extremes.items():
                if has_dtype_kind(frame.get_column(name), "iuf"):
                    values += summarize_extremes(frame.get_numbers(name))
            yield frame
        for name, values in extremes.items():
            reject_sentinel(name, values)
        self._checked_names.update(extremes)


def _import_reader_class(format_name: str) -> type[FileReader]:
    """Return the reader for `format_name`, importing only the libraries that it needs."""
    if format_name == "text":
        return DelimitedReader
    if format_name == "workbook":
        from ridgekit.io.workbooks import WorkbookReader

        return WorkbookReader
    from ridgekit.io.binary import FeatherReader, ParquetReader, ReadStatReader

    return {"parquet": ParquetReader, "feather": FeatherReader}.get(format_name, ReadStatReader)


def _describe_row(source: str, row_numbers: Array, i: int) -> str:
    return f"row {row_numbers[i]} of {source}"


def concatenate_frames(frames: Sequence[Frame], names: Collection[str]) -> Frame:
    """Return the columns `names` of a file's chunks as one frame."""
    chunks = [pl.DataFrame({name: frame.columns[name] for name in names}) for frame in frames]
    offsets = [0, *accumulate(frame.row_count for frame in frames)]
    row_describers = [frame.describe_row for frame in frames]  # the closure must not keep the chunks alive

    def describe_row(i: int) -> str:
        j = bisect_right(offsets, i) - 1
        return row_describers[j](i - offsets[j])

    for name in set(frames[0].non_numeric_names).intersection(names) if len(chunks) > 1 else ():
        if chunks[0][name].dtype == pl.Enum:  # each chunk has its own levels
            levels = pl.concat(
                getattr(chunk[name].dtype, "categories", chunk[name].cast(str)) for chunk in chunks
            )
            dtype = pl.Enum(levels.drop_nulls().unique(maintain_order=True))
            chunks = [chunk.with_columns(chunk[name].cast(str).cast(dtype)) for chunk in chunks]
    with _convert_read_errors("the files as one table"):
        data = pl.concat(chunks, how="vertical_relaxed", rechunk=True)
    return from_polars(data, data.columns, describe_row)
