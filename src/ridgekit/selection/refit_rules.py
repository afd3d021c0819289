"""The refitting forms of the rules for k, in which each candidate costs an IRLS fit. `RULES` lists them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ridgekit.errors import NotAvailableError, Option
from ridgekit.resampling.dependence import INDEPENDENT, RowDependence
from ridgekit.resampling.refit_folds import make_folds
from ridgekit.resampling.splits import make_splits
from ridgekit.selection import refit_search as search
from ridgekit.selection.interface import HOW_GUARD, HOW_POSTERIOR_MODE, RefitResult, Selection, Tuning
from ridgekit.selection.kurtosis_factors import MANY_ROWS_PER_COLUMN
from ridgekit.selection.performance_iteration import find_working_mode, fit_self_consistent
from ridgekit.selection.refit_search import RefitCriterion, WarmStarts
from ridgekit.selection.serial import interpolate_selections
from ridgekit.selection.validation import pool_fold_errors
from ridgekit.solvers.irls.dispersion import estimate_dispersion
from ridgekit.solvers.irls.leave_out import predict_left_out
from ridgekit.solvers.irls.likelihood import Likelihood
from ridgekit.solvers.irls.newton import Optimum, minimize_penalized_deviance
from ridgekit.solvers.problem import Problem

_DEVIANCE_THRESHOLD = 6.63
"""The 1% critical value of χ² on one degree of freedom, for n·log(held-out deviance/its minimum)."""

_COMPARISON_THRESHOLD = 3.84
"""Its 5% critical value. With few rows per column, smaller gains of the plain penalty did not replicate."""

_MAX_OPTIMISM = 2.0
"""A fit whose left-out deviance is this many times its own nearly separates the rows. One Newton step then
underestimates the left-out deviance."""

_MIN_GCV_GAIN = 2.0
"""AIC's penalty per parameter. If no smaller k reduces n·log GCV by this much, the guard is skipped."""

_MIN_RELATIVE_GCV_GAIN = 0.01
"""It is also skipped for a relative reduction below this, at any row count."""


def _find_k_range(warm_start: Optimum) -> tuple[float, float, float]:
    """Return the initial, the minimum and the maximum k of a search."""
    if warm_start.likelihood.penalty.is_bounded:
        working = warm_start.working_problem.with_penalty(warm_start.likelihood.penalty)
        warm_start = replace(warm_start, solution=replace(warm_start.solution, problem=working))
    if warm_start.working_problem.uses_krylov_folds:
        mean_squared_norm = float(np.mean(warm_start.working_problem.standard_form.design.scaled_norms**2))
        return mean_squared_norm, 1e-4 * mean_squared_norm, 1e4 * mean_squared_norm
    eigenvalues = warm_start.working_problem.spectrum.eigenvalues
    low, high = 1e-6 * eigenvalues[-1], 1e3 * eigenvalues[0]
    steps = np.rint(np.log(np.clip(find_working_mode(warm_start)[0], low, high) / high) / search.STEP)
    return float(high * np.exp(search.STEP * steps)), low, high * (1 + 1e-9)


def _minimize_criterion(
    warm_start: Optimum, tuning: Tuning, evaluate_criterion: RefitCriterion, name: str
) -> Selection:
    if tuning.ks is None:
        start, low, high = _find_k_range(warm_start)
        curve = search.scan_criterion(evaluate_criterion, name, start, (low, high))
        mesh = search.interpolate_curve(curve)
        k = np.inf if mesh.values.argmin() == len(mesh.ks) - 1 else search.find_minimum(curve)
    else:
        mesh = curve = search.build_curve(
            name, tuning.ks, [evaluate_criterion(k) for k in tuning.ks[::-1]][::-1]
        )
        k = mesh.ks[mesh.values.argmin()]
    k_1se = (
        None
        if mesh.errors is None
        else np.maximum([k], search.find_largest_within(mesh, mesh.errors[mesh.values.argmin(), 0]))
    )
    return Selection(np.array([k]), f"chosen by {name}", curve=curve, k_1se=k_1se)


def _compute_left_out_deviance(fits: WarmStarts, k: float) -> tuple[float, float]:
    return predict_left_out(fits.fit_at(k)).compute_mean_deviance(fits.likelihood.predictor.family), 0.0


