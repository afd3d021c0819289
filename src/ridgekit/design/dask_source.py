"""Dask arrays and data frames as a source of chunks. The rows stay on the workers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate, compress
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit.backend.arrays import Indices
from ridgekit.datasets import Block, Dataset
from ridgekit.datasets.partitions import DaskDataset, make_task, reduce_tasks
from ridgekit.design.inputs import (
    Roles,
    check_lengths,
    convert_inferred_times,
    is_dask,
    is_shuffled,
    make_file_options,
    require_rows,
    resolve_time,
    split_roles,
    to_matrix,
)
from ridgekit.design.missing_values import RowCounts
from ridgekit.design.training import Chunk, Design, ScanResult, merge_scans
from ridgekit.errors import InputError, Option
from ridgekit.io.frame import find_date_index
from ridgekit.io.names import Header
from ridgekit.io.sources import open_table
from ridgekit.io.table import find_date_columns
from ridgekit.options import FitOptions

if TYPE_CHECKING:
    from ridgekit.design.spec import ModelSpec

_SAMPLE_ROWS = 10_000
"""Column types are inferred from the partitions that contain this many leading rows."""


class DaskSource:
    """A Dask array or data frame with its roles. It has the interface of `LocalSource`."""

    counts: RowCounts | None = None
    table = None
    in_memory = _is_scanned = False

    def __init__(self, X: Any, roles: Roles, infer_time: bool) -> None:
        self.is_table = not hasattr(X, "chunks")
        if self.is_table:
            X = X.to_frame() if X.ndim == 1 else X
            self.role_names, values = split_roles(roles, list(map(str, X.columns)), None)
            infer_times = partial(_infer_times, X) if infer_time else None
            self.notes = resolve_time(self.role_names, values, partial(_read_time_column, X), infer_times)
        else:
            self.role_names, values = split_roles(roles, None, None)
            X = X[:, None] if X.ndim == 1 else X
            if X.ndim != 2:
                raise InputError(f"X must have one or two dimensions, not {X.ndim}.")
            X = X.copy().compute_chunk_sizes() if np.isnan(X.shape[1]) else X
        self.data, self.role_values = X, values
        if any(map(is_shuffled, (X, *values.values()))):
            partitions, sizes, role_partitions = _split_shuffled(X, values)
        else:
            partitions, sizes = _split_rows(X)
            role_partitions = {role: _align_role(values[role], role, sizes) for role in values}
        require_rows(sum(sizes))
        starts = [0, *accumulate(sizes)]
        self._partitions = [
            (partitions[i], starts[i], {role: role_partitions[role][i] for role in values})
            for i, size in enumerate(sizes)
            if size
        ]
        """The delayed data, first row and role values of each nonempty partition."""
        self._used_counts = [size for size in sizes if size]

    def build_spec(self, formula: str | None, options: FitOptions) -> ModelSpec:
        """Infer the specification from the leading partitions, on a worker."""
        sample = make_task(
            _concatenate_rows, *(data for data, start, _ in self._partitions if start < _SAMPLE_ROWS)
        )
        is_complete = self._partitions[-1][1] < _SAMPLE_ROWS
        # The per-row values are not sent to the worker.
        options = replace(options, weights=None, groups=None, offset=None, time=None)
        infer_spec = partial(_infer_spec, formula, self.role_names, options, self.notes, is_complete)
        spec: ModelSpec = make_task(infer_spec, sample).compute()
        for name, reason in () if is_complete else spec.provisionally_unused.items():
            raise InputError(
                f"In the first partitions {name!r} is not a predictor: {reason}. The other partitions may "
                "differ, so name it in ",
                Option("exclude"),
                ", or give it a numeric or categorical type.",
            )
        return spec

    def should_check_first(self, design: Design) -> bool:
        return False

    def scan_rows(self, design: Design, check_finite: bool) -> ScanResult:
        """Count the rows and compute the design's statistics, with no pass if no row can be dropped."""
        can_drop_rows = design.missing != "error" or self.role_values.keys() - {"y"}
        if not (
            check_finite or design.spec or can_drop_rows or design.can_have_class_labels(self.role_values)
        ):
            row_count = sum(self._used_counts)
            return RowCounts(row_count, row_count, 0, row_count), None
        result, self._used_counts = reduce_tasks(
            [make_task(partial(_scan_partition, design), *partition) for partition in self._partitions],
            lambda left, right: (merge_scans(left[0], right[0]), left[1] + right[1]),
        )
        self._is_scanned = True
        return result

    def build_rows(self, design: Design) -> Dataset:
        partitions = list(compress(self._partitions, self._used_counts))
        sizes = [size for size in self._used_counts if size]
        return DaskDataset(partial(_build_block, design, self._is_scanned), partitions, sizes, design.layout)


