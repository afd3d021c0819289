"""Bounded ridge regression by an active-set method (Stark and Parker 1995) that changes many bounds per step.

Once the active bounds are known and fixed, the free columns form an ordinary ridge regression.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ridgekit.backend.arrays import Floats, sum_squares
from ridgekit.backend.lazy import cached_property
from ridgekit.errors import ConvergenceError
from ridgekit.linalg.cross_products import CrossProducts
from ridgekit.penalties.penalty import Penalty
from ridgekit.solvers import cholesky
from ridgekit.solvers.standard_form import StandardForm

FreeSolver = Callable[[Floats, np.ndarray], Floats]
"""Maps (slopes, is_free) to the slopes that minimize the objective over the free ones, without bounds."""

_GRADIENT_TOLERANCE = 1e-11
"""A bound is released only if its gradient exceeds this fraction of the magnitude of the gradient's terms."""

_BACKTRACKING_STEPS = 8

_JITTER = 1e-13
"""Added to a unit diagonal, so that singular normal equations can be factorized."""


class BoundedProblem:
    """min ‖z − Rβ‖² + k·penalty(β) subject to `penalty.bounds`, for each target of `products`."""

    def __init__(self, products: CrossProducts, penalty: Penalty) -> None:
        assert penalty.bounds is not None
        self.products, self.penalty = products, penalty.release_bounds()
        self.form = StandardForm(products, self.penalty)
        coordinates = self.coordinates = self.form.coordinates
        self._factor, self._z = self.form.products.gram_factor, self.form.products.z
        self.lower, self.upper = penalty.bounds.copy()
        # The slope of a constant or fixed column stays at the feasible value nearest to `towards`.
        for columns in (coordinates.constant_columns, coordinates.fixed_columns):
            self.lower[columns] = self.upper[columns] = np.clip(coordinates.towards, *penalty.bounds)[columns]

    @cached_property
    def _normal_equations(self) -> tuple[Floats, Floats, Floats] | None:
        """R'R, R'z and the penalty matrix S, or None if the data is so wide that a dual solve is cheaper."""
        p = self.products.p
        if p > 2 * self._factor.row_count and p > 200 and not self.coordinates.axes.bases:
            return None
        r, penalty_factor = self._factor.to_dense(), self.coordinates.standardize_deviations(np.eye(p))
        return r.T @ r, r.T @ self._z, penalty_factor.T @ penalty_factor

    def solve_target(
        self, target: int, k: float, start: Floats | None = None, precise: bool = True
    ) -> Floats:
        """Return the slopes of `target`, iterating from the feasible point nearest to `start`.

        The normal equations find the active bounds quickly. With `precise`, the iteration then continues with
        the more accurate solvers of an unbounded fit.
        """
        slopes = np.clip(self.coordinates.towards if start is None else start, self.lower, self.upper)
        # An infinite k is the limit of large ones, in which the unpenalized columns are still fitted.
        k = min(k, 1e12 * float(self.form.design.scaled_norms.max(initial=1e-100)) ** 2)
        if self._normal_equations is not None:
            slopes = self._minimize_objective(
                target, k, slopes, self._make_normal_solver(target, k, *self._normal_equations)
            )
        if precise or self._normal_equations is None:
            slopes = self._minimize_objective(target, k, slopes, self._make_precise_solver(target, k))
        return slopes

    def solve_path(self, target: int, ks: Floats) -> Floats:
        """Return the slopes at each of the ascending `ks`, accurate enough to compare prediction errors."""
        warm_start, slopes = None, np.empty((self.products.p, len(ks)))
        for i in reversed(range(len(ks))):
            slopes[:, i] = warm_start = self.solve_target(target, ks[i], warm_start, precise=False)
        return slopes

    def find_active_bounds(self, slopes: Floats) -> Floats:
        """Return the bound at which each slope lies, or NaN."""
        assert self.penalty.bounds is not None
        return np.where((slopes == self.penalty.bounds).any(axis=0), slopes, np.nan)

    def _make_normal_solver(
        self, target: int, k: float, gram: Floats, rz: Floats, penalty_matrix: Floats
    ) -> FreeSolver:
        from scipy.linalg.lapack import dposv

        hessian = gram + k * penalty_matrix
        rhs = rz[:, target] + k * (penalty_matrix @ self.coordinates.towards)
        scales = np.sqrt(np.maximum(hessian.diagonal(), 1e-300))
        equilibrated = hessian / np.outer(scales, scales)
        np.fill_diagonal(equilibrated, 1 + _JITTER * len(scales))

        def solve_free(slopes: Floats, is_free: np.ndarray) -> Floats:
            gradient, solution = (rhs - hessian @ slopes) / scales, slopes.copy()
            _, step, info = dposv(equilibrated[is_free][:, is_free].T, gradient[is_free], overwrite_a=1)
            solution[is_free] += 0.0 if info else step / scales[is_free]
            return solution

        return solve_free

    def _make_precise_solver(self, target: int, k: float) -> FreeSolver:
        products = self.products.select_targets(slice(target, target + 1))

        def solve_free(slopes: Floats, is_free: np.ndarray) -> Floats:
            form = StandardForm(
                products, replace(self.penalty, active_bounds=np.where(is_free, np.nan, slopes))
            )
            solution = cholesky.solve_cholesky(form, k)
            return (
                form.compute_partial_spectrum().compute_slopes(np.array([k]))
                if solution is None
                else solution
            )[:, 0]

        return solve_free

    def _minimize_objective(self, target: int, k: float, slopes: Floats, solve_free: FreeSolver) -> Floats:
        """Run the active-set iteration from the feasible `slopes`. No step increases the objective."""
        z = self._z[:, target : target + 1]
        coordinates, lower, upper = self.coordinates, self.lower, self.upper

        def compute_objective(points: Floats) -> Floats:
            return sum_squares(z - self._factor.apply_forward(points)) + k * coordinates.compute_penalty(
                points
            )

        is_free, visited_sets = (lower < slopes) & (slopes < upper), set()
        for _ in range(100 + 10 * len(slopes)):
            candidate = solve_free(slopes, is_free) if is_free.any() else slopes
            if ((candidate < lower) | (candidate > upper)).any():
                slopes = self._search_projected_path(slopes, candidate, compute_objective)
                is_free &= ~(
                    ((slopes == lower) & (candidate < lower)) | ((slopes == upper) & (candidate > upper))
                )
                continue
            slopes = candidate
            data_term = self._factor.apply_transpose(z - self._factor.apply_forward(slopes[:, None]))[:, 0]
            penalty_term = k * coordinates.compute_penalty_gradient(slopes[:, None])[:, 0]
            descent = data_term - penalty_term
            tolerance = _GRADIENT_TOLERANCE * (
                coordinates.column_norms * np.linalg.norm(z) + np.abs(penalty_term)
            )
            can_descend = ((descent > tolerance) & (slopes < upper)) | (
                (-descent > tolerance) & (slopes > lower)
            )
            # Only rounding error can make the iteration cycle back to an earlier active set.
            active_set = np.where(is_free, 0, 1 + (slopes == upper)).astype(np.int8).tobytes()
            if active_set in visited_sets or not (can_descend & ~is_free).any():
                return slopes
            visited_sets.add(active_set)
            is_free |= can_descend
        raise ConvergenceError(
            f"The active-set method for the bounds did not converge at k = {k:.3g}. Use a larger k."
        )

    def _search_projected_path(
        self, slopes: Floats, candidate: Floats, compute_objective: Callable[[Floats], Floats]
    ) -> Floats:
        """Return the best point toward `candidate`: the first breakpoint, or a longer step after clipping."""
        step, clipped = candidate - slopes, np.clip(candidate, self.lower, self.upper)
        breakpoints = np.divide(clipped - slopes, step, out=np.ones(len(step)), where=clipped != candidate)
        step_lengths = np.r_[0.5 ** np.arange(_BACKTRACKING_STEPS), 0.0]
        step_lengths = np.unique(np.maximum(step_lengths, breakpoints.min()))[::-1]
        points = np.where(
            step_lengths >= breakpoints[:, None],
            clipped[:, None],
            slopes[:, None] + step[:, None] * step_lengths,
        )
        return np.clip(points[:, compute_objective(points).argmin()], self.lower, self.upper)
