"""Intervals, the overall test and influence for generalized linear models.

As for least squares, the default intervals are those of the unpenalized estimate, so that they are valid
however k was chosen. They come from its working problem. Where it does not exist, the posterior is used.
"""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from ridgekit.backend.arrays import (
    EPS,
    Floats,
    cross_multiply,
    get_namespace,
    multiply_on_device,
    select_along_axis,
    to_host,
)
from ridgekit.backend.threads import add_itemwise
from ridgekit.inference import omnibus
from ridgekit.inference.likelihood_variances import JackknifeVariance, MaximumLikelihood
from ridgekit.inference.methods import WEAK_PRIOR_SD
from ridgekit.inference.omnibus import OverallTest
from ridgekit.inference.sandwich import (
    Sandwich,
    compute_satterthwaite_df,
    normalize_sensitivity,
    sum_fourth_powers,
    sum_score_products,
)
from ridgekit.inference.target import TargetInference
from ridgekit.penalties.penalty import Penalty
from ridgekit.solvers.contrasts import Combinations
from ridgekit.solvers.irls.dispersion import KnownDispersionProblem, estimate_dispersion
from ridgekit.solvers.irls.leave_out import WorkingChunk, reduce_working_chunks
from ridgekit.solvers.irls.newton import Optimum
from ridgekit.solvers.problem import Problem, Solution

_ETA_STEP = 1e-3
"""The step of a central difference, which gives μ″/μ′ for any link to about 7 digits."""


def estimate_maximum_likelihood(optimum: Optimum) -> MaximumLikelihood:
    """Return the estimate and its variances, given the `optimum` at k = 0."""
    sample, predictor, s = (
        optimum.likelihood.problem.sample,
        optimum.likelihood.predictor,
        optimum.working_problem.spectrum,
    )
    (phi, phi_df), coefficients = estimate_dispersion(optimum), Combinations.from_layout(sample.layout)
    class_contrasts = [
        predictor.to_working_combinations(coefficients, class_weights).to_contrasts(s)
        for class_weights in np.eye(predictor.output_count)
    ]
    sensitivity = np.vstack([contrasts.compute_sensitivity(s, 0.0) for contrasts in class_contrasts])
    estimate = MaximumLikelihood(
        optimum.solution, sample.n, optimum.theta.shape[1], phi, phi_df, bias=phi * _estimate_bias(optimum)
    )

    def build_jackknife(sandwich: Sandwich, df: Floats) -> JackknifeVariance:
        is_identified = (class_contrasts[0].null_space == 0) & class_contrasts[0].compute_sensitivity(
            s, 0.0
        ).any(axis=1)
        min_df = np.clip(df, 1, estimate.residual_df).reshape(predictor.output_count, -1).min(axis=0)
        return JackknifeVariance(sandwich, np.where(is_identified, min_df, np.nan))

    if sample.groups is None or sample.is_serial:
        estimate = replace(
            estimate, row_jackknife=build_jackknife(*_estimate_hc3_sandwich(optimum, sensitivity, phi))
        )
    if sample.groups is not None:
        inference = TargetInference(optimum.solution)
        assert inference.dependence_sandwich is not None
        group_jackknife = build_jackknife(
            inference.dependence_sandwich, inference.compute_group_df(sensitivity)
        )
        estimate = replace(estimate, group_jackknife=group_jackknife)
    return estimate


def _estimate_bias(optimum: Optimum) -> Floats:
    """Return the first-order bias along [Q U] at a dispersion of 1 (Cordeiro and McCullagh 1991).

    It is the fit to the residuals −½·h·(μ″/μ′)/√w. For classes these are −½·E[(r'Hr)·r], over the scaled
    residuals r of each class that the row might have had.
    """
    family = optimum.likelihood.predictor.family

    def compute_class_term(rows: WorkingChunk, code: int) -> Floats:
        weights, scores, _ = family.compute_working_terms(np.full(len(rows.y), code), rows.eta)
        residuals = scores / np.sqrt(np.maximum(weights, EPS))
        class_leverage = np.einsum("ia,iab,ib->i", residuals, rows.leverage, residuals)
        return (family.compute_mean(rows.eta)[:, code] * class_leverage)[:, None] * scores

    @np.errstate(all="ignore")
    def process_chunk(rows: WorkingChunk) -> Floats:
        if family.per_class:
            terms = sum(compute_class_term(rows, code) for code in range(rows.eta.shape[1]))
        else:
            above, below = (family.link.differentiate(rows.eta + step) for step in (_ETA_STEP, -_ETA_STEP))
            terms = (
                rows.leverage[:, 0]
                * np.nan_to_num(np.log(above / below), posinf=0, neginf=0)
                / (2 * _ETA_STEP)
            )
        return (
            -cross_multiply(rows.compute_scores(terms / rows.sqrt_weights), rows.frequencies[:, None])[:, 0]
            / 2
        )

    return reduce_working_chunks(optimum, process_chunk, operator.add)