def _read_time_column(frame: Any, name: str) -> tuple[str, Any]:
    """Return the exact name and the Dask series of the column or index `name`."""
    header = Header(list(frame.columns))
    if name not in header.name_set and name == frame.index.name:
        return name, frame.index.to_series()
    name = header.find_column(name, "The time is said to be")
    return name, frame[frame.columns[header.names.index(name)]]


def _infer_times(frame: Any) -> Any:
    """Return a Dask series of times, or None. Only columns with a date type count, so nothing is computed."""
    import pandas as pd
    from dask.dataframe.utils import make_meta

    metadata = open_table(make_meta(frame))
    if find_date_index(metadata.index) is not None and metadata.index.nlevels == 1:
        dates = frame.index.to_series()
    elif len(names := find_date_columns(metadata)) == 1:
        dates = _read_time_column(frame, names[0])[1]
    else:
        return None
    return dates.map_partitions(
        lambda partition: pd.Series(convert_inferred_times(partition), partition.index), meta=(None, float)
    )


def _infer_spec(
    formula: str | None,
    role_names: Roles,
    options: FitOptions,
    notes: tuple[str, ...],
    is_complete: bool,
    sample: Any,
) -> ModelSpec:
    from ridgekit.design.spec import make_spec

    table = open_table(sample, make_file_options(options.read))
    return make_spec(table, formula, role_names, options, notes, is_complete).with_conventions(table)


def _open_partition(design: Design, data: Any, start: int, role_values: Roles) -> Chunk:
    data = design.spec.open_partition(data) if design.spec else to_matrix(data, "X", start)
    (chunk,) = design.iter_chunks(data, role_values, start)
    return chunk


def _scan_partition(design: Design, *partition: Any) -> tuple[ScanResult, list[int]]:
    _, result = design.scan_chunk(_open_partition(design, *partition))
    return result, [result[0].used]


def _build_block(design: Design, check_finite: bool, *partition: Any) -> Block:
    return design.build_block(design.filter_chunk(_open_partition(design, *partition), check_finite)[0])


def _compute_each(function: Callable[[Any], Any], partitions: list[Any]) -> list[Any]:
    return reduce_tasks(
        [make_task(lambda data: [function(data)], partition) for partition in partitions], operator.add
    )


def _split_rows(collection: Any) -> tuple[list[Any], list[int]]:
    """Return the delayed row partitions of a Dask collection, each with all columns, and their lengths."""
    is_array = hasattr(collection, "chunks")
    if is_array and collection.ndim == 2 and collection.numblocks[1] > 1:
        collection = collection.copy().compute_chunk_sizes() if np.isnan(collection.shape[1]) else collection
        collection = collection.rechunk({1: -1})
    partitions = list(np.ravel(collection.to_delayed())) if is_array else collection.to_delayed()
    if is_array and not np.isnan(collection.shape[0]):
        return partitions, list(collection.chunks[0])
    return partitions, _compute_each(lambda data: data.shape[0], partitions)


def _align_role(values: Any, role: str, sizes: list[int]) -> list[Any]:
    """Split `values` into partitions of `sizes` rows. A pandas index is retained, to be checked against X."""
    if is_dask(values):
        partitions, lengths = _split_rows(values)
    else:
        values = values if hasattr(values, "iloc") or np.ma.isMaskedArray(values) else np.atleast_1d(values)
        partitions, lengths = [values], [len(values)]
    check_lengths({role: range(sum(lengths))}, sum(sizes), "X")
    edges, aligned = np.r_[0, np.cumsum(lengths)], []
    for size, stop in zip(sizes, accumulate(sizes), strict=True):
        overlapping = np.flatnonzero((edges[1:] > stop - size) & (edges[:-1] < stop))
        ranges = [
            (partitions[j], int(max(stop - size - edges[j], 0)), int(stop - edges[j])) for j in overlapping
        ]
        slices = [make_task(_slice_rows, *item) if is_dask(values) else _slice_rows(*item) for item in ranges]
        aligned.append(
            make_task(_concatenate_rows, *slices) if len(slices) > 1 else slices[0] if slices else None
        )
    return aligned


