"""The singular value decomposition of a scaled Gram factor, by the cheapest method that is accurate."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    compute_column_norms,
    cross_multiply,
    is_sparse,
    multiply_on_device,
    scale_along_axis,
)
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.resources import require_memory
from ridgekit.errors import ConvergenceError, Option
from ridgekit.linalg.cross_products import GramFactor
from ridgekit.linalg.gram_factorization import (
    MAX_GRAM_CONDITION,
    RANK_TOLERANCE,
    TwoPassFactor,
    compute_eigenpairs,
)

_GRADED_NORM_RATIO = 1e3
"""Above this ratio of column norms, an ordinary SVD loses the precision of the small columns."""

_MAX_DENSIFIED_ELEMENTS = 2**20
"""Wide sparse data up to this size may use the dense SVD, if no cheaper method is accurate."""


@dataclass(frozen=True, eq=False)
class PrimalBasis:
    """The right singular vectors V, with a row for each column of the design."""

    matrix: Floats

    def apply_forward(self, c: Floats) -> Floats:
        """Return Vc."""
        return self.matrix @ c

    def project_rows(self, a: Matrix) -> Floats:
        """Return aV."""
        return a @ self.matrix


@dataclass(frozen=True, eq=False)
class DualBasis:
    """V = (gram_factor·diag(inverse_scale))'·dual_vectors for wide data, formed only on demand.

    The rows of V at `explicit_indices` are instead stored in `explicit_rows`.
    """

    gram_factor: GramFactor
    inverse_scale: Floats
    dual_vectors: Floats
    explicit_indices: Indices
    explicit_rows: Floats

    @cached_property
    def matrix(self) -> Floats:
        p, rank = len(self.inverse_scale), self.dual_vectors.shape[1]
        require_memory(
            16.0 * p * rank, f"The {p:,} × {rank:,} basis of this fit", "Its coefficients are in `coef`."
        )
        return self._to_primal(self.dual_vectors, self.explicit_rows)

    def apply_forward(self, c: Floats) -> Floats:
        """Return Vc."""
        return self._to_primal(self.dual_vectors @ c, self.explicit_rows @ c)

    def _to_primal(self, dual_vectors: Floats, explicit_rows: Floats) -> Floats:
        primal_vectors = self.gram_factor.apply_transpose(dual_vectors)
        primal_vectors *= self.inverse_scale[:, None]
        primal_vectors[self.explicit_indices] = explicit_rows
        return primal_vectors

    def project_rows(self, a: Matrix) -> Floats:
        """Return aV."""
        if not is_sparse(self.gram_factor.matrix):
            return a @ self.matrix
        kernel = scale_along_axis(a, self.inverse_scale, axis=1) @ self.gram_factor.matrix.T
        return kernel @ self._deflated_vectors + a[:, self.explicit_indices] @ self.explicit_rows

    def project_by_kernel(self, a: Matrix) -> Floats:
        """Return aV for a dense `a` on any device, without forming V. This is cheaper for a single use."""
        kernel = cross_multiply(scale_along_axis(a, self.inverse_scale, axis=1).T, self.gram_factor.matrix.T)
        return kernel @ self._deflated_vectors

    @cached_property
    def _deflated_vectors(self) -> Floats:
        return self.gram_factor.apply_deflation(self.dual_vectors)


@dataclass(frozen=True, eq=False)
class Decomposition:
    """The thin SVD A = U·diag(d)·V', truncated to the rank of A, with d descending."""

    d: Floats
    left_vectors: Floats | None
    """U, or None if the decomposition came from A'A."""
    basis: PrimalBasis | DualBasis


