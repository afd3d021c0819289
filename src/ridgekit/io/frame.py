"""`Frame`, a chunk of a table's rows, and its construction from pandas, polars, Arrow or a dict."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit.backend.threads import check_not_forked, register_polars_use
from ridgekit.datasets.columns import ColumnStack
from ridgekit.errors import InputError
from ridgekit.io.columns import (
    Array,
    Categorical,
    Column,
    has_dtype_kind,
    is_polars_series,
    to_column,
    to_days,
    to_exact_categorical,
)
from ridgekit.io.names import Header

if TYPE_CHECKING:
    import polars as pl

_MAX_COPIED_ROWS = 2**12
"""Up to this many rows, copying a column is faster than extracting it from pandas as a Series."""
_MAX_SEPARATE_COLUMNS = 10
"""`DataFrame.take` costs as much as extracting this many columns separately."""


@dataclass(eq=False)
class Frame:
    """Named columns of equal length, each converted on first use."""

    columns: dict[str, Any]
    row_count: int
    describe_row: Callable[[int], str]
    """Returns the description of a row index for messages, such as "row 7 of 'sales.csv'"."""
    non_numeric_names: Sequence[str] = ()
    """The columns whose source dtype is not numeric."""
    numeric_block: tuple[list[str], Array] | None = None
    """The names of columns that are also available as one matrix, and that matrix."""
    _converted: dict[str, Column] = field(default_factory=dict)

    def get_column(self, name: str) -> Column:
        values = self.columns[name]
        if type(values) is np.ndarray and values.dtype.kind in "biuf":
            return values
        if name not in self._converted:
            self._converted[name] = to_column(values, name)
        return self._converted[name]

    def get_numbers(self, name: str) -> Array:
        """Return the column `name` as numbers, with dates and durations in days."""
        column = self.get_column(name)
        if isinstance(column, Categorical):
            raise InputError(f"Column {name!r} must hold numbers, but it is categorical.")
        return to_days(column) if column.dtype.kind in "mM" else column

    def get_matrix(self, names: list[str]) -> Array | ColumnStack:
        """Return the columns `names` without a copy: as a view if they are consecutive in `numeric_block`."""
        if self.numeric_block is not None and names and names[0] in self.numeric_block[0]:
            block_names, matrix = self.numeric_block
            start = block_names.index(names[0])
            if block_names[start : start + len(names)] == names:
                return matrix[:, start : start + len(names)]
        return ColumnStack([self.get_numbers(name) for name in names])

    def is_text(self, name: str) -> bool:
        if is_polars_series(self.columns[name]):
            return str(self.columns[name].dtype) == "String"
        column = self.get_column(name)
        return isinstance(column, Categorical) and not column.is_declared

    def get_strings(self, name: str) -> pl.Series:
        """Return the text column `name` as a polars series of strings."""
        import polars as pl

        if is_polars_series(self.columns[name]):
            return self.columns[name]
        column = self.get_column(name)
        assert isinstance(column, Categorical)
        register_polars_use()
        return pl.Series(name, [None, *column.levels], dtype=pl.String).gather(column.codes + 1)

    def with_columns(self, columns: Mapping[str, Any]) -> Frame:
        if not columns:
            return self
        block = (
            self.numeric_block
            if self.numeric_block and columns.keys().isdisjoint(self.numeric_block[0])
            else None
        )
        converted = {name: column for name, column in self._converted.items() if name not in columns}
        return Frame(
            {**self.columns, **columns},
            self.row_count,
            self.describe_row,
            self.non_numeric_names,
            block,
            converted,
        )

    def with_exact_codes(self, names: Sequence[str]) -> Frame:
        """Return a copy with `names` as categoricals, where a cast to float would merge distinct values."""
        exact = {name: to_exact_categorical(self.columns[name]) for name in names}
        return self.with_columns({name: column for name, column in exact.items() if column is not None})

    def mask_sentinels(self, names: Collection[str], sentinels: Sequence[float]) -> Frame:
        """Return a copy with `sentinels` replaced by NaN in the numeric columns among `names`."""
        masked = {}
        for name in names if sentinels else ():
            if has_dtype_kind(self.get_column(name), "iuf"):
                values = self.get_numbers(name)
                if (is_sentinel := reduce(np.logical_or, (values == value for value in sentinels))).any():
                    masked[name] = np.where(is_sentinel, np.nan, values)
        return self.with_columns(masked)

    def select_rows(self, rows: Array, names: Sequence[str]) -> Frame:
        columns = {name: self.get_column(name)[rows] for name in names}
        return Frame(columns, len(rows), lambda i: self.describe_row(int(rows[i])))


def _describe_row_index(i: int) -> str:
    return f"row {i} (counting from 0)"


def _is_instance(data: object, module_name: str, *class_names: str) -> bool:
    """Return whether `data` is an instance of one of a module's classes, without importing the module."""
    return isinstance(data, tuple(getattr(sys.modules.get(module_name), name, ()) for name in class_names))


def is_data_frame(data: object) -> bool:
    """Return whether `data` is a data frame of any library that narwhals supports."""
    if not hasattr(type(data), "columns"):
        return False
    from narwhals.dependencies import is_into_dataframe

    return (
        is_into_dataframe(data)
        or _is_instance(data, "polars", "LazyFrame")
        or _is_instance(data, "pyarrow", "RecordBatch")
    )