def _estimate_hc3_sandwich(optimum: Optimum, sensitivity: Floats, phi: float) -> tuple[Sandwich, Floats]:
    """Return HC3 over the observations, and Satterthwaite's df for each row of `sensitivity`."""
    normalized, _ = normalize_sensitivity(sensitivity)

    def process_chunk(rows: WorkingChunk) -> list[Floats]:
        (n, component_count, column_count), is_exact = rows.basis.shape, np.isnan(rows.errors.sum(axis=1))
        errors = np.where(is_exact[:, None], 0.0, rows.errors) * np.sqrt(rows.frequencies)[:, None]
        xp = get_namespace(rows.basis)
        basis = xp.reshape(rows.basis, (n * component_count, column_count))
        # An observation with leverage 1 has no residual, and takes its family's variance.
        exact_basis = select_along_axis(basis, np.flatnonzero(is_exact.repeat(component_count)))
        meat = sum_score_products(rows.compute_scores(errors)) + phi * sum_score_products(exact_basis)
        squares = xp.reshape(multiply_on_device(basis, normalized) ** 2, (n, component_count, -1))
        return [meat, sum_fourth_powers(xp.sum(squares, axis=1), rows.frequencies)]

    meat, fourth_power_sums = reduce_working_chunks(optimum, process_chunk, add_itemwise)
    return Sandwich.from_meat(meat), compute_satterthwaite_df(normalized, fourth_power_sums)


def with_known_dispersion(solution: Solution, phi: float) -> Solution:
    """Return a working problem's `solution` as that of least squares with the known noise variance `phi`."""
    return replace(solution, problem=KnownDispersionProblem(solution.problem, phi))


def build_weak_prior(problem: Problem) -> tuple[Penalty, float]:
    """Return the weakly informative penalty for `problem`, and its k at a dispersion of 1."""
    penalty, c = problem.penalty, problem.standard_form.coordinates
    factors = (
        None if penalty.factors is None else np.where(penalty.factors < np.inf, penalty.factors > 0, np.inf)
    )
    weak_penalty = Penalty(penalty.intercept, factors=factors, towards=penalty.towards, scales=c.column_norms)
    return weak_penalty, 1 / (c.total_weight * WEAK_PRIOR_SD**2)


def estimate_group_dispersion(optimum: Optimum) -> float:
    """Return the larger of the dispersion and its estimate from the errors of left-out groups."""
    phi = estimate_dispersion(optimum)[0]
    if optimum.working_problem.sample.groups is None:
        return phi
    variances = TargetInference(with_known_dispersion(optimum.solution, phi)).group_variance
    assert variances is not None
    return float(np.fmax(phi, variances[1]))


def compute_score_test(null: Optimum) -> OverallTest | None:
    """Return Rao's test that all penalized coefficients are zero, given the `null` fit.

    It is the overall test of that fit's working problem, and exists under separation and for wide data.
    """
    from scipy.special import chdtrc

    working: Problem = null.working_problem
    s, sample = working.spectrum, null.likelihood.problem.sample
    if not s.rank or not s.total_sum_squares[0]:
        return None
    statistic = float(s.z2.sum()) / estimate_dispersion(null)[0]
    name, classical_p_value = f"score χ²({s.rank:,})", float(chdtrc(s.rank, statistic))
    if sample.counts and sample.groups is None:
        return OverallTest(name, statistic, classical_p_value)
    robust_test = omnibus.compute_robust_test(working)
    if working.has_few_residuals or (sample.groups is not None and not sample.is_serial):
        return robust_test
    return OverallTest(name, statistic, max(classical_p_value, robust_test.p_value))


def compute_likelihood_influence(optimum: Optimum, cook_scale: float) -> dict[str, Floats]:
    """Return each row's residuals, leverage and Cook's distance (Pregibon 1981). `cook_scale` is φ·df."""
    family = optimum.likelihood.predictor.family

    def process_chunk(rows: WorkingChunk) -> list[Floats]:
        sign = 1.0 if family.per_class else np.sign(rows.pearson_residuals[:, 0])
        weights = 1.0 if rows.chunk.weights is None else rows.chunk.weights / rows.frequencies
        changes = to_host(rows.compute_scores(rows.errors)) * rows.hat_eigenvalues
        columns = (
            sign * np.sqrt((rows.pearson_residuals**2).sum(axis=1)),
            sign * np.sqrt(weights * np.maximum(family.compute_deviance(rows.y, rows.eta), 0.0)),
            np.trace(rows.leverage, axis1=1, axis2=2),
            (changes**2).sum(axis=1) / (cook_scale or np.nan),
        )
        return [np.column_stack(columns)]

    names = ("pearson_residual", "deviance_residual", "leverage", "cooks_distance")
    return dict(
        zip(names, np.vstack(reduce_working_chunks(optimum, process_chunk, operator.iadd)).T, strict=True)
    )
