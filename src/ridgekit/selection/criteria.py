"""Criteria for k that need only the spectrum, and the grid search that minimizes a criterion.

Smaller values are better, and the intercept counts as a degree of freedom. Each criterion is a base per
target plus an excess at each k. With many rows a curve is constant to 12 digits near its minimum, and only
the excess retains the minimum's location.

Every criterion is a smooth function of log k, with no singularity within π of the real axis. A polynomial
through 15 neighboring grid points therefore locates its minimum to at least 6 digits. So a continuous search
evaluates the criterion once, in at most one pass over the rows, and all targets share the grid.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, sum_squares
from ridgekit.solvers.spectrum import Spectrum

FINE_STEP = 0.2
COARSE_STEP = 0.4
"""Steps in log k, for criteria that need only the spectrum and for those that need the rows."""

_WINDOW_RADIUS = 7
_WINDOW = np.arange(-_WINDOW_RADIUS, _WINDOW_RADIUS + 1)
_MESH_POINTS_PER_STEP = 256
_STENCIL_OFFSETS = np.arange(3)[:, None]
_DIFFERENCE_STENCILS = np.array([[-0.5, 0.0, 0.5], [1.0, -2.0, 1.0]])
"""The central first and second differences of three points."""

TINY = 1e-300
"""The lower bound for denominators and for arguments of logarithms."""


class CriterionValues(NamedTuple):
    base: Floats
    """(targets,)."""
    excess: Floats
    """(len(ks), targets)."""

    @property
    def values(self) -> Floats:
        return self.base + self.excess


def _compute_shrinkage_effects(spectrum: Spectrum, ks: Floats) -> tuple[Floats, Floats]:
    """Return RSS(k) − RSS₀, and the reduction in degrees of freedom, Σg."""
    ks = spectrum.clip_to_positive(ks)
    return spectrum.compute_excess_rss(ks), spectrum.compute_residual_factors(ks).sum(axis=0)[:, None]


def compute_reml(spectrum: Spectrum, ks: Floats) -> CriterionValues:
    """Return −2 × the restricted log-likelihood of β ~ N(0, σ²/k), up to a constant: m·log Q(k) − Σ log g."""
    g, total = (
        spectrum.compute_residual_factors(spectrum.clip_to_positive(ks)),
        np.maximum(spectrum.total_sum_squares, TINY),
    )
    fraction = np.maximum((spectrum.rss_ols + spectrum.sum_weighted_squares(g)) / total, TINY)
    return CriterionValues(
        spectrum.m * np.log(total),
        spectrum.m * np.log(fraction) - np.log(np.maximum(g, TINY)).sum(axis=0)[:, None],
    )


def is_k_identifiable(spectrum: Spectrum) -> bool:
    """Return False if equal eigenvalues and no residual degrees of freedom confound noise and signal."""
    return spectrum.residual_df > 0 or spectrum.rank == 0 or bool(spectrum.d[0] > (1 + 1e-7) * spectrum.d[-1])


def compute_jeffreys_penalty(spectrum: Spectrum, ks: Floats) -> Floats:
    """Return −2·log π(k), as a column, for the Jeffreys prior π² = Σh² − (Σh)²/m, a density in log k."""
    h = spectrum.compute_shrinkage_factors(ks)
    mean = h.sum(axis=0) / spectrum.rank
    if not is_k_identifiable(spectrum):
        # The limit of the prior's shape as the eigenvalues become equal.
        prior_squared = (mean * spectrum.compute_residual_factors(ks)[0]) ** 2
    elif spectrum.residual_df:
        prior_squared = sum_squares(h) - mean**2 * (spectrum.rank**2 / spectrum.m)
    else:
        g = spectrum.compute_residual_factors(ks)
        # h and g have the same variance, so use the smaller, whose deviations have more correct digits.
        deviations = np.where(mean < 0.5, h - mean, g - g.sum(axis=0) / spectrum.rank)
        prior_squared = sum_squares(deviations)
    return -np.log(np.maximum(prior_squared, TINY))[:, None]


def compute_posterior(spectrum: Spectrum, ks: Floats, sharing_count: int = 1) -> CriterionValues:
    """Return −2·log posterior of log k. The prior is divided among `sharing_count` targets that share k."""
    base, excess = compute_reml(spectrum, ks)
    excess += compute_jeffreys_penalty(spectrum, ks) / sharing_count
    return CriterionValues(base, excess)


def compute_gcv(spectrum: Spectrum, ks: Floats) -> CriterionValues:
    """Return n·RSS/(n − df)² (Golub, Heath and Wahba 1979)."""
    (excess_rss, df_reduction), nu, n = (
        _compute_shrinkage_effects(spectrum, ks),
        spectrum.residual_df,
        spectrum.m + spectrum.q,
    )
    base = spectrum.rss_ols / nu**2 if nu else np.zeros(spectrum.target_count)
    return CriterionValues(
        n * base, n * (excess_rss - base * df_reduction * (2 * nu + df_reduction)) / (nu + df_reduction) ** 2
    )


def _compute_deviance(spectrum: Spectrum, excess_rss: Floats) -> CriterionValues:
    """Return −2 × the normal log-likelihood, n·log(2π·RSS/n) + n."""
    n, is_exact_fit = spectrum.m + spectrum.q, spectrum.rss_ols == 0
    base_rss = np.maximum(np.where(is_exact_fit, spectrum.total_sum_squares, spectrum.rss_ols), TINY)
    ratio = np.maximum(excess_rss / base_rss, TINY)
    return CriterionValues(
        n * np.log(2 * np.pi * base_rss / n) + n, n * np.where(is_exact_fit, np.log(ratio), np.log1p(ratio))
    )


def _compute_information_criterion(spectrum: Spectrum, ks: Floats, df_penalty: float) -> CriterionValues:
    excess_rss, df_reduction = _compute_shrinkage_effects(spectrum, ks)
    base, excess = _compute_deviance(spectrum, excess_rss)
    return CriterionValues(
        base + df_penalty * (spectrum.q + spectrum.rank + 1), excess - df_penalty * df_reduction
    )


def compute_aic(spectrum: Spectrum, ks: Floats) -> CriterionValues:
    """Return deviance + 2(df + 1), which at k = 0 is R's AIC of `lm`."""
    return _compute_information_criterion(spectrum, ks, 2.0)


