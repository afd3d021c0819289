"""A bounded fit is the ordinary fit with the coefficients of its active bounds fixed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.errors import NotAvailableError, Option
from ridgekit.solvers.active_set import BoundedProblem
from ridgekit.solvers.problem import Problem


def apply_active_bounds(problem: Problem, k: float) -> Problem:
    """Return the single-target `problem` with the bounds active at `k` fixed, warm-started from its own."""
    return split_by_active_set(problem, np.array([k]))[0][1] if problem.penalty.is_bounded else problem


def split_by_active_set(problem: Problem, k: Floats) -> list[tuple[Indices, Problem]]:
    """Return the target indices and the problem of each distinct active set, with each target at its `k`."""
    penalty, bounded_problem = problem.penalty, BoundedProblem(problem.products, problem.penalty)
    warm_start = None
    if penalty.active_bounds is not None and problem.target_count == 1:
        warm_start = problem.spectrum.compute_slopes(k)[:, 0]
    active_sets: dict[bytes, tuple[list[int], Floats]] = {}
    for j in range(problem.target_count):
        active = bounded_problem.find_active_bounds(bounded_problem.solve_target(j, k[j], warm_start))
        active_sets.setdefault(active.tobytes(), ([], active))[0].append(j)
    subproblems = []
    for target_indices, active in active_sets.values():
        targets, active_bounds = np.array(target_indices), None if np.isnan(active).all() else active
        subproblems.append(
            (
                targets,
                problem.select_targets(targets).with_penalty(replace(penalty, active_bounds=active_bounds)),
            )
        )
    return subproblems


def require_unbounded(problem: Problem, subject: str) -> None:
    """Raise if `problem` has bounds. `subject` names an analysis that assumes a fixed active set."""
    if problem.penalty.is_bounded:
        raise NotAvailableError(
            f"{subject} is not available with bounds, since which of them are active changes with k. ",
            Option("k", python_syntax="at(k)"),
            " gives the fit at any other k.",
        )
