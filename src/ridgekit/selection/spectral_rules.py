"""The rules that need only the spectrum: criterion minima, published formulas, and coefficient conditions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Floats, sum_squares
from ridgekit.datasets.layout import Layout
from ridgekit.selection.criteria import FINE_STEP, CriterionValues, SearchGrid, find_smallest_k
from ridgekit.selection.interface import (
    NO_CANDIDATES,
    NOISE_ESTIMATE,
    SEPARATE_K,
    SPECTRUM,
    Rule,
    RuleRequirement,
    Selection,
    Tuning,
)
from ridgekit.solvers.contrasts import make_vif_function
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Spectrum

_MAX_STABLE_RATE = 5.0
"""The trace is stable once a step of 0.01 in k changes the coefficients by at most 5% of their norm."""


@dataclass(frozen=True, eq=False)
class OlsQuantities:
    """The least-squares quantities in the published formulas, with one column per target."""

    spectrum: Spectrum
    layout: Layout

    @property
    def p(self) -> int:
        return self.spectrum.rank

    @property
    def max_eigenvalue(self) -> float:
        """λ₁."""
        return float(self.spectrum.eigenvalues[0])

    @property
    def s2(self) -> Floats:
        return self.spectrum.rss_ols / self.spectrum.residual_df

    @property
    def alpha2(self) -> Floats:
        """The squared least-squares coefficients along the eigenvectors."""
        return self.spectrum.z2 / self.spectrum.eigenvalues[:, None]

    @property
    def s2_over_norm(self) -> Floats:
        """s²/α'α."""
        return self.s2 / self.alpha2.sum(axis=0)

    @property
    def s2_over_fit(self) -> Floats:
        """s²/Σλα²."""
        return self.s2 / self.spectrum.z2.sum(axis=0)

    @property
    def m(self) -> Floats:
        """mⱼ = s/|αⱼ|."""
        return np.sqrt(self.s2 / self.alpha2)

    @property
    def q(self) -> Floats:
        """qⱼ = √(λ₁s²/((n − p)s² + λ₁αⱼ²))."""
        return np.sqrt(
            self.max_eigenvalue / (self.spectrum.residual_df + 1 + self.max_eigenvalue / self.m**2)
        )


def compute_geometric_mean(values: Floats) -> Floats:
    return np.exp(np.log(values).mean(axis=0))


def _make_max_vif_function(spectrum: Spectrum, layout: Layout) -> Callable[[Floats], Floats]:
    """Return a function from ks to the maximum VIF of the penalized columns. k cannot reduce the others."""
    is_penalized, compute_vifs = (
        spectrum.coordinates.inverse_scale[layout.reported_indices] > 0,
        make_vif_function(spectrum, layout),
    )
    return lambda ks: compute_vifs(ks)[is_penalized].max(axis=0, initial=0.0)


def compute_dorugade_kashid_k(ols: OlsQuantities) -> Floats:
    max_vif = _make_max_vif_function(ols.spectrum, ols.layout)(np.zeros(1))
    return np.maximum(0.0, ols.p * ols.s2_over_norm - 1 / (ols.spectrum.n * max_vif))


def compute_cule_k(ols: OlsQuantities) -> Floats:
    """Return the kᵣ = r·σᵣ²/(α₁² + … + αᵣ²) whose variance degrees of freedom tr H² are nearest to r.

    σᵣ² is the residual sum of squares on r principal components over n − r. As in the authors' own
    program, r goes no further than the first count that explains 90% of the predictors' variance.
    """
    s = ols.spectrum
    explained = np.cumsum(s.eigenvalues)
    counts = np.arange(1, np.searchsorted(explained, 0.9 * explained[-1]) + 2)[:, None]
    tail_sums = np.vstack([np.cumsum(s.z2[::-1], axis=0)[::-1], np.zeros(s.target_count)])
    noise_variance = (s.rss_ols + tail_sums[counts[:, 0]]) / np.maximum(s.m + 1 - counts, 1)
    ks = counts * noise_variance / np.cumsum(ols.alpha2, axis=0)[: len(counts)]
    variance_df = np.array([sum_squares(s.compute_shrinkage_factors(k)) for k in ks])
    return ks[np.argmin(np.abs(variance_df - counts), axis=0), np.arange(s.target_count)]


