"""The entry points of this package: from a data frame, a dict of columns or a path to a `Table`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ridgekit.errors import InputError
from ridgekit.io.frame import is_data_frame
from ridgekit.io.options import DEFAULT_FILE_OPTIONS, Conventions, FileOptions, is_encoding
from ridgekit.io.table import Table

if TYPE_CHECKING:
    import polars as pl


def is_table(data: object) -> bool:
    """Return whether `data` is a pandas, polars or Arrow frame, a dict of columns, a path or a `Table`."""
    if isinstance(data, str | os.PathLike | Mapping | Table):
        return not hasattr(data, "tocsr")  # SciPy's dictionary-of-keys matrix is also a dict
    return is_data_frame(data)


def open_table(
    data: Any, read: FileOptions = DEFAULT_FILE_OPTIONS, conventions: Conventions | None = None
) -> Table:
    """Return `data` as a `Table`. For prediction, `conventions` are those of the training table."""
    if isinstance(data, Table):
        return data
    if not is_table(data):
        raise InputError(
            f"The data must be a data frame, a dict of columns or a path; got {type(data).__name__}."
        )
    if conventions and read.na is None and isinstance(conventions.get("na"), str):
        read = replace(read, na=conventions["na"])
    if conventions and read.encoding is None and is_encoding(conventions.get("encoding")):
        read = replace(read, encoding=conventions["encoding"])
    if isinstance(data, str | os.PathLike):
        from ridgekit.io.files import FileTable

        return FileTable(data, read, conventions)
    return Table(data, read, conventions)


def read_table(path: str | os.PathLike[str], read: FileOptions = DEFAULT_FILE_OPTIONS) -> pl.DataFrame:
    """Read a file or a directory into memory as `fit` would, without its empty columns and row numbers.

    Parameters
    ----------
    path : str or path
        A file, a directory of files with the same columns, or "-" for standard input.
    read : FileOptions
        The options that resolve ambiguities in the file, such as its decimal mark.

    Returns
    -------
    polars.DataFrame
        Numbers, booleans, dates and text, with null for a missing value.
    """
    import polars as pl

    from ridgekit.io.files import concatenate_frames

    table = open_table(os.fspath(path), read)
    kinds = table.infer_kinds(table.header.name_set)
    row_number_names = [
        name
        for name in table.header.row_name_columns
        if kinds.get(name, "number") == "number"
        and (name not in table.header.index_names or name.startswith("__index_level_"))
    ]
    names = [
        name for name in table.header.names if kinds.get(name) != "empty" and name not in row_number_names
    ]
    frames = table.iter_typed_frames(
        names, table.infer_formats({name: kinds[name] for name in names if name in kinds})
    )
    data = pl.DataFrame(concatenate_frames(list(frames), names).columns)
    return (data.cast({pl.Int64: pl.Float64}) if table.is_untyped else data).fill_nan(None)
