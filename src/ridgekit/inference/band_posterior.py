"""A fit restated with one penalized band, so that intervals can be integrated over that band's k.

With the band ratios fixed, a curve that was smoothed to a straight line would get the intervals of a
straight line, and a random effect with zero variance would get none.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ridgekit.backend.arrays import compute_column_norms
from ridgekit.linalg.cross_products import GramFactor
from ridgekit.solvers.problem import Problem, Solution, solve_problem
from ridgekit.solvers.sample import Sample

_MAX_COLUMNS = 3000
"""The other bands' penalties form a dense matrix, which is slow to decompose above this size."""


def restrict_penalty_to_band(column: int, solution: Solution) -> Solution:
    """Return the same fit with only the band of `column` penalized, or `solution` if that is impossible.

    The other bands' penalties become augmented rows, and their columns unpenalized. The coefficients and
    the restricted likelihood do not change.
    """
    problem, k = solution.problem, solution.k[0]
    penalty, p = problem.penalty, problem.layout.column_count
    band_indices = penalty.get_band_indices(p)
    is_unchanged = len(penalty.bands) < 2 or band_indices[column] < 0 or penalty.is_bounded
    if is_unchanged or not 0 < k < np.inf or p > _MAX_COLUMNS or not problem.sample.has_gram_factor:
        return solution
    c, products, is_in_band = (
        problem.spectrum.coordinates,
        problem.products,
        band_indices == band_indices[column],
    )
    penalty_rows = np.sqrt(k) * c.standardize_deviations(np.eye(p))[~is_in_band & (c.inverse_scale > 0)]
    augmented = np.vstack([products.gram_factor.to_dense(), penalty_rows])
    products = replace(
        products,
        n=problem.sample.n + len(penalty_rows),
        gram_factor=GramFactor.from_matrix(augmented),
        device_z=np.vstack([products.z, penalty_rows @ c.towards[:, None]]),
        column_norms=compute_column_norms(augmented),
        correlation=None,
        is_well_conditioned=False,
        factor_is_rows=False,
    )
    is_fixed = penalty.compute_effective_factors(p) == np.inf
    factors = np.where(
        is_in_band, penalty.reset_tuning().compute_effective_factors(p), np.where(is_fixed, np.inf, 0.0)
    )
    ratio = 1.0 if penalty.band_ratios is None else penalty.band_ratios[band_indices[column]]
    penalty = replace(penalty.with_fixed_scales(c), factors=factors, bands=(), band_ratios=None)
    return solve_problem(Problem(Sample(problem.layout, products), penalty), np.array([k * ratio]))
