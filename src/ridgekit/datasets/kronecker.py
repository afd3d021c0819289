"""The design matrix of a model with several linear predictors, materialized one chunk at a time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    is_sparse,
    select_along_axis,
    subtract_origin,
    to_host,
)
from ridgekit.datasets.block import Block


def compute_row_kronecker(left: Floats, x: Matrix, intercept_column: Floats | None) -> Matrix:
    """Return each row of `left` ⊗ the same row of [intercept_column x]. The result is sparse if `x` is."""
    if is_sparse(x):
        from scipy.sparse import csr_array, diags_array, hstack

        x = x if intercept_column is None else hstack([csr_array(intercept_column[:, None]), x], format="csr")
        return hstack([diags_array(column) @ x for column in left.T], format="csr")
    x = to_host(x) if intercept_column is None else np.column_stack([intercept_column, to_host(x)])
    return (left[:, :, None] * x[:, None, :]).reshape(len(left), left.shape[1] * x.shape[1])


@dataclass(frozen=True, eq=False)
class KroneckerMatrix:
    """A lazy matrix whose row i is left[i] ⊗ [1, x − origin], where x is row `source_rows[i]` of `block`."""

    block: Block
    origin: Floats
    intercept: bool
    source_rows: Indices
    left: Floats

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), self.left.shape[1] * (self.block.p + self.intercept)

    def __getitem__(self, rows: slice | Indices) -> KroneckerMatrix:
        return replace(self, source_rows=self.source_rows[rows], left=self.left[rows])

    def to_matrix(self) -> Matrix:
        """Return the explicit matrix, which is sparse if `block.x` is."""
        rows = (
            self.source_rows
            if self.block.selected_rows is None
            else self.block.selected_rows[self.source_rows]
        )
        intercept_column = np.ones(len(rows)) if self.intercept else None
        return compute_row_kronecker(
            self.left, subtract_origin(select_along_axis(self.block.x, rows), self.origin), intercept_column
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return self.to_matrix()
