"""Dense rows as an implicit Gram factor, centered and weighted without a copy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, split_range, subtract_origin
from ridgekit.datasets import Block, get_row_weights
from ridgekit.linalg.scipy_blas import BLAS_CHUNK_ROWS, multiply_matrices


@dataclass(frozen=True, eq=False)
class CenteredRows:
    """The matrix √w·(x − origin − offset), or its transpose.

    `origin` is subtracted from each chunk as it is read. `offset`, which must be small, is subtracted from
    the products.
    """

    block: Block
    origin: Floats
    offset: Floats
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return (self.block.p, self.block.n) if self.is_transposed else (self.block.n, self.block.p)

    @property
    def T(self) -> CenteredRows:
        return replace(self, is_transposed=not self.is_transposed)

    @property
    def sqrt_weights(self) -> Floats:
        """√w, as a column."""
        return np.sqrt(get_row_weights(self.block))[:, None]

    def to_uncentered(self) -> CenteredRows:
        return replace(self, origin=0 * self.origin, offset=0 * self.offset)

    def _iter_chunks(self) -> Iterator[tuple[slice, Floats]]:
        """Yield each slice of rows and its x − origin. An array that needs no conversion is one chunk."""
        block, x = self.block, self.block.x
        is_blas_compatible = isinstance(x, np.ndarray) and x.dtype == np.float64 and x.flags.forc
        is_single_chunk = is_blas_compatible and block.selected_rows is None and not self.origin.any()
        for rows in split_range(block.n, block.n if is_single_chunk else BLAS_CHUNK_ROWS):
            yield rows, subtract_origin(block.read_rows(rows).x, self.origin)

    def __matmul__(self, right: Floats) -> Floats:
        if not self.is_transposed:
            product = np.vstack([multiply_matrices(x, right) for _, x in self._iter_chunks()])
            return self.sqrt_weights * (product - self.offset @ right)
        right = self.sqrt_weights * right
        product = np.sum([multiply_matrices(x.T, right[rows]) for rows, x in self._iter_chunks()], axis=0)
        return product - np.outer(self.offset, right.sum(axis=0))

    def __getitem__(self, index: tuple[slice, Indices | slice]) -> Floats:
        """Return the columns that `index` selects. Only the form [:, columns] is supported."""
        _, columns = index
        selected = np.vstack([x[:, columns] for _, x in self._iter_chunks()])
        return self.sqrt_weights * (selected - self.offset[columns])
