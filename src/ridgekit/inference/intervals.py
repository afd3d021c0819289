"""Intervals of the form center ± t·S, for coefficients, their combinations and responses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, sum_squares
from ridgekit.inference.conformal import ErrorScale
from ridgekit.inference.error_variance import PenaltyPosterior
from ridgekit.inference.sandwich import VarianceAndDf
from ridgekit.inference.serial import estimate_newey_west
from ridgekit.inference.target import TargetInference
from ridgekit.solvers.contrasts import Combinations, Contrasts
from ridgekit.solvers.problem import Solution

VarianceEstimator = Callable[[Contrasts], VarianceAndDf]


class Interval(Protocol):
    def compute_limits(self, contrasts: Contrasts, level: float, added_variance: Floats) -> Floats:
        """Return columns of center, lower and upper limit.

        `added_variance` is in units of σ²: 1/weight for a new observation, and otherwise 0.
        """


def compute_t_limits(estimates: Floats, level: float) -> Floats:
    """Return center, lower and upper, from columns of a center and then of (standard error, df) pairs.

    The result is the widest of the pairs' intervals. A pair that is NaN is ignored.
    """
    from scipy.special import stdtrit

    half_width = np.fmax.reduce(-stdtrit(estimates[:, 2::2], (1 - level) / 2) * estimates[:, 1::2], axis=1)
    center = np.where(np.isnan(half_width), np.nan, estimates[:, 0])
    return np.column_stack([center, center - half_width, center + half_width])


def compute_t_tests(estimates: Floats) -> Floats:
    """Return the standard error with the largest two-sided p-value for θ = 0, and that p-value.

    `estimates` has the columns that `compute_t_limits` takes.
    """
    from scipy.special import stdtr

    errors = estimates[:, 1::2]
    with np.errstate(divide="ignore", invalid="ignore"):
        p_values = 2 * stdtr(estimates[:, 2::2], -np.abs(estimates[:, :1] / errors))
    # If the p-values underflow to the same value, the larger standard error is selected.
    largest = np.lexsort((np.nan_to_num(errors, nan=-1.0), np.nan_to_num(p_values, nan=-1.0)))[:, -1]
    rows = np.arange(len(errors))
    return np.column_stack([errors[rows, largest], p_values[rows, largest]])


@dataclass(frozen=True, eq=False)
class Pivot:
    """θ̂(k) − θ over the standard error from each of `variance_estimators` is assumed to be t-distributed."""

    solution: Solution
    """The solution for one target. The centers are the estimates of its problem at `k`."""
    k: float
    variance_estimators: tuple[VarianceEstimator, ...]
    noise_variance: float
    """What a new observation of weight 1 adds to the variance."""

    def compute_estimates(self, contrasts: Contrasts, added_variance: Floats | float = 0.0) -> Floats:
        """Return the columns that `compute_t_limits` and `compute_t_tests` take."""
        columns = [contrasts.compute_estimate(self.solution.problem.spectrum, np.array([self.k]))[:, 0]]
        for variance, df in (estimate_variance(contrasts) for estimate_variance in self.variance_estimators):
            variance = variance if self.k else np.where(contrasts.null_space > 0, np.nan, variance)
            columns += [
                np.sqrt(variance + added_variance * self.noise_variance),
                np.broadcast_to(df, len(variance)),
            ]
        return np.column_stack(columns)

    def compute_limits(self, contrasts: Contrasts, level: float, added_variance: Floats) -> Floats:
        return compute_t_limits(self.compute_estimates(contrasts, added_variance), level)

    def estimate_combinations(self, combinations: Combinations) -> Floats:
        return combinations.map_contrasts(self.solution.problem.spectrum, self.compute_estimates)


@dataclass(frozen=True, eq=False)
class FallbackInterval:
    """The `least_squares` interval, or `fallback` for a row outside the span of the training rows."""

    least_squares: Interval
    fallback: Interval

    def compute_limits(self, contrasts: Contrasts, level: float, added_variance: Floats) -> Floats:
        limits, unidentified = (
            self.least_squares.compute_limits(contrasts, level, added_variance),
            contrasts.null_space > 0,
        )
        if unidentified.any():
            limits[unidentified] = self.fallback.compute_limits(contrasts, level, added_variance)[
                unidentified
            ]
        return limits


@dataclass(frozen=True, eq=False)
class ConformalInterval:
    """A new observation's interval: the wider of `pivot`'s and that from the leave-one-out errors."""

    pivot: Pivot
    scale: ErrorScale

    def compute_limits(self, contrasts: Contrasts, level: float, added_variance: Floats) -> Floats:
        s, limits = (
            self.pivot.solution.problem.spectrum,
            self.pivot.compute_limits(contrasts, level, added_variance),
        )
        k = np.minimum(s.clip_to_positive(self.pivot.solution.k), 1e300)
        variance = contrasts.compute_posterior_variance(s, k, np.ones(1))
        half_width = np.maximum(
            limits[:, 2] - limits[:, 0],
            self.scale.compute_half_width(limits[:, 0], variance, added_variance, level),
        )
        return limits[:, :1] + np.outer(half_width, [0, -1, 1])


class UnpenalizedEstimate(Protocol):
    """Least squares or maximum likelihood. It does not depend on k, so choosing k cannot affect it."""

    @property
    def solution(self) -> Solution: ...

    @property
    def noise_variance(self) -> float: ...

    def compute_classical_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        """Return the variances under the family's own assumptions."""

    def compute_hc3_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        """Return HC3 on the residual df."""

    def compute_balanced_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        """Return the rescaled HC3 of `sandwich`, on Satterthwaite's df."""

    def compute_group_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        """Return the variances that allow for groups or for a series."""


