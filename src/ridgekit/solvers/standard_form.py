"""Reduction to standard form with no data pass: change basis, project out unpenalized columns, and scale."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import (
    EPS,
    Floats,
    Indices,
    Matrix,
    apply_matrix,
    compute_column_norms,
    is_on_device,
    select_along_axis,
    sum_squares,
    to_device,
    to_host,
)
from ridgekit.backend.lazy import cached_property
from ridgekit.linalg.cross_products import CrossProducts, GramFactor
from ridgekit.linalg.svd import Decomposition, ScaledFactor
from ridgekit.penalties.axes import Axes
from ridgekit.penalties.penalty import Coordinates, Penalty
from ridgekit.solvers.spectrum import Projection, Spectrum

Mask = NDArray[np.bool_]

_CANCELLATION_TOLERANCE = 1e-11
"""An axis whose norm is below this fraction of its terms is constant, like a sum of all level indicators."""


def _measure_axes(
    axes: Axes, factor: GramFactor, norms: Floats, magnitudes: Floats
) -> tuple[Floats, Floats, Mask]:
    """Return each axis's norm, the magnitude that sets its rounding error, and whether it is constant.

    `factor` is already in the basis `axes`. `norms` and `magnitudes` are those of the design's columns.
    """
    term_norms, magnitudes, norms = np.zeros(len(norms)), axes.estimate_term_norms(magnitudes), norms.copy()
    term_norms[axes.columns] = axes.estimate_term_norms(norms)[axes.columns]
    norms[axes.columns] = compute_column_norms(factor.to_dense(axes.columns))
    return (
        norms,
        magnitudes + term_norms,
        norms <= 2 * EPS * magnitudes + _CANCELLATION_TOLERANCE * term_norms,
    )


def _classify_axes(
    scales: Floats, factors: Floats | None, is_constant: Mask
) -> tuple[Floats, Indices, Indices, Indices]:
    """Return the inverse scale that makes the penalty k‖b‖², and the unpenalized, constant and fixed axes.

    The inverse scale is zero for those three kinds.
    """
    is_excluded, fixed_axes = is_constant, np.empty(0, np.intp)
    if factors is not None:
        is_fixed = factors == np.inf
        scales, fixed_axes = scales * np.sqrt(np.where(is_fixed, 0.0, factors)), is_fixed.nonzero()[0]
        is_excluded, is_constant = is_constant | is_fixed, is_constant & ~is_fixed
    inverse_scale = np.divide(1.0, scales, out=np.zeros(len(scales)), where=(scales > 0) & ~is_excluded)
    return (
        inverse_scale,
        ((inverse_scale == 0) & ~is_excluded).nonzero()[0],
        is_constant.nonzero()[0],
        fixed_axes,
    )


class StandardForm:
    """min ‖z − Ab‖² + k‖b‖², where A is `design`."""

    def __init__(
        self, products: CrossProducts, penalty: Penalty, has_frequency_weights: bool = False
    ) -> None:
        self.products = products = products if penalty.intercept else products.to_uncentered()
        self.n = round(products.total_weight) if has_frequency_weights else products.n
        factor, z = products.gram_factor, products.device_z
        norms, correlation = products.column_norms, products.correlation
        magnitudes = np.sqrt(products.total_weight) * np.abs(products.x_mean.value)
        is_constant = norms <= 2 * EPS * magnitudes
        scales = penalty.compute_scales(norms, is_constant)
        axes, penalty_factors, towards = penalty.resolve_structure(products.p)
        if axes.bases:
            factor, correlation = GramFactor(axes.transform_rows(factor.matrix), factor.deflation_basis), None
            norms, magnitudes, is_constant = _measure_axes(axes, factor, norms, magnitudes)
        relative_errors = EPS * magnitudes / np.maximum(norms, EPS * magnitudes + 1e-300)
        inverse_scale, unpenalized, constant, fixed = _classify_axes(scales, penalty_factors, is_constant)
        if axes.bases:
            constant, fixed = np.setdiff1d(constant, axes.columns), np.setdiff1d(fixed, axes.columns)
        if towards is None:
            towards = np.zeros(products.p)
        else:
            uses_towards = inverse_scale > 0
            uses_towards[fixed] = uses_towards[axes.columns] = True
            towards = np.where(uses_towards, towards, 0.0)
            z = z - to_device(z, products.gram_factor.apply_forward(towards[:, None])) if towards.any() else z

        max_rank = min(factor.max_rank, products.n - penalty.intercept)
        unpenalized_basis = np.empty((0, 0))
        unpenalized_z, overlap = np.empty((0, products.target_count)), np.empty((0, products.p))
        if len(unpenalized):
            inverse_norms = np.zeros(products.p)
            inverse_norms[unpenalized] = 1 / norms[unpenalized]
            svd = ScaledFactor(factor, inverse_norms, norms, relative_errors, max_rank).compute_direct_svd()
            q = svd.left_vectors
            assert q is not None
            unpenalized_basis = (inverse_norms[:, None] * svd.basis.matrix)[unpenalized] / svd.d
            unpenalized_z, overlap = to_host(apply_matrix(q.T, z)), factor.apply_transpose(q).T
            factor = GramFactor(factor.matrix, np.hstack([factor.deflation_basis, q]))
            z, max_rank = z - apply_matrix(q, to_device(z, unpenalized_z)), max_rank - q.shape[1]

        self._device_z = z
        self.q = penalty.intercept + len(unpenalized_z)
        self.design = ScaledFactor(
            factor,
            inverse_scale,
            norms,
            relative_errors,
            max_rank,
            correlation,
            z,
            penalty.max_adaptive_ratio,
        )
        self.coordinates = Coordinates(
            penalty.intercept, products.total_weight, products.x_mean, products.y_mean,
            products.column_norms, scales, towards, constant, fixed, axes, norms, inverse_scale,
            unpenalized, unpenalized_basis, unpenalized_z, overlap,
        )  # fmt: skip

    @cached_property
    def z(self) -> Floats:
        return to_host(self._device_z)

    @cached_property
    def spectrum(self) -> Spectrum:
        svd, factor = self.design.compute_svd(), self.design.gram_factor
        z, rss_ols = self._apply_u_transpose(svd, self._device_z), self.products.residual_sum_squares
        residual = np.zeros(self._device_z.shape if self.products.factor_is_rows else (0, 0))
        if len(svd.d) >= self.products.n - self.q:
            rss_ols = np.zeros(len(rss_ols))
        elif len(svd.d) < factor.max_rank:
            residual = self.z - self._apply_u(svd, to_host(z))
            residual -= self._apply_u(svd, self._apply_u_transpose(svd, residual))
            rss_ols = rss_ols + sum_squares(residual)
        projection = None
        if self.products.factor_is_rows:
            u = self._apply_u(svd, np.eye(len(svd.d))) if svd.left_vectors is None else svd.left_vectors
            projection = Projection(np.hstack([factor.deflation_basis, u]), residual)
        rss_ols = np.where(rss_ols <= self._estimate_rounding_rss(svd, z, rss_ols), 0.0, rss_ols)
        return Spectrum(
            svd.d, z, rss_ols, self.n, self.q, self.n - self.q, svd.basis, self.coordinates, projection
        )

    def compute_partial_spectrum(self) -> Spectrum:
        """Return the spectrum with NaN for `rss_ols`, which dominates the cost with many targets."""
        svd = self.design.compute_svd()
        z, rss_ols = self._apply_u_transpose(svd, self._device_z), np.full(self.products.target_count, np.nan)
        return Spectrum(svd.d, z, rss_ols, self.n, self.q, self.n - self.q, svd.basis, self.coordinates)

    def _apply_u_transpose(self, svd: Decomposition, z: Matrix) -> Matrix:
        """Return U'z."""
        if svd.left_vectors is not None:
            return apply_matrix(svd.left_vectors.T, z)
        factor, inverse_scale = self.design.gram_factor, self.design.inverse_scale[:, None]
        if is_on_device(z):
            rhs = apply_matrix(factor.to_dense().T, z) * to_device(z, inverse_scale)
            return apply_matrix(svd.basis.matrix.T, rhs) / to_device(z, svd.d[:, None])
        if z.shape[1] > len(z):
            return self._apply_u(svd, np.eye(len(svd.d))).T @ z
        return svd.basis.project_rows((inverse_scale * factor.apply_transpose(z)).T).T / svd.d[:, None]

    def _apply_u(self, svd: Decomposition, c: Floats) -> Floats:
        """Return Uc."""
        if svd.left_vectors is not None:
            return svd.left_vectors @ c
        return self.design.gram_factor.apply_forward(
            self.design.inverse_scale[:, None] * svd.basis.apply_forward(c / svd.d[:, None])
        )

    def _estimate_rounding_rss(self, svd: Decomposition, z: Matrix, rss_ols: Floats) -> Floats:
        """Return the residual sum of squares that rounding error alone would leave in a perfect fit."""
        coordinates = self.coordinates
        squares = sum_squares(self.products.device_z) + coordinates.total_weight * coordinates.y_mean.value**2
        (near_perfect,) = ((rss_ols > 0) & (rss_ols < 1e-20 * squares)).nonzero()
        if len(near_perfect):
            b = svd.basis.apply_forward(to_host(select_along_axis(z, near_perfect, axis=1)) / svd.d[:, None])
            slopes = coordinates.axes.apply_forward(coordinates.inverse_scale[:, None] * b)
            uncentered_norms = np.hypot(
                coordinates.column_norms, np.sqrt(coordinates.total_weight) * coordinates.x_mean.value
            )
            squares[near_perfect] += sum_squares(slopes * uncentered_norms[:, None])
        return (4 * EPS) ** 2 * squares
