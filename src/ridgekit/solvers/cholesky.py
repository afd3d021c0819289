"""The slopes at one k by Cholesky factorization, at a tenth of the cost of the spectrum.

With thousands of columns, forming the Gram matrix takes nearly all the time. In float32 that takes half as
long, and its factor still suffices for mixed-precision iterative refinement, with the residual computed from
the rows in float64 (Langou and others 2006). Each correction gains three to five digits. The float32 start
makes such a fit 1.7 to 1.9 times faster.
"""

from __future__ import annotations

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.linalg.gram_factorization import CholeskyFactor
from ridgekit.solvers.standard_form import StandardForm

_REFINEMENT_TOLERANCE = 1e-11
"""Refinement stops at a correction of this relative size. A float64 Gram matrix guarantees ten digits."""

_MAX_CONVERGENCE_RATE = 0.1
"""If successive corrections have a larger ratio, refinement costs more than a float64 Gram matrix."""


def solve_cholesky(form: StandardForm, k: float, use_float32: bool = False) -> Floats | None:
    """Return the slopes at `k`, or None if they are inaccurate. `use_float32` refines a float32 solution.

    The equations are (A'A + kI)b = A'z, or for wide data (AA' + kI)α = z with b = A'α. They are equilibrated,
    so that the matrix has a unit diagonal.
    """
    design, z = form.design, form.z
    gram_factor, active, inverse_scale = (
        design.gram_factor,
        design.active_columns,
        design.inverse_scale[:, None],
    )
    if not len(active):
        return None
    gram, cancellation = design.compute_kernel(np.float32) if use_float32 and design.is_wide else design.gram
    if design.is_wide and gram_factor.deflation_basis.size:
        # AA' vanishes on the deflated subspace. So does z, so any positive eigenvalue may be placed there.
        q = gram_factor.deflation_basis.astype(gram.dtype)
        gram = gram + gram.diagonal().mean() * q @ q.T
    diagonal = gram.diagonal() + np.float64(k)
    if not diagonal.min() > 0:
        return None
    scales = np.sqrt(diagonal)[:, None]
    matrix = gram / scales.astype(gram.dtype)
    matrix /= scales.T.astype(gram.dtype)
    np.fill_diagonal(matrix, 1.0)
    factor = CholeskyFactor.try_factorize(matrix, cancellation / diagonal.min(), overwrite=True)
    if factor is None:
        return None

    def to_coefficients(solution: Floats) -> Floats:
        if design.is_wide:
            return inverse_scale * gram_factor.apply_transpose(solution / scales)
        b = np.zeros((len(inverse_scale), z.shape[1]))
        b[active] = solution / scales
        return b

    def compute_correction(residual: Floats, solution: Floats) -> Floats:
        penalty_term = k * solution / scales
        if design.is_wide:
            rhs = residual - gram_factor.apply_deflation(penalty_term)
        else:
            rhs = (inverse_scale * gram_factor.apply_transpose(residual))[active] - penalty_term
        magnitude = np.abs(rhs / scales).max(axis=0) + 1e-300  # normalizes `rhs` into the range of float32
        return magnitude * factor.solve_factor(factor.solve_transpose(rhs / scales / magnitude))

    solution, previous_change = compute_correction(z, 0 * scales), 1.0
    while use_float32 and previous_change > _REFINEMENT_TOLERANCE:
        residual = z - gram_factor.apply_forward(inverse_scale * to_coefficients(solution))
        solution += (correction := compute_correction(residual, solution))
        change = np.max(np.abs(correction).max(axis=0) / (np.abs(solution).max(axis=0) + 1e-300))
        if not change <= max(_MAX_CONVERGENCE_RATE * previous_change, _REFINEMENT_TOLERANCE):
            return None
        previous_change = change
    return form.coordinates.compute_slopes(to_coefficients(solution))
