"""Linear functions θ = c·intercept + a'β of the coefficients, in the coordinates of the spectrum.

A coefficient, a difference between levels and the mean response at a new row all have this form, so every
variance and interval is implemented once, for `Contrasts`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    is_sparse,
    scale_along_axis,
    split_range,
    subtract_origin,
    sum_squares,
    to_host,
)
from ridgekit.datasets.layout import Layout
from ridgekit.solvers.spectrum import Spectrum

_MAX_DENSE_IDENTITY = 100
"""Up to this many columns, the overhead of sparse operations exceeds the cost of dense ones."""

_SPAN_TOLERANCE = 1e-11
"""A vector with less than this fraction of its squared norm outside a subspace is treated as lying in it."""


@dataclass(frozen=True, eq=False)
class Contrasts:
    """θ̂(k) = base + row_space·V'b(k). Each field has a row for each θ."""

    base: Floats
    """The estimate at k = ∞, for each target."""
    unpenalized: Floats
    """The coordinates along Q. The unpenalized columns add σ²‖unpenalized‖² to the variance."""
    row_space: Floats
    """V'a, with a scaled by the penalty's scales."""
    null_space: Floats
    """‖a‖² − ‖V'a‖², the squared norm in the design's null space. It is infinite if that is unpenalized."""
    coefficient_indices: Indices | None = None
    """As in `Combinations`."""

    def compute_estimate(self, spectrum: Spectrum, k: Floats) -> Floats:
        return self.base + self.row_space @ spectrum.compute_rotated_coefficients(k)

    def compute_sampling_variance(self, spectrum: Spectrum, ks: Floats) -> Floats:
        """Return Var θ̂(k)/σ² at each fixed k."""
        component_variances = (spectrum.compute_shrinkage_factors(ks) / spectrum.d[:, None]) ** 2
        return sum_squares(self.unpenalized.T)[:, None] + self.row_space**2 @ component_variances

    def compute_posterior_variance(self, spectrum: Spectrum, ks: Floats, weights: Floats) -> Floats:
        """Return Σ weight·v(k) over `ks`, where σ²·v(k) is the posterior variance of θ under β ~ N(0, σ²/k).

        v(k) = ‖unpenalized‖² + Σ row_spaceᵢ²/(λᵢ+k) + null_space/k.
        """
        component_variances = (1 / (spectrum.eigenvalues[:, None] + ks)) @ weights
        variance = weights.sum() * sum_squares(self.unpenalized.T) + self.row_space**2 @ component_variances
        return variance + self.null_space * max(float(weights @ (1 / ks)), 1e-300)

    def compute_sensitivity(self, spectrum: Spectrum, k: float) -> Floats:
        """Return the derivative of θ̂(k) with respect to [Q U]'y."""
        return np.hstack([self.unpenalized, self.row_space * (spectrum.d / (spectrum.eigenvalues + k))])