@dataclass(frozen=True, eq=False)
class ScaledFactor:
    """A = gram_factor·diag(inverse_scale). A column whose `inverse_scale` is zero is inactive."""

    gram_factor: GramFactor
    inverse_scale: Floats
    column_norms: Floats
    relative_errors: Floats
    """Each column's rounding error relative to its norm, which is large if its mean is far from zero."""
    max_rank: int
    correlation: Floats | None = None
    device_array: Matrix = None
    """Any array on the device of the rows."""
    tolerance_multiplier: float = 1.0
    """The spread of the eigenvalues that the default rule's band ratios add. The Gram matrix may lose that
    many more digits, since a direct SVD of such graded columns would cost several times the whole fit."""

    @property
    def max_condition(self) -> float:
        return MAX_GRAM_CONDITION * self.tolerance_multiplier

    @cached_property
    def active_columns(self) -> Indices:
        return self.inverse_scale.nonzero()[0]

    @cached_property
    def scaled_norms(self) -> Floats:
        """The norms of the active columns of A."""
        return (self.column_norms * self.inverse_scale)[self.active_columns]

    @property
    def is_wide(self) -> bool:
        return self.gram_factor.row_count < len(self.active_columns) and (self.correlation is None)

    @cached_property
    def gram(self) -> tuple[Floats, float]:
        """The smaller of A'A and AA', and the magnitude of the terms subtracted to form it."""
        factor, active = self.gram_factor, self.active_columns
        if self.is_wide:
            return self.compute_kernel(np.float64)
        if self.correlation is None:
            a = factor.to_dense(active) * self.inverse_scale[active]
            return a.T @ a, abs(
                float(factor.deflation_basis.size and self.scaled_norms @ self.scaled_norms - np.vdot(a, a))
            )
        all_active = len(active) == len(self.inverse_scale)
        gram = self.correlation if all_active else self.correlation[np.ix_(active, active)]
        if np.abs(self.scaled_norms - 1).max() > 1e-15:
            gram = gram * (norms := self.scaled_norms.astype(gram.dtype))
            gram *= norms[:, None]
        if not factor.deflation_basis.size:
            return gram, 0.0
        overlap = (factor.deflated_overlap.T * self.inverse_scale)[:, active].astype(gram.dtype)
        return gram - overlap.T @ overlap, float(np.vdot(overlap, overlap))

    def compute_kernel(self, dtype: type) -> tuple[Floats, float]:
        """Return AA' in `dtype`, and the magnitude of the terms subtracted to form it."""
        kernel = self.gram_factor.compute_kernel(self.inverse_scale, dtype)
        q: Floats = self.gram_factor.deflation_basis.astype(dtype)
        # (I − QQ')K(I − QQ') is the symmetric update K − QW' − WQ', for W = KQ − Q(Q'KQ)/2.
        w = kernel @ q
        qkq = q.T @ w
        w -= q @ qkq / 2
        kernel -= np.hstack([q, w]) @ np.hstack([w, q]).T
        return kernel, abs(float(np.trace(qkq)))

    def compute_svd(self) -> Decomposition:
        """Return the SVD of A: from the smaller Gram matrix if that is accurate, and otherwise directly."""
        rank = min(self.max_rank, len(self.active_columns))
        if rank <= 0:
            basis = self._make_basis(np.empty((len(self.active_columns), 0)))
            return Decomposition(np.empty(0), np.empty((self.gram_factor.row_count, 0)), basis)
        return (
            self._try_dual_svd(rank) if self.is_wide else self._try_primal_svd(rank)
        ) or self.compute_direct_svd()

    def _try_primal_svd(self, rank: int) -> Decomposition | None:
        """Return the SVD from A'A, if each eigenvalue is either accurate or that of an exact dependency."""
        gram, cancellation = self.gram
        eigenvalues, eigenvectors = compute_eigenpairs(gram, self.device_array)
        eigenvalues, v = eigenvalues[::-1], self._make_basis(eigenvectors[:, ::-1].copy()).matrix
        max_eigenvalue = eigenvalues[0] + cancellation
        if not max_eigenvalue <= self.max_condition * eigenvalues[rank - 1]:
            rank = int(np.count_nonzero(max_eigenvalue <= self.max_condition * eigenvalues))
            has_eigengap = rank and eigenvalues[rank] <= RANK_TOLERANCE * max_eigenvalue
            if not (
                has_eigengap
                and self._is_null_space(v[:, rank:].copy(), v[:, :rank].copy(), eigenvalues[:rank])
            ):
                return None
        return Decomposition(
            np.sqrt(eigenvalues[:rank]), None, PrimalBasis(np.ascontiguousarray(v[:, :rank]))
        )

    def _is_null_space(self, minor_vectors: Floats, major_vectors: Floats, major_eigenvalues: Floats) -> bool:
        """Return whether A·minor_vectors vanishes, as it does for the sum of a factor's indicator columns.

        A'A cannot resolve that, so it is computed from A, after removing the components along `major_vectors`
        that rounding introduced. By default the threshold is at most that of `compute_direct_svd`.
        """
        inverse_scale = self.inverse_scale[:, None]
        image = self.gram_factor.apply_forward(inverse_scale * minor_vectors)
        leakage = (
            (inverse_scale * self.gram_factor.apply_transpose(image)).T @ major_vectors
        ).T / major_eigenvalues[:, None]
        image -= self.gram_factor.apply_forward(inverse_scale * (major_vectors @ leakage))
        tolerance = RANK_TOLERANCE * self.tolerance_multiplier
        return bool(np.linalg.norm(image) <= tolerance * self.scaled_norms.min())

    def _try_dual_svd(self, rank: int) -> Decomposition | None:
        """Return the SVD from AA', with a second pass for its small eigenvalues if they are inaccurate."""
        kernel, cancellation = self.gram
        eigenvalues, eigenvectors = compute_eigenpairs(kernel, self.device_array)
        if eigenvalues[-1] + cancellation <= self.max_condition * eigenvalues[-rank]:
            return self._from_left_vectors(
                np.sqrt(eigenvalues[::-1][:rank]), eigenvectors[:, ::-1][:, :rank].copy()
            )
        large_columns = self.active_columns[
            self.scaled_norms > _GRADED_NORM_RATIO * np.median(self.scaled_norms)
        ]
        stays_sparse = (
            is_sparse(self.gram_factor.matrix)
            and self.gram_factor.row_count * len(self.active_columns) > _MAX_DENSIFIED_ELEMENTS
        )
        if stays_sparse and len(large_columns):
            return self._compute_partitioned_svd(large_columns)
        if stays_sparse or self.scaled_norms.max() <= _GRADED_NORM_RATIO * self.scaled_norms.min():
            svd = self._compute_two_pass_svd()
            # V = A'U/d reproduces the rows only to ε·(d_max/d)², so above this ratio V is formed explicitly.
            if stays_sparse or not len(svd.d) or svd.d[0] < 1e4 * svd.d[-1]:
                return svd
        return None

    def _make_basis(self, vectors: Floats) -> PrimalBasis:
        """Return the basis with `vectors` in the active rows, and zero in the others."""
        if len(self.active_columns) == len(self.inverse_scale):
            return PrimalBasis(vectors)
        padded = np.zeros((len(self.inverse_scale), vectors.shape[1]))
        padded[self.active_columns] = vectors
        return PrimalBasis(padded)

    def _from_left_vectors(self, d: Floats, u: Floats) -> Decomposition:
        basis = DualBasis(
            self.gram_factor, self.inverse_scale, u / d, np.empty(0, np.intp), np.empty((0, len(d)))
        )
        return Decomposition(d, u, basis)

    def _compute_two_pass_svd(self) -> Decomposition:
        """Return the SVD of a wide A from the `TwoPassFactor` of AA'."""
        factor = self.gram_factor

        def compute_products(minor_vectors: Floats) -> list[Floats]:
            directions = factor.apply_deflation(minor_vectors)

            def process_chunk(chunk: Matrix) -> list[Floats]:
                w = multiply_on_device(chunk, directions)
                return [cross_multiply(chunk, w), cross_multiply(w, w)]

            xw, ww = factor.sum_over_columns(self.inverse_scale, process_chunk, minor_vectors.shape[1])
            return [factor.apply_deflation(xw), ww]

        kernel, cancellation = self.gram
        _, d, ut = np.linalg.svd(
            TwoPassFactor.from_gram(kernel, compute_products, cancellation).matrix, full_matrices=False
        )
        data_error = np.linalg.norm(self.relative_errors[self.active_columns] * self.scaled_norms) / np.sqrt(
            factor.row_count
        )
        significant = self._find_significant(d, np.sqrt(cancellation), data_error)
        return self._from_left_vectors(d[significant], ut[significant].T)

    def _compute_partitioned_svd(self, large_columns: Indices) -> Decomposition:
        """Replace the other sparse columns by their U·diag(d), and decompose that with `large_columns`."""
        inverse_scale = self.inverse_scale.copy()
        inverse_scale[large_columns] = 0.0
        inner = replace(self, inverse_scale=inverse_scale)._compute_two_pass_svd()
        u, d = inner.left_vectors, inner.d
        assert u is not None
        matrix = np.hstack(
            [u * d, self.gram_factor.to_dense(large_columns) * self.inverse_scale[large_columns]]
        )
        norms = np.concatenate([d, (self.column_norms * self.inverse_scale)[large_columns]])
        errors = np.concatenate([np.zeros(len(d)), self.relative_errors[large_columns]])
        outer = ScaledFactor(
            GramFactor.from_matrix(matrix), np.ones(len(norms)), norms, errors, self.max_rank
        ).compute_direct_svd()
        v = outer.basis.matrix
        basis = DualBasis(self.gram_factor, inverse_scale, u / d @ v[: len(d)], large_columns, v[len(d) :])
        return Decomposition(outer.d, outer.left_vectors, basis)

    def compute_direct_svd(self) -> Decomposition:
        """Return the SVD of the dense A. Unit-norm columns decide the rank, so units do not affect it."""
        active, norms = self.active_columns, self.scaled_norms
        u, d, v = _compute_dense_svd(
            self.gram_factor.to_dense(active) / self.column_norms[active], is_graded=False
        )
        significant = self._find_significant(
            d, 1.0, compute_column_norms(v * self.relative_errors[active, None])
        )
        # Rounding perturbs the vector of a small singular value toward the deflated subspace.
        u, d, v = self.gram_factor.apply_deflation(u[:, significant]), d[significant], v[:, significant]
        if len(d) and norms.max() > (1 + 1e-14) * norms.min():
            is_graded = norms.max() > _GRADED_NORM_RATIO * norms.min()
            rotation, d, v = _compute_dense_svd(d[:, None] * v.T * norms, is_graded)
            return Decomposition(d, u @ rotation, self._make_basis(v))
        return Decomposition(d * norms[0], u, self._make_basis(v))

    def _find_significant(self, d: Floats, min_scale: float, data_error: Floats | float) -> Indices:
        """Decide the rank: return the indices of `d` above the rounding error of arithmetic and data."""
        return np.flatnonzero(d > RANK_TOLERANCE * d.max(initial=min_scale) + 2 * data_error)[: self.max_rank]


