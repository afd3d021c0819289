"""Detection of changes to the training data, which is not copied if it is large."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
from xxhash import xxh3_64_digest

from ridgekit.backend.arrays import (
    Matrix,
    get_namespace,
    is_on_device,
    is_sparse,
    select_along_axis,
    split_range,
    to_float64,
    to_host,
)
from ridgekit.backend.threads import CACHE_ELEMENTS, DEVICE_CHUNK_ELEMENTS, map_merge

_verified: ContextVar[set[Checksum] | None] = ContextVar("verified", default=None)


def compute_checksum(matrices: Iterable[Matrix | None], use_float32: bool = False) -> bytes:
    """Return a digest of every value in `matrices`, which depends on their memory order.

    `use_float32` rounds the values first.
    """
    chunks = [chunk for matrix in matrices if matrix is not None for chunk in _iter_chunks(matrix)]
    is_serial = sum(math.prod(chunk.shape) for chunk in chunks) <= CACHE_ELEMENTS or is_on_device(chunks[0])
    hash_chunk = partial(_hash_chunk, use_float32)
    return xxh3_64_digest(map_merge(hash_chunk, operator.add, chunks, 1 if is_serial else 64))


def _iter_chunks(matrix: Matrix) -> Iterator[Matrix]:
    """Yield views that cover `matrix`, and that are contiguous if it is."""
    buffers = (matrix.data, matrix.indices, matrix.indptr) if is_sparse(matrix) else [matrix]
    for values in getattr(matrix, "columns", buffers):
        if isinstance(values, np.ndarray) and values.ndim == 2 and values.strides[0] < values.strides[1]:
            values = values.T
        chunk_elements = DEVICE_CHUNK_ELEMENTS if is_on_device(values) else CACHE_ELEMENTS
        row_size = max(values.shape[1], 1) if values.ndim == 2 else 1
        for rows in split_range(values.shape[0], chunk_elements // row_size):
            yield select_along_axis(values, rows)


def _hash_chunk(use_float32: bool, chunk: Matrix) -> bytes:
    """Return the digest of `chunk`. A device sends only a pseudorandom combination of its rows."""
    if is_on_device(chunk):
        xp, chunk = get_namespace(chunk), to_float64(chunk)
        weights = xp.sin(xp.arange(1, chunk.shape[0] + 1, dtype=xp.float64, device=chunk.device))
        # A row that was dropped may hold a NaN, which would hide the rest of its column.
        chunk = to_host(weights @ xp.where(xp.isfinite(chunk), chunk, xp.zeros_like(weights[0])))
    if use_float32 and chunk.dtype == np.float64:
        with np.errstate(over="ignore"):
            chunk = chunk.astype(np.float32)
    return xxh3_64_digest(np.ascontiguousarray(chunk).data)


@contextmanager
def verify_once() -> Iterator[None]:
    """Verify each `Checksum` at most once in this context, which the data's owner does not interrupt."""
    verified = _verified.get()
    token = _verified.set(set() if verified is None else verified)
    try:
        yield
    finally:
        _verified.reset(token)


class Checksum:
    """Arrays that their owner may modify, and the digest of their original values."""

    def __init__(self, *matrices: Matrix | None) -> None:
        self._matrices, self._digest = matrices, compute_checksum(matrices)
        self._record_verification()

    def is_valid(self) -> bool:
        """Return whether the arrays have their original values. This reads all of them."""
        if self not in (_verified.get() or ()) and compute_checksum(self._matrices) != self._digest:
            return False
        self._record_verification()
        return True

    def _record_verification(self) -> None:
        if (verified := _verified.get()) is not None:
            verified.add(self)

    def __getstate__(self) -> tuple[Any, bool]:
        return self._matrices, self.is_valid()

    def __setstate__(self, state: tuple[Any, bool]) -> None:
        """Compute the digest again, since pickling may change the memory order."""
        self._matrices, is_valid = state
        self._digest = compute_checksum(self._matrices) if is_valid else b""