@dataclass(frozen=True, eq=False)
class Combinations:
    """θ = c·intercept + a'β in the design's coordinates. `a` is dense or sparse, with a row for each θ."""

    a: Matrix
    c: Floats
    coefficient_indices: Indices | None = None
    """If each θ is a reported coefficient, its index, with the intercept at 0."""

    @classmethod
    def from_layout(cls, layout: Layout) -> Combinations:
        """Return the intercept and each reported coefficient."""
        from scipy.sparse import eye_array

        make_identity: Any = np.eye if layout.column_count <= _MAX_DENSE_IDENTITY else eye_array
        combinations = cls.from_matrix(
            make_identity(layout.column_count + 1) if layout.contrast is None else layout.contrast
        )
        return cls(combinations.a, combinations.c, np.arange(len(combinations.c)))

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> Combinations:
        """Return the combinations for `matrix` = [c a]."""
        matrix = matrix.tocsr() if is_sparse(matrix) else matrix
        return cls(matrix[:, 1:], to_host(matrix[:, :1])[:, 0])

    def __getitem__(self, rows: slice) -> Combinations:
        return Combinations(
            self.a[rows],
            self.c[rows],
            None if self.coefficient_indices is None else self.coefficient_indices[rows],
        )

    def map_contrasts(self, spectrum: Spectrum, function: Callable[[Contrasts], Floats]) -> Floats:
        """Concatenate function(contrasts) over the chunks from `split_rows`."""
        return np.concatenate(
            [function(self[rows].to_contrasts(spectrum)) for rows in self.split_rows(spectrum)]
        )

    def split_rows(self, spectrum: Spectrum) -> list[slice]:
        """Split the rows into chunks of about the memory size of `spectrum`. Each may cost a data pass."""
        dense_columns = len(spectrum.coordinates.axes.columns) if is_sparse(self.a) else self.a.shape[1]
        row_size = spectrum.rank + 512 + dense_columns
        return list(split_range(len(self.c), max(2**22, (spectrum.rank + 512) ** 2) // row_size)) or [
            slice(0, 0)
        ]

    def to_contrasts(self, spectrum: Spectrum) -> Contrasts:
        """Return the same functions in the coordinates of `spectrum`."""
        coordinates = spectrum.coordinates
        axes, unpenalized_axes, inverse_scale = (
            coordinates.axes,
            coordinates.unpenalized_axes,
            coordinates.inverse_scale,
        )
        c = self.c * coordinates.intercept
        a = subtract_origin(self.a, coordinates.x_mean.origin, c)
        prior_value = a @ coordinates.towards - c * (coordinates.x_mean.offset @ coordinates.towards)
        a, offset = axes.transform_rows(a), axes.transform_rows(coordinates.x_mean.offset)
        a_unpenalized = to_host(a[:, unpenalized_axes]) - np.outer(c, offset[unpenalized_axes])
        unpenalized = a_unpenalized @ coordinates.unpenalized_basis
        base = (
            np.outer(c, coordinates.y_mean.value)
            + unpenalized @ coordinates.unpenalized_z
            + prior_value[:, None]
        )
        # The penalized columns see a − left·right. The low-rank term stays factored, so that a may be sparse.
        left, right = np.column_stack([c, unpenalized]), np.vstack([offset, coordinates.overlap])
        a, right = scale_along_axis(a, inverse_scale, axis=1), right * inverse_scale
        row_space, corrected_rows = spectrum.basis.project_rows(a), np.flatnonzero(left.any(axis=1))
        row_space[corrected_rows] -= left[corrected_rows] @ spectrum.basis.project_rows(right)

        null_space = np.zeros(len(c))
        if spectrum.rank < np.count_nonzero(inverse_scale):
            squares = sum_squares(a.T) + np.einsum("ij,ij->i", left @ (right @ right.T), left)
            null_space = squares - 2 * np.einsum("ij,ij->i", a @ right.T, left) - sum_squares(row_space.T)
            # The terms of left·right may cancel, so the rounding error scales with their separate magnitudes.
            null_space[null_space <= _SPAN_TOLERANCE * (squares + left**2 @ sum_squares(right.T))] = 0.0
        if coordinates.unpenalized_basis.shape[1] < len(unpenalized_axes):
            span = coordinates.unpenalized_basis * coordinates.axis_norms[unpenalized_axes, None]
            a_scaled = a_unpenalized / coordinates.axis_norms[unpenalized_axes]
            squares_in_span = sum_squares((a_scaled @ span / np.sqrt(sum_squares(span))).T)
            null_space[squares_in_span < (1 - _SPAN_TOLERANCE) * sum_squares(a_scaled.T)] = np.inf
        for unestimated in (coordinates.constant_columns, coordinates.fixed_columns):
            if len(unestimated):
                null_space[(self.c == 0) & (sum_squares(self.a[:, unestimated].T) > 0)] = np.inf
        if coordinates.intercept:
            unpenalized = np.column_stack([c / np.sqrt(coordinates.total_weight), unpenalized])
        return Contrasts(base, unpenalized, row_space, null_space, self.coefficient_indices)


def compute_ridge_vifs(spectrum: Spectrum, layout: Layout, ks: Floats) -> Floats:
    """Return Marquardt's ridge VIFs, diag (R+kI)⁻¹R(R+kI)⁻¹, of shape (reported slopes, len(ks))."""
    return make_vif_function(spectrum, layout, use_cache=False)(ks)


def make_vif_function(
    spectrum: Spectrum, layout: Layout, use_cache: bool = True
) -> Callable[[Floats], Floats]:
    """Return `compute_ridge_vifs` as a function of ks. `use_cache` retains the contrasts, if small."""
    slopes = Combinations.from_layout(layout)[1:]
    norms = spectrum.coordinates.column_norms[layout.reported_indices, None]
    cached = slopes.to_contrasts(spectrum) if use_cache and len(norms) * spectrum.rank <= 2**24 else None

    def compute_vifs(ks: Floats) -> Floats:
        compute_variance = partial(Contrasts.compute_sampling_variance, spectrum=spectrum, ks=ks)
        return (
            (slopes.map_contrasts(spectrum, compute_variance) if cached is None else compute_variance(cached))
            * norms
            * norms
        )

    return compute_vifs
