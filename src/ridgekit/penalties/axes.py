"""The change of basis in which a quadratic penalty is a sum of squares.

For a penalty β'Sβ on some columns, write β = Tγ so that β'Sβ is the sum of squares of γ without its first
`nullity` entries. In γ the problem is an ordinary ridge regression, with those entries unpenalized. Each
column of T, called an axis, replaces one of the design's columns. All other columns are unchanged.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    compute_column_norms,
    is_sparse,
    scale_along_axis,
    select_along_axis,
    to_host,
)
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.resources import require_memory
from ridgekit.linalg.gram_factorization import RANK_TOLERANCE


@dataclass(frozen=True, eq=False)
class DifferenceBasis:
    """The basis of a penalty on differences of adjacent coefficients (Whittaker 1923; Eilers and Marx 1996).

    γ holds the polynomial trend of β and then its differences, so T is a cumulative sum. That takes linear
    time and has an exact null space, whereas S's eigenvalues fall below rounding at thousands of columns.
    """

    columns: Indices
    nullity: int
    """The order of the differences."""

    @cached_property
    def _polynomials(self) -> Floats:
        """An orthonormal basis of the null space."""
        return np.linalg.qr(np.vander(np.linspace(-1, 1, len(self.columns)), self.nullity, increasing=True)).Q

    def apply_forward(self, gamma: Floats) -> Floats:
        """Return Tγ."""
        beta = gamma.copy()
        beta[: self.nullity] = 0.0
        for _ in range(self.nullity):
            np.cumsum(beta, axis=0, out=beta)
        return beta + self._polynomials @ (gamma[: self.nullity] - self._polynomials.T @ beta)

    def transform_rows(self, rows: Floats) -> Floats:
        """Return rows·T."""
        trends = rows @ self._polynomials
        transformed = rows - trends @ self._polynomials.T
        for _ in range(self.nullity):
            np.cumsum(transformed[:, ::-1], axis=1, out=transformed[:, ::-1])
        transformed[:, : self.nullity] = trends
        return transformed

    @cached_property
    def inverse(self) -> Matrix:
        from scipy.sparse import csr_array, eye_array, vstack

        differences = eye_array(len(self.columns), format="csr")
        for _ in range(self.nullity):
            differences = differences[1:] - differences[:-1]
        return vstack([csr_array(self._polynomials.T), differences], format="csr")

    def estimate_term_norms(self, norms: Floats) -> Floats:
        """Estimate the magnitude of the terms summed in each column of XT, given the column `norms` of X."""
        return np.full(len(norms), np.hypot.reduce(norms) / np.sqrt(len(norms)))


@dataclass(frozen=True, eq=False)
class Eigenbasis:
    """The basis of a positive semi-definite S, from its eigenvectors. Methods are as in `DifferenceBasis`."""

    columns: Indices
    nullity: int
    matrix: Floats
    """T."""
    inverse: Floats

    @classmethod
    def from_eigenpairs(
        cls, columns: Indices, eigenvalues: Floats, eigenvectors: Floats, scales: Floats
    ) -> Eigenbasis:
        """Return the basis of S = diag(scales)·VΛV'·diag(scales). `eigenvalues` ascend, and may be 0."""
        d = np.sqrt(np.where(eigenvalues > 0, eigenvalues, 1.0))
        nullity = int(np.count_nonzero(eigenvalues == 0))
        return cls(
            columns, nullity, eigenvectors / d / scales[:, None], (eigenvectors * d * scales[:, None]).T
        )

    @classmethod
    def from_abscissae(cls, columns: Indices, abscissae: Floats) -> Eigenbasis:
        """Return the basis of a penalty on the changes in slope of the coefficients along `abscissae`.

        Its null space is the straight lines. For evenly spaced `abscissae` it is that of second differences.
        """
        steps = np.diff(abscissae)
        slopes = np.diff(np.eye(len(columns)), axis=0) * (steps.mean() / steps)[:, None]
        lines = np.linalg.qr(np.vander(abscissae, 2, increasing=True)).Q
        inverse = np.vstack([lines.T, np.diff(slopes, axis=0)])
        return cls(columns, 2, np.linalg.inv(inverse), inverse)

    def apply_forward(self, gamma: Floats) -> Floats:
        return self.matrix @ gamma

    def transform_rows(self, rows: Floats) -> Floats:
        return rows @ self.matrix

    def estimate_term_norms(self, norms: Floats) -> Floats:
        return compute_column_norms(self.matrix * norms[:, None])


