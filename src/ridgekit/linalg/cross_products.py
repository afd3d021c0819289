"""The mergeable sufficient statistics of least squares, independent of k, the scales and the penalty."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    compute_column_norms,
    compute_r_factor,
    concatenate_arrays,
    cross_multiply,
    is_on_device,
    is_sparse,
    multiply_on_device,
    scale_along_axis,
    select_along_axis,
    split_range,
    subtract_origin,
    sum_squares,
    to_host,
    transpose_matrix,
)
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.threads import (
    CACHE_ELEMENTS,
    add_itemwise,
    choose_chunk_size,
    choose_max_threads,
    map_merge,
)
from ridgekit.linalg.centered_rows import CenteredRows
from ridgekit.linalg.scipy_blas import BLAS_CHUNK_ROWS, GramAccumulator


@dataclass(frozen=True, eq=False)
class Mean:
    """Column means as origin + offset. One float cannot center a column near 1e8 to its own precision."""

    origin: Floats
    offset: Floats

    @classmethod
    def make_zero(cls, column_count: int) -> Mean:
        return cls(np.zeros(column_count), np.zeros(column_count))

    @property
    def value(self) -> Floats:
        return self.origin + self.offset

    def subtract_mean(self, other: Mean) -> Floats:
        return (self.origin - other.origin) + (self.offset - other.offset)

    def __getitem__(self, index: slice | Indices) -> Mean:
        return Mean(self.origin[index], self.offset[index])


@dataclass(frozen=True, eq=False)
class GramFactor:
    """A matrix A with A'A = X'WX for the centered X, stored as (I − QQ')·matrix, Q = `deflation_basis`.

    For tall data `matrix` has at most p rows. For wide data it is the rows themselves, and the orthonormal
    columns of Q include the constant. The projection stays implicit, so a sparse matrix stays sparse.
    """

    matrix: Matrix
    deflation_basis: Floats

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> GramFactor:
        return cls(matrix, np.empty((matrix.shape[0], 0)))

    @property
    def row_count(self) -> int:
        return self.matrix.shape[0]

    @property
    def max_rank(self) -> int:
        return self.row_count - self.deflation_basis.shape[1]

    def apply_deflation(self, u: Floats) -> Floats:
        """Return (I − QQ')u."""
        return u - self.deflation_basis @ (self.deflation_basis.T @ u) if self.deflation_basis.size else u

    def apply_forward(self, v: Floats) -> Floats:
        """Return Av."""
        return self.apply_deflation(to_host(multiply_on_device(self.matrix, v)))

    def apply_transpose(self, u: Floats) -> Floats:
        """Return A'u."""
        return cross_multiply(self.matrix, self.apply_deflation(u))

    def apply_gram(self, v: Floats) -> Floats:
        """Return A'Av = M'Mv − (M'Q)(M'Q)'v, in one threaded pass over the sparse M = `matrix`."""
        (product,) = map_merge(lambda pair: [pair[1] @ (pair[0] @ v)], add_itemwise, self._row_chunks)
        return product - self.deflated_overlap @ (self.deflated_overlap.T @ v)

    @cached_property
    def _row_chunks(self) -> list[tuple[Matrix, Matrix]]:
        """Chunks of the rows of a sparse `matrix`, each with its transpose."""
        csr = self.matrix.tocsr()
        chunk_count = min(csr.nnz // max(2**19, 8 * csr.shape[1]), 16) // 2 * 2 or 1
        chunks = (
            select_along_axis(csr, rows)
            for rows in split_range(self.row_count, -(-self.row_count // chunk_count))
        )
        return [(chunk, transpose_matrix(chunk)) for chunk in chunks]

    @cached_property
    def deflated_overlap(self) -> Floats:
        """matrix'·Q."""
        return cross_multiply(self.matrix, self.deflation_basis)

    def to_dense(self, columns: Indices | slice = slice(None)) -> Floats:
        """Return A[:, columns] as a NumPy array."""
        return self.apply_deflation(to_host(select_along_axis(self.matrix, columns, axis=1)))

    def compute_kernel(self, inverse_scale: Floats, dtype: type) -> Floats:
        """Return MM' for M = matrix·diag(inverse_scale), without deflation. float32 needs a NumPy matrix."""
        if dtype is np.float64:
            return self.sum_over_columns(inverse_scale, lambda chunk: [cross_multiply(chunk, chunk)])[0]
        accumulator = GramAccumulator(self.row_count, dtype)
        for columns in split_range(len(inverse_scale), BLAS_CHUNK_ROWS):
            accumulator.add_rows((self.matrix[:, columns] * inverse_scale[columns]).T)
        return accumulator.finalize_gram()

    def sum_over_columns(
        self, inverse_scale: Floats, function: Callable[[Matrix], list[Floats]], workspace_columns: int = 0
    ) -> list[Any]:
        """Sum function(chunk') over column chunks of matrix·diag(inverse_scale), without deflation."""
        m, p = self.matrix.shape

        def process_columns(columns: slice) -> list[Floats]:
            return function(
                scale_along_axis(
                    select_along_axis(self.matrix, columns, axis=1), inverse_scale[columns], axis=1
                ).T
            )

        if is_sparse(self.matrix) or is_on_device(self.matrix):
            chunk_size, max_threads = 2**26 // (workspace_columns + (1 if is_sparse(self.matrix) else m)), 1
        else:
            chunk_size, max_threads = (
                choose_chunk_size(p, max(CACHE_ELEMENTS // m, 3 * m)),
                choose_max_threads(m),
            )
        return map_merge(process_columns, add_itemwise, list(split_range(p, chunk_size)), max_threads)


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """Centered, weighted rows reduced so that ‖y − Xb‖² = ‖z − gram_factor·b‖² + residual_sum_squares.

    This holds for every b. `z` has a column, and `residual_sum_squares` an entry, for each target.
    """

    n: int
    total_weight: float
    x_mean: Mean
    y_mean: Mean
    gram_factor: GramFactor
    device_z: Matrix
    """z, on the device of the rows, so that the computations of a multi-target fit stay there."""
    residual_sum_squares: Floats
    column_norms: Floats
    """The Euclidean norm of each centered, weighted column of X."""
    correlation: Floats | None = None
    """The Gram matrix of the columns scaled to unit norm, if the first pass produced it."""
    is_well_conditioned: bool = False
    factor_is_rows: bool = False
    """Whether the rows of `gram_factor` correspond one to one to the rows of the data."""
    effective_row_count: float = np.nan
    """Kish's (Σw)²/Σw², if these cross-products were computed or merged from rows."""

    @cached_property
    def z(self) -> Floats:
        return to_host(self.device_z)

    @property
    def target_count(self) -> int:
        return len(self.residual_sum_squares)

    @property
    def p(self) -> int:
        return len(self.column_norms)

    @property
    def is_float32(self) -> bool:
        """Whether `gram_factor` is a view of the user's rows, and `correlation` only a float32 estimate."""
        return isinstance(self.gram_factor.matrix, CenteredRows)

    def select_columns(self, columns: Indices) -> CrossProducts:
        """Return the cross-products of the predictors at `columns`."""
        return replace(
            self,
            x_mean=self.x_mean[columns],
            gram_factor=GramFactor(
                select_along_axis(self.gram_factor.matrix, columns, axis=1), self.gram_factor.deflation_basis
            ),
            column_norms=self.column_norms[columns],
            correlation=None if self.correlation is None else self.correlation[np.ix_(columns, columns)],
        )

    def select_targets(self, targets: slice | Indices) -> CrossProducts:
        """Return the cross-products of the responses at `targets`."""
        return replace(
            self,
            y_mean=self.y_mean[targets],
            device_z=select_along_axis(self.device_z, targets, axis=1),
            residual_sum_squares=self.residual_sum_squares[targets],
        )

    def to_uncentered(self) -> CrossProducts:
        """Return the cross-products about zero, for a model without an intercept."""
        x_row, y_row = (np.sqrt(self.total_weight) * mean.value for mean in (self.x_mean, self.y_mean))
        norms, matrix, correlation = np.hypot(self.column_norms, x_row), self.gram_factor.matrix, None
        if self.is_float32:
            assert self.correlation is not None
            matrix, z = matrix.to_uncentered(), self.z + matrix.sqrt_weights * self.y_mean.value
            centered_fraction, mean_fraction = (
                np.float32(values / (norms + 1e-300)) for values in (self.column_norms, x_row)
            )
            correlation = self.correlation * np.outer(centered_fraction, centered_fraction) + np.outer(
                mean_fraction, mean_fraction
            )
        elif self.factor_is_rows:
            constant = self.gram_factor.deflation_basis[:, 0]
            matrix = subtract_origin(matrix, -np.sqrt(self.total_weight) * self.x_mean.origin, constant)
            z = self.z + np.outer(constant, y_row)
        else:
            matrix, z = (
                np.vstack([self.gram_factor.to_dense(), x_row]),
                concatenate_arrays([self.device_z, y_row[None, :]]),
            )
        return replace(
            self,
            x_mean=Mean.make_zero(self.p),
            y_mean=Mean.make_zero(len(y_row)),
            gram_factor=GramFactor.from_matrix(matrix),
            device_z=z,
            column_norms=norms,
            correlation=correlation,
            is_well_conditioned=False,
        )

    def compress_factor(self) -> CrossProducts:
        """Return the same cross-products with a Gram factor of at most p rows, by Householder QR."""
        if self.gram_factor.row_count <= self.p or self.factor_is_rows:
            return self
        matrix = self.gram_factor.to_dense()
        if self.target_count <= self.p:
            upper, lower = np.vsplit(compute_r_factor(np.hstack([matrix, self.z])), [self.p])
            r, z, residual = upper[:, : self.p], upper[:, self.p :], lower[:, self.p :]
        else:
            q, r = np.linalg.qr(matrix)
            z = q.T @ self.z
            residual = self.z - q @ z
        return replace(
            self,
            gram_factor=GramFactor.from_matrix(r),
            device_z=z,
            residual_sum_squares=self.residual_sum_squares + sum_squares(residual),
        )


def stack_cross_products(summands: Sequence[CrossProducts]) -> CrossProducts:
    """Return the cross-products of disjoint row sets: their Gram factors, and rows for mean differences.

    Rows are only ever added. Downdating would lose the small eigenvalues to cancellation.
    """
    head, *tail = summands
    if not tail:
        return head
    total_weight, x_mean, y_mean = head.total_weight, head.x_mean, head.y_mean
    x_rows, z_rows = [head.gram_factor.to_dense()], [head.device_z]
    for summand in tail:
        fraction = summand.total_weight / (total_weight + summand.total_weight)
        x_difference, y_difference = (
            summand.x_mean.subtract_mean(x_mean),
            summand.y_mean.subtract_mean(y_mean),
        )
        x_rows += [summand.gram_factor.to_dense(), np.sqrt(total_weight * fraction) * x_difference[None, :]]
        z_rows += [summand.device_z, np.sqrt(total_weight * fraction) * y_difference[None, :]]
        x_mean = Mean(x_mean.origin, x_mean.offset + fraction * x_difference)
        y_mean = Mean(y_mean.origin, y_mean.offset + fraction * y_difference)
        total_weight += summand.total_weight
    matrix = np.vstack(x_rows)
    return CrossProducts(
        sum(summand.n for summand in summands),
        total_weight,
        x_mean,
        y_mean,
        GramFactor.from_matrix(matrix),
        concatenate_arrays(z_rows),
        np.sum([summand.residual_sum_squares for summand in summands], axis=0),
        compute_column_norms(matrix),
        effective_row_count=1
        / sum((s.total_weight / total_weight) ** 2 / s.effective_row_count for s in summands),
    )


def merge_cross_products(left: CrossProducts, right: CrossProducts) -> CrossProducts:
    """Return the cross-products of two disjoint sets of rows, in O(p²) memory."""
    merged = stack_cross_products([left, right])
    return merged.compress_factor() if merged.gram_factor.row_count > 1.5 * merged.p else merged
