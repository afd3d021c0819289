"""The spectrum: the singular value decomposition on which a ridge fit at any k depends.

With the unpenalized columns projected out and the others scaled, the design is U·diag(d)·V'. Throughout,
λ = d², z = U'y, h = λ/(λ+k) is the shrinkage factor of each component, and g = 1 − h.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    apply_matrix,
    get_namespace,
    is_on_device,
    select_along_axis,
    split_range,
    sum_squares,
    to_device,
    to_host,
)
from ridgekit.backend.lazy import cached_property
from ridgekit.linalg.svd import DualBasis, PrimalBasis
from ridgekit.penalties.penalty import Coordinates


@dataclass(frozen=True, eq=False)
class Projection:
    """Weighted rows in the coordinates of the spectrum."""

    basis: Matrix
    """The rows of [Q U]. Q is an orthonormal basis of the q unpenalized columns, with the constant first."""
    residual: Matrix
    """The residuals at k = 0, with a column for each target."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    d: Floats
    device_z: Matrix
    """z, of shape (rank, targets), on the device of the rows."""
    rss_ols: Floats
    """The least-squares residual sum of squares of each target, which is exactly zero for a perfect fit."""
    n: int
    """The number of observations: the row count, or the sum of the frequency weights."""
    q: int
    """The rank of the unpenalized columns, including the intercept."""
    m: int
    """n − q, excluding duplicate rows of wide data."""
    basis: PrimalBasis | DualBasis
    coordinates: Coordinates
    row_projection: Projection | None = None
    """The projection of all the rows of wide data, which is a by-product of its decomposition."""

    @cached_property
    def eigenvalues(self) -> Floats:
        return self.d**2

    @property
    def rank(self) -> int:
        """The rank of the penalized columns."""
        return len(self.d)

    @property
    def residual_df(self) -> int:
        """ν, the residual degrees of freedom of least squares."""
        return self.m - self.rank

    @property
    def target_count(self) -> int:
        return self.device_z.shape[1]

    @cached_property
    def z(self) -> Floats:
        return to_host(self.device_z)

    @cached_property
    def z2(self) -> Floats:
        return to_host(self._device_z2)

    @cached_property
    def _device_z2(self) -> Matrix:
        return self.device_z**2

    @cached_property
    def total_sum_squares(self) -> Floats:
        """The residual sum of squares at k = ∞."""
        return self.rss_ols + sum_squares(self.device_z)

    def sum_weighted_squares(self, weights: Floats) -> Floats:
        """Return Σw·z², with a row for each column of `weights` and a column for each target."""
        return to_host(apply_matrix(weights.T, self._device_z2))

    def compute_max_squared_effect(self) -> Floats:
        """Return max z²/λ, each target's largest squared least-squares coefficient along V."""
        squared_effects = self._device_z2 / to_device(self._device_z2, self.eigenvalues[:, None])
        return to_host(get_namespace(squared_effects).max(squared_effects, axis=0))

    def compute_excess_objective(self, k: Floats) -> Floats:
        """Return Σg·z² for each target at its entry of `k`: the minimized objective minus `rss_ols`."""
        z2 = self._device_z2
        return to_host(get_namespace(z2).vecdot(z2, self.compute_residual_factors(k, z2), axis=-2))

    def clip_to_positive(self, ks: Floats) -> Floats:
        """Return `ks` with 0 raised to 1e-15·λ_min, for ratios that are 0/0 at k = 0 but have a limit."""
        return np.maximum(ks, 1e-15 * self.eigenvalues[-1] if self.rank else 1.0)

    def compute_shrinkage_factors(self, ks: Floats) -> Floats:
        """Return h = λ/(λ+k), of shape (rank, len(ks))."""
        eigenvalues = self.eigenvalues[:, None]
        return eigenvalues / (eigenvalues + ks)

    def compute_residual_factors(self, ks: Floats, device_array: Matrix = None) -> Matrix:
        """Return g = k/(λ+k) = 1 − h without cancellation, on the device of `device_array` if it is given."""
        finite_ks, eigenvalues = np.minimum(ks, 1e308), self.eigenvalues[:, None]
        if device_array is not None:
            finite_ks, eigenvalues = to_device(device_array, finite_ks), to_device(device_array, eigenvalues)
        return finite_ks / (eigenvalues + finite_ks)

    def compute_effective_df(self, ks: Floats) -> Floats:
        """Return the trace of the hat matrix at each k, including the unpenalized columns."""
        return self.q + self.compute_shrinkage_factors(ks).sum(axis=0)

    def compute_hat_eigenvalues(self, k: float) -> Floats:
        """Return the eigenvalues of the hat matrix along [Q U]."""
        return np.concatenate([np.ones(self.q), self.compute_shrinkage_factors(np.array([k]))[:, 0]])

    def compute_rotated_coefficients(self, k: Floats) -> Floats:
        """Return V'b = d·z/(λ+k). `k` has an entry for each target or, for a single target, any length."""
        return to_host(self._compute_device_coefficients(k))

    def _compute_device_coefficients(self, k: Floats) -> Matrix:
        d = to_device(self.device_z, self.d[:, None])
        return self.device_z * (d / (d * d + to_device(d, k)))

    def compute_slopes(self, k: Floats) -> Floats:
        """Return β with a column for each entry of `k`, which is as in `compute_rotated_coefficients`."""
        rotated = self._compute_device_coefficients(k)
        if is_on_device(rotated) and isinstance(self.basis, PrimalBasis):
            return self.coordinates.compute_slopes(to_host(apply_matrix(self.basis.matrix, rotated)))
        return self.coordinates.compute_slopes(self.basis.apply_forward(to_host(rotated)))

    def compute_rss(self, k: Floats) -> Floats:
        """Return RSS₀ + Σ(g·z)², with `k` as in `compute_rotated_coefficients`."""
        return self.rss_ols + sum_squares(self.device_z * self.compute_residual_factors(k, self.device_z))

    def compute_excess_rss(self, ks: Floats) -> Floats:
        """Return RSS(k) − RSS₀ = Σ(g·z)², of shape (len(ks), targets)."""
        return self.sum_weighted_squares(self.compute_residual_factors(ks) ** 2)

    def compute_residual_trace(self, ks: Floats) -> Floats:
        """Return tr (I − H)² = ν + Σg², the residual degrees of freedom at each k."""
        return self.residual_df + sum_squares(self.compute_residual_factors(ks))

    @np.errstate(invalid="ignore")
    def compute_residual_variance(self, ks: Floats) -> Floats:
        """Return RSS(k)/tr (I − H)², of shape (len(ks), targets). At k = 0 it is s², or a limit if ν = 0."""
        ks = ks if self.residual_df else self.clip_to_positive(ks)
        return (self.rss_ols + self.compute_excess_rss(ks)) / self.compute_residual_trace(ks)[:, None]

    @cached_property
    def loadings(self) -> Floats:
        """The derivative of β with respect to V'b, of shape (p, rank)."""
        return self.coordinates.map_directions(self.basis.matrix)

    def solve_normal_equations(self, rhs: Floats, k: float) -> Floats:
        """Return (X'WX + kS)⁺·rhs for the centered X and the penalty matrix S, given a vector `rhs`."""
        unpenalized = self.coordinates.unpenalized_directions
        penalized_term = self.loadings @ (rhs @ self.loadings / (self.eigenvalues + k))
        return penalized_term + unpenalized @ (rhs @ unpenalized)

    def iter_loadings(self) -> Iterator[Floats]:
        """Yield `loadings` in chunks of columns, for a basis that may be too large to form."""
        p = len(self.coordinates.inverse_scale)
        if p * self.rank <= 2**26:
            yield self.loadings
            return
        for columns in split_range(self.rank, 2**26 // p):
            yield self.coordinates.map_directions(self.basis.apply_forward(np.eye(self.rank)[:, columns]))

    def select_targets(self, targets: slice | Indices) -> Spectrum:
        """Return the spectrum of the responses at `targets`."""
        if isinstance(targets, slice) and targets == slice(None):
            return self
        return replace(
            self,
            device_z=select_along_axis(self.device_z, targets, axis=1),
            rss_ols=self.rss_ols[targets],
            coordinates=self.coordinates.select_targets(targets),
            row_projection=self.row_projection
            and replace(self.row_projection, residual=self.row_projection.residual[:, targets]),
        )
