"""A fit as a mixed model: each band's coefficients are random, with variance σ²/k on the band's scale."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ridgekit.backend.arrays import EPS, Floats, Indices, sum_squares
from ridgekit.inference.error_variance import compute_conditional_sigma2
from ridgekit.penalties.penalty import Band
from ridgekit.selection import criteria
from ridgekit.selection.band_likelihood import BandKernels, make_likelihood_criterion
from ridgekit.selection.band_optimization import MAX_LOG_SCALE, optimize_theta
from ridgekit.selection.band_ratios import limit_threads_for_rank, tune_bands
from ridgekit.selection.criteria import FINE_STEP, SearchGrid, compute_search_range
from ridgekit.selection.driver import apply_rule
from ridgekit.selection.interface import Tuning
from ridgekit.selection.rules import RULES
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Spectrum

_DEFAULT_BAND_NAME = "all"
"""The name of the single band of a fit without `bands`."""

_MIN_NOISE_PROPORTION = 0.02
"""The minimum noise proportion at the start of the search for a limit, if there are no residual df."""


def get_bands(problem: Problem) -> tuple[Band, ...]:
    """Return the bands of `problem`, or a single band of all its penalized columns."""
    factors = problem.penalty.compute_effective_factors(problem.layout.column_count)
    return problem.penalty.bands or (
        Band(_DEFAULT_BAND_NAME, np.flatnonzero((factors > 0) & (factors < np.inf))),
    )


def _compute_band_df(problem: Problem, k: float) -> Floats:
    """Return each band's contribution to tr(H), including a smooth band's unpenalized trend."""
    s, bands = problem.spectrum, get_bands(problem)
    h, trend = s.compute_shrinkage_factors(np.array([k]))[:, 0], np.zeros(problem.layout.column_count)
    trend[s.coordinates.unpenalized_axes] = 1.0
    if len(bands) == 1:
        return np.array([h.sum() + trend[bands[0].columns].sum()])
    column_df = np.einsum("jr,jr,r->j", s.basis.matrix, s.basis.matrix, h) + trend
    return np.array([column_df[band.columns].sum() for band in bands])


@dataclass(frozen=True, eq=False)
class VarianceComponents:
    """One target's components. `df` and `variance` have an entry per band, and then one for the noise.

    `k` and `df` are those of the fit.
    """

    k: Floats
    df: Floats
    variance: Floats

    @classmethod
    def from_problem(
        cls, problem: Problem, k: float, saved: Floats | None = None, is_reml: bool = True
    ) -> VarianceComponents:
        """Return the components of the fit at `k`. `saved` holds the df and the variances of a loaded model.

        With `is_reml` the variances are the REML estimates, and otherwise those that `k` implies.
        """
        ratios = problem.penalty.band_ratios
        band_ks = (
            np.array([k] * len(get_bands(problem)))
            if ratios is None
            else np.where(ratios < np.inf, k, 1) * ratios
        )
        if saved is not None:
            return cls(band_ks, *saved)
        problem.solver.check_decomposable()
        s = problem.spectrum
        df = np.r_[_compute_band_df(problem, k), s.n - s.compute_effective_df(np.array([k]))]
        if is_reml and not problem.penalty.is_bounded:
            problem, k = estimate_by_reml(problem)
        # At zero noise variance, the bands' variances are limits of the form 0/0.
        positive_k, informative = (
            problem.spectrum.clip_to_positive(np.array([k])),
            problem.informative_spectrum,
        )
        noise_variance = compute_conditional_sigma2(informative, positive_k)[0, 0]
        variance = np.r_[
            _compute_variance_ratios(problem) / positive_k, float(k > 0 or informative.residual_df > 0)
        ]
        return cls(band_ks, df, variance * noise_variance / problem.sample.default_weight)

    @property
    def proportions(self) -> Floats:
        return self.variance / (self.variance.sum() or np.nan)


def estimate_by_reml(problem: Problem) -> tuple[Problem, float]:
    """Return `problem` at the band ratios that maximize the restricted likelihood, and the k that does."""
    problem = tune_bands(problem, tuning := Tuning("reml"))
    return problem, float(apply_rule(RULES["reml"], problem, tuning).k[0])


def compute_proportion_limits(problem: Problem, components: VarianceComponents, level: float) -> Floats:
    """Return the minimum and maximum of each proportion over the REML confidence region.

    These are profile-likelihood intervals, which unlike Wald's remain valid near a proportion of 0 or 1.
    `components` has the REML estimates, which the limits enclose despite rounding error.
    """
    from scipy.special import chdtri

    penalty = problem.penalty
    untuned = (
        problem if penalty.band_ratios is None else problem.with_penalty(replace(penalty, band_ratios=None))
    )
    s, variance_ratios, threshold = (
        untuned.informative_spectrum,
        _compute_variance_ratios(untuned),
        float(chdtri(1, 1 - level)),
    )
    if not s.rank or not s.total_sum_squares[0]:
        return np.full((len(components.variance), 2), np.nan)
    if len(variance_ratios) == 1:
        low, high = 1 / (1 + _find_k_limits(s, threshold)[::-1] / variance_ratios[0])
        limits = np.array([[low, high], [1 - high, 1 - low]])
    else:
        *variances, noise_variance = components.proportions
        theta = np.divide(variances, np.maximum(variance_ratios * max(noise_variance, EPS), 1e-300))
        with limit_threads_for_rank(s):
            limits = _find_profile_limits(
                s, BandKernels.from_spectrum(s, penalty), variance_ratios, theta, threshold
            )
    return np.column_stack(
        [np.minimum(limits[:, 0], components.proportions), np.maximum(limits[:, 1], components.proportions)]
    )


def _compute_variance_ratios(problem: Problem) -> Floats:
    """Return the variance that each band adds to a row, over the noise variance, at k = 1."""
    return np.array([_compute_variance_ratio(problem, band) for band in get_bands(problem)])


def _compute_variance_ratio(problem: Problem, band: Band) -> float:
    """Return the sum of the mean squares of the scaled columns of `band`."""
    c = problem.spectrum.coordinates
    squares, weight = (c.axis_norms * c.inverse_scale) ** 2, problem.sample.default_weight
    if band.is_random and not np.isin(band.columns, c.axes.columns).any():
        # Every row has one level, and so an effect's full variance, with no loss to centering.
        return weight * float(np.mean(c.inverse_scale[band.columns] ** 2))
    # Along the axes of a smooth band, the variance explained by its trend is not in the random curve.
    rotated_columns: Indices = np.intersect1d(band.columns, c.axes.columns)
    if len(rotated_columns):
        squares[rotated_columns] = sum_squares(
            problem.dense_standard_form.design.gram_factor.to_dense(rotated_columns)
            * c.inverse_scale[rotated_columns]
        )
    return weight * float(squares[band.columns].sum()) / c.total_weight


def _find_k_limits(spectrum: Spectrum, threshold: float) -> Floats:
    """Return the minimum and maximum k at which −2·log-likelihood is within `threshold` of its minimum."""
    grid = SearchGrid.from_range(
        *compute_search_range(spectrum), min(FINE_STEP, 0.5 / np.sqrt(spectrum.rank))
    )
    deviance = criteria.compute_reml(spectrum, grid.ks).excess
    max_deviance = grid.interpolate_at(deviance, grid.find_minimum(deviance)) + threshold
    # The minimum of k is the maximum on the grid of 1/k.
    with np.errstate(divide="ignore"):
        min_k = 1 / SearchGrid(1 / grid.ks[::-1], grid.step).find_largest_within(deviance[::-1], max_deviance)
    return np.r_[min_k, grid.find_largest_within(deviance, max_deviance)]


def _find_profile_limits(
    spectrum: Spectrum, kernels: BandKernels, variance_ratios: Floats, theta: Floats, threshold: float
) -> Floats:
    """Minimize and maximize each proportion by SLSQP, subject to deviance ≤ minimum + `threshold`.

    As in tuning, the variables are log(1 + λ/k), with λ each band's leading eigenvalue. A limit is NaN if
    its search ends outside the constraint. The search for the minimum starts from `theta` = 1/k.
    """
    from scipy.optimize import minimize

    criterion, leading = make_likelihood_criterion(kernels, spectrum), kernels.leading_eigenvalues
    optimum = optimize_theta(criterion, leading, theta)
    min_deviance, unit_variances = criterion(optimum)[0], variance_ratios / leading
    # Near zero noise variance the likelihood is flat, and would give the search no direction.
    excess = 0.0 if spectrum.residual_df else float(optimum @ variance_ratios) * _MIN_NOISE_PROPORTION
    start = np.log1p(optimum * leading / max(1.0, excess))

    @lru_cache(maxsize=1)
    def compute_slack(*x: float) -> tuple[float, Floats]:
        value, gradient = criterion(np.expm1(x) / leading)
        return min_deviance + threshold - value, -gradient * np.exp(x) / leading

    def find_limit(members: Floats, sign: float) -> float:
        """Return a limit of the proportion of `members`, by its log odds, which are nearly linear in x."""
        floor = max(float(members @ unit_variances), 1e-300) / (1 + optimum @ variance_ratios)

        def compute_log_odds(x: Floats) -> tuple[float, Floats]:
            variances = np.expm1(x) * unit_variances
            other_variance = 1 + (1 - members) @ variances
            odds = members @ variances / other_variance
            slope = (members - odds * (1 - members)) / other_variance * np.exp(x) * unit_variances
            return sign * float(np.log(odds + floor)), sign * slope / (odds + floor)

        constraint = {
            "type": "ineq",
            "fun": lambda x: compute_slack(*x)[0],
            "jac": lambda x: compute_slack(*x)[1],
        }
        x = minimize(
            compute_log_odds, start, jac=True, method="SLSQP", bounds=[(0.0, MAX_LOG_SCALE)] * len(start),
            constraints=constraint, options={"ftol": 1e-5, "maxiter": 200},
        ).x  # fmt: skip
        variances = np.expm1(x) * unit_variances
        return (
            members @ variances / (1 + variances.sum())
            if compute_slack(*x)[0] > -0.01 * threshold
            else np.nan
        )

    limits = np.array(
        [
            [find_limit(members, 1), find_limit(members, -1)]
            for members in (*np.eye(len(optimum)), np.ones(len(optimum)))
        ]
    )
    limits[-1] = 1 - limits[-1, ::-1]
    return limits
