"""The k that is the mode of its own working problem (Schall 1991; Gu's performance iteration, 1992)."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ridgekit.backend.progress import track_progress
from ridgekit.errors import ConvergenceError, Option
from ridgekit.selection import criteria
from ridgekit.selection.band_ratios import tune_bands
from ridgekit.selection.criteria import FINE_STEP, SearchGrid, compute_search_range
from ridgekit.selection.interface import Curve, Tuning
from ridgekit.solvers.irls.dispersion import KnownDispersionProblem, estimate_dispersion
from ridgekit.solvers.irls.newton import (
    Iterate,
    Objective,
    Optimum,
    get_max_lbfgs_steps,
    has_cheap_inverse,
    minimize_penalized_deviance,
)
from ridgekit.solvers.spectrum import Spectrum

_LOG_K_TOLERANCE = {True: 0.1, False: 0.001}
"""By `use_prior`. The first does not affect predictions. The second is for variance components."""

_PREDICTOR_TOLERANCE = 1e-3
"""A root-mean-square change in the linear predictor that is negligible for prediction."""

_MAX_CHEAP_HESSIAN_COST = 2**26
"""Above this many multiplications per Hessian, a warm start from gradients is worth computing."""

_MIN_RELATIVE_K = 1e-5
"""Under separation k would decrease without bound. Its minimum is this multiple of one row's information,
where the prior SD of a standardized coefficient is several hundred."""

_MAX_LOG_K_STEP = 3.0
_MAX_ITERATIONS = 60


def _find_mode(spectrum: Spectrum, use_prior: bool) -> tuple[float, Curve]:
    grid = SearchGrid.from_range(*compute_search_range(spectrum), FINE_STEP)
    values = (criteria.compute_posterior if use_prior else criteria.compute_reml)(spectrum, grid.ks).excess
    curve = Curve.from_grid("−2 log posterior" if use_prior else "REML", grid, values - values.min())
    return float(np.clip(grid.find_minimum(values)[0], curve.ks[0], curve.ks[-1])), curve


def find_working_mode(optimum: Optimum, use_prior: bool = True) -> tuple[float, Curve]:
    """Return the posterior mode of k under the Jeffreys prior or, unless `use_prior`, the REML estimate."""
    return _find_mode(
        KnownDispersionProblem(optimum.working_problem, estimate_dispersion(optimum)[0]).spectrum, use_prior
    )


def _estimate_warm_start(null: Optimum, k: float, use_prior: bool) -> tuple[float, Iterate]:
    """Return a k and a point, computed from gradients only, from which one Hessian often converges.

    The Hessian is approximated by that of `null`, scaled by the sum of the working weights. The steps that
    determine k do not depend on how the rows are stored, so k does not either.
    """
    likelihood, working = null.likelihood, null.working_problem
    spectrum, weight = KnownDispersionProblem(working, estimate_dispersion(null)[0]).spectrum, 1.0
    coordinates, null_weight = spectrum.coordinates, likelihood.sum_working_weights(null.theta)
    objective = Objective(likelihood, k, coordinates)
    point = objective.evaluate_iterate(null.expansion_point, (null.deviance, null.score))
    for _ in range(2):
        point = objective.run_lbfgs(working, point, 2, [], weight)
        weight = likelihood.sum_working_weights(point.theta) / null_weight
        # U'z of that Hessian's working problem, from its Newton step.
        theta = point.theta + objective.apply_inverse_hessian(working, point.descent, weight)
        b = coordinates.standardize_deviations(
            (likelihood.predictor.flatten_theta(theta)[1:] - coordinates.towards)[:, None]
        )
        d = spectrum.d * np.sqrt(weight)
        k = _find_mode(
            replace(spectrum, d=d, device_z=spectrum.basis.project_rows(b.T).T * (d + k / d)[:, None]),
            use_prior,
        )[0]
        objective = Objective(likelihood, k, coordinates)
        point = objective.evaluate_iterate(point.theta, (point.deviance, point.score))
    return k, objective.run_lbfgs(working, point, get_max_lbfgs_steps(working), [], weight)


def fit_self_consistent(warm_start: Optimum, use_prior: bool = True) -> tuple[Optimum, Curve]:
    """Return the fit whose k is its own working mode, by a bracketed secant method in log k."""
    k = find_working_mode(warm_start, use_prior)[0]
    start: Optimum | Iterate = warm_start
    is_large = (
        warm_start.working_problem.sample.products.n * warm_start.working_problem.layout.column_count**2
        > _MAX_CHEAP_HESSIAN_COST
    )
    if (
        is_large
        and warm_start.k == np.inf
        and warm_start.likelihood.responses.classes
        and has_cheap_inverse(warm_start.working_problem)
    ):
        k, start = _estimate_warm_start(warm_start, k, use_prior)
    log_k = np.log(k)
    low, high, previous = -np.inf, np.inf, None
    if warm_start.likelihood.responses.classes:
        mean_eigenvalue = warm_start.working_problem.spectrum.eigenvalues.mean()
        low = np.log(_MIN_RELATIVE_K * mean_eigenvalue / warm_start.likelihood.problem.sample.n)
        log_k = log_k if log_k > low else np.log(mean_eigenvalue)
    for _ in track_progress(range(_MAX_ITERATIONS), "Choosing k"):
        start = optimum = minimize_penalized_deviance(warm_start.likelihood, float(np.exp(log_k)), start)
        mode, curve = find_working_mode(optimum, use_prior)
        step = residual = np.log(mode) - log_k
        low, high = (log_k, high) if residual > 0 else (low, log_k)
        if mode == curve.ks[-1]:
            return minimize_penalized_deviance(warm_start.likelihood, np.inf), curve
        if min(abs(residual), high - low) <= _LOG_K_TOLERANCE[use_prior]:
            return optimum, curve
        if previous is not None and (slope := (previous[1] - residual) / (log_k - previous[0])) > 0:
            step = np.sign(residual) * min(abs(residual) / slope, max(abs(residual), _MAX_LOG_K_STEP))
        previous = log_k, residual
        log_k = log_k + step if low < log_k + step < high else (low + high) / 2
    raise ConvergenceError(
        f"The selection of k did not converge in {_MAX_ITERATIONS} iterations. Use ",
        Option("k", "loo"),
        ", or give a number.",
    )


def fit_with_tuned_bands(null: Optimum, use_prior: bool) -> Optimum:
    """Alternate between tuning the band ratios and k in the working problem and refitting, to convergence."""
    optimum = null
    for _ in range(_MAX_ITERATIONS if null.likelihood.penalty.has_untuned_bands else 0):
        likelihood, phi = optimum.likelihood, estimate_dispersion(optimum)[0]
        tuned = tune_bands(optimum.working_problem.with_penalty(likelihood.penalty), Tuning(), phi)
        k = _find_mode(KnownDispersionProblem(tuned, phi).spectrum, use_prior)[0]
        penalty, p = likelihood.problem.penalty, likelihood.problem.layout.column_count
        tuned_penalty = replace(penalty, band_ratios=tuned.penalty.band_ratios)
        likelihood = likelihood.with_penalty(tuned_penalty)
        # Slopes in a band that was just switched off are infeasible, and no line search could leave them.
        is_feasible = np.isin(tuned_penalty.find_fixed_columns(p), penalty.find_fixed_columns(p)).all()
        previous, optimum = (
            optimum,
            minimize_penalized_deviance(likelihood, k, optimum if is_feasible else null),
        )
        if likelihood.compute_step_norm(optimum.theta - previous.theta) < _PREDICTOR_TOLERANCE:
            break
    return optimum