PenaltyBasis = DifferenceBasis | Eigenbasis


def restrict_basis(
    basis: PenaltyBasis, fixed_columns: Indices, deviations: Floats
) -> tuple[Eigenbasis, Floats]:
    """Return the basis of the penalty on the free columns, and the shift of its center.

    The coefficients of `fixed_columns` are fixed at `deviations` from the original center. With S = L'L, the
    shift is −L_free⁺·L_fixed·deviations.
    """
    factor, is_fixed = to_host(basis.inverse[basis.nullity :]), np.isin(basis.columns, fixed_columns)
    free_factor, norms = factor[:, ~is_fixed], compute_column_norms(factor[:, ~is_fixed])
    _, d, vt = np.linalg.svd(free_factor / norms)
    eigenvalues = np.zeros(len(norms))
    eigenvalues[: len(d)] = np.where(d > RANK_TOLERANCE * d.max(initial=0.0), d**2, 0.0)
    free_basis = Eigenbasis.from_eigenpairs(basis.columns[~is_fixed], eigenvalues[::-1], vt[::-1].T, norms)
    penalized_axes = free_basis.matrix[:, free_basis.nullity :]
    fixed_term = factor[:, is_fixed] @ deviations[basis.columns[is_fixed]]
    return free_basis, -penalized_axes @ ((free_factor @ penalized_axes).T @ fixed_term)


@dataclass(frozen=True, eq=False)
class Axes:
    """The block-diagonal T of a whole design: each of `bases` on its columns, and the identity elsewhere."""

    bases: tuple[PenaltyBasis, ...] = ()

    @cached_property
    def columns(self) -> Indices:
        return np.concatenate([np.empty(0, np.intp), *(basis.columns for basis in self.bases)])

    def _map_bases(self, values: Floats, transform: Callable[[PenaltyBasis, Floats], Floats]) -> Floats:
        transformed = values.copy() if self.bases else values
        for basis in self.bases:
            transformed[basis.columns] = transform(basis, values[basis.columns])
        return transformed

    def apply_forward(self, gamma: Floats) -> Floats:
        """Return Tγ for each column of `gamma`."""
        return self._map_bases(gamma, lambda basis, values: basis.apply_forward(values))

    def apply_inverse(self, beta: Floats, transpose: bool = False) -> Floats:
        """Return T⁻¹β, or T'⁻¹β with `transpose`."""
        return self._map_bases(
            beta, lambda basis, values: (basis.inverse.T if transpose else basis.inverse) @ values
        )

    def estimate_term_norms(self, norms: Floats) -> Floats:
        return self._map_bases(norms, lambda basis, values: basis.estimate_term_norms(values))

    def transform_rows(self, rows: Matrix) -> Matrix:
        """Return rows·T for a matrix or a vector. A sparse matrix fills in only the columns of `bases`."""
        if not self.bases:
            return rows
        if rows.ndim == 1:
            return self.transform_rows(rows[None, :])[0]
        require_memory(
            40.0 * rows.shape[0] * len(self.columns),
            f"A penalty that couples {len(self.columns):,} columns of {rows.shape[0]:,} rows",
            "Apply smooth or penalty_matrix to fewer columns.",
        )
        if not is_sparse(rows):
            transformed = np.array(to_host(rows), dtype=np.float64)
            for basis in self.bases:
                transformed[:, basis.columns] = basis.transform_rows(transformed[:, basis.columns])
            return transformed
        from scipy.sparse import csr_array, eye_array

        transformed = np.hstack(
            [b.transform_rows(to_host(select_along_axis(rows, b.columns, axis=1))) for b in self.bases]
        )
        unchanged_mask = np.ones(rows.shape[1])
        unchanged_mask[self.columns] = 0.0
        scatter = eye_array(rows.shape[1], format="csr")[self.columns]
        return (scale_along_axis(rows, unchanged_mask, axis=1) + csr_array(transformed) @ scatter).asformat(
            rows.format
        )


IDENTITY_AXES = Axes()