def _slice_rows(partition: Any, start: int, stop: int) -> Any:
    return getattr(partition, "iloc", partition)[start:stop]


def _concatenate_rows(*partitions: Any) -> Any:
    import pandas as pd

    return pd.concat(partitions) if hasattr(partitions[0], "iloc") else np.concatenate(partitions)


def fix_row_order(frame: Any) -> Any:
    """Return a Dask frame that has the rows of `frame` in the same order each time that it is computed."""
    from dask.dataframe import from_delayed

    return from_delayed(_split_shuffled(frame, {})[0], meta=frame) if is_shuffled(frame) else frame


def _split_shuffled(X: Any, role_values: Roles) -> tuple[list[Any], list[int], dict[str, list[Any]]]:
    """Return the partitions of a shuffled frame, their lengths, and the partitions of each role.

    The roles are computed as columns of the frame, and each pass restores the row order of the first pass.
    """
    if hasattr(X, "chunks") and not role_values:
        return *_split_rows(X), {}
    if not all(
        is_dask(data) and not hasattr(data, "chunks") and data.npartitions == X.npartitions
        for data in (X, *role_values.values())
    ):
        raise InputError(
            "After a merge or a shuffle, Dask's rows come in no fixed order, so they cannot be matched with "
            "values from another array. Pass columns of the same data frame, or call persist() on it first."
        )
    combined, column_count, role_keys = X, len(X.columns), {}
    for role, values in role_values.items():
        columns = [values] if values.ndim == 1 else [values[name] for name in values.columns]
        names = [f"{role} {j} (given as values)" for j in range(len(columns))]
        combined = combined.assign(**dict(zip(names, columns, strict=True)))
        role_keys[role] = names[0] if values.ndim == 1 else names
    shuffled = combined.to_delayed()
    ranks = _compute_each(_rank_rows, shuffled)
    ordered = [make_task(_restore_order, *pair) for pair in zip(shuffled, ranks, strict=True)]
    return (
        [make_task(lambda data: data.iloc[:, :column_count], partition) for partition in ordered],
        list(map(len, ranks)),
        {
            role: [make_task(operator.getitem, data, key) for data in ordered]
            for role, key in role_keys.items()
        },
    )


def _sort_by_hash(partition: Any) -> Indices:
    """Return an order of the rows of `partition` that depends only on their values."""
    import pandas as pd

    hashable = partition.astype({name: str for name, dtype in partition.dtypes.items() if dtype == "object"})
    return np.argsort(pd.util.hash_pandas_object(hashable, index=False).to_numpy())


def _rank_rows(partition: Any) -> Any:
    return np.argsort(_sort_by_hash(partition)).astype(np.min_scalar_type(len(partition)))


def _restore_order(partition: Any, ranks: Any) -> Any:
    return partition.iloc[_sort_by_hash(partition)[ranks]] if len(partition) == len(ranks) else partition


def predict_lazily(predict: Callable[[Any], Any], new: Any, responses: tuple[str, ...], vector: bool) -> Any:
    """Map `predict` over the partitions of `new`: an array gives a Dask array, a frame a series or frame."""
    import pandas as pd

    if hasattr(new, "chunks"):
        new = (new[:, None] if new.ndim == 1 else new).rechunk({1: -1})
        if vector:
            return new.map_blocks(predict, drop_axis=1, meta=np.empty(0))
        return new.map_blocks(predict, chunks=(new.chunks[0], (len(responses),)), meta=np.empty((0, 0)))
    from dask.dataframe.utils import make_meta

    def predict_partition(partition: Any) -> Any:
        row_count = len(partition)
        values = predict(partition).reshape(row_count, -1) if row_count else np.empty((0, len(responses)))
        table = pd.DataFrame(values, partition.index, list(responses))
        return table.iloc[:, 0] if vector else table

    return new.map_partitions(predict_partition, meta=predict_partition(make_meta(new)))
