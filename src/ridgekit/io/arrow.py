"""Conversion of Arrow columns to polars series. An unsupported type is an error only if a model uses it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import types

from ridgekit.io.columns import format_level
from ridgekit.io.names import Header

_DIRECT_TYPE_CHECKS = (
    types.is_integer, types.is_boolean, types.is_null, types.is_date, types.is_time, types.is_duration
)  # fmt: skip
_TEXT_TYPES = (
    pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()
)  # fmt: skip
_BULK_TYPES = {pa.float64(), pa.float32(), pa.int64(), pa.int32(), pa.int8()}


class PandasSchema:
    """An Arrow schema of `row_count` rows, with what pandas recorded about its index and its column types."""

    def __init__(self, schema: pa.Schema, row_count: int) -> None:
        metadata = schema.pandas_metadata or {}
        columns = {column.get("field_name"): column for column in metadata.get("columns", ())}
        self.factor_names = {name for name in columns if columns[name].get("pandas_type") == "categorical"}
        """The categoricals. Parquet stores numeric ones as ordinary numbers."""
        self._period_types = {
            name: dtype
            for name in schema.names
            if (dtype := str(columns.get(name, {}).get("numpy_type"))).startswith("period[")
        }
        levels = metadata.get("index_columns", ())
        ranges = {
            str(level["name"]): range(level["start"], level["stop"], level["step"])
            for level in levels
            if isinstance(level, dict) and level.get("name") not in (None, "", *schema.names)
        }
        self._ranges = {name: values for name, values in ranges.items() if len(values) == row_count}
        """A named RangeIndex, which has no column. Its record is stale if rows were removed in Arrow."""
        self.header = Header([*schema.names, *self._ranges], [*levels, *self._ranges])
        self.header.period_names = list(self._period_types)

    def to_polars_frame(
        self, data: pa.Table | pa.RecordBatch, names: Sequence[str], start: int = 0
    ) -> pl.DataFrame:
        """Return `data`, which begins at row `start`, with the column `names` and any named RangeIndex."""
        if not self.factor_names and not self._period_types and set(data.schema.types) <= _BULK_TYPES:
            frame = pl.DataFrame(data.rename_columns(names))  # one call is faster for thousands of columns
        else:
            frame = pl.DataFrame(
                dict(zip(names, map(self._convert_column, data.column_names, data.columns), strict=True))
            )
        ranges = [pl.Series(name, values[start : start + len(data)]) for name, values in self._ranges.items()]
        return frame.hstack(ranges) if ranges else frame

    def _convert_column(self, name: str, column: Any) -> pl.Series:
        if name in self._period_types:
            from pandas.api.types import pandas_dtype

            periods = pandas_dtype(self._period_types[name]).__from_arrow__(column)
            column = pa.array(periods.strftime(None), pa.string(), from_pandas=True)
        return to_polars_series(column, name in self.factor_names)


def to_polars_series(column: Any, is_factor: bool = False) -> pl.Series:
    """Convert `column`. A type that is not numeric, temporal or text becomes lists, which models reject."""
    dtype = column.type
    if types.is_dictionary(dtype):
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        levels = to_polars_series(column.dictionary)
        if levels.dtype.is_nested():  # such as the intervals of pandas.cut
            return to_polars_series(column.indices, is_factor=True)
        values = levels.gather(pl.Series(column.indices))
        return (
            to_enum(values, levels) if is_factor or dtype.ordered else values.cast(str).cast(pl.Categorical)
        )
    if types.is_timestamp(dtype):
        column = column.cast(pa.timestamp(dtype.unit))  # UTC, so the time zone name need not be valid
    elif types.is_floating(dtype) or types.is_decimal(dtype):
        column = column.cast(pa.float32() if dtype in (pa.float16(), pa.float32()) else pa.float64())
    elif not any(check(dtype) for check in _DIRECT_TYPE_CHECKS):
        with suppress(pa.ArrowInvalid):  # binary values that are not UTF-8
            if dtype in _TEXT_TYPES:
                return pl.Series(column.cast(pa.large_string()))
        return pl.Series(pa.nulls(len(column), pa.list_(pa.null())))
    values = pl.Series(column)
    return to_enum(values, values.unique().sort()) if is_factor else values


def to_enum(values: pl.Series, levels: pl.Series) -> pl.Series:
    """Return `values` as an Enum of `levels`, formatted as for a data frame: "1" for 1.0."""
    levels = levels.drop_nulls()
    names = [format_level(level) for level in levels]
    labels = pl.Series(names, dtype=pl.Enum(list(dict.fromkeys(names))))
    return values.replace_strict(levels, labels, default=None, return_dtype=labels.dtype)
