"""Readers for formats with typed columns: Parquet, Feather, Stata, SPSS and SAS."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import takewhile
from typing import Any

import numpy as np
import polars as pl
from pyarrow import types

from ridgekit.backend.resources import require_memory
from ridgekit.backend.text import escape_unprintable
from ridgekit.errors import InputError
from ridgekit.io import formats
from ridgekit.io.arrow import PandasSchema, to_polars_series
from ridgekit.io.formats import FileChunk, FileReader
from ridgekit.io.names import Header

_MIN_INDEX_ROWS = 20
"""A shorter column that counts from 0 is often the variable of a frequency table."""


class ParquetReader(FileReader):
    def _open_file(self) -> None:
        with self._open_parquet() as file:
            self.schema, self.row_count = file.schema_arrow, file.metadata.num_rows
        self.pandas_schema = PandasSchema(self.schema, self.row_count)
        self.header = self.pandas_schema.header
        self._enum_types: dict[str, pl.DataType] = {}

    def _open_parquet(self) -> Any:
        from pyarrow.parquet import ParquetFile

        # With a buffer, a row group is read page by page. A full row group may take gigabytes.
        return ParquetFile(self.path, buffer_size=2**16, pre_buffer=False)

    def estimate_bytes(self, limit: int) -> int:
        return max(8 * self.row_count * len(self.schema), self.file_bytes)

    def iter_chunks(self, names: Collection[str], dtypes: Mapping[str, Any]) -> Iterator[FileChunk]:
        indices = [j for j, name in enumerate(self.header.names[: len(self.schema)]) if name in names] or [0]
        selected_names = [self.header.names[j] for j in indices]
        if not self.row_count:
            data = self.pandas_schema.to_polars_frame(
                self.schema.empty_table().select(indices), selected_names
            )
            yield data, np.arange(0), 1.0
            return
        stop = 0
        with self._open_parquet() as file:
            for batch in self._iter_batches(file, indices):
                data = self.pandas_schema.to_polars_frame(batch, selected_names, stop)
                for name in self.pandas_schema.factor_names.intersection(selected_names):
                    data = data.with_columns(self._sort_levels(file, data[name]))
                start, stop = stop, stop + data.height
                yield data, np.arange(start + 1, stop + 1), stop / self.row_count

    def _iter_batches(self, file: Any, indices: list[int]) -> Iterator[Any]:
        """Yield the columns at `indices`. The first batch is small, as it is also read with all columns."""
        sample_rows = max(min(formats.CHUNK_BYTES // (8 * len(self.schema)), 2**10), 1)
        batch_rows = max(formats.CHUNK_BYTES // (8 * len(indices)), sample_rows)
        # Duplicate names can only be selected by index, after all columns are read.
        columns = None if self.header.renamed else [self.schema.field(j).name for j in indices]
        sample = next(file.iter_batches(sample_rows, columns=columns))
        yield sample.select(columns or indices)
        skip_rows = len(sample)
        for batch in file.iter_batches(batch_rows, columns=columns) if skip_rows < self.row_count else ():
            if len(batch) > skip_rows:
                yield batch.slice(skip_rows).select(columns or indices)
            skip_rows = max(skip_rows - len(batch), 0)

    def _sort_levels(self, file: Any, factor: pl.Series) -> pl.Series:
        """Sort a numeric factor's levels over all rows. Parquet preserves only the order of text levels."""
        name = factor.name
        if types.is_dictionary(self.schema.field(name).type) or factor.dtype != pl.Enum:
            return factor
        if name not in self._enum_types:
            self._enum_types[name] = to_polars_series(file.read([name])[name].unique(), is_factor=True).dtype
        return factor.cast(str).cast(self._enum_types[name])


class FeatherReader(FileReader):
    """A reader that loads the entire file into memory."""

    def _open_file(self) -> None:
        require_memory(
            3 * self.file_bytes, f"Reading {self.source}", "Save it as Parquet, which is streamed."
        )
        self.data = self._read_data()

    def _read_data(self) -> pl.DataFrame:
        from pyarrow.feather import read_table

        table = read_table(self.path, memory_map=False)
        schema = PandasSchema(table.schema, len(table))
        self.header = schema.header
        return schema.to_polars_frame(table, self.header.names[: table.num_columns])

    def iter_chunks(self, names: Collection[str], dtypes: Mapping[str, Any]) -> Iterator[FileChunk]:
        yield self.data, np.arange(1, self.data.height + 1), 1.0


class ReadStatReader(FeatherReader):
    """A reader for Stata, SPSS and SAS. Its `value_labels` are not applied yet, as other files may differ."""

    def _read_data(self) -> pl.DataFrame:
        import pyreadstat

        read_file = getattr(pyreadstat, f"read_{self.format_name}")
        try:
            data, metadata = read_file(self.path, output_format="polars", encoding=self.options.encoding)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
            raise InputError(f"Cannot read {self.source}: {escape_unprintable(error)}.") from None
        self.header = Header(data.columns, _find_stata_index(data) if self.format_name == "dta" else ())
        self.value_labels: Mapping[str, Mapping[Any, str]] = metadata.variable_value_labels
        return data


def _find_stata_index(data: pl.DataFrame) -> list[str]:
    """Return the leading columns that `DataFrame.to_stata` made of an index, of which it keeps no record.

    An unnamed level is called index or level_0, level_1, ... A named one is recognizable only if it holds the
    default row numbers, from 0. Stata counts from 1.
    """
    names = list(takewhile(re.compile(r"index|level_\d").fullmatch, data.columns))
    first = data.to_series()
    if (
        not names
        and first.dtype.is_integer()
        and np.array_equal(first.sort(), np.arange(max(len(first), _MIN_INDEX_ROWS)))
    ):
        return [first.name]
    return [name for name in names if not data[name].dtype.is_float()]
