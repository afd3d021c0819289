"""Factorizations of a Gram matrix that preserve the precision of the data.

Forming X'X is twenty times cheaper than QR, but determines an eigenvalue λ only to about ε·λ_max. Where that
is insufficient, a second pass over the data recomputes only the small eigenvalues (as in CholeskyQR2).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats, Matrix, get_namespace, is_on_device, to_device, to_host
from ridgekit.backend.threads import LARGE_DIMENSION
from ridgekit.linalg.scipy_blas import multiply_matrices

MAX_GRAM_CONDITION = 1e6
"""Up to this condition number λ_max/λ_min, a Gram matrix yields ten correct digits."""

RANK_TOLERANCE = 1e-13
"""With unit-norm columns, a singular value below this fraction of the largest is rounding error."""

_SMALL_DIMENSION = 24
"""Up to this dimension, NumPy's wrappers cost more than the LAPACK call, so SciPy's are used. Above it,
SciPy's BLAS threads would contend with NumPy's."""

_MIN_DEVICE_DIMENSION = 128
"""The estimated dimension from which a GPU eigendecomposition saves more time than the transfers cost."""

_MIN_DEVICE_TARGETS = 16
"""With fewer right-hand sides, copying them to the host is cheaper than copying the factor to the device."""


def compute_eigenpairs(gram: Floats, device_array: Matrix = None) -> tuple[Floats, Floats]:
    """Return ascending eigenvalues and eigenvectors. A large `gram` uses the device of `device_array`."""
    if len(gram) >= _MIN_DEVICE_DIMENSION and is_on_device(device_array):
        eigenvalues, eigenvectors = get_namespace(device_array).linalg.eigh(to_device(device_array, gram))
        return to_host(eigenvalues), to_host(eigenvectors)
    if len(gram) <= _SMALL_DIMENSION:
        eigenvalues, eigenvectors, info = _load_lapack().dsyev(gram)
        if not info:
            return eigenvalues, eigenvectors
    return np.linalg.eigh(gram)


def _try_cholesky(gram: Floats, overwrite: bool) -> Any:
    """Return the upper Cholesky factor, or None if `gram` is not positive definite."""
    if gram.dtype == np.float32 or not _SMALL_DIMENSION < len(gram) < LARGE_DIMENSION:
        potrf = _load_lapack().spotrf if gram.dtype == np.float32 else _load_lapack().dpotrf
        factor, info = potrf(gram.T, overwrite_a=overwrite)
        return None if info else factor
    try:
        return np.linalg.cholesky(gram.T).T
    except np.linalg.LinAlgError:
        return None


@cache
def _load_lapack() -> Any:
    """Import SciPy on first use, so that reading data does not load it."""
    return import_module("scipy.linalg.lapack")


@cache
def _get_blas_routine(name: str, dtype: Any) -> Any:
    return import_module("scipy.linalg").get_blas_funcs(name, dtype=dtype)


@lru_cache(maxsize=16)
def _make_start_vector(dimension: int) -> Floats:
    return np.random.default_rng(0).standard_normal(dimension)


@dataclass(frozen=True, eq=False)
class CholeskyFactor:
    """G = R'R with R = `matrix` upper triangular, in the dtype of G."""

    matrix: Floats

    @classmethod
    def try_factorize(
        cls, gram: Floats, cancellation: float = 0.0, overwrite: bool = False
    ) -> CholeskyFactor | None:
        """Factorize the unit-diagonal `gram`. Return None if its condition exceeds MAX_GRAM_CONDITION.

        `cancellation` is the magnitude of the terms subtracted to form `gram`, whose rounding error remains.
        """
        factor = _try_cholesky(gram, overwrite)
        if factor is None:
            return None
        # The product of the other eigenvalues is below e, so λ_min exceeds det/e.
        p = len(gram)
        if (
            p <= _SMALL_DIMENSION
            and math.e * (p + cancellation) <= MAX_GRAM_CONDITION * factor.diagonal().prod() ** 2
        ):
            return cls(factor)
        nrm2, trsv = (_get_blas_routine(name, factor.dtype) for name in ("nrm2", "trsv"))
        matmul = multiply_matrices if p >= LARGE_DIMENSION else np.matmul
        # Three steps of power and inverse iteration estimate the extreme eigenvalues within a small factor.
        power_vector = inverse_vector = _make_start_vector(p).astype(factor.dtype)
        for _ in range(3):
            power_vector = matmul(factor.T, matmul(factor, power_vector[:, None] / nrm2(power_vector)))[:, 0]
            inverse_vector = trsv(factor, trsv(factor, inverse_vector / nrm2(inverse_vector), trans=1))
        condition_number = (nrm2(power_vector) + cancellation) * nrm2(inverse_vector)
        return cls(factor) if condition_number <= MAX_GRAM_CONDITION else None

    def solve_transpose(self, rhs: Matrix) -> Matrix:
        """Return z with R'z = rhs."""
        return self._solve_triangular(rhs, transpose=True)

    def solve_factor(self, z: Matrix) -> Matrix:
        """Return b with Rb = z."""
        return self._solve_triangular(z, transpose=False)

    def _solve_triangular(self, rhs: Matrix, transpose: bool) -> Matrix:
        if is_on_device(rhs):
            if rhs.shape[1] < _MIN_DEVICE_TARGETS:
                return to_device(rhs, self._solve_triangular(to_host(rhs), transpose))
            lower = to_device(rhs, self.matrix.T)  # the array API has no triangular solver
            return get_namespace(rhs).linalg.solve(lower if transpose else lower.T, rhs)
        if rhs.shape[1] == 1:
            return _get_blas_routine("trsv", self.matrix.dtype)(self.matrix, rhs[:, 0], trans=transpose)[
                :, None
            ]
        return _get_blas_routine("trsm", self.matrix.dtype)(
            1.0, self.matrix, rhs.T, side=1, trans_a=not transpose
        ).T


