"""The reweighting loop: minimize deviance + k·penalty, or raise.

Each iteration solves the working problem, which gives the Newton step (Fisher scoring, if the link is not
canonical), and halves the step until the objective decreases. The loop ends only when such a step is
negligible. Between iterations, for rows in memory, the same Hessian preconditions cheaper L-BFGS steps on
exact gradients. Those affect the rate of convergence, and not the solution.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.backend.progress import track_progress
from ridgekit.datasets import Block
from ridgekit.errors import ConvergenceError, Option
from ridgekit.penalties.penalty import Coordinates
from ridgekit.solvers.active_bounds import apply_active_bounds
from ridgekit.solvers.irls.likelihood import Likelihood
from ridgekit.solvers.problem import Problem, Solution, solve_problem

_STEP_TOLERANCE = 1e-8
"""On the last step's RMS change in the linear predictor. With a canonical link, the error is its square."""

_STALL_THRESHOLD = 1e-6
"""Steps this short should converge quadratically. If they do not even halve, they are rounding error."""

_MIN_CURVATURE = 1e-10
"""A direction whose curvature, per unit of variance, is below this has no finite estimate."""

_MAX_LOADING_ELEMENTS = 2**22
_MAX_ITERATIONS = 200
_MAX_HALVINGS = 80


class SeparationError(ConvergenceError):
    """The objective decreases along some direction without reaching a minimum."""


@dataclass(frozen=True, eq=False)
class Optimum:
    """The minimizer θ at k, and the same coefficients as the `solution` of their working problem."""

    likelihood: Likelihood
    theta: Floats
    solution: Solution
    expansion_point: Floats
    """The θ that gave the working weights, which equals `theta` to the tolerance."""
    deviance: float
    score: Floats

    @property
    def k(self) -> float:
        return float(self.solution.k[0])

    @property
    def working_problem(self) -> Problem:
        return self.solution.problem

    def with_groups(self, groups: Indices | None, serial_strength: float) -> Optimum:
        """Return a copy with these `groups`, which are blocks of time if `serial_strength` > 0."""
        if groups is None:
            return self
        likelihood = replace(
            self.likelihood, problem=self.likelihood.problem.with_groups(groups, serial_strength)
        )
        working = self.working_problem.with_groups(groups.repeat(self.theta.shape[1]), serial_strength)
        return replace(self, likelihood=likelihood, solution=replace(self.solution, problem=working))


class Iterate(NamedTuple):
    theta: Floats
    deviance: float
    score: Floats
    objective: float
    descent: Floats
    """Minus half the objective's gradient."""


@dataclass(frozen=True, eq=False)
class Objective:
    likelihood: Likelihood
    k: float
    coordinates: Coordinates
    """The coordinates of any working problem, which are used only to evaluate the penalty."""

    def compute_penalty(self, theta: Floats) -> tuple[float, Floats]:
        """Return k·penalty and half its gradient. An infinite k fixes the slopes, so both are then zero."""
        if self.k == np.inf:
            return 0.0, np.zeros(theta.shape)
        predictor, c = self.likelihood.predictor, self.coordinates
        slopes = predictor.flatten_theta(theta)[1:]
        penalty_gradient = self.k * c.compute_penalty_gradient(slopes[:, None])[:, 0]
        return float((slopes - c.towards) @ penalty_gradient), predictor.reshape_theta(
            np.concatenate([[0.0], penalty_gradient])
        )

    def evaluate_iterate(self, theta: Floats, evaluation: tuple[float, Floats] | None = None) -> Iterate:
        """Return the iterate at `theta`. `evaluation` is its deviance and score, if already computed."""
        (deviance, score), (penalty, penalty_gradient) = (
            evaluation or self.likelihood.evaluate_deviance(theta),
            self.compute_penalty(theta),
        )
        return Iterate(theta, deviance, score, deviance + penalty, score - penalty_gradient)

    def search_line(self, point: Iterate, step: Floats, max_halvings: int) -> tuple[Iterate, Floats] | None:
        """Halve `step` until the objective decreases. Return the new iterate and that step, or None."""
        for _ in range(max_halvings + 1):
            trial = self.evaluate_iterate(point.theta + step)
            increase = trial.objective - point.objective
            if abs(increase) <= 1e-11 * point.objective:
                # The difference is below rounding error, so use the trapezoidal rule on the gradients.
                increase = -float(np.vdot(point.descent + trial.descent, step))
            if increase <= 0:
                return trial, step
            step = step / 2
        return None

    def apply_inverse_hessian(self, working: Problem, descent: Floats, weight: float) -> Floats:
        """Return (weight·X'WX + k·S)⁻¹·descent, from the spectrum of `working`."""
        predictor, spectrum = self.likelihood.predictor, working.spectrum
        flat_descent = predictor.flatten_theta(descent) / weight
        column_means = predictor.compute_column_means(working)
        centered = flat_descent[1:] - flat_descent[0] * column_means
        step = spectrum.solve_normal_equations(centered, self.k / weight)
        intercept_step = flat_descent[0] / spectrum.coordinates.total_weight - column_means @ step
        return predictor.reshape_theta(np.concatenate([[intercept_step], step]))

    def run_lbfgs(
        self,
        working: Problem,
        point: Iterate,
        max_steps: int,
        history: list[tuple[Floats, Floats]],
        weight: float = 1.0,
    ) -> Iterate:
        """Take up to `max_steps` L-BFGS steps (Nocedal 1980), from `weight` times the working Hessian.

        `history` holds each previous step with its change in the gradient, and is appended to. It stores the
        computed steps, because the difference of two iterates has rounding error along fixed axes.
        """
        for _ in range(max_steps):
            pairs = [
                (past_step, gradient_change, np.vdot(past_step, gradient_change))
                for past_step, gradient_change in history
            ]
            pairs, step, alphas = [pair for pair in pairs if pair[2] > 0], point.descent.copy(), []
            for past_step, gradient_change, curvature in reversed(pairs):
                alphas.append(np.vdot(past_step, step) / curvature)
                step -= alphas[-1] * gradient_change
            step = self.apply_inverse_hessian(working, step, weight)
            for past_step, gradient_change, curvature in pairs:
                step += (alphas.pop() - np.vdot(gradient_change, step) / curvature) * past_step
            if self.likelihood.compute_step_norm(step) < _STEP_TOLERANCE / 2 or not (
                accepted := self.search_line(point, step, 2)
            ):
                break
            history.append((accepted[1], point.descent - accepted[0].descent))
            point = accepted[0]
        return point