def _compute_dense_svd(a: Floats, is_graded: bool) -> tuple[Floats, Floats, Floats]:
    """Return U, d and V. If `is_graded`, Drmač and Veselić's Jacobi method gives d high relative accuracy."""
    is_wide = a.shape[0] < a.shape[1]
    if not is_graded:
        u, d, vt = np.linalg.svd(a.T if is_wide else a, full_matrices=False)
        return (vt.T, d, u) if is_wide else (u, d, vt.T)
    from scipy.linalg import qr
    from scipy.linalg.lapack import dgejsv

    if is_wide:
        # A large column's tiny entries of V are accurate only if the Jacobi method receives graded columns.
        # QR of a' with row sorting and column pivoting transfers the grading to a square matrix.
        order = np.argsort(-np.abs(a).max(axis=0), kind="stable")
        q, r, pivots = qr(a.T[order], mode="economic", pivoting=True)
        u, d, v = _compute_dense_svd(r.T, is_graded)
        return u[np.argsort(pivots)], d, (q @ v)[np.argsort(order)]
    d, u, v, work, _, info = dgejsv(a, joba=2, jobr=0, jobp=0)
    if info:
        raise ConvergenceError(
            "The Jacobi SVD did not converge. Omit ", Option("scale", False), ", or rescale the columns."
        )
    return u, d * (work[0] / work[1]), v
