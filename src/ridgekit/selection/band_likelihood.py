"""The likelihood and the held-out error of a fit with one k per band, with their gradients.

Let θ = 1/k for each band. The response then has the covariance σ²V, where V = I + Σθ·K and K = AA' for the
band's columns A. The basis is the left singular vectors of the fit with equal k, so tall and wide data use
the same code, θ = 0 is a regular point, and V is graded so that its Cholesky factorization loses no digits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import EPS, Floats, Indices, sum_squares
from ridgekit.backend.resources import require_memory
from ridgekit.linalg.cross_products import CrossProducts
from ridgekit.penalties.penalty import Penalty
from ridgekit.selection.criteria import TINY
from ridgekit.solvers.folds import HeldOutProducts
from ridgekit.solvers.spectrum import Spectrum
from ridgekit.solvers.standard_form import StandardForm

BandCriterion = Callable[[Floats], tuple[float, Floats]]
"""A function from θ to a value on the scale of −2·log-likelihood, and its gradient."""

_SHIFT_MULTIPLIERS = 100.0 ** np.arange(9)
"""The last one more than doubles the diagonal, which makes any finite kernel definite."""


@dataclass(frozen=True, eq=False)
class BandKernels:
    """Each band's K. A narrow band stores its columns instead, so memory does not grow per band."""

    band_count: int
    dense_kernels: dict[int, Floats]
    columns: Floats
    """The narrow bands' columns, as rows."""
    band_indices: Indices

    @classmethod
    def from_columns(cls, columns: Floats, penalty: Penalty) -> BandKernels:
        """Return the kernels of the bands of `penalty`. `columns` has one row per column of the design."""
        p, dimension = columns.shape
        wide_bands = [b for b, band in enumerate(penalty.bands) if 4 * len(band.columns) >= dimension]
        require_memory(
            8.0 * dimension**2 * (len(wide_bands) + 4), "Tuning these bands", "Use fewer bands, or give k."
        )
        band_columns = ((b, columns[penalty.bands[b].columns]) for b in wide_bands)
        band_indices = penalty.get_band_indices(p)
        is_narrow = (band_indices >= 0) & ~np.isin(band_indices, wide_bands)
        return cls(
            len(penalty.bands),
            {b: a.T @ a for b, a in band_columns},
            columns[is_narrow],
            band_indices[is_narrow],
        )

    @classmethod
    def from_spectrum(cls, spectrum: Spectrum, penalty: Penalty) -> BandKernels:
        return cls.from_columns(spectrum.basis.matrix[:, : spectrum.rank] * spectrum.d, penalty)

    def compute_weighted_sum(self, theta: Floats) -> Floats:
        """Return Σθ·K."""
        columns = self.columns * np.sqrt(theta[self.band_indices, None])
        total = columns.T @ columns
        for b, kernel in self.dense_kernels.items():
            total += theta[b] * kernel
        return total

    def compute_inner_products(self, matrix: Floats) -> Floats:
        """Return tr(matrix'·K) for each band."""
        column_values = np.einsum("ij,ij->i", self.columns @ matrix, self.columns)
        return self._reduce_by_band(column_values, lambda kernel: np.vdot(matrix, kernel))

    def compute_bilinear_forms(self, left: Floats, right: Floats) -> Floats:
        """Return tr(left'·K·right) for each band."""
        column_values = np.einsum("ij,ij->i", self.columns @ left, self.columns @ right)
        return self._reduce_by_band(column_values, lambda kernel: np.vdot(left, kernel @ right))

    def _reduce_by_band(
        self, column_values: Floats, reduce_kernel: Callable[[Floats], float | np.floating]
    ) -> Floats:
        totals = np.bincount(self.band_indices, column_values, self.band_count).astype(np.float64)
        for b, kernel in self.dense_kernels.items():
            totals[b] = reduce_kernel(kernel)
        return totals

    @property
    def traces(self) -> Floats:
        return self._reduce_by_band(sum_squares(self.columns.T), np.trace)

    @property
    def leading_eigenvalues(self) -> Floats:
        """tr K²/tr K, the magnitude of each band's leading eigenvalues. It is 1 for a band of zeros."""
        traces = self.traces
        eigenvalues = np.ones(self.band_count)
        for b in np.flatnonzero(traces).tolist():
            band_columns = self.columns[self.band_indices == b]
            gram = (
                self.dense_kernels[b] if b in self.dense_kernels else band_columns @ band_columns.T
            ) / traces[b]
            eigenvalues[b] = np.vdot(gram, gram) * traces[b]
        return eigenvalues


