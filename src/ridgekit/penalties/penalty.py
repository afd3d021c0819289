"""The quadratic penalty, and the change of coordinates that reduces it to k‖b‖² on given data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Floats, Indices, sum_squares
from ridgekit.backend.lazy import cached_property
from ridgekit.datasets.layout import Layout
from ridgekit.errors import InputError, Option
from ridgekit.linalg.cross_products import Mean
from ridgekit.penalties.axes import IDENTITY_AXES, Axes, DifferenceBasis, PenaltyBasis, restrict_basis

DEFAULT_BAND = "other"
"""The band of the penalized columns that are in no named band."""

MIN_BAND_LEVEL_COUNT = 12
"""On nine real tables, a separate k lowered the test error by 2% or more from this many levels on."""


@dataclass(frozen=True, eq=False)
class Band:
    """A set of columns with a separate k."""

    name: str
    columns: Indices
    is_random: bool = False
    """Whether the columns are the levels of one factor, so that its variance is that of one coefficient."""
    is_adaptive: bool = False
    """Whether the default rule added the band, and not the user."""


@dataclass(frozen=True, eq=False)
class Penalty:
    """The penalty k·Σ factorⱼ·(scaleⱼ·γⱼ)², where γ is β − towards in the basis `axes`.

    A factor of 0 leaves a column unpenalized, and an infinite factor fixes its coefficient at `towards`.
    """

    intercept: bool = True
    scale: bool = True
    factors: Floats | None = None
    """One for each column of the design. They are equal within each basis."""
    towards: Floats | None = None
    shared_scale_ranges: tuple[range, ...] = ()
    """Ranges of columns that share one scale, their root-mean-square norm. So do each basis's columns."""
    is_adaptive: bool = False
    """Whether the default rule may estimate `factors`."""
    allows_level_bands: bool = False
    """Whether the default rule may give a factor with many levels its own band."""
    scales: Floats | None = None
    """Scales estimated from other rows, which override those of the fitted rows."""
    axes: Axes = IDENTITY_AXES
    bands: tuple[Band, ...] = ()
    band_ratios: Floats | None = None
    """Each band's k divided by the fit's k, as selected by a rule. They multiply `factors`."""
    bounds: Floats | None = None
    """The lower and upper bounds of the slopes, of shape (2, p)."""
    active_bounds: Floats | None = None
    """The bound at which each slope is fixed, or NaN for a free slope."""

    @property
    def is_bounded(self) -> bool:
        return self.bounds is not None

    @property
    def has_random_effects(self) -> bool:
        return any(band.is_random for band in self.bands)

    @property
    def has_untuned_bands(self) -> bool:
        return len(self.bands) > 1 and self.band_ratios is None

    @property
    def is_structured(self) -> bool:
        """Whether the penalty has bands, a change of basis or bounds."""
        return bool(self.bands or self.axes.bases or self.is_bounded)

    @property
    def max_adaptive_ratio(self) -> float:
        """The largest of `band_ratios` if the default rule added the bands, and otherwise 1."""
        return (
            float(self.band_ratios.max())
            if self.band_ratios is not None and self.bands[0].is_adaptive
            else 1.0
        )

    def with_level_bands(self, layout: Layout) -> Penalty | None:
        """Return a copy with a band for each term of `DEFAULT_BAND` that has many levels, or None."""
        terms = [term for term in layout.compound_terms if len(term.columns) >= MIN_BAND_LEVEL_COUNT]
        if not terms or not self.allows_level_bands:
            return None
        named_bands = [band for band in self.bands if band.name != DEFAULT_BAND]
        penalized = np.flatnonzero(self.compute_effective_factors(layout.column_count) > 0)
        unassigned = np.setdiff1d(penalized, [j for band in named_bands for j in band.columns])
        columns = {f"{term.name} levels": np.intersect1d(term.columns, unassigned) for term in terms}
        columns[DEFAULT_BAND] = np.setdiff1d(unassigned, np.concatenate(list(columns.values())))
        added = [
            Band(name, indices, is_adaptive=self.is_adaptive)
            for name, indices in columns.items()
            if len(indices)
        ]
        return (
            replace(self, bands=(*named_bands, *added), allows_level_bands=False) if len(added) > 1 else None
        )

    def release_bounds(self) -> Penalty:
        """Return the penalty without `active_bounds`."""
        return self if self.active_bounds is None else replace(self, active_bounds=None)

    def reset_tuning(self) -> Penalty:
        """Return the penalty without the `band_ratios` and `active_bounds` that a fit has estimated."""
        return (
            self.release_bounds()
            if self.band_ratios is None
            else replace(self, band_ratios=None, active_bounds=None)
        )

    def with_fixed_scales(self, coordinates: Coordinates) -> Penalty:
        """Return a copy with `scales` fixed to `coordinates.scales`, for other rows or other weights."""
        return replace(self, scales=coordinates.scales)

    def compute_effective_factors(self, p: int) -> Floats:
        """Return the factor of each of the `p` columns, multiplied by its band's ratio."""
        factors = np.ones(p) if self.factors is None else self.factors.copy()
        if self.band_ratios is not None:
            for band, ratio in zip(self.bands, self.band_ratios, strict=True):
                factors[band.columns] *= ratio
        return factors

    def find_fixed_columns(self, p: int) -> Indices:
        """Return the indices of the columns whose coefficients are fixed at `towards` or at a bound."""
        is_at_bound = False if self.active_bounds is None else ~np.isnan(self.active_bounds)
        return np.flatnonzero((self.compute_effective_factors(p) == np.inf) | is_at_bound)

    def get_band_indices(self, p: int) -> Indices:
        """Return the index of each column's band, or −1 for a column in no band."""
        band_indices = np.full(p, -1)
        for index, band in enumerate(self.bands):
            band_indices[band.columns] = index
        return band_indices

    def find_coupled_bands(self, p: int) -> tuple[str, str] | None:
        """Return the names of two bands that share a basis, and so cannot have separate k, or None."""
        band_indices = self.get_band_indices(p)
        for basis in self.axes.bases:
            if len(coupled := np.unique(band_indices[basis.columns])) > 1:
                return self.bands[coupled[0]].name, self.bands[coupled[-1]].name
        return None

    def compute_scales(self, norms: Floats, is_constant: NDArray[np.bool_]) -> Floats:
        """Return the scale of each column, given the columns' `norms`."""
        if self.scales is not None:
            return self.scales
        if not self.scale:
            if ((norms > 1e153) | ((norms < 1e-153) & ~is_constant)).any():
                raise InputError(
                    "With ", Option("scale", False), ", each column's norm must lie between 1e-153 and 1e153."
                )
            return np.ones(len(norms))
        scales = np.where(is_constant, 0.0, norms)
        slices: list[slice | Indices] = [
            slice(columns.start, columns.stop) for columns in self.shared_scale_ranges
        ]
        for columns in slices + [basis.columns for basis in self.axes.bases]:
            varying_count = max(int(np.count_nonzero(scales[columns])), 1)
            scales[columns] = np.hypot.reduce(scales[columns]) / np.sqrt(varying_count)
        return scales

    def resolve_structure(self, p: int) -> tuple[Axes, Floats | None, Floats | None]:
        """Return the axes, their factors and `towards`, with `band_ratios` and `active_bounds` applied.

        An axis in a null space has the factor 0, and a fixed coefficient has an infinite factor.
        """
        if not self.is_structured:
            return self.axes, self.factors, self.towards
        factors, bases = self.compute_effective_factors(p), self.axes.bases
        towards = np.zeros(p) if self.towards is None else self.towards.copy()
        if self.active_bounds is not None:
            bases = self._apply_active_bounds(self.active_bounds, factors, towards)
        for basis in bases:
            factors[basis.columns[: basis.nullity]] = 0.0
        return Axes(bases), factors, towards

    def _apply_active_bounds(
        self, values: Floats, factors: Floats, towards: Floats
    ) -> tuple[PenaltyBasis, ...]:
        """Update `factors` and `towards` in place to fix the non-NaN `values`. Return the free bases."""
        fixed_columns, deviations = np.flatnonzero(~np.isnan(values)), values - towards
        bases: list[PenaltyBasis] = []
        for basis in self.axes.bases:
            fixed_count = np.count_nonzero(np.isin(basis.columns, fixed_columns))
            if not fixed_count:
                bases.append(basis)
            elif fixed_count < len(basis.columns):
                free_basis, shift = restrict_basis(basis, fixed_columns, deviations)
                towards[free_basis.columns] += shift
                bases.append(free_basis)
        factors[fixed_columns], towards[fixed_columns] = np.inf, values[fixed_columns]
        return tuple(bases)

    def list_differences(self, other: Penalty) -> list[str]:
        """Return the names of the options in which `other`, a penalty on the same columns, differs."""
        expected = other._list_option_values()
        return [
            name
            for name, values in self._list_option_values().items()
            if len(values) != len(expected[name]) or not all(map(np.array_equal, values, expected[name]))
        ]

    def _list_option_values(self) -> dict[str, list[Any]]:
        bases = self.axes.bases
        return {
            "intercept": [self.intercept],
            "scale": [self.scale],
            "unpenalized or penalty_factors": [self.factors],
            "towards": [self.towards],
            "bands": [value for band in self.bands for value in (band.name, band.columns)],
            "smooth or penalty_matrix": [
                *(basis.columns for basis in bases),
                *(basis.nullity if isinstance(basis, DifferenceBasis) else basis.matrix for basis in bases),
            ],
            "lower or upper": [self.bounds],
        }


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A `Penalty` resolved on data: the map from coefficients b, whose penalty is k‖b‖², to β = towards + Tγ.

    The fields before `axes` are indexed by the design's columns, and those after it by the axes. The two
    coincide unless the penalty couples columns.
    """

    intercept: bool
    total_weight: float
    x_mean: Mean
    y_mean: Mean
    column_norms: Floats
    scales: Floats
    towards: Floats
    constant_columns: Indices
    """The columns whose coefficient is 0 because they do not vary."""
    fixed_columns: Indices
    """The columns whose coefficient is fixed at `towards`, by an infinite factor or an active bound."""
    axes: Axes
    axis_norms: Floats
    inverse_scale: Floats
    """γⱼ = inverse_scaleⱼ·bⱼ for a penalized axis. It is zero for the others."""
    unpenalized_axes: Indices
    """XT[:, unpenalized_axes]·unpenalized_basis is an orthonormal basis Q of the unpenalized span."""
    unpenalized_basis: Floats
    unpenalized_z: Floats
    """Q'y."""
    overlap: Floats
    """Q'XT."""

    def _to_gamma(self, b: Floats) -> Floats:
        gamma = self.inverse_scale[:, None] * b
        if len(self.unpenalized_axes):
            gamma[self.unpenalized_axes] = -self.unpenalized_basis @ (self.overlap @ gamma)
        return gamma

    def map_directions(self, b: Floats) -> Floats:
        """Return the change in β caused by each column of `b` as a change in the penalized coefficients."""
        return self.axes.apply_forward(self._to_gamma(b))

    def map_gradient(self, gradient: Floats) -> Floats:
        """Return the gradient in b of a function whose gradient in β is each column of `gradient`."""
        axis_gradient = self.axes.transform_rows(gradient.T).T
        unpenalized_term = self.overlap.T @ (self.unpenalized_basis.T @ axis_gradient[self.unpenalized_axes])
        return self.inverse_scale[:, None] * (axis_gradient - unpenalized_term)

    @cached_property
    def unpenalized_directions(self) -> Floats:
        """The β for which Xβ is each column of Q."""
        gamma = np.zeros((len(self.column_norms), self.unpenalized_basis.shape[1]))
        gamma[self.unpenalized_axes] = self.unpenalized_basis
        return self.axes.apply_forward(gamma)

    def compute_slopes(self, b: Floats) -> Floats:
        """Return β, of shape (p, targets), given the penalized coefficients `b`."""
        gamma = self._to_gamma(b)
        if len(self.unpenalized_axes):
            gamma[self.unpenalized_axes] += self.unpenalized_basis @ self.unpenalized_z
        slopes = self.axes.apply_forward(gamma) if self.axes.bases else gamma
        slopes += self.towards[:, None]
        return slopes

    def select_targets(self, targets: slice | Indices) -> Coordinates:
        """Return the coordinates of the responses at `targets`."""
        return replace(self, y_mean=self.y_mean[targets], unpenalized_z=self.unpenalized_z[:, targets])

    def compute_intercepts(self, slopes: Floats) -> Floats:
        x, y = self.x_mean, self.y_mean
        return (y.origin - x.origin @ slopes) + (y.offset - x.offset @ slopes)

    def to_axes(self, beta: Floats) -> Floats:
        """Return T⁻¹β for each column of `beta`."""
        return self.axes.apply_inverse(beta)

    def _apply_scales(self, gamma: Floats) -> Floats:
        return gamma / np.where(self.inverse_scale > 0, self.inverse_scale, np.inf)[:, None]

    def standardize_deviations(self, deviations: Floats) -> Floats:
        """Return the penalized coefficients b for each column of `deviations` = β − towards."""
        return self._apply_scales(self.to_axes(deviations))

    def compute_penalty(self, slopes: Floats) -> Floats:
        """Return ‖b‖², the penalty at k = 1, for each column of `slopes`."""
        return sum_squares(self.standardize_deviations(slopes - self.towards[:, None]))

    def compute_penalty_gradient(self, slopes: Floats) -> Floats:
        """Return S·(β − towards), which is half the gradient of `compute_penalty`."""
        b = self.standardize_deviations(slopes - self.towards[:, None])
        return self.axes.apply_inverse(self._apply_scales(b), transpose=True)