def compute_bic(spectrum: Spectrum, ks: Floats) -> CriterionValues:
    """Return deviance + log n·(df + 1)."""
    return _compute_information_criterion(spectrum, ks, np.log(spectrum.m + spectrum.q))


def compute_aicc(spectrum: Spectrum, ks: Floats) -> CriterionValues:
    """Return deviance + 2n(df + 1)/(n − df − 2) (Hurvich, Simonoff and Tsai 1998), or ∞ if df ≥ n − 2."""
    (excess_rss, df_reduction), n, ols_denominator = (
        _compute_shrinkage_effects(spectrum, ks),
        spectrum.m + spectrum.q,
        spectrum.residual_df - 2,
    )
    base, excess = _compute_deviance(spectrum, excess_rss)
    # The penalty is 2n((n − 1)/denominator − 1), with denominator = n − df − 2.
    denominator = np.maximum(ols_denominator + df_reduction, TINY**0.5)
    at_zero, change = (
        (1 / ols_denominator, -df_reduction / (ols_denominator * denominator))
        if ols_denominator > 0
        else (0.0, 1 / denominator)
    )
    change = np.where(ols_denominator + df_reduction > 0, change, np.inf)
    return CriterionValues(base + 2 * n * ((n - 1) * at_zero - 1), excess + 2 * n * (n - 1) * change)


def compute_cp(spectrum: Spectrum, ks: Floats) -> CriterionValues:
    """Return Mallows's RSS/s² − n + 2·df, with s² from least squares."""
    excess_rss, df_reduction = _compute_shrinkage_effects(spectrum, ks)
    noise_variance = np.maximum(
        spectrum.rss_ols / spectrum.residual_df, 1e-200 * spectrum.total_sum_squares + TINY
    )
    return CriterionValues(
        np.full(spectrum.target_count, float(spectrum.q + spectrum.rank)),
        excess_rss / noise_variance - 2 * df_reduction,
    )


@cache
def _compute_lagrange_weights() -> Floats:
    """Return the Lagrange weights from a window's values to a fine mesh over its two central steps."""
    mesh = np.arange(-_MESH_POINTS_PER_STEP, _MESH_POINTS_PER_STEP + 1) / _MESH_POINTS_PER_STEP
    other_nodes = np.array([np.delete(_WINDOW, i) for i in range(len(_WINDOW))], dtype=np.float64)
    return (mesh - other_nodes[:, :, None]).prod(axis=1) / (_WINDOW[:, None] - other_nodes).prod(axis=1)[
        :, None
    ]


def compute_search_range(spectrum: Spectrum) -> tuple[float, float]:
    """Return the range 10⁻⁶λ_min to 10⁶λ_max, extended downward if the signal-to-noise ratio requires it."""
    if not spectrum.rank:
        return 1e-6, 1e6
    low = 1e-6 * spectrum.eigenvalues[-1]
    if spectrum.residual_df:
        max_effect = spectrum.compute_max_squared_effect()
        signal_to_noise = (
            max_effect / np.where(spectrum.rss_ols, spectrum.rss_ols, np.inf)
        ).max() * spectrum.residual_df
        low = min(low, 1e-2 / signal_to_noise) if signal_to_noise else low
    return max(float(low), 1e-305), 1e6 * min(float(spectrum.eigenvalues[0]), 1e299)