def select_by_held_out_deviance(without_factors: RefitResult, with_factors: RefitResult) -> RefitResult:
    """Return the fit with kurtosis factors, unless the other has a reliably lower held-out deviance."""
    sample = without_factors[0].likelihood.problem.sample
    row_count = sample.effective_row_count or sample.n
    has_few_rows = row_count < MANY_ROWS_PER_COLUMN * sample.layout.column_count
    margin = np.exp(_COMPARISON_THRESHOLD / row_count) if has_few_rows else 1.0
    deviance = _compute_held_out_deviance(without_factors)
    is_reliable = (
        without_factors[1].k_1se is not None
        or deviance * sample.products.total_weight < _MAX_OPTIMISM * without_factors[0].deviance
    )
    return (
        without_factors
        if is_reliable and margin * deviance < _compute_held_out_deviance(with_factors)
        else with_factors
    )


def _compute_held_out_deviance(result: RefitResult) -> float:
    """Return the mean deviance over the folds that selected k, or else that of left-out rows or groups."""
    optimum, selection = result
    if selection.k_1se is not None and selection.curve is not None:
        return float(search.interpolate_curve(selection.curve).values.min())
    dependence = selection.dependence or INDEPENDENT
    predictions = predict_left_out(optimum.with_groups(dependence.groups, dependence.strength))
    return predictions.compute_mean_deviance(optimum.likelihood.predictor.family)


def describe_leave_out_method(likelihood: Likelihood) -> str:
    sample = likelihood.problem.sample
    unit = "one-block" if sample.is_serial else "one" if sample.groups is None else "one-group"
    return f"approximate leave-{unit}-out"


def refit_leave_out(warm_start: Optimum, tuning: Tuning) -> RefitResult:
    if is_chosen_by_folds(warm_start.likelihood.problem, tuning):
        return refit_cross_validate(warm_start, tuning)
    fits = WarmStarts(warm_start.likelihood, warm_start)
    name = f"{describe_leave_out_method(warm_start.likelihood)} deviance"
    selection = _minimize_criterion(warm_start, tuning, partial(_compute_left_out_deviance, fits), name)
    return fits.fit_at(selection.k[0]), selection


def refit_cross_validate(warm_start: Optimum, tuning: Tuning, one_se: bool = False) -> RefitResult:
    likelihood, family = warm_start.likelihood, warm_start.likelihood.predictor.family
    folds = make_folds(likelihood, make_splits(likelihood.problem, tuning.cv))
    fits = [WarmStarts(fold.training.likelihood) for fold in folds]

    def evaluate_criterion(k: float) -> tuple[float, float]:
        predictions = (
            fold.predict_test_rows(fold_fits.fit_at(k).theta)
            for fold, fold_fits in zip(folds, fits, strict=True)
        )
        sums = (
            (rows.weights.sum(), np.array([rows.weights.sum() * rows.compute_mean_deviance(family)]))
            for rows in predictions
        )
        with np.errstate(invalid="ignore"):
            mean, error = pool_fold_errors(sums)
        return float(np.nan_to_num(mean[0], nan=np.inf, posinf=np.inf)), float(np.nan_to_num(error[0]))

    selection = _minimize_criterion(
        warm_start, tuning, evaluate_criterion, f"{len(folds)}-fold cross-validation deviance"
    )
    selection = selection.with_one_se_k() if one_se else selection
    return minimize_penalized_deviance(likelihood, selection.k[0], warm_start), selection


def refit_information_criterion(warm_start: Optimum, tuning: Tuning, name: str) -> RefitResult:
    """Minimize deviance/φ + df_penalty·df, where φ is the dispersion of the default fit."""
    mode = fit_self_consistent(warm_start)[0]
    fits, phi = WarmStarts(mode.likelihood, mode), estimate_dispersion(mode)[0]
    df_penalty = 2.0 if name == "AIC" else np.log(warm_start.likelihood.problem.sample.n)

    def evaluate_criterion(k: float) -> tuple[float, float]:
        fit = fits.fit_at(k)
        df = fit.working_problem.spectrum.compute_effective_df(fit.solution.k)[0]
        return fit.deviance / phi + df_penalty * df, 0.0

    selection = _minimize_criterion(mode, tuning, evaluate_criterion, name)
    return fits.fit_at(selection.k[0]), selection


