"""The `Dataset` protocol, a map-reduce over blocks of rows, and the in-memory `Block`."""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import (
    ROW_ALIGNMENT,
    Floats,
    Indices,
    Matrix,
    get_namespace,
    is_on_device,
    is_sparse,
    scale_along_axis,
    select_along_axis,
    split_range,
    subtract_origin,
    to_host,
)
from ridgekit.backend.threads import (
    CACHE_ELEMENTS,
    DEVICE_CHUNK_ELEMENTS,
    LARGE_DIMENSION,
    choose_chunk_size,
    choose_max_threads,
    map_merge,
)
from ridgekit.datasets.checksum import Checksum
from ridgekit.datasets.columns import ColumnStack
from ridgekit.datasets.layout import Layout
from ridgekit.errors import NonFiniteError, Option

T = TypeVar("T")

_SAMPLE_ROW_COUNT = 32


class Dataset(Protocol):
    """Rows that can be traversed repeatedly, one in-memory block at a time."""

    @property
    def layout(self) -> Layout: ...

    def reduce_blocks(
        self, function: Callable[[Block], T], merge: Callable[[T, T], T], labels: NDArray[Any] | None = None
    ) -> T:
        """Merge function(block) over the blocks, in order. `labels`, one per row, replace `block.labels`."""


def get_row_weights(block: Block) -> Floats:
    """Return the weight of each row, which is 1 in an unweighted block."""
    return np.ones(block.n) if block.weights is None else block.weights


def get_row_offsets(block: Block) -> Floats:
    """Return the offset of each row, which is 0 in a block without one."""
    return np.zeros(block.n) if block.offset is None else block.offset


def read_responses(block: Block) -> Floats:
    """Return the responses of the selected rows, as float64 on the host. x is not copied."""
    return np.asarray(
        to_host(block.y if block.selected_rows is None else select_along_axis(block.y, block.selected_rows)),
        np.float64,
    )


def collect_row_values(dataset: Dataset, function: Callable[[Block], Any]) -> NDArray[Any]:
    """Concatenate the per-row results of function(block) over `dataset`."""
    return np.concatenate(dataset.reduce_blocks(lambda block: [function(block)], operator.iadd))


def map_dataset(dataset: Dataset, transform: Callable[[Block], Block]) -> Dataset:
    """Apply `transform` to each block: eagerly if `dataset` is in memory, and otherwise in each pass."""
    return (
        transform(dataset)
        if isinstance(dataset, Block)
        else _MappedDataset(dataset, dataset.layout, transform)
    )


def select_dataset_targets(dataset: Dataset, targets: slice | Indices) -> Dataset:
    """Return `dataset` with only the response columns `targets`."""
    return map_dataset(dataset, partial(select_block_targets, targets))


def select_block_targets(targets: slice | Indices, block: Block) -> Block:
    return replace(block, y=select_along_axis(block.y, targets, axis=1))


@dataclass(frozen=True)
class _MappedDataset:
    source: Dataset
    layout: Layout
    transform: Callable[[Block], Block]

    def reduce_blocks(
        self, function: Callable[[Block], T], merge: Callable[[T, T], T], labels: NDArray[Any] | None = None
    ) -> T:
        transform = self.transform  # so that the closure does not serialize `source` for Dask workers
        return self.source.reduce_blocks(lambda block: function(transform(block)), merge, labels)