@dataclass(frozen=True, eq=False)
class TwoPassFactor:
    """G = R'R for an ill-conditioned or singular G. R = `matrix` has full row rank, and R·inverse = I."""

    matrix: Floats
    inverse: Floats

    @classmethod
    def from_gram(
        cls, gram: Floats, compute_products: Callable[[Floats], list[Floats]], cancellation: float = 0.0
    ) -> TwoPassFactor:
        """Factorize gram = X'X, given compute_products(V) = [X'W, W'W] for W = XV computed from X itself.

        In the eigenbasis of `gram` this is a block Cholesky factorization. The columns of W have small norms,
        so the rounding errors of its products are as small as the eigenvalues that they determine.
        """
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        max_eigenvalue = eigenvalues[-1] + cancellation
        minor_count = np.searchsorted(eigenvalues, 100 * max_eigenvalue / MAX_GRAM_CONDITION, side="right")
        minor_vectors, major_vectors = eigenvectors[:, :minor_count], eigenvectors[:, minor_count:]
        d = np.sqrt(eigenvalues[minor_count:])
        factor, inverse = (major_vectors * d).T, major_vectors / d
        if not minor_count:
            return cls(factor, inverse)
        xw, ww = compute_products(minor_vectors)
        overlap = inverse.T @ xw
        norms = np.sqrt(np.maximum(np.diag(ww), max_eigenvalue * RANK_TOLERANCE**4))
        eigenvalues, eigenvectors = np.linalg.eigh((ww - overlap.T @ overlap) / np.outer(norms, norms))
        # Equilibration preserved the precision of the small columns. The rank depends on the unscaled ones.
        eigenvalues = np.where(eigenvalues > 1e-14 * eigenvalues[-1], eigenvalues, 0.0)
        _, d, vt = np.linalg.svd((eigenvectors * np.sqrt(eigenvalues) * norms[:, None]).T)
        is_significant = d > np.sqrt(max_eigenvalue) * RANK_TOLERANCE
        v, d = vt[is_significant].T, d[is_significant]
        return cls(
            np.vstack([factor + overlap @ minor_vectors.T, (v * d).T @ minor_vectors.T]),
            np.hstack([inverse, (minor_vectors - inverse @ overlap) @ (v / d)]),
        )

    def solve_transpose(self, rhs: Floats) -> Floats:
        """Return z with R'z = rhs."""
        return self.inverse.T @ rhs

    def solve_factor(self, z: Floats) -> Floats:
        """Return b with Rb = z."""
        return self.inverse @ z

    def solve_truncated(self, z: Floats, max_norm: Floats) -> Floats:
        """Solve Rb = z, omitting each component whose contribution to b has a norm above `max_norm`.

        Noise along a tiny singular value gives a huge coefficient, whose rounding would corrupt the others.
        """
        return self.solve_factor(z * (np.abs(z) * np.linalg.norm(self.inverse, axis=0)[:, None] <= max_norm))