def refit_reml(warm_start: Optimum, tuning: Tuning) -> RefitResult:
    if tuning.ks is not None:
        raise NotAvailableError(
            Option("k", "reml"), " does not accept ", Option("ks"), " for a generalized linear model."
        )
    optimum, curve = fit_self_consistent(warm_start, use_prior=False)
    return optimum, Selection(optimum.solution.k, "chosen by REML in the working problem", curve=curve)


def refit_auto(warm_start: Optimum, tuning: Tuning, dependence: RowDependence = INDEPENDENT) -> RefitResult:
    problem = warm_start.likelihood.problem
    if is_chosen_by_folds(problem, tuning):
        return refit_cross_validate(warm_start, tuning)
    if dependence.kind == "replicates" or (dependence.block_weight > 0 and tuning.ks is not None):
        return refit_leave_out(warm_start.with_groups(dependence.groups, dependence.strength), tuning)
    # A left-out group may contain all the rows of a level, and then has no information on its variance.
    if (
        problem.sample.groups is not None and not problem.penalty.has_random_effects
    ) or tuning.ks is not None:
        return refit_leave_out(warm_start, tuning)
    mode, curve = fit_self_consistent(warm_start)
    optimum, selection = _apply_deviance_guard(
        mode, Selection(mode.solution.k, HOW_POSTERIOR_MODE, curve=curve)
    )
    if not dependence.block_weight > 0:
        return optimum, selection
    by_blocks = [
        (weight, refit_leave_out(mode.with_groups(design.groups, design.strength), tuning)[1])
        for weight, design in dependence.list_block_designs(problem.sample)
    ]
    selection = interpolate_selections(mode.working_problem.spectrum, selection, by_blocks)
    return minimize_penalized_deviance(warm_start.likelihood, selection.k[0], optimum), selection


def _apply_deviance_guard(mode: Optimum, selection: Selection) -> RefitResult:
    """Decrease k until its held-out deviance is not significantly above the minimum.

    Under near separation, the working problem underestimates the gain from a smaller k.
    """
    sample, spectrum = mode.likelihood.problem.sample, mode.working_problem.spectrum
    row_count, ks = sample.effective_row_count or sample.n, mode.k * np.exp(-search.STEP * np.arange(20))
    if mode.k == np.inf or sample.groups is not None:
        return mode, selection
    gcv = (
        spectrum.compute_rss(ks)
        / np.maximum(sample.n * mode.theta.shape[1] - spectrum.compute_effective_df(ks), 1e-8) ** 2
    )
    has_gcv_gain = gcv[0] > gcv.min() * np.exp(max(_MIN_GCV_GAIN / row_count, _MIN_RELATIVE_GCV_GAIN))
    if not (has_gcv_gain or mode.working_problem.has_few_residuals):
        return mode, selection
    fits, name = WarmStarts(mode.likelihood, mode), describe_leave_out_method(mode.likelihood)
    curve = search.scan_criterion(
        partial(_compute_left_out_deviance, fits),
        f"{name} deviance",
        mode.k,
        (ks[-1], mode.k),
        steps_past_minimum=1,
    )
    mesh = search.interpolate_curve(curve)
    k = search.find_largest_within(mesh, mesh.values.min() * np.expm1(_DEVIANCE_THRESHOLD / row_count))
    if k >= mesh.ks[-1]:
        return mode, selection
    note = (
        f"The posterior mode, k = {mode.k:.3g}, predicted held-out rows clearly worse than a smaller k did, "
        "so k was lowered until it did not."
    )
    return fits.fit_at(k), Selection(
        np.array([k]), HOW_GUARD.format(name), (note,), curve, overruled=np.ones(1)
    )


def is_chosen_by_folds(problem: Problem, tuning: Tuning) -> bool:
    """Return whether the rule of a generalized linear model selects k by cross-validation."""
    leaves_out = tuning.rule_name == "loo" or (
        tuning.rule_name == "auto" and problem.sample.groups is not None
    )
    if leaves_out and problem.layout.imputed_indices and not problem.penalty.has_random_effects:
        return True  # a step from the full fit would keep the left-out rows in the imputed means
    auto_uses_folds = tuning.cv is not None or problem.uses_krylov_folds or problem.penalty.is_bounded
    return auto_uses_folds if tuning.rule_name == "auto" else tuning.rule_name in ("cv", "cv-1se")