def _build_widest_pivot(estimate: UnpenalizedEstimate, *variance_estimators: VarianceEstimator) -> Pivot:
    return Pivot(estimate.solution, 0.0, variance_estimators, estimate.noise_variance)


def build_classical_pivot(estimate: UnpenalizedEstimate) -> Pivot:
    return _build_widest_pivot(estimate, estimate.compute_classical_variance)


def build_hc3_pivot(estimate: UnpenalizedEstimate) -> Pivot:
    return _build_widest_pivot(estimate, estimate.compute_hc3_variance)


def build_robust_pivot(estimate: UnpenalizedEstimate) -> Pivot:
    """Return the wider of the classical interval and that for unequal variances."""
    return _build_widest_pivot(
        estimate, estimate.compute_classical_variance, estimate.compute_balanced_variance
    )


def build_cluster_pivot(estimate: UnpenalizedEstimate) -> Pivot:
    return _build_widest_pivot(estimate, estimate.compute_group_variance)


def build_serial_pivot(estimate: UnpenalizedEstimate) -> Pivot:
    """Return the wider of the robust interval and that in the cosine domain or, for a panel, over blocks."""
    return _build_widest_pivot(
        estimate, *build_robust_pivot(estimate).variance_estimators, estimate.compute_group_variance
    )


def build_hac_pivot(
    estimate: UnpenalizedEstimate, max_lag: int | None = None, periods: Indices | None = None
) -> Pivot:
    """Return Newey and West's interval, on normal quantiles as in statsmodels.

    `periods` has one entry per row of the estimate's problem. The default is its sample's.
    """
    problem = estimate.solution.problem
    sandwich = estimate_newey_west(
        problem, problem.sample.get_periods() if periods is None else periods, max_lag
    )
    return _build_widest_pivot(
        estimate, lambda c: (sandwich.compute_variance(c.compute_sensitivity(problem.spectrum, 0.0)), np.inf)
    )


def build_robust_mean_interval(inference: TargetInference) -> Interval:
    pivot = _build_widest_pivot(
        inference, inference.compute_classical_variance, inference.compute_typical_row_variance
    )
    return FallbackInterval(pivot, build_posterior_pivot(inference))


def build_cluster_mean_interval(inference: TargetInference) -> Interval:
    fallback = build_leave_group_out_pivot(inference)
    if inference.problem.has_few_residuals or inference.mean_df is None:
        return fallback
    return FallbackInterval(
        _build_widest_pivot(inference, inference.compute_typical_group_variance), fallback
    )


def build_serial_mean_interval(inference: TargetInference) -> Interval:
    fallback = build_leave_group_out_pivot(inference)
    if inference.problem.has_few_residuals:
        return fallback
    pivot = _build_widest_pivot(
        inference,
        inference.compute_classical_variance,
        inference.compute_typical_row_variance,
        inference.compute_typical_group_variance,
    )
    return FallbackInterval(pivot, fallback)