def get_max_lbfgs_steps(working: Problem) -> int:
    """Return how many L-BFGS steps cost as much as two Hessian updates, or 0 for rows not in memory."""
    rows = working.sample.rows
    if not isinstance(rows, Block) or working.solver.name != "spectrum" or not has_cheap_inverse(working):
        return 0
    return 6 + min(rows.n, rows.p, 400) // 8


def has_cheap_inverse(working: Problem) -> bool:
    """Return whether the inverse Hessian is cheap to apply once the spectrum is computed."""
    return (
        working.sample.sparse_min_dimension * working.layout.column_count <= _MAX_LOADING_ELEMENTS
        and not working.penalty.is_bounded
    )


def minimize_penalized_deviance(
    likelihood: Likelihood, k: float, warm_start: Optimum | Iterate | Floats | None = None
) -> Optimum:
    """Return the optimum at `k`. `warm_start` is a θ, an iterate, or an optimum whose Hessian is reused."""
    working: Problem | None
    if isinstance(warm_start, Iterate):
        theta, evaluation, working = (
            warm_start.theta,
            (warm_start.deviance, warm_start.score),
            likelihood.build_working_problem(warm_start.theta),
        )
    elif not isinstance(warm_start, Optimum) or k == np.inf:
        theta = warm_start if isinstance(warm_start, np.ndarray) else likelihood.initial_theta
        if not np.isfinite((evaluation := likelihood.evaluate_deviance(theta))[0]):
            raise ConvergenceError(
                "The deviance overflows at the initial coefficients. Check the offset's units."
            )
        working = likelihood.build_working_problem(theta)
    else:
        theta, evaluation, working = (
            warm_start.expansion_point,
            (warm_start.deviance, warm_start.score),
            warm_start.working_problem,
        )
        if working.penalty is not likelihood.penalty:
            working = working.with_penalty(likelihood.penalty)
    objective = Objective(likelihood, k, working.standard_form.coordinates)
    point, previous_norm = objective.evaluate_iterate(theta, evaluation), np.inf
    can_diverge = k < np.inf or len(likelihood.problem.standard_form.coordinates.unpenalized_axes)
    # An infinite k confines θ to the minimum of the penalty within the bounds. If the penalty couples slopes,
    # clipping `towards` misses that set, so the first step is taken in full even if the deviance increases.
    needs_projection = k == np.inf and likelihood.penalty.is_bounded and bool(likelihood.penalty.axes.bases)
    for iteration in track_progress(range(_MAX_ITERATIONS), "Reweighting"):
        working = working or likelihood.build_working_problem(point.theta)
        solution = solve_problem(apply_active_bounds(working, k), np.array([k]))
        theta = likelihood.predictor.extract_theta(solution)
        step = theta - point.theta
        step_norm = likelihood.compute_step_norm(step)
        if step_norm <= _STEP_TOLERANCE or previous_norm / 2 < step_norm <= _STALL_THRESHOLD:
            return Optimum(likelihood, theta, solution, point.theta, point.deviance, point.score)
        predicted_decrease = abs(np.vdot(point.descent, step)) / (
            likelihood.reference_variance * likelihood.problem.sample.products.total_weight
        )
        if (
            can_diverge
            and step_norm > 100 * _STALL_THRESHOLD
            and predicted_decrease < _MIN_CURVATURE * min(step_norm**2, 1e3)
        ):
            raise _make_separation_error(likelihood, k)
        if step_norm <= _STALL_THRESHOLD or (needs_projection and not iteration):
            point = objective.evaluate_iterate(theta)
        elif accepted := objective.search_line(point, step, _MAX_HALVINGS):
            point = objective.run_lbfgs(
                working,
                accepted[0],
                get_max_lbfgs_steps(working),
                [(accepted[1], point.descent - accepted[0].descent)],
            )
        else:
            break
        working, previous_norm = None, step_norm
    raise ConvergenceError(
        f"At k = {k:.3g} the fit did not converge: its last step still changed the linear predictor by "
        f"{step_norm:.1e}. Use a larger ",
        Option("k"),
        ".",
    )


def _make_separation_error(likelihood: Likelihood, k: float) -> SeparationError:
    cause = "separate the classes" if likelihood.predictor.family.is_probability else "isolate zero counts"
    if k and len(likelihood.problem.standard_form.coordinates.unpenalized_axes):
        return SeparationError(
            f"The unpenalized predictors {cause} in some rows, so no finite estimate exists. "
            "Penalize them too."
        )
    return SeparationError(
        f"The predictors {cause} in some rows, so at k = {k:.3g} no finite estimate can be found.",
        " Use a larger ",
        Option("k"),
        ", or omit it to select k automatically.",
    )