def from_memory(data: Any) -> tuple[Header, Frame, Any]:
    """Return the header, the rows and the pandas index (or None) of a data frame or a dict of columns."""
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if _is_instance(data, "pandas", "DataFrame"):
        return _from_pandas(data)
    import narwhals as nw
    import polars as pl

    if _is_instance(data, "pyarrow", "Table", "RecordBatch"):
        from ridgekit.io.arrow import PandasSchema

        check_not_forked()
        header = (schema := PandasSchema(data.schema, len(data))).header
        data = schema.to_polars_frame(data, header.names[: data.num_columns])
    else:
        if not isinstance(data, pl.DataFrame):
            check_not_forked()
            data = nw.from_native(data).lazy().collect().to_polars()
        header = Header(data.columns)
    if data.height < data.width and set(data.dtypes) == {pl.Float64} and register_polars_use():
        # A wide fit copies its columns anyway, and one call is much faster than one per column.
        matrix = data.to_numpy(order="fortran")
        columns = dict(zip(header.names, matrix.T, strict=True))
        return header, Frame(columns, data.height, _describe_row_index, (), (header.names, matrix)), None
    return header, from_polars(data, header.names, _describe_row_index), None


def from_polars(data: pl.DataFrame, names: Sequence[str], describe_row: Callable[[int], str]) -> Frame:
    non_numeric = [name for name, dtype in zip(names, data.dtypes, strict=True) if not dtype.is_numeric()]
    return Frame(dict(zip(names, data.get_columns(), strict=True)), data.height, describe_row, non_numeric)


def _from_pandas(data: Any) -> tuple[Header, Frame, Any]:
    """Extract the columns of each numeric dtype as one matrix if that is cheap, and the rest separately."""
    header, index = Header(np.asarray(data.columns).tolist()), data.index
    names, dtypes = header.names, data.dtypes.tolist()
    numeric_dtypes = {dtype for dtype in set(dtypes) if isinstance(dtype, np.dtype) and dtype.kind in "biuf"}
    non_numeric = [name for name, dtype in zip(names, dtypes, strict=True) if dtype not in numeric_dtypes]
    blocks = []
    for numeric_dtype in sorted(numeric_dtypes, key=str):
        indices = [j for j, dtype in enumerate(dtypes) if dtype == numeric_dtype]
        if len(indices) == len(names) and (len(index) <= _MAX_COPIED_ROWS or _is_single_array(data.iloc[:1])):
            blocks.append((names, _to_read_only(data)))
        elif len(indices) > _MAX_SEPARATE_COLUMNS and len(index) <= _MAX_COPIED_ROWS:
            blocks.append(([names[j] for j in indices], _to_read_only(data.take(indices, axis=1))))
    columns = {name: values for keys, matrix in blocks for name, values in zip(keys, matrix.T, strict=True)}
    remaining = [j for j, name in enumerate(names) if name not in columns]
    series = (data.iloc[:, j] for j in remaining) if blocks else (column for _, column in data.items())
    for j, column in zip(remaining, series, strict=True):
        columns[names[j]] = _to_read_only(column) if dtypes[j] in numeric_dtypes else column

    def describe_row(i: int) -> str:
        label = index[i : i + 1].tolist()[0]
        return _describe_row_index(i) if label == i else f"the row labeled {label!r}"

    largest_block = max(blocks, key=lambda block: len(block[0]), default=None)
    return header, Frame(columns, len(index), describe_row, non_numeric, largest_block), index


def _is_single_array(data: Any) -> bool:
    """Return whether `data.to_numpy()` is a view."""
    return np.may_share_memory(data.to_numpy(), data.to_numpy())


def _to_read_only(data: Any) -> Array:
    view = data.to_numpy().view()
    view.flags.writeable = False
    return view


def _from_mapping(data: Mapping[Any, Any]) -> tuple[Header, Frame, Any]:
    header = Header(list(data))
    columns = {
        name: to_column(values, name) for name, values in zip(header.names, data.values(), strict=True)
    }
    row_count = len(next(iter(columns.values()), ()))
    for name, column in columns.items():
        if len(column) != row_count:
            raise InputError(
                f"Column {name!r} has {len(column):,} rows, but {header.names[0]!r} has {row_count:,}."
            )
    indexes = [index for index in map(get_pandas_index, data.values()) if index is not None]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise InputError(
            "The columns are pandas Series whose indexes differ. Align them in a DataFrame first."
        )
    non_numeric = [name for name, column in columns.items() if not has_dtype_kind(column, "biuf")]
    return (
        header,
        Frame(columns, row_count, _describe_row_index, non_numeric),
        indexes[0] if indexes else None,
    )


def get_pandas_index(data: Any) -> Any:
    """Return the index of a pandas Series or DataFrame, or None for any other `data`."""
    return data.index if _is_instance(data, "pandas", "Series", "DataFrame") else None


def has_date_dtype(values: Any) -> bool:
    """Return whether a series, array or index has a date, timestamp or period dtype."""
    return str(getattr(values, "dtype", "")).lower().startswith(("date", "period", "timestamp"))


def find_date_index(index: Any) -> Any:
    """Return a pandas `index` of dates or periods, or the only such level of a MultiIndex, or None."""
    if index is None:
        return None
    levels = [index.get_level_values(j) for j in range(index.nlevels)] if index.nlevels > 1 else [index]
    date_levels = [level for level in levels if has_date_dtype(level) or level.inferred_type == "date"]
    return date_levels[0] if len(date_levels) == 1 else None