def build_observation_interval(
    build_pivot: Callable[[TargetInference], Pivot], inference: TargetInference
) -> Interval:
    """Return the wider of the pivot's interval and that from the leave-one-out errors."""
    pivot = build_pivot(inference)
    return pivot if inference.error_scale is None else ConformalInterval(pivot, inference.error_scale)


def build_laplace_pivot(solution: Solution, dispersion: float) -> Pivot:
    """Return the posterior interval at the solution's own k, for a known `dispersion`."""
    spectrum, k, dispersions = solution.problem.spectrum, solution.k, np.array([dispersion])
    return Pivot(
        solution,
        k[0],
        (lambda c: (c.compute_posterior_variance(spectrum, k, dispersions), np.inf),),
        dispersion,
    )


def build_posterior_pivot(inference: TargetInference) -> Pivot:
    """Return the pivot with S² = Σ w·[v(k)·Q(k)/m + (θ̂(k) − θ̂(k̂))²] on m df.

    σ²·v(k) is the posterior variance given k, and w is the posterior weight of k.
    """
    s, informative = inference.spectrum, inference.problem.informative_spectrum
    distribution = PenaltyPosterior.from_spectrum(informative)
    is_retained = distribution.weights[:, 0] > 1e-25
    ks, weights = distribution.ks[is_retained], distribution.weights[is_retained, 0]
    weighted_sigma2 = weights * distribution.sigma2[is_retained, 0]
    shifts = (
        s.compute_rotated_coefficients(ks) - s.compute_rotated_coefficients(inference.solution.k)
    ) * np.sqrt(weights)

    def compute_variance(c: Contrasts) -> tuple[Floats, float]:
        variance = c.compute_posterior_variance(s, ks, weighted_sigma2) + sum_squares(
            (c.row_space @ shifts).T
        )
        # At rank 0 the data has no information on k, and so none on the prior variance.
        return variance if s.rank else np.where(c.null_space > 0, np.inf, variance), informative.m

    return Pivot(
        inference.solution, _get_positive_k(inference), (compute_variance,), float(weighted_sigma2.sum())
    )


def _get_positive_k(inference: TargetInference) -> float:
    """Return the fit's k, clipped above 0, where a pivot is NaN outside the span of the rows."""
    return max(inference.k, 5e-324)


def build_leave_group_out_pivot(inference: TargetInference) -> Pivot:
    """Return the pivot with S² = σ²·v(k) on G − 1 df. σ² and the noise come from left-out groups' errors.

    Where least squares does not identify θ, the split of those errors between noise and estimation error
    depends only on k. Their relative standard error is √(2/G), so that fraction of the noise variance is
    added to the estimation variance.
    """
    assert inference.group_variance is not None
    s, group_count, (noise_variance, fit_variance) = (
        inference.spectrum,
        inference.sample.group_count,
        inference.group_variance,
    )
    k, extra_variance = (
        np.minimum(s.clip_to_positive(inference.solution.k), 1e300),
        noise_variance * np.sqrt(2 / group_count),
    )

    def compute_variance(c: Contrasts) -> tuple[Floats, float]:
        unidentified = (c.null_space > 0) | inference.problem.has_few_residuals
        return c.compute_posterior_variance(
            s, k, np.array([fit_variance])
        ) + extra_variance * unidentified, group_count - 1

    return Pivot(inference.solution, _get_positive_k(inference), (compute_variance,), noise_variance)


def build_sampling_pivot(inference: TargetInference) -> Pivot:
    """Return the fixed-k pivot with σ² = RSS/tr(I − H)² on n − df, as in R's ridge packages.

    It excludes the bias.
    """
    s = inference.spectrum
    k = s.clip_to_positive(inference.solution.k)
    noise_variance, df = (
        float(s.compute_residual_variance(k)[0, 0]),
        s.residual_df + s.compute_residual_factors(k).sum(),
    )
    return Pivot(
        inference.solution,
        _get_positive_k(inference),
        (lambda c: (noise_variance * c.compute_sampling_variance(s, k)[:, 0], df),),
        noise_variance,
    )