def _factorize_covariance(kernel: Floats) -> Floats:
    """Return the Cholesky factor of I + kernel, with a diagonal shift that covers its rounding error.

    A search may try a θ so large that I is below that error. The shift then grows until the sum is definite.
    """
    from scipy.linalg.lapack import dpotrf

    diagonal = kernel.diagonal() + 1
    for relative_shift in 4 * EPS * np.sqrt(len(kernel)) * _SHIFT_MULTIPLIERS:
        np.fill_diagonal(kernel, diagonal * (1 + relative_shift))
        lower, failed_pivot = dpotrf(kernel.T, lower=1)
        if not failed_pivot:
            break
    return lower


def _solve_cholesky(lower: Floats, right: Floats) -> Floats:
    from scipy.linalg import cho_solve

    return cho_solve((lower, True), right, check_finite=False)


def make_likelihood_criterion(
    kernels: BandKernels, spectrum: Spectrum, dispersion: float | None = None
) -> BandCriterion:
    """Return the criterion −2·log REML, log|V| + m·log Q with Q = RSS₀ + z'V⁻¹z, averaged over targets.

    With σ² known to be `dispersion`, Q/σ² replaces m·log Q.
    """
    from scipy.linalg.lapack import dpotri

    z, total = spectrum.z, np.maximum(spectrum.total_sum_squares, TINY)

    def evaluate_criterion(theta: Floats) -> tuple[float, Floats]:
        lower = _factorize_covariance(kernels.compute_weighted_sum(theta))
        alpha = _solve_cholesky(lower, z)
        q = np.maximum(spectrum.rss_ols + np.einsum("it,it->t", z, alpha), TINY)
        if dispersion is None:
            misfit, precision = spectrum.m * np.log(q / total), spectrum.m / q
        else:
            misfit, precision = (q - total) / dispersion, np.full(len(q), 1 / dispersion)
        value = 2 * np.log(lower.diagonal()).sum() + misfit.mean()
        # A symmetric matrix has the same trace with K as twice its lower half.
        half_inverse = dpotri(lower, lower=1, overwrite_c=1)[0].T
        np.fill_diagonal(half_inverse, half_inverse.diagonal() / 2)
        alpha *= np.sqrt(precision / len(q))
        return float(value), (
            2 * kernels.compute_inner_products(half_inverse) - kernels.compute_bilinear_forms(alpha, alpha)
        )

    return evaluate_criterion


@dataclass(frozen=True, eq=False)
class BandFold:
    """One split, with the training spectrum's directions stacked on the test rows in each kernel."""

    kernels: BandKernels
    z: Floats
    null_errors: Floats
    residual_sum_squares: Floats

    @classmethod
    def from_split(cls, train: CrossProducts, test: CrossProducts, penalty: Penalty) -> BandFold:
        spectrum, test = StandardForm(train, penalty).compute_partial_spectrum(), test.compress_factor()
        c = spectrum.coordinates
        require_memory(
            32.0 * test.p * test.gram_factor.row_count, "Tuning these bands", "Use more folds, or give k."
        )
        rows = np.vstack(
            [test.gram_factor.to_dense(), np.sqrt(test.total_weight) * test.x_mean.subtract_mean(c.x_mean)]
        )
        columns = np.hstack([spectrum.basis.matrix * spectrum.d, c.map_gradient(rows.T)])
        return cls(
            BandKernels.from_columns(columns, penalty),
            spectrum.z,
            HeldOutProducts(test, c).null_errors,
            test.residual_sum_squares,
        )

    def select_targets(self, targets: Indices) -> BandFold:
        return BandFold(
            self.kernels, self.z[:, targets], self.null_errors[:, targets], self.residual_sum_squares[targets]
        )

    def compute_error(self, theta: Floats) -> tuple[float, Floats]:
        """Return the test rows' sum of squared errors, and its gradient."""
        kernel, rank = self.kernels.compute_weighted_sum(theta), len(self.z)
        lower, cross_kernel = _factorize_covariance(kernel[:rank, :rank]), kernel[rank:, :rank]
        alpha = _solve_cholesky(lower, self.z)
        errors = self.null_errors - cross_kernel @ alpha
        adjoint = np.vstack([-_solve_cholesky(lower, cross_kernel.T @ errors), errors])
        gradient = -2 * self.kernels.compute_bilinear_forms(
            adjoint, np.vstack([alpha, np.zeros_like(errors)])
        )
        return float(np.vdot(errors, errors) + self.residual_sum_squares.sum()), gradient


def make_held_out_criterion(folds: list[BandFold], n: int) -> BandCriterion:
    """Return the criterion n·log of the squared errors, pooled over `folds` and targets."""
    total = max(
        sum(float(np.vdot(f.null_errors, f.null_errors) + f.residual_sum_squares.sum()) for f in folds), TINY
    )

    def evaluate_criterion(theta: Floats) -> tuple[float, Floats]:
        errors, gradients = zip(*(fold.compute_error(theta) for fold in folds), strict=True)
        error = max(sum(errors), TINY)
        return n * float(np.log(error / total)), n * np.sum(gradients, axis=0) / error

    return evaluate_criterion