@dataclass(frozen=True, eq=False)
class Block:
    """Rows in memory, of any dtype and on any device. It is also the simplest `Dataset`.

    `selected_rows` selects rows of `x`, `y` and `missing_mask` without copying them. `positions` (in the
    user's data), `weights` (all positive), `labels` and `offset` have one entry for each selected row.
    """

    x: Matrix
    y: Matrix
    layout: Layout
    positions: range | Indices
    weights: Floats | None = None
    labels: NDArray[Any] | None = None
    selected_rows: Indices | None = None
    offset: Floats | None = None
    """For least squares it has already been subtracted from `y`."""
    missing_mask: Matrix | None = None
    """True where a value was imputed, with a column for each of the layout's imputed columns."""
    times: Floats | None = None
    """Each row's time. Only their order matters."""
    checksum: Checksum | None = None
    """That of the user's arrays, if the block shares their memory."""

    @property
    def n(self) -> int:
        return len(self.positions)

    @property
    def p(self) -> int:
        return self.x.shape[1]

    @property
    def fitted_arrays(self) -> tuple[Matrix | None, ...]:
        """The arrays that each pass reads. Groups and times are read only once."""
        return self.x, self.y, self.weights, self.offset

    @property
    def effective_row_count(self) -> float:
        """Kish's effective sample size, (Σw)²/Σw²."""
        return self.n if self.weights is None else 1 / np.square(self.weights / self.weights.sum()).sum()

    def reduce_blocks(
        self, function: Callable[[Block], T], merge: Callable[[T, T], T], labels: NDArray[Any] | None = None
    ) -> T:
        return function(self if labels is None else replace(self, labels=labels))

    def select_rows(self, index: Indices) -> Block:
        """Return the rows at `index`, deferring the copy of `x` and `y` until they are read."""
        return self._with_rows(index, self.x, self.y, self.missing_mask, self._to_storage_index(index))

    def read_rows(self, index: slice | Indices) -> Block:
        """Return the rows at `index`, with `x` and `y` holding only those rows."""
        rows = self._to_storage_index(index)
        missing_mask = None if self.missing_mask is None else select_along_axis(self.missing_mask, rows)
        return self._with_rows(
            index, select_along_axis(self.x, rows), select_along_axis(self.y, rows), missing_mask, None
        )

    def gather_rows(self) -> Block:
        """Return the block with `x` and `y` holding only the selected rows."""
        return self if self.selected_rows is None else self.read_rows(slice(None))

    def _to_storage_index(self, index: Any) -> Any:
        """Convert an `index` of the selected rows to an index of `x`."""
        if self.selected_rows is None:
            return index
        rows = self.selected_rows[index]
        # Consecutive rows are read as a view.
        if isinstance(index, slice) and rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all():
            return slice(int(rows[0]), int(rows[-1]) + 1)
        return rows

    def _with_rows(
        self, index: slice | Indices, x: Matrix, y: Matrix, missing_mask: Matrix, selected_rows: Any
    ) -> Block:
        if isinstance(self.positions, range) and not isinstance(index, slice):
            positions: Any = self.positions.start + index
        else:
            positions = self.positions[index]  # type: ignore[index]
        weights, labels, offset, time_values = (
            None if a is None else a[index] for a in (self.weights, self.labels, self.offset, self.times)
        )
        return Block(
            x,
            y,
            self.layout,
            positions,
            weights,
            labels,
            selected_rows,
            offset,
            missing_mask,
            time_values,
            self.checksum,
        )

    def split_rows(self, workspace_columns: int = 0) -> list[slice]:
        """Split the rows into chunks that fit in the cache with `workspace_columns` temporaries per row."""
        other_columns = self.y.shape[1] + workspace_columns
        row_size = self.p + other_columns
        if is_on_device(self.x):
            row_count = DEVICE_CHUNK_ELEMENTS // row_size
        elif is_sparse(self.x):
            row_count = 2**21 // (self.x.nnz // self.x.shape[0] + other_columns + 1)
        else:
            # A chunk must be tall, or accumulating its cross-products costs more than computing them. A
            # ColumnStack is gathered one column at a time, which needs long contiguous reads.
            min_rows = 8192 if isinstance(self.x, ColumnStack) and self.p <= 256 else min(4 * self.p, 2048)
            row_count = max(CACHE_ELEMENTS // row_size, min(min_rows, max(2**23 // row_size, self.p)))
            row_count = max(row_count, 3 * self.p) if self.p >= LARGE_DIMENSION else row_count
        alignment = ROW_ALIGNMENT if row_count >= 8 * ROW_ALIGNMENT else 1
        return list(split_range(self.n, choose_chunk_size(self.n, row_count), alignment))

    def map_reduce(
        self, function: Callable[[Block], T], merge: Callable[[T, T], T], workspace_columns: int = 0
    ) -> T:
        """Merge function(chunk) over cache-sized chunks, on threads."""
        fits_cache = self.n * (self.p + self.y.shape[1] + workspace_columns) <= CACHE_ELEMENTS
        slices = [slice(0, self.n)] if fits_cache else self.split_rows(workspace_columns)
        if len(slices) == 1 and self.selected_rows is None:
            return function(self)
        max_threads = 1 if is_on_device(self.x) else max(choose_max_threads(self.p), 2 * is_sparse(self.x))
        return map_merge(lambda rows: function(self.read_rows(rows)), merge, slices, max_threads)

    def shift_and_weight(self, origin: Floats, y_origin: Floats) -> tuple[Matrix, Matrix, Floats]:
        """Return √w·(x − origin), √w·(y − y_origin) and √w as a column. `selected_rows` must be None."""
        x, y = subtract_origin(self.x, origin), subtract_origin(self.y, y_origin)
        if self.weights is None:
            return x, y, np.ones((self.n, 1))
        sqrt_weights = np.sqrt(self.weights)
        return (
            scale_along_axis(x, sqrt_weights, 0),
            scale_along_axis(y, sqrt_weights, 0),
            sqrt_weights[:, None],
        )

    def sample_rows(self) -> Block:
        """Return a systematic sample of 32 rows, evenly spaced in cumulative weight."""
        quantiles = (np.arange(_SAMPLE_ROW_COUNT) + 0.5) / _SAMPLE_ROW_COUNT
        if self.weights is None:
            return self.read_rows((quantiles * self.n).astype(np.intp))
        cumulative_weights = np.cumsum(self.weights)
        return self.read_rows(np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1]))

    def hash_distinct_rows(self, max_count: int) -> set[bytes]:
        """Return a digest of each distinct row of `x`, stopping once there are more than `max_count`."""
        digests: set[bytes] = set()
        for rows in split_range(self.n, min(2 * max_count, 2**20 // self.p)):
            for row in np.asarray(to_host(self.read_rows(rows).x), np.float64, order="C") + 0.0:
                digests.add(hashlib.blake2b(row.data, digest_size=16).digest())
            if len(digests) > max_count:
                break
        return digests

    def require_finite(self) -> None:
        """Raise NonFiniteError for the first missing or infinite value, naming its column and row."""
        for chunk in map(self.read_rows, self.split_rows()):
            for matrix in (chunk.x, chunk.y):
                rows, columns, values = find_non_finite(matrix)
                if len(rows):
                    if matrix is chunk.x:
                        subject = f"Column {self.layout.columns[columns[0]]!r}"
                    else:
                        subject = "The response" if matrix.shape[1] == 1 else f"Response {columns[0]}"
                    row_label = f"row {chunk.positions[rows[0]]} (counting from 0)"
                    raise make_non_finite_error(subject, bool(np.isinf(values[0])), row_label)


def make_non_finite_error(subject: str, is_infinite: bool, row_label: str) -> NonFiniteError:
    if is_infinite:
        return NonFiniteError(f"{subject} is infinite in {row_label}. Correct or remove that row.")
    return NonFiniteError(
        f"{subject} has a missing value in {row_label}. Supply the value, or pass ",
        Option("missing", "drop"),
        " to exclude incomplete rows, or ",
        Option("missing", "impute"),
        " to replace a predictor's NaN with its mean.",
    )


def find_non_finite(x: Matrix) -> tuple[Indices, Indices, Floats]:
    """Return the row and column indices and values of the NaN or infinite entries, in row-major order."""
    if is_sparse(x):
        x = x.tocsr()
        entries = np.flatnonzero(~np.isfinite(x.data))
        return np.searchsorted(x.indptr, entries, side="right") - 1, x.indices[entries], x.data[entries]
    triplets = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))]
    chunk_elements = DEVICE_CHUNK_ELEMENTS if is_on_device(x) else CACHE_ELEMENTS
    for row_slice in split_range(x.shape[0], chunk_elements // max(x.shape[1], 1)):
        chunk = (
            select_along_axis(x, row_slice) if is_on_device(x) else to_host(select_along_axis(x, row_slice))
        )
        xp = get_namespace(chunk)
        if not xp.all(is_finite := xp.isfinite(chunk)):
            rows, columns = map(to_host, xp.nonzero(~is_finite))
            triplets.append((rows + row_slice.start, columns, to_host(chunk[~is_finite])))
    return triplets[-1] if len(triplets) < 3 else tuple(map(np.concatenate, zip(*triplets, strict=True)))  # type: ignore[return-value]
