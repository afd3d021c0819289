"""Matrix products with at least LARGE_DIMENSION columns, by SciPy's BLAS.

Unlike NumPy's, it accumulates a Gram matrix in place and in one triangle, and factorizes in float32.
The two libraries may have separate thread pools whose idle threads spin-wait, so the products between those
steps use SciPy's too. With fewer columns, switching pools costs as much as it saves.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Floats, split_range
from ridgekit.backend.threads import LARGE_DIMENSION

BLAS_CHUNK_ROWS = 1024
"""Enough rows for BLAS to reach its peak rate, and few enough to stay in the cache."""

_TILE_SIZE = 128


def is_float32_faster(dimension: int, target_count: int) -> bool:
    """Return whether a float32 Gram matrix of this `dimension` saves more than refining each target costs."""
    return dimension >= LARGE_DIMENSION * target_count**0.5


def _to_column_major(a: NDArray[Any]) -> tuple[NDArray[Any], bool]:
    """Return whichever of a and a' BLAS can read without a copy, and whether it is a'."""
    return (a.T, True) if a.strides[0] > a.strides[1] else (a, False)


def multiply_matrices(a: Floats, b: Floats) -> Floats:
    """Return a @ b."""
    from scipy.linalg import get_blas_funcs

    gemv, gemm = get_blas_funcs(["gemv", "gemm"], [a, b])
    (left, trans_a), (right, trans_b) = _to_column_major(a), _to_column_major(b)
    if b.shape[1] == 1:
        return gemv(1.0, left, b[:, 0], trans=trans_a)[:, None]
    return gemm(1.0, left, right, trans_a=trans_a, trans_b=trans_b)


class GramAccumulator:
    """Σ B'B over chunks B of rows, in float64 or float32."""

    def __init__(self, dimension: int, dtype: type) -> None:
        from scipy.linalg import get_blas_funcs

        self._upper: NDArray[Any] = np.zeros((dimension, dimension), dtype, order="F")
        self._syrk = get_blas_funcs("syrk", [self._upper])

    def add_rows(self, rows: Floats) -> None:
        operand, is_transposed = _to_column_major(rows.astype(self._upper.dtype, copy=False))
        self._syrk(1.0, operand, 1.0, self._upper, trans=not is_transposed, overwrite_c=True)

    def finalize_gram(self) -> NDArray[Any]:
        """Return the sum, after mirroring its accumulated triangle in place."""
        gram = self._upper.T
        for tile in split_range(len(gram), _TILE_SIZE):
            gram[: tile.start, tile] = gram[tile, : tile.start].T
            gram[tile, tile] += np.tril(gram[tile, tile], -1).T
        return gram