@dataclass(frozen=True, eq=False)
class SearchGrid:
    """Ascending values of k: spaced by `step` in log k and padded at both ends, or candidates (`step` 0)."""

    ks: Floats
    step: float = 0.0

    @classmethod
    def from_range(cls, low: float, high: float, step: float) -> SearchGrid:
        start, stop = math.floor(math.log(low) / step), math.ceil(math.log(high) / step)
        return cls(np.exp(step * np.arange(start - _WINDOW_RADIUS, stop + _WINDOW_RADIUS + 1)), step)

    @property
    def interior(self) -> slice:
        return slice(_WINDOW_RADIUS, len(self.ks) - _WINDOW_RADIUS) if self.step else slice(0, len(self.ks))

    def _interpolate_window(self, values: Floats, index: Indices, columns: Indices) -> Floats:
        """Return each column's interpolant around its `index`, minus its value there: (columns, mesh)."""
        window = values[index + _WINDOW[:, None], columns]
        return (window - window[_WINDOW_RADIUS]).T @ _compute_lagrange_weights()

    @np.errstate(invalid="ignore", divide="ignore")
    def find_minimum(self, values: Floats, min_index: int = 0) -> Floats:
        """Return the k that minimizes each column of `values`: 0 or ∞ at an end of the range.

        Values before `min_index` are unreliable, so a minimum at `min_index` is not interpolated.
        """
        interior = self.interior
        start = max(interior.start, min_index)
        index = start + values[start : interior.stop].argmin(axis=0)
        if not self.step:
            return self.ks[index]
        columns = np.arange(len(index))
        interpolant = self._interpolate_window(values, index, columns)
        mesh_index = interpolant[:, 1:-1].argmin(axis=1)
        slope, curvature = _DIFFERENCE_STENCILS @ interpolant[columns, mesh_index + _STENCIL_OFFSETS]
        offset = (mesh_index + (1 - _MESH_POINTS_PER_STEP) - slope / curvature) / _MESH_POINTS_PER_STEP
        ks = self.ks.copy()
        ks[interior.start], ks[interior.stop - 1] = 0.0, np.inf
        return ks[index] * np.exp(np.where((abs(offset) <= 1) & (index > start), self.step * offset, 0.0))

    @np.errstate(invalid="ignore")
    def interpolate_at(self, values: Floats, k: Floats) -> Floats:
        """Return each column of `values` interpolated at its entry of `k`, or at one shared `k`."""
        columns, k = np.arange(values.shape[1]), np.broadcast_to(k, values.shape[1])
        if not self.step:
            return values[np.searchsorted(self.ks, k), columns]
        position = np.log(np.clip(k, *self.ks[self.interior][[0, -1]]) / self.ks[0]) / self.step
        index = np.rint(position).astype(np.intp)
        mesh = (position - index + 1) * _MESH_POINTS_PER_STEP
        interpolant, mesh_index = self._interpolate_window(values, index, columns), mesh.astype(np.intp)
        increment = interpolant[columns, mesh_index + 1] - interpolant[columns, mesh_index]
        return values[index, columns] + interpolant[columns, mesh_index] + (mesh - mesh_index) * increment

    def find_largest_within(self, values: Floats, limit: Floats) -> Floats:
        """Return the largest k at which each column is at most its `limit`, or 0 if there is none."""
        is_within = values[self.interior] <= limit
        index = self.interior.stop - 1 - np.argmax(is_within[::-1], axis=0)
        if not self.step:
            return self.ks[index]
        k = find_threshold_k(
            lambda k: self.interpolate_at(values, k) > limit, self.ks[index], self.ks[index + 1]
        )
        return np.where(is_within[-1], np.inf, np.where(is_within.any(axis=0), k, 0.0))


def find_threshold_k(predicate: Callable[[Floats], np.ndarray], low: Floats, high: Floats) -> Floats:
    """Return the k from which `predicate` is true, by bisection in log k on all entries at once."""
    low, high = np.log(low), np.log(high)
    for _ in range(int(np.log2(np.max(high - low) / 1e-13))):
        middle = (low + high) / 2
        is_true = predicate(np.exp(middle))
        low, high = np.where(is_true, low, middle), np.where(is_true, middle, high)
    return np.exp(high)


def find_smallest_k(predicate: Callable[[Floats], np.ndarray], spectrum: Spectrum, count: int) -> Floats:
    """Return the smallest k in [0, ∞] from which `predicate`, a test of `count` values of k, is true."""
    low, high = compute_search_range(spectrum)
    bracket = np.full(count, max(1e-10 * low, 1e-307)), np.full(count, min(1e10 * high, 1e307))
    return np.where(
        predicate(np.zeros(count)),
        0.0,
        np.where(predicate(bracket[1]), find_threshold_k(predicate, *bracket), np.inf),
    )
