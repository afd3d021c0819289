"""The base class of the readers, which yield a file in chunks of bounded size."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from ridgekit.io.columns import Array
from ridgekit.io.header import find_header
from ridgekit.io.names import Header
from ridgekit.io.options import Conventions, FileOptions
from ridgekit.io.row_filter import RowFilter

CHUNK_BYTES = 2**25

FileChunk = tuple[pl.DataFrame, Array, float]
"""Consecutive rows, their row numbers as a spreadsheet shows them, and the fraction of the file read."""


class FileReader(ABC):
    """A reader for one file, named `source` in messages. `training_conventions` is set for prediction."""

    header: Header
    row_filter: RowFilter | None = None
    """Set only for a format without column types. In such a file, "NA" is a missing value."""
    sep: str | None = None

    def __init__(
        self,
        path: Path,
        source: str,
        format_name: str,
        options: FileOptions,
        training_conventions: Conventions | None,
    ) -> None:
        self.path, self.source, self.format_name = path, source, format_name
        self.options, self.training_conventions = options, training_conventions
        self.file_bytes = path.stat().st_size
        self.notes: list[str] = []
        self._open_file()

    @abstractmethod
    def _open_file(self) -> None:
        """Read enough of the file to set `header`."""

    @abstractmethod
    def iter_chunks(self, names: Collection[str], dtypes: Mapping[str, Any]) -> Iterator[FileChunk]:
        """Yield the rows with at least the columns `names`. Those in `dtypes` may be parsed already."""

    def estimate_bytes(self, limit: int) -> int:
        """Return the approximate uncompressed size. Counting may stop once it exceeds `limit`."""
        return self.file_bytes

    def _locate_data(self, grid: list[list[str]]) -> None:
        """Set `header` and `row_filter` from `grid`, the first rows of an untyped file."""
        names, skip_rows = find_header(grid, self.options.header, self.source)
        if self.options.header is None and any(map(any, grid[: skip_rows - 1])):
            self.notes.append(
                f"The column names are in row {skip_rows} of {self.source}; what is above was skipped."
            )
        # polars treats a name such as * or ^a$ as a pattern. Name matching ignores the added space.
        self.header = Header(
            [f"{name} " if name == "*" or name[:1] + name[-1:] == "^$" else name for name in names]
        )
        sample_rows = [row[: len(names)] for row in grid[skip_rows:]]
        is_prediction = self.training_conventions is not None
        self.row_filter = RowFilter(
            sample_rows, skip_rows, self.source, self.options, is_prediction, self.notes
        )