def find_stable_trace_k(ols: OlsQuantities) -> Floats:
    """Return the smallest k with ‖db/dk‖ ≤ 5‖b‖. The ratio decreases in k, and is < 1 for orthogonal X."""
    s, c = ols.spectrum, ols.spectrum.coordinates
    mean_squared_norm = np.mean((c.column_norms * c.inverse_scale)[c.inverse_scale > 0] ** 2)

    def is_stable(k: Floats) -> np.ndarray:
        b = s.compute_rotated_coefficients(k)
        return sum_squares(
            b * (mean_squared_norm / (s.eigenvalues[:, None] + k))
        ) <= _MAX_STABLE_RATE**2 * sum_squares(b)

    return find_smallest_k(is_stable, s, s.target_count)


def find_k_for_vif_limit(spectrum: Spectrum, layout: Layout, limit: float) -> Floats:
    """Return, for each target, the smallest k at which every penalized column's VIF is at most `limit`."""
    compute_max_vif = _make_max_vif_function(spectrum, layout)
    return np.repeat(
        find_smallest_k(lambda k: compute_max_vif(k) <= limit, spectrum, 1), spectrum.target_count
    )


def select_by_vif(problem: Problem, tuning: Tuning) -> Selection:
    k = find_k_for_vif_limit(problem.spectrum, problem.layout, tuning.vif_limit)
    return Selection(k, f"chosen as the smallest with every ridge VIF at most {tuning.vif_limit:g}")


def make_formula_rule(
    name: str,
    source: str,
    definition: str,
    compute_k: Callable[[OlsQuantities], Floats],
    requirements: tuple[RuleRequirement, ...] = (NOISE_ESTIMATE,),
) -> Rule:
    """Return the rule that evaluates the formula `compute_k`."""

    def select_by_formula(problem: Problem, tuning: Tuning) -> Selection:
        # A coefficient of exactly zero makes some formulas infinite, and a constant response gives 0/0.
        with np.errstate(divide="ignore", invalid="ignore"):
            k = compute_k(OlsQuantities(problem.spectrum, problem.layout))
        return Selection(np.where(np.isnan(k), 0.0, k), f"chosen by the rule {name!r} ({source})")

    return Rule(
        name, source, definition, (SPECTRUM, SEPARATE_K, NO_CANDIDATES, *requirements), select_by_formula
    )


def make_minimizer(
    criterion: Callable[[Spectrum, Floats], CriterionValues], name: str, has_pole: bool = False
) -> Callable[[Problem, Tuning], Selection]:
    """Return the least-squares form of the rule that minimizes `criterion`."""

    def minimize_criterion(problem: Problem, tuning: Tuning) -> Selection:
        spectrum, grid = problem.spectrum, tuning.make_grid(problem.spectrum, FINE_STEP)
        values = criterion(spectrum, grid.ks)
        selection = Selection.from_minimum(tuning, grid, values, name, f"chosen by {name}")
        if has_pole and grid.step:
            # Polynomial interpolation is inaccurate near a pole, so repeat the search on a finer grid.
            pole = grid.ks[np.isinf(values.excess[:, 0])].max(initial=0.0)
            for j in np.flatnonzero((selection.k > 0) & (selection.k < 30 * pole)):
                fine_grid = SearchGrid.from_range(selection.k[j] / 1.2, selection.k[j] * 1.2, FINE_STEP / 100)
                target_spectrum = spectrum if tuning.shared_k else spectrum.select_targets(slice(j, j + 1))
                selection.k[j] = fine_grid.find_minimum(
                    tuning.pool_targets(criterion(target_spectrum, fine_grid.ks).excess)
                )[0]
        return selection

    return minimize_criterion
